//! OpenSHMEM programs, built by `ftshcc`.

mod harness;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use harness::{Outcome, Running};
use tempfile::TempDir;

static PLAIN: LazyLock<Program> =
    LazyLock::new(|| Program::compile("apps/tests/c/shmem_plain.c", ""));
static SUMS: LazyLock<Program> =
    LazyLock::new(|| Program::compile("apps/tests/c/shmem_sums.c", ""));
static CLEAN_SUMS: LazyLock<Outcome> = LazyLock::new(|| SUMS.run("--protocol none", "10", "").ok());

/// A directory with the files of an installation, and a program that is built against them.
struct Program(TempDir);

impl Program {
    fn compile(source: &str, flags: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let (directory, binding) = (tempfile::tempdir().unwrap(), root.join("bindings/shmem"));
        let at = |name: &str| directory.path().join(name);
        ["bin", "lib", "include"].into_iter().for_each(|name| fs::create_dir(at(name)).unwrap());
        fs::copy(binding.join("ftshcc"), at("bin/ftshcc")).unwrap();
        symlink(binding.join("include"), at("include/ftcore-shmem")).unwrap();
        let library = env::current_exe().unwrap().with_file_name("libftcore_shmem.so");
        symlink(&library, at("lib/libftcore-shmem.so")).unwrap();
        symlink(&library, at("lib/libftcore-shmem.so.0")).unwrap();
        let mut ftshcc = Command::new("bash");
        ftshcc.arg(at("bin/ftshcc")).args([
            "-O2",
            "-Wall",
            "-Wextra",
            "-Wpedantic",
            "-Werror",
            "-pthread",
        ]);
        ftshcc.args(flags.split_whitespace()).arg(root.join(source)).arg("-o").arg(at("program"));
        assert!(ftshcc.status().unwrap().success());
        Self(directory)
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }

    /// On 3 PEs. `deaths` are PE@PLACE, at which the program kills itself once.
    fn run(&self, flags: &str, arguments: &str, deaths: &str) -> Outcome {
        self.run_through(&[], flags, arguments, deaths)
    }

    fn run_through(&self, wrapper: &[&str], flags: &str, arguments: &str, deaths: &str) -> Outcome {
        let configure = |command: &mut Command, events: &Path| {
            command.args(["run", "-n", "3"]).args(flags.split_whitespace());
            command.args(["--json", "--events"]).arg(events).arg("--").args(wrapper);
            command.arg(self.path()).args(arguments.split_whitespace());
            command.env("DEATHS", format!(" {deaths} "));
        };
        Running::spawn(configure).finish()
    }
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().filter(|line| line.starts_with("= ")).collect()
}

#[track_caller]
fn assert_recovered(outcome: &Outcome, clean: &Outcome, kinds: &[&str]) {
    assert!(!lines(&clean.stderr).is_empty(), "{}", clean.stderr);
    assert_eq!(
        (outcome.status, outcome.kinds(), lines(&outcome.stderr)),
        (0, kinds.to_vec(), lines(&clean.stderr)),
        "{}",
        outcome.stderr
    );
}

/// Asserts that every PE was told of this loss, and went back to this step.
#[track_caller]
fn assert_back(outcome: &Outcome, step: u64, lost: i32) {
    for pe in 0..3 {
        let line = format!("PE {pe} is back at step {step} without {lost}\n");
        assert!(outcome.stderr.contains(&line), "no {line:?} in:\n{}", outcome.stderr);
    }
}

#[test]
fn a_program_with_no_checkpoints_recovers_locally() {
    let clean = PLAIN.run("--protocol none", "tour", "").ok();
    let killed = PLAIN.run("--spares 3", "tour", "1@round3 0@locked6 2@locked9");
    assert_recovered(&killed, &clean, &["local"; 3]);
    assert_eq!(killed.stderr.matches("starting").count(), 3, "{}", killed.stderr);
    let scripted = PLAIN.run_through(&["env"], "", "tour", "1@round5");
    assert_recovered(&scripted, &clean, &["local"]);
    assert_recovered(&PLAIN.run("--spares 0", "tour", "1@round5"), &clean, &["local"]);
    assert_recovered(
        &PLAIN.run("--protocol checkpoint", "tour", "1@round5"),
        &clean,
        &["rollback"],
    );
}

#[test]
fn counters_in_the_heap_and_in_variables_lose_and_double_nothing() {
    let program = Program::compile("apps/tests/c/shmem_counters.c", "");
    let clean = program.run("--no-direct", "800", "").ok();
    let killed = program.run("--spares 3", "800", "1@round150 0@round450 2@round700");
    assert_recovered(&killed, &clean, &["local"; 3]);
}

#[test]
fn threads_take_turns_and_a_loss_rolls_them_back() {
    let killed = PLAIN.run("", "threads", "1@round5").ok();
    assert_eq!((killed.kinds(), lines(&killed.stderr)), (vec!["rollback"], vec!["= 72 tickets"]));
    PLAIN.run("", "unannounced-threads", "").fails(1, "from a second thread");
}

