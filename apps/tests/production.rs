//! What production codes ask of MPI: parallel files, threads, shared windows, and the rarer calls.

mod harness;
mod runs;
mod test_hosts;

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use harness::{Outcome, Program, assert_same, tree};
use runs::Run;
use test_hosts::TestHosts;

const SOURCE: &str = "apps/tests/c/production.c";
static PLAIN: LazyLock<Program> = LazyLock::new(|| Program::compile(SOURCE));
static FILES: LazyLock<Program> = LazyLock::new(|| Program::compile("apps/tests/c/parallel_io.c"));

const OFTEN: &str = "--interval 30ms";
const SAVED: &str = "--interval 30ms --checkpoint-dir saved";

/// The job has ended well on the layer, after these recoveries inside its one launch.
#[track_caller]
fn carried(outcome: Outcome, kinds: &[&str]) -> Outcome {
    let outcome = outcome.ok();
    assert_eq!(
        (&outcome.kinds()[..], &outcome.report["own_mpi"]),
        (kinds, &false.into()),
        "{}",
        outcome.stderr
    );
    assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);
    outcome
}

#[track_caller]
fn survives(way: &str, kind: &str) {
    let outcome = Run::new()
        .start(PLAIN.path(), &format!("-n 3 {OFTEN}"), &format!("DIE=1@25 AWAIT=1 {way}"))
        .finish();
    let outcome = carried(outcome, &[kind]);
    assert!(outcome.report["recoveries"][0]["from_step"].as_u64() > Some(1), "{}", outcome.stderr);
}

/// Asserts that a run has the files that the host's MPI leaves.
#[track_caller]
fn assert_hosts_files(run: &Run, ranks: usize, way: &str) {
    let host = Run::new();
    host.start(FILES.path(), &format!("-n {ranks} --protocol none"), way).finish().ok();
    let mut own = tree(run.0.path());
    own.retain(|name, _| !name.starts_with("saved"));
    assert_same(&own, &tree(host.0.path()), way);
}

#[test]
fn shared_files_are_right_after_a_rollback() {
    for (ranks, victim) in [(2, 0), (4, 3)] {
        let (run, flags) = (Run::new(), format!("-n {ranks} {OFTEN}"));
        carried(
            run.start(FILES.path(), &flags, &format!("DIE={victim}@7")).finish(),
            &["rollback"],
        );
        assert_hosts_files(&run, ranks, "");
    }
}

#[test]
fn a_rank_with_an_mpi_file_of_its_own_is_replayed_alone() {
    let run = Run::new();
    carried(run.start(FILES.path(), OFTEN, "DIE=1@7 alone").finish(), &["local"]);
    assert_hosts_files(&run, 2, "alone");
}

#[test]
fn open_files_keep_their_views_and_pointers_across_a_resume() {
    let run = Run::new();
    run.stop(FILES.path(), SAVED, "HOLD=8", 3);
    carried(run.start(FILES.path(), &format!("{SAVED} --resume"), "").finish(), &[]);
    assert_hosts_files(&run, 2, "");
}

#[test]
fn ranks_of_two_hosts_share_files_on_test_hosts() {
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    let run = Run(tempfile::tempdir().unwrap(), Some(hosts));
    let flags = format!("{OFTEN} --hosts n1,n2 -x DIE");
    carried(run.start(FILES.path(), &flags, "DIE=1@7").finish(), &["rollback"]);
    assert_hosts_files(&run, 2, "");
}

#[test]
fn a_mistake_with_a_file_goes_to_its_handler() {
    carried(Run::new().start(FILES.path(), "", "mistakes").finish(), &[]);
}

#[test]
fn threads_wait_for_each_others_messages_and_all_go_back() {
    survives("threads", "rollback");
}

#[test]
fn a_thread_that_waits_for_a_lock_lets_the_others_on() {
    survives("locks", "rollback");
    survives("errand", "rollback");
}

