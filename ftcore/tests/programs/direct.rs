//! Programs that flush all the time, so that most kills strike in or around a direct flush.

use ftcore::sim::Sim;
use ftcore::{Group, Job, Lock, Op, Options, Rank, Result, Rung, Status};

const STEPS: u64 = 3;
const ROUNDS: u64 = 12;
/// The words of each rank's window.
const COUNTER: usize = 0;
const GUARDED: usize = 1;
const TOLD: usize = 2;
const BULK: usize = 3;
const BULK_WORDS: usize = 80;

/// Draws tickets and increments under a lock, on every rank in turn. All that timing decides is also
/// told to a peer, so a replay that saw something else is found out.
fn contend(job: &mut Job) -> Result<()> {
    let cells = job.window::<u64>("cells", BULK + BULK_WORDS)?;
    // The sums of its tickets, and of what it has told.
    let sums = job.value("sums", [0_u64; 2])?;
    let (own, ranks) = (job.rank().index(), job.ranks());
    job.steps(STEPS + 1, |step| {
        if step.index() == STEPS {
            let ([tickets, told], words) = (*step.local(&sums)?, step.local(&cells)?.to_vec());
            let draws = STEPS * ROUNDS;
            let mut totals = [tickets, told.wrapping_sub(words[TOLD])];
            step.all_reduce(&Group::all(), &mut totals, Op::Sum)?;
            step.verify(totals == [ranks as u64 * draws * (draws - 1) / 2, 0], "a sum is wrong");
            step.verify(words[COUNTER..=GUARDED] == [draws; 2], "an increment is lost or doubled");
            return Ok(());
        }
        for round in 0..ROUNDS {
            let target = Rank::new((own + round as usize) % ranks);
            let ticket = step.fetch_and_op(&cells, target, COUNTER, 1, Op::Sum)?;
            step.flush(target)?;
            let ticket = step.take(ticket)?[0];

            step.lock(&cells, target, Lock::Exclusive)?;
            let old = step.get(&cells, target, GUARDED, 1)?;
            step.flush(target)?;
            step.put(&cells, target, GUARDED, &[step.take(old)?[0] + 1])?;
            step.unlock(&cells, target)?;

            let mut seen = ticket ^ step.local(&cells)?[COUNTER] << 16;
            // Now and then more determinants than a gate has room for.
            for _ in 0..[0, 1, 0, 0, 2, 20][round as usize % 6] {
                seen = seen.wrapping_add(step.random()?);
            }
            if round % 4 == 3 {
                step.put_and_flush(&cells, target, BULK, &[seen; BULK_WORDS])?;
                let bulk = step.local(&cells)?[BULK..].to_vec();
                assert!(bulk.iter().all(|&word| word == bulk[0]), "a flush is half applied");
                seen = seen.wrapping_add(bulk[0]);
            }
            step.accumulate(&cells, Rank::new((own + 1) % ranks), TOLD, &[seen], Op::Sum)?;
            let mut sums = step.local_mut(&sums)?;
            *sums = [sums[0] + ticket, sums[1].wrapping_add(seen)];
        }
        Ok(())
    })
}

/// Runs it with one random kill, and returns how many of those struck inside a direct flush.
fn survives(protocol: &str, rung: Rung, seeds: std::ops::Range<u64>) -> usize {
    let struck_inside = |&seed: &u64| {
        let mut options = Options::new(2 + seed as usize % 3);
        options.set("protocol", protocol).unwrap();
        options.set("interval", "2").unwrap();
        let sim = Sim::new(options).seed(seed).chunk([1024, 2048][seed as usize / 4 % 2]);
        let (report, marks) = sim.random_kills(1).run_marked(contend);
        assert_eq!(
            (report.status, report.verified),
            (Status::Done, Some(true)),
            "{seed}: {report:?}"
        );
        let is_expected = report.recoveries.iter().all(|recovery| recovery.kind <= rung);
        assert!(
            is_expected || marks.contains("kill in start-up"),
            "{seed}: {:?}",
            report.recoveries
        );
        assert!(!marks.contains("stall"), "{seed} stalled");
        marks.contains("kill in direct flush")
    };
    seeds.filter(struck_inside).count()
}

#[test]
fn a_kill_among_direct_flushes_is_recovered_locally() {
    assert!(survives("log", Rung::Local, 0..400) > 40);
    assert!(survives("ml", Rung::Local, 400..550) > 10);
}

#[test]
fn a_flush_that_cannot_be_undone_is_never_seen_half_applied() {
    assert!(survives("checkpoint", Rung::Rollback, 0..200) > 20);
}
