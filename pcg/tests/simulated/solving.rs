//! Answers and endings when nothing fails.

use std::ops::Range;

use pcg::{Operand, Operator, Preconditioner, Vector};

use super::*;

const PRECONDITIONERS: [Preconditioner; 3] =
    [Preconditioner::None, Preconditioner::Jacobi, Preconditioner::BlockCholesky];

/// Diagonally dominant, with a band, scattered entries and one full row, so that it has every kind of slice.
fn random_matrix(order: usize, random: &mut fastrand::Rng) -> Vec<(usize, usize, f64)> {
    let mut places: Vec<_> = (1..order).flat_map(|i| [(i, i - 1), (order - 1, i - 1)]).collect();
    places.extend(
        (1..order / 3)
            .map(|_| random.usize(1..order / 2 + 1))
            .collect::<Vec<_>>()
            .iter()
            .map(|&i| (i, random.usize(..i))),
    );
    let mut entries: Vec<_> = places.iter().map(|&(i, j)| (i, j, random.f64() - 0.5)).collect();
    let mut diagonal = vec![0.1; order];
    for &(i, j, value) in &entries {
        diagonal[i] += value.abs();
        diagonal[j] += value.abs();
    }
    entries.extend(diagonal.iter().enumerate().map(|(i, &value)| (i, i, value)));
    entries
}

#[test]
fn any_shape_on_any_number_of_ranks_gives_the_x_that_b_was_made_from() {
    let (files, mut random) = (Files::new(), fastrand::Rng::with_seed(1));
    for (order, ranks) in
        [(1, 1), (2, 4), (7, 2), (8, 1), (9, 3), (61, 5), (257, 1), (700, 1), (1100, 3)]
    {
        let entries = random_matrix(order, &mut random);
        let x: Vec<f64> = (0..order).map(|_| random.f64() - 0.5).collect();
        let mut b = vec![0.0; order];
        for &(i, j, value) in &entries {
            b[i] += value * x[j];
            b[j] += if i == j { 0.0 } else { value * x[i] };
        }
        let (path, out, b) = (files.symmetric(order, &entries), files.path("x.mtx"), |row| b[row]);
        for preconditioner in PRECONDITIONERS {
            let run = Run::new(unprotected(ranks), || {
                let mut problem = Problem::new(Matrix::File(&path));
                (problem.rhs, problem.out) = (Some(Vector::Values(&b)), Some(&*out));
                (problem.preconditioner, problem.tolerance) = (preconditioner, 1e-12);
                problem
            });
            let found = run.converged().x();
            assert_eq!(found, files.vector("x.mtx"));
            let close =
                found.len() == order && found.iter().zip(&x).all(|(a, b)| (a - b).abs() < 1e-8);
            assert!(close, "order {order} on {ranks} ranks with {preconditioner:?}");
        }
    }
}

#[test]
fn poisson_is_the_seven_point_problem() {
    for edge in [1usize, 2, 3, 9] {
        // The product of sines is an eigenvector, and the eigenvalue is known.
        let angle = std::f64::consts::PI / (edge + 1) as f64;
        let wave = |row: usize| {
            [1, edge, edge * edge]
                .map(|s| ((row / s % edge + 1) as f64 * angle).sin())
                .iter()
                .product()
        };
        let run = Run::new(unprotected(3), || {
            let mut problem = Problem::new(Matrix::Poisson(edge));
            problem.rhs = Some(Vector::Values(&wave));
            problem
        });
        let run = run.converged();
        assert_eq!(run.number("iterations"), 1.0);
        assert_eq!(run.number("nonzeros"), (7 * edge.pow(3) - 6 * edge.pow(2)) as f64);
        let eigenvalue = 6.0 - 6.0 * angle.cos();
        assert!(
            run.x().iter().enumerate().all(|(row, x)| (eigenvalue * x - wave(row)).abs() < 1e-12)
        );
    }
}

#[test]
fn rows_are_shared_out_by_their_non_zeros() {
    // 20 rows of 20 entries, then 400 of one.
    let dense = (0..20).flat_map(|i| (0..i).map(move |j| (i, j, 1.0)));
    let entries: Vec<_> = dense.chain((0..420).map(|i| (i, i, 30.0))).collect();
    let files = Files::new();
    let path = files.symmetric(420, &entries);
    let run = Run::new(unprotected(4), || Problem::new(Matrix::File(&path))).found_ones(1e-6);
    let rows: Vec<_> = run.parts.iter().map(|part| part.rows.clone()).collect();
    assert_eq!(rows, [0..10, 10..20, 20..220, 220..420]);
}

#[test]
fn threads_change_no_bit() {
    let digests = [1, 2].map(|threads| {
        let mut options = options(1, Protocol::None, 1);
        options.threads = Some(threads);
        Run::poisson(Sim::new(options), 33).found_ones(1e-6).report.digest
    });
    assert_eq!(digests[0], digests[1]);
}

