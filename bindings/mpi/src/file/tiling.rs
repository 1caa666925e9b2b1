//! A datatype that is laid end to end, in a file or in memory.

use ftcore::messaging::Block;

use crate::flatten::FlatType;
use crate::host::*;
use crate::shape::TypeShape;

/// Positions count the bytes of the blocks, and offsets those of the file or the memory.
pub struct Tiling {
    origin: i64,
    /// Those of one tile. With none, all bytes from the origin on belong to it.
    blocks: Vec<Block>,
    /// The position in its tile at which each block ends.
    ends: Vec<u64>,
    extent: i64,
    /// Whether offsets grow with positions.
    pub is_ascending: bool,
}

impl Tiling {
    pub fn whole(origin: i64) -> Self {
        Self { origin, blocks: Vec::new(), ends: Vec::new(), extent: 0, is_ascending: true }
    }

    /// A type of no size counts as one with no gaps.
    pub fn new(origin: i64, datatype: MPI_Datatype) -> Outcome<Self> {
        if TypeShape::of(datatype)?.is_dense {
            return Ok(Self::whole(origin));
        }
        let FlatType { blocks, extent, .. } = FlatType::of_one(datatype)?;
        if let [only] = blocks[..]
            && only.len as i64 == extent
        {
            return Ok(Self::whole(origin + only.offset));
        }
        let add = |sum: &mut u64, block: &Block| Some(*sum + block.len).inspect(|&end| *sum = end);
        let starts = blocks.iter().skip(1).map(|it| it.offset).chain([blocks[0].offset + extent]);
        let is_ascending =
            blocks.iter().zip(starts).all(|(it, next)| it.offset + it.len as i64 <= next);
        Ok(Self {
            origin,
            ends: blocks.iter().scan(0, add).collect(),
            blocks,
            extent,
            is_ascending,
        })
    }

    pub fn has_gaps(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// The mean length of a block, and the mean distance from one to the next.
    pub fn grain(&self) -> [u64; 2] {
        let mean = |total: u64| total.checked_div(self.blocks.len() as u64).unwrap_or(u64::MAX);
        let span = self
            .blocks
            .last()
            .map_or(0, |last| last.offset.abs_diff(self.blocks[0].offset) + last.len);
        [self.ends.last().copied().unwrap_or(0), span].map(mean)
    }

    /// The runs of `len` bytes from `position` on.
    pub fn runs(&self, position: u64, len: u64) -> Runs<'_> {
        let Some(&size) = self.ends.last() else {
            let run = (self.origin.wrapping_add(position as i64), len);
            return Runs { tiling: self, run, index: 0, base: 0, left: len };
        };
        let (tile, within) = (position / size, position % size);
        let index = self.ends.partition_point(|&end| end <= within);
        let (block, rest) = (self.blocks[index], self.ends[index] - within);
        let base = self.origin.wrapping_add((tile as i64).wrapping_mul(self.extent));
        let run = (base.wrapping_add(block.offset + (block.len - rest) as i64), rest);
        Runs { tiling: self, run, index, base, left: len }
    }

    pub fn offset_of(&self, position: u64) -> i64 {
        self.runs(position, 1).run.0
    }

    /// The first position that is at `offset` or beyond.
    pub fn position_of(&self, offset: u64) -> u64 {
        let (mut low, mut high) = (0, offset);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.offset_of(middle) as u64 >= offset {
                (low, middle)
            } else {
                (middle + 1, high)
            };
        }
        low
    }
}

/// Goes through bytes of a tiling in the order of their positions.
pub struct Runs<'t> {
    tiling: &'t Tiling,
    /// The offset and the length of what is left of the block at `index`, in the tile at `base`.
    run: (i64, u64),
    index: usize,
    base: i64,
    pub left: u64,
}

impl Runs<'_> {
    /// The offset and the length of the next bytes that follow each other.
    #[inline]
    pub fn peek(&self) -> Option<(i64, usize)> {
        (self.left > 0).then(|| (self.run.0, self.run.1.min(self.left) as usize))
    }

    /// Passes so many of those.
    #[inline]
    pub fn skip(&mut self, len: usize) {
        self.run = (self.run.0.wrapping_add(len as i64), self.run.1 - len as u64);
        self.left -= len as u64;
        let Tiling { blocks, extent, .. } = self.tiling;
        if self.run.1 == 0 && self.left > 0 {
            self.index += 1;
            if self.index == blocks.len() {
                (self.index, self.base) = (0, self.base.wrapping_add(*extent));
            }
            self.run = (self.base.wrapping_add(blocks[self.index].offset), blocks[self.index].len);
        }
    }

    /// The next run in memory, cut to `most` bytes.
    ///
    /// # Safety
    /// The offsets are addresses of a buffer of the program's, which the call may use during `'m`.
    #[inline]
    pub unsafe fn take<'m>(&mut self, most: usize) -> &'m mut [u8] {
        let (address, len) = self.peek().map_or((0, 0), |(address, len)| (address, len.min(most)));
        self.skip(len);
        // SAFETY: the same conditions.
        unsafe { array_mut(std::ptr::with_exposed_provenance_mut(address as usize), len) }
    }

    /// Adds the next `len` bytes in memory to `bytes`.
    ///
    /// # Safety
    /// As for [`take`](Self::take).
    #[inline]
    pub unsafe fn gather(&mut self, len: usize, bytes: &mut Vec<u8>) {
        let end = bytes.len() + len;
        while bytes.len() < end {
            // SAFETY: the same conditions.
            bytes.extend_from_slice(unsafe { self.take(end - bytes.len()) });
        }
    }

    /// # Safety
    /// As for [`take`](Self::take).
    #[inline]
    pub unsafe fn scatter(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            // SAFETY: the same conditions.
            let room = unsafe { self.take(bytes.len()) };
            room.copy_from_slice(&bytes[..room.len()]);
            bytes = &bytes[room.len()..];
        }
    }
}
