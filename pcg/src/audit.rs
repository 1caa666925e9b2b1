//! The true residual b − A·x, which decides every ending. Silent corruption shows as a gap between it and the
//! running one, r.
//!
//! Rounding opens a gap too, of about ε·|A|·|x| an iteration. With D the diagonal of a positive definite A, no
//! entry of D^-½·A·D^-½ exceeds 1, so in the norm ‖D^-½·gap‖ that is a small multiple of ε·‖D^½·x‖ however
//! badly the rows are scaled. The alarm is set well above this, and does not depend on the tolerance.

use ftcore::{Group, Op, Result, Step};

use crate::state::{Cg, Ending, Progress};

/// The gap allowed for each rounding, in units of ε times the magnitude. It covers the sum along a row.
const MARGIN: f64 = 256.0;

/// Computing b − A·x and the first r rounds too.
const FIRST_ROUNDINGS: f64 = 16.0;

/// A residual within this many ε of the magnitude cannot be told from the errors of computing it.
const RESOLUTION: f64 = 4.0;

/// Where rounding alone leaves a larger residual, the matrix is too close to singular for x to be an answer.
const LARGEST_ROUNDING: f64 = 1e-6;

/// A restart gains up to 16 digits, unless rounding is all that is left.
const MOST_RESTARTS: u16 = 24;

/// What the solve has to do now.
pub(crate) enum Next {
    Iterate,
    /// Go back to a state from before the corruption.
    Undo,
    Stop,
}

impl Cg<'_> {
    /// Audits the state if the recurrence has ended or the caller `insists`. If the recurrence has ended
    /// short of a solution, it is restarted from the true residual. Collective.
    pub fn next(&self, step: &mut Step, insists: bool) -> Result<Next> {
        let ending = self.ending(step)?;
        if (ending.is_some() || insists) && !self.audit(step)? {
            return Ok(if step.local(&self.alarms)?.persistent() {
                Next::Stop
            } else {
                Next::Undo
            });
        }
        let Some(ending) = ending else { return Ok(Next::Iterate) };
        let progress = *step.local(&self.progress)?;
        let limit = self.stop.limit(step.local(&self.system)?.order);
        let may_go_on = progress.restarts < MOST_RESTARTS && progress.iteration < limit;
        if ending == Ending::Small && may_go_on && !self.is_solved(&progress) {
            self.restart(step, Progress { restarts: progress.restarts + 1, ..progress })?;
            return Ok(Next::Iterate);
        }
        Ok(Next::Stop)
    }

    /// Whether the last audit found a solution.
    pub fn is_solved(&self, progress: &Progress) -> bool {
        progress.residual <= self.stop.tolerance
            || progress.is_rounding > 0 && progress.residual <= LARGEST_ROUNDING
    }

    /// Computes the true residual, and says whether rounding explains its distance from r. Collective.
    fn audit(&self, step: &mut Step) -> Result<bool> {
        self.settle(step)?;
        self.multiply_x(step)?;
        let mut sums = [0.0, 0.0, self.magnitude_squared(step)?, 0.0];
        {
            let (b, product, r) =
                (step.local(&self.b)?, step.local(&self.z)?, step.local(&self.r)?);
            let inverse_diagonal = step.local(&self.inverse_diagonal)?;
            for (((b, product), r), inverse) in
                b.iter().zip(&*product).zip(&*r).zip(&*inverse_diagonal)
            {
                let (residual, gap) = (b - product, b - product - r);
                // A residual that is not zero must not underflow to it.
                let least = if residual == 0.0 { 0.0 } else { f64::MIN_POSITIVE };
                sums[0] += (residual * residual).clamp(least, f64::INFINITY);
                sums[1] += gap * inverse * gap;
                sums[3] += residual * inverse * residual;
            }
        }
        self.precondition(step)?;
        step.all_reduce(&Group::all(), &mut sums, Op::Sum)?;
        let [squares, gap, magnitude] = [sums[0], sums[1].sqrt(), sums[2].sqrt()];

        let ending = self.ending(step)?.is_some();
        let (mut progress, mut alarms) =
            (step.local_mut(&self.progress)?, step.local_mut(&self.alarms)?);
        progress.residual = self.relative(step, squares)?;
        progress.is_rounding = (sums[3].sqrt() <= RESOLUTION * f64::EPSILON * magnitude).into();
        progress.magnitude = progress.magnitude.max(magnitude);
        let allowed =
            MARGIN * f64::EPSILON * (FIRST_ROUNDINGS + progress.roundings) * progress.magnitude;
        let sound = gap <= allowed && allowed.is_finite();
        if !sound {
            (alarms.open, alarms.iteration) = (alarms.open + 1, progress.iteration);
        } else if alarms.open > 0 && (ending || progress.iteration >= alarms.iteration) {
            alarms.corrected += std::mem::take(&mut alarms.open);
        }
        Ok(sound)
    }
}
