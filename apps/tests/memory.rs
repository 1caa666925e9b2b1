//! Logs and stores under ulimits and in a cgroup.

mod harness;
mod test_hosts;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use harness::{Outcome, Program, Running, await_some};
use tempfile::TempDir;

const SOURCE: &str = "apps/tests/c/memory.c";
static PLAIN: LazyLock<Program> = LazyLock::new(|| Program::compile(SOURCE));
static MARKED: LazyLock<Program> = LazyLock::new(|| Program::compile_with(SOURCE, &["-DMARKED"]));

const SPACE: &str = "ulimit -v 1200000";
const UNDER_SPACE: &str = "memory is short under ulimit -v";

/// Runs the program's `orders` after the shell command `limit`.
fn run(limit: &str, program: &Program, flags: &str, orders: &str) -> Outcome {
    let mut command = Command::new("bash");
    let job = format!("run -n 2 --log-budget 1GiB {flags} --json -- \"$1\" {orders}");
    command.args(["-c", &format!("{limit} && exec \"$0\" {job}"), env!("CARGO_BIN_EXE_ftrma")]);
    Running::command(command, |command, events| {
        command.arg(program.path()).env("FTCORE_EVENTS", events).env("EVENTS", events);
    })
    .finish()
}

/// Asserts the program's sum, the job's words and its recoveries.
#[track_caller]
fn assert_ends(outcome: Outcome, sum: u32, words: &str, kinds: &[&str]) {
    let outcome = outcome.ok();
    let has_sum = outcome.stderr.lines().any(|line| line == format!("= {sum}"));
    assert!(has_sum && outcome.stderr.contains(words), "{}", outcome.stderr);
    assert_eq!(outcome.kinds(), kinds, "{}", outcome.stderr);
}

#[test]
fn an_allocation_that_the_logs_are_in_the_way_of_succeeds() {
    for way in ["calloc", "realloc", "aligned", "mmap", "thread", "mpi"] {
        let outcome = run(SPACE, &PLAIN, "", &format!("send=40 {way}=12 send=2"));
        assert_ends(outcome, 42, UNDER_SPACE, &[]);
    }
    let outcome = run("ulimit -d 800000", &PLAIN, "", "send=40 malloc=12 send=2");
    assert_ends(outcome, 42, "memory is short under ulimit -d", &[]);
}

#[test]
fn a_loss_after_the_logs_gave_way_is_not_replayed() {
    let outcome = run(SPACE, &PLAIN, "", "measure send=40 malloc=-28 die send=2");
    assert_ends(outcome, 42, UNDER_SPACE, &["rollback"]);
}

#[test]
fn logs_stay_if_they_are_not_in_the_way() {
    let outcome = run(SPACE, &PLAIN, "", "send=16 refused malloc=-100 send=2 die send=2");
    assert!(!outcome.stderr.contains("memory is short"), "{}", outcome.stderr);
    assert_ends(outcome, 20, "", &["local"]);
}

#[test]
fn logs_grow_only_into_what_the_program_has_left() {
    assert_ends(run(SPACE, &PLAIN, "", "malloc=-32 send=64"), 64, UNDER_SPACE, &[]);
    assert_ends(run(SPACE, &PLAIN, "", "send=24 malloc=-1 send=8"), 32, UNDER_SPACE, &[]);
}

#[test]
fn the_logs_are_gone_after_mpi_finalize() {
    assert_ends(run(SPACE, &PLAIN, "", "send=40 measure finalize malloc=12"), 40, "", &[]);
}

#[test]
fn the_logs_give_way_to_a_checkpoint() {
    // The image and the parity take 96 MiB.
    let outcome = run(
        SPACE,
        &MARKED,
        "--interval 2",
        "mark send=64 malloc=-80 mark mark mark mark mark send=2",
    );
    assert!(outcome.report["checkpoints"]["coordinated"].as_u64() > Some(0), "{}", outcome.stdout);
    assert_ends(outcome, 66, UNDER_SPACE, &[]);
}

