//! Every loss that parity covers, and one more, for states of awkward sizes.

use ftcore::sim::Sim;
use ftcore::{Job, Options, Rank, Report, Result, Rung, Status};

const BLOCK: usize = 4096;
/// The simulated packet: three blocks with their row numbers and hashes.
const CHUNK: usize = 3 * (BLOCK + 16);

/// Each step stirs a part of each rank's bytes, and passes some on.
fn stir(job: &mut Job, sizes: &[usize]) -> Result<()> {
    let rank = job.rank().index();
    let bytes = job.array::<u8>("bytes", sizes[rank])?;
    let inbox = job.scratch::<u64>("inbox", 1)?;
    let right = Rank::new((rank + 1) % job.ranks());
    job.steps(6, |step| {
        let sum = step.local(&bytes)?.iter().map(|&byte| u64::from(byte)).sum::<u64>();
        step.put(&inbox, right, 0, &[sum + step.index()])?;
        step.close()?;
        let mut random = fastrand::Rng::with_seed(step.local(&inbox)?[0]);
        let mut bytes = step.local_mut(&bytes)?;
        let untouched = if step.index() == 0 { 0 } else { random.usize(..=bytes.len()) };
        bytes[untouched..].iter_mut().for_each(|byte| *byte ^= random.u8(..));
        step.digest(step.index() << 32 | rank as u64, &bytes);
        Ok(())
    })
}

fn run(sizes: &[usize], flags: &str, program: fn(&mut Job, &[usize]) -> Result<()>) -> Report {
    let mut options = Options::new(sizes.len());
    for flag in flags.split_whitespace() {
        let (name, value) = flag.split_once('=').unwrap();
        options.set(name, value).unwrap();
    }
    Sim::new(options).chunk(CHUNK).run(|job| program(job, sizes))
}

/// Every set of `count` of the ranks `0..all`, as `--kill` takes it.
fn losses(all: usize, count: usize) -> impl Iterator<Item = String> {
    (0_u32..1 << all).filter(move |set| set.count_ones() as usize == count).map(move |set| {
        (0..all)
            .filter(|rank| set >> rank & 1 == 1)
            .map(|rank| rank.to_string())
            .collect::<Vec<_>>()
            .join(",")
    })
}

#[test]
fn every_loss_up_to_the_parity_is_rebuilt_and_one_more_is_reported() {
    let sizes = [5 * BLOCK + 1, 0, 1, 333, 9 * BLOCK];
    let clean = run(&sizes, "protocol=none", stir);
    for m in 1..=3 {
        for (form, ranks) in [("spread", 5), ("dedicated", 5 + m)] {
            // With no spares, the survivors' stores are read by a new launch.
            for (protocol, spares) in [("checkpoint", m + 1), ("log", m + 1), ("checkpoint", 0)] {
                let flags = format!(
                    "protocol={protocol} interval=2 parity={m} spares={spares} redundancy={form}"
                );
                for lost in (1..=m).flat_map(|count| losses(ranks, count)) {
                    let report = run(&sizes, &format!("{flags} kill={lost}@5"), stir);
                    assert_eq!(report.digest, clean.digest, "{flags} {lost}: {:?}", report.error);
                    assert!(report.recoveries[0].from_step >= 4, "{flags} {lost}");
                }
                for lost in losses(ranks, m + 1) {
                    let report = run(&sizes, &format!("{flags} kill={lost}@5"), stir);
                    assert_eq!(
                        (report.status, report.digest),
                        (Status::Lost, None),
                        "{flags} {lost}"
                    );
                    assert!(report.error.unwrap().contains(&format!("--parity {}", m + 1)));
                }
            }
        }
    }
}

