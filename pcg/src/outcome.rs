//! What a solve has achieved, by its true residual.

use ftcore::{Group, Op, Result, Step};

use crate::state::{Cg, Ending};

/// How a solve ended. It is the same on all ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The iterations that it took.
    pub iterations: u64,
    /// ‖b − A·x‖/‖b‖, computed afresh from the x that it returns.
    pub residual: f64,
    /// Whether that is within the tolerance. A solve succeeds without this only where the tolerance is
    /// below the rounding errors of the residual itself, and the residual is at most 1e-6.
    pub tolerance_met: bool,
    /// How often silent corruption was noticed and undone.
    pub corrected: u64,
}

/// The end of a solve.
pub(crate) struct Ended {
    /// This rank's rows.
    pub x: Vec<f64>,
    /// Whether x is finite on all ranks.
    pub is_finite: bool,
    pub outcome: Outcome,
    /// Why x is no solution.
    pub failure: Option<String>,
}

impl Cg<'_> {
    /// After the audit that ended the solve. Collective.
    pub fn conclude(&self, step: &mut Step) -> Result<Ended> {
        let (rows, unit) = (self.rows(step)?, step.local(&self.system)?.unit);
        let x: Vec<f64> = step.local(&self.x)?[..rows.len()].iter().map(|x| x * unit).collect();
        let mut overflows = [u64::from(x.iter().any(|x| !x.is_finite()))];
        step.all_reduce(&Group::all(), &mut overflows, Op::Max)?;
        let (is_finite, progress) = (overflows == [0], *step.local(&self.progress)?);
        let outcome = Outcome {
            iterations: progress.iteration,
            residual: progress.residual,
            tolerance_met: is_finite && progress.residual <= self.stop.tolerance,
            corrected: step.local(&self.alarms)?.corrected,
        };
        Ok(Ended { x, is_finite, outcome, failure: self.failure(step, is_finite)? })
    }

    fn failure(&self, step: &Step, is_finite: bool) -> Result<Option<String>> {
        let (system, progress) = (*step.local(&self.system)?, *step.local(&self.progress)?);
        let alarms = *step.local(&self.alarms)?;
        let (iteration, residual, tolerance) =
            (progress.iteration, progress.residual, self.stop.tolerance);
        let out_of_range = |how: &str| {
            Some(format!(
                "breakdown after {iteration} iterations: the numbers {how}; scale the matrix, b and x0"
            ))
        };
        Ok(match self.ending(step)? {
            Some(Ending::Diagonal) => Some(format!(
                "breakdown: the diagonal entry of row {} is not positive, so the matrix is not positive definite",
                system.bad_row
            )),
            Some(Ending::Curvature) if progress.rho < f64::MIN_POSITIVE => {
                out_of_range("underflowed")
            }
            Some(Ending::Curvature) if progress.curvature <= 0.0 => Some(format!(
                "breakdown after {iteration} iterations: pᵀAp ≤ 0, so the matrix is not positive definite"
            )),
            Some(Ending::Curvature) => out_of_range("overflowed"),
            _ if !is_finite => out_of_range("overflowed"),
            _ if alarms.persistent() => Some(format!(
                "the true and the running residual disagreed {} times in a row, last at iteration {iteration}: \
                 the matrix is singular or not linear, or the memory is faulty",
                alarms.open
            )),
            Some(Ending::Small) if self.is_solved(&progress) => None,
            Some(Ending::Small) if iteration < self.stop.limit(system.order) => Some(format!(
                "not converged: rounding keeps the true residual at {residual:.3e}, above the tolerance \
                 {tolerance:e}; the matrix is nearly singular"
            )),
            _ => Some(format!(
                "not converged at the iteration limit of {iteration}: the residual is {residual:.3e}, \
                 the tolerance {tolerance:e}; raise --max-iterations"
            )),
        })
    }
}
