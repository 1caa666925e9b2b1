//! What the engine knows of its windows and of the transfers under way.

use std::time::{Duration, Instant};
use std::{hint, thread};

use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{Generation, Rank};
use ftcore_proto::rank::RankState;
use ftcore_proto::rma::{Claim, RegionId};

use super::arena::Arena;
use super::native::{NativeWindows, Transfer, WindowSlot};
use crate::runtime::{Awaited, Runtime};

/// No doorbell tells of a change in a window. A wait for one spins this long, then naps, and only
/// after this long sleeps as other waits do, which lets the supervisor see a deadlock.
const SPIN: Duration = Duration::from_micros(50);
const NAPS: Duration = Duration::from_millis(200);

/// Where a rank's part of a window lies in its native window, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) offset: usize,
    pub(super) len: usize,
}

#[derive(Clone, Default)]
pub(super) struct Peer {
    /// The last step that it is known to have entered.
    pub(super) entered: u64,
    /// The windows in which accesses to it wait for a flush.
    pub(super) unflushed: Vec<WindowSlot>,
    /// The fetches with lower numbers than this are complete.
    pub(super) completed: usize,
}

pub(crate) struct WindowsEngine {
    pub(super) native: Box<dyn NativeWindows>,
    pub(super) rank: Rank,
    /// The generation in which the windows were made.
    pub(super) generation: Option<Generation>,
    /// Counts the steps begun in it.
    pub(super) step: u64,
    /// By slot and rank. Empty for a region that is not a window.
    pub(super) parts: Vec<Vec<Part>>,
    pub(super) peers: Vec<Peer>,
    pub(super) incomplete: Vec<Rank>,
    /// Accesses to this rank that wait for the end of a borrow, and all that came after them.
    pub(super) deferred: Vec<Transfer>,
    /// Small transfers to other ranks that have yet to be started.
    pub(super) queued: Vec<Transfer>,
    /// What this rank has added to each lock word.
    pub(super) held: Vec<(RegionId, Rank, u64)>,
    pub(super) operands: Arena,
    /// For the operands of one large transfer at a time.
    pub(super) staging: Arena,
    pub(super) results: Arena,
    /// The results of the fetches from number `first_fetch` on, and how many are not yet taken.
    pub(super) fetches: Vec<*const u8>,
    pub(super) first_fetch: usize,
    pub(super) untaken: usize,
}

/// MPI fails when a peer has died, so its error starts a recovery and is not the program's.
#[cold]
fn interrupt(state: &mut RankState, error: Error) -> Error {
    state.abandon_rung(error.to_string());
    Error::interrupted()
}

impl WindowsEngine {
    pub fn new(native: Box<dyn NativeWindows>, rank: Rank, ranks: usize) -> Self {
        Self {
            native,
            rank,
            generation: None,
            step: 0,
            parts: Vec::new(),
            peers: vec![Peer::default(); ranks],
            incomplete: Vec::new(),
            deferred: Vec::new(),
            queued: Vec::new(),
            held: Vec::new(),
            operands: Arena::default(),
            staging: Arena::default(),
            results: Arena::default(),
            fetches: Vec::new(),
            first_fetch: 0,
            untaken: 0,
        }
    }

    /// Makes MPI calls.
    #[inline]
    pub(super) fn call<T>(
        &mut self,
        runtime: &Runtime,
        calls: impl FnOnce(&mut Self, &mut RankState) -> Result<T>,
    ) -> Result<T> {
        let state = &mut runtime.lock().state;
        state.check()?;
        calls(self, state).map_err(|error| interrupt(state, error))
    }

    /// Makes MPI calls until they give true, and keeps the transport moving meanwhile.
    pub(super) fn poll(
        &mut self,
        runtime: &Runtime,
        call: &'static str,
        mut is_done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let mut since = None;
        while !self.call(runtime, |windows, _| is_done(windows))? {
            runtime.lock().progress();
            match since.get_or_insert_with(Instant::now).elapsed() {
                waited if waited < SPIN => hint::spin_loop(),
                waited if waited < NAPS => thread::sleep(waited / 8),
                _ => {
                    return runtime.wait(Awaited::Peers(call), |state| {
                        Ok(is_done(self).map_err(|error| interrupt(state, error))?.then_some(()))
                    });
                }
            }
        }
        Ok(())
    }

    /// Opens this rank's windows to the next step's accesses. The first call is collective.
    pub fn open_windows(&mut self, runtime: &Runtime) -> Result<()> {
        let generation = runtime.lock().state.generation();
        if self.generation.replace(generation) != Some(generation) {
            self.expose_all(runtime)?;
        }
        self.forget_fetches();
        self.step += 1;
        self.call(runtime, |windows, state| {
            state.touch_windows();
            windows.announce_step()
        })
    }

    /// Completes the accesses to `target`.
    #[inline]
    pub fn flush(&mut self, runtime: &Runtime, target: Rank) -> Result<()> {
        let Some(position) = self.incomplete.iter().rposition(|&rank| rank == target) else {
            return Ok(());
        };
        self.incomplete.swap_remove(position);
        self.call(runtime, |windows, _| {
            windows.start_queued()?;
            if target == windows.rank {
                for transfer in std::mem::take(&mut windows.deferred) {
                    // SAFETY: it was checked when issued, and its memory is in the arenas.
                    unsafe { windows.start(&transfer)? };
                }
            }
            let peer = &mut windows.peers[target.index()];
            peer.completed = windows.first_fetch + windows.fetches.len();
            peer.unflushed.drain(..).try_for_each(|slot| windows.native.flush(slot, target))
        })?;
        if self.incomplete.is_empty() {
            self.operands.clear();
        }
        Ok(())
    }

    /// Copies out the result of a fetch of this step, whose length `out` has. False if its epoch
    /// is still open.
    #[inline]
    pub fn take_fetched(&mut self, claim: Claim, out: &mut [u8]) -> bool {
        if claim.bytes == 0 {
            return true;
        }
        if claim.start >= self.peers[claim.target.index()].completed {
            return false;
        }
        let result = self.fetches[claim.start - self.first_fetch];
        // SAFETY: the arena holds the claim's bytes until it is taken, and MPI has written them.
        out.copy_from_slice(unsafe { std::slice::from_raw_parts(result, claim.bytes) });
        self.untaken -= 1;
        if self.untaken == 0 {
            self.forget_fetches();
        }
        true
    }

    fn forget_fetches(&mut self) {
        (self.first_fetch, self.untaken) = (self.first_fetch + self.fetches.len(), 0);
        self.fetches.clear();
        self.results.clear();
    }
}
