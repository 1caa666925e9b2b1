//! Applies a batch to the windows.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::cast_slice;

use super::access::{HEAD, Head, Verb, padded};
use super::number::Op;
use super::region::{Geometry, Region, RegionId, Regions};
use super::word::{WORD, Word, combine_words, copy_bytes, read_word};
use crate::error::{Error, Result};
use crate::ids::Rank;
use crate::memory::{Pool, copy_past_cache, finish_copies, prefetch};
use crate::packet::{Packet, PacketBuilder, PacketKind};

/// How many indexed blocks ahead to ask for memory.
const LOOKAHEAD: usize = 24;
const WORD_LOOKAHEAD: usize = 64;
/// Blocks of this many bytes that are scattered over a window of that many would leave the cache unread.
const LONG_BLOCK: usize = 512;
const LARGE_WINDOW: usize = 32 << 20;

/// Applies every access in order, and returns the reply if the batch needs one.
pub(super) fn apply(
    batch: &Packet,
    regions: &mut Regions,
    pool: &Pool,
) -> Result<Option<PacketBuilder>> {
    let mut reply = None;
    let mut rest = batch.body();
    while !rest.is_empty() {
        let region = regions.get_mut(Decoded::next_window(rest))?;
        let access = Decoded::take(&mut rest, region.geometry());
        let fetched = match access.fetched_bytes() {
            0 => &mut [],
            bytes => reply
                .get_or_insert_with(|| PacketBuilder::new(pool, PacketKind::REPLY, bytes))
                .extend(pool, bytes),
        };
        access.apply_to(region, batch.header().from, fetched)?;
    }
    let flushes = batch.header().last != 0;
    Ok(reply.or_else(|| flushes.then(|| PacketBuilder::new(pool, PacketKind::REPLY, 0))))
}

/// Whether a batch touches nothing in borrowed windows but counters that their loans leave open.
pub(super) fn avoids_loans(batch: &Packet, regions: &Regions) -> bool {
    let mut rest = batch.body();
    while !rest.is_empty() {
        let Ok(region) = regions.get(Decoded::next_window(rest)) else { return false };
        let access = Decoded::take(&mut rest, region.geometry());
        let ((blocks, bytes), first) = (access.blocks(), access.first_byte());
        let is_counter = blocks == 1 && region.open_counter() == Some((first, bytes));
        if region.is_borrowed() && !is_counter {
            return false;
        }
    }
    true
}

/// One access of a batch.
pub struct Decoded<'a> {
    blocks: Blocks<'a>,
    operands: &'a [u8],
}

impl<'a> Decoded<'a> {
    /// The window of the first access in what is left of a batch's body.
    #[inline]
    pub fn next_window(rest: &[u8]) -> RegionId {
        bytemuck::from_bytes::<Head>(&rest[..HEAD]).window
    }

    /// Takes that access off `rest`, given its window's geometry.
    #[inline(always)]
    pub fn take(rest: &mut &'a [u8], geometry: Geometry) -> Self {
        let head: &Head = bytemuck::from_bytes(&rest[..HEAD]);
        let indices = &rest[HEAD..][..head.index_bytes()];
        *rest = &rest[HEAD + padded(indices.len())..];
        let blocks = Blocks::new(head, indices, geometry);
        let operands = &rest[..head.operand_bytes(blocks.element)];
        *rest = &rest[padded(operands.len())..];
        Self { blocks, operands }
    }

    pub fn window(&self) -> RegionId {
        self.blocks.head.window
    }

    pub fn writes(&self) -> bool {
        self.blocks.head.verb != Verb::GET
    }

    #[inline]
    pub fn fetched_bytes(&self) -> usize {
        let Blocks { head, element, .. } = self.blocks;
        if head.verb.fetches() { head.elements() * element } else { 0 }
    }

    /// How many blocks it has, and the bytes in each.
    #[inline]
    pub fn blocks(&self) -> (usize, usize) {
        let Blocks { head, element, .. } = self.blocks;
        (head.blocks as usize, head.block as usize * element)
    }

    /// Where its first block starts in the window, if that is in bounds.
    #[inline]
    pub fn first_byte(&self) -> usize {
        self.blocks.base.wrapping_add(self.blocks.start(0).wrapping_mul(self.blocks.element))
    }

    #[inline]
    pub fn is_in_bounds(&self) -> bool {
        let Blocks { head, indices, limit, .. } = self.blocks;
        let furthest = match head.index_width {
            0 => self.blocks.start(head.blocks as usize - 1),
            4 => cast_slice(indices).iter().copied().fold(0, u32::max) as usize,
            _ => cast_slice(indices).iter().copied().fold(0, u64::max) as usize,
        };
        furthest.saturating_add(head.block as usize) <= limit
    }

