//! `ftrma dht` in real jobs, with real kills.

mod harness;

use harness::{Outcome, ftrma};

const JOB: &str = "dht --inserts 200000";

fn dht(flags: &str) -> Outcome {
    ftrma(&format!("{JOB} {flags}")).verified()
}

fn assert_rank_1_alone_goes_back(job: &str) {
    let clean = ftrma(&format!("{job} -n 2 --protocol none")).verified();
    for flags in ["", "--locks", "--protocol ml"] {
        let killed = ftrma(&format!("{job} -n 4 --kill 1@5 {flags}")).verified();
        let report = killed.recovered(&clean, &["local"]).report;
        assert_eq!(report["result"]["entries"], clean.report["result"]["entries"]);
        for (rank, repeated) in report["steps_repeated"].as_array().unwrap().iter().enumerate() {
            assert_eq!(repeated != 0, rank == 1, "{flags}: {report}");
        }
    }
}

#[test]
fn a_killed_rank_alone_goes_back() {
    assert_rank_1_alone_goes_back(JOB);
}

#[test]
fn it_does_so_one_at_a_time_with_repeated_keys_and_lookups() {
    assert_rank_1_alone_goes_back("dht --inserts 1500 --batch 1 --keys zipf --lookups 0.5");
}

#[test]
fn three_kills_in_turn_and_a_rollback_leave_the_same_table() {
    let clean = dht("-n 1");
    assert_eq!(clean.report["result"]["entries"], 200_000);
    dht("-n 3 --spares 3 --kill 0@2 --kill 2@8 --kill 1@14").recovered(&clean, &["local"; 3]);
    dht("-n 3 --protocol checkpoint --interval 4 --kill 2@9").recovered(&clean, &["rollback"]);
}

#[test]
fn logs_keep_to_their_budget_by_demand_checkpoints() {
    let demands = [8 << 20, 3 << 20].map(|budget: u64| {
        let report =
            ftrma(&format!("dht --inserts 800000 -n 2 --log-budget {budget}")).verified().report;
        assert!(report["log_peak_bytes"].as_u64().unwrap() <= budget, "{report}");
        report["checkpoints"]["demand"].as_u64().unwrap()
    });
    assert!(0 < demands[0] && demands[0] < demands[1], "{demands:?}");
}

#[test]
fn a_budget_below_one_steps_traffic_warns_and_finishes() {
    let outcome = dht("-n 2 --log-budget 64KiB");
    assert!(outcome.stderr.contains("raise --log-budget"), "{}", outcome.stderr);
}

#[test]
fn a_full_table_is_a_clear_error() {
    ftrma(&format!("{JOB} -n 2 --capacity 1000")).fails(1, "the hashtable is full");
}

#[test]
fn bad_flags_are_refused_before_anything_starts() {
    for (flags, words) in [
        ("--inserts 0", "inserts must be at least 1"),
        ("--batch 0", "batch size"),
        ("--lookups 1", "lookup share"),
        ("--lookups NaN", "lookup share"),
        ("--skew 2", "--keys zipf"),
        ("--keys zipf --skew -1", "Zipf exponent"),
        ("--inserts 18446744073709551615", "too large"),
        ("--protocol abft", "--protocol log"),
        ("--corrupt 1@1", "--corrupt"),
    ] {
        let outcome = ftrma(&format!("dht {flags}")).fails(2, words);
        assert!(outcome.events.iter().all(|event| event["event"] != "started"));
    }
}

#[test]
fn a_free_loop_recovers_locally_from_a_checkpoint() {
    let job = "--batch 16 --locks";
    let clean = dht(&format!("{job} -n 2 --protocol none"));
    let killed = dht(&format!("{job} --free -n 4 --interval 2 --kill 1@9"));
    let report = killed.recovered(&clean, &["local"]).report;
    assert!(report["recoveries"][0]["from_step"].as_u64() > Some(0), "{report}");
}
