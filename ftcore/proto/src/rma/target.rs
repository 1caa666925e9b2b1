//! The target's side: batches wait here until they may be applied.
//!
//! An origin's batches up to one that flushes are a *flush*. It is applied in one move, as soon as
//! it is in this rank's epoch and no borrow or lock is in its way, so the order of flushes is a
//! determinant. Batches that no flush follows are applied inside the gsync, in the order of their
//! origins, and need none.

use std::collections::{BTreeMap, VecDeque};

use super::apply::{apply, avoids_loans};
use super::lock::{LockChange, Locks};
use super::region::{RegionId, Regions};
use crate::error::Result;
use crate::ids::{Epoch, Rank, StepId};
use crate::memory::Pool;
use crate::packet::{Header, Packet, PacketBuilder};

type Time = (StepId, Epoch);

fn time_of(header: &Header) -> Time {
    (header.step, header.epoch)
}

#[derive(Default)]
pub struct Target {
    queues: BTreeMap<Rank, VecDeque<Packet>>,
    /// Each origin that has whole flushes here, in turn, with the number of them.
    flushes: VecDeque<(Rank, usize)>,
    waiting: BTreeMap<Time, u32>,
    pub(crate) locks: Locks,
}

impl Target {
    pub fn enqueue(&mut self, batch: Packet) {
        let header = batch.header();
        if header.last != 0 {
            match self.flushes.iter_mut().rfind(|(origin, _)| *origin == header.from) {
                Some((_, flushes)) => *flushes += 1,
                None => self.flushes.push_back((header.from, 1)),
            }
        }
        *self.waiting.entry(time_of(header)).or_default() += 1;
        self.queues.entry(header.from).or_default().push_back(batch);
    }

    pub fn has_flushes(&self) -> bool {
        !self.flushes.is_empty()
    }

    pub fn has_flush_from(&self, origin: Rank) -> bool {
        self.flushes.iter().any(|&(rank, _)| rank == origin)
    }

    /// Whether the next flush from `origin` is here, and may be applied now.
    pub fn can_serve(&self, origin: Rank, now: Time, regions: &Regions) -> bool {
        let mut windows = 0;
        let queue = self.queues.get(&origin).into_iter().flatten();
        let mut headers = queue.map(Packet::header).take_while(|header| time_of(header) == now);
        let Some(last) = headers.find(|header| {
            windows |= header.tag;
            header.last != 0
        }) else {
            return false;
        };
        let is_single = |batch: &&Packet| batch.header().last != 0;
        let single = || self.front(origin).filter(is_single);
        self.locks.allow(RegionId(last.window), LockChange(last.lock))
            && (windows & regions.borrowed() == 0
                || single().is_some_and(|batch| avoids_loans(batch, regions)))
    }

    /// The origin, other than `own`, of the oldest flush that may be applied now. It takes no lock
    /// that `own` has asked for earlier and could have, or that request might wait for ever.
    pub fn next_to_serve(&self, own: Rank, now: Time, regions: &Regions) -> Option<Rank> {
        let mut reserved = None;
        for &(rank, _) in &self.flushes {
            if !self.can_serve(rank, now, regions) {
                continue;
            } else if rank == own {
                reserved = self.requested_lock(own);
            } else if reserved.is_none() || self.requested_lock(rank) != reserved {
                return Some(rank);
            }
        }
        None
    }

    /// The window whose lock the next flush from `origin` asks for.
    fn requested_lock(&self, origin: Rank) -> Option<RegionId> {
        let last = self.queues.get(&origin)?.iter().map(Packet::header).find(|it| it.last != 0)?;
        LockChange(last.lock).is_request().then_some(RegionId(last.window))
    }

    /// Applies the flush that `can_serve` allowed.
    pub fn serve(
        &mut self,
        origin: Rank,
        regions: &mut Regions,
        pool: &Pool,
        replies: &mut Vec<(Rank, PacketBuilder)>,
    ) -> Result<()> {
        let position = self.flushes.iter().position(|&(rank, _)| rank == origin);
        if let Some((_, flushes @ 2..)) =
            position.and_then(|position| self.flushes.remove(position))
        {
            self.flushes.push_back((origin, flushes - 1));
        }
        while let Some(batch) = self.queues.get_mut(&origin).and_then(VecDeque::pop_front) {
            let header = batch.header();
            self.waiting.entry(time_of(header)).and_modify(|count| *count -= 1);
            replies.extend(self.apply(&batch, regions, pool)?.map(|reply| (origin, reply)));
            if header.last != 0 {
                break;
            }
        }
        Ok(())
    }

    /// Applies a batch and its change to a lock, and returns its reply if it needs one.
    pub fn apply(
        &mut self,
        batch: &Packet,
        regions: &mut Regions,
        pool: &Pool,
    ) -> Result<Option<PacketBuilder>> {
        let (reply, header) = (apply(batch, regions, pool)?, batch.header());
        self.locks.change(RegionId(header.window), LockChange(header.lock));
        Ok(reply)
    }

    /// The next batch from `origin`.
    pub fn front(&self, origin: Rank) -> Option<&Packet> {
        self.queues.get(&origin)?.front()
    }

    /// How many batches of this epoch are here and not yet applied.
    pub fn waiting(&self, now: Time) -> u32 {
        self.waiting.get(&now).copied().unwrap_or(0)
    }

    /// Applies all of them, in the order of their origins.
    pub fn end_epoch(
        &mut self,
        now: Time,
        regions: &mut Regions,
        pool: &Pool,
        replies: &mut Vec<(Rank, PacketBuilder)>,
    ) -> Result<()> {
        if self.waiting.remove(&now).unwrap_or(0) == 0 {
            return Ok(());
        }
        for (&origin, queue) in &mut self.queues {
            while let Some(batch) = queue.front().filter(|batch| time_of(batch.header()) == now) {
                replies.extend(apply(batch, regions, pool)?.map(|reply| (origin, reply)));
                queue.pop_front();
            }
        }
        Ok(())
    }
}
