//! Real kills on every rung of the ladder, shown on the FFT.

mod harness;

use std::sync::LazyLock;

use ftcore::{Group, Job, Lock, Rank, Result};
use harness::{
    Outcome, Running, await_file, await_some, be_program, ftrma, is_running, own, signal,
};
use serde_json::json;

const FFT: &str = "fft3d --class W -n 4";
static CLEAN: LazyLock<Outcome> =
    LazyLock::new(|| ftrma(&format!("{FFT} --protocol none")).verified());

/// Runs the FFT over shared memory and over TCP.
fn recovers(flags: &str, kind: &str, from_step: u64) {
    for network in ["auto", "tcp"] {
        let run = ftrma(&format!("{FFT} --network {network} {flags}"))
            .verified()
            .recovered(&CLEAN, &[kind]);
        assert_eq!(run.report["recoveries"][0]["from_step"], from_step, "{flags}");
    }
}

#[test]
fn any_rank_is_rolled_back_with_a_spare() {
    recovers("--protocol checkpoint --interval 2 --kill 2@3", "rollback", 2);
    recovers("--protocol checkpoint --interval 2 --kill 0@3", "rollback", 2);
}

#[test]
fn two_ranks_are_rebuilt_from_two_parities() {
    recovers(
        "--protocol checkpoint --interval 2 --parity 2 --spares 2 --kill 1,2@3",
        "rollback",
        2,
    );
}

#[test]
fn a_kill_before_the_first_checkpoint_goes_back_to_the_start() {
    recovers("--protocol checkpoint --interval 4 --kill 2@1", "rollback", 0);
}

#[test]
fn a_kill_in_the_middle_of_a_checkpoint_goes_back_to_the_one_before() {
    recovers("--protocol checkpoint --interval 2 --kill 2@4:checkpoint", "rollback", 2);
    recovers("--interval 2 --kill 2@4:checkpoint", "local", 2);
}

#[test]
fn a_kill_during_start_up_is_met_by_a_relaunch() {
    recovers("--kill 1@start", "relaunch", 0);
}

#[test]
fn without_spares_the_job_is_relaunched_from_its_stores() {
    recovers("--protocol checkpoint --interval 2 --spares 0 --kill 2@3", "relaunch", 2);
}

#[test]
fn under_logging_only_the_lost_ranks_go_back() {
    recovers("--kill 2@3", "local", 0);
    recovers("--interval 2 --parity 2 --kill 0,1@3", "local", 2);
    let run = ftrma(&format!("{FFT} --interval 2 --kill 2@3"));
    assert_eq!(run.report["steps_repeated"], json!([0, 0, 2, 0]));
}

#[test]
fn a_second_rank_of_the_group_may_be_lost_while_the_first_replays() {
    recovers("--interval 2 --spares 2 --kill 2@3 --kill 1@2:replay", "rollback", 2);
    recovers("--interval 2 --kill 2@3 --kill 1@2:replay", "relaunch", 2);
}

#[test]
fn every_form_of_redundancy_rebuilds_a_rank() {
    recovers("--protocol checkpoint --interval 2 --redundancy dedicated --kill 2@3", "rollback", 2);
    recovers("--protocol checkpoint --interval 2 --redundancy partner --kill 2@3", "rollback", 2);
    recovers("--interval 2 --redundancy partner-only --kill 2@3", "local", 2);
}

#[test]
fn a_loss_beyond_the_parity_says_what_would_have_saved_the_job() {
    let flags = format!("{FFT} --protocol checkpoint --interval 2 --spares 2");
    let run = ftrma(&format!("{flags} --kill 1,2@3")).fails(3, "--parity 2");
    assert_eq!((&run.report["verified"], &run.report["digest"]), (&json!(null), &json!(null)));
    ftrma(&format!("{flags} --redundancy partner-only --kill 1@3"))
        .fails(3, "--redundancy partner would");
    ftrma(&format!("{FFT} --protocol none --kill 1@3")).fails(3, "--protocol none");
}

#[test]
fn impossible_flags_are_refused_before_anything_starts() {
    for (flags, words) in [
        ("-n 0", "--ranks"),
        ("-n x", "whole number"),
        ("--parity 0", "--parity"),
        ("--group 2 --parity 2", "a group of 2"),
        ("--kill 9@1", "no rank 9"),
        ("--kill 1", "RANKS@STEP"),
        ("--interval 0", "--interval"),
        ("--log-budget lots", "64MiB"),
        ("--protocol best", "expected one of"),
        ("--resume", "--checkpoint-dir"),
        ("--store-dir /proc/none", "cannot keep stores"),
    ] {
        let run = ftrma(&format!("fft3d {flags}")).fails(2, words);
        assert_eq!((run.stderr.lines().count(), run.events.len()), (1, 0), "{}", run.stderr);
    }
    ftrma("fft3d --kill 1@6").fails(2, "would never fire");
    ftrma("fft3d --interval 9 --kill 1@5:checkpoint").fails(2, "never fired");
}

#[test]
fn events_tell_the_story_in_order() {
    let run = ftrma("fft3d -n 2 --protocol checkpoint --interval 2 --kill 1@3").verified();
    let told = ["started", "running", "checkpoint", "failure", "recovered", "finished"];
    let names = run
        .events
        .iter()
        .filter_map(|event| event["event"].as_str())
        .filter(|name| told.contains(name));
    let story = "started started started running checkpoint failure started checkpoint recovered checkpoint finished";
    assert_eq!(names.collect::<Vec<_>>().join(" "), story);
    assert!(run.events.iter().all(|event| event["time"].is_f64()));
}