/// Under `checkpoint` the second loss comes a step after the first, when the job has its parity back.
/// Under `log` the first is still replaying then.
#[test]
fn logging_survives_every_two_losses_in_a_row_that_checkpoints_survive() {
    let sizes = [5 * BLOCK + 1, 0, 333, 9 * BLOCK];
    let clean = run(&sizes, "protocol=none", stir);
    for m in 1..=2 {
        for (form, ranks) in [("spread", 4), ("partner", 4), ("dedicated", 4 + m)] {
            let firsts =
                (1..=m).flat_map(|count| losses(ranks, count)).filter(|lost| lost.as_str() < "4");
            for first in firsts {
                for second in (1..=m).flat_map(|count| losses(ranks, count)) {
                    let flags = format!("interval=2 parity={m} redundancy={form} kill={first}@3");
                    // With fewer spares, the restored store has to serve a new launch.
                    for (protocol, spares, moment) in [
                        ("checkpoint", 2 * m, "4"),
                        ("log", 2 * m, "2:replay"),
                        ("log", m, "2:replay"),
                    ] {
                        let flags = format!(
                            "{flags} protocol={protocol} spares={spares} kill={second}@{moment}"
                        );
                        let report = run(&sizes, &flags, stir);
                        assert_eq!(
                            (report.status, &report.digest),
                            (Status::Done, &clean.digest),
                            "{flags}: {:?}",
                            report.error
                        );
                    }
                }
            }
        }
    }
}

#[test]
fn a_second_loss_in_a_replay_from_a_demand_checkpoint_goes_back_to_the_coordinated_one() {
    let job = |flags: &[(&str, &str)]| {
        let mut options = Options::new(3);
        flags.iter().for_each(|(name, value)| options.set(name, value).unwrap());
        Sim::new(options).run(|job| {
            let cells = job.window::<u64>("cells", 1000)?;
            let sum = job.value("sum", 0_u64)?;
            job.steps(19, |step| {
                if step.rank().index() == 0 {
                    step.put(&cells, Rank::new(1), 0, &[step.index(); 1000])?;
                }
                step.close()?;
                *step.local_mut(&sum)? += step.local(&cells)?[999] + 1;
                step.digest(step.index(), &[*step.local(&sum)?]);
                Ok(())
            })
        })
    };
    let flags = [
        ("interval", "10"),
        ("log-budget", "60KB"),
        ("spares", "2"),
        ("kill", "1@18"),
        ("kill", "2@18:replay"),
    ];
    assert!(job(&flags[..4]).recoveries[0].from_step > 10);
    let report = job(&flags);
    assert_eq!((report.status, report.digest), (Status::Done, job(&[]).digest));
    assert_eq!((report.recoveries[0].kind, report.recoveries[0].from_step), (Rung::Rollback, 10));
}

#[test]
fn sizes_around_every_block_and_packet_boundary_are_rebuilt() {
    // With three ranks a stripe takes every other block, so six blocks fill a packet.
    for size in (1..=13).flat_map(|blocks| [blocks * BLOCK - 1, blocks * BLOCK, blocks * BLOCK + 1])
    {
        let sizes = [size / 2, size, 2 * size + 1];
        let clean = run(&sizes, "protocol=none", stir);
        for flags in [
            "kill=1@5",
            "parity=2 kill=1,2@5",
            "redundancy=partner-only kill=1@5",
            "speculate=1 kill=1@5",
        ] {
            let report = run(&sizes, &format!("interval=2 {flags}"), stir);
            assert_eq!(report.digest, clean.digest, "{size} {flags}: {:?}", report.error);
            assert_eq!(
                (report.recoveries[0].kind, report.recoveries[0].from_step),
                (Rung::Local, 4)
            );
        }
    }
}

