//! Where in its calls a program with no marks stops for a checkpoint.

use std::ptr::NonNull;

use ftcore_proto::rank::RankState;

use super::endpoint::Endpoint;
use super::stopper::{Stopper, Stops};
use crate::runtime::Awaited;

/// A rank that holds an exclusive lock goes on for up to so many calls, since others may be waiting for it.
const CALLS_UNDER_LOCK: u32 = 1024;
/// A rank that is let on makes so many calls before it stops as one begins, and twice as many each time.
const FIRST_RESPITE: u32 = 8;

impl Endpoint {
    /// Lets calls stop from now on, or with `None` no more.
    pub fn stop_with(&self, stopper: Option<&'static dyn Stopper>) {
        self.stops.stopper.set(stopper.map(NonNull::from));
    }

    /// The same while `work` runs.
    pub fn with_stops<T>(&self, stopper: &dyn Stopper, work: impl FnOnce() -> T) -> T {
        struct Ending<'e>(&'e Endpoint);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.stop_with(None);
            }
        }
        let _ending = Ending(self);
        // SAFETY: it is forgotten before it ends.
        self.stop_with(Some(unsafe {
            std::mem::transmute::<&dyn Stopper, &'static dyn Stopper>(stopper)
        }));
        work()
    }

    /// No call stops while `work` runs.
    pub fn without_stops<T>(&self, work: impl FnOnce() -> T) -> T {
        self.stops.loans.update(|loans| loans + 1);
        let value = work();
        self.stops.loans.update(|loans| loans - 1);
        value
    }

    /// Has the job take a checkpoint as soon as it can. It needs no call around it.
    pub fn wish_for_checkpoint(&self) {
        self.driver().state.wish_for_checkpoint();
    }

    /// Makes a call in which the job takes a checkpoint if it can, and which ends once that counts.
    pub fn checkpoint_in(&self, call: &'static str) {
        self.wish_for_checkpoint();
        let _call = self.call(call);
        self.serve(Awaited::Supervisor, |state| Ok(state.is_committed().then_some(())));
    }

    /// For the beginning of a call.
    pub(super) fn stop_at_entry(&self) {
        let (is_due, Stops { passed, respite, exclusive_locks, .. }) =
            (self.driver().state.is_stop_due(), &self.stops);
        if !is_due {
            if !self.wants_stop(&mut self.driver().state) {
                return;
            }
            let most = if exclusive_locks.get() > 0 { CALLS_UNDER_LOCK } else { 0 };
            if passed.replace(passed.get().saturating_add(1)) < respite.get().max(most) {
                return;
            }
        }
        self.stop();
    }

    /// For a wait that has found nothing.
    #[inline(always)]
    pub(super) fn wants_stop(&self, state: &mut RankState) -> bool {
        state.may_want_stop()
            && self.stops.stopper.get().is_some()
            && self.stops.loans.get() == 0
            && state.wants_stop()
    }

    /// Stops, unless there can be no image. The driver is not locked.
    #[cold]
    pub(super) fn stop(&self) {
        let Some(stopper) = self.stops.stopper.get() else {
            self.abandon_recovery("the replay cannot stop where the first run did".into());
        };
        // SAFETY: it lasts for as long as it is set.
        let stopper = unsafe { stopper.as_ref() };
        let is_due = self.driver().state.is_stop_due();
        if !is_due && !stopper.can_stop() {
            return;
        }
        self.until(RankState::stop);
        let (could_block, want) = (self.may_block.take(), self.want.get());
        let respite = &self.stops.respite;
        respite.set(if stopper.stop() {
            0
        } else {
            respite.get().saturating_mul(2).max(FIRST_RESPITE)
        });
        self.stops.passed.set(0);
        self.may_block.set(could_block);
        self.want.set(want);
        self.driver().state.name_call(self.call.get());
        self.driver().state.leave_stop();
    }
}
