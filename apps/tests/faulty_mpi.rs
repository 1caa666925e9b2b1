//! Real jobs on an MPI that damages packets, reorders them, or does not survive a death.

mod harness;

use std::process::Command;

use harness::{Outcome, Running, ftrma};

/// Without that network, the packets of one host would not go through MPI.
const FFT: &str = "fft3d --size 64x64x64 --iterations 16 -n 2 --interval 2 --network site";

fn run_with(fault: &str, flags: &str) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let library = directory.path().join("faulty_mpi.so");
    let mut compile = Command::new(std::env::var_os("MPICC").unwrap_or("mpicc".into()));
    compile.args(["-shared", "-fPIC", "-Wall", "-Werror", "-Wl,--as-needed", "-o"]).arg(&library);
    compile.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/faulty_mpi.c"));
    assert!(compile.status().unwrap().success());
    let job = Running::start_with(&format!("{FFT} {flags}"), |command| {
        command.env("LD_PRELOAD", &library).env("FAULT", fault);
    });
    job.finish()
}

#[track_caller]
fn assert_found_thrice(fault: &str, finding: &str) {
    let run = run_with(fault, "").ok();
    assert_eq!(run.digest(), ftrma(FFT).digest());
    let failures = run.events.iter().filter(|event| event["event"] == "failure");
    let causes: Vec<_> = failures.map(|event| &event["cause"]).collect();
    assert_eq!(causes, [&format!("{finding} between rank 0 and rank 1"); 3], "{}", run.stderr);
    assert_eq!(run.report["warnings"], serde_json::json!([]), "there was no death to fail at");
}

#[test]
fn a_flipped_bit_anywhere_in_a_packet_costs_a_relaunch_and_not_the_result() {
    assert_found_thrice("flip", "MPI delivered a damaged packet");
}

#[test]
fn packets_out_of_order_cost_a_relaunch_and_not_the_result() {
    assert_found_thrice("swap", "MPI delivered a packet out of order");
}

#[test]
fn an_mpi_that_fails_after_a_death_is_not_tried_at_the_next() {
    let run = run_with("spare", "--kill 1@3 --kill 0@9").recovered(&ftrma(FFT), &["relaunch"; 2]);
    let reason = |index: usize| run.report["recoveries"][index]["reason"].to_string();
    assert!(reason(0).contains("damaged packet"), "{}", run.stderr);
    assert!(reason(1).contains("did not survive an earlier death"), "{}", run.stderr);
    assert!(run.stderr.contains("every further loss means a relaunch"), "{}", run.stderr);
}
