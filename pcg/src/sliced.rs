//! The stored matrix: slices of eight rows, which are multiplied in step.
//!
//! A slice is a list of strips, each with one value for every row. In general a strip has eight column
//! indices too, and short rows are padded with zeros. Where the slice's entries lie on few diagonals, as they
//! do in any banded matrix, each strip is one diagonal and has one index, so the product needs no gather.
//!
//! Columns are local: the rank's own rows first, then its halo. If single precision holds all of a rank's
//! values exactly, as it does those of a graph's Laplacian or a pattern, they are kept so. That changes no
//! bit of the product, which is bound by memory.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use ftcore::{Array, Job, Local, Result, Step};

use crate::arrays::{narrow, store};
use crate::rows::Rows;
use crate::simd::{BLOCK, LANES, prefetch};

type Strip<Value = f64> = [Value; LANES];

/// How many strips ahead of their use the values and indices are requested.
const AHEAD: usize = 64;

/// Where a slice begins. It is diagonal if it has as many indices as strips.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Start {
    strip: u32,
    index: u32,
}

/// The protected arrays of a matrix.
#[derive(Clone, Copy)]
pub(crate) struct Sliced {
    starts: Array<Start>,
    /// One of the two is empty.
    strips: Array<Strip>,
    singles: Array<Strip<f32>>,
    indices: Array<u32>,
    reach: Array<u32>,
}

/// A borrowed matrix.
pub(crate) struct Borrowed<'a> {
    starts: Local<'a, [Start]>,
    strips: Local<'a, [Strip]>,
    singles: Local<'a, [Strip<f32>]>,
    indices: Local<'a, [u32]>,
    reach: Local<'a, [u32]>,
}

/// A matrix that threads can share.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    starts: &'a [Start],
    strips: &'a [Strip],
    singles: &'a [Strip<f32>],
    indices: &'a [u32],
    reach: &'a [u32],
}

impl Sliced {
    pub fn declare(job: &mut Job, prefix: &str) -> Result<Self> {
        Ok(Self {
            starts: job.array(&format!("{prefix}matrix slices"), 0)?,
            strips: job.array(&format!("{prefix}matrix values"), 0)?,
            singles: job.array(&format!("{prefix}matrix values in single precision"), 0)?,
            indices: job.array(&format!("{prefix}matrix indices"), 0)?,
            reach: job.array(&format!("{prefix}matrix reach"), 0)?,
        })
    }

    /// Lays out `rows`, whose columns outside their range are those in `halo`.
    pub fn fill(&self, step: &mut Step, rows: &Rows, halo: &[usize]) -> Result<()> {
        let range = rows.range();
        let mut builder =
            Builder { rows, halo, strips: Vec::new(), indices: Vec::new(), entries: Vec::new() };
        builder.strips.reserve(rows.nonzeros() / (LANES - 1));
        narrow(range.len() + halo.len())?;
        let mut starts = vec![Start::zeroed()];
        let mut reach = vec![0; range.len().div_ceil(BLOCK)];
        for first in (0..range.len()).step_by(LANES) {
            let end = builder.push_slice(first..range.len().min(first + LANES));
            starts.push(Start {
                strip: narrow(builder.strips.len())?,
                index: narrow(builder.indices.len())?,
            });
            reach[first / BLOCK] =
                reach[first / BLOCK].max(end.next_multiple_of(LANES).min(range.len()) as u32);
        }
        store(step, &self.starts, &starts)?;
        let narrowed = |strip: &Strip| strip.map(|value| value as f32);
        let mut singles = Vec::new();
        if builder.strips.iter().all(|strip| narrowed(strip).map(f64::from) == *strip) {
            singles = std::mem::take(&mut builder.strips).iter().map(narrowed).collect();
        }
        store(step, &self.singles, &singles)?;
        store(step, &self.strips, &builder.strips)?;
        store(step, &self.indices, &builder.indices)?;
        store(step, &self.reach, &reach)
    }

    pub fn borrow<'a>(&self, step: &'a Step) -> Result<Borrowed<'a>> {
        Ok(Borrowed {
            starts: step.local(&self.starts)?,
            strips: step.local(&self.strips)?,
            singles: step.local(&self.singles)?,
            indices: step.local(&self.indices)?,
            reach: step.local(&self.reach)?,
        })
    }
}

impl Borrowed<'_> {
    pub fn view(&self) -> View<'_> {
        View {
            starts: &self.starts,
            strips: &self.strips,
            singles: &self.singles,
            indices: &self.indices,
            reach: &self.reach,
        }
    }
}

