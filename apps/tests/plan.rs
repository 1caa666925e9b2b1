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
fn rows_that_are_no_nodes_faults_are_passed_over_and_told_of() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let with = |rows: &str| {
        fs::write(&file, format!("time_hours,node\n0,a\n90,b\n300,a\n{rows}")).unwrap();
        plan(&format!("--trace {} --json", file.path().display()))
    };
    let (clean, untidy) = (with("").ok(), with("400,\n500, \n1290,Total\n").ok());
    assert_eq!(untidy.report, clean.report);
    assert!(
        untidy.stderr.contains("2 rows with no node in the trace, the first on line 5"),
        "{}",
        untidy.stderr
    );
    assert!(untidy.stderr.contains("1 row of totals in the trace, on line 7"), "{}", untidy.stderr);
    assert!(!clean.stderr.contains("passed over"));
}

/// How much more of the planned machine's time `log` keeps than `checkpoint`, and the plan's word on that.
fn lead_of_logging(flags: &str) -> (f64, serde_json::Value) {
    let report =
        plan(&format!("--ranks-per-node 1 --mtbf node=160y --group 16 --parity 3 {flags} --json"))
            .ok()
            .report;
    let logging = &report["logging"];
    let size =
        report["sizes"].as_array().unwrap().iter().find(|it| it["ranks"] == logging["ranks"]);
    let share = |name: &str| {
        let protocols = size.unwrap()["protocols"].as_array().unwrap();
        protocols.iter().find(|it| it["protocol"] == name).unwrap()["useful_share"]
            .as_f64()
            .unwrap()
    };
    let lead = share("log") - share("checkpoint");
    assert_eq!(logging["pays"], lead > 0.0);
    (lead, logging.clone())
}

#[test]
fn logging_wins_just_below_its_break_even_cost_and_just_above_its_break_even_size() {
    let (_, logging) = lead_of_logging("--machine node=100000 --overhead log=1%");
    let cost = logging["break_even_overhead"].as_f64().unwrap();
    let ranks = logging["pays_from_ranks"].as_f64().unwrap();
    for (factor, wins) in [(0.95, true), (1.05, false)] {
        let (lead, _) =
            lead_of_logging(&format!("--machine node=100000 --overhead log={}", factor * cost));
        assert_eq!(lead > 0.0, wins, "{factor} of {cost}");
    }
    for (factor, wins) in [(0.8, false), (1.2, true)] {
        let (lead, _) =
            lead_of_logging(&format!("--machine node={:.0} --overhead log=1%", factor * ranks));
        assert_eq!(lead > 0.0, wins, "{factor} of {ranks}");
    }
}

#[test]
fn logging_never_wins_if_a_replay_is_no_faster_than_a_rollback() {
    let text = plan("--replay-speed 1 --overhead log=0%").ok().stdout;
    assert!(text.contains("even if it cost nothing") && text.contains("at no size"), "{text}");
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