/// Scaling by a power of two is exact, and takes the values beyond single precision's range.
#[test]
fn single_precision_storage_changes_no_bit() {
    let files = Files::new();
    for diagonal in [2.5, 2.5 + 1e-9] {
        let [plain, scaled] = [1.0, 2_f64.powi(80)].map(|scale| {
            let path = files.symmetric(100, &chain(100, diagonal, |_| scale));
            Run::new(unprotected(2), || Problem::new(Matrix::File(&path))).found_ones(1e-6).x()
        });
        assert_eq!(plain, scaled, "{diagonal}");
    }
}

#[test]
fn incomplete_cholesky_is_exact_without_fill_and_shifted_when_it_breaks_down() {
    let files = Files::new();
    let iterations = |order, entries: &[_]| {
        let path = files.symmetric(order, entries);
        let run = Run::new(unprotected(1), || {
            let mut problem = Problem::new(Matrix::File(&path));
            problem.preconditioner = Preconditioner::BlockCholesky;
            problem
        });
        run.found_ones(1e-6).number("iterations")
    };
    let band = (0..50usize).flat_map(|i| {
        (i.saturating_sub(3)..=i).map(move |j| (i, j, if i == j { 7.0 } else { -1.0 }))
    });
    assert_eq!(iterations(50, &band.collect::<Vec<_>>()), 1.0);
    // Kershaw's matrix: positive definite, with a last incomplete pivot of -5.
    let kershaw = [(1, 0, -2.0), (2, 1, -2.0), (3, 2, -2.0), (3, 0, 2.0)];
    assert!(iterations(4, &[&kershaw[..], &[0, 1, 2, 3].map(|i| (i, i, 3.0))].concat()) <= 4.0);
}

#[test]
fn the_limit_leaves_x_and_a_history_and_x0_goes_on_from_there() {
    let files = Files::new();
    let (out, history) = (files.path("x.mtx"), files.path("history.csv"));
    let attempt = |limit, resume: bool| {
        Run::new(unprotected(2), || {
            let mut problem = Problem::new(Matrix::Poisson(8));
            (problem.out, problem.history) = (Some(&*out), Some(&*history));
            (problem.max_iterations, problem.guess) = (limit, resume.then_some(Vector::File(&out)));
            problem
        })
    };
    let stopped = attempt(Some(6), false).failed(Status::Wrong, "iteration limit of 6");
    assert_eq!(stopped.report.result["converged"], false);
    let first = files.history("history.csv");
    assert_eq!((first.len(), first[0]), (7, 1.0));
    assert!((first[6] / stopped.number("residual") - 1.0).abs() < 1e-10);

    attempt(None, true).found_ones(1e-6);
    assert!((files.history("history.csv")[0] / first[6] - 1.0).abs() < 1e-10);
    assert_eq!(attempt(Some(0), true).converged().number("iterations"), 0.0);
}

#[test]
fn b_of_any_size_is_solved_and_zero_at_once() {
    let solve = |size: f64| {
        let (b, guess) = (|_| size, |_| 3.0 * size + f64::from(size == 0.0));
        let run = Run::new(unprotected(2), || {
            let mut problem = Problem::new(Matrix::Poisson(5));
            (problem.rhs, problem.guess) = (Some(Vector::Values(&b)), Some(Vector::Values(&guess)));
            problem
        });
        run.converged()
    };
    let (zero, one) = (solve(0.0), solve(1.0));
    assert_eq!(
        (zero.number("iterations"), zero.number("residual"), zero.x()),
        (0.0, 0.0, vec![0.0; 125])
    );
    for size in [2f64.powi(-900), 2f64.powi(900)] {
        assert_eq!(solve(size).x(), one.x().iter().map(|x| x * size).collect::<Vec<_>>());
    }
}

#[test]
fn a_breakdown_gives_its_reason_and_the_x_so_far() {
    let (files, b) = (Files::new(), |row| row as f64 + 1.0);
    let cases = [
        (chain(30, 1.5, |_| 1.0), "pᵀAp ≤ 0"),
        (chain(30, 3.0, |row| f64::from(row != 20)), "diagonal entry of row 21"),
        (chain(30, -3.0, |_| 1.0), "diagonal entry of row 1 "),
    ];
    for ((entries, reason), preconditioner) in
        cases.iter().flat_map(|case| PRECONDITIONERS.map(|p| (case, p)))
    {
        let (path, out) = (files.symmetric(30, entries), files.path("x.mtx"));
        let run = Run::new(Sim::new(options(3, Protocol::Abft, 1)), || {
            let mut problem = Problem::new(Matrix::File(&path));
            (problem.rhs, problem.out, problem.preconditioner) =
                (Some(Vector::Values(&b)), Some(&*out), preconditioner);
            problem
        });
        assert_eq!(run.failed(Status::Wrong, reason).number("corrected"), 0.0);
        assert_eq!(files.vector("x.mtx").len(), 30);
        std::fs::remove_file(out).unwrap();
    }
}

