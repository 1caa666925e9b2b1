//! Programs that own their loop, in the simulator.

use std::cell::RefCell;

use ftcore::sim::Sim;
use ftcore::{Explicit, Job, Options, Rank, Result, Rung, Standing, Status, Step};

/// Passes numbers round a ring. `answer` is called for each failure.
fn ring(job: &mut Job, answer: impl Fn(Rank, &mut Explicit) -> Result<()>) -> Result<()> {
    let (rank, right) = (job.rank(), Rank::new((job.rank().index() + 1) % job.ranks()));
    let (inbox, total) = (job.window::<u64>("inbox", 1)?, job.value("total", rank.index() as u64)?);
    let work = |step: &mut Step| {
        let sent = *step.local(&total)? + step.local(&inbox)?[0];
        step.put(&inbox, right, 0, &[sent])?;
        step.gsync()?;
        *step.local_mut(&total)? += 3 * step.local(&inbox)?[0];
        if step.index() == 5 {
            step.digest(rank.index() as u64, &[*step.local(&total)?]);
            step.stop();
        }
        Ok(())
    };
    let (mut run, mut outcome) = (job.explicit()?, Ok(()));
    loop {
        match run.checkpoint_all(outcome)? {
            Standing::Saved => {}
            Standing::Failed => answer(rank, &mut run)?,
            Standing::Finished => return Ok(()),
        }
        outcome = work(run.step()?);
    }
}

fn recover(_: Rank, run: &mut Explicit) -> Result<()> {
    let lost = run.query_fault().to_vec();
    run.restart_ranks(&lost)?;
    run.restore_all()
}

fn killing(kill: &str) -> Sim {
    let mut options = Options::new(3);
    options.set("kill", kill).unwrap();
    Sim::new(options)
}

#[test]
fn every_rank_learns_who_was_lost_and_goes_back_one_checkpoint() {
    let seen = RefCell::new(Vec::new());
    let report = killing("2@3").run(|job| {
        ring(job, |rank, run| {
            let lost = run.query_fault().to_vec();
            recover(rank, run)?;
            seen.borrow_mut().push((rank.index(), lost, run.step()?.index()));
            Ok(())
        })
    });
    assert_eq!(report.recoveries[0].kind, Rung::Rollback);
    seen.borrow_mut().sort();
    assert_eq!(seen.take(), [0, 1, 2].map(|rank| (rank, vec![Rank::new(2)], 3)));
}

#[test]
fn a_kill_at_any_moment_leaves_the_result_alone() {
    let sim = Sim::new(Options::new(3));
    let clean = sim.run(|job| ring(job, recover));
    assert!(clean.digest.is_some());
    for seed in 0..300 {
        let report = sim.clone().seed(seed).random_kills(1).run(|job| ring(job, recover));
        assert_eq!((report.error, &report.digest), (None, &clean.digest), "seed {seed}");
    }
}

#[test]
fn a_failure_that_is_answered_wrongly_ends_the_job() {
    let check = |words: &str, answer: fn(Rank, &mut Explicit) -> Result<()>| {
        let report = killing("2@3").run(|job| ring(job, answer));
        assert_eq!(report.status, Status::Wrong);
        assert!(report.error.as_ref().unwrap().contains(words), "{:?}", report.error);
    };
    check("work must follow restore_all", |_, _| Ok(()));
    check("restore_all must follow restart_ranks", |_, run| run.restore_all());
    check("leaves out the lost rank 2", |_, run| run.restart_ranks(&[]));
    check("names the living rank 0", |_, run| run.restart_ranks(&[0, 2].map(Rank::new)));
}