    /// Calls `visit` with the offset and the bytes of each block that is in bounds.
    #[inline(always)]
    pub fn each_block(&self, window: &[u8], mut visit: impl FnMut(usize, &[u8])) {
        if self.blocks.are_words() {
            let indices: &[u32] = cast_slice(self.blocks.indices);
            for (number, &index) in indices.iter().enumerate() {
                let ahead = indices.get(number + WORD_LOOKAHEAD);
                ahead.inspect(|&&ahead| prefetch(window, ahead as usize * WORD));
                let offset = index as usize * WORD;
                window.get(offset..offset + WORD).inspect(|word| visit(offset, word));
            }
            return;
        }
        let _ = self.blocks.each(
            window,
            #[inline(always)]
            |window, here, _| visit(here.start, &window[here]),
        );
    }

    /// Applies it to a window's bytes. `Err` is the start of a block that is out of bounds.
    #[inline]
    pub fn apply(&self, window: &mut [u8], fetched: &mut [u8]) -> Applied {
        match self.writes() {
            true => write(&self.blocks, window, self.operands, fetched),
            false => read(&self.blocks, window, fetched),
        }
    }

    /// A region that is only read does not count as changed.
    #[inline]
    pub(super) fn apply_to(
        &self,
        region: &mut Region,
        origin: Rank,
        fetched: &mut [u8],
    ) -> Result<()> {
        let (blocks, bytes) = self.blocks();
        let applied = if blocks == 1
            && let Some((start, part)) = region.part_with(self.first_byte(), bytes)
        {
            let blocks = self.blocks.within(start, part.len());
            Self { blocks, operands: self.operands }.apply(part, fetched)
        } else if self.writes() {
            self.apply(region.bytes_mut(), fetched)
        } else {
            read(&self.blocks, region.bytes(), fetched)
        };
        applied.map_err(|start| self.blocks.out_of_bounds(origin, start, region))
    }
}

pub fn out_of_bounds(origin: Rank, start: usize, len: usize, region: &Region) -> Error {
    Error::program(format!(
        "an access by rank {origin} is out of bounds: {len} elements at {start} in window {:?}, \
         which has {} here",
        region.name,
        region.elements()
    ))
}

/// `Err` is the start of a block that is out of bounds.
type Applied = std::result::Result<(), usize>;

struct Blocks<'a> {
    head: &'a Head,
    indices: &'a [u8],
    element: usize,
    /// The byte of the window from which positions count, and how many elements follow it.
    base: usize,
    limit: usize,
}

impl<'a> Blocks<'a> {
    #[inline(always)]
    fn new(head: &'a Head, indices: &'a [u8], geometry: Geometry) -> Self {
        let Geometry { element, elements, displacement_unit } = geometry;
        let Some(unit) = displacement_unit else {
            return Self { head, indices, element, base: 0, limit: elements };
        };
        let element = if head.verb.is_atomic() { head.arithmetic.number_type().size() } else { 1 };
        let base = (head.stride as usize).saturating_mul(unit);
        Self { head, indices, element, base, limit: elements.saturating_sub(base) / element }
    }

    /// The same blocks, counted in a part of the window that has them all.
    fn within(&self, start: usize, len: usize) -> Self {
        let limit = (start + len - self.base) / self.element;
        Self { base: self.base.wrapping_sub(start), limit, ..*self }
    }

    /// Whether they have the commonest shape: single words at 32-bit indices.
    fn are_words(&self) -> bool {
        (self.head.index_width, self.head.block, self.element) == (4, 1, WORD)
    }

    /// Whether they are several long ones at a stride, which leaves them apart.
    fn are_long(&self) -> bool {
        let Head { index_width, blocks, block, stride, .. } = *self.head;
        index_width == 0
            && blocks > 1
            && stride >= block.into()
            && block as usize * self.element >= LONG_BLOCK
    }

    #[cold]
    fn out_of_bounds(&self, origin: Rank, start: usize, region: &Region) -> Error {
        let block = self.head.block as usize;
        if region.is_unborrowed() {
            return Error::program(format!(
                "an access by rank {origin} is out of bounds: its {} has {block} bytes at byte {} of a \
                 window that has {} here",
                self.head.verb.name(),
                start as isize,
                region.reachable_bytes()
            ));
        } else if region.displacement_unit.is_none() {
            return out_of_bounds(origin, start, block, region);
        }
        Error::program(format!(
            "an access by rank {origin} is out of bounds: its {} at displacement {} needs at \
             least {} bytes in {}, which has {} here",
            self.head.verb.name(),
            self.head.stride,
            self.base.saturating_add((start + block) * self.element),
            region.name,
            region.elements()
        ))
    }

    /// Calls `visit` with each block's bytes in the window, and in the access.
    #[inline(always)]
    fn each<W: AsRef<[u8]>>(
        &self,
        mut window: W,
        mut visit: impl FnMut(&mut W, Range<usize>, Range<usize>),
    ) -> Applied {
        let (block, element) = (self.head.block as usize, self.element);
        let last = self.limit.checked_sub(block);
        let bytes = block * element;
        for index in 0..self.head.blocks as usize {
            if self.head.index_width != 0 && index + LOOKAHEAD < self.head.blocks as usize {
                prefetch(window.as_ref(), self.start(index + LOOKAHEAD).wrapping_mul(element));
            }
            let start = self.start(index);
            if last.is_none_or(|last| start > last) {
                return Err(start);
            }
            let (here, there) = (self.base.wrapping_add(start * element), index * bytes);
            // A constant length lets the compiler turn the commonest copies into moves.
            match bytes {
                8 => visit(&mut window, here..here + 8, there..there + 8),
                16 => visit(&mut window, here..here + 16, there..there + 16),
                _ => visit(&mut window, here..here + bytes, there..there + bytes),
            }
        }
        Ok(())
    }