fn from_guess(sim: Sim, tolerance: f64, size: f64) -> Run {
    let guess = |row| size * (row as f64).sin();
    Run::new(sim, || {
        let mut problem = Problem::new(Matrix::Poisson(6));
        (problem.tolerance, problem.guess) = (tolerance, Some(Vector::Values(&guess)));
        problem
    })
}

#[test]
fn a_tolerance_below_rounding_is_reported_as_not_met() {
    for (tolerance, words) in [(1e-17, "rounding keeps"), (1e-170, "underflow"), (0.0, "underflow")]
    {
        let run =
            from_guess(Sim::new(options(2, Protocol::Abft, 1)), tolerance, 1.0).found_ones(1e-13);
        assert!(run.report.warnings.concat().contains(words), "{:?}", run.report);
        assert_eq!(run.report.result["tolerance_met"], false);
        assert!(run.number("residual") < 1e-14 && run.number("corrected") == 0.0);
    }
}

#[test]
fn the_iteration_goes_on_until_the_true_residual_is_within_the_tolerance() {
    // The larger x0 is, the further rounding takes the running residual from the true one.
    for (size, kill) in [1.0, 1e10, 1e17, 1e100].into_iter().flat_map(|s| [(s, false), (s, true)]) {
        let mut options = options(3, Protocol::Abft, 1);
        options.kills.extend(kill.then(|| "1@7".parse().unwrap()));
        let run = from_guess(Sim::new(options), 1e-8, size).found_ones(1e-6);
        assert!(run.number("residual") <= 1e-8 && run.number("corrected") == 0.0, "{size}");
        assert_eq!(run.report.result["tolerance_met"], true);
        assert_eq!(run.report.warnings, [""; 0]);
    }
}

#[test]
fn a_matrix_so_near_singular_that_rounding_spoils_x_is_not_solved() {
    let files = Files::new();
    let path = files.symmetric(2, &[(0, 0, 1.1), (1, 0, 1.1 - 1e-12), (1, 1, 1.1)]);
    let run = Run::new(unprotected(2), || {
        let mut problem = Problem::new(Matrix::File(&path));
        problem.rhs = Some(Vector::Values(&|row| 0.3 + row as f64));
        problem
    });
    let result = run.failed(Status::Wrong, "nearly singular").report.result;
    assert_eq!((&result["converged"], &result["tolerance_met"]), (&false.into(), &false.into()));
}

#[test]
fn the_footprint_is_what_checkpoints_hold() {
    for protocol in [Protocol::Checkpoint, Protocol::Abft] {
        let (options, problem) = (options(2, protocol, 1), Problem::new(Matrix::Poisson(24)));
        let declared =
            (2 + options.checksum_ranks as u64) * problem.footprint(&options).unwrap().state;
        let stored =
            Run::poisson(Sim::new(options), 24).report.checkpoint_cost.unwrap().state_bytes;
        assert!(declared.abs_diff(stored) <= stored / 8, "{protocol}: {declared} for {stored}");
    }
}

/// 3 on the diagonal, and -1 seven places to either side, around a ring of 100; plus `bend`·x³.
struct Ring {
    bend: f64,
}

impl Operator for Ring {
    fn order(&self) -> usize {
        100
    }

    fn diagonal(&self, _: usize) -> f64 {
        3.0
    }

    fn halo(&self, rows: Range<usize>) -> Vec<usize> {
        rows.flat_map(|row| [(row + 7) % 100, (row + 93) % 100]).collect()
    }

    fn apply(&self, rows: Range<usize>, x: &Operand, y: &mut [f64]) {
        for ((row, y), own) in rows.zip(y).zip(x.own()) {
            *y = 3.0 * own - x.at((row + 7) % 100) - x.at((row + 93) % 100)
                + self.bend * own.powi(3);
        }
    }
}

fn ring_rhs(row: usize) -> f64 {
    (3 * row) as f64 - ((row + 7) % 100 + (row + 93) % 100) as f64
}

#[test]
fn an_operator_is_solved_through_a_kill_unless_it_is_not_linear() {
    let solve = |ring: Ring, preconditioner| {
        let mut options = options(4, Protocol::Abft, 1);
        options.kills = if ring.bend == 0.0 && preconditioner == Preconditioner::Jacobi {
            vec!["2@7".parse().unwrap()]
        } else {
            vec![]
        };
        Run::new(Sim::new(options), || {
            let mut problem = Problem::new(Matrix::Operator(&ring));
            (problem.rhs, problem.preconditioner) =
                (Some(Vector::Values(&ring_rhs)), preconditioner);
            problem
        })
    };
    let x = solve(Ring { bend: 0.0 }, Preconditioner::Jacobi).converged().x();
    assert!(x.len() == 100 && x.iter().enumerate().all(|(row, x)| (x - row as f64).abs() < 1e-4));
    solve(Ring { bend: 1e-5 }, Preconditioner::Jacobi).failed(Status::Wrong, "not linear");
    solve(Ring { bend: 0.0 }, Preconditioner::BlockCholesky)
        .failed(Status::BadInput, "needs a stored matrix");
}
