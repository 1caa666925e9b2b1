//! The `messages` engine: accesses travel in batches, which their target applies. Within a host,
//! an origin applies a flush itself if it can.

use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rank::RankState;
use ftcore_proto::rma::{
    Access, At, Claim, FlushRefusal, LockChange, Origin, RegionId, WordAccess,
};

use super::data_path::{DataPath, Operands};
use super::flusher::Flusher;
use crate::runtime::{Awaited, Runtime};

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

impl DataPath for Flusher {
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
        let Some(had_work) = self.complete_word(&mut driver, target) else { return false };
        if had_work {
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
                Err(FlushRefusal::NotYet) => drop(runtime.lock().progress()),
                Err(FlushRefusal::Never) => break,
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
        let mut driver = runtime.lock();
        self.start((&mut driver, &*runtime.scheduler), targets, lock)?;
        runtime.leave(driver);
        Ok(())
    }

    fn finish_flush(&mut self, runtime: &Runtime, awaited: Awaited, _: &[Rank]) -> Result<()> {
        if self.messaged.is_empty() {
            return Ok(());
        }
        if self.has_own_flush() {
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
