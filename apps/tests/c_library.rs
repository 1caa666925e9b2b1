//! C programs under real kills. `.ci/installed` does the same for the installed files and Fortran.

mod harness;

use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Outcome, Running};
use tempfile::TempDir;

struct Program {
    path: PathBuf,
    _directory: TempDir,
}

impl Program {
    /// `source` is relative to the workspace.
    fn compile(source: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let directory = tempfile::tempdir().unwrap();
        let (path, library) =
            (directory.path().join("program"), directory.path().join("libftcore.so.0"));
        let built = std::env::current_exe().unwrap().with_file_name("libftcore_c.so");
        std::os::unix::fs::symlink(built, &library).unwrap();
        let mut command = Command::new(std::env::var_os("MPICC").unwrap_or("mpicc".into()));
        command.args(["-O2", "-Wall", "-Wextra", "-Werror", "-Wl,-rpath,$ORIGIN", "-I"]);
        command.args([root.join("capi/include"), root.join(source), library]).arg("-o").arg(&path);
        assert!(command.status().unwrap().success());
        Self { path, _directory: directory }
    }

    fn run(&self, flags: &str, arguments: &[&str]) -> Outcome {
        let running = Running::spawn(|command, events| {
            command.arg("run").args(flags.split_whitespace()).args(["--json", "--events"]);
            command.arg(events).arg("--").arg(&self.path).args(arguments);
        });
        running.finish()
    }
}

#[test]
fn every_style_of_the_stencil_survives_a_kill_with_the_same_result() {
    let rma = Program::compile("capi/examples/heat_rma.c");
    let clean = rma.run("-n 3 --protocol none", &[]).ok();
    let local = rma.run("-n 3 --interval 10 --kill 1@25", &[]).recovered(&clean, &["local"]);
    assert_eq!(local.report["steps_repeated"][0], 0);
    rma.run("-n 3 --protocol checkpoint --interval 10 --kill 0@5 --kill 2@39 --spares 2", &[])
        .recovered(&clean, &["rollback", "rollback"]);

    let explicit = Program::compile("capi/examples/heat_explicit.c");
    let seen = explicit.run("-n 3 --kill 1@2", &[]).recovered(&clean, &["rollback"]).stderr;
    for rank in 0..3 {
        assert!(seen.contains(&format!("rank {rank}: lost 1, back at 20")), "{seen}");
    }

    let mpi = Program::compile("capi/examples/heat_mpi.c");
    let relaunched =
        mpi.run("-n 3 --interval 10 --kill 1@25", &[]).recovered(&clean, &["relaunch"]);
    assert_eq!(relaunched.report["recoveries"][0]["from_step"], 20);
}

#[test]
fn direct_loads_and_stores_replay_in_their_order_among_remote_accesses() {
    let program = Program::compile("apps/tests/c/operations.c");
    let outcome = program.run("-n 3 --interval 4 --kill 1@6 --kill 0@11 --spares 2", &[]);
    assert_eq!(outcome.verified().kinds(), ["local", "local"]);
}

#[test]
fn a_program_that_polls_after_a_failure_does_not_hang() {
    let program = Program::compile("apps/tests/c/operations.c");
    let outcome = program.run("-n 3 --protocol checkpoint --interval 4 --kill 1@6", &[]).verified();
    assert!(outcome.stderr.contains("keeps polling"), "{}", outcome.stderr);
}

#[test]
fn a_mistake_ends_the_job_even_if_its_code_is_ignored() {
    let program = Program::compile("apps/tests/c/mistakes.c");
    for (mistake, words) in [
        ("null", "rank 1, in step 2: ftcore_put: a buffer is null"),
        ("bounds", "an access by rank 1 is out of bounds"),
        ("unit", "needs a window whose unit is 4 bytes"),
        ("lock", "rank 1, in step 2: the step ends with a lock on rank 0 held"),
        ("abort", "rank 1, in step 2: no good"),
        ("return", "rank 1, in step 2: the program returned before its loop had ended"),
    ] {
        program.run("-n 2 --spares 0", &[mistake]).fails(1, words);
    }
    let uninitialised = Command::new(&program.path).output().unwrap().stdout;
    assert_eq!(uninitialised, b"1 ftcore_init has not been called on this thread\n");
}
