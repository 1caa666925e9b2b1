//! What the `windows` engine needs from MPI.

use std::ptr::NonNull;

use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rma::{Arithmetic, RegionId, Verb};

/// A native window's number, the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WindowSlot(pub usize);

impl WindowSlot {
    pub const CONTROL: Self = Self(0);

    pub fn of(window: RegionId) -> Self {
        Self(window.0 as usize + 1)
    }
}

/// One MPI call. Its local memory is contiguous, and all its lengths are in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub verb: Verb,
    pub arithmetic: Arithmetic,
    pub element: usize,
    pub slot: WindowSlot,
    pub target: Rank,
    pub offset: usize,
    pub block: usize,
    /// Only a put or a get has more than one, and they do not overlap.
    pub blocks: usize,
    pub stride: usize,
    pub operands: *const u8,
    /// A compare-and-swap has one element, and expects this value in it.
    pub expected: *const u8,
    pub results: *mut u8,
}

/// Native windows over the application ranks, each in a passive epoch for as long as it lives. MPI takes
/// one call at a time, so the caller holds the driver's lock.
pub(crate) trait NativeWindows {
    /// Whether `Min` and `Max` are known to be right for unsigned numbers.
    fn orders_unsigned(&self) -> bool;
    /// Takes part in a barrier without blocking. True once every rank is in it.
    fn all_here(&mut self) -> Result<bool>;
    /// Collective, and blocks.
    fn all_gather(&mut self, own: [u64; 2]) -> Result<Vec<[u64; 2]>>;
    /// Collective, and blocks. Frees the slot's window, and gives it one of new memory.
    ///
    /// # Safety
    /// Nothing may refer to the old memory.
    unsafe fn allocate(&mut self, slot: WindowSlot, bytes: usize) -> Result<NonNull<u8>>;
    /// # Safety
    /// The transfer is within its window, and its pointers stay valid and unused until a flush.
    unsafe fn start(&mut self, transfer: &Transfer) -> Result<()>;
    /// Waits until MPI is done with the local memory of the transfers to `target`.
    fn flush_local(&mut self, slot: WindowSlot, target: Rank) -> Result<()>;
    /// Waits until they have also taken effect.
    fn flush(&mut self, slot: WindowSlot, target: Rank) -> Result<()>;
}
