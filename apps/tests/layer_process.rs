//! What a program sees of its process and of its MPI under the layer.

mod harness;

use std::process::Command;
use std::sync::LazyLock;

use harness::{Outcome, Program};

static CALLBACKS: LazyLock<Program> =
    LazyLock::new(|| Program::compile("apps/tests/c/callbacks.cc"));

fn library(source: &str) -> Program {
    Program::compile_with(source, &["-DLIBRARY", "-shared", "-fPIC"])
}

/// The job has ended well, and on the layer.
#[track_caller]
fn assert_carried(outcome: Outcome, kinds: &[&str]) {
    let outcome = outcome.ok();
    let found = (outcome.kinds(), &outcome.report["protocol"]);
    assert_eq!(found, (kinds.to_vec(), &"log".into()), "{}", outcome.stderr);
}

#[test]
fn groups_and_predefined_attributes_are_the_jobs() {
    let program = Program::compile("apps/tests/c/groups.c");
    assert_carried(program.run("-n 3", &[]), &[]);
    assert_carried(program.run("-n 3", &["told"]), &[]);
}

#[test]
fn fortran_gets_what_c_gets() {
    assert_carried(Program::compile("apps/tests/c/wrappers.f90").run("-n 3", &[]), &[]);
}

#[test]
fn an_operator_may_ask_about_communicators_and_groups() {
    assert_carried(CALLBACKS.run("-n 3", &["operators"]), &[]);
}

#[test]
fn an_exception_passes_from_a_handler_or_an_attributes_function() {
    assert_carried(CALLBACKS.run("-n 3", &["exceptions"]), &[]);
}

#[test]
fn an_exception_from_an_operator_is_trapped() {
    let outcome = CALLBACKS.run("-n 3", &["throwing_operator"]);
    assert!(outcome.stderr.contains("throws an exception from an operator"), "{}", outcome.stderr);
    assert_eq!(outcome.report["program_status"], 7, "{}", outcome.stderr);
}

#[test]
fn an_error_goes_once_to_the_handler_of_its_call() {
    assert_carried(CALLBACKS.run("-n 3", &["mistakes"]), &[]);
}

#[test]
fn a_profiler_sees_the_programs_calls_and_no_others() {
    let source = "apps/tests/c/profiler.c";
    let profiler = library(source);
    let linked = Program::compile_with(source, &[profiler.path().to_str().unwrap()]);
    let preload = |command: &mut Command| _ = command.env("LD_PRELOAD", profiler.path());
    let preloaded = Program::compile(source).start("-n 2", &[], preload).finish();
    for outcome in [linked.run("-n 2", &[]), preloaded] {
        assert!(outcome.stderr.contains("1 start, 2 sums, 0 packs"), "{}", outcome.stderr);
        assert_carried(outcome, &[]);
    }
}

#[test]
fn a_signal_handler_may_read_clocks() {
    assert_carried(Program::compile("apps/tests/c/handlers.c").run("-n 2", &[]), &["local"]);
}

#[test]
fn a_wait_until_a_moment_follows_the_clock_that_a_replay_has_moved() {
    let source = "apps/tests/c/deadlines.cc";
    let clock = library(source);
    let program = Program::compile_with(source, &[clock.path().to_str().unwrap()]);
    assert_carried(program.run("-n 2", &[]), &["local"]);
}

#[test]
fn a_program_may_be_built_with_the_address_sanitizer() {
    let program = Program::compile_with("apps/tests/c/profiler.c", &["-fsanitize=address"]);
    // The host's MPI leaks.
    let no_leaks = |command: &mut Command| _ = command.env("ASAN_OPTIONS", "detect_leaks=0");
    assert_carried(program.start("-n 2", &[], no_leaks).finish(), &[]);
}
