//! The simulation against closed forms, and the reading of traces.

use reliability::{Arrivals, Costs, Future, Response, Trace};

const HOUR: f64 = 3600.0;

fn costs(response: Response, checkpoint: f64, restart: f64) -> Costs {
    Costs { response, overhead: 0.0, checkpoint, restart, job_length: HOUR, catastrophic: 0.0 }
}

fn exponential(mtbf: f64) -> Future {
    Future::draw(Arrivals::Weibull { mtbf, shape: 1.0 }, 200_000, 7)
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() < tolerance, "{value} against {expected}");
}

#[test]
fn the_best_interval_and_its_share_are_dalys() {
    for (checkpoint, mtbf) in [(10.0, 24.0 * HOUR), (300.0, 6.0 * HOUR), (120.0, 900.0)] {
        let (future, costs) = (exponential(mtbf), costs(Response::RollBack, checkpoint, 60.0));
        let daly = ftcore::daly_interval(checkpoint, mtbf);
        assert_near(future.best_interval(&costs).unwrap(), daly, 0.06);
        let per_interval = mtbf * (60.0 / mtbf).exp() * ((daly + checkpoint) / mtbf).exp_m1();
        assert_near(future.useful_share(&costs, daly), daly / per_interval, 0.005);
    }
}

#[test]
fn starting_over_and_repairing_follow_their_closed_forms() {
    let future = exponential(HOUR);
    let start_over = future.useful_share(&costs(Response::StartOver, 0.0, 0.0), HOUR);
    assert_near(start_over, 1.0 / 1_f64.exp_m1(), 0.01);
    let repair = Costs { overhead: 0.25, ..costs(Response::Repair, 0.0, 360.0) };
    assert_near(future.useful_share(&repair, HOUR), (-0.1_f64).exp() / 1.25, 0.005);
    let doomed = Costs { catastrophic: 1.0, ..costs(Response::Repair, 0.0, 0.0) };
    assert_near(future.useful_share(&doomed, HOUR), start_over, 1e-9);
}

#[test]
fn a_replay_wastes_less_by_its_speed() {
    let future = exponential(1000.0 * HOUR);
    let waste = |response| 1.0 - future.useful_share(&costs(response, 0.0, 0.0), HOUR);
    assert_near(waste(Response::Replay { speed: 4.0 }), waste(Response::RollBack) / 4.0, 0.01);
}

#[test]
fn weibull_gaps_keep_their_mean_and_favour_long_jobs() {
    let bursts = Future::draw(Arrivals::Weibull { mtbf: HOUR, shape: 0.6 }, 200_000, 7);
    assert_near(bursts.mtbf(), HOUR, 0.02);
    let costs = costs(Response::StartOver, 0.0, 0.0);
    assert!(bursts.useful_share(&costs, HOUR) > 1.1 * exponential(HOUR).useful_share(&costs, HOUR));
}

#[test]
fn a_trace_is_scaled_to_any_number_of_nodes() {
    let trace = Trace::parse("time_hours,node\n5,a\n15,b\n25,a\n35,c\n").unwrap().among(8).unwrap();
    assert_near(trace.node_mtbf(), 80.0 * HOUR, 1e-12);
    for (nodes, other_rate) in [(1, 0.0), (8, 0.0), (20, 1e-4), (1 << 20, 0.0)] {
        let future =
            Future::draw(Arrivals::Recorded { trace: &trace, nodes, other_rate }, 40_000, 3);
        assert_near(1.0 / future.mtbf(), nodes as f64 / (80.0 * HOUR) + other_rate, 0.03);
    }
}

#[test]
fn a_trace_ignores_nodes_that_are_down_and_reads_spreadsheets() {
    let trace =
        Trace::parse("time_hours,node,down_hours\n1.5,a,9\n1.5,b,\n4,a,1\n20,a,1\n").unwrap();
    assert_eq!((trace.faults(), trace.ignored(), trace.nodes()), (3, 1, 2));
    assert_near(trace.together(60.0), 1.0 / 3.0, 1e-12);
    let saved =
        "Faults\r\n\r\nNode;Down hours;Time (hours)\r\na;1;20\r\na;9;1,5\r\nb;;1,5\r\na;1;4\r\n;;";
    assert_eq!(Trace::parse(saved).unwrap(), trace);
}

