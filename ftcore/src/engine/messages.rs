//! The `messages` engine: accesses travel in batches, which their target applies. Within a host,
//! an origin applies a flush itself if it can.

use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rank::RankState;
use ftcore_proto::rma::{Access, At, Claim, LockChange, Origin, Refusal, RegionId, WordAccess};

use super::data_path::{DataPath, Operands};
use crate::driver::Driver;
use crate::runtime::{Awaited, Runtime};

/// A rank whose flushes are all direct never waits, so it looks for packets after this many.
const FLUSHES_PER_POLL: u32 = 64;
/// Between two tries at a direct flush, so that a lock's holder gets at the guard.
const BACKOFF_SPINS: u32 = 16;

pub(crate) struct MessagesEngine {
    rank: Rank,
    origin: Origin,
    /// Of the flush in progress: the targets that have refused it for now, and those that it went to
    /// by message.
    refused: Vec<Rank>,
    messaged: Vec<Rank>,
    flushes: u32,
}

impl MessagesEngine {
    pub fn new(state: &RankState) -> Self {
        let origin = Origin::new(state.pool().clone(), state.plan().chunk);
        Self { rank: state.rank(), origin, refused: Vec::new(), messaged: Vec::new(), flushes: 0 }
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
            Err(Refusal::NotYet) if may_wait => self.refused.push(target),
            Err(_) => self.send_flush(state, target, lock),
        }
        Ok(())
    }

    #[inline(never)]
    fn send_flush(&mut self, state: &mut RankState, target: Rank, lock: (RegionId, LockChange)) {
        let mut batch = self.origin.seal_for_flush(target);
        (batch.header_mut().window, batch.header_mut().lock) = (lock.0.0, lock.1.0);
        state.apply_for_direct_access(target);
        state.send(target, batch);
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

fn await_replies(
    origin: &mut Origin,
    runtime: &Runtime,
    awaited: Awaited,
    mut targets: &[Rank],
) -> Result<()> {
    runtime.wait(awaited, |state| {
        while let Some((&target, rest)) = targets.split_first() {
            if !origin.collect(target, || state.take_reply(target)) {
                return Ok(None);
            }
            targets = rest;
        }
        Ok(Some(()))
    })
}

impl DataPath for MessagesEngine {
    fn begin_step(&mut self, _: &Runtime) -> Result<()> {
        self.origin.reset();
        Ok(())
    }

    fn begin_iteration(&mut self) {
        self.origin.reset();
    }

    fn issue(
        &mut self,
        runtime: &Runtime,
        (target, at, len): (Rank, At, usize),
        access: Access,
        operands: Operands,
    ) -> Result<Claim> {
        self.origin.issue(target, access, at, len, operands.fill, &mut |full_batch| {
            let mut driver = runtime.lock();
            driver.state.send(target, full_batch);
            // Taking what has arrived keeps the peers' batches flowing too.
            driver.progress();
            let outcome = driver.state.check();
            runtime.leave(driver);
            outcome
        })
    }

    fn issue_word(&mut self, target: Rank, access: &WordAccess) -> Option<Claim> {
        self.origin.issue_word(target, access)
    }

    fn flush_word(&mut self, runtime: &Runtime, target: Rank) -> bool {
        if !self.origin.has_word(target) {
            return false;
        }
        let mut driver = runtime.lock();
        if !self.origin.flush_word(target, |word, out| driver.state.flush_word(target, word, out)) {
            return false;
        }
        self.flushes = self.flushes.wrapping_add(1);
        if self.flushes.is_multiple_of(FLUSHES_PER_POLL) || driver.state.has_output() {
            driver.progress();
            runtime.leave(driver);
        }
        true
    }

    fn put_directly(
        &mut self,
        runtime: &Runtime,
        (target, at): (Rank, At),
        access: Access,
        data: &[u8],
    ) -> Result<bool> {
        if self.origin.is_incomplete(target) {
            return Ok(false);
        }
        for _ in 0..runtime.scheduler.direct_tries() {
            match runtime.call(|state| state.put_directly(target, (access, at), data))? {
                Ok(()) => return Ok(true),
                Err(Refusal::NotYet) => drop(runtime.lock().progress()),
                Err(Refusal::Never) => break,
            }
        }
        Ok(false)
    }

    fn take(&mut self, claim: Claim, out: &mut [u8]) -> bool {
        self.origin.take(claim, out)
    }

    fn is_incomplete(&self, target: Rank) -> bool {
        self.origin.is_incomplete(target)
    }

    fn incomplete_targets(&self) -> Vec<Rank> {
        self.origin.incomplete_targets()
    }

    fn start_flush(
        &mut self,
        runtime: &Runtime,
        targets: &[Rank],
        lock: (RegionId, LockChange),
    ) -> Result<()> {
        self.refused.clear();
        self.messaged.clear();
        let mut driver = runtime.lock();
        self.flushes = self.flushes.wrapping_add(1);
        if self.flushes.is_multiple_of(FLUSHES_PER_POLL) {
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
            self.retry_refused(&mut driver, lock, runtime.scheduler.direct_tries())?;
        }
        runtime.leave(driver);
        Ok(())
    }

    fn finish_flush(&mut self, runtime: &Runtime, awaited: Awaited, _: &[Rank]) -> Result<()> {
        if self.messaged.is_empty() {
            return Ok(());
        }
        if self.messaged.contains(&self.rank) {
            runtime.wait(awaited, RankState::serve_own)?;
        }
        await_replies(&mut self.origin, runtime, awaited, &self.messaged)
    }

    fn start_gsync(&mut self, runtime: &Runtime) -> Result<Vec<(Rank, u32)>> {
        runtime.call(|state| self.origin.seal_for_gsync(|target, batch| state.send(target, batch)))
    }

    fn finish_gsync(
        &mut self,
        runtime: &Runtime,
        awaited: Awaited,
        targets: &[Rank],
        _: Option<RegionId>,
    ) -> Result<()> {
        await_replies(&mut self.origin, runtime, awaited, targets)
    }

    fn is_applied_by_target(&self) -> bool {
        true
    }
}
