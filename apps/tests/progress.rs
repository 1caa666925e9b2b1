//! No change to the state is missed, and no work is thrown away that a checkpoint could keep.

mod harness;

use std::fs;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;

use ftcore::{Job, Result};
use harness::{Outcome, Program, Running, be_program, ftrma, own, signal};
use serde_json::Value;
use tempfile::tempdir;

const STEPS: u64 = 12;

/// Counts in records that end in their own CRC, so that no block's CRC ever changes.
fn sealed_records(job: &mut Job) -> Result<()> {
    let records = job.window::<[u64; 4]>("records", 1024)?;
    let sealed = |count: u64| {
        let mut record = [count, 0, 0, 0];
        record[3] = crc_fast::crc64_nvme(ftcore::bytemuck::cast_slice(&record[..3]));
        record
    };
    job.local_mut(&records)?.fill(sealed(0));
    job.steps(STEPS, |step| {
        harness::hold(step.index());
        step.local_mut(&records)?.iter_mut().for_each(|record| *record = sealed(record[0] + 1));
        let is_right =
            step.local(&records)?.iter().all(|&record| record == sealed(step.index() + 1));
        step.verify(is_right, "a count was lost");
        Ok(())
    })
}

fn held(flags: &str, step: u64) -> Running {
    let running = Running::own_with(flags, |command| {
        command.env("HOLD", step.to_string());
    });
    running.await_file("held");
    running
}

fn stop(running: Running, pids: &[u32], number: i32) -> Outcome {
    pids.iter().for_each(|&pid| signal(pid, number));
    running.release_to_stop();
    running.finish()
}

#[track_caller]
fn assert_stopped_at(outcome: Outcome, step: u64) {
    assert_eq!(outcome.fails(75, &format!("to go on from step {step}\n")).kinds(), [""; 0]);
}

fn family(pid: u32) -> Vec<u32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    let children: Vec<u32> =
        lists.collect::<String>().split_whitespace().flat_map(str::parse).collect();
    [pid].into_iter().chain(children.into_iter().flat_map(family)).collect()
}

fn on_disk(directory: &Path) -> String {
    format!("--resume --checkpoint-dir {}", directory.display())
}

#[test]
fn data_that_keeps_its_crc_is_saved_in_memory_and_on_disk() {
    be_program(sealed_records);
    for flags in ["", "--speculate", "--protocol checkpoint", "--redundancy partner-only"] {
        let outcome = own(&format!("-n 3 --interval 4 --kill 1@9 {flags}")).verified();
        assert_eq!(outcome.report["recoveries"][0]["from_step"], 8, "{flags}");
    }
    let directory = tempdir().unwrap();
    let flags = format!("--interval 2 {}", on_disk(directory.path()));
    for step in [4, 8] {
        let running = held(&flags, step);
        let pid = running.pid();
        stop(running, &[pid], libc::SIGTERM).fails(75, "--resume");
    }
    assert!(own(&flags).verified().report["resumed_from_step"].as_u64() > Some(8));
}

#[test]
fn a_signal_to_every_process_stops_the_job_where_it_is() {
    be_program(sealed_records);
    let directory = tempdir().unwrap();
    let flags = on_disk(directory.path());
    for (number, step) in [(libc::SIGTERM, 1), (libc::SIGINT, 4), (libc::SIGHUP, 7)] {
        let running = held(&flags, step);
        let all = family(running.pid());
        assert_stopped_at(stop(running, &all, number), step + 1);
    }
    // As `scancel --signal` does, which leaves the batch script and so the supervisor out.
    let running = held(&flags, 9);
    let ranks = [0, 1].map(|rank| running.pid_of(Some(rank)));
    assert_stopped_at(stop(running, &ranks, libc::SIGTERM), 10);
    own(&flags).verified();
}

#[test]
fn a_signal_to_one_rank_is_a_death() {
    be_program(sealed_records);
    let running = held("", 3);
    signal(running.pid_of(Some(1)), libc::SIGTERM);
    running.await_event("failure", 1);
    running.touch("go");
    assert_eq!(running.finish().verified().kinds(), ["local"]);
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    be_program(sealed_records);
    let running = Running::own_with("", |command| {
        let ignore = || {
            // SAFETY: no memory is involved.
            unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
            Ok(())
        };
        // SAFETY: it makes one system call, and allocates nothing.
        unsafe { command.env("HOLD", "3").pre_exec(ignore) };
    });
    running.await_file("held");
    family(running.pid()).into_iter().for_each(|pid| signal(pid, libc::SIGHUP));
    std::thread::sleep(std::time::Duration::from_millis(600));
    running.touch("go");
    assert_eq!(running.finish().verified().kinds(), [""; 0]);
}

