//! Rebuilding and correcting from checksums.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ftcore::sim::Sim;
use ftcore::{Options, Protocol, Report, Rung};
use pdgemm::{Checksums, Problem, Source};

use crate::fixture::{magnitude, multiply, options, problem, scaled};

fn abft(problem: &Problem, parity: usize, kills: &[&str]) -> Options {
    options(problem, Protocol::Abft, parity, kills)
}

fn rungs(report: &Report) -> Vec<Rung> {
    report.recoveries.iter().map(|recovery| recovery.kind).collect()
}

#[test]
fn every_process_is_rebuilt_at_every_panel() {
    let problem = problem("23x19x18", "2x3", 4);
    for rank in 0..12 {
        for panel in 0..5 {
            let sim = Sim::new(abft(&problem, 1, &[&format!("{rank}@{panel}")]));
            let (report, error) = multiply(sim.seed(rank * 5 + panel), &problem);
            assert_eq!(rungs(&report), [Rung::Abft], "{rank}@{panel}");
            assert_eq!(report.result["corrected"], 0);
            assert!(error < 20.0, "{rank}@{panel}: {error}");
        }
    }
}

#[test]
fn a_rebuild_does_not_read_the_input_again() {
    let mut problem = problem("16", "2x2", 2);
    let reads = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&reads);
    problem.a = Source::from_fn(move |i, j| {
        counter.fetch_add(1, Ordering::Relaxed);
        1.0 / (1 + i + j) as f64
    });
    (problem.b, problem.c) = (problem.a.clone(), problem.a.clone());
    let report = Sim::new(abft(&problem, 1, &["1@3"])).run(|job| pdgemm::run(job, &problem));
    assert_eq!((report.verified, rungs(&report)), (Some(true), vec![Rung::Abft]));
    assert_eq!(reads.load(Ordering::Relaxed), 3 * 16 * 16);
}

#[test]
fn two_checksums_rebuild_every_pair() {
    let problem = problem("13x11x14", "2x2", 3);
    for (first, second) in (0..16).flat_map(|second| (0..second).map(move |first| (first, second)))
    {
        let kill = format!("{first},{second}@2");
        let (report, error) = multiply(Sim::new(abft(&problem, 2, &[&kill])), &problem);
        assert_eq!(rungs(&report), [Rung::Abft], "{kill}");
        assert!(error < 100.0, "{kill}: {error}");
    }
}

#[test]
fn five_checksums_rebuild_a_whole_process_column() {
    let problem = problem("40x8x24", "5x1", 4);
    let (report, error) = multiply(Sim::new(abft(&problem, 5, &["0,1,2,3,4@3"])), &problem);
    assert_eq!(rungs(&report), [Rung::Abft]);
    assert!(error < 1000.0, "{error}");
}

#[test]
fn one_checksum_serves_losses_in_different_lines_and_others_roll_back() {
    let problem = problem("16", "2x2", 2);
    for (kill, rung) in
        [("0,3@4", Rung::Abft), ("0,1@4", Rung::Rollback), ("0,2@4", Rung::Rollback)]
    {
        let (report, error) = multiply(Sim::new(abft(&problem, 1, &[kill])), &problem);
        assert_eq!(rungs(&report), [rung], "{kill}");
        assert!(error < 20.0);
    }
}

#[test]
fn processes_that_own_nothing_are_rebuilt() {
    let problem = problem("3x5x9", "3x3", 4);
    for rank in 0..16 {
        let sim = Sim::new(abft(&problem, 1, &[&format!("{rank}@1")]));
        let (report, error) = multiply(sim, &problem);
        assert_eq!(rungs(&report), [Rung::Abft]);
        assert!(error < 20.0, "{rank}: {error}");
    }
}

#[test]
fn kills_at_any_moment_leave_the_right_result() {
    let problem = problem("17x14x40", "2x2", 3);
    let mut seen = Vec::new();
    for seed in 0..200 {
        let sim = Sim::new(abft(&problem, 1 + seed as usize % 2, &[])).seed(seed);
        let (report, error) = multiply(sim.random_kills(1 + seed as usize % 5), &problem);
        assert!(error < 100.0, "seed {seed}: {error}");
        assert_eq!(report.result["corrected"], 0, "seed {seed}");
        seen.extend(rungs(&report));
    }
    assert!(seen.contains(&Rung::Abft) && seen.contains(&Rung::Rollback));
}

#[test]
fn corruption_of_any_process_is_corrected() {
    let problem = problem("23x19x18", "2x2", 4);
    for (parity, ranks) in [(1, 9), (2, 16)] {
        for rank in 0..ranks {
            let mut options = abft(&problem, parity, &[]);
            options.corruptions = vec![format!("{rank}@{}", rank % 5).parse().unwrap()];
            let (report, error) = multiply(Sim::new(options).seed(rank), &problem);
            assert_eq!(report.result["corrected"], 1, "rank {rank}");
            assert!(error < 4.0, "rank {rank}: {error}");
        }
    }
}

#[test]
fn corruption_that_a_rebuild_has_copied_is_corrected_in_both_places() {
    let problem = problem("24", "2x2", 4);
    let mut options = abft(&problem, 1, &["2@4"]);
    options.corruptions = vec!["0@2".parse().unwrap()];
    let (report, error) = multiply(Sim::new(options), &problem);
    assert_eq!(report.result["corrected"], 2);
    assert!(error < 20.0, "{error}");
}

