//! The table's operations, in the simulator.

use std::collections::HashMap;

use dht::{Accesses, Config, Error, Table};
use fastrand::Rng;
use ftcore::sim::Sim;
use ftcore::{Group, Op, Options, Report, Result, Status, Step};

/// Runs `body` as the one step of a job with one table.
fn on_table(
    ranks: usize,
    seed: u64,
    config: Config,
    body: impl Fn(&mut Step, &mut Table) -> Result<()>,
) {
    let report = Sim::new(Options::new(ranks)).seed(seed).run(|job| {
        let mut table = Table::new(job, "table", config)?;
        job.steps(1, |step| {
            body(step, &mut table)?;
            step.verify(true, "the step ended");
            Ok(())
        })
    });
    assert_done(&report, seed);
}

fn assert_done(report: &Report, seed: u64) {
    let outcome = (report.status, report.verified);
    assert_eq!(outcome, (Status::Done, Some(true)), "seed {seed}: {:?}", report.error);
}

/// One of the values that the documented format cannot store inline under `key`.
fn boxed(key: u64, which: u32) -> u64 {
    (key ^ 0x6a09_e667_f3bc_c908).wrapping_mul(0xd134_2543_de82_ef95) ^ u64::from(which)
}

fn total(step: &mut Step, count: usize) -> Result<u64> {
    let mut sum = [count as u64];
    step.all_reduce(&Group::all(), &mut sum, Op::Sum)?;
    Ok(sum[0])
}

fn config(capacity: u64, seed: u64) -> Config {
    Config::new(capacity).with([1, 3, 16, 1000][seed as usize / 2 % 4], seed % 2 == 1)
}

#[test]
fn random_operations_agree_with_a_hash_map() {
    for seed in 0..64 {
        let ranks = 1 + seed as usize % 5;
        on_table(ranks, seed, config(400, seed), |step, table| {
            let me = step.rank().index();
            let mut random = Rng::with_seed(seed * 8 + me as u64);
            let pool: Vec<_> =
                (0..150).flat_map(|key| [key, u64::MAX - key]).skip(me).step_by(ranks).collect();
            let mut model = HashMap::new();
            for _ in 0..40 {
                let reach = [2, pool.len()][random.usize(..2)];
                let keys: Vec<_> =
                    (0..random.usize(..30)).map(|_| pool[random.usize(..reach)]).collect();
                let value = |key| match random.u32(..100) {
                    0 => boxed(key, random.u32(..2)),
                    1..20 => 0,
                    20..40 => u64::MAX,
                    _ => random.u64(..),
                };
                let entries: Vec<_> =
                    keys.iter().copied().zip(keys.iter().copied().map(value)).collect();
                let (got, expected): (_, Vec<_>) = match random.u32(..5) {
                    0 => (
                        table.remove(step, &keys)?,
                        keys.iter().map(|key| model.remove(key)).collect(),
                    ),
                    1 => {
                        let update = |(key, new): &(u64, u64)| {
                            model.get_mut(key).map(|value| std::mem::replace(value, *new))
                        };
                        (table.update(step, &entries)?, entries.iter().map(update).collect())
                    }
                    _ => {
                        table.insert(step, &entries)?;
                        model.extend(entries);
                        (
                            table.lookup(step, &pool)?,
                            pool.iter().map(|key| model.get(key).copied()).collect(),
                        )
                    }
                };
                assert_eq!(got, expected, "seed {seed}");
            }
            step.gsync()?;
            let stored = table.local_entries(step)?.len();
            assert_eq!(total(step, stored)?, total(step, model.len())?, "seed {seed}");
            Ok(())
        });
    }
}

