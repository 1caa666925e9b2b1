//! Where the flushes of others fall among the calls of a program on a layer.
//!
//! Such a program loads and stores its windows with no borrow, so only its calls can place a flush, and
//! taking the guard in each call would cost too much. An *edge* is a place where the rank tells another
//! something, or hears from one with no determinant. The rank shows each edge of the first kind by a
//! plain store, and a direct flush is placed at the last of them unless the guard has a later place.
//! `README.md` has the argument.

use std::sync::atomic::Ordering::Release;

use super::RankState;
use crate::ids::Rank;
use crate::log::{Choice, EDGE};
use crate::packet::{Packet, PacketBuilder};

impl RankState {
    /// Counts on to the next edge. So a replay that has polled fewer times than the first run did is in
    /// step again from here on.
    #[inline(always)]
    pub(super) fn pass_edge(&mut self) {
        self.messaging.empty_polls = 0;
        if !self.messaging.is_plain {
            self.check_before_edge();
        }
        let last = self.position.local_accesses | (EDGE - 1);
        self.position.local_accesses = last.wrapping_add(1);
    }

    /// A replay has got to every determinant before the edge, or it has departed.
    #[inline(never)]
    fn check_before_edge(&mut self) {
        let (step, place) = (self.step(), self.position.local_accesses);
        if let Some(replay) = &mut self.replay
            && replay.has_choice_in(step, place + 1..=place | (EDGE - 1))
        {
            replay.depart(step, "it made fewer calls than before");
            self.check_replay();
        }
    }

    /// Whether so many calls have followed the last edge that their count could run into the next.
    #[inline(always)]
    pub(super) fn is_far_from_edge(&self) -> bool {
        self.position.local_accesses & (EDGE / 2) != 0
    }

    /// Passes an edge that only keeps the count of calls short. No peer checks that a replay passes it
    /// too, so a determinant does, if any flush can depend on it.
    pub(super) fn pass_silent_edge(&mut self) -> Option<()> {
        if self.regions.has_unborrowed_window() {
            self.in_order(|rank| rank.repeat_or_record_reading(Some(0), false))?;
        }
        self.pass_edge();
        Some(())
    }

    /// Lets origins know the last edge. This must come before anything of that edge can be seen.
    #[inline(always)]
    pub(super) fn show_edge(&self) {
        if let Some(keeper) = &self.direct.keeper {
            keeper.edge().store(self.position.local_accesses, Release);
        }
    }

    /// A program on a layer starts a flush to another rank. `may_be_polled` is false if MPI lets the
    /// target's program see the flush only after a later call, as it does in the epoch of a fence.
    #[inline(always)]
    pub fn begin_flush(&mut self, may_be_polled: bool) {
        self.direct.may_be_polled = may_be_polled;
        self.pass_edge();
    }

    /// The program gets results that it asked for in an earlier call. They may tell it of any flush
    /// that this rank has served since.
    #[inline]
    pub fn hear_results(&mut self) {
        self.pass_edge();
    }

    /// Counts an access to this rank's own windows, which is made under the guard.
    #[inline]
    pub(super) fn count_own_access(&mut self) {
        if self.plan.program.is_carried() {
            // What it found has no determinant of its own.
            self.messaging.has_polled = true;
            self.tick();
        } else {
            self.position.local_accesses += 1;
        }
    }

    /// Whether a replay has applied and taken all that the first run did before this place.
    #[inline]
    pub(super) fn has_made_due_choices(&mut self) -> bool {
        self.may_access() && (self.replay.is_none() || !self.awaits_take())
    }

    fn awaits_take(&self) -> bool {
        matches!(self.due(), Some(Choice::Took(_)))
    }

    /// Ends a wait whose length timing has decided, once a replay has taken what the first run took in it.
    pub fn end_wait(&mut self) -> Option<()> {
        self.has_made_due_choices().then(|| self.tick())
    }

    /// Lets the program's side of a call use its windows, with no origin in them. `None` if that has to
    /// wait, or if `see` finds nothing. Only a look that finds something counts.
    #[inline]
    pub fn look<T>(&mut self, see: impl FnOnce() -> Option<T>) -> Option<T> {
        self.access_own(|_| see())
    }

    #[inline]
    pub(super) fn access_own<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if !self.has_made_due_choices() {
            return None;
        }
        self.guarded(|rank| {
            let outcome = work(rank)?;
            rank.count_own_access();
            Some(outcome)
        })?
    }

    /// Sends a flush that could not be applied directly.
    pub fn send_flush(&mut self, target: Rank, batch: PacketBuilder) {
        if target != self.rank() {
            if self.plan.program.is_carried() {
                self.show_edge();
            }
            self.apply_for_direct_access(target);
        }
        self.send(target, batch);
    }

    /// The next reply to this rank's batches.
    pub fn take_reply(&mut self, from: Rank) -> Option<Packet> {
        self.mailbox.reply(from).or_else(|| self.backlog.reply(from, &self.out.pool))
    }
}
