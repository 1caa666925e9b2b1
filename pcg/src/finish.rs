//! The last step: the files, the report and the verdict.

use std::fmt::Write;
use std::path::Path;

use ftcore::{Error, Group, Op, Rank, Result, Step};

use crate::solver::{Ending, Solver};
use crate::{Matrix, Solution, partition};

/// The elements of x that travel to the writer at a time.
const PIECE: usize = 1 << 18;

/// Rounding excuses a true residual up to this, or ten times the tolerance. Beyond both, x is no answer.
const EXCUSABLE: f64 = 1e-4;

impl Solver<'_> {
    pub fn finish(&self, step: &mut Step) -> Result<Solution> {
        step.stop_timer();
        let (rows, unit) = (self.rows(step)?, step.local(&self.system)?.unit);
        let x: Vec<f64> = step.local(&self.x)?[..rows.len()].iter().map(|x| x * unit).collect();
        if !x.is_empty() {
            step.digest(rows.start as u64, &x);
        }
        let mut overflows = [u64::from(x.iter().any(|x| !x.is_finite()))];
        step.all_reduce(&Group::all(), &mut overflows, Op::Max)?;
        let finite = overflows == [0];
        if let Some(path) = self.problem.out.filter(|_| finite) {
            self.write_x(step, path, &x)?;
        }
        if step.rank().index() == 0 {
            if let Some(path) = self.problem.history {
                self.write_history(step, path)?;
            }
            self.report(step, finite)?;
        }
        Ok(Solution { rows, x })
    }

    fn report(&self, step: &Step, finite: bool) -> Result<()> {
        let (system, progress) = (*step.local(&self.system)?, *step.local(&self.progress)?);
        let alarms = *step.local(&self.alarms)?;
        let (iteration, residual, tolerance) =
            (progress.iteration, progress.residual, self.problem.tolerance);
        let overflow = || {
            format!(
                "breakdown after {iteration} iterations: the numbers overflowed; scale the matrix, b and x0"
            )
        };
        let failure = match self.ending(step)? {
            Some(Ending::Diagonal) => Some(format!(
                "breakdown: the diagonal entry of row {} is not positive, so the matrix is not positive definite",
                system.bad_row
            )),
            Some(Ending::Curvature) if progress.curvature <= 0.0 => Some(format!(
                "breakdown after {iteration} iterations: pᵀAp ≤ 0, so the matrix is not positive definite"
            )),
            Some(Ending::Curvature) => Some(overflow()),
            _ if !finite => Some(overflow()),
            _ if alarms.persistent() => Some(format!(
                "the true and the running residual disagreed {} times in a row, last at iteration {iteration}: \
                 the matrix is singular or not linear, or the memory is faulty",
                alarms.open
            )),
            Some(Ending::Converged) if residual <= EXCUSABLE.max(10.0 * tolerance) => None,
            Some(Ending::Converged) => Some(format!(
                "not converged: rounding left the true residual at {residual:.3e}; \
                 the matrix is nearly singular, or x0 is far too large"
            )),
            Some(Ending::Limit) | None => Some(format!(
                "not converged at the iteration limit of {iteration}: the residual is {residual:.3e}, \
                 the tolerance {tolerance:e}; raise --max-iterations"
            )),
        };
        if failure.is_none() && residual > tolerance {
            step.warn(format!(
                "rounding keeps the true residual at {residual:.3e}, above the tolerance {tolerance:e} \
                 that the running residual has reached"
            ));
        }
        if alarms.corrected > 0 {
            step.warn(format!(
                "silent corruption was noticed at iteration {} and undone",
                alarms.iteration
            ));
        }
        step.result("iterations", iteration);
        step.result("converged", failure.is_none());
        step.result("residual", residual);
        step.result("corrected", alarms.corrected);
        step.result("rows", system.order);
        if !matches!(self.problem.matrix, Matrix::Operator(_)) {
            step.result("nonzeros", system.nonzeros);
        }
        step.work(iteration as f64, "iterations/s");
        step.verify(failure.is_none(), failure.unwrap_or_default());
        Ok(())
    }

    /// Streams x through rank 0.
    fn write_x(&self, step: &mut Step, path: &Path, x: &[f64]) -> Result<()> {
        let (root, bounds) = (Rank::new(0), step.local(&self.bounds)?.to_vec());
        if step.rank() != root {
            let pair = Group::new([root, step.rank()]);
            return x.chunks(PIECE).try_for_each(|piece| step.gather(&pair, root, piece).map(drop));
        }
        let mut writer =
            mtx::Writer::create(path, bounds[step.ranks()], 1).map_err(Error::program)?;
        writer.write(x).map_err(Error::program)?;
        for rank in 1..step.ranks() {
            let pair = Group::new([root, Rank::new(rank)]);
            for _ in partition::rows_of(&bounds, rank).step_by(PIECE) {
                writer.write(&step.gather::<f64>(&pair, root, &[])?[1]).map_err(Error::program)?;
            }
        }
        writer.finish().map_err(Error::program)
    }

    fn write_history(&self, step: &Step, path: &Path) -> Result<()> {
        let iterations = step.local(&self.progress)?.iteration as usize;
        let mut text = String::from("iteration,residual\n");
        for (iteration, residual) in
            step.local(&self.history)?.iter().take(iterations + 1).enumerate()
        {
            writeln!(text, "{iteration},{residual:e}").map_err(Error::program)?;
        }
        let mut file = mtx::NewFile::create(path).map_err(Error::program)?;
        file.write(text.as_bytes()).and_then(|()| file.finish()).map_err(Error::program)
    }
}
