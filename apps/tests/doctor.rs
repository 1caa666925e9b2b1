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
    let survives = ftcore::command::mpi_survives_death();
    assert_eq!(findings["mpi"].as_str().unwrap().starts_with("Open MPI"), survives, "{findings}");
    let trials = findings["trials"].as_array().unwrap();
    assert_eq!(trials.len(), 6);
    for trial in trials {
        let works = survives || trial["name"].as_str().unwrap().starts_with("relaunch");
        assert_eq!(trial["works"], works, "{trial}");
        assert_eq!(trial["reason"].to_string().contains("cannot survive"), !works, "{trial}");
    }
}

#[test]
fn doctor_names_a_launcher_that_is_missing() {
    plain(["doctor", "--launcher", "/no/such/mpirun"]).fails(2, "/no/such/mpirun: no such program");
}