#[test]
fn any_rank_count_is_grouped_so_that_any_one_loss_is_rebuilt() {
    for ranks in 1..=11 {
        let sizes: Vec<usize> = (0..ranks).map(|rank| rank * 3001 % 10_000).collect();
        let clean = run(&sizes, "protocol=none", stir);
        for flags in [
            "group=8",
            "group=2",
            "group=3 parity=2",
            "redundancy=partner",
            "redundancy=dedicated group=4",
        ] {
            for lost in 0..ranks {
                let report = run(
                    &sizes,
                    &format!("protocol=checkpoint interval=2 {flags} kill={lost}@3"),
                    stir,
                );
                assert_eq!(
                    report.digest, clean.digest,
                    "{ranks} {flags} {lost}: {:?}",
                    report.error
                );
                assert_eq!(report.recoveries[0].from_step, 2);
            }
        }
    }
}

#[test]
fn each_group_survives_its_own_loss() {
    let sizes = [BLOCK; 6];
    let report = run(&sizes, "protocol=checkpoint interval=2 group=3 spares=2 kill=1,4@3", stir);
    assert_eq!(report.digest, run(&sizes, "protocol=none", stir).digest);
}

/// Each step writes the next tenth of the bytes, and leaves the rest alone.
fn sweep(job: &mut Job, sizes: &[usize]) -> Result<()> {
    let bytes = job.array::<u8>("bytes", sizes[job.rank().index()])?;
    job.steps(41, |step| {
        let mut bytes = step.local_mut(&bytes)?;
        let tenth = bytes.len() / 10;
        bytes[step.index() as usize % 10 * tenth..][..tenth].fill(step.index() as u8 + 1);
        step.digest(step.index(), &bytes);
        drop(bytes);
        // Nothing is stored ahead until the checkpoint before is complete, which takes some time.
        (0..20).try_for_each(|_| step.gsync())
    })
}

#[test]
fn a_checkpoint_writes_only_what_changed_and_less_with_speculation() {
    let sizes = [100 * BLOCK; 2];
    let written =
        |flags| run(&sizes, flags, sweep).checkpoint_cost.unwrap().written_bytes as usize / BLOCK;
    assert_eq!(written("interval=1"), 2 * 10);
    assert_eq!(written("interval=10"), 2 * 100);
    assert!(written("interval=10 speculate=1") <= 2 * 30);
    let report = run(&sizes, "interval=10 speculate=1 kill=1@30", sweep);
    assert_eq!(
        (report.digest, report.recoveries[0].from_step),
        (run(&sizes, "", sweep).digest, 30)
    );
}

#[test]
fn intervals_by_time_and_by_dalys_formula_follow_the_clock() {
    let count = |flags| run(&[BLOCK; 2], flags, sweep).checkpoints.coordinated;
    assert!(count("interval=200us") > count("interval=2ms") && count("interval=2ms") > 0);
    assert!(count("mtbf=1ms") > 0);
    assert_eq!((count("interval=1h"), count("mtbf=24h")), (0, 0));
}

#[test]
fn an_interval_that_is_shorter_than_a_checkpoint_leaves_the_program_time_to_compute() {
    let report = run(&[64 * BLOCK; 2], "interval=1us", sweep);
    let cost = report.checkpoint_cost.unwrap().complete_seconds;
    let spent = report.checkpoints.coordinated as f64 * cost;
    assert!(spent > 0.0 && spent < 0.6 * report.seconds, "{report:?}");
}

/// Rank 0 takes checkpoints on demand, for which rank 2 holds no parity. Rank 2 may not yet have
/// read rank 0's last word of the step before.
#[test]
fn a_demand_checkpoint_leaves_no_slow_rank_behind() {
    let mut options = Options::new(4);
    (options.group, options.log_budget) = (Some(2), Some(1500));
    for seed in 0..2000 {
        let sim = Sim::new(options.clone()).seed(seed).random_kills(1);
        let (report, marks) = sim.run_marked(|job| {
            let cells = job.window::<u64>("cells", 64)?;
            job.steps(12, |step| match step.rank().index() {
                1 => step.put(&cells, Rank::new(0), 0, &[step.index(); 64]),
                _ => Ok(()),
            })
        });
        assert!(report.error.is_none() && !marks.contains("stall"), "seed {seed}: {report:?}");
    }
}
