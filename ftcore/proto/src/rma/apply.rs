//! Applies a batch to the windows.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{cast_slice, pod_collect_to_vec, try_cast_slice_mut};

use super::access::{HEAD, Head, Verb, padded};
use super::number::{Op, Scalar, combine, with_number};
use super::region::{Region, Regions};
use crate::error::{Error, Result};
use crate::ids::Rank;
use crate::memory::{Pool, prefetch};
use crate::packet::{Packet, PacketBuilder, PacketKind};

/// How many indexed blocks ahead to ask for memory.
const LOOKAHEAD: usize = 24;
const WORD_LOOKAHEAD: usize = 64;

const WORD: usize = 8;
type Word = [u8; WORD];

/// Applies every access in order, and returns the reply if the batch needs one.
pub(super) fn apply(
    batch: &Packet,
    regions: &mut Regions,
    pool: &Pool,
) -> Result<Option<PacketBuilder>> {
    let mut reply = None;
    let mut rest = batch.body();
    while !rest.is_empty() {
        let head: Head = *bytemuck::from_bytes(&rest[..HEAD]);
        let region = regions.get_mut(head.window)?;
        let indices = &rest[HEAD..][..head.index_bytes()];
        rest = &rest[HEAD + padded(indices.len())..];
        let blocks = Blocks::new(head, indices, region);
        let operands = &rest[..head.operand_bytes(blocks.element)];
        rest = &rest[padded(operands.len())..];

        let fetched = if head.verb.fetches() {
            let bytes = head.elements() * blocks.element;
            reply
                .get_or_insert_with(|| PacketBuilder::new(pool, PacketKind::REPLY, bytes))
                .extend(pool, bytes)
        } else {
            &mut []
        };
        apply_one(&blocks, region, operands, fetched)
            .map_err(|start| blocks.out_of_bounds(batch.header().from, start, region))?;
    }
    let flushes = batch.header().last != 0;
    Ok(reply.or_else(|| flushes.then(|| PacketBuilder::new(pool, PacketKind::REPLY, 0))))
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
    head: Head,
    indices: &'a [u8],
    element: usize,
    /// The byte of the window from which positions count, and how many elements follow it.
    base: usize,
    limit: usize,
}

impl<'a> Blocks<'a> {
    #[inline]
    fn new(head: Head, indices: &'a [u8], region: &Region) -> Self {
        let Some(unit) = region.displacement_unit else {
            return Self {
                head,
                indices,
                element: region.element,
                base: 0,
                limit: region.elements(),
            };
        };
        let element =
            if head.verb.is_atomic() { with_number!(head.arithmetic, size_of()) } else { 1 };
        let base = (head.stride as usize).saturating_mul(unit);
        Self {
            head,
            indices,
            element,
            base,
            limit: region.elements().saturating_sub(base) / element,
        }
    }

    #[cold]
    fn out_of_bounds(&self, origin: Rank, start: usize, region: &Region) -> Error {
        let block = self.head.block as usize;
        if region.displacement_unit.is_none() {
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
            let (here, there) = (self.base + start * element, index * bytes);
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

fn apply_one(blocks: &Blocks, region: &mut Region, operands: &[u8], fetched: &mut [u8]) -> Applied {
    let Head { verb, arithmetic, index_width, block, .. } = blocks.head;
    let are_words = (index_width, block, blocks.element) == (4, 1, WORD);
    let replaces = verb == Verb::PUT || verb == Verb::ACCUMULATE && arithmetic.op() == Op::Replace;
    match verb {
        _ if are_words && replaces => {
            let new = operands.as_chunks().0;
            blocks.each_word(region.bytes_mut(), |word, number| *word = new[number])
        }
        Verb::COMPARE_AND_SWAP if are_words => {
            let (expected, new) = operands.as_chunks().0.split_at(blocks.head.blocks as usize);
            let old = fetched.as_chunks_mut().0;
            blocks.each_word(region.bytes_mut(), |word, number| {
                old[number] = *word;
                // A branch on a word that is still on its way would stall the fetching of the next.
                *word = select_unpredictable(*word == expected[number], new[number], *word);
            })
        }
        Verb::GET => blocks.each(
            region.bytes(),
            #[inline(always)]
            |window, here, there| {
                fetched[there].copy_from_slice(&window[here]);
            },
        ),
        Verb::PUT => blocks.each(
            region.bytes_mut(),
            #[inline(always)]
            |window, here, there| {
                window[here].copy_from_slice(&operands[there]);
            },
        ),
        Verb::COMPARE_AND_SWAP => match blocks.element {
            1 => swap::<1>(blocks, region, operands, fetched),
            2 => swap::<2>(blocks, region, operands, fetched),
            4 => swap::<4>(blocks, region, operands, fetched),
            _ => swap::<8>(blocks, region, operands, fetched),
        },
        _ => with_number!(arithmetic, accumulate(blocks, region, operands, fetched)),
    }
}

fn accumulate<T: Scalar>(
    blocks: &Blocks,
    region: &mut Region,
    new: &[u8],
    old: &mut [u8],
) -> Applied {
    let op = blocks.head.arithmetic.op();
    blocks.each(
        region.bytes_mut(),
        #[inline(always)]
        |window, here, there| {
            if !old.is_empty() {
                old[there.clone()].copy_from_slice(&window[here.clone()]);
            }
            let (cells, new) = (&mut window[here], cast_slice(&new[there]));
            match try_cast_slice_mut(cells) {
                Ok(aligned) => combine::<T>(op, aligned, new),
                Err(_) => combine_unaligned(op, cells, new),
            }
        },
    )
}

/// A displacement can put a number at any byte of an untyped window.
#[cold]
fn combine_unaligned<T: Scalar>(op: Op, cells: &mut [u8], new: &[T]) {
    let mut aligned = pod_collect_to_vec(cells);
    combine(op, &mut aligned, new);
    cells.copy_from_slice(cast_slice(&aligned));
}

/// Compares bits, so a NaN can be expected.
fn swap<const N: usize>(
    blocks: &Blocks,
    region: &mut Region,
    operands: &[u8],
    old: &mut [u8],
) -> Applied {
    let (expected, new) = operands.split_at(operands.len() / 2);
    blocks.each(
        region.bytes_mut(),
        #[inline(always)]
        |window, here, there| {
            old[there.clone()].copy_from_slice(&window[here.clone()]);
            let pairs =
                expected[there.clone()].as_chunks::<N>().0.iter().zip(new[there].as_chunks().0);
            for (cell, (expected, new)) in window[here].as_chunks_mut::<N>().0.iter_mut().zip(pairs)
            {
                *cell = if cell == expected { *new } else { *cell };
            }
        },
    )
}
