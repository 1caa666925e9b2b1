//! A target's guard word, and what origins must know of the target to serve themselves.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};

use crate::ids::{Epoch, StepId};
use crate::log::{DETERMINANT_BYTES, Key};
use crate::memory::Pages;

/// Only the windows that have a bit of their own in a set are open to direct access.
pub(super) const WINDOWS: usize = 64;
/// The most determinants of its own that a target can leave for the next origin to copy.
const UNSTABLE: usize = 16;
/// About a microsecond, which outlasts a small flush.
const SPINS: u32 = 40;

/// Values of the guard. Freed memory reads as closed. From `FIRST_TICKET` on, it names an origin.
pub(super) const CLOSED: u32 = 0;
pub(super) const FREE: u32 = 1;
pub(super) const TARGET: u32 = 2;
pub(super) const FIRST_TICKET: u32 = 3;

/// What changes with every flush. It shares the guard's cache line.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct GateState {
    /// `NEVER` between steps.
    pub step: StepId,
    pub local_accesses: u64,
    /// The index of the target's newest determinant in this step.
    pub index: u64,
    /// The windows that origins have changed since the target last looked.
    pub written: u64,
    pub epoch: Epoch,
    /// How many of the target's determinants no other process is known to hold.
    pub unstable: u32,
    /// Non-zero while flushes wait at the target. Locks then change by message, so that the target
    /// sees each release and nobody overtakes its queue.
    pub has_queue: u8,
    /// Non-zero once an origin has changed a lock.
    pub has_new_locks: u8,
    unused: u8,
    /// Non-zero while the target sleeps until a window changes. Writes then go by message, which wakes it.
    pub awaits_write: u8,
    /// The ticket of the origin that last copied the unstable determinants.
    pub copier: u32,
}

/// What changes seldom.
#[repr(C, align(64))]
pub(super) struct GateTables {
    pub locks: [u32; WINDOWS],
    /// The newest of the unstable determinants, and all of them if they fit.
    pub newest: Key,
    pub determinants: [u8; UNSTABLE * DETERMINANT_BYTES],
}

#[repr(C, align(64))]
pub(super) struct Gate {
    guard: AtomicU32,
    /// The windows that the target's program has borrowed. Bits are set only under the guard.
    pub borrowed: AtomicU64,
    pub state: UnsafeCell<GateState>,
    pub tables: UnsafeCell<GateTables>,
    /// The place of the last edge of a program on a layer, which stores it without the guard.
    pub edge: OwnLine<AtomicU64>,
    /// Whether an origin has filled enough of its journal.
    pub wants_drain: OwnLine<AtomicBool>,
}

/// Keeps a value clear of the cache lines of others, and of the line that is fetched with its own.
#[repr(C, align(64))]
pub(super) struct OwnLine<T> {
    gap: [u8; 64],
    pub value: T,
}

const _: () = assert!(std::mem::offset_of!(Gate, tables) == 64);

impl Gate {
    pub const BYTES: usize = size_of::<Self>();

    /// # Safety
    /// The pages have `BYTES` bytes, and are used for nothing else.
    #[inline]
    pub unsafe fn of(pages: &Pages) -> &Self {
        // SAFETY: pages are aligned to 64, any bytes are a valid gate, and all of it is in cells.
        unsafe { pages.start().cast().as_ref() }
    }

    /// Takes the guard if it is free within a moment, or else says who has it.
    #[inline(always)]
    pub fn take(&self, holder: u32) -> Result<(), u32> {
        self.take_at_once(holder).or_else(|_| self.take_soon(holder))
    }

    #[inline(always)]
    fn take_at_once(&self, holder: u32) -> Result<(), u32> {
        self.guard.compare_exchange(FREE, holder, AcqRel, Relaxed).map(drop)
    }

    #[inline(never)]
    fn take_soon(&self, holder: u32) -> Result<(), u32> {
        for _ in 0..SPINS {
            std::hint::spin_loop();
            if self.holder() == FREE && self.take_at_once(holder).is_ok() {
                return Ok(());
            }
        }
        self.take_at_once(holder)
    }

    #[inline]
    pub fn holder(&self) -> u32 {
        self.guard.load(Relaxed)
    }

    /// No destructor does this: a process that is killed runs none, and the simulator's does.
    #[inline]
    pub fn hand_to(&self, holder: u32) {
        self.guard.store(holder, Release);
    }
}