#[test]
fn a_trace_reads_the_same_however_it_writes_its_times() {
    let plain = "time_hours,node,down_hours\n0,7,30\n24,7,\n276,9,1.5\n";
    for text in [
        "node,start,end\n7,2020-01-02 01:00,2020-01-03 07:00\n7,2020-01-03 01:00,\n\
         9,2020-01-13 13:00,2020-01-13 14:30\n",
        "NodeName|TimeStart|TimeEnd|State\n7|2020-01-02T00:00:00|2020-01-03T06:00:00|DOWN\n\
         7|2020-01-03T00:00:00|Unknown|DOWN\n9|2020-01-13T12:00:00|2020-01-13T13:30:00|DOWN\n",
        "System,nodenum,Prob Started,Prob Fixed,Down Time\n2,7,1/2/2020 0:00,1/3/2020 6:00,1800\n\
         2,7,1/3/2020 0:00,1/3/2020 0:10,10\n2,9,1/13/2020 12:00 PM,1/13/2020 1:30 PM,90\n",
        "Host;Date;Time;Duration (min)\n7;02/01/20;00:00;1800\n7;03/01/20;00:00;5\n9;13/01/20;12:00;\n",
        "host;start;end\n7;02.01.2020;3 Jan 2020 06:00\n7;03.01.2020;\n9;13.01.2020 12:00;\n",
        "node,timestamp,down_days\n7,2020-01-02T02:00:00+02:00,1.25\n7,2020-01-03T00:00:00Z,\n\
         9,2020-01-13 07:00:00.000 -0500,\n",
        "node,start,end\n7,1577923200,1578031200\n7,1578009600000,\n9,1578916800,\n",
        r#"[{"node_id": "7", "event_time": 1, "event_type": "fault_start", "fault_type": {}},
            {"node_id": "7", "event_time": 2, "event_type": "fault_start"},
            {"node_id": "7", "event_time": 2.25, "event_type": "fault_end"},
            {"node_id": "7", "event_time": 2.25, "event_type": "fault_end"},
            {"node_id": "9", "event_time": 12.5, "event_type": "fault_start"}]"#,
    ] {
        let trace = Trace::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(trace, Trace::parse(plain).unwrap(), "{text}");
    }
}

#[test]
fn a_trace_passes_over_totals_and_rows_with_no_node() {
    let text = "cause,node,time_hours\nsum01,total7,1\npower,,2\npower,N/A,when\ndisk,b,9\n\
                Total:,2,12\n,Grand total,12\n,2,SUM\nTotal\n";
    let trace = Trace::parse(text).unwrap();
    assert_eq!((trace.faults(), trace.nodes(), trace.span()), (2, 2, 16.0 * HOUR));
    assert_eq!(trace.passed_over().without_node, [3, 4]);
    assert_eq!(trace.passed_over().totals, [6, 7, 8, 9]);
}

#[test]
fn a_bad_trace_is_refused_with_its_line() {
    for (text, words) in [
        ("when,node\n1,a\n", "time_hours and node"),
        ("time_hours,node\n1,a\nNaN,b\n", "line 3: time_hours is \"NaN\""),
        ("time_hours,node\n# note\n1,a\n#N/A,b\n", "line 4"),
        ("time_hours;node\n1;a\n1,234;b\n", "line 3"),
        ("start,node\n1/2/2020,a\n3/4/2020,b\n", "line 2: start is \"1/2/2020\"; no date tells"),
        ("start,node\n13/2/2020,a\n2/14/2020,b\n", "line 3"),
        ("time,node\n1,a\n2,b\n", "a unit"),
        ("time_hours,node\n1,a\n2\n", "line 3: the node"),
        ("time_hours,node\n1,\n2,\n", "no row names a node"),
        ("time_hours,node\n1,a\n1,b\n", "two different times"),
    ] {
        let error = Trace::parse(text).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_trace_has_its_published_size() {
    let path = std::env::var("FTRMA_DATA").unwrap() + "/traces/infinitehbd-events.csv";
    let trace = Trace::parse(&std::fs::read_to_string(path).unwrap()).unwrap().among(400).unwrap();
    assert_eq!(trace.faults() + trace.ignored(), 584);
    assert_near(trace.span(), 348.0 * 24.0 * HOUR, 0.02);
    assert_near(trace.node_mtbf() / 400.0 / (1.0 - trace.together(0.0)), 15.7 * HOUR, 0.02);
}
