//! What one origin writes down in its target's memory: the target's half of the log, and how to
//! undo the flush in progress.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::gate::GateState;
use crate::ids::{Epoch, StepId};
use crate::memory::Pages;
use crate::rma::{Decoded, RegionId, Word};

/// The flushes since the target last drained the journal. All are of one epoch.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FlushTally {
    pub step: StepId,
    /// The sums of the fingerprints that their batches and their replies would have had.
    pub hashes: [u64; 2],
    /// The numbers of the first batch and of the first reply.
    pub first: [u32; 2],
    pub epoch: Epoch,
    pub flushes: u32,
    pub(super) reply_bytes: u32,
    pub(super) determinant_bytes: u32,
    /// Non-zero if a reply is left out, as under `log-puts`.
    pub has_gap: u64,
    /// The index and the place of the last determinant that the replies have.
    pub(super) last: [u64; 2],
}

/// A journal's contents.
pub struct Entries<'a> {
    pub tally: FlushTally,
    /// What each flush fetched, as the body of a run of replies.
    pub replies: &'a [u8],
    /// The origin's own determinants, which the flushes may depend on.
    pub determinants: &'a [u8],
}

/// What a death under the guard would leave behind.
pub(super) const UNTOUCHED: u32 = 0;
pub(super) const UNDOABLE: u32 = 1;
pub(super) const TORN: u32 = 2;
/// These two are for a target that may be polling. All of a flush of one word is written down, and the
/// word is being stored; or any other flush has begun to store.
pub(super) const STORING_WORD: u32 = 3;
pub(super) const STORING: u32 = 4;

/// All that a flush changes besides the windows, as it was before.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Before {
    pub state: GateState,
    pub tally: FlushTally,
    /// A window, and its lock.
    pub lock: [u32; 2],
}

#[repr(C, align(64))]
struct JournalHead {
    stage: AtomicU32,
    /// How much of the undo area counts.
    saved: AtomicUsize,
    tally: FlushTally,
    before: Before,
}

/// Precedes an access's blocks in the undo area. Each block is its offset and its old bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SavedAccess {
    window: RegionId,
    blocks: u32,
    block_bytes: u64,
}

const OFFSET: usize = size_of::<u64>();

/// A head, then areas for replies, for old bytes and for determinants.
///
/// All but the stage belongs to its origin while that holds the guard in the target's epoch, and
/// to the target when the origin cannot.
pub(super) struct FlushJournal {
    pages: Pages,
    pub capacity: usize,
}

impl FlushJournal {
    pub fn bytes(capacity: usize) -> usize {
        size_of::<JournalHead>() + 2 * capacity + capacity / 4
    }

    /// # Safety
    /// The pages have `bytes(capacity)` bytes, and are used for nothing else.
    pub unsafe fn new(pages: Pages, capacity: usize) -> Self {
        Self { pages, capacity }
    }

    pub fn offset(&self) -> Option<u64> {
        self.pages.shared_offset()
    }

    #[inline]
    fn head(&self) -> *mut JournalHead {
        self.pages.start().as_ptr().cast()
    }

    #[inline]
    fn area(&self, number: usize, len: usize) -> *mut [u8] {
        let start = size_of::<JournalHead>() + number * self.capacity;
        std::ptr::slice_from_raw_parts_mut(self.pages.start().as_ptr().wrapping_add(start), len)
    }

    #[inline]
    pub fn tally(&mut self) -> &mut FlushTally {
        // SAFETY: the head is in the pages, any bytes are valid, and the journal has one user.
        unsafe { &mut (*self.head()).tally }
    }

    #[inline]
    pub fn before(&mut self) -> &mut Before {
        // SAFETY: as in `tally`.
        unsafe { &mut (*self.head()).before }
    }

    #[inline]
    pub fn replies(&mut self) -> &mut [u8] {
        // SAFETY: the area is in the pages, and the journal has one user.
        unsafe { &mut *self.area(0, self.capacity) }
    }

    #[inline]
    fn undo_area(&mut self) -> &mut [u8] {
        // SAFETY: as in `replies`.
        unsafe { &mut *self.area(1, self.capacity) }
    }

