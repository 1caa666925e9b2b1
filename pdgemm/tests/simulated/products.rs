//! Shapes, scalars, protocols and bad input.

use ftcore::sim::Sim;
use ftcore::{Interval, Protocol, Status};
use pdgemm::{Problem, Source};

use crate::fixture::{multiply, options, problem, scaled};

fn unprotected(problem: &Problem) -> Sim {
    Sim::new(options(problem, Protocol::None, 1, &[]))
}

#[test]
fn any_shape_block_and_grid_matches_the_serial_product() {
    let mut rng = fastrand::Rng::with_seed(1);
    for seed in 0..150 {
        let [m, n, k] = [(); 3].map(|()| rng.usize(1..30));
        let grid = format!("{}x{}", rng.usize(1..4), rng.usize(1..4));
        let block = rng.choice([1, 2, 3, 7, 16, 40, usize::MAX]).unwrap();
        let problem = problem(&format!("{m}x{n}x{k}"), &grid, block);
        let protocol = [Protocol::None, Protocol::Abft][seed % 2];
        let sim = Sim::new(options(&problem, protocol, rng.usize(1..3), &[])).seed(seed as u64);
        let (report, error) = multiply(sim, &problem);
        assert!(error < 4.0, "{problem:?}: {error}");
        assert_eq!(report.result["corrected"], 0);
    }
}

#[test]
fn a_zero_beta_does_not_read_c() {
    let mut problem = problem("20x17x9", "2x2", 4);
    (problem.c, problem.beta) = (Source::from_fn(|_, _| f64::NAN), 0.0);
    for (protocol, kills) in [(Protocol::None, &[][..]), (Protocol::Abft, &["1@1"])] {
        assert!(multiply(Sim::new(options(&problem, protocol, 1, kills)), &problem).1 < 50.0);
    }
}

#[test]
fn a_zero_alpha_leaves_beta_times_c() {
    let mut problem = problem("20x17x9", "2x2", 4);
    problem.alpha = 0.0;
    assert_eq!(multiply(unprotected(&problem), &problem).1, 0.0);
}

#[test]
fn the_digest_depends_on_the_result_and_not_on_the_layout() {
    let digest = |grid, block, odd_one| {
        let mut problem = problem("21x18x13", grid, block);
        problem.a = Source::from_fn(|i, k| (i * k % 7) as f64);
        problem.b = Source::from_fn(|k, j| (k + 2 * j) as f64);
        problem.c = Source::from_fn(move |i, j| f64::from((i, j) == odd_one));
        multiply(unprotected(&problem), &problem).0.digest.unwrap()
    };
    assert_eq!(digest("1x1", 8, (3, 4)), digest("2x3", 2, (3, 4)));
    assert_ne!(digest("1x1", 8, (3, 4)), digest("1x1", 8, (4, 3)));
}

#[test]
fn the_general_protocols_survive_kills_at_any_moment_with_the_same_digest() {
    let problem = problem("30x26x33", "2x2", 4);
    let clean = multiply(unprotected(&problem), &problem).0.digest;
    use Protocol::{Checkpoint, Log, LogGets, LogPuts, Ml};
    for protocol in [Checkpoint, LogPuts, LogGets, Log, Ml] {
        for seed in 0..20 {
            let named = if seed % 2 == 0 { &["2@5"][..] } else { &[] };
            let mut options = options(&problem, protocol, 1, named);
            options.interval = Interval::Steps(3);
            let sim = Sim::new(options).seed(seed).random_kills(seed as usize % 2);
            let (report, _) = multiply(sim, &problem);
            assert_eq!(report.digest, clean, "{protocol:?}, seed {seed}");
            assert!(named.is_empty() || !report.recoveries.is_empty());
        }
    }
}

#[test]
fn corruption_without_checksums_fails_the_verification_and_writes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let mut problem = problem("30x26x33", "2x2", 4);
    problem.out = Some(directory.path().join("c.mtx"));
    let mut options = options(&problem, Protocol::Log, 1, &[]);
    options.corruptions = vec!["3@4".parse().unwrap()];
    let report = Sim::new(options).run(|job| pdgemm::run(job, &problem));
    assert_eq!((report.status, report.verified), (Status::Wrong, Some(false)));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_product_that_overflows_is_not_verified() {
    let mut problem = problem("9", "1x2", 2);
    [problem.a, problem.b] = [1, 2].map(|seed| scaled(seed, |_, _| 1e200));
    for protocol in [Protocol::None, Protocol::Abft] {
        let sim = Sim::new(options(&problem, protocol, 1, &[]));
        let report = sim.run(|job| pdgemm::run(job, &problem));
        assert_eq!(report.status, Status::Wrong);
        assert!(report.error.unwrap().contains("overflows"));
    }
}

#[test]
fn bad_problems_are_refused_with_their_cause() {
    let refusal = |change: fn(&mut Problem)| {
        let mut problem = problem("9", "2x2", 2);
        let sim = unprotected(&problem);
        change(&mut problem);
        let report = sim.run(|job| pdgemm::run(job, &problem));
        assert_eq!(report.status, Status::BadInput);
        report.error.unwrap()
    };
    assert!(refusal(|p| p.grid = "3x2".parse().ok()).contains("a 3x2 grid has 6 ranks"));
    assert!(refusal(|p| p.block = Some(0)).contains("at least 1"));
    assert!(refusal(|p| p.alpha = f64::NAN).contains("finite"));
    assert!(refusal(|p| p.shape.m = usize::MAX).contains("memory"));
    let infinite =
        |p: &mut Problem| p.a = Source::from_fn(|i, k| 1.0 / f64::from((i, k) != (7, 2)));
    assert!(refusal(infinite).contains("A[7, 2] is inf"));
}

#[test]
fn empty_matrices_multiply_as_in_blas() {
    for (m, n, k) in [(5, 4, 0), (0, 4, 3), (5, 0, 3), (0, 0, 0)] {
        let mut problem = problem("1", "2x2", 2);
        problem.shape = pdgemm::Shape { m, n, k };
        for protocol in [Protocol::Log, Protocol::Abft] {
            assert_eq!(multiply(Sim::new(options(&problem, protocol, 1, &[])), &problem).1, 0.0);
        }
    }
}

#[test]
fn the_footprint_is_what_checkpoints_hold() {
    let problem = problem("200", "2x2", 20);
    for protocol in [Protocol::Checkpoint, Protocol::Abft] {
        let mut options = options(&problem, protocol, 1, &["1@5"]);
        options.interval = Interval::Steps(2);
        let declared = 4 * problem.footprint(&options).unwrap().state;
        let report = Sim::new(options).run(|job| pdgemm::run(job, &problem));
        let stored = report.checkpoint_cost.map_or(0, |cost| cost.state_bytes);
        assert!(declared.abs_diff(stored) <= stored / 10, "{protocol}: {declared} for {stored}");
    }
}
