//! When flushes are applied, relative to the program's own use of its windows.
//!
//! A borrow, an access to the own rank, a gsync and a reading of the clock are each a *local
//! access*, and are counted. A determinant says after which of them a flush was applied, and a
//! replay applies it before the next.

use super::RankState;
use crate::error::Result;
use crate::ids::{Epoch, Rank, StepId};
use crate::log::Choice;
use crate::packet::PacketBuilder;
use crate::rma::{RegionId, Regions};

impl RankState {
    pub(super) fn now(&self) -> (StepId, Epoch) {
        (self.step(), self.position.epoch)
    }

    /// The choice that a replay has to make again before the next local access.
    #[inline]
    pub(super) fn due(&self) -> Option<Choice> {
        self.replay.as_ref()?.due(self.step(), self.position.local_accesses)
    }

    /// Applies every flush that may be applied now.
    #[inline]
    pub fn serve(&mut self) {
        if self.is_guard_awaited() {
            self.show_position();
        }
        self.backlog.feed(&mut self.target, &self.out.pool);
        if self.target.has_flushes() {
            self.serve_waiting();
        }
    }

    fn serve_waiting(&mut self) {
        while self.target.has_flushes() && self.position.is_open && self.check().is_ok() {
            // Polling the guard would slow down the very origin whose unlock is awaited.
            let is_in_vain = self.knows_locks() && self.next_to_serve().is_none();
            if is_in_vain || self.guarded(Self::serve_next).flatten().is_none() {
                return;
            }
            self.backlog.feed(&mut self.target, &self.out.pool);
        }
    }

    fn next_to_serve(&self) -> Option<Rank> {
        let (own, now) = (self.rank(), self.now());
        match self.due() {
            Some(Choice::Served(origin)) if self.target.can_serve(origin, now, &self.regions) => {
                Some(origin)
            }
            _ if self.is_catching_up() => None,
            _ => self.target.next_to_serve(own, now, &self.regions),
        }
    }

    fn serve_next(&mut self) -> Option<()> {
        let (origin, is_fresh) = (self.next_to_serve()?, !self.is_catching_up());
        self.choose(Choice::Served(origin));
        if is_fresh {
            self.consider_admitting(origin);
        }
        match self.apply_flush(origin) {
            // It may only mean that the replay has departed from the first run.
            Err(error) if self.is_catching_up() => {
                self.abandon_rung(format!("the replay failed: {error}"));
            }
            outcome => self.keep_error(outcome),
        }
        Some(())
    }

    /// Records a choice as a determinant, or ticks it off in a replay.
    pub(super) fn choose(&mut self, choice: Choice) {
        assert!(self.is_guarded(), "determinants are numbered under the guard");
        let (step, due) = (self.step(), self.due());
        match (&mut self.replay, due) {
            (Some(replay), Some(due)) => {
                assert_eq!(choice, due, "a replay makes only the choices of the first run");
                replay.made(self.logs.repeat(step, self.position.local_accesses, choice));
            }
            _ => self.logs.record(step, self.position.local_accesses, choice, &mut self.out),
        }
    }

    fn apply_flush(&mut self, origin: Rank) -> Result<()> {
        let mut replies = Vec::new();
        self.target.serve(origin, &mut self.regions, &self.out.pool, &mut replies)?;
        self.reply(replies);
        Ok(())
    }

    fn reply(&mut self, replies: Vec<(Rank, PacketBuilder)>) {
        replies.into_iter().for_each(|(origin, reply)| self.send(origin, reply));
    }

    /// Whether the next local access may be made: in a replay, once the flushes before it are applied.
    #[inline]
    pub(super) fn may_access(&mut self) -> bool {
        self.serve();
        self.may_go_on() && !self.awaits_flush()
    }

    #[inline]
    pub(super) fn awaits_flush(&self) -> bool {
        matches!(self.due(), Some(Choice::Served(_)))
    }

    /// Makes one local access, or returns `None` if it is too early.
    pub fn local_access<T>(
        &mut self,
        access: impl FnOnce(&mut Regions) -> Result<T>,
    ) -> Result<Option<T>> {
        if !self.may_access() {
            return Ok(None);
        }
        let made = self.guarded(|rank| {
            rank.position.local_accesses += 1;
            let outcome = access(&mut rank.regions);
            rank.show_borrows();
            outcome
        });
        made.transpose()
    }

    /// Logs a reading of a clock or a random source, or replays it.
    pub fn read(&mut self, fresh: u64) -> Option<u64> {
        if !self.may_access() {
            return None;
        }
        let value = match self.due() {
            Some(Choice::Read(logged)) => logged,
            _ if self.is_catching_up() => {
                self.abandon_rung(
                    "the replay read a clock or a random number that is not logged".into(),
                );
                return None;
            }
            _ => fresh,
        };
        self.guarded(|rank| {
            rank.choose(Choice::Read(value));
            rank.position.local_accesses += 1;
            value
        })
    }

    /// Applies this rank's flush to itself, once its lock is free. Program order fixes when.
    pub fn serve_own(&mut self) -> Result<Option<()>> {
        let can_serve = |rank: &Self| rank.target.can_serve(rank.rank(), rank.now(), &rank.regions);
        if !self.may_access() || self.knows_locks() && !can_serve(self) {
            return Ok(None);
        }
        let served = self.guarded(|rank| {
            can_serve(rank).then(|| {
                rank.position.local_accesses += 1;
                rank.apply_flush(rank.rank())
            })
        });
        Ok(served.flatten().transpose()?.inspect(|()| self.serve()))
    }

    /// Ends a gsync: once all its `batches` and packets of messages are here, applies them and enters the next epoch,
    /// with a window resized if the gsync is for that.
    pub fn end_epoch(
        &mut self,
        batches: u32,
        closing: bool,
        resize: Option<(RegionId, usize)>,
    ) -> Result<Option<()>> {
        if !self.may_access() {
            return Ok(None);
        }
        let messages = self.messaging.inbox.arrived(self.now());
        if self.target.waiting(self.now()).wrapping_add(messages) != batches {
            return Ok(None);
        }
        let ended = self.guarded(|rank| rank.enter_next_epoch(closing, resize));
        Ok(ended.transpose()?.inspect(|()| self.serve()))
    }

    fn enter_next_epoch(&mut self, closing: bool, resize: Option<(RegionId, usize)>) -> Result<()> {
        self.drain_journals();
        self.pass_markers();
        self.take_rest()?;
        let mut replies = Vec::new();
        self.target.end_epoch(self.now(), &mut self.regions, &self.out.pool, &mut replies)?;
        self.reply(replies);
        if let Some((window, bytes)) = resize {
            self.close_gate_for_resize();
            self.regions.get_mut(window)?.resize(bytes)?;
        }
        self.position.local_accesses += 1;
        self.position.epoch.0 = self.position.epoch.0.wrapping_add(1);
        self.position.is_open = !closing;
        Ok(())
    }
}