#[test]
fn a_repair_never_goes_back_beyond_a_checkpoint() {
    let directory = tempdir().unwrap();
    let job = format!("pcg --poisson 24 -n 3 --disk-interval 10 {}", on_disk(directory.path()));
    let outcome = ftrma(&format!("{job} --kill 1@35")).verified();
    assert_eq!(outcome.report["recoveries"][0]["from_step"], 30);
    let saved = outcome.events.iter().filter(|event| event["event"] == "checkpoint");
    let steps =
        |level| saved.clone().filter(move |e| e["level"] == level).map(|e| e["step"].as_u64());
    assert!(steps("memory").is_sorted() && steps("disk").is_sorted());
}

#[test]
fn a_buffer_may_change_its_size() {
    let program = Program::compile("apps/tests/c/particles.c");
    let run = |flags: &str, kind: &str| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"3").and_then(|()| file.rewind()).unwrap();
        let running = program.start(&format!("--interval 2 {flags}"), &[kind], |command| {
            command.stdin(file);
        });
        running.finish().verified()
    };
    let clean = run("", "resizable");
    for (protocol, kind) in [("log", "local"), ("checkpoint", "rollback")] {
        let flags = format!("--kill 1@5 --protocol {protocol}");
        let resized = run(&flags, "resizable").recovered(&clean, &[kind]);
        assert_eq!(resized.report["recoveries"][0]["from_step"], 4);
        let fixed = run(&flags, "fixed").recovered(&clean, &["relaunch"]);
        assert!(fixed.stderr.contains("ftcore_protect_resizable"), "{}", fixed.stderr);
    }
}

#[test]
fn stores_that_are_deleted_are_written_again() {
    be_program(sealed_records);
    // With no spare, the kill needs the survivor's store.
    let running = held("--interval 2 --spares 0 --kill 1@5", 4);
    running.await_event("checkpoint", 2);
    let directory = fs::read_dir(running.stores()).unwrap().next().unwrap().unwrap().path();
    fs::remove_dir_all(&directory).unwrap();
    harness::await_some("the store", || directory.join("store-0-0/heap").exists().then_some(()));
    running.touch("go");
    let outcome = running.finish().verified();
    assert_eq!(outcome.kinds(), ["relaunch"]);
    assert_eq!(outcome.report["recoveries"][0]["from_step"], 4);
}

#[test]
fn a_checkpoint_directory_that_is_deleted_is_made_again() {
    be_program(sealed_records);
    let parent = tempdir().unwrap();
    let directory = parent.path().join("saved");
    let flags = format!("--disk-interval 4 {}", on_disk(&directory));
    let running = held(&flags, 5);
    running.await_event("checkpoint", 2);
    fs::remove_dir_all(&directory).unwrap();
    let pid = running.pid();
    assert_stopped_at(stop(running, &[pid], libc::SIGTERM), 6);

    // Where it cannot be, no resume is promised.
    let running = held(&flags, 7);
    assert_eq!(running.await_event("resumed", 1)["step"], 6);
    fs::rename(&directory, parent.path().join("moved")).unwrap();
    fs::write(&directory, "in the way").unwrap();
    let pid = running.pid();
    stop(running, &[pid], libc::SIGTERM).fails(3, "no checkpoint could be written");
}

#[test]
fn a_manifest_whose_step_is_past_the_end_is_damage() {
    be_program(sealed_records);
    let directory = tempdir().unwrap();
    let flags = format!("--keep 1 {}", on_disk(directory.path()));
    let running = held(&flags, 3);
    let pid = running.pid();
    assert_stopped_at(stop(running, &[pid], libc::SIGTERM), 4);
    let path = directory.path().join("ftcore-000001/manifest");
    let text = fs::read_to_string(&path).unwrap();
    let mut manifest: Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
    manifest["step"] = (STEPS + 1).into();
    // Only a resume can tell of a manifest that does not say how long the loop is.
    for (steps, inspected) in [(STEPS.into(), 3), (Value::Null, 0)] {
        manifest["steps"] = steps;
        let text = format!("ftcore checkpoint 1\n{manifest}\n");
        fs::write(&path, format!("{text}{:016x}\n", crc_fast::crc64_nvme(text.as_bytes())))
            .unwrap();
        assert_eq!(harness::plain([Path::new("inspect"), directory.path()]).status, inspected);
        own(&flags).fails(3, "damaged");
    }
}
