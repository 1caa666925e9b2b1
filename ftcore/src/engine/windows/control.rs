//! The control window: which step a rank has entered, and who holds its locks.
//!
//! The locks are not MPI's, since an access needs none and MPI allows no lock inside another.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rma::{Arithmetic, LockChange, Op, RegionId, Verb};

use super::native::{Transfer, WindowSlot};
use super::state::WindowsEngine;
use crate::runtime::Runtime;

/// Words are a cache line apart.
const SPACING: usize = 64;
const ENTERED: usize = 0;
/// What an exclusive holder adds to a lock word. A shared one adds 1.
const EXCLUSIVE: u64 = 1 << 32;

pub(super) fn control_bytes(regions: usize) -> usize {
    (regions + 1) * SPACING
}

impl WindowsEngine {
    /// One complete atomic on a control word: a compare-and-swap if a value is `expected`.
    fn word(
        &mut self,
        (target, word): (Rank, usize),
        op: Op,
        operand: u64,
        expected: Option<u64>,
    ) -> Result<u64> {
        self.staging.clear();
        let memory = self.staging.take(size_of::<[u64; 3]>())?.cast::<[u64; 3]>();
        let [operands, compared, results] =
            [0, 8, 16].map(|at| memory.cast::<u8>().wrapping_add(at));
        let transfer = Transfer {
            verb: if expected.is_some() { Verb::COMPARE_AND_SWAP } else { Verb::GET_ACCUMULATE },
            arithmetic: Arithmetic::of::<u64>(op)?,
            element: size_of::<u64>(),
            slot: WindowSlot::CONTROL,
            target,
            offset: self.parts[WindowSlot::CONTROL.0][target.index()].offset + word * SPACING,
            block: size_of::<u64>(),
            blocks: 1,
            stride: 0,
            operands,
            expected: compared,
            results,
        };
        // SAFETY: the window has this word, and the arena's memory is read after the flush.
        unsafe {
            memory.write([operand, expected.unwrap_or(0), 0]);
            self.native.start(&transfer)?;
            self.native.flush(WindowSlot::CONTROL, target)?;
            Ok(memory.read()[2])
        }
    }

    pub(super) fn announce_step(&mut self) -> Result<()> {
        fence(SeqCst);
        self.peers[self.rank.index()].entered = self.step;
        self.word((self.rank, ENTERED), Op::Replace, self.step, None).map(drop)
    }

    /// Waits until `target` has entered this step. That never depends on this rank's program, so
    /// the caller may hold a borrow.
    #[cold]
    pub(super) fn await_entry(&mut self, runtime: &Runtime, target: Rank) -> Result<()> {
        self.poll(runtime, "an access", |windows| {
            let entered = windows.word((target, ENTERED), Op::Keep, 0, None)?;
            windows.peers[target.index()].entered = entered;
            Ok(entered >= windows.step)
        })
    }

    /// Completes the accesses to `target`, and then changes its lock.
    pub fn complete(
        &mut self,
        runtime: &Runtime,
        target: Rank,
        window: RegionId,
        change: LockChange,
    ) -> Result<()> {
        self.flush(runtime, target)?;
        let lock = (target, WindowSlot::of(window).0);
        match change {
            LockChange::SHARE => {
                // The count stays raised during the wait, so no new exclusive holder gets in.
                let mut increment = 1;
                self.poll(runtime, "lock", |windows| {
                    let old = windows.word(lock, Op::Sum, std::mem::take(&mut increment), None)?;
                    Ok(old < EXCLUSIVE)
                })?;
                self.held.push((window, target, 1));
            }
            LockChange::EXCLUDE => {
                self.poll(runtime, "lock", |windows| {
                    Ok(windows.word(lock, Op::Replace, EXCLUSIVE, Some(0))? == 0)
                })?;
                self.held.push((window, target, EXCLUSIVE));
            }
            LockChange::RELEASE => {
                let held = self.held.iter().rposition(|held| (held.0, held.1) == (window, target));
                let added = held.map_or(0, |position| self.held.swap_remove(position).2);
                self.call(runtime, |windows, _| {
                    windows.word(lock, Op::Sum, added.wrapping_neg(), None)
                })?;
            }
            _ => {}
        }
        Ok(())
    }
}
