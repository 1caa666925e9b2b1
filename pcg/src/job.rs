//! One solve as a whole job, an iteration a step.

use std::ops::Range;

use ftcore::{Group, Job, Phase, Rank, Result, Step};

use crate::arrays::{require_finite, store};
use crate::audit::Next;
use crate::iteration::Fence;
use crate::problem::{Matrix, Problem, Vector};
use crate::snapshots::Snapshots;
use crate::state::{Cg, Product};
use crate::{input, partition, poisson, repair, report};

/// One rank's part of the answer. The job's report has the rest: `iterations`, `converged`, `residual`,
/// `tolerance_met` and `corrected`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Solution {
    /// This rank's rows. A checksum rank has none.
    pub rows: Range<usize>,
    /// x in those rows.
    pub x: Vec<f64>,
}

/// Runs the job's loop, an iteration a step, until ‖b − A·x‖/‖b‖ is within the tolerance.
///
/// A breakdown or the iteration limit ends the job as not verified, with the reason, after the output files
/// have been written. To solve within your own steps, use a [`Solver`](crate::Solver).
pub fn solve(job: &mut Job, problem: &Problem) -> Result<Solution> {
    problem.check_settings()?;
    let mut cg = Cg::declare(job, "", problem.preconditioner)?;
    (cg.stop, cg.keeps_history) = (problem.stop(), problem.history.is_some());
    if let Matrix::Operator(operator) = problem.matrix {
        cg.product = Product::Operator(operator);
    }
    let snapshots = Snapshots::declare(job)?;
    let (snapshots, mut solution) = (snapshots.as_ref(), Solution::default());
    // Undoing a corruption takes further steps, so the solver counts its iterations itself.
    job.phases(u64::MAX, |step| match step.phase() {
        Phase::Setup => set_up(step, &cg, snapshots, problem),
        Phase::Step(_) => advance(step, &cg, snapshots),
        Phase::Repair => repair::repair(step, &cg, snapshots),
        Phase::Finish => {
            solution = Solution { rows: cg.rows(step)?, x: report::finish(step, &cg, problem)? };
            Ok(())
        }
    })?;
    Ok(solution)
}

fn set_up(
    step: &mut Step,
    cg: &Cg,
    snapshots: Option<&Snapshots>,
    problem: &Problem,
) -> Result<()> {
    let bounds = share_rows(step, problem)?;
    store(step, &cg.bounds, &bounds)?;
    let (order, rows) = (bounds[step.ranks()], cg.rows(step)?);
    match problem.matrix {
        Matrix::Poisson(edge) => cg.set_rows(step, &poisson::rows(edge, rows.clone())),
        Matrix::File(path) => cg.set_rows(step, &input::rows(path, rows.clone())?),
        Matrix::Operator(operator) => cg.set_operator(step, operator),
    }?;
    cg.allocate(step)?;

    let load = |vector, member| match vector {
        Vector::Values(value) => Ok(rows.clone().map(value).collect()),
        Vector::File(path) => input::vector(path, member, order, rows.clone()),
    };
    let (b, name) = match problem.rhs {
        Some(rhs) => (load(rhs, input::RHS)?, "b"),
        None => {
            step.local_mut(&cg.x)?.fill(1.0);
            cg.multiply(step, &cg.x)?;
            (step.local(&cg.z)?.to_vec(), "b = A·1")
        }
    };
    let guess = problem.guess.map_or(Ok(Vec::new()), |guess| load(guess, input::GUESS))?;
    require_finite(&b, name, rows.start)?;
    require_finite(&guess, "x0", rows.start)?;
    cg.set_vectors(step, b, guess)?;

    cg.start(step)?;
    if let Some(snapshots) = snapshots {
        snapshots.make_room(step, &bounds)?;
        step.checkpoint();
    }
    Ok(())
}

fn share_rows(step: &mut Step, problem: &Problem) -> Result<Vec<usize>> {
    let ranks = step.ranks();
    let mut bounds = vec![0; ranks + 1];
    if step.rank().index() == 0 {
        problem.check_outputs()?;
        bounds = match problem.matrix {
            Matrix::Poisson(edge) => {
                partition::balance(edge.pow(3), ranks, |row| poisson::nonzeros_before(edge, row))
            }
            Matrix::File(path) => input::balance(path, ranks)?,
            Matrix::Operator(operator) => {
                partition::balance(operator.order(), ranks, |row| row as u64)
            }
        };
    }
    step.broadcast(&Group::all(), Rank::new(0), &mut bounds)?;
    Ok(bounds)
}

fn advance(step: &mut Step, cg: &Cg, snapshots: Option<&Snapshots>) -> Result<()> {
    step.start_timer();
    let iteration = step.local(&cg.progress)?.iteration;
    let saving = snapshots.filter(|_| step.checkpoint_due() && iteration > 0);
    // Nothing is saved that has not passed the audit.
    match cg.next(step, saving.is_some())? {
        Next::Iterate => {
            saving.map_or(Ok(()), |snapshots| snapshots.take(step, cg))?;
            cg.iterate(step, Fence::Close)
        }
        Next::Undo => undo_corruption(step, cg, snapshots),
        Next::Stop => {
            step.stop();
            Ok(())
        }
    }
}

/// Returns to the last snapshot, or to the start if there is none or it did not help.
fn undo_corruption(step: &mut Step, cg: &Cg, snapshots: Option<&Snapshots>) -> Result<()> {
    if let Some(snapshots) = snapshots {
        let is_first = step.local(&cg.alarms)?.open == 1;
        match snapshots.newest(step)? {
            Some(slot) if is_first => return snapshots.restore(step, cg, slot),
            _ => snapshots.forget(step)?,
        }
    }
    cg.start(step)
}
