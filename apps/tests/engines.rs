//! Every application ends with the clean digest after a kill, on both engines and on whichever MPI
//! the tests were built with.

mod harness;

use harness::ftrma;

fn survives_on_both_engines(job: &str) {
    let job = format!("{job} -n 3 --interval 2");
    let clean = ftrma(&format!("{job} --protocol none")).verified();
    assert_eq!(clean.report["engine"], "messages");

    ftrma(&format!("{job} --protocol checkpoint --kill 1@3"))
        .verified()
        .recovered(&clean, &["rollback"]);

    let native = ftrma(&format!("{job} --engine windows --kill 1@3"));
    let native = native.verified().recovered(&clean, &["relaunch"]);
    assert_eq!(native.report["engine"], "windows");
    assert_eq!(native.report["protocol"], "checkpoint");
    assert_eq!(native.report["recoveries"][0]["from_step"], 2);
    assert!(native.stderr.contains("recovery is by relaunch"), "{}", native.stderr);
}

#[test]
fn fft3d() {
    survives_on_both_engines("fft3d --class S");
}

#[test]
fn dht() {
    survives_on_both_engines("dht --inserts 3000");
}

#[test]
fn dht_with_locks() {
    survives_on_both_engines("dht --inserts 3000 --locks");
}

#[test]
fn pdgemm() {
    survives_on_both_engines("pdgemm --size 200 --block 32");
}

#[test]
fn pcg() {
    survives_on_both_engines("pcg --poisson 10");
}

#[test]
fn native_windows_survive_kills_in_turn_with_a_parity_holder() {
    let job = "fft3d --class S -n 2 --interval 2 --engine windows --redundancy dedicated";
    let run = ftrma(&format!("{job} --kill 0@1 --kill 2@3 --kill 1@5")).verified();
    assert_eq!(run.kinds(), ["relaunch"; 3]);
}

#[test]
fn native_windows_refuse_what_they_cannot_do() {
    for protocol in ["log", "log-puts", "log-gets", "ml", "abft"] {
        ftrma(&format!("pcg --poisson 10 --protocol {protocol} --engine windows"))
            .fails(2, &format!("--protocol {protocol} needs --engine messages"));
    }
    ftrma("fft3d --class S --engine windows --protocol none --kill 1@3")
        .fails(3, "--protocol none keeps nothing");
}
