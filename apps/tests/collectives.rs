//! Collectives and predefined operators in MPI programs, which check their own results.

mod harness;

use std::sync::LazyLock;

use harness::{Outcome, Program};

static COLLECTIVES: LazyLock<Program> =
    LazyLock::new(|| Program::compile_with("apps/tests/c/collectives.c", &["-O0"]));

#[track_caller]
fn carried(program: &Program, ranks: usize, arguments: &[&str]) -> Outcome {
    let outcome = program.run(&format!("-n {ranks} --protocol log"), arguments).ok();
    assert_eq!(outcome.report["own_mpi"], false, "{}", outcome.stderr);
    outcome
}

#[test]
fn predefined_operators_are_right_on_the_types_of_c() {
    carried(&COLLECTIVES, 4, &["operators"]);
}

#[test]
fn predefined_operators_are_right_on_the_types_of_fortran() {
    carried(&Program::compile("apps/tests/c/kinds.f90"), 2, &[]);
}

#[test]
fn every_collective_is_right_at_every_size_across_a_kill() {
    for ranks in [2, 5] {
        assert_eq!(carried(&COLLECTIVES, ranks, &["algorithms"]).kinds(), ["local"]);
    }
}

#[test]
fn what_a_rank_sends_to_all_others_is_logged_once() {
    for call in ["allgather", "bcast", "allreduce"] {
        let logged = carried(&COLLECTIVES, 8, &[call]).report["log_peak_bytes"].as_f64().unwrap();
        assert!(
            (1.0..1.25).contains(&(logged / f64::from(1 << 20))),
            "{call} logged {logged} bytes"
        );
    }
}

#[test]
fn a_message_of_8_bytes_takes_at_most_32_of_log() {
    let logged = carried(&COLLECTIVES, 2, &["short"]).report["log_peak_bytes"].as_u64().unwrap();
    assert!((8..=32).contains(&logged.div_ceil(200_000)), "{logged} bytes");
}
