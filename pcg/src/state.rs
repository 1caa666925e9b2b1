//! The protected state of a solve.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use ftcore::{Array, Group, Job, Rank, Result, Step, Value};

use crate::cholesky::Cholesky;
use crate::halo::Halo;
use crate::kernels::Threads;
use crate::operator::Operator;
use crate::partition;
use crate::settings::{Preconditioner, Stop};
use crate::sliced::Sliced;

/// Below this, the squares that make the running residual are about to underflow.
pub(crate) const SMALLEST_RESIDUAL: f64 = 1e-150;

/// A gap that comes back this often in a row is no passing fault.
const MOST_ALARMS: u64 = 4;

/// What the set-up found. The same on every rank, and constant during a solve.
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
    pub broken: u32,
    /// How often r has been replaced by the true residual.
    pub restarts: u16,
    /// 1 if `residual` is no more than the rounding errors of computing it.
    pub is_rounding: u16,
    pub curvature: f64,
    /// The largest size of x and b seen, and how many rounding errors of that size x and r have taken.
    pub magnitude: f64,
    pub roundings: f64,
}

/// The alarms of corruption. The same on every rank. Unlike the recurrence, it never goes back.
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
        self.open >= MOST_ALARMS
    }
}

/// Why the recurrence ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// The running residual is within the tolerance, or has underflowed. The true one decides.
    Small,
    Diagonal,
    Curvature,
    Limit,
}

/// Sets its last argument to this rank's rows of A times the vector whose rows are given.
pub(crate) type Apply<'a> = &'a dyn Fn(&mut Step, &[f64], &mut [f64]) -> Result<()>;

/// How A is applied.
#[derive(Clone, Copy)]
pub(crate) enum Product<'a> {
    Stored,
    /// Row by row, with a halo that the solver fetches.
    Operator(&'a dyn Operator),
    /// By the caller, who communicates.
    Closure(Apply<'a>),
}

/// The conjugate gradient method on one rank. Checksum ranks run the same code, on vectors of no rows.
#[derive(Clone)]
pub(crate) struct Cg<'a> {
    pub product: Product<'a>,
    pub preconditioner: Preconditioner,
    pub stop: Stop,
    pub keeps_history: bool,
    pub threads: Threads,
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
    /// This and `p` end in room for the halo. Between iterations, p's halo is already the next direction's.
    pub x: Array<f64>,
    pub p: Array<f64>,
    pub r: Array<f64>,
    /// The preconditioned residual between iterations, and products with A within them.
    pub z: Array<f64>,
    /// `Progress::running` of each iteration, if it is kept. Every rank has it, so that any may be lost.
    pub history: Array<f64>,
}

impl Cg<'_> {
    /// Declares the state of a stored matrix with no rows yet, under names that begin with `prefix`.
    /// Checkpoints record the names and their order.
    pub fn declare(job: &mut Job, prefix: &str, preconditioner: Preconditioner) -> Result<Self> {
        let named = |name: &str| format!("{prefix}{name}");
        Ok(Self {
            product: Product::Stored,
            preconditioner,
            stop: Stop::at(0.0),
            keeps_history: false,
            threads: Threads::new(job.threads()),
            computing: Group::new((0..job.ranks()).map(Rank::new)),
            everyone: job.ranks() + job.checksum_ranks(),
            system: job.value(&named("system"), System::zeroed())?,
            bounds: job.array(&named("bounds"), 0)?,
            matrix: Sliced::declare(job, prefix)?,
            factors: Cholesky::declare(job, prefix)?,
            halo: Halo::declare(job, prefix)?,
            inverse_diagonal: job.array(&named("inverse diagonal"), 0)?,
            b: job.array(&named("b"), 0)?,
            guess: job.array(&named("x0"), 0)?,
            progress: job.value(&named("progress"), Progress::zeroed())?,
            alarms: job.value(&named("alarms"), Alarms::zeroed())?,
            x: job.array(&named("x"), 0)?,
            p: job.array(&named("p"), 0)?,
            r: job.array(&named("r"), 0)?,
            z: job.array(&named("z"), 0)?,
            history: job.array(&named("history"), 0)?,
        })
    }

    pub fn ending(&self, step: &Step) -> Result<Option<Ending>> {
        let (system, progress) = (step.local(&self.system)?, step.local(&self.progress)?);
        // With a large diagonal, r·z and p·A·p underflow long before r·r does.
        let has_underflowed = progress.running < SMALLEST_RESIDUAL
            || progress.running < f64::EPSILON
                && (progress.broken > 0 || progress.rho < f64::MIN_POSITIVE);
        let endings = [
            (system.bad_row > 0, Ending::Diagonal),
            (has_underflowed, Ending::Small),
            (progress.broken > 0, Ending::Curvature),
            (progress.running <= self.stop.tolerance, Ending::Small),
            (progress.iteration >= self.stop.limit(system.order), Ending::Limit),
        ];
        Ok(endings.into_iter().find_map(|(reached, ending)| reached.then_some(ending)))
    }

    pub fn rows(&self, step: &Step) -> Result<Range<usize>> {
        Ok(partition::rows_of(&step.local(&self.bounds)?, step.rank().index()))
    }
}