#[test]
fn ranks_that_insert_the_same_keys_store_each_once_and_waste_no_room() {
    for seed in 0..16 {
        let config = Config::new(4000).with(40, seed % 4 == 3);
        on_table(5, seed, config, |step, table| {
            let entries: Vec<_> = (0..4000).map(|key| (key, !key)).collect();
            for batch in entries.chunks(40) {
                step.gsync()?;
                table.insert(step, batch)?;
            }
            step.gsync()?;
            let mut audit = table.audit();
            audit.expect(step, 0..4000, |key| !key)?;
            let found = audit.finish(step)?;
            assert!(found.is_sound() && found.entries == 4000, "seed {seed}: {found:?}");
            Ok(())
        });
    }
}

#[test]
fn a_lookup_that_races_with_writers_sees_a_written_value_or_nothing() {
    let value = |key: u64, writer: u32| {
        if key.is_multiple_of(16) { boxed(key, writer) } else { key + u64::from(writer) }
    };
    for seed in 0..48 {
        on_table(4, seed, config(64, seed), |step, table| {
            let keys: Vec<_> = (0..64).collect();
            let me = step.rank().index() as u32;
            let entries: Vec<_> = keys.iter().map(|&key| (key, value(key, me))).collect();
            for _ in 0..3 {
                let seen = match me {
                    0 => table.insert(step, &entries).map(|()| Vec::new())?,
                    1 => table.update(step, &entries)?,
                    2 => table.remove(step, &keys)?,
                    _ => table.lookup(step, &keys)?,
                };
                for (&key, seen) in keys.iter().zip(seen) {
                    let allowed = [None, Some(value(key, 0)), Some(value(key, 1))];
                    assert!(allowed.contains(&seen), "seed {seed}: {key} had {seen:?}");
                }
            }
            Ok(())
        });
    }
}

#[test]
fn racing_updates_and_removes_each_take_a_value_exactly_once() {
    for seed in 0..32 {
        on_table(4, seed, config(8, seed), |step, table| {
            let me = step.rank().index() as u64;
            table.insert(step, &[(7, 0)])?;
            step.gsync()?;
            let tokens: Vec<_> = (1..=5).map(|token| (7, me * 5 + token)).collect();
            let mut taken = table.update(step, &tokens)?;
            step.gsync()?;
            taken.extend(table.remove(step, &[7, 7])?);
            let taken: Vec<u64> = taken.into_iter().flatten().collect();
            let mut all = step.all_gather(&Group::all(), &taken)?.concat();
            all.sort_unstable();
            assert_eq!(all, (0..=20).collect::<Vec<_>>(), "seed {seed}");
            Ok(())
        });
    }
}

#[test]
fn with_locks_a_batch_is_seen_whole_on_each_part() {
    for seed in 0..32 {
        on_table(3, seed, Config::new(60).with(Config::DEFAULT_BATCH, true), |step, table| {
            let keys: Vec<_> = (0..60).collect();
            let entries: Vec<_> = keys.iter().map(|&key| (key, 1)).collect();
            let mut counts = Vec::new();
            for _ in 0..4 {
                match step.rank().index() {
                    0 => table.insert(step, &entries)?,
                    1 => counts.push(table.lookup(step, &keys)?),
                    _ => counts.push(table.remove(step, &keys)?),
                }
            }
            step.gsync()?;
            table.insert(step, &entries)?;
            let part = table.local_entries(step)?;
            for seen in counts {
                let mut of_part = part.iter().map(|&(key, _)| seen[key as usize]);
                let first = of_part.next();
                assert!(of_part.all(|other| Some(other) == first), "seed {seed}");
            }
            Ok(())
        });
    }
}

