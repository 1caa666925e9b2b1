//! The `windows` engine: accesses and locks on native MPI-3 windows.
//!
//! Every window is in one passive epoch for the whole job, so an access is one MPI call and an
//! epoch ends in a flush. A gsync is a flush and then the usual exchange of letters. Beside the
//! program's windows is one of control words: the step that the rank has entered, and its locks.
//!
//! No access starts before its target has entered the step. So nothing is written into a window
//! between the closing gsync and the next step, which is when it is saved or restored.

mod access;
mod arena;
mod control;
mod exposure;
mod fabric;

use std::time::{Duration, Instant};
use std::{hint, thread};

pub(crate) use self::access::Operands;
use self::arena::Arena;
pub(crate) use self::fabric::{Fabric, Slot, Transfer};
use crate::ids::{Generation, Rank};
use crate::node::Node;
use crate::rma::{Claim, RegionId};
use crate::runtime::{Awaited, Runtime};
use crate::{Error, Result};

/// No bell tells of a change in a window. A wait for one spins this long, then naps, and only
/// after this long sleeps as other waits do, which lets the supervisor see a deadlock.
const SPIN: Duration = Duration::from_micros(50);
const NAPS: Duration = Duration::from_millis(200);

/// Where a rank's part of a window lies in its native window, in bytes.
#[derive(Clone, Copy)]
struct Part {
    offset: usize,
    len: usize,
}

#[derive(Clone, Default)]
struct Peer {
    /// The last step that it is known to have entered.
    entered: u64,
    /// The windows in which accesses to it wait for a flush.
    unflushed: Vec<Slot>,
    /// The fetches with lower numbers than this are complete.
    completed: usize,
}

pub(crate) struct Windows {
    fabric: Box<dyn Fabric>,
    rank: Rank,
    /// The generation in which the windows were made.
    generation: Option<Generation>,
    /// Counts the steps begun in it.
    step: u64,
    /// By slot and rank. Empty for a region that is not a window.
    parts: Vec<Vec<Part>>,
    peers: Vec<Peer>,
    incomplete: Vec<Rank>,
    /// Accesses to this rank that wait for the end of a borrow, and all that came after them.
    deferred: Vec<Transfer>,
    /// What this rank has added to each lock word.
    held: Vec<(RegionId, Rank, u64)>,
    operands: Arena,
    /// For the operands of one large transfer at a time.
    staging: Arena,
    results: Arena,
    /// The results of the fetches from number `first_fetch` on, and how many are not yet taken.
    fetches: Vec<*const u8>,
    first_fetch: usize,
    untaken: usize,
}

impl Slot {
    const CONTROL: Self = Self(0);

    fn of(window: RegionId) -> Self {
        Self(window.0 as usize + 1)
    }
}

/// MPI fails when a peer has died, so its error starts a recovery and is not the program's.
#[cold]
fn give_up(node: &mut Node, error: Error) -> Error {
    node.give_up(error.to_string());
    Error::interrupted()
}

impl Windows {
    pub fn new(fabric: Box<dyn Fabric>, rank: Rank, ranks: usize) -> Self {
        Self {
            fabric,
            rank,
            generation: None,
            step: 0,
            parts: Vec::new(),
            peers: vec![Peer::default(); ranks],
            incomplete: Vec::new(),
            deferred: Vec::new(),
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
    fn call<T>(
        &mut self,
        runtime: &Runtime,
        calls: impl FnOnce(&mut Self, &mut Node) -> Result<T>,
    ) -> Result<T> {
        let node = &mut runtime.lock().node;
        node.check()?;
        calls(self, node).map_err(|error| give_up(node, error))
    }

    /// Makes MPI calls until they give true, and keeps the wire moving meanwhile.
    fn poll(
        &mut self,
        runtime: &Runtime,
        call: &'static str,
        mut is_done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let mut since = None;
        while !self.call(runtime, |windows, _| is_done(windows))? {
            runtime.lock().pump();
            match since.get_or_insert_with(Instant::now).elapsed() {
                waited if waited < SPIN => hint::spin_loop(),
                waited if waited < NAPS => thread::sleep(waited / 8),
                _ => {
                    return runtime.wait(Awaited::Peers(call), |node| {
                        Ok(is_done(self).map_err(|error| give_up(node, error))?.then_some(()))
                    });
                }
            }
        }
        Ok(())
    }

    /// Opens this rank's windows to the next step's accesses. The first call is collective.
    pub fn begin_step(&mut self, runtime: &Runtime) -> Result<()> {
        let generation = runtime.lock().node.out.generation;
        if self.generation.replace(generation) != Some(generation) {
            self.expose_all(runtime)?;
        }
        self.forget_fetches();
        self.step += 1;
        self.call(runtime, |windows, node| {
            node.regions.iter_mut().filter(|region| region.is_window()).for_each(|r| r.touch());
            windows.announce_step()
        })
    }

    /// The targets of the accesses that wait for a flush.
    pub fn incomplete_targets(&self) -> Vec<Rank> {
        self.incomplete.clone()
    }

    /// Completes the accesses to `target`.
    #[inline]
    pub fn flush(&mut self, runtime: &Runtime, target: Rank) -> Result<()> {
        let Some(position) = self.incomplete.iter().rposition(|&rank| rank == target) else {
            return Ok(());
        };
        self.incomplete.swap_remove(position);
        self.call(runtime, |windows, _| {
            if target == windows.rank {
                for transfer in std::mem::take(&mut windows.deferred) {
                    // SAFETY: it was checked when issued, and its memory is in the arenas.
                    unsafe { windows.start(&transfer)? };
                }
            }
            let peer = &mut windows.peers[target.index()];
            peer.completed = windows.first_fetch + windows.fetches.len();
            peer.unflushed.drain(..).try_for_each(|slot| windows.fabric.flush(slot, target))
        })?;
        if self.incomplete.is_empty() {
            self.operands.clear();
        }
        Ok(())
    }

    pub fn flush_all(&mut self, runtime: &Runtime) -> Result<()> {
        while let Some(&target) = self.incomplete.last() {
            self.flush(runtime, target)?;
        }
        Ok(())
    }

    /// Copies out the result of a fetch of this step, whose length `out` has. False if its epoch
    /// is still open.
    #[inline]
    pub fn take(&mut self, claim: Claim, out: &mut [u8]) -> bool {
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
