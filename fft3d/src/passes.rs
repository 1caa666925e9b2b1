//! The local passes along each axis. Every line is copied into work space that fits the first
//! cache, transformed there and copied out, so a pass crosses memory once.

use std::ops::Range;
use std::slice::ChunksMut;

use num_complex::Complex64;

use crate::Size;
use crate::dispatch::Simd;
use crate::line::{LineFft, Sign};
use crate::radix::Ahead;
use crate::simd::{Bundle, Kernel, LANES, Vector};

/// Writes the row along x at `(y, z)`.
pub type Fill<'a> = &'a (dyn Fn(usize, usize, &mut [Complex64]) + Sync);

/// One thread's work space.
#[derive(Default)]
pub struct Work {
    pub line: Vec<Bundle>,
    pub tile: Vec<Bundle>,
    pub spare: Vec<Complex64>,
    pub row: Vec<Complex64>,
}

/// Separable real factors for the spectrum.
pub struct Factors {
    x: Vec<[f64; LANES]>,
    y: Vec<f64>,
    z: Vec<f64>,
}

impl Factors {
    /// Tabulates a function of the signed frequency along each axis.
    pub fn new(size: Size, factor: impl Fn(f64) -> f64) -> Self {
        let [mut x, y, z] = [size.nx(), size.ny(), size.nz()].map(|len| {
            let signed = |k: usize| if 2 * k < len { k as f64 } else { k as f64 - len as f64 };
            (0..len).map(|k| factor(signed(k))).collect::<Vec<_>>()
        });
        x.resize(x.len().next_multiple_of(LANES), 0.0);
        Self { x: x.as_chunks().0.to_vec(), y, z }
    }
}

/// The same few rows from each strip of a plane.
pub type Band<'a> = Vec<&'a mut [Bundle]>;

/// Cuts `columns` of a matrix with rows of `pitch` items into bands of `width` columns.
pub fn bands<T>(
    matrix: &mut [T],
    pitch: usize,
    columns: Range<usize>,
    width: usize,
) -> impl Iterator<Item = Vec<&mut [T]>> {
    let count = columns.len().div_ceil(width);
    let rows = matrix.chunks_exact_mut(pitch.max(1));
    let mut rows: Vec<_> = rows.map(|row| row[columns.clone()].chunks_mut(width)).collect();
    (0..count).map(move |_| rows.iter_mut().filter_map(Iterator::next).collect())
}

pub struct Passes {
    simd: Simd,
    x: LineFft,
    y: LineFft,
    z: LineFft,
}

impl Passes {
    pub fn new(size: Size, simd: Simd) -> Self {
        let [x, y, z] = [size.nx(), size.ny(), size.nz()].map(LineFft::new);
        Self { simd, x, y, z }
    }

    /// Transforms a band of up to eight rows in place.
    pub fn along_x(&self, band: &mut Band, sign: Sign, work: &mut Work) {
        self.simd.run(AlongX { fft: &self.x, band, source: None, sign, work });
    }

    /// Sets a band to the transform of what `fill` gives for the rows from `(y, z)` on.
    pub fn fill_along_x(&self, band: &mut Band, fill: Fill, y: usize, z: usize, work: &mut Work) {
        let source = Some((fill, y, z));
        self.simd.run(AlongX { fft: &self.x, band, source, sign: Sign::Plus, work });
    }

    /// Transforms whole strips in place.
    pub fn along_y(&self, strips: &mut [Bundle], sign: Sign, work: &mut Work) {
        self.simd.run(AlongY { fft: &self.y, strips, sign, work });
    }

    /// Transforms a tile that is stored plane by plane and leaves it column by column.
    pub fn forward_along_z(&self, columns: &mut [Bundle], work: &mut Work) {
        self.simd.run(ForwardZ { fft: &self.z, columns, work });
    }

    /// Multiplies `columns`, which start at column `first`, by `factors`, and writes their inverse
    /// transforms to the lines of `tile`, in the order of [`planes`](Self::planes).
    pub fn evolve_along_z(
        &self,
        columns: &mut [Bundle],
        first: usize,
        factors: &Factors,
        tile: ChunksMut<Bundle>,
        work: &mut Work,
    ) {
        self.simd.run(EvolveZ { fft: &self.z, columns, first, factors, tile, work });
    }

    /// Where each plane's bundle is in an evolved line.
    pub fn planes(&self) -> &[usize] {
        self.z.positions(Sign::Minus)
    }
}

#[inline(always)]
pub fn at_least(line: &mut Vec<Bundle>, len: usize) -> &mut [Bundle] {
    if line.len() < len {
        line.resize(len, Bundle::ZERO);
    }
    &mut line[..len]
}

/// Swaps lanes with bundles: lane `j` of `to[i]` becomes lane `i` of `from[j]`.
#[inline(always)]
pub fn transpose<V: Vector>(from: [&Bundle; LANES], to: &mut [Bundle; LANES]) {
    V::transpose(from.map(|from| &from.re), to.each_mut().map(|to| &mut to.re));
    V::transpose(from.map(|from| &from.im), to.each_mut().map(|to| &mut to.im));
}

