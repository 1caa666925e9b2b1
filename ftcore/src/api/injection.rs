//! Where injected faults strike. A victim waits at the moment named, still serving, until the
//! supervisor has it killed together with the others.

use ftcore_os::biased_lock::OwnerGuard;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::StepId;
use ftcore_proto::settings::{Corruption, Kill, Moment};

use super::job::Job;
use super::step::Step;
use crate::driver::Driver;
use crate::runtime::Awaited;

impl Job {
    pub(super) fn check_faults_can_fire(&self, count: u64) -> Result<()> {
        let settings = &self.plan.settings;
        let kills =
            settings.kills.iter().filter_map(|k| Some((k.moment.step()?, format!("--kill {k}"))));
        let flips =
            settings.corruptions.iter().map(|flip| (flip.step, format!("--corrupt {flip}")));
        match kills.chain(flips).find(|(step, _)| *step >= count) {
            Some((_, flag)) => Err(Error::input(format!(
                "{flag} would never fire: the job has {count} steps, counted from 0"
            ))),
            None => Ok(()),
        }
    }

    /// The kill that this rank sets off in a step.
    pub(super) fn kill_in(&self, step: StepId) -> Option<Kill> {
        let middle = Moment::within(step).filter(|_| !self.plan.settings.kills.is_empty())?;
        let state = &self.runtime.lock().state;
        state.find_kill(|moment| {
            moment == middle
                || Some(moment) == step.index().map(Moment::Replay) && state.is_replacement()
        })
    }

    /// If a kill is due in the checkpoint just begun, sends one packet of it and waits.
    pub(super) fn await_kill_in_checkpoint(
        &self,
        mut driver: OwnerGuard<Driver>,
        boundary: StepId,
    ) -> Result<()> {
        let is_now = |moment| matches!(moment, Moment::Checkpoint(from) if StepId::numbered(from) <= boundary);
        let Some(kill) = driver.state.find_kill(is_now) else { return Ok(()) };
        driver.state.park_in_checkpoint(&kill);
        driver.flush();
        drop(driver);
        self.runtime
            .wait(Awaited::Supervisor, |state| Ok((!state.is_parked_in_checkpoint()).then_some(())))
    }
}

impl Step<'_> {
    /// Called before each wait for peers, once what it waits on has been sent.
    pub(super) fn before_waiting(&mut self, closing: bool) -> Result<()> {
        self.waits += 1;
        let middle = self.job.loop_state().last_waits / 2;
        // Of several victims, one that waited further in could need another that has stopped.
        let is_now = |kill: &mut Kill| closing || self.waits >= middle || kill.ranks().len() > 1;
        let Some(kill) = self.kill.take_if(is_now) else { return Ok(()) };
        // So that the checkpoint from which the job recovers does not depend on timing.
        self.job.await_commit()?;
        self.job.runtime.wait(Awaited::Supervisor, |state| Ok(state.park(&kill).then_some(())))
    }

    /// Flips a high bit of the largest element of `data`, if `--corrupt` names this rank and step.
    /// It does so once a job. Returns whether it did.
    pub fn inject_corruption(&self, data: &mut [f64]) -> bool {
        let named = self.id.index().map(|_| Corruption { rank: self.rank(), step: self.index() });
        let Some(named) = named.filter(|c| self.job.plan.settings.corruptions.contains(c)) else {
            return false;
        };
        let mut driver = self.job.runtime.lock();
        let largest = data.iter_mut().max_by(|a, b| a.abs().total_cmp(&b.abs()));
        let Some(value) = largest.filter(|_| driver.state.take_corruption(named)) else {
            return false;
        };
        // Bit 54 scales by 16 or 1/16, and bit 62 turns 0 into 2.
        *value = f64::from_bits(value.to_bits() ^ 1 << if *value == 0.0 { 62 } else { 54 });
        driver.flush();
        true
    }
}
