//! Moves regions into memory that MPI has allocated, which is what it can share and register best.

use ftcore_proto::error::{Error, Result};
use ftcore_proto::memory::Pages;
use ftcore_proto::rank::RankState;
use ftcore_proto::rma::RegionId;

use super::control::control_bytes;
use super::native::WindowSlot;
use super::state::{Part, Peer, WindowsEngine};
use crate::runtime::Runtime;

const PAGE: usize = 4096;

impl WindowsEngine {
    /// MPI's collectives block, and may only start once no rank needs the transport to get to them.
    fn meet(&mut self, runtime: &Runtime, call: &'static str) -> Result<()> {
        self.poll(runtime, call, |windows| windows.native.all_here())
    }

    /// Collective. Makes the control window and every region's, as the regions are now.
    pub(super) fn expose_all(&mut self, runtime: &Runtime) -> Result<()> {
        self.meet(runtime, "the creation of the windows")?;
        let signatures = self.call(runtime, |windows, state| {
            windows.native.all_gather([state.regions().signature(), 0])
        })?;
        if let Some(rank) = signatures.iter().position(|other| *other != signatures[0]) {
            let why = format!("the ranks disagree: rank {rank} has other windows than rank 0");
            return Err(Error::program(why));
        }
        self.peers.fill(Peer::default());
        (self.step, self.incomplete, self.deferred, self.queued, self.held) = Default::default();
        self.call(runtime, |windows, state| {
            let regions = state.regions().iter().len();
            windows.parts = vec![Vec::new(); regions + 1];
            let zeros = vec![0; control_bytes(regions)];
            // SAFETY: only MPI refers to the control window.
            unsafe { windows.allocate(WindowSlot::CONTROL, &zeros)? };
            for id in (0..regions as u32).map(RegionId) {
                if state.region(id)?.is_window() {
                    windows.expose(id, state)?;
                }
            }
            Ok(())
        })
    }

    /// Collective. Makes a window anew, after a gsync that has resized its region.
    pub fn resized(&mut self, runtime: &Runtime, window: RegionId) -> Result<()> {
        self.meet(runtime, "resize")?;
        self.call(runtime, |windows, state| windows.expose(window, state))
    }

    fn expose(&mut self, window: RegionId, state: &mut RankState) -> Result<()> {
        state.take_region_back(window)?;
        // SAFETY: the region has just left any window that it was in.
        let pages =
            unsafe { self.allocate(WindowSlot::of(window), state.region(window)?.bytes())? };
        state.move_region(window, pages)
    }

    /// Collective. Returns this rank's part, which holds `contents` before any peer can reach it.
    ///
    /// # Safety
    /// Nothing may refer to the slot's old memory.
    unsafe fn allocate(&mut self, slot: WindowSlot, contents: &[u8]) -> Result<Pages> {
        let len = contents.len();
        // SAFETY: the old memory is the caller's concern. The new has room for the contents after
        // any padding, and lives until the slot's next call.
        let (offset, pages) = unsafe {
            let base = self.native.allocate(slot, len.next_multiple_of(PAGE) + PAGE)?;
            let offset = base.align_offset(PAGE);
            base.add(offset).as_ptr().copy_from_nonoverlapping(contents.as_ptr(), len);
            (offset, Pages::foreign(base.add(offset)))
        };
        let parts = self.native.all_gather([offset as u64, len as u64])?.into_iter();
        self.parts[slot.0] = parts
            .map(|[offset, len]| Part { offset: offset as usize, len: len as usize })
            .collect();
        Ok(pages)
    }
}
