//! Silent corruption: noticed as a gap between the true residual b − A·x and the running one, r.
//!
//! Rounding opens a gap too, of about ε·|A|·|x| an iteration. With D the diagonal of a positive definite A, no
//! entry of D^-½·A·D^-½ exceeds 1, so in the norm ‖D^-½·gap‖ that is a small multiple of ε·‖D^½·x‖ however
//! badly the rows are scaled. The alarm is set well above this, and does not depend on the tolerance.

use bytemuck::{Pod, Zeroable};
use ftcore::{Group, Op, Result, Step};

use crate::solver::Solver;

/// The gap allowed for each rounding, in units of ε times the magnitude. It covers the sum along a row.
const MARGIN: f64 = 256.0;

/// Computing b − A·x and the first r rounds too.
const FIRST_ROUNDINGS: f64 = 16.0;

/// A gap that comes back this often in a row is no passing fault.
const STRIKES: u64 = 4;

/// The same on every rank. Unlike the recurrence, it never goes back.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Alarms {
    /// The alarms after which the iteration got as far again and passed.
    pub corrected: u64,
    /// The alarms since then, and the iteration of the last.
    pub open: u64,
    pub iteration: u64,
}

impl Alarms {
    pub fn persistent(&self) -> bool {
        self.open >= STRIKES
    }
}

impl Solver<'_> {
    /// Computes the true residual, and says whether rounding explains its distance from r. Collective.
    pub fn audit(&self, step: &mut Step) -> Result<bool> {
        self.settle(step)?;
        self.multiply_x(step)?;
        let mut sums = [0.0, 0.0, self.magnitude_squared(step)?];
        {
            let (b, product, r) =
                (step.local(&self.b)?, step.local(&self.z)?, step.local(&self.r)?);
            let inverse_diagonal = step.local(&self.inverse_diagonal)?;
            for (((b, product), r), inverse) in
                b.iter().zip(&*product).zip(&*r).zip(&*inverse_diagonal)
            {
                let (residual, gap) = (b - product, b - product - r);
                sums[0] += residual * residual;
                sums[1] += gap * inverse * gap;
            }
        }
        self.precondition(step)?;
        step.all_reduce(&Group::all(), &mut sums, Op::Sum)?;
        let [squares, gap, magnitude] = [sums[0], sums[1].sqrt(), sums[2].sqrt()];

        let ending = self.ending(step)?.is_some();
        let (mut progress, mut alarms) =
            (step.local_mut(&self.progress)?, step.local_mut(&self.alarms)?);
        progress.residual = self.relative(step, squares)?;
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

    /// After an alarm: returns to the last snapshot, or to the start if there is none or it did not help.
    pub fn undo_corruption(&self, step: &mut Step) -> Result<()> {
        let alarms = *step.local(&self.alarms)?;
        if alarms.persistent() {
            step.stop();
            return Ok(());
        }
        if let Some(snapshots) = &self.snapshots {
            match snapshots.newest(step)? {
                Some(slot) if alarms.open == 1 => return snapshots.restore(step, self, slot),
                _ => snapshots.forget(step)?,
            }
        }
        self.start(step)
    }

    /// This rank's part of ‖D^½·x‖² + ‖D^-½·b‖².
    pub fn magnitude_squared(&self, step: &Step) -> Result<f64> {
        let (x, b, inverse) =
            (step.local(&self.x)?, step.local(&self.b)?, step.local(&self.inverse_diagonal)?);
        let rows = x.iter().zip(&*b).zip(&*inverse);
        Ok(rows.map(|((x, b), inverse)| x / inverse * x + b * inverse * b).sum())
    }
}