    #[inline]
    pub fn determinants(&mut self) -> &mut [u8] {
        // SAFETY: as in `replies`.
        unsafe { &mut *self.area(2, self.capacity / 4) }
    }

    #[inline]
    fn counters(&self) -> (&AtomicU32, &AtomicUsize) {
        // SAFETY: the head is in the pages, and these fields are only ever used as atomics.
        unsafe { (&(*self.head()).stage, &(*self.head()).saved) }
    }

    pub fn stage(&self) -> u32 {
        self.counters().0.load(SeqCst)
    }

    /// The stage is read only once its writer has exited, so the processor's order of stores does
    /// not matter. The compiler's does, as it would for a signal handler.
    #[inline]
    pub fn set_stage(&self, stage: u32) {
        compiler_fence(SeqCst);
        self.counters().0.store(stage, Relaxed);
        compiler_fence(SeqCst);
    }

    /// Makes this much of the undo area count.
    #[inline]
    pub fn set_saved(&self, bytes: usize) {
        compiler_fence(SeqCst);
        self.counters().1.store(bytes, Relaxed);
        compiler_fence(SeqCst);
    }

    /// The room that `save` needs.
    #[inline]
    pub fn room_to_save(access: &Decoded) -> usize {
        let (blocks, block_bytes) = access.blocks();
        size_of::<SavedAccess>() + blocks * (OFFSET + block_bytes)
    }

    /// Copies what an access is about to overwrite to the undo area, from `at` on.
    #[inline]
    pub fn save(&mut self, at: usize, access: &Decoded, window: &[u8]) {
        let (blocks, block_bytes) = access.blocks();
        let saved = SavedAccess {
            window: access.window(),
            blocks: blocks as u32,
            block_bytes: block_bytes as u64,
        };
        let (head, area) = self.undo_area()[at..].split_at_mut(size_of::<SavedAccess>());
        head.copy_from_slice(bytes_of(&saved));
        let mut end = 0;
        access.each_block(
            window,
            #[inline(always)]
            |offset, old| {
                let entry = &mut area[end..end + OFFSET + old.len()];
                entry[..OFFSET].copy_from_slice(&(offset as u64).to_ne_bytes());
                entry[OFFSET..].copy_from_slice(old);
                end += entry.len();
            },
        );
    }

    /// What `save` does for an access to one word, at the start of the area. Returns its length.
    #[inline(always)]
    pub fn save_word(&mut self, window: RegionId, offset: usize, old: Word, width: usize) -> usize {
        let saved = SavedAccess { window, blocks: 1, block_bytes: width as u64 };
        let [first, second]: [u64; 2] = bytemuck::cast(saved);
        let record = [first, second, offset as u64, u64::from_ne_bytes(old)];
        self.undo_area()[..size_of_val(&record)].copy_from_slice(bytes_of(&record));
        size_of::<SavedAccess>() + OFFSET + width
    }

    /// The blocks that were saved, in order: their windows, offsets and old bytes.
    pub fn saved_blocks(&mut self) -> Vec<(RegionId, usize, &[u8])> {
        let len = self.counters().1.load(SeqCst);
        let (mut rest, mut blocks) = (&self.undo_area()[..len], Vec::new());
        while let Some(head) = rest.split_off(..size_of::<SavedAccess>()) {
            let saved: SavedAccess = pod_read_unaligned(head);
            for _ in 0..saved.blocks {
                let (entry, later) = rest.split_at(OFFSET + saved.block_bytes as usize);
                let offset = pod_read_unaligned::<u64>(&entry[..OFFSET]) as usize;
                blocks.push((saved.window, offset, &entry[OFFSET..]));
                rest = later;
            }
        }
        blocks
    }

    /// Empties the journal, and returns what it held.
    pub fn drain(&mut self) -> Option<Entries<'_>> {
        if self.tally().flushes == 0 {
            return None;
        }
        let tally = std::mem::take(self.tally());
        // SAFETY: as in `replies`.
        let (replies, determinants) =
            unsafe { (&*self.area(0, self.capacity), &*self.area(2, self.capacity / 4)) };
        Some(Entries {
            tally,
            replies: &replies[..tally.reply_bytes as usize],
            determinants: &determinants[..tally.determinant_bytes as usize],
        })
    }
}
