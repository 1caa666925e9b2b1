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
    fn now(&self) -> (StepId, Epoch) {
        (self.step(), self.position.epoch)
    }

    /// The choice that a replay has to make again before the next local access.
    fn due(&self) -> Option<Choice> {
        self.replay.as_ref()?.due(self.step(), self.position.local_accesses)
    }

    /// Applies every flush that may be applied now.
    pub fn serve(&mut self) {
        while self.target.has_flushes() && self.position.is_open && self.check().is_ok() {
            let (own, now) = (self.rank(), self.now());
            let origin = match self.due() {
                Some(Choice::Served(origin))
                    if self.target.can_serve(origin, now, &self.regions) =>
                {
                    origin
                }
                _ if self.is_catching_up() => return,
                _ => match self.target.next_to_serve(own, now, &self.regions) {
                    Some(origin) => origin,
                    None => return,
                },
            };
            self.choose(Choice::Served(origin));
            match self.apply_flush(origin) {
                // It may only mean that the replay has departed from the first run.
                Err(error) if self.is_catching_up() => {
                    self.abandon_rung(format!("the replay failed: {error}"));
                }
                outcome => self.keep_error(outcome),
            }
        }
    }

    /// Records a choice as a determinant, or ticks it off in a replay.
    fn choose(&mut self, choice: Choice) {
        let (step, due) = (self.step(), self.due());
        match (&mut self.replay, due) {
            (Some(replay), Some(due)) => {
                assert_eq!(choice, due, "a replay makes only the choices of the first run");
                replay.made(self.logs.next_key(step));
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
    fn may_access(&mut self) -> bool {
        self.serve();
        self.check().is_ok() && !matches!(self.due(), Some(Choice::Served(_)))
    }

    /// Makes one local access, or returns `None` if it is too early.
    pub fn local_access<T>(
        &mut self,
        access: impl FnOnce(&mut Regions) -> Result<T>,
    ) -> Result<Option<T>> {
        if !self.may_access() {
            return Ok(None);
        }
        self.position.local_accesses += 1;
        access(&mut self.regions).map(Some)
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
        self.choose(Choice::Read(value));
        self.position.local_accesses += 1;
        Some(value)
    }

    /// Applies this rank's flush to itself, once its lock is free. Program order fixes when.
    pub fn serve_own(&mut self) -> Result<Option<()>> {
        if !self.may_access() || !self.target.can_serve(self.rank(), self.now(), &self.regions) {
            return Ok(None);
        }
        self.position.local_accesses += 1;
        self.apply_flush(self.rank())?;
        self.serve();
        Ok(Some(()))
    }

    /// Ends a gsync: once all its `batches` are here, applies them and enters the next epoch,
    /// with a window resized if the gsync is for that.
    pub fn end_epoch(
        &mut self,
        batches: u32,
        closing: bool,
        resize: Option<(RegionId, usize)>,
    ) -> Result<Option<()>> {
        if !self.may_access() || self.target.waiting(self.now()) < batches {
            return Ok(None);
        }
        let mut replies = Vec::new();
        self.target.end_epoch(self.now(), &mut self.regions, &self.out.pool, &mut replies)?;
        self.reply(replies);
        if let Some((window, bytes)) = resize {
            self.regions.get_mut(window)?.resize(bytes)?;
        }
        self.position.local_accesses += 1;
        self.position.epoch.0 = self.position.epoch.0.wrapping_add(1);
        self.position.is_open = !closing;
        self.serve();
        Ok(Some(()))
    }
}