/// Rows, columns and the inner dimension each span up to 120 orders of magnitude.
fn badly_scaled(seed: u64) -> Problem {
    let mut problem = problem("22x21x20", "2x3", 3);
    let [rows, inner, columns] = [1, 2, 4].map(|bit| if seed & bit == 0 { 60 } else { 0 });
    problem.a = scaled(1, move |i, k| magnitude(seed, i, rows) * magnitude(99, k, inner));
    problem.b = scaled(2, move |k, j| magnitude(seed + 50, j, columns) / magnitude(99, k, inner));
    problem.c = scaled(3, move |i, _| magnitude(seed + 70, i, 100));
    problem.beta = (seed / 8) as f64;
    problem
}

#[test]
fn badly_scaled_matrices_raise_no_alarm_and_are_rebuilt_accurately() {
    for (parity, kills, limit) in
        [(1, &[][..], 4.0), (1, &["4@3"], 100.0), (2, &["0,3@2", "1,2@5"], 500.0)]
    {
        let errors = (0..16).map(|seed| {
            let problem = badly_scaled(seed);
            let (report, error) = multiply(Sim::new(abft(&problem, parity, kills)), &problem);
            assert_eq!(rungs(&report), vec![Rung::Abft; kills.len()]);
            assert_eq!(report.result["corrected"], 0, "seed {seed}");
            error
        });
        let worst = errors.fold(0.0, f64::max);
        println!("parity {parity}, kills {kills:?}: {worst:.1}");
        assert!(worst < limit);
    }
}

#[test]
fn rows_and_columns_of_zeros_stay_exactly_zero() {
    let mut problem = problem("20", "2x2", 2);
    problem.a = scaled(1, |i, _| f64::from(i % 3 != 0));
    problem.b = scaled(2, |k, j| f64::from(j % 5 != 0 && k % 7 != 0));
    problem.beta = 0.0;
    let (report, error) = multiply(Sim::new(abft(&problem, 2, &["0,1@4"])), &problem);
    assert_eq!(rungs(&report), [Rung::Abft]);
    assert!(error < 200.0, "{error}");
}

#[test]
fn a_product_that_underflows_rolls_back_instead_of_rebuilding() {
    let mut problem = problem("12", "2x2", 2);
    problem.a = scaled(1, |i, _| if i < 2 { 1e-200 } else { 1.0 });
    problem.b = scaled(2, |_, j| if j < 2 { 1e-200 } else { 1.0 });
    problem.beta = 0.0;
    let (report, error) = multiply(Sim::new(abft(&problem, 1, &["2@3"])), &problem);
    assert_eq!(rungs(&report), [Rung::Rollback]);
    assert_eq!(report.result["corrected"], 0);
    assert!(error < 4.0, "{error}");
}

fn with_columns(mut problem: Problem) -> Problem {
    problem.checksums = Checksums::Columns;
    problem
}

#[test]
fn checksum_columns_alone_rebuild_and_correct_every_process() {
    let problem = with_columns(problem("23x19x18", "2x3", 4));
    for (rank, panel) in (0..8).flat_map(|rank| (0..5).map(move |panel| (rank, panel))) {
        let fault = format!("{rank}@{panel}");
        let (report, error) = multiply(Sim::new(abft(&problem, 1, &[&fault])), &problem);
        assert_eq!((rungs(&report), report.processes), (vec![Rung::Abft], 8), "{fault}");
        assert!(error < 20.0 && report.result["corrected"] == 0, "{fault}: {error}");

        let mut options = abft(&problem, 1, &[]);
        options.corruptions = vec![fault.parse().unwrap()];
        let (report, error) = multiply(Sim::new(options), &problem);
        assert!(error < 4.0 && report.result["corrected"] == 1, "{fault}: {error}");
    }
}

#[test]
fn checksum_columns_serve_as_many_losses_in_each_row_as_the_parity() {
    let problem = with_columns(problem("16", "2x2", 2));
    for (parity, kill, rung) in
        [(1, "0,2@4", Rung::Abft), (1, "0,1@4", Rung::Rollback), (2, "0,1,2,6@4", Rung::Abft)]
    {
        let (report, error) = multiply(Sim::new(abft(&problem, parity, &[kill])), &problem);
        assert!(rungs(&report) == [rung] && error < 100.0, "{kill}: {error}");
    }
    for seed in 0..60 {
        let sim = Sim::new(abft(&problem, 1 + seed as usize % 2, &[])).seed(seed);
        assert!(
            multiply(sim.random_kills(1 + seed as usize % 4), &problem).1 < 100.0,
            "seed {seed}"
        );
    }
}

#[test]
fn corruption_that_a_rebuild_hides_from_the_checksum_columns_is_corrected() {
    let problem = with_columns(problem("24", "2x2", 4));
    let mut options = abft(&problem, 1, &["1@4"]);
    options.corruptions = vec!["0@2".parse().unwrap()];
    let (report, error) = multiply(Sim::new(options), &problem);
    assert!(report.result["corrected"] == 2 && error < 20.0, "{error}");
}

#[test]
fn checksum_columns_rebuild_badly_scaled_matrices_accurately() {
    let mut zeros = problem("20", "2x3", 2);
    zeros.a = scaled(1, |i, k| if k % 7 == 0 { 1e100 } else { f64::from(i % 3 != 0) });
    zeros.b = scaled(2, |k, j| f64::from(j % 5 != 0 && k % 7 != 0));
    for problem in (0..16).map(badly_scaled).chain([zeros]).map(with_columns) {
        let (report, error) = multiply(Sim::new(abft(&problem, 1, &["4@3"])), &problem);
        assert!(rungs(&report) == [Rung::Abft] && error < 100.0, "{error}");
        assert_eq!(report.result["corrected"], 0);
    }
}
