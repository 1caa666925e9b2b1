//! C programs under real kills. `.ci/installed` does the same for the installed files.

mod harness;

use std::process::Command;

use harness::Program;

#[test]
fn every_style_of_the_stencil_survives_a_kill_with_the_same_result() {
    let rma = Program::compile("bindings/c/examples/heat_rma.c");
    let clean = rma.run("-n 3 --protocol none", &[]).ok();
    let local = rma.run("-n 3 --interval 10 --kill 1@25", &[]).recovered(&clean, &["local"]);
    assert_eq!(local.report["steps_repeated"][0], 0);
    rma.run("-n 3 --protocol checkpoint --interval 10 --kill 0@5 --kill 2@39 --spares 2", &[])
        .recovered(&clean, &["rollback", "rollback"]);

    let explicit = Program::compile("bindings/c/examples/heat_explicit.c");
    let seen = explicit.run("-n 3 --kill 1@2", &[]).recovered(&clean, &["rollback"]).stderr;
    for rank in 0..3 {
        assert!(seen.contains(&format!("rank {rank}: lost 1, back at 20")), "{seen}");
    }

    let mpi = Program::compile("bindings/c/examples/heat_mpi.c");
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
fn a_counter_is_served_while_its_rank_computes() {
    let program = Program::compile("apps/tests/c/tasks.c");
    for network in ["auto", "tcp"] {
        let outcome = program.run(&format!("-n 2 --network {network} --kill 0@2"), &[]);
        assert_eq!(outcome.verified().kinds(), ["local"]);
    }
}

#[test]
fn a_free_loop_on_the_programs_own_memory_survives_kills() {
    let program = Program::compile("apps/tests/c/free.c");
    for (flags, kind) in [
        ("--kill 0@150", "local"),
        ("--kill 2@700", "local"),
        ("--protocol checkpoint --kill 1@250", "rollback"),
    ] {
        assert_eq!(
            program.run(&format!("-n 3 --interval 100 {flags}"), &[]).verified().kinds(),
            [kind]
        );
    }
    let fortran = Program::compile("apps/tests/c/free.f90");
    assert_eq!(fortran.run("-n 2 --interval 20 --kill 1@150", &[]).verified().kinds(), ["local"]);
}

#[test]
fn a_restore_undoes_stores_that_follow_the_failure() {
    let program = Program::compile("apps/tests/c/restore.c");
    let outcome = program.run("-n 3 --kill 1@0 --kill 2@3 --spares 2", &[]);
    assert_eq!(outcome.verified().kinds(), ["rollback", "rollback"]);
}

#[test]
fn what_mpi_allows_is_accepted_and_replayed() {
    let program = Program::compile("apps/tests/c/legal.c");
    program.run("-n 1 --protocol none", &[]).verified();
    let outcome = program.run("-n 3 --interval 3 --kill 1@4", &[]);
    assert_eq!(outcome.verified().kinds(), ["local"]);
}

#[test]
fn fortran_passes_sections_and_in_place() {
    Program::compile("apps/tests/c/sections.f90").run("-n 2 --spares 0", &[]).verified();
}

/// Each mistake ends the job with status 1 and its words, although its code is ignored.
fn assert_refused(mistakes: &[(&str, &str)]) {
    let program = Program::compile("apps/tests/c/mistakes.c");
    for (mistake, words) in mistakes {
        let outcome = program.run("-n 2 --spares 0", &[mistake]).fails(1, words);
        assert_eq!(outcome.kinds(), [""; 0], "{mistake}");
    }
}

#[test]
fn a_wrong_argument_is_named_as_the_program_knows_it() {
    assert_refused(&[
        ("null", "rank 1, in step 2: ftcore_put: origin_addr is null"),
        ("rank", "ftcore_get: target_rank is 2, but the ranks are 0 to 1"),
        ("truncated", "ftcore_put: origin_count makes 8 bytes, but target_count only 4"),
        ("bounds", "its put at displacement 1 needs at least 16 bytes in window 1 (unit 8)"),
        ("op", "ftcore_accumulate: FTCORE_BXOR is not defined for FTCORE_DOUBLE"),
        ("in place", "ftcore_reduce: sendbuf cannot be FTCORE_IN_PLACE here"),
    ]);
}

#[test]
fn calls_out_of_order_are_named_as_the_program_knows_them() {
    assert_refused(&[
        ("lock", "rank 1, in step 2: the step ends without the ftcore_win_unlock of rank 0"),
        ("wait", "ftcore_win_wait: window 1 has had no ftcore_win_post"),
        ("alone", "rank 1 is in ftcore_allreduce, and this rank in the top of the loop"),
        ("abort", "rank 1, in step 2: no good"),
        ("return", "rank 1, in step 2: the program returned before its loop had ended"),
    ]);
}

#[test]
fn no_ignored_error_is_swallowed() {
    assert_refused(&[
        ("before", "rank 1: ftcore_bcast: this cannot come before the loop"),
        ("after", "rank 1: ftcore_barrier: this cannot come after the loop"),
        ("crash", "rank 1, in step 2: ftcore_win_flush: rank is -1"),
        ("free", "ftcore_win_free: win is FTCORE_WIN_NULL"),
        ("thread", "in step 2: ftcore_win_sync: ftcore_init has not been called on this thread"),
    ]);
    let program = Program::compile("apps/tests/c/mistakes.c");
    let finalized = program.run("-n 2 --spares 0", &["finalized"]).stderr;
    assert!(finalized.contains("rank 1, after ftcore_finalize: ftcore_barrier"), "{finalized}");

    let uninitialised = Command::new(program.path()).output().unwrap();
    let message = "ftcore_barrier: ftcore_init has not been called on this thread\n";
    assert_eq!(uninitialised.stdout, format!("1 {message}").as_bytes());
    assert_eq!(uninitialised.stderr, format!("ftcore: {message}").as_bytes());
}
