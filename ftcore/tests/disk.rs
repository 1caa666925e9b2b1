//! The disk level under simulated schedules: jobs that end at any moment, and go on from there.

use std::path::Path;

use ftcore::sim::Sim;
use ftcore::{Job, Options, Rank, Result, Rung, Status};

const STEPS: u64 = 12;

/// Each step changes one of several blocks, so a file on disk leans on earlier ones.
fn ring(job: &mut Job) -> Result<()> {
    let rank = job.rank().index();
    let words = job.array::<u64>("words", 2000)?;
    let inbox = job.window::<u64>("inbox", 1)?;
    let right = Rank::new((rank + 1) % job.ranks());
    job.steps(STEPS, |step| {
        let sum =
            step.local(&words)?.iter().fold(rank as u64, |sum, word| sum.rotate_left(3) ^ word);
        step.put(&inbox, right, 0, &[sum])?;
        step.close()?;
        let place = step.index() as usize * 700 % 2000;
        step.local_mut(&words)?[place] = step.local(&inbox)?[0] + step.index();
        if step.index() == STEPS - 1 {
            step.digest(rank as u64, &step.local(&words)?);
        }
        Ok(())
    })
}

fn options(directory: &Path, flags: &str) -> Options {
    let mut options = Options::new(3);
    options.checkpoint_dir = Some(directory.to_owned());
    for (name, value) in flags.split_whitespace().filter_map(|flag| flag.split_once('=')) {
        options.set(name, value).unwrap();
    }
    options
}

#[test]
fn a_job_that_ends_at_any_moment_is_resumed_to_the_clean_digest() {
    let clean = Sim::new(Options::new(3)).run(ring).digest;
    let mut from_disk = 0;
    for seed in 0..60 {
        let directory = tempfile::tempdir().unwrap();
        let protocol = ["log", "checkpoint", "none"][seed as usize % 3];
        let mut options = options(directory.path(), &format!("interval=2 protocol={protocol}"));
        options.resume = true;
        for attempt in 0..2 {
            let sim = Sim::new(options.clone()).seed(seed << 1 | attempt).random_stop();
            let report = sim.random_kills(seed as usize % 2).run(ring);
            assert!(report.status != Status::Done || report.digest == clean, "seed {seed}");
        }
        from_disk +=
            usize::from(ftcore::inspect(directory.path()).is_ok_and(|all| !all.is_empty()));
        let report = Sim::new(options).seed(seed).run(ring);
        assert_eq!(
            (report.status, &report.digest),
            (Status::Done, &clean),
            "seed {seed}: {report:?}"
        );
    }
    assert!(from_disk > 30, "only {from_disk} jobs had written a checkpoint");
}

#[test]
fn a_loss_beyond_the_parity_goes_back_to_the_disk() {
    let clean = Sim::new(Options::new(3)).run(ring).digest;
    for seed in 0..20 {
        let directory = tempfile::tempdir().unwrap();
        let options = options(directory.path(), "interval=2 kill=0,1@9");
        let report = Sim::new(options).seed(seed).run(ring);
        assert_eq!(
            (report.status, &report.digest),
            (Status::Done, &clean),
            "seed {seed}: {report:?}"
        );
        assert_eq!(report.recoveries[0].kind, Rung::Relaunch);
        assert!(report.steps_repeated[2] < 9, "seed {seed}: it started again");
    }
}
