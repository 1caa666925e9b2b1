//! When runs are applied, relative to the program's own looks at its windows.
//!
//! Each look (a borrow, an access to the own rank, a gsync, a reading) is a *tick*. A determinant
//! says after which tick a run was applied, and a replay applies it before the next.

use super::Node;
use crate::Result;
use crate::ids::{Epoch, Rank, StepId};
use crate::log::Choice;
use crate::rma::RegionId;
use crate::transport::Draft;

impl Node {
    fn now(&self) -> (StepId, Epoch) {
        (self.step(), self.position.epoch)
    }

    fn due(&self) -> Option<Choice> {
        self.replay.as_ref()?.due(self.step(), self.position.tick)
    }

    /// Applies every run that may be applied now.
    pub fn serve(&mut self) {
        while self.target.has_runs() && self.position.open && self.check().is_ok() {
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
            let outcome = self.apply_run(origin);
            self.absorb(outcome);
        }
    }

    /// Records a choice, or ticks it off in a replay.
    fn choose(&mut self, choice: Choice) {
        let (step, replayed) = (self.step(), self.due().is_some());
        match &mut self.replay {
            Some(replay) if replayed => replay.made(self.logs.next_key(step)),
            _ => self.logs.record(step, self.position.tick, choice, &mut self.out),
        }
    }

    fn apply_run(&mut self, origin: Rank) -> Result<()> {
        let mut replies = Vec::new();
        self.target.serve(origin, &mut self.regions, &self.out.pool, &mut replies)?;
        self.reply(replies);
        Ok(())
    }

    fn reply(&mut self, replies: Vec<(Rank, Draft)>) {
        replies.into_iter().for_each(|(origin, reply)| self.send(origin, reply));
    }

    /// Whether the program may look now: in a replay, once the runs before this tick are applied.
    fn may_look(&mut self) -> bool {
        self.serve();
        self.check().is_ok() && !matches!(self.due(), Some(Choice::Served(_)))
    }

    /// Takes one tick for a look at the regions, or returns `None` if it is too early.
    pub fn look<T>(&mut self, look: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if !self.may_look() {
            return Ok(None);
        }
        self.position.tick += 1;
        look(self).map(Some)
    }

    /// Logs a reading of a clock or a random source, or replays it.
    pub fn read(&mut self, fresh: u64) -> Option<u64> {
        if !self.may_look() {
            return None;
        }
        let value = match self.due() {
            Some(Choice::Read(logged)) => logged,
            _ if self.is_catching_up() => {
                self.give_up(
                    "the replay read a clock or a random number that is not logged".into(),
                );
                return None;
            }
            _ => fresh,
        };
        self.choose(Choice::Read(value));
        self.position.tick += 1;
        Some(value)
    }

    /// Applies this rank's own run, once its lock is free. Program order fixes when.
    pub fn serve_own(&mut self) -> Result<Option<()>> {
        if !self.may_look() || !self.target.can_serve(self.rank(), self.now(), &self.regions) {
            return Ok(None);
        }
        self.position.tick += 1;
        self.apply_run(self.rank())?;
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
        if !self.may_look() || self.target.waiting(self.now()) < batches {
            return Ok(None);
        }
        let mut replies = Vec::new();
        self.target.end_epoch(self.now(), &mut self.regions, &self.out.pool, &mut replies)?;
        self.reply(replies);
        if let Some((window, bytes)) = resize {
            self.regions.get_mut(window)?.resize(bytes)?;
        }
        self.position.tick += 1;
        self.position.epoch.0 = self.position.epoch.0.wrapping_add(1);
        self.position.open = !closing;
        self.serve();
        Ok(Some(()))
    }
}
