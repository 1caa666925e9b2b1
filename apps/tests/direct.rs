//! Direct access in real jobs: with a target that cannot take part, and with kills from outside.

mod harness;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ftcore::{Group, Job, Op, Rank, Result, Step, Window};
use harness::{Running, be_program, first_time, own, signal};

const HOME: usize = 1;
const DRAWS: u64 = 1000;

fn draw(step: &mut Step, counter: &Window<u64>, count: u64) -> Result<u64> {
    (0..count).try_fold(0, |sum, _| {
        let ticket = step.fetch_and_op(counter, Rank::new(HOME), 0, 1, Op::Sum)?;
        step.flush(Rank::new(HOME))?;
        Ok(sum + step.take(ticket)?[0])
    })
}

/// Rank 0 draws tickets three times, and waits for the test before the second and the third.
fn draws_when_told(job: &mut Job) -> Result<()> {
    let counter = job.window::<u64>("counter", 1)?;
    job.steps(1, |step| {
        if step.rank().index() == 0 {
            let mut sum = draw(step, &counter, DRAWS)?;
            for (done, go) in [("first", "go"), ("second", "go on")] {
                first_time(done);
                harness::await_file(go);
                sum += draw(step, &counter, DRAWS)?;
            }
            step.verify(sum == 3 * DRAWS * (3 * DRAWS - 1) / 2, "a ticket is missing or doubled");
        }
        step.barrier(&Group::all())?;
        let drawn = step.local(&counter)?[0];
        step.verify(step.rank().index() != HOME || drawn == 3 * DRAWS, drawn);
        Ok(())
    })
}

/// The file that holds a process's windows, if they are shared.
/// The files that have a process's windows and its logs.
fn shared_memory(pid: u32) -> Vec<PathBuf> {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().map(|fd| fd.unwrap().path());
    let name = format!("memfd:ftcore-{pid}-");
    files
        .filter(|fd| fs::read_link(fd).is_ok_and(|to| to.to_string_lossy().contains(&name)))
        .collect()
}

fn is_in_shared_mapping(address: usize) -> bool {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let has_it = |line: &&str| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        (ends.next().unwrap()..ends.next().unwrap()).contains(&address)
    };
    maps.lines().find(has_it).unwrap().split(' ').nth(1).unwrap().ends_with('s')
}

fn maps_memory_of(pid: u32, owner: u32) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.contains(&format!("memfd:ftcore-{owner}-"))
}

fn stop(pid: u32) {
    signal(pid, libc::SIGSTOP);
    harness::await_some("the stop", || {
        let mut threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let stat = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("stat")).unwrap();
        threads.all(|thread| stat(thread.unwrap()).contains(") T ")).then_some(())
    });
}

#[test]
fn a_frozen_target_is_accessed_and_a_dead_ones_memory_is_not() {
    be_program(draws_when_told);
    for protocol in ["log", "ml"] {
        let job = Running::own(&format!("-n 2 --protocol {protocol}"));
        job.await_file("first");
        let (origin, target) = (job.pid_of(Some(0)), job.pid_of(Some(HOME)));
        stop(target);
        job.touch("go");
        job.await_file("second");
        assert!(maps_memory_of(origin, target));

        let files = shared_memory(target);
        assert!(!files.is_empty());
        for file in files {
            let memory = File::options().write(true).open(file).unwrap();
            memory.write_all_at(&vec![0xdb; memory.metadata().unwrap().len() as usize], 0).unwrap();
        }
        signal(target, libc::SIGKILL);
        harness::await_some("the unmapping", || (!maps_memory_of(origin, target)).then_some(()));
        job.touch("go on");
        let run = job.finish().verified();
        assert_eq!(
            (run.kinds(), run.report["steps_repeated"][0].as_u64()),
            (vec!["local"], Some(0))
        );
    }
}

#[test]
fn windows_stay_private_where_messages_are_asked_for() {
    be_program(|job| {
        let counter = job.window::<u64>("counter", 1)?;
        job.steps(1, |step| {
            draw(step, &counter, 10)?;
            let address = step.local(&counter)?.as_ptr().addr();
            step.result("is_shared", is_in_shared_mapping(address));
            step.verify(true, "");
            Ok(())
        })
    });
    for (flags, is_shared) in [("", true), ("--no-direct", false), ("--network tcp", false)] {
        assert_eq!(
            own(&format!("-n 2 {flags}")).verified().report["result"]["is_shared"],
            is_shared
        );
    }
}

/// Rank 0 adds to every word of a large block in each flush, so it nearly always has the guard.
fn adds_in_bulk(job: &mut Job) -> Result<()> {
    const FLUSHES: u64 = 3000;
    let block = job.window::<u64>("block", 4096)?;
    job.steps(1, |step| {
        for flush in 0..if step.rank().index() == 0 { FLUSHES } else { 0 } {
            step.accumulate(&block, Rank::new(HOME), 0, &[1; 4096], Op::Sum)?;
            step.flush(Rank::new(HOME))?;
            if flush == 100 && first_time("armed") {
                std::thread::spawn(|| {
                    std::thread::sleep(std::time::Duration::from_millis(2));
                    signal(std::process::id(), libc::SIGSTOP);
                });
            }
        }
        step.barrier(&Group::all())?;
        let is_whole = step.local(&block)?.iter().all(|&word| word == FLUSHES);
        step.verify(step.rank().index() != HOME || is_whole, "an addition is lost or doubled");
        Ok(())
    })
}

#[test]
fn an_origin_that_freezes_among_its_flushes_is_replaced() {
    be_program(adds_in_bulk);
    for (protocol, kind) in [("log", "local"), ("checkpoint", "rollback")] {
        let run = own(&format!("-n 2 --protocol {protocol} --patience 1s")).verified();
        assert_eq!(run.kinds(), [kind]);
    }
}