#[test]
fn inserts_keep_to_the_published_count_of_accesses() {
    on_table(2, 0, Config::new(3000), |step, table| {
        if step.rank().index() != 0 {
            return Ok(());
        }
        let mut colliding = Vec::new();
        for key in 0..3000 {
            table.insert(step, &[(key, key)])?;
            match table.take_accesses() {
                // The compare-and-swap is one get and one put.
                clear @ Accesses { collisions: 0, .. } => {
                    assert_eq!((clear.gets, clear.puts), (1, 2))
                }
                accesses => colliding.push(accesses),
            }
        }
        assert!(colliding.len() > 700, "{} collisions", colliding.len());
        assert!(colliding.iter().all(|accesses| accesses.puts <= 6));
        // A fifth get takes a further collision, in the chain's filter.
        let beyond = colliding.iter().filter(|accesses| accesses.gets > 4).count();
        assert!(beyond * 100 < colliding.len(), "{beyond} of {}", colliding.len());
        Ok(())
    });
    // A table of one slot, so that the second key has exactly one collision.
    on_table(1, 0, Config::new(1), |step, table| {
        table.insert(step, &[(1, 1)])?;
        table.take_accesses();
        table.insert(step, &[(2, 2)])?;
        let Accesses { gets, puts, collisions, .. } = table.take_accesses();
        assert_eq!((gets, puts, collisions), (4, 5, 1));
        Ok(())
    });
}

#[test]
fn a_full_table_says_so_keeps_its_entries_and_has_room_again_after_compacting() {
    for locks in [false, true] {
        on_table(2, 1, Config::new(100).with(8, locks), |step, table| {
            let entries = |from: u64, count: u64| {
                (from..from + count).map(|key| (key, key)).collect::<Vec<_>>()
            };
            table.insert(step, &entries(0, 100))?;
            step.gsync()?;
            match table.insert(step, &entries(100, 1000)) {
                Err(full @ Error::Full { .. }) => assert!(full.to_string().contains("is full")),
                other => panic!("{other:?}"),
            }
            step.gsync()?;
            table.remove(step, &(50..1100).collect::<Vec<_>>())?;
            table.compact(step)?;
            table.insert(step, &entries(2000, 50))?;
            step.gsync()?;
            let mut audit = table.audit();
            audit.expect(step, (0..50).chain(2000..2050), |key| key)?;
            assert!(audit.finish(step)?.is_sound());
            Ok(())
        });
    }
}

#[test]
fn the_audit_catches_each_kind_of_damage() {
    type Cells<'a> = &'a mut [[u64; 3]];
    fn chained(cells: &[[u64; 3]]) -> usize {
        (1..cells.len()).find(|&at| cells[at][0] != 0).unwrap()
    }
    fn next(cells: &[[u64; 3]]) -> usize {
        cells[chained(cells)][0] as u32 as usize
    }
    // With what each must show as: missing, wrong, stray.
    type Damage = (&'static str, fn(Cells), [bool; 3]);
    let damages: [Damage; 8] = [
        ("nothing", |_| {}, [false, false, false]),
        ("flipped value", |cells| cells[chained(cells)][2] ^= 1, [false, true, false]),
        ("lost value", |cells| cells[next(cells)][2] = 0, [true, false, false]),
        ("flipped key", |cells| cells[chained(cells)][1] ^= 1 << 40, [true, false, true]),
        ("cut chain", |cells| cells[chained(cells)][0] = 0, [true, false, true]),
        ("lost filter", |cells| cells[chained(cells)][0] &= 0xffff_ffff, [true, false, true]),
        (
            "circle",
            |cells| cells[chained(cells)][0] = (!0 << 32) | chained(cells) as u64,
            [true, false, true],
        ),
        (
            "second copy",
            |cells| cells[cells.len() - 1] = cells[chained(cells)],
            [false, false, true],
        ),
    ];
    for (name, damage, expected) in damages {
        on_table(2, 0, Config::new(200), |step, table| {
            table.insert(step, &(0..200).map(|key| (key, 3 * key)).collect::<Vec<_>>())?;
            step.gsync()?;
            if step.rank().index() == 1 {
                damage(step.local_mut(&table.window())?.as_chunks_mut().0);
            }
            let mut audit = table.audit();
            audit.expect(step, 0..200, |key| 3 * key)?;
            let found = audit.finish(step)?;
            assert_eq!([found.missing > 0, found.wrong > 0, found.stray > 0], expected, "{name}");
            assert_eq!(found.is_sound(), name == "nothing");
            Ok(())
        });
    }
}
