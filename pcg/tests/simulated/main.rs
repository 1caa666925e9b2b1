//! The solver in ftcore's simulator.

mod failures;
mod inputs;
mod routine;
mod solving;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use ftcore::sim::Sim;
use ftcore::{Interval, Options, Protocol, Report, Status};
use pcg::{Matrix, Problem, Solution};

fn options(ranks: usize, protocol: Protocol, parity: usize) -> Options {
    let mut options = Options::new(ranks);
    (options.protocol, options.parity, options.interval) = (protocol, parity, Interval::Steps(5));
    if protocol == Protocol::Abft {
        options.checksum_ranks = pcg::checksum_ranks(ranks, None, parity).unwrap();
    }
    options
}

fn unprotected(ranks: usize) -> Sim {
    Sim::new(options(ranks, Protocol::None, 1))
}

struct Run {
    report: Report,
    /// The compute ranks' parts, in order.
    parts: Vec<Solution>,
}

impl Run {
    /// Every rank makes its own problem, as in a real job.
    fn new<'a>(sim: Sim, problem: impl Fn() -> Problem<'a>) -> Self {
        let parts = RefCell::new(BTreeMap::new());
        let report = sim.run(|job| {
            let part = pcg::solve(job, &problem())?;
            if job.rank().index() < job.ranks() {
                parts.borrow_mut().insert(job.rank(), part);
            }
            Ok(())
        });
        Self { report, parts: parts.into_inner().into_values().collect() }
    }

    fn poisson(sim: Sim, edge: usize) -> Self {
        Self::new(sim, || Problem::new(Matrix::Poisson(edge)))
    }

    fn number(&self, name: &str) -> f64 {
        self.report.result[name].as_f64().unwrap()
    }

    fn x(&self) -> Vec<f64> {
        self.parts.iter().flat_map(|part| part.x.clone()).collect()
    }

    #[track_caller]
    fn converged(self) -> Self {
        assert_eq!(
            (self.report.status, self.report.verified),
            (Status::Done, Some(true)),
            "{:?}",
            self.report
        );
        self
    }

    /// For b = A·1.
    #[track_caller]
    fn found_ones(self, within: f64) -> Self {
        let run = self.converged();
        assert_eq!(run.x().len() as f64, run.number("rows"));
        assert!(
            run.x().iter().all(|x| (x - 1.0).abs() <= within),
            "{:?}: {:?}",
            run.report,
            run.x()
        );
        run
    }

    #[track_caller]
    fn failed(self, status: Status, reason: &str) -> Self {
        assert_eq!(self.report.status, status, "{:?}", self.report);
        assert!(
            self.report.error.as_ref().is_some_and(|error| error.contains(reason)),
            "{:?}",
            self.report
        );
        self
    }
}

/// Input and output files that go with the test.
struct Files(tempfile::TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A Matrix Market file, whose lines `body` separates by semicolons.
    fn write(&self, name: &str, kind: &str, body: &str) -> PathBuf {
        std::fs::write(
            self.path(name),
            format!("%%MatrixMarket matrix {kind}\n{}\n", body.replace(';', "\n")),
        )
        .unwrap();
        self.path(name)
    }

    /// A symmetric matrix from the 0-based entries of its lower triangle.
    fn symmetric(&self, order: usize, entries: &[(usize, usize, f64)]) -> PathBuf {
        let lines: Vec<String> =
            entries.iter().map(|(i, j, value)| format!("{} {} {value:e}", i + 1, j + 1)).collect();
        self.write(
            "a.mtx",
            "coordinate real symmetric",
            &format!("{order} {order} {};{}", lines.len(), lines.join(";")),
        )
    }

    fn vector(&self, name: &str) -> Vec<f64> {
        mtx::Reader::open(self.path(name)).unwrap().map(|entry| entry.unwrap().value).collect()
    }

    fn history(&self, name: &str) -> Vec<f64> {
        let text = std::fs::read_to_string(self.path(name)).unwrap();
        let value = |(at, line): (usize, &str)| {
            line.strip_prefix(&format!("{at},")).unwrap().parse().unwrap()
        };
        text.strip_prefix("iteration,residual\n").unwrap().lines().enumerate().map(value).collect()
    }
}

/// The lower triangle of S·tridiag(-1, `diagonal`, -1)·S, where S has `scale(row)` on its diagonal.
fn chain(order: usize, diagonal: f64, scale: impl Fn(usize) -> f64) -> Vec<(usize, usize, f64)> {
    let below = (1..order).map(|i| (i, i - 1, -scale(i) * scale(i - 1)));
    (0..order).map(|i| (i, i, diagonal * scale(i) * scale(i))).chain(below).collect()
}
