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

    /// Applies every flush that may be applied now. True if there was any.
    #[inline]
    pub fn serve(&mut self) -> bool {
        if self.needs_guard() {
            self.show_position();
        }
        self.backlog.feed(&mut self.target, &self.out.pool);
        // A program on a layer may poll its windows, so they change only inside its calls.
        (self.target.has_flushes() || self.replay.is_some())
            && !self.messaging.is_between_calls
            && self.serve_waiting()
    }

    /// True if it applied any.
    pub(super) fn serve_waiting(&mut self) -> bool {
        let mut has_served = false;
        loop {
            self.backlog.feed(&mut self.target, &self.out.pool);
            self.pass_markers();
            if !self.may_serve() || self.guarded(Self::serve_next).flatten().is_none() {
                return has_served;
            }
            has_served = true;
        }
    }

    /// Whether taking the guard may let a flush be applied. To poll it in vain would slow down the very
    /// origin whose unlock is awaited.
    #[inline]
    pub(super) fn may_serve(&self) -> bool {
        self.target.has_flushes()
            && self.position.is_open
            && self.may_go_on()
            && (!self.knows_locks() || self.next_to_serve().is_some())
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
            _ => {
                self.logged_polls += u64::from(choice == Choice::REACHED);
                self.logs.record(step, self.position.local_accesses, choice, &mut self.out)
            }
        }
    }

    fn apply_flush(&mut self, origin: Rank) -> Result<()> {
        let mut replies = Vec::new();
        self.target.serve(origin, &mut self.regions, &self.out.pool, &mut replies)?;
        self.reply(replies);
        Ok(())
    }

    fn reply(&mut self, replies: Vec<(Rank, PacketBuilder)>) {
        for (origin, reply) in replies {
            self.send(origin, reply);
        }
    }

    /// Whether the next local access may be made: in a replay, once the flushes before it are applied.
    #[inline]
    pub(super) fn may_access(&mut self) -> bool {
        self.serve();
        self.may_go_on() && !self.awaits_flush()
    }

    /// Whether a replay has yet to apply a flush that the first run applied before this place.
    #[inline]
    pub(super) fn awaits_flush(&self) -> bool {
        matches!(self.due(), Some(Choice::Served(_)))
    }

    /// Does `work` under the guard, once the next local access may be made.
    #[inline]
    pub(super) fn in_order<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.may_access().then(|| self.guarded(work))?
    }

    /// Makes one local access, or returns `None` if it is too early.
    pub fn local_access<T>(
        &mut self,
        access: impl FnOnce(&mut Regions) -> Result<T>,
    ) -> Result<Option<T>> {
        let made = self.in_order(|rank| {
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
        if !self.has_made_due_choices() || self.knows_locks() && !can_serve(self) {
            return Ok(None);
        }
        let served = self.guarded(|rank| {
            can_serve(rank).then(|| {
                rank.count_own_access();
                rank.apply_flush(rank.rank())
            })
        });
        Ok(served.flatten().transpose()?.inspect(|()| _ = self.serve()))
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
        Ok(ended.transpose()?.inspect(|()| _ = self.serve()))
    }

    fn enter_next_epoch(&mut self, closing: bool, resize: Option<(RegionId, usize)>) -> Result<()> {
        self.drain_journals();
        self.pass_markers();
        self.take_rest();
        let mut replies = Vec::new();
        self.target.end_epoch(self.now(), &mut self.regions, &self.out.pool, &mut replies)?;
        self.reply(replies);
        if let Some((window, bytes)) = resize {
            self.close_gate();
            self.regions.get_mut(window)?.resize(bytes)?;
        }
        self.position.local_accesses += 1;
        self.position.epoch.0 = self.position.epoch.0.wrapping_add(1);
        self.position.is_open = !closing;
        Ok(())
    }
}