    /// The same for the commonest shape, single words at 32-bit indices, with so little to do for
    /// each that many cache misses overlap. `visit` gets the word, and its number in the access.
    #[inline(always)]
    fn each_word(&self, window: &mut [u8], mut visit: impl FnMut(&mut Word, usize)) -> Applied {
        let indices: &[u32] = cast_slice(self.indices);
        let ask = |window: &[u8], index: &u32| prefetch(window, *index as usize * WORD);
        indices.iter().take(WORD_LOOKAHEAD).for_each(|index| ask(window, index));
        for (number, &index) in indices.iter().enumerate() {
            indices.get(number + WORD_LOOKAHEAD).inspect(|ahead| ask(window, ahead));
            visit(window.as_chunks_mut().0.get_mut(index as usize).ok_or(index as usize)?, number);
        }
        Ok(())
    }

    #[inline(always)]
    fn start(&self, index: usize) -> usize {
        match self.head.index_width {
            0 => self.head.offset.saturating_add(self.head.stride.saturating_mul(index as u64))
                as usize,
            4 => u32::from_ne_bytes(self.indices.as_chunks().0[index]) as usize,
            _ => u64::from_ne_bytes(self.indices.as_chunks().0[index]) as usize,
        }
    }
}

fn read(blocks: &Blocks, window: &[u8], fetched: &mut [u8]) -> Applied {
    blocks.each(
        window,
        #[inline(always)]
        |window, here, there| {
            fetched[there].copy_from_slice(&window[here]);
        },
    )
}

fn write(blocks: &Blocks, window: &mut [u8], operands: &[u8], fetched: &mut [u8]) -> Applied {
    let Head { verb, arithmetic, .. } = *blocks.head;
    let are_words = blocks.are_words();
    let replaces = verb == Verb::PUT || verb == Verb::ACCUMULATE && arithmetic.op() == Op::Replace;
    match verb {
        _ if are_words && replaces => {
            let new = operands.as_chunks().0;
            blocks.each_word(window, |word, number| *word = new[number])
        }
        Verb::COMPARE_AND_SWAP if are_words => {
            let (expected, new) = operands.as_chunks().0.split_at(blocks.head.blocks as usize);
            let old = fetched.as_chunks_mut().0;
            blocks.each_word(window, |word, number| {
                old[number] = *word;
                // A branch on a word that is still on its way would stall the fetching of the next.
                *word = select_unpredictable(*word == expected[number], new[number], *word);
            })
        }
        _ if replaces && blocks.are_long() && window.len() >= LARGE_WINDOW => {
            let applied = blocks.each(window, |window, here, there| {
                let (next, to) = (operands.as_ptr().wrapping_add(there.end), &mut window[here]);
                // SAFETY: the blocks do not overlap, and the fence follows the last.
                unsafe { copy_past_cache(to, &operands[there], next) };
            });
            finish_copies();
            applied
        }
        _ if replaces => blocks.each(
            window,
            #[inline(always)]
            |window, here, there| {
                window[here].copy_from_slice(&operands[there]);
            },
        ),
        Verb::COMPARE_AND_SWAP => swap(blocks, window, operands, fetched),
        _ => accumulate(blocks, window, operands, fetched),
    }
}

fn accumulate(blocks: &Blocks, window: &mut [u8], new: &[u8], old: &mut [u8]) -> Applied {
    let arithmetic = blocks.head.arithmetic;
    let (kernel, is_word) = (arithmetic.kernel(), arithmetic.number_type().size() == WORD);
    blocks.each(
        window,
        #[inline(always)]
        |window, here, there| {
            let (cells, new) = (&mut window[here], &new[there.clone()]);
            if !old.is_empty() {
                old[there].copy_from_slice(cells);
            }
            if is_word && cells.len() == WORD {
                copy_bytes(cells, &combine_words(arithmetic, read_word(cells), read_word(new)));
            } else {
                kernel.onto_left(cells, new);
            }
        },
    )
}

/// Compares bits, so a NaN can be expected.
fn swap(blocks: &Blocks, window: &mut [u8], operands: &[u8], old: &mut [u8]) -> Applied {
    let (expected, new) = operands.split_at(operands.len() / 2);
    let size = blocks.head.arithmetic.number_type().size();
    blocks.each(
        window,
        #[inline(always)]
        |window, here, there| {
            old[there.clone()].copy_from_slice(&window[here.clone()]);
            let pairs = expected[there.clone()].chunks(size).zip(new[there].chunks(size));
            for (cell, (expected, new)) in window[here].chunks_mut(size).zip(pairs) {
                if cell == expected {
                    copy_bytes(cell, new);
                }
            }
        },
    )
}