struct AlongX<'a, 'b> {
    fft: &'a LineFft,
    band: &'a mut Band<'b>,
    source: Option<(Fill<'a>, usize, usize)>,
    sign: Sign,
    work: &'a mut Work,
}

impl Kernel for AlongX<'_, '_> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Self { fft, band, source, sign, work } = self;
        let line = at_least(&mut work.line, band.len() * LANES);
        if let Some((fill, y, z)) = source {
            work.row.resize(fft.len(), Complex64::ZERO);
            for lane in 0..band[0].len() {
                fill(y + lane, z, &mut work.row);
                for (bundle, &value) in line.iter_mut().zip(&work.row) {
                    bundle.set_lane(lane, value);
                }
            }
        } else {
            for (rows, to) in band.iter().zip(line.as_chunks_mut().0) {
                transpose::<V>(std::array::from_fn(|y| rows.get(y).unwrap_or(&Bundle::ZERO)), to);
            }
        }
        let mut ahead = Ahead::new(std::ptr::null(), 0);
        fft.run::<V>(&mut line[..fft.len()], &mut work.spare, &mut ahead);
        store_band::<V>(line, fft.positions(sign), band);
    }
}

/// Writes the outputs at `positions` of a line along x to a band.
#[inline(always)]
pub fn store_band<V: Vector>(line: &[Bundle], positions: &[usize], band: &mut Band) {
    for (rows, positions) in band.iter_mut().zip(positions.chunks(LANES)) {
        let mut from = [&Bundle::ZERO; LANES];
        for (lane, from) in from.iter_mut().enumerate() {
            if let Some(&at) = positions.get(lane) {
                *from = &line[at];
            }
        }
        if let Some(to) = rows.first_chunk_mut() {
            transpose::<V>(from, to);
        } else {
            let mut whole = [Bundle::ZERO; LANES];
            transpose::<V>(from, &mut whole);
            rows.copy_from_slice(&whole[..rows.len()]);
        }
    }
}

struct AlongY<'a> {
    fft: &'a LineFft,
    strips: &'a mut [Bundle],
    sign: Sign,
    work: &'a mut Work,
}

impl Kernel for AlongY<'_> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Self { fft, strips, sign, work } = self;
        let line = at_least(&mut work.line, fft.len());
        for strip in strips.chunks_exact_mut(fft.len()) {
            line.copy_from_slice(strip);
            let mut ahead = Ahead::new(strip.as_ptr_range().end, fft.len());
            fft.run::<V>(line, &mut work.spare, &mut ahead);
            for (to, &at) in strip.iter_mut().zip(fft.positions(sign)) {
                *to = line[at];
            }
        }
    }
}

struct ForwardZ<'a> {
    fft: &'a LineFft,
    columns: &'a mut [Bundle],
    work: &'a mut Work,
}

impl Kernel for ForwardZ<'_> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Self { fft, columns, work } = self;
        let tile = at_least(&mut work.tile, columns.len());
        tile.copy_from_slice(columns);
        let line = at_least(&mut work.line, fft.len());
        let width = columns.len() / fft.len();
        for (index, column) in columns.chunks_exact_mut(fft.len()).enumerate() {
            for (z, to) in line.iter_mut().enumerate() {
                *to = tile[z * width + index];
            }
            fft.run::<V>(line, &mut work.spare, &mut Ahead::new(std::ptr::null(), 0));
            for (to, &at) in column.iter_mut().zip(fft.positions(Sign::Plus)) {
                *to = line[at];
            }
        }
    }
}

struct EvolveZ<'a> {
    fft: &'a LineFft,
    columns: &'a mut [Bundle],
    first: usize,
    factors: &'a Factors,
    tile: ChunksMut<'a, Bundle>,
    work: &'a mut Work,
}

impl Kernel for EvolveZ<'_> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Self { fft, columns, first, factors, tile, work } = self;
        let ny = factors.y.len();
        for (index, (column, line)) in (first..).zip(columns.chunks_exact_mut(fft.len()).zip(tile))
        {
            let (strip, y, line) = (index / ny, index % ny, &mut line[..fft.len()]);
            let across = factors.x[strip].map(|x| x * factors.y[y]);
            for ((kept, to), &z) in column.iter_mut().zip(&mut *line).zip(&factors.z) {
                for part in 0..V::PARTS {
                    let factor = V::load(&across, part).mul(V::splat(z));
                    for (kept, to) in [(&mut kept.re, &mut to.re), (&mut kept.im, &mut to.im)] {
                        let value = V::load(kept, part).mul(factor);
                        value.store(kept, part);
                        value.store(to, part);
                    }
                }
            }
            let mut ahead = Ahead::new(column.as_ptr_range().end, fft.len());
            fft.run::<V>(line, &mut work.spare, &mut ahead);
        }
    }
}