#[test]
fn buffers_that_find_no_room_are_not_the_programs_crash() {
    let outcome = run(SPACE, &PLAIN, "", "malloc=-4 self=48");
    outcome.fails(3, "of memory for its own buffers under ulimit -v");
}

/// A cgroup with a limit on memory, below the one that the test runs in.
struct Cgroup(TempDir);

impl Cgroup {
    /// `None`, with a message, where none can be made.
    fn new(mib: u64) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let make = |line: &str| {
            let (root, file, group) = match line.split_once(":memory:/") {
                Some((_, group)) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
                None => ("/sys/fs/cgroup", "memory.max", line.strip_prefix("0::/")?),
            };
            let parent = Path::new(root).join(group);
            parent.join("cgroup.procs").exists().then_some(())?;
            let group = Self(tempfile::tempdir_in(parent).ok()?);
            fs::write(group.0.path().join(file), (mib << 20).to_string()).ok().map(|()| group)
        };
        let group = own.lines().find_map(make);
        if group.is_none() {
            test_hosts::skip("no cgroup with a limit on memory can be made here");
        }
        group
    }

    fn run(&self, program: &Program, flags: &str, orders: &str) -> Outcome {
        run(&format!("echo $$ >{}/cgroup.procs", self.0.path().display()), program, flags, orders)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        await_some("the cgroup to empty", || fs::remove_dir(self.0.path()).ok());
    }
}

#[test]
fn the_logs_give_way_to_a_program_that_fills_its_cgroup() {
    let Some(group) = Cgroup::new(384) else { return };
    let outcome = group.run(&PLAIN, "", "send=160 fill=240 send=2");
    assert_ends(outcome, 162, "memory is short in the job's cgroup", &[]);
}

#[test]
fn the_images_of_a_program_that_fills_its_cgroup_go_to_disk() {
    let Some(group) = Cgroup::new(512) else { return };
    let saved = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let orders = "fill=300 image die send=2";
    let flags = format!("--interval 1s --checkpoint-dir {}", saved.path().display());
    let outcome = group.run(&PLAIN, &flags, orders);
    assert!(outcome.report["recoveries"][0]["from_step"].as_u64() > Some(1), "{}", outcome.stderr);
    assert!(!outcome.stderr.contains("cannot take an image"), "{}", outcome.stderr);
    assert_ends(outcome, 2, "", &["local"]);
    let outcome = group.run(&PLAIN, "--interval 200ms", "fill=300 image send=2");
    assert_ends(outcome, 2, "there is no --checkpoint-dir on a disk; meanwhile", &[]);
}

#[test]
fn a_store_that_would_overfill_its_cgroup_says_so() {
    let Some(group) = Cgroup::new(256) else { return };
    let outcome = group.run(&MARKED, "--interval 1", "mark mark mark");
    // The one that finds no room is a store, or a rank's copy of its buffers.
    outcome.fails(3, "of memory is left in the job's cgroup; give the job more");
}

#[test]
fn a_job_is_fitted_to_its_cgroup() {
    let Some(group) = Cgroup::new(128) else { return };
    let mut command = Command::new("sh");
    let script = r#"echo $$ >"$1/cgroup.procs" && PMI_RANK=0 sh "$2" true /tmp && exec "$0" fft3d --class A"#;
    let survey = concat!(env!("CARGO_MANIFEST_DIR"), "/../ftcore/launch/src/supervisor/survey.sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_ftrma")]).arg(group.0.path()).arg(survey);
    let outcome = Running::command(command, |_, _| {}).finish().fails(2, "MiB is available");
    let surveyed: u64 = outcome.stdout.split_whitespace().nth(5).unwrap().parse().unwrap();
    assert!((100 << 20..128 << 20).contains(&surveyed), "{}", outcome.stdout);
}
