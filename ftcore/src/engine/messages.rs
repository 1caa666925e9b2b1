//! The `messages` engine: accesses travel in batches, which their target applies.

use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rank::RankState;
use ftcore_proto::rma::{Access, At, Claim, LockChange, Origin, RegionId};

use super::data_path::{DataPath, Operands};
use crate::runtime::{Awaited, Runtime};

pub(crate) struct MessagesEngine {
    rank: Rank,
    origin: Origin,
}

impl MessagesEngine {
    pub fn new(state: &RankState) -> Self {
        Self { rank: state.rank(), origin: Origin::new(state.pool().clone(), state.plan().chunk) }
    }

    fn await_replies(
        &mut self,
        runtime: &Runtime,
        awaited: Awaited,
        mut targets: &[Rank],
    ) -> Result<()> {
        runtime.wait(awaited, |state| {
            while let Some((&target, rest)) = targets.split_first() {
                if !self.origin.collect(target, || state.take_reply(target)) {
                    return Ok(None);
                }
                targets = rest;
            }
            Ok(Some(()))
        })
    }
}

impl DataPath for MessagesEngine {
    fn begin_step(&mut self, _: &Runtime) -> Result<()> {
        self.origin.reset();
        Ok(())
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
        (window, lock): (RegionId, LockChange),
    ) -> Result<()> {
        runtime.call(|state| {
            for &target in targets {
                let mut batch = self.origin.seal_for_flush(target);
                (batch.header_mut().window, batch.header_mut().lock) = (window.0, lock.0);
                state.send(target, batch);
            }
        })
    }

    fn finish_flush(
        &mut self,
        runtime: &Runtime,
        awaited: Awaited,
        targets: &[Rank],
    ) -> Result<()> {
        if targets.contains(&self.rank) {
            runtime.wait(awaited, RankState::serve_own)?;
        }
        self.await_replies(runtime, awaited, targets)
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
        self.await_replies(runtime, awaited, targets)
    }

    fn is_applied_by_target(&self) -> bool {
        true
    }
}