impl View<'_> {
    /// How many of the rank's own elements a block of rows reads, counted from the first. It includes the
    /// block's own rows.
    #[inline]
    pub fn reach(&self, block: usize) -> usize {
        self.reach[block] as usize
    }

    /// Sets `y` to one block of the rows of A·x.
    #[inline(always)]
    pub fn multiply(&self, block: usize, x: &[f64], y: &mut [f64]) {
        if self.strips.is_empty() {
            self.multiply_block(self.singles, block, x, y);
        } else {
            self.multiply_block(self.strips, block, x, y);
        }
    }

    #[inline(always)]
    fn multiply_block<V: Copy + Into<f64>>(
        &self,
        strips: &[Strip<V>],
        block: usize,
        x: &[f64],
        y: &mut [f64],
    ) {
        let first = block * (BLOCK / LANES);
        let (whole, rest) = y.as_chunks_mut::<LANES>();
        for (slice, y) in (first..).zip(&mut *whole) {
            *y = self.multiply_slice(strips, slice, x);
        }
        if !rest.is_empty() {
            rest.copy_from_slice(
                &self.multiply_slice(strips, first + whole.len(), x)[..rest.len()],
            );
        }
    }

    #[inline(always)]
    fn multiply_slice<V: Copy + Into<f64>>(
        &self,
        strips: &[Strip<V>],
        slice: usize,
        x: &[f64],
    ) -> Strip {
        let (start, end) = (self.starts[slice], self.starts[slice + 1]);
        let strips = &strips[start.strip as usize..end.strip as usize];
        let indices = &self.indices[start.index as usize..end.index as usize];
        let mut sums = [0.0; LANES];
        if indices.len() == strips.len() {
            for (strip, &column) in strips.iter().zip(indices) {
                prefetch(strip, AHEAD);
                let x = &x[column as usize..column as usize + LANES];
                (0..LANES).for_each(|lane| sums[lane] += strip[lane].into() * x[lane]);
            }
        } else {
            for (strip, columns) in strips.iter().zip(indices.as_chunks::<LANES>().0) {
                prefetch(strip, AHEAD);
                prefetch(columns, AHEAD);
                (0..LANES)
                    .for_each(|lane| sums[lane] += strip[lane].into() * x[columns[lane] as usize]);
            }
        }
        sums
    }
}

struct Builder<'a> {
    rows: &'a Rows,
    halo: &'a [usize],
    strips: Vec<Strip>,
    indices: Vec<u32>,
    /// The current slice: each entry's lane, place in its row, local column and value.
    entries: Vec<(usize, usize, usize, f64)>,
}

impl Builder<'_> {
    /// Appends the slice of these local rows, and returns its reach.
    fn push_slice(&mut self, slice: Range<usize>) -> usize {
        let own = self.rows.range();
        let local = |column: usize| match own.contains(&column) {
            true => column - own.start,
            false => own.len() + self.halo.partition_point(|&other| other < column),
        };
        self.entries.clear();
        for (lane, row) in slice.clone().enumerate() {
            let entries = self.rows.row(own.start + row).iter().enumerate();
            self.entries.extend(
                entries.map(|(place, &(column, value))| (lane, place, local(column), value)),
            );
        }
        let width = self.entries.iter().map(|entry| entry.1 + 1).max().unwrap_or(0);
        let (first_strip, first_index) = (self.strips.len(), self.indices.len());
        let span = if let Some(diagonals) = self.diagonals(width) {
            self.strips.resize(first_strip + diagonals.len(), [0.0; LANES]);
            self.indices.extend(diagonals.iter().map(|&column| column as u32));
            for &(lane, _, column, value) in &self.entries {
                let strip = diagonals.partition_point(|&other| other < column - lane);
                self.strips[first_strip + strip][lane] = value;
            }
            LANES
        } else {
            self.strips.resize(first_strip + width, [0.0; LANES]);
            self.indices.resize(first_index + width * LANES, slice.start as u32);
            for &(lane, place, column, value) in &self.entries {
                self.strips[first_strip + place][lane] = value;
                self.indices[first_index + place * LANES + lane] = column as u32;
            }
            1
        };
        let columns = self.indices[first_index..].iter().map(|&column| column as usize);
        let ends =
            columns.filter(|&column| column < own.len()).map(|column| own.len().min(column + span));
        ends.fold(slice.end, usize::max)
    }

    /// The first row's column on each of the slice's diagonals, if all of them stay inside the vector and
    /// they take no more room than `width` general strips.
    fn diagonals(&self, width: usize) -> Option<Vec<usize>> {
        let most = width * (size_of::<Strip>() + LANES * size_of::<u32>())
            / (size_of::<Strip>() + size_of::<u32>());
        let columns = self.rows.range().len() + self.halo.len();
        let firsts = self.entries.iter().map(|&(lane, _, column, _)| {
            column.checked_sub(lane).filter(|first| first + LANES <= columns)
        });
        let mut diagonals = firsts.collect::<Option<Vec<_>>>()?;
        diagonals.sort_unstable();
        diagonals.dedup();
        (diagonals.len() <= most).then_some(diagonals)
    }
}
