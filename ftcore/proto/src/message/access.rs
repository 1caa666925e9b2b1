//! How a batch of accesses to an exposed window is written: its head, then for each access a head,
//! its blocks and its operands.

use bytemuck::{Pod, Zeroable};

use crate::rma::Verb;

/// `old = old op new`, on packed elements. The first argument names the operation and the type, in
/// a way that only the binding knows.
pub type Combine = fn(u64, &[u8], &mut [u8]);

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct BatchHead {
    /// A `LockChange`. A lock is taken before the accesses, and released after them.
    pub lock: u32,
    /// Not 0 if the origin waits for a reply, which has all that the accesses fetched.
    pub wants_reply: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct AccessHead {
    pub verb: Verb,
    /// Not 0 if `Update`s follow in place of the blocks, and no operands.
    pub(super) has_updates: u8,
    padding: [u8; 2],
    pub blocks: u32,
    pub arithmetic: u64,
    /// In the target's unit.
    pub displacement: i64,
}

impl AccessHead {
    pub fn new(verb: Verb, arithmetic: u64, displacement: i64, blocks: usize) -> Self {
        Self { verb, blocks: blocks as u32, arithmetic, displacement, ..Self::zeroed() }
    }

    pub fn of_updates(count: usize) -> Self {
        Self { has_updates: 1, ..Self::new(Verb::ACCUMULATE, 0, 0, count) }
    }
}

/// Bytes of a window, counted from an access's displacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    pub offset: i64,
    pub len: u64,
}
