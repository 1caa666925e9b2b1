//! The heap of blocks, and the tables that name them.

use std::io;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};

use super::backend::StoreBackend;
use crate::format::BLOCK;
use crate::hash;
use crate::memory::{copy_past_cache, finish_copies, prefetch};
use crate::parity::{Multiplier, sum_products};

/// In blocks. A large heap grows by whole ones, which cost a fraction of what small pages do.
const HUGE_PAGE: usize = 512;

pub(super) static ZEROS: [u8; BLOCK] = [0; BLOCK];
static HASH_OF_ZEROS: LazyLock<u64> = LazyLock::new(|| hash::crc(&ZEROS));

/// A stored block. The default is a block of zeros, which takes no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct StoredBlock {
    /// Its place in the heap, from 1.
    pub place: u64,
    /// For finding damage. It is zero for zeros, and can be for other data too.
    pub hash: u64,
}

/// It is linear: the hash of the XOR of two blocks is the XOR of their hashes.
pub fn hash_block(bytes: &[u8]) -> u64 {
    hash::crc(bytes) ^ *HASH_OF_ZEROS
}

/// An image or a parity. Beyond its end it reads as zeros.
#[derive(Clone, Debug, Default)]
pub struct Table(pub Vec<StoredBlock>);

impl Table {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, index: usize) -> StoredBlock {
        self.0.get(index).copied().unwrap_or_default()
    }

    pub fn set(&mut self, index: usize, block: StoredBlock) {
        if index >= self.0.len() {
            self.0.resize(index + 1, StoredBlock::default());
        }
        self.0[index] = block;
    }

    /// A hash of the contents, wherever they are stored.
    pub fn hash(&self) -> u64 {
        hash::of_words(&self.0.iter().map(|block| block.hash).collect::<Vec<_>>())
    }
}

pub(super) struct Store {
    pub backend: Box<dyn StoreBackend>,
    /// Unused places, the lowest last, so that new blocks lie in order.
    free: Vec<u64>,
}

impl Store {
    /// Nothing is free until the first sweep, so an old store's blocks are safe.
    pub fn new(backend: Box<dyn StoreBackend>) -> Self {
        Self { backend, free: Vec::new() }
    }

    fn capacity(&self) -> usize {
        self.backend.heap().len() / BLOCK
    }

    pub fn free_bytes(&self) -> usize {
        self.free.len() * BLOCK
    }

    /// Frees every block that none of `tables` names.
    pub fn sweep<'a>(&mut self, tables: impl IntoIterator<Item = &'a Table>) {
        let mut used = vec![false; self.capacity() + 1];
        for block in tables.into_iter().flat_map(|table| &table.0) {
            assert!(
                block.place as usize <= self.capacity(),
                "a table names only blocks of its store"
            );
            used[block.place as usize] = true;
        }
        self.free.clear();
        self.free.extend((1..used.len()).rev().filter(|&p| !used[p]).map(|p| p as u64));
    }

    /// Makes the heap at least this many blocks long.
    fn reserve(&mut self, blocks: usize) -> io::Result<()> {
        let old = self.capacity();
        if blocks > old {
            self.backend.grow(blocks * BLOCK)?;
            self.free.splice(0..0, (old as u64 + 1..=blocks as u64).rev());
        }
        Ok(())
    }

    fn allocate(&mut self) -> io::Result<u64> {
        loop {
            match self.free.pop() {
                Some(place) => return Ok(place),
                None => {
                    let blocks = self.capacity() + (self.capacity() / 8).clamp(4, 4 * HUGE_PAGE);
                    let unit = if blocks >= 4 * HUGE_PAGE { HUGE_PAGE } else { 1 };
                    self.reserve(blocks.next_multiple_of(unit))?
                }
            }
        }
    }

    pub fn read(&self, block: StoredBlock) -> &[u8] {
        match block.place {
            0 => &ZEROS,
            place => &self.backend.heap()[span(place)],
        }
    }

    pub fn has(&self, block: StoredBlock) -> bool {
        block.place as usize <= self.capacity()
    }

    pub fn is_whole(&self, block: StoredBlock) -> bool {
        self.has(block) && hash_block(self.read(block)) == block.hash
    }

    pub fn writer(&mut self) -> Writer<'_> {
        Writer(self, false)
    }
}

/// Adds blocks to a store. They can be read once it has been dropped. The flag is whether the last block
/// was unchanged.
pub(super) struct Writer<'a>(&'a mut Store, bool);

impl Writer<'_> {
    /// `old` if it equals `bytes`, and otherwise a new block. The hash only spares reading an `old`
    /// that is sure to differ, so after an unchanged block the comparison comes first.
    pub fn write_if_changed(&mut self, bytes: &[u8], old: StoredBlock) -> io::Result<StoredBlock> {
        // The processor's own prefetching pauses at each hash, which halves the speed.
        (BLOCK..2 * BLOCK).step_by(64).for_each(|offset| prefetch(bytes, offset));
        if self.1 && old.place != 0 {
            let stored = self.0.read(old);
            (BLOCK..2 * BLOCK).step_by(64).for_each(|offset| prefetch(stored, offset));
            if bytes == stored {
                return Ok(old);
            }
        }
        let next = bytes.as_ptr().wrapping_add(2 * BLOCK);
        let new = self.write((bytes, hash_block(bytes)), old, next)?;
        self.1 = new == old;
        Ok(new)
    }

    /// `next` is what will be read next.
    fn write(
        &mut self,
        (bytes, hash): (&[u8], u64),
        old: StoredBlock,
        next: *const u8,
    ) -> io::Result<StoredBlock> {
        match hash {
            hash if hash == old.hash && bytes == self.0.read(old) => Ok(old),
            0 if bytes == ZEROS => Ok(StoredBlock::default()),
            hash => {
                let place = self.0.allocate()?;
                // SAFETY: the place is given out once, and only blocks from before this writer are
                // read until it is dropped.
                unsafe {
                    copy_past_cache(&mut self.0.backend.heap_mut()[span(place)], bytes, next)
                };
                Ok(StoredBlock { place, hash })
            }
        }
    }

    /// `old` plus the products of the `terms`, in `old`'s place unless a committed table `shares` it.
    /// `old` must be from before this writer. `next` is the one that will be added to next. The XOR of
    /// the terms' `hashes`, if given, spares hashing a plain sum.
    pub fn add(
        &mut self,
        [old, next]: [StoredBlock; 2],
        shares: bool,
        (terms, hashes): (&[(Multiplier, &[u8])], Option<u64>),
    ) -> io::Result<StoredBlock> {
        let is_plain = terms.iter().all(|(multiplier, _)| matches!(multiplier, Multiplier::One));
        let hash = hashes.filter(|_| is_plain).map(|hashes| hashes ^ old.hash);
        let hashed = |bytes| hash.unwrap_or_else(|| hash_block(bytes));
        if let (0, [(Multiplier::One, bytes)]) = (old.place, terms) {
            return self.write((bytes, hashed(bytes)), old, bytes.as_ptr_range().end);
        }
        let next = self.0.read(next).as_ptr();
        let mut sum = [0; BLOCK];
        sum_products(&mut sum, terms);
        if old.place != 0 {
            Multiplier::One.add_to(&mut sum, self.0.read(old));
        }
        if !shares && old.place != 0 {
            self.0.free.push(old.place);
        }
        self.write((&sum, hashed(&sum)), StoredBlock::default(), next)
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        finish_copies();
    }
}

fn span(place: u64) -> std::ops::Range<usize> {
    (place as usize - 1) * BLOCK..place as usize * BLOCK
}
