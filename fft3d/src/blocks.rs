//! Copies and puts of rectangles, which are all that a transposition needs.

use ftcore::{At, Rank, Result, Step, Window};

use crate::simd::{Bundle, LANES};

/// A bundle as windows hold it: a piece of a put is not aligned enough for [`Bundle`].
pub type Element = [[f64; LANES]; 2];

/// How a copy treats its destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stores {
    Cached,
    /// Past the caches, which saves fetching lines from memory only to overwrite them.
    Streamed,
}

/// A rectangle in a window whose rows are `pitch` apart. All counts are in bundles.
pub struct Block {
    pub start: usize,
    pub pitch: usize,
    pub rows: usize,
    pub width: usize,
}

/// A rectangle to be read. Its bundle `(row, column)` is `data[row_start(row) + column * stride]`.
pub struct Source<'a, F> {
    pub data: &'a [Bundle],
    pub row_start: F,
    pub stride: usize,
    pub stores: Stores,
}

impl Block {
    /// This rectangle of `data`, for reading.
    pub fn of(self, data: &[Element], stores: Stores) -> Source<'_, impl Fn(usize) -> usize> {
        let row_start = move |row| self.start + row * self.pitch;
        Source { data: bytemuck::cast_slice(data), row_start, stride: 1, stores }
    }
}

impl<F: Fn(usize) -> usize> Source<'_, F> {
    /// Packs the rectangle straight into the puts to a block of `rank`'s window.
    pub fn put(
        &self,
        step: &Step,
        window: &Window<Element>,
        rank: usize,
        to: &Block,
    ) -> Result<()> {
        let &Block { start, pitch, rows, width } = to;
        if rows == 0 || width == 0 {
            return Ok(());
        }
        if rank == step.rank().index() {
            // A put would come a row at a time, and each piece ends in a fence.
            let mut window = step.local_mut(window)?;
            self.copy(
                0,
                0,
                window[start..].chunks_mut(pitch).take(rows).map(|row| &mut row[..width]),
            );
            return Ok(());
        }
        // The log's hash and the target read a put at once, so it stays in the cache.
        let (data, row_start, stride) = (self.data, &self.row_start, self.stride);
        let cached = Source { data, row_start, stride, stores: Stores::Cached };
        let at = At::strided(start, width, pitch);
        step.put_with(window, Rank::new(rank), at, rows * width, |first, piece| {
            let (head, rest) = piece.split_at_mut(piece.len().min(width - first % width));
            let rows = std::iter::once(head).chain(rest.chunks_mut(width));
            cached.copy(first / width, first % width, rows);
        })
    }

    /// Fills `rows` from the rectangle, beginning at `(row, column)`.
    pub fn copy<'a>(
        &self,
        row: usize,
        mut column: usize,
        rows: impl Iterator<Item = &'a mut [Element]>,
    ) {
        let writer = Writer(self.stores);
        for (row, to) in (row..).zip(rows) {
            let from = &self.data[(self.row_start)(row) + column * self.stride..];
            for (index, to) in to.iter_mut().enumerate() {
                writer.write(&from[index * self.stride], to);
            }
            column = 0;
        }
    }
}

/// Writes to memory that is not touched again while the writer lives.
pub struct Writer(pub Stores);

impl Writer {
    #[inline(always)]
    pub fn write(&self, from: &Bundle, to: &mut Element) {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__m128d, _mm_stream_pd};
            let pairs: &[__m128d; LANES] = bytemuck::cast_ref(from);
            let target = to.as_mut_ptr().cast::<__m128d>();
            if self.0 == Stores::Streamed && target.is_aligned() {
                for (index, &pair) in pairs.iter().enumerate() {
                    // SAFETY: SSE2 is part of x86-64. The target is aligned and as long as the
                    // pairs, and the writer's owner holds it until the fence in `drop`.
                    unsafe { _mm_stream_pd(target.add(index).cast(), pair) };
                }
                return;
            }
        }
        *to = [from.re, from.im];
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.0 == Stores::Streamed {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: SSE is part of x86-64.
            unsafe {
                std::arch::x86_64::_mm_sfence();
            }
        }
    }
}
