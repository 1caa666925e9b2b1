//! The solver's protected state, and its loop.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use ftcore::{Array, Error, Group, Job, Phase, Rank, Result, Step, Value};

use crate::audit::Alarms;
use crate::cholesky::Cholesky;
use crate::halo::Halo;
use crate::kernels::Kernels;
use crate::sliced::Sliced;
use crate::snapshots::Snapshots;
use crate::{Problem, partition};

/// One rank's part of the answer. The job's report has the rest: `iterations`, `converged`, `residual` and
/// `corrected`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Solution {
    /// This rank's rows. A checksum rank has none.
    pub rows: Range<usize>,
    /// x in those rows.
    pub x: Vec<f64>,
}

/// Runs the job's loop, an iteration a step, until ‖r‖/‖b‖ is within the tolerance.
///
/// A breakdown or the iteration limit ends the job as not verified, with the reason, after the output files
/// have been written.
pub fn solve(job: &mut Job, problem: &Problem) -> Result<Solution> {
    problem.check_settings()?;
    let solver = Solver::declare(job, problem)?;
    let mut solution = Solution::default();
    // Undoing a corruption takes further steps, so the solver counts its iterations itself.
    job.phases(u64::MAX, |step| match step.phase() {
        Phase::Setup => solver.set_up(step),
        Phase::Step(_) => solver.step(step),
        Phase::Repair => solver.repair(step),
        Phase::Finish => solver.finish(step).map(|part| solution = part),
    })?;
    Ok(solution)
}

/// What the set-up found. The same on every rank, and constant.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct System {
    pub order: usize,
    pub nonzeros: u64,
    /// The power of two that b, and so x, is held in units of, lest their squares overflow or vanish.
    pub unit: f64,
    pub b_norm: f64,
    /// The first row, from 1, whose diagonal entry is not positive; or 0.
    pub bad_row: u64,
}

/// The scalars of the recurrence. All but `alpha` and `curvature` are the same on every rank.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Progress {
    pub iteration: u64,
    /// x lacks `alpha`·p, which the next pass over p adds.
    pub alpha: f64,
    /// The next direction is z + `beta`·p.
    pub beta: f64,
    /// r·z.
    pub rho: f64,
    /// ‖r‖/‖b‖.
    pub running: f64,
    /// ‖b − A·x‖/‖b‖ at the last audit.
    pub residual: f64,
    /// 1 once `curvature`, p·A·p, was not positive.
    pub broken: u64,
    pub curvature: f64,
    /// The largest size of x and b seen, and how many rounding errors of that size x and r have taken.
    pub magnitude: f64,
    pub roundings: f64,
}

/// Why the iteration ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Converged,
    Diagonal,
    Curvature,
    Limit,
}

/// Checksum ranks run the same code, on vectors of no rows.
pub(crate) struct Solver<'a> {
    pub problem: &'a Problem<'a>,
    pub kernels: Kernels,
    pub computing: Group,
    pub everyone: usize,

    pub system: Value<System>,
    /// The first row of each compute rank, then the order.
    pub bounds: Array<usize>,
    pub matrix: Sliced,
    pub factors: Cholesky,
    pub halo: Halo,
    pub inverse_diagonal: Array<f64>,
    pub b: Array<f64>,
    /// The first x, or nothing for 0.
    pub guess: Array<f64>,

    pub progress: Value<Progress>,
    pub alarms: Value<Alarms>,
    /// This and `p` end in room for the halo. Between steps, p's halo is already the next direction's.
    pub x: Array<f64>,
    pub p: Array<f64>,
    pub r: Array<f64>,
    /// The preconditioned residual between steps, and products with A within them.
    pub z: Array<f64>,
    /// `Progress::running` of each iteration, if it is wanted. Every rank has it, so that any may be lost.
    pub history: Array<f64>,
    /// Under `abft` only.
    pub snapshots: Option<Snapshots>,
}

impl<'a> Solver<'a> {
    fn declare(job: &mut Job, problem: &'a Problem<'a>) -> Result<Self> {
        Ok(Self {
            problem,
            kernels: Kernels { threaded: job.threads() > 1 },
            computing: Group::new((0..job.ranks()).map(Rank::new)),
            everyone: job.ranks() + job.checksum_ranks(),
            system: job.value("system", System::zeroed())?,
            bounds: job.array("bounds", 0)?,
            matrix: Sliced::declare(job)?,
            factors: Cholesky::declare(job)?,
            halo: Halo::declare(job)?,
            inverse_diagonal: job.array("inverse diagonal", 0)?,
            b: job.array("b", 0)?,
            guess: job.array("x0", 0)?,
            progress: job.value("progress", Progress::zeroed())?,
            alarms: job.value("alarms", Alarms::zeroed())?,
            x: job.array("x", 0)?,
            p: job.array("p", 0)?,
            r: job.array("r", 0)?,
            z: job.array("z", 0)?,
            history: job.array("history", 0)?,
            snapshots: Snapshots::declare(job)?,
        })
    }

    fn step(&self, step: &mut Step) -> Result<()> {
        step.start_timer();
        let ending = self.ending(step)?.is_some();
        let iteration = step.local(&self.progress)?.iteration;
        let saving = self.snapshots.as_ref().filter(|_| step.checkpoint_due() && iteration > 0);
        // Nothing is saved, and no ending believed, that has not passed the audit.
        if ending || saving.is_some() {
            if !self.audit(step)? {
                return self.undo_corruption(step);
            }
            if ending {
                step.stop();
                return Ok(());
            }
        }
        if let Some(snapshots) = saving {
            snapshots.take(step, self)?;
        }
        self.iterate(step)
    }

    pub fn ending(&self, step: &Step) -> Result<Option<Ending>> {
        let (system, progress) = (step.local(&self.system)?, step.local(&self.progress)?);
        let limit = self
            .problem
            .max_iterations
            .unwrap_or((system.order as u64).saturating_mul(10).max(1000));
        let endings = [
            (system.bad_row > 0, Ending::Diagonal),
            (progress.broken > 0, Ending::Curvature),
            (progress.running <= self.problem.tolerance, Ending::Converged),
            (progress.iteration >= limit, Ending::Limit),
        ];
        Ok(endings.into_iter().find_map(|(reached, ending)| reached.then_some(ending)))
    }

    pub fn rows(&self, step: &Step) -> Result<Range<usize>> {
        Ok(partition::rows_of(&step.local(&self.bounds)?, step.rank().index()))
    }
}

/// Makes `array` a copy of `values`.
pub(crate) fn store<T: Pod>(step: &mut Step, array: &Array<T>, values: &[T]) -> Result<()> {
    step.resize_array(array, values.len())?;
    step.local_mut(array)?.copy_from_slice(values);
    Ok(())
}

/// An index within one rank's part of the matrix.
pub(crate) fn narrow(index: usize) -> Result<u32> {
    index
        .try_into()
        .map_err(|_| Error::input("a rank's part of the matrix is too large: use more ranks"))
}
