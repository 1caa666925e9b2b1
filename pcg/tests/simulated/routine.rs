//! Solves within the caller's steps.

use ftcore::sim::Sim;
use ftcore::{Group, Job, Options, Phase, Result, Status, Step};
use pcg::{Csr, Error, MatrixFree, Preconditioner, Solver, Stop};

/// Each rank's rows. One has none.
const BOUNDS: [usize; 4] = [0, 9, 9, 30];
const ORDER: usize = 30;

fn rows(rank: ftcore::Rank) -> std::ops::Range<usize> {
    BOUNDS[rank.index()]..BOUNDS[rank.index() + 1]
}

/// `diagonal` on the diagonal, in two terms, and -1 to either side around a ring.
fn set_ring(step: &mut Step, solver: &Solver, diagonal: f64) -> Result<()> {
    let rows = rows(step.rank());
    let starts: Vec<_> = (0..=rows.len()).map(|row| 4 * row).collect();
    let columns = rows.clone().flat_map(|row| [(row + 1) % ORDER, row, (row + 29) % ORDER, row]);
    let values = [-1.0, 1.0, -1.0, diagonal - 1.0].repeat(rows.len());
    solver.set_matrix(step, &Csr::new(&starts, &columns.collect::<Vec<_>>(), &values))
}

fn apply_ring(step: &mut Step, diagonal: f64, v: &[f64], y: &mut [f64]) -> Result<()> {
    let v = step.all_gather(&Group::all(), v)?.concat();
    for (row, y) in rows(step.rank()).zip(y) {
        *y = diagonal * v[row] - v[(row + 1) % ORDER] - v[(row + 29) % ORDER];
    }
    Ok(())
}

/// Solves with a matrix that changes, in three ways, and multiplies back.
fn three_solvers(job: &mut Job) -> Result<()> {
    let jacobi = Solver::new(job, "jacobi", Preconditioner::Jacobi)?;
    let cholesky = Solver::new(job, "cholesky", Preconditioner::BlockCholesky)?;
    let free = MatrixFree::new(job, "free")?;
    let first: Vec<_> = rows(job.rank()).map(|row| (row as f64).sin()).collect();
    let u = job.array_from("u", &first)?;
    job.phases(3, |step| match step.phase() {
        Phase::Setup => set_ring(step, &cholesky, 3.0),
        Phase::Step(index) => {
            // 2.1 needs double precision, and the others do not.
            let (diagonal, stop) = ([2.5, 2.1, 4.0][index as usize], Stop::at(1e-12));
            let before = step.local(&u)?.to_vec();
            set_ring(step, &jacobi, diagonal)?;
            assert!(jacobi.solve(step, &u, &u, stop)?.tolerance_met);
            let mut x = vec![0.0; before.len()];
            cholesky.solve(step, &u, &mut x, stop)?;
            let apply = |step: &mut Step, v: &[f64], y: &mut [f64]| apply_ring(step, 5.0, v, y);
            free.solve(step, apply, &vec![5.0; x.len()], &x, &u, stop)?;

            let mut back = step.local(&u)?.to_vec();
            for diagonal in [5.0, 3.0, diagonal] {
                apply_ring(step, diagonal, &back.clone(), &mut back)?;
            }
            assert!(back.iter().zip(before).all(|(back, b)| (back - b).abs() < 1e-9));
            Ok(())
        }
        _ => Ok(()),
    })
}

#[test]
fn solvers_work_side_by_side_and_survive_a_kill_in_every_step() {
    Sim::new(Options::new(3)).check(three_solvers).unwrap();
}

#[test]
fn a_solve_that_fails_says_why_and_the_next_can_go_on() {
    let report = Sim::new(Options::new(3)).run(|job| {
        let solver = Solver::new(job, "ring", Preconditioner::None)?;
        let b: Vec<_> = rows(job.rank()).map(|row| row as f64).collect();
        job.steps(1, |step| {
            let (mut x, mut stop) = (vec![0.0; b.len()], Stop::at(1e-10));
            set_ring(step, &solver, 2.5)?;
            stop.max_iterations = Some(2);
            let Err(Error::NotConverged { outcome, .. }) = solver.solve(step, &b, &mut x, stop)
            else {
                panic!("two iterations were enough");
            };
            assert!(outcome.iterations == 2 && !outcome.tolerance_met);
            solver.solve(step, &b, &mut x, Stop::at(1e-10))?;
            set_ring(step, &solver, 1.0)?;
            Ok(solver.solve(step, &b, &mut x, Stop::at(1e-10)).map(drop)?)
        })
    });
    assert_eq!(report.status, Status::Wrong);
    assert!(report.error.unwrap().contains("not positive definite"));
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    let refusal = |matrix: Option<Csr>, b: &[f64]| {
        let report = Sim::new(Options::new(1)).run(|job| {
            let solver = Solver::new(job, "one", Preconditioner::Jacobi)?;
            job.steps(1, |step| {
                matrix.map_or(Ok(()), |matrix| solver.set_matrix(step, &matrix))?;
                Ok(solver.solve(step, b, &mut vec![0.0], Stop::at(0.0)).map(drop)?)
            })
        });
        report.error.unwrap()
    };
    let one = Csr::new(&[0, 1], &[0], &[2.0]);
    assert!(refusal(None, &[1.0]).contains("set_matrix first"));
    assert!(refusal(Some(Csr::new(&[0, 2], &[0], &[2.0])), &[1.0]).contains("row starts"));
    assert!(refusal(Some(Csr::new(&[0, 1], &[1], &[2.0])), &[1.0]).contains("column 1"));
    assert!(refusal(Some(one), &[1.0, 2.0]).contains("b has the shape [2]"));
    assert!(refusal(Some(one), &[f64::NAN]).contains("b is not finite"));
}