#[test]
fn a_thread_that_computes_is_no_deadlock() {
    carried(Run::new().start(PLAIN.path(), "", "patient").finish(), &[]);
}

#[test]
fn a_shared_window_is_in_the_images() {
    survives("shared", "rollback");
    let marked = Program::compile_with(SOURCE, &["-DMARKED"]);
    carried(
        Run::new().start(marked.path(), "-n 3 --interval 10 --kill 2@15", "shared").finish(),
        &["rollback"],
    );
}

#[test]
fn no_rank_is_replayed_alone_after_a_resume_either() {
    for way in ["shared", "threads"] {
        let run = Run::new();
        run.stop(PLAIN.path(), SAVED, &format!("HOLD=10 {way}"), 3);
        let job = run.start(PLAIN.path(), &format!("{SAVED} --resume"), &format!("DIE=0@25 {way}"));
        carried(job.finish(), &["rollback"]);
    }
}

#[test]
fn ranks_that_share_memory_resume_only_side_by_side_on_test_hosts() {
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    let run = Run(tempfile::tempdir().unwrap(), Some(hosts));
    run.stop(PLAIN.path(), &format!("{SAVED} --hosts n1 -x HOLD"), "HOLD=10 shared", 3);
    let resume = |hosts| {
        run.start(PLAIN.path(), &format!("{SAVED} --resume --hosts {hosts}"), "shared").finish()
    };
    resume("n1,n2").fails(3, "share a window's memory, and are no longer on one host");
    resume("n2").ok();
}

#[test]
fn generalized_requests_and_cancelled_sends_are_replayed() {
    survives("generalized", "local");
    survives("cancelled", "local");
}

#[test]
fn persistent_collectives_and_the_calls_of_mpi_4_are_replayed() {
    survives("persistent", "local");
    survives("newer", "local");
}

#[test]
fn distributed_arrays_and_splits_by_hardware_are_replayed() {
    survives("distributed", "local");
    survives("hardware", "local");
}

#[test]
fn a_replay_finds_as_much_free_disk_and_memory_as_the_first_run() {
    survives("surroundings", "local");
}

#[test]
fn a_replay_finds_on_its_stack_what_the_first_run_did() {
    survives("unset", "local");
}

#[test]
fn a_program_with_a_gpu_runtime_goes_to_the_hosts_mpi() {
    let run = Run::new();
    let mock = "#include <sys/mman.h>\nvoid *allocate(void) { return mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }";
    fs::write(run.path("mock.c"), mock).unwrap();
    let build = |name: &str, flags: &[&str]| {
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "mock.c", "-Wl,--no-as-needed", "-o", name]).args(flags);
        assert!(cc.current_dir(&run.0).status().unwrap().success());
        run.path(name).display().to_string()
    };
    let runtime = build("libcudart.so.12", &[]);
    let (module, other) = (build("module.so", &[&runtime]), build("libcudarts.so", &[]));
    let linked = Program::compile_with(SOURCE, &["-Wl,--no-as-needed", &runtime]);
    for (program, words) in [
        (&linked, "gpu".into()),
        (&PLAIN, format!("RUNTIME={runtime} gpu")),
        (&PLAIN, format!("RUNTIME={module} gpu")),
    ] {
        let outcome = run.start(program.path(), "", &format!("DIE=1@5 {words}")).finish();
        let outcome =
            outcome.fails(0, "uses the GPU runtime libcudart.so.12").fails(0, "--protocol rerun");
        assert_eq!((outcome.kinds(), &outcome.report["own_mpi"]), (vec!["relaunch"], &true.into()));
        let [noticed, used] =
            ["GPU runtime", "= the device"].map(|it| outcome.stderr.find(it).unwrap());
        assert!(noticed < used, "{}", outcome.stderr);
    }
    carried(run.start(PLAIN.path(), "", &format!("RUNTIME={other} gpu")).finish(), &[]);
}
