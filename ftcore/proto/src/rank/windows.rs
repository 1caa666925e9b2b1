//! The windows of a program on a layer, which it makes and frees inside a step.
//!
//! Each change is an access to the rank's own windows. So it has its place among the flushes of others,
//! and returns `None` if it has to wait for the guard or for a replay.

use super::RankState;
use crate::error::Result;
use crate::rma::{Region, RegionId, Regions, Segment};

impl RankState {
    /// Adds a window of `len` zeroed bytes, which the ranks of this host may access directly. Gives its
    /// number and its memory.
    pub fn open_window(&mut self, len: usize) -> Option<Result<(RegionId, Segment)>> {
        self.change_windows(|regions| {
            let window = regions.open("of MPI or OpenSHMEM", len)?;
            Ok((window, Segment { address: regions.get(window)?.address() as usize, len }))
        })
    }

    /// Makes this memory of the program's the window.
    ///
    /// # Safety
    /// As for [`Region::place_at`].
    pub unsafe fn place_window(&mut self, window: RegionId, memory: Segment) -> Option<Result<()>> {
        // SAFETY: the conditions are the same.
        self.change_window(window, |region| unsafe { region.place_at(memory) })
    }

    /// As [`Region::reserve`]. Origins see nothing of it yet, and so nothing of the next.
    pub fn reserve_window(&mut self, window: RegionId, room: usize) -> Result<()> {
        self.regions.get_mut(window).map(|region| region.reserve(self.direct.host.as_deref(), room))
    }

    /// # Safety
    /// As for [`Region::share`].
    pub unsafe fn share_growth(&mut self, window: RegionId, memory: Segment) -> Result<()> {
        let region = self.regions.get_mut(window)?;
        // SAFETY: the conditions are the same.
        self.direct.host.iter().for_each(|host| unsafe { region.share(&**host, memory) });
        Ok(())
    }

    /// # Safety
    /// As for [`Region::grow`].
    pub unsafe fn grow_window(&mut self, window: RegionId, len: usize) -> Option<Result<()>> {
        self.access_own(|rank| {
            // Origins have mapped too little of it.
            if rank.regions.get(window).is_ok_and(|region| region.is_shareable()) {
                rank.close_gate();
            }
            // SAFETY: the conditions are the same.
            Some(rank.regions.get_mut(window).map(|region| unsafe { region.grow(len) }))
        })
    }

    /// Adds memory to a window that was opened with none.
    ///
    /// # Safety
    /// As for [`Region::attach`].
    pub unsafe fn attach_memory(
        &mut self,
        window: RegionId,
        memory: Segment,
    ) -> Option<Result<()>> {
        // SAFETY: the conditions are the same.
        self.change_window(window, |region| unsafe { region.attach(memory) })
    }

    pub fn detach_memory(&mut self, window: RegionId, address: usize) -> Option<Result<()>> {
        self.change_window(window, |region| region.detach(address))
    }

    /// Removes a window. Memory that was allocated for it lasts as long as the result.
    pub fn close_window(&mut self, window: RegionId) -> Option<Result<Region>> {
        self.change_windows(|regions| regions.close(window))
    }

    /// Ends direct access to a window that the program polls with plain loads. This is no access, so a
    /// replay need not do it at the same place.
    pub fn withhold_window(&mut self, window: RegionId) -> Option<Result<()>> {
        self.guarded(|rank| {
            let region = rank.regions.get_mut(window)?;
            if region.shared_offset().is_some() {
                region.note_polling();
                rank.close_gate();
            }
            Ok(())
        })
    }

    fn change_window(
        &mut self,
        window: RegionId,
        change: impl FnOnce(&mut Region),
    ) -> Option<Result<()>> {
        self.change_windows(|regions| regions.get_mut(window).map(change))
    }

    fn change_windows<T>(&mut self, change: impl FnOnce(&mut Regions) -> T) -> Option<T> {
        self.access_own(|rank| {
            let before = rank.regions.shared_windows();
            let outcome = change(&mut rank.regions);
            rank.target.locks.retain(|window| rank.regions.get(window).is_ok());
            if rank.regions.shared_windows() != before {
                rank.close_gate();
            }
            Some(outcome)
        })
    }
}
