//! Matrices with a known product, and simulated jobs that multiply them.

use ftcore::sim::Sim;
use ftcore::{Options, Protocol, Report, Status};
use pdgemm::{Grid, Problem, Shape, Source};

/// A matrix of numbers in (−1, 1), each multiplied by `scale(row, column)`.
pub fn scaled(seed: u64, scale: impl Fn(usize, usize) -> f64 + Send + Sync + 'static) -> Source {
    Source::from_fn(move |row, column| {
        let mut rng = fastrand::Rng::with_seed(seed << 40 | (row as u64) << 20 | column as u64);
        (2.0 * rng.f64() - 1.0) * scale(row, column)
    })
}

/// C = 1.5·AB − 0.5·C.
pub fn problem(shape: &str, grid: &str, block: usize) -> Problem {
    let mut problem = Problem::random(shape.parse().unwrap());
    [problem.a, problem.b, problem.c] = [1, 2, 3].map(|seed| scaled(seed, |_, _| 1.0));
    (problem.alpha, problem.beta) = (1.5, -0.5);
    (problem.grid, problem.block) = (Some(grid.parse().unwrap()), Some(block));
    problem
}

pub fn options(problem: &Problem, protocol: Protocol, parity: usize, kills: &[&str]) -> Options {
    let grid: Grid = problem.grid.unwrap();
    let mut options = Options::new(grid.ranks());
    (options.protocol, options.parity) = (protocol, parity);
    if protocol == Protocol::Abft {
        options.checksum_ranks = problem.checksums.ranks(grid, parity);
    }
    if protocol != Protocol::None {
        options.spares = Some(8);
    }
    options.kills = kills.iter().map(|kill| kill.parse().unwrap()).collect();
    options
}

/// Runs a job that must verify. Returns its report and the largest error of an element, in units
/// of ε·(|α||A||B| + |β||C|) at that element.
#[track_caller]
pub fn multiply(sim: Sim, problem: &Problem) -> (Report, f64) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("c.mtx");
    let mut problem = problem.clone();
    problem.out = Some(path.clone());
    let report = sim.run(|job| pdgemm::run(job, &problem));
    assert_eq!((report.status, report.verified), (Status::Done, Some(true)), "{report:?}");

    let Shape { m, n, k } = problem.shape;
    let [Source::Function(a), Source::Function(b), Source::Function(c)] =
        [&problem.a, &problem.b, &problem.c]
    else {
        panic!("the reference needs functions");
    };
    let entries: Vec<_> = mtx::Reader::open(&path).unwrap().map(Result::unwrap).collect();
    assert_eq!(entries.len(), m * n);
    let errors = entries.iter().map(|&mtx::Entry { row, col, value }| {
        let products = (0..k).map(|inner| problem.alpha * (a(row, inner) * b(inner, col)));
        let terms = products.chain((problem.beta != 0.0).then(|| problem.beta * c(row, col)));
        let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), x| (sum + x, size + x.abs()));
        if value == sum { 0.0 } else { (value - sum).abs() / (size * f64::EPSILON) }
    });
    (report, errors.fold(0.0, f64::max))
}

/// A power of ten within `10^±range` for every index.
pub fn magnitude(seed: u64, index: usize, range: i32) -> f64 {
    10_f64.powi(fastrand::Rng::with_seed(seed << 32 | index as u64).i32(-range..=range))
}
