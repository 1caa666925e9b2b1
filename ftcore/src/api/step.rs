//! One step of one rank.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use bytemuck::Pod;
use ftcore_proto::checkpoint::CheckpointDecision;
use ftcore_proto::control::StepOutput;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::rma::RegionId;
use ftcore_proto::settings::Kill;

use super::handle::{Array, Protected, Window};
use super::job::Job;
use super::local::{Local, LocalMut};
use crate::runtime::Awaited;

/// The window of a post or a start, or `None` for all windows.
pub(super) type Scope = Option<RegionId>;

/// The groups of the posts, or of the starts, that are open.
pub(super) type OpenEpochs = BTreeMap<Scope, Vec<Rank>>;

/// What a step is for. There will be no other phases, so a `match` needs no wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Before step 0: reading input, and set-up that communicates.
    Setup,
    /// The step with this number.
    Step(u64),
    /// After the last: verifying, and writing results to a temporary file that is then renamed.
    /// Each file needs one writer, since a replacement repeats its own part alone.
    Finish,
    /// Under [`Protocol::Abft`](crate::Protocol::Abft), after a failure: rebuilding the
    /// [`lost`](Step::lost) ranks' state.
    Repair,
}

/// The only way to communicate. It ends in a gsync, with no lock held.
///
/// Calls that can wait for a peer take `&mut self`, so no borrow lasts across one:
///
/// ```compile_fail,E0502
/// # fn f(step: &mut ftcore::Step, cells: ftcore::Window<f64>) -> ftcore::Result<()> {
/// let borrowed = step.local(&cells)?;
/// step.gsync()?;
/// println!("{}", borrowed[0]);
/// # Ok(()) }
/// ```
pub struct Step<'job> {
    pub(crate) job: &'job mut Job,
    pub(crate) id: StepId,
    /// `None` unless this is an iteration of a free loop, many of which share an `id`.
    pub(super) iteration: Option<u64>,
    /// The step that follows, as far as is known.
    pub(super) next: Option<StepId>,
    /// The decision that came with the closing gsync, once that is over.
    pub(crate) closed: Option<CheckpointDecision>,
    pub(super) locks: Vec<(RegionId, Rank)>,
    /// The groups of each open `start` and each open `post`.
    pub(super) started: OpenEpochs,
    pub(super) posted: OpenEpochs,
    pub(super) outputs: RefCell<Vec<StepOutput>>,
    pub(super) lost: Vec<Rank>,
    /// How often the state has gone back since the step before.
    pub(crate) restores: u32,
    /// The calls that could wait so far, and the kill that is to come at one of them.
    pub(super) waits: u64,
    pub(super) kill: Option<Kill>,
}

impl<'job> Step<'job> {
    pub(super) fn new(job: &'job mut Job, id: StepId, next: Option<StepId>) -> Self {
        let (locks, closed, started, posted, outputs, lost) = Default::default();
        let (iteration, restores, waits, kill) = Default::default();
        Self {
            job,
            id,
            iteration,
            next,
            closed,
            locks,
            started,
            posted,
            outputs,
            lost,
            restores,
            waits,
            kill,
        }
    }

    /// What this step is for.
    pub fn phase(&self) -> Phase {
        match (self.id, self.iteration.or(self.id.index())) {
            (_, Some(index)) => Phase::Step(index),
            (StepId::SETUP, _) => Phase::Setup,
            (StepId::REPAIR, _) => Phase::Repair,
            _ => Phase::Finish,
        }
    }

    /// The step's number, or 0 in a phase that has none.
    pub fn index(&self) -> u64 {
        self.iteration.or(self.id.index()).unwrap_or(0)
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.job.rank()
    }

    /// The number of compute ranks.
    pub fn ranks(&self) -> usize {
        self.job.ranks()
    }

    /// The threads that this step may compute with. That is [`Job::threads`], or more in a replay,
    /// while the other ranks sleep. Use it only where no result and no call depends on the number.
    pub fn threads(&self) -> usize {
        let (own, state) = (self.job.threads(), &self.job.runtime.lock().state);
        if !state.is_catching_up() {
            return own;
        }
        let replaying = state.failed_ranks().len().max(1);
        let idle = self.job.runtime.scheduler.cores().min(own * self.job.plan.app_ranks());
        own.max(idle / replaying)
    }

    /// Borrows this rank's data, by the rules of a `RefCell`.
    pub fn local<P: Protected>(&self, handle: &P) -> Result<Local<'_, P::Data>> {
        Local::new(&self.job.runtime, handle, true)
    }

    /// Borrows this rank's data mutably, by the rules of a `RefCell`.
    pub fn local_mut<P: Protected>(&self, handle: &P) -> Result<LocalMut<'_, P::Data>> {
        LocalMut::new(&self.job.runtime, handle, true)
    }

    /// Completes all accesses as [`gsync`](Self::gsync) does, and gives this rank's part of the
    /// window `len` elements. Those that fit are kept, and new ones are zero. All ranks call it.
    pub fn resize<T: Pod>(&mut self, window: &Window<T>, len: usize) -> Result<()> {
        self.gsync_and_resize(window.id, len.saturating_mul(size_of::<T>()))
    }

    /// Gives an array `len` elements. Those that fit are kept, and new ones are zero.
    pub fn resize_array<T: Pod>(&mut self, array: &Array<T>, len: usize) -> Result<()> {
        let bytes = len.saturating_mul(size_of::<T>());
        self.job.runtime.call(|state| state.resize_region(array.id, bytes))?
    }

    /// Makes this the last numbered step. All ranks call it, in the same step. In a free loop each
    /// rank calls it when it has done.
    pub fn stop(&mut self) {
        if let Some(free) = self.job.loop_state().free.as_mut().filter(|_| self.iteration.is_some())
        {
            free.position.has_stopped = true;
        } else if self.id != StepId::FINISH {
            self.next = Some(StepId::FINISH);
        }
    }

    /// The time since the Unix epoch. It is logged, so a replay reads the same.
    pub fn now(&self) -> Result<Duration> {
        let now = self.job.runtime.lock().now();
        self.logged("now", now.as_nanos() as u64).map(Duration::from_nanos)
    }

    /// A random number. It is logged, so a replay draws the same.
    pub fn random(&self) -> Result<u64> {
        self.logged("random", self.job.runtime.scheduler.random())
    }

    fn logged(&self, call: &'static str, fresh: u64) -> Result<u64> {
        self.check_open(call)?;
        self.job.runtime.wait(Awaited::Peers(call), |state| Ok(state.read(fresh)))
    }

    /// Whether this step is a replay, or has been interrupted. An error in it may then be the
    /// recovery's doing, and only [`end`](Self::end) can tell.
    pub fn is_recovering(&self) -> bool {
        let state = &self.job.runtime.lock().state;
        state.pending_resume().is_some() || state.is_catching_up()
    }

    pub(super) fn check_open(&self, call: &str) -> Result<()> {
        match self.closed {
            None => Ok(()),
            Some(_) => Err(Error::program(format!("{call} is called after the step was closed"))),
        }
    }

    pub(super) fn check_peer(&self, call: &str, rank: Rank) -> Result<()> {
        if !self.job.plan.is_app_rank(rank) {
            let last = self.job.plan.app_ranks() - 1;
            return Err(Error::program(format!(
                "{call} names rank {rank}, but the last is {last}"
            )));
        }
        self.check_open(call)
    }
}
