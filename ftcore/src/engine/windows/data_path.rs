//! The `windows` engine as the API sees it. MPI's calls wait by themselves, so each second half has
//! little left to do.

use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rma::{Access, At, Claim, LockChange, RegionId};

use super::state::WindowsEngine;
use crate::engine::data_path::{DataPath, Operands};
use crate::runtime::{Awaited, Runtime};

impl DataPath for WindowsEngine {
    fn begin_step(&mut self, runtime: &Runtime) -> Result<()> {
        self.open_windows(runtime)
    }

    fn issue(
        &mut self,
        runtime: &Runtime,
        place: (Rank, At, usize),
        access: Access,
        operands: Operands,
    ) -> Result<Claim> {
        self.start_access(runtime, place, access, operands)
    }

    fn take(&mut self, claim: Claim, out: &mut [u8]) -> bool {
        self.take_fetched(claim, out)
    }

    fn is_incomplete(&self, target: Rank) -> bool {
        self.incomplete.contains(&target)
    }

    fn incomplete_targets(&self) -> Vec<Rank> {
        self.incomplete.clone()
    }

    fn start_flush(
        &mut self,
        runtime: &Runtime,
        targets: &[Rank],
        (window, lock): (RegionId, LockChange),
    ) -> Result<()> {
        targets.iter().try_for_each(|&target| self.complete(runtime, target, window, lock))
    }

    fn finish_flush(&mut self, _: &Runtime, _: Awaited, _: &[Rank]) -> Result<()> {
        Ok(())
    }

    fn start_gsync(&mut self, runtime: &Runtime) -> Result<Vec<(Rank, u32)>> {
        while let Some(&target) = self.incomplete.last() {
            self.flush(runtime, target)?;
        }
        Ok(Vec::new())
    }

    fn finish_gsync(
        &mut self,
        runtime: &Runtime,
        _: Awaited,
        _: &[Rank],
        resized: Option<RegionId>,
    ) -> Result<()> {
        resized.map_or(Ok(()), |window| self.resized(runtime, window))
    }

    fn is_applied_by_target(&self) -> bool {
        false
    }
}