#[test]
fn a_checkpoint_has_the_heap_and_the_variables_under_every_redundancy() {
    for redundancy in ["spread", "partner", "dedicated"] {
        let killed = SUMS.run(&format!("--redundancy {redundancy} --kill 1@5"), "10", "");
        assert_recovered(&killed, &CLEAN_SUMS, &["relaunch"]);
        assert_back(&killed, 5, 1);
    }
    // There the store has to outlive its process.
    let scripted = SUMS.run_through(&["env"], "--redundancy partner-only", "10", "2@step4");
    assert_recovered(&scripted, &CLEAN_SUMS, &["relaunch"]);
    assert_back(&scripted, 4, 2);
}

#[test]
fn a_kill_at_any_place_leads_back_to_the_last_checkpoint() {
    let deaths = "1@start0 0@locked2 2@failed0 1@restored0 0@end0 2@finalized0";
    let killed = SUMS.run("--kill 1@6:checkpoint", "10", deaths).ok();
    assert_eq!(lines(&killed.stderr), lines(&CLEAN_SUMS.stderr), "{}", killed.stderr);
    assert_eq!(killed.events.iter().filter(|event| event["event"] == "failure").count(), 7);
    assert_back(&killed, 5, 1);
    assert_back(&killed, 9, 2);
}

#[test]
fn a_program_may_go_back_with_no_failure() {
    assert_recovered(&SUMS.run("", "10 undo", "1@step4"), &CLEAN_SUMS, &["relaunch"]);
    SUMS.run("--protocol none", "10 undo", "").fails(1, "there is no checkpoint to go back to");
}

#[test]
fn a_pointer_to_private_memory_needs_an_image() {
    let killed = SUMS.run("", "10 stray", "1@step4");
    assert_recovered(&killed, &CLEAN_SUMS, &["relaunch"]);
    assert_back(&killed, 4, 1);
    let killed = SUMS.run("--images off", "10 stray", "1@step4").ok();
    assert_eq!(lines(&killed.stderr), lines(&CLEAN_SUMS.stderr), "{}", killed.stderr);
    assert!(killed.stderr.contains("points into private memory"), "{}", killed.stderr);
}

#[test]
fn only_the_same_build_resumes_from_disk() {
    let directory = tempfile::tempdir().unwrap();
    let flags = format!("--checkpoint-dir {} --disk-interval 2", directory.path().display());
    SUMS.run(&flags, "10", "").ok();
    fs::remove_file(directory.path().join("ftcore-finished")).unwrap();
    let flags = format!("{flags} --resume");
    let other = Program::compile("apps/tests/c/shmem_sums.c", "-O0");
    other.run(&flags, "10", "").fails(2, "the variables of build");
    let resumed = SUMS.run(&flags, "10", "").ok();
    assert_back(&resumed, resumed.report["resumed_from_step"].as_u64().unwrap(), -1);
    let (after, all) = (lines(&resumed.stderr), lines(&CLEAN_SUMS.stderr));
    assert!((3..all.len()).contains(&after.len()) && all.ends_with(&after), "{}", resumed.stderr);
}

#[test]
fn the_example_survives_a_kill_and_runs_with_no_supervisor() {
    let jacobi = Program::compile("bindings/shmem/examples/jacobi.c", "");
    let mut mpirun = Command::new(env::var_os("MPIRUN").unwrap_or("mpirun".into()));
    mpirun.args(["-n", "3"]).arg(jacobi.path());
    mpirun.envs(
        [
            "OMPI_ALLOW_RUN_AS_ROOT",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
            "OMPI_MCA_rmaps_base_oversubscribe",
        ]
        .map(|name| (name, "1")),
    );
    mpirun.env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    let bare = Running::command(mpirun, |_, _| {}).finish().ok();
    assert!(bare.stdout.starts_with("heat after 400") && bare.stderr.contains("unprotected"));
    let killed = jacobi.run("--kill 1@2", "", "").ok();
    assert!(killed.stderr.contains("PE 1 was lost; back at sweep 100"), "{}", killed.stderr);
    assert!(killed.stderr.contains(&bare.stdout), "{}", killed.stderr);
}

#[test]
fn a_mistake_is_named_and_a_global_exit_ends_the_job() {
    for (name, words) in [
        ("stack", "shmem_int_p: the 4 bytes at"),
        ("library", "are not symmetric"),
        ("pe", "there is no PE 3"),
        ("set", "does not fit in 3 PEs"),
        ("free", "is no block of the symmetric heap"),
        ("deadlock", "waits in shmem_long_wait_until"),
    ] {
        PLAIN.run("", name, "").fails(1, words);
    }
    PLAIN.run("--engine windows", "tour", "").fails(2, "cannot run with --engine windows");
    PLAIN.run("", "exit0", "").ok();
    assert_eq!(PLAIN.run("", "exit7", "").fails(1, "status 7").report["program_status"], 7);
}
