//! Starts the flushes of an origin: within a host by direct access, and else by message. Rust and C
//! reach it through the `messages` engine, and MPI and OpenSHMEM through `messaging::Window`.

use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rank::RankState;
use ftcore_proto::rma::{FlushRefusal, LockChange, Origin, RegionId};

use crate::driver::Driver;
use crate::runtime::Scheduler;

/// A rank whose flushes are all direct never waits, so it looks for packets after this many.
const FLUSHES_PER_POLL: u32 = 64;
/// Between two tries at a direct flush, so that a lock's holder gets at the guard.
const BACKOFF_SPINS: u32 = 16;

pub(crate) struct Flusher {
    rank: Rank,
    pub origin: Origin,
    /// Of the last flush: the targets that have refused it for now, and those that it went to by message.
    refused: Vec<Rank>,
    pub messaged: Vec<Rank>,
    flushes: u32,
}

impl Flusher {
    pub fn new(state: &RankState) -> Self {
        let origin = Origin::new(state.pool().clone(), state.plan().chunk);
        Self { rank: state.rank(), origin, refused: Vec::new(), messaged: Vec::new(), flushes: 0 }
    }

    /// Whether the last flush is in this rank's own queue, and waits for [`RankState::serve_own`].
    #[inline]
    pub fn has_own_flush(&self) -> bool {
        self.messaged.contains(&self.rank)
    }

    #[inline]
    fn is_poll_due(&mut self) -> bool {
        self.flushes = self.flushes.wrapping_add(1);
        self.flushes.is_multiple_of(FLUSHES_PER_POLL)
    }

    /// Completes the one word that [`Origin::has_word`] has for `target`. `Some` says whether the driver
    /// had work. With `None` it has to be flushed as any other access.
    #[inline(always)]
    pub fn complete_word(&mut self, driver: &mut Driver, target: Rank) -> Option<bool> {
        if !self.origin.flush_word(target, |word, out| driver.state.flush_word(target, word, out)) {
            return None;
        }
        let has_work = self.is_poll_due() || driver.state.has_output();
        if has_work {
            driver.progress();
        }
        Some(has_work)
    }

    /// Starts to complete the accesses to `targets`, which are in order, and to change their lock of a
    /// window.
    pub fn start(
        &mut self,
        (driver, scheduler): (&mut Driver, &dyn Scheduler),
        targets: &[Rank],
        lock: (RegionId, LockChange),
    ) -> Result<()> {
        self.refused.clear();
        self.messaged.clear();
        if self.is_poll_due() {
            driver.progress();
        }
        // This rank comes last, and no target is everybody's first.
        let (last, first) = targets.split_at(targets.partition_point(|&rank| rank <= self.rank));
        for &target in first.iter().chain(last) {
            if target == self.rank && !self.messaged.is_empty() {
                driver.flush();
            }
            driver.state.check()?;
            self.try_flush(&mut driver.state, target, lock, true)?;
        }
        if !self.refused.is_empty() {
            self.retry_refused(driver, lock, scheduler.direct_tries())?;
        }
        Ok(())
    }

    /// Applies the flush, sends it, or leaves it among the refused if it `may_wait`.
    #[inline]
    fn try_flush(
        &mut self,
        state: &mut RankState,
        target: Rank,
        lock: (RegionId, LockChange),
        may_wait: bool,
    ) -> Result<()> {
        match self
            .origin
            .flush_directly(target, lock, |flush| state.flush_directly(target, flush))?
        {
            Ok(()) => {}
            Err(FlushRefusal::NotYet) if may_wait => self.refused.push(target),
            Err(_) => self.send_flush(state, target, lock),
        }
        Ok(())
    }

    #[inline(never)]
    fn send_flush(&mut self, state: &mut RankState, target: Rank, lock: (RegionId, LockChange)) {
        let mut batch = self.origin.seal_for_flush(target);
        (batch.header_mut().window, batch.header_mut().lock) = (lock.0.0, lock.1.0);
        state.send_flush(target, batch);
        self.messaged.push(target);
    }

    /// A short wait costs less than a round trip of messages, which the target has to take part in.
    #[inline(never)]
    fn retry_refused(
        &mut self,
        driver: &mut Driver,
        lock: (RegionId, LockChange),
        tries: u32,
    ) -> Result<()> {
        for left in (0..tries.max(1)).rev() {
            if self.refused.is_empty() {
                break;
            }
            driver.progress();
            (0..BACKOFF_SPINS).for_each(|_| std::hint::spin_loop());
            for _ in 0..self.refused.len() {
                driver.state.check()?;
                let target = self.refused.remove(0);
                self.try_flush(&mut driver.state, target, lock, left > 0)?;
            }
        }
        Ok(())
    }
}
