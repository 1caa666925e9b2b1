//! `ftrma doctor` on the MPI that the tests were built with.

mod harness;

use harness::{Running, plain};

#[test]
fn doctor_finds_the_rungs_that_this_mpi_has() {
    let doctor = Running::spawn(|command, _| {
        // A variable for the user's own jobs, which would make every trial fail.
        command.args(["doctor", "--json"]).env("FTCORE_KILL", "0@999");
    });
    let findings = doctor.finish().ok().report;
    assert_eq!(
        (&findings["survives"], &findings["transport"]),
        (&true.into(), &"shared memory".into())
    );
    let trials = findings["trials"].as_array().unwrap();
    assert_eq!(trials.len(), 6);
    assert!(trials.iter().all(|trial| trial["works"] == true), "{findings}");
}

#[test]
fn doctor_names_a_launcher_that_is_missing() {
    plain(["doctor", "--launcher", "/no/such/mpirun"]).fails(2, "/no/such/mpirun: no such program");
}
