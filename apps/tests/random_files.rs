//! Random file operations of several ranks, their children and an outside writer, under random faults.
//! The tree ends as with no fault, or the job refuses. No byte of the outside writer's is ever lost.
//!
//! `FTCORE_SEEDS=0..500` runs more.

mod harness;
mod test_hosts;

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use harness::{Outcome, Program, Running, Tree, assert_same, await_some, is_running, signal, tree};
use tempfile::TempDir;
use test_hosts::TestHosts;

const RANKS: usize = 3;
static PROGRAM: LazyLock<Program> =
    LazyLock::new(|| Program::compile("apps/tests/c/random_files.c"));

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("FTCORE_SEEDS") else { return usual };
    let (first, end) = text.split_once("..").expect("FTCORE_SEEDS is a range");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Each rank has a directory, with files of an earlier run.
fn directory() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for rank in 0..RANKS {
        let own = directory.path().join(format!("rank-{rank}"));
        fs::create_dir_all(own.join("d")).unwrap();
        for (name, len) in [("old", 9000), ("a", 10), ("d/a", 5000), ("log", 0)] {
            fs::write(own.join(name), "x".repeat(len)).unwrap();
        }
    }
    directory
}

fn start(directory: &Path, seed: u64, flags: &str, hosts: Option<&TestHosts>) -> Running {
    PROGRAM.start(&format!("-n {RANKS} {flags}"), &[&seed.to_string()], |command| {
        hosts.into_iter().for_each(|hosts| hosts.enter(command));
        command.current_dir(directory);
    })
}

/// Adds a line now and then, and returns each with its file. One that `meddles` also writes among the job's files.
fn write_from_outside(
    directory: &Path,
    mut random: Rng,
    meddles: bool,
    is_over: &AtomicBool,
) -> Vec<(PathBuf, String)> {
    let mut written = Vec::new();
    while !is_over.load(Relaxed) {
        thread::sleep(Duration::from_millis(random.u64(10..150)));
        let own = directory.join(format!("rank-{}", random.usize(..RANKS)));
        let path = match random.u32(..if meddles { 4 } else { 2 }) {
            0 => own.join("outside"),
            1 => directory.join(format!("outside-{}", written.len())),
            2 => own.join("log"),
            _ => own.join(format!("new-{}/outside", random.u32(..5))),
        };
        let line = format!("outside {}\n", written.len());
        // The job may have yet to make the directory.
        if let Ok(mut file) = File::options().append(true).create(true).open(&path) {
            file.write_all(line.as_bytes()).unwrap();
            written.push((path, line));
        }
    }
    written
}

/// Waits for the loop to begin, and then for a random time.
fn await_moment(job: &Running, random: &mut Rng) {
    job.await_event("running", 1);
    thread::sleep(Duration::from_millis(random.u64(..250)));
}

/// Kills a rank, its agent or the whole job, and resumes the job if it does not outlive that.
fn run_with_kills(directory: &Path, seed: u64, random: &mut Rng) -> Outcome {
    let protocol = ["log", "log", "checkpoint"][random.usize(..3)];
    let flags = format!(
        "--protocol {protocol} --spares 2 --interval {} --checkpoint-dir saved --resume",
        random.u32(3..12)
    );
    let kills = format!("{flags} --kill {}@{}", random.usize(..RANKS), random.u32(1..39));
    let job = start(directory, seed, if random.bool() { &kills } else { &flags }, None);
    await_moment(&job, random);
    let (victim, pids) = (job.pid_of(Some(random.usize(..RANKS))), job.pids());
    let agent = harness::parent_of(victim).filter(|_| is_running(victim));
    match (random.u32(..4), agent) {
        (0, _) => signal(job.pid(), libc::SIGKILL),
        (1, Some(agent)) => signal(agent, libc::SIGKILL),
        (_, Some(_)) => signal(victim, libc::SIGKILL),
        (_, None) => {}
    }
    let (stores, outcome) = (job.stores().to_owned(), job.finish());
    if outcome.status != -1 {
        return outcome;
    }
    await_some("the ranks to end", || {
        (!pids.iter().copied().any(is_running) && !harness::has_processes(&stores)).then_some(())
    });
    start(directory, seed, &flags, None).finish()
}

fn run_with_a_lost_host(
    directory: &Path,
    seed: u64,
    random: &mut Rng,
    hosts: &TestHosts,
) -> Outcome {
    let flags = format!(
        "--hosts n1,n2,n3,n4 --spare-nodes 1 --interval {} --checkpoint-dir saved",
        random.u32(3..12)
    );
    let job = start(directory, seed, &flags, Some(hosts));
    await_moment(&job, random);
    hosts.switch_off(&format!("n{}", random.usize(1..=RANKS)));
    job.finish()
}

/// Takes out what the outside writer has written, and what is set aside for good.
fn jobs_own(mut tree: Tree) -> Tree {
    tree.retain(|path, _| !path.contains("outside"));
    for (_, (_, bytes)) in tree.iter_mut().filter(|(path, _)| path.ends_with("/log")) {
        let lines = bytes
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| !line.starts_with(b"outside"));
        *bytes = lines.flatten().copied().collect();
    }
    tree
}

/// Returns whether the job has ended well.
fn check(seed: u64, faulted: impl FnOnce(&Path, &mut Rng) -> Outcome) -> bool {
    let (mut random, clean, directory) =
        (Rng::with_seed(seed), self::directory(), self::directory());
    start(clean.path(), seed, "--protocol none --files leave", None).finish().ok();
    let (meddles, is_over, outsiders) = (seed % 4 == 3, AtomicBool::new(false), random.fork());
    let (outcome, written) = thread::scope(|scope| {
        let writer =
            scope.spawn(|| write_from_outside(directory.path(), outsiders, meddles, &is_over));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            faulted(directory.path(), &mut random)
        }));
        is_over.store(true, Relaxed);
        (outcome.unwrap_or_else(|_| panic!("seed {seed}")), writer.join().unwrap())
    });
    let context = format!("seed {seed}:\n{}", outcome.stderr);
    let aside =
        outcome.report["set_aside"].as_str().map(|aside| tree(aside.as_ref())).unwrap_or_default();
    for (path, line) in written {
        let has_it = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(&line);
        let is_kept = fs::read(&path).is_ok_and(|bytes| has_it(&bytes))
            || aside.values().any(|(_, bytes)| has_it(bytes));
        assert!(is_kept, "{line:?} is lost from {path:?} with {context}");
    }
    if meddles && outcome.status == 3 {
        assert!(outcome.stderr.contains("cannot put"), "{context}");
        return false;
    }
    assert_eq!(outcome.status, 0, "{context}");
    assert_same(&jobs_own(tree(directory.path())), &tree(clean.path()), &context);
    true
}

#[test]
fn under_kills_and_resumes() {
    // These jobs mostly sleep, so several run at once.
    const AT_ONCE: usize = 4;
    let count_good_ends = |first| {
        let ends_well =
            |&seed: &u64| check(seed, |directory, random| run_with_kills(directory, seed, random));
        seeds(0..16).skip(first).step_by(AT_ONCE).filter(ends_well).count()
    };
    let ended_well: usize = thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..AT_ONCE).map(|first| scope.spawn(move || count_good_ends(first))));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!(ended_well > 0);
}

#[test]
fn under_the_loss_of_a_host() {
    for seed in seeds(100..104) {
        let Some(hosts) = TestHosts::new(4, 1, "") else { return };
        check(seed, |directory, random| run_with_a_lost_host(directory, seed, random, &hosts));
    }
}
