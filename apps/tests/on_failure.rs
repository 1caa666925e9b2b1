//! Going on without the lost rank, or not at all.

mod harness;

use std::path::Path;

use ftcore::{Group, Lock, Op, Rank};
use harness::{be_program, ftrma, own, plain};
use serde_json::json;

#[test]
fn abort_ends_the_job() {
    ftrma("fft3d -n 3 --on-failure abort --kill 1@3").fails(3, "--on-failure abort");
}

#[test]
fn the_table_shrinks_with_every_key() {
    let job = "dht --inserts 200000 -n 4 --interval 2";
    let run = ftrma(&format!("{job} --spares 0 --on-failure shrink --kill 1@5")).verified();
    let run = run.recovered(&ftrma(job), &["relaunch"]);
    assert_eq!(
        (&run.report["ranks"], &run.report["result"]["entries"]),
        (&json!(3), &json!(200_000))
    );
    assert_eq!(run.report["recoveries"][0]["from_step"], 4);
}

#[test]
fn the_fft_shrinks_again_and_again_and_uses_spares_first() {
    let clean = ftrma("fft3d");
    for (flags, kinds, ranks) in [
        ("--interval 2 --kill 0@1 --kill 2@3 --kill 1@4", &["relaunch"; 3][..], 2),
        ("--interval 2 --parity 2 --kill 0,3@3", &["relaunch"], 3),
        ("--interval 2 --spares 1 --kill 1@2 --kill 1@4", &["local", "relaunch"], 4),
    ] {
        let run = ftrma(&format!("fft3d -n 5 --on-failure shrink {flags}"))
            .verified()
            .recovered(&clean, kinds);
        assert_eq!(run.report["ranks"], ranks);
    }
}

#[test]
fn a_checkpoint_of_four_ranks_resumes_on_three_and_on_six() {
    for job in ["fft3d", "dht --inserts 100000"] {
        for ranks in [3, 6] {
            let directory = tempfile::tempdir().unwrap();
            let saved =
                format!("{job} --checkpoint-dir {} --interval 2", directory.path().display());
            ftrma(&format!("{saved} -n 4")).verified();
            // Without its last file, the job has only its checkpoints to go on from.
            std::fs::remove_file(directory.path().join("ftcore-finished")).unwrap();
            let resumed = ftrma(&format!("{saved} -n {ranks} --resume"))
                .verified()
                .recovered(&ftrma(job), &[]);
            assert!(resumed.report["resumed_from_step"].as_u64() >= Some(2));
        }
    }
}

#[test]
fn a_job_on_other_ranks_goes_to_disk_at_once() {
    let directory = tempfile::tempdir().unwrap();
    let job = format!("fft3d --checkpoint-dir {}", directory.path().display());
    ftrma(&format!("{job} -n 4 --time-limit 1ms")).fails(75, "time limit");
    let resumed = ftrma(&format!("{job} -n 3 --resume")).verified();
    assert_eq!(resumed.report["checkpoints"]["disk"], 1);
}

#[test]
fn a_program_that_cannot_do_without_a_rank_is_refused() {
    ftrma("pcg --poisson 8 --protocol log --on-failure shrink").fails(2, "Job::inherit");
    ftrma("pcg --poisson 8 --on-failure shrink").fails(2, "abft");
    ftrma("fft3d --on-failure blank").fails(2, "blank");
}

#[test]
fn a_monte_carlo_estimate_finishes_without_the_lost_ranks() {
    let example = Path::new(env!("CARGO_BIN_EXE_ftrma")).with_file_name("examples/monte_carlo");
    let flags = "run --json -n 4 --on-failure blank --interval 10 --kill 0@25 --kill 2@45 --";
    let run = plain(flags.split(' ').map(Path::new).chain([&*example])).verified();
    assert_eq!(run.report["result"]["darts"], 2 * 50 * 20_000);
}

#[test]
fn a_hole_takes_every_operation_and_is_left_out_of_collectives() {
    be_program(|job| {
        let cells = job.window::<u64>("cells", 1)?;
        job.local_mut(&cells)?[0] = 7;
        let (hole, all) = (Rank::new(1), Group::all());
        job.steps(4, |step| {
            step.lock(&cells, Rank::new(0), Lock::Exclusive)?;
            if step.index() == 2 && step.rank() == hole {
                harness::die_once("holding the lock");
            }
            step.unlock(&cells, Rank::new(0))?;
            if step.index() < 3 {
                return Ok(());
            }
            let own = step.rank().index() as u64;
            step.lock(&cells, hole, Lock::Exclusive)?;
            step.put(&cells, hole, 0, &[9])?;
            let fetched = step.fetch_and_op(&cells, hole, 0, 1, Op::Sum)?;
            step.unlock(&cells, hole)?;
            step.verify(step.take(fetched)? == [0] && step.holes() == [hole], "the hole answered");

            step.post(&all)?;
            step.start(&all)?;
            step.complete()?;
            step.wait()?;
            let mut sum = [1 << own];
            step.all_reduce(&all, &mut sum, Op::Sum)?;
            step.broadcast(&all, hole, &mut sum)?;
            step.verify(sum == [0b1101], "the sum is wrong");
            let gathered = step.all_gather(&all, &[own])?;
            step.verify(gathered == [vec![0], vec![], vec![2], vec![3]], "all_gather is wrong");
            let swapped = step.all_to_all(&all, &[0, 1, 2, 3].map(|to| vec![10 * own + to]))?;
            step.verify(
                swapped == [vec![own], vec![], vec![20 + own], vec![30 + own]],
                "all_to_all is wrong",
            );
            step.accumulate(&cells, Rank::new(3), 0, &[1], Op::Sum)?;
            step.gsync()?;
            step.verify(
                step.local(&cells)?[0] == if own == 3 { 10 } else { 7 },
                "the gsync is wrong",
            );
            Ok(())
        })
    });
    assert_eq!(own("-n 4 --on-failure blank --interval 1").verified().kinds(), ["rollback"]);
}

#[test]
fn a_call_that_names_a_hole_can_return_an_error_instead() {
    be_program(|job| {
        let cells = job.window::<u64>("cells", 1)?;
        let (hole, all) = (Rank::new(1), Group::all());
        job.steps(4, |step| {
            if step.index() < 3 {
                return Ok(());
            }
            let outcomes = [
                step.put(&cells, hole, 0, &[9]),
                step.get(&cells, hole, 0, 1).map(drop),
                step.flush(hole),
                step.lock(&cells, hole, Lock::Shared),
                step.broadcast(&all, hole, &mut [0]),
            ];
            let refused = outcomes.map(|outcome| outcome.is_err_and(|error| error.is_hole()));
            step.verify(refused == [true; 5], format!("{refused:?}"));
            step.lock_all(&cells)?;
            step.accumulate(&cells, Rank::new(0), 0, &[1], Op::Sum)?;
            step.unlock_all(&cells)?;
            step.gsync()?;
            if step.rank().index() == 0 {
                step.result("living", step.local(&cells)?[0]);
            }
            if std::env::var_os("CARELESS").is_some() { step.flush(hole) } else { Ok(()) }
        })
    });
    let flags = "-n 3 --on-failure blank --holes error --interval 1 --kill 1@2";
    assert_eq!(own(flags).verified().report["result"]["living"], 2);
    let careless = harness::Running::own_with(flags, |command| {
        command.env("CARELESS", "1");
    });
    careless.finish().fails(1, "flush names rank 1, which failed and was not replaced");
    ftrma("fft3d --holes error").fails(2, "--on-failure blank");
}