/// A ring that prints each step, and whose rank 0 waits in step 5 for the test to let it go on.
fn ring(job: &mut Job) -> Result<()> {
    let cell = job.window::<u64>("cell", 2)?;
    let right = Rank::new((job.rank().index() + 1) % job.ranks());
    job.steps(8, |step| {
        if step.rank().index() == 0 {
            step.print(format_args!("line {}", step.index()));
            if step.index() == 5 {
                await_file("go");
            }
        }
        let sent = step.local(&cell)?[1] * 3 + step.rank().index() as u64;
        step.put(&cell, right, 0, &[sent])?;
        step.close()?;
        let mut cell = step.local_mut(&cell)?;
        cell[1] += cell[0];
        step.digest(step.index(), &cell);
        Ok(())
    })
}

/// Does something to the ring from outside while it waits, and expects the right end.
fn survives(flags: &str, kinds: &[&str], harm: impl FnOnce(&Running)) {
    let clean = Running::own("-n 3");
    clean.touch("go");
    let job = Running::own(&format!("-n 3 --interval 2 {flags}"));
    job.await_event("checkpoint", 2);
    harm(&job);
    job.await_event("failure", 1);
    job.touch("go");
    let run = job.finish().recovered(&clean.finish(), kinds);
    let lines: Vec<_> = run.stderr.lines().filter(|line| line.starts_with("line ")).collect();
    assert_eq!(lines, (0..8).map(|step| format!("line {step}")).collect::<Vec<_>>());
}

#[test]
fn a_rank_is_killed_from_outside() {
    be_program(ring);
    survives("--protocol checkpoint", &["rollback"], |job| {
        signal(job.pid_of(Some(0)), libc::SIGKILL)
    });
    survives("--network tcp", &["local"], |job| signal(job.pid_of(Some(1)), libc::SIGKILL));
}

#[test]
fn mpirun_is_killed_from_outside() {
    be_program(ring);
    for flags in ["", "--network tcp", "--redundancy partner-only"] {
        survives(flags, &["relaunch"], |job| {
            signal(job.await_event("launched", 1)["pid"].as_u64().unwrap() as u32, libc::SIGKILL);
        });
    }
}

#[test]
fn a_killed_supervisor_leaves_no_process_and_no_store() {
    be_program(ring);
    let job = Running::own("-n 3 --interval 2");
    job.await_event("checkpoint", 2);
    signal(job.pid(), libc::SIGKILL);
    await_some("the processes to leave", || {
        job.pids().into_iter().all(|pid| !is_running(pid)).then_some(())
    });
    await_some("the stores to go", || {
        (std::fs::read_dir(job.stores()).unwrap().count() == 0).then_some(())
    });
}

#[test]
fn an_interrupted_job_says_that_it_cannot_be_resumed() {
    be_program(ring);
    let job = Running::own("-n 3");
    job.await_event("running", 1);
    signal(job.pid(), libc::SIGTERM);
    job.finish().fails(3, "stopped by SIGTERM, with no --checkpoint-dir");
}

#[test]
fn a_program_that_always_dies_at_one_place_stops_with_its_own_error() {
    be_program(|job| {
        job.steps(6, |step| {
            if (step.rank().index(), step.index()) == (1, 3) {
                eprintln!("the mesh is inside out");
                signal(std::process::id(), libc::SIGKILL);
            }
            Ok(())
        })
    });
    for flags in ["--protocol checkpoint --interval 2", "--spares 5", "--spares 0"] {
        let run = own(&format!("-n 2 {flags}")).fails(1, "rank 1 died 4 times");
        assert!(run.stderr.contains("the mesh is inside out"), "{}", run.stderr);
    }
}

/// The number of ranks chooses the mistake.
#[test]
fn mistakes_end_the_job_with_the_rank_and_the_cause() {
    be_program(|job| {
        let (mistake, is_one) = (job.ranks(), job.rank().index() == 1);
        let cells = job.window::<u64>(if mistake == 7 && is_one { "other" } else { "cells" }, 4)?;
        if mistake == 8 && is_one {
            return Ok(());
        }
        job.steps(3, |step| match mistake {
            2 if is_one => panic!("the mesh is inside out"),
            3 if is_one => step.lock(&cells, Rank::new(0), Lock::Shared),
            4 if is_one => step.put(&cells, Rank::new(2), 3, &[1, 2]),
            5 if is_one => step.barrier(&Group::all()),
            6 if is_one => step.start(&Group::new([Rank::new(0)])),
            _ => Ok(()),
        })
    });
    own("-n 2").fails(1, "rank 1, in step 0: panicked: the mesh is inside out");
    own("-n 3").fails(1, "rank 1, in step 0: the step ends with a lock on rank 0 held");
    own("-n 4").fails(1, "an access by rank 1 is out of bounds");
    own("-n 5").fails(1, "rank 1 is in barrier");
    own("-n 6").fails(1, "rank 1 waits in start");
    own("-n 7").fails(1, "rank 1 has other windows");
    own("-n 8").fails(1, "rank 1: the program returned without running its loop");
}

#[test]
fn a_program_that_is_not_there_or_does_not_use_ftcore_is_told_so() {
    harness::plain(["run", "--", "no-such-program"]).fails(2, "no such program");
    harness::plain(["run", "--", "true"]).fails(0, "without starting MPI or joining the job");
}

#[test]
fn a_death_after_the_loop_is_recovered_from() {
    be_program(|job| {
        job.steps(2, |_| Ok(()))?;
        if job.rank().index() == 1 && !harness::first_time("dying") {
            println!("written");
        } else if job.rank().index() == 1 {
            harness::die_once("after the loop");
        }
        Ok(())
    });
    let outcome = own("-n 2").ok();
    assert_eq!((outcome.kinds(), outcome.stderr.matches("written").count()), (vec!["relaunch"], 1));
}
