//! `ftrma plan`, as a user runs it.

mod harness;

use std::fs;

use harness::{Outcome, be_program, own, plain};

fn plan(arguments: &str) -> Outcome {
    plain(["plan"].into_iter().chain(arguments.split_whitespace()))
}

#[test]
fn recommends_the_least_memory_within_the_target() {
    let report = plan("--mtbf node=5y,blade=20y,chassis=50y --risk 1e-5 --json").ok().report;
    let (advice, number) = (&report["recommendation"], |v: &serde_json::Value| v.as_f64().unwrap());
    assert_eq!(report["kind"], "prediction");
    assert!(number(&advice["daily_risk"]) <= 1e-5);
    for choice in report["choices"].as_array().unwrap() {
        let is_cheaper = number(&choice["parity_share"]) < number(&advice["parity_share"]);
        assert!(!is_cheaper || number(&choice["daily_risk"]) > 1e-5, "{choice}");
        assert!(choice["placement"] != "naive" || number(&choice["daily_risk"]) > 0.1);
    }
    let ratio = number(&advice["interval_seconds"]) / number(&advice["daly_interval_seconds"]);
    assert!((0.9..1.1).contains(&ratio), "{ratio}");
}

#[test]
fn plots_a_million_ranks_from_a_trace_and_says_that_it_predicts() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path().display();
    fs::write(format!("{at}/faults.csv"), "time_hours,node\n0,a\n90,b\n300,a\n").unwrap();
    let machine = "--machine <rack>=256,node=128";
    let outcome =
        plan(&format!("{machine} --trace {at}/faults.csv --trace-nodes 50 --svg {at}/p.svg"));
    let table = outcome.ok().stdout;
    assert!(table.contains("Predicted useful share") && table.contains("1048576"), "{table}");
    assert!(table.contains("312 d (measured)"), "{table}");
    let svg = fs::read_to_string(format!("{at}/p.svg")).unwrap();
    assert!(svg.contains("Predicted risk") && svg.contains("&lt;rack&gt;-aware"));
}

/// The plan for faults at these hours and nodes.
fn plan_from(faults: impl Iterator<Item = (usize, usize)>, flags: &str) -> serde_json::Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rows: String = faults.map(|(hour, node)| format!("{hour},n{node:03}\n")).collect();
    fs::write(&file, format!("time_hours,node\n{rows}")).unwrap();
    plan(&format!("--trace {} {flags} --json", file.path().display())).ok().report
}

/// One fault every six hours for 500 days, on `nodes` nodes in turn.
fn single_faults(nodes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..2000).map(move |index| (6 * index, index % nodes))
}

#[test]
fn no_choice_is_safer_than_the_outages_in_the_trace() {
    for nodes in [8, 48, 4800] {
        let outages = (0..5).flat_map(|k| (0..48).map(move |node| (2400 * k + 1, node)));
        let flags = format!("--machine node={nodes} --trace-nodes 48 --group 8");
        let report = plan_from(single_faults(48).chain(outages), &flags);
        assert_eq!(report["recommendation"]["meets_target"], false);
        for choice in report["choices"].as_array().unwrap() {
            assert!(choice["daily_risk"].as_f64().unwrap() > 0.0099, "{nodes}: {choice}");
        }
    }
}

#[test]
fn the_outage_of_a_rack_counts_against_groups_within_racks() {
    let outages = (0..5).flat_map(|k| (0..8).map(move |node| (2400 * k + 1, 16 * k + node)));
    let flags = "--machine rack=125,node=8 --group 8 --parity 3";
    let report = plan_from(single_faults(1000).chain(outages), flags);
    let within_racks = &report["choices"][1];
    assert_eq!(within_racks["placement"], "node");
    assert!(within_racks["daily_risk"].as_f64().unwrap() > 0.0099, "{within_racks}");
    assert_eq!(report["recommendation"]["placement"], "rack");
}

#[test]
fn nodes_that_never_failed_count_if_the_trace_can_be_the_machines() {
    for (named, watched) in [(2000, 9000.0), (50, 50.0)] {
        let report = plan_from(single_faults(named), "--machine node=9000 --group 8 --parity 1");
        let mtbf = report["machine"]["levels"][1]["mtbf_seconds"]["value"].as_f64().unwrap();
        assert!((mtbf / (watched * 6.0 * 3600.0) - 1.0).abs() < 1e-9, "{named}: {mtbf}");
    }
}

#[test]
fn takes_costs_from_a_real_job() {
    be_program(|job| {
        let cells = job.window::<u64>("cells", 1 << 14)?;
        job.steps(6, |step| {
            step.local_mut(&cells)?[0] += 1;
            Ok(())
        })
    });
    let job = own("-n 2 --interval 2 --kill 1@3").ok();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &job.stdout).unwrap();
    let report = plan(&format!("--costs {} --json", file.path().display())).ok().report;
    let costs = &report["costs"];
    assert_eq!(costs["checkpoint_seconds"]["value"], job.report["checkpoint_cost"]["stop_seconds"]);
    assert_eq!(costs["restart_seconds"]["value"], job.report["recoveries"][0]["restart_seconds"]);
    assert_eq!(costs["state_bytes"]["source"], "measured");
    assert_eq!(costs["overhead"]["log"]["source"], "published");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    plan("--mtbf rack=1y").fails(2, "levels are rank, node, blade");
    plan("--machine node=4,node=2").fails(2, "already a level");
    plan("--machine a=99999999999,b=99999999999").fails(2, "a machine has from 2");
    plan("--group 2 --parity 2").fails(2, "raise --group");
    plan("--overhead none=1%").fails(2, "expected log, ml or abft");
    plan("--costs Cargo.toml").fails(2, "not a job's --json report");
    plan("--trace Cargo.toml").fails(2, "time_hours and node");
}
