//! The passes that read or write the caller's arrays, whose points are interleaved and may have any strides.
//!
//! Each converts between those and bundles on its way into or out of a transform, so the conversion
//! takes no pass over memory of its own.

use bytemuck::{cast_slice, cast_slice_mut};
use ftcore::ndarray::{ArrayView2, ArrayViewMut2, s};
use num_complex::Complex64;

use crate::blocks::{Element, Stores, Writer};
use crate::line::{LineFft, Sign};
use crate::passes::{Band, Work, at_least, store_band, transpose};
use crate::radix::Ahead;
use crate::simd::{Bundle, Kernel, LANES, Vector};

/// The interleaved points that are as long as one half of a bundle. Transposing them from eight rows
/// gives as many bundles, with no other shuffle.
const POINTS: usize = LANES / 2;

/// Sets a band to the forward transforms of up to eight rows.
pub struct RowsIn<'a, 'b> {
    pub fft: &'a LineFft,
    pub rows: ArrayView2<'a, Complex64>,
    pub band: &'a mut Band<'b>,
    pub work: &'a mut Work,
}

impl Kernel for RowsIn<'_, '_> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Self { fft, rows, band, work } = self;
        let padded = fft.len().next_multiple_of(POINTS);
        let points = match rows.to_slice().filter(|points| points.len() == LANES * padded) {
            Some(points) => points,
            None => {
                padded_rows(&mut work.row, padded, rows.dim()).assign(&rows);
                &work.row
            }
        };
        let (from, pitch): (&[[f64; LANES]], _) = (cast_slice(points), padded / POINTS);
        let line = at_least(&mut work.line, padded);
        for (at, to) in cast_slice_mut::<_, [[f64; LANES]; LANES]>(line).iter_mut().enumerate() {
            V::transpose(std::array::from_fn(|row| &from[row * pitch + at]), to.each_mut());
        }
        let mut ahead = Ahead::new(points.as_ptr_range().end.cast(), padded);
        fft.run::<V>(&mut line[..fft.len()], &mut work.spare, &mut ahead);
        store_band::<V>(line, fft.positions(Sign::Minus), band);
    }
}

/// Sets up to eight rows to inverse transforms. Bundle `strip` of a row is at its start plus
/// `strip * stride`.
pub struct RowsOut<'a> {
    pub fft: &'a LineFft,
    pub from: &'a [Bundle],
    pub starts: &'a [usize],
    pub stride: usize,
    pub rows: ArrayViewMut2<'a, Complex64>,
    pub work: &'a mut Work,
}

impl Kernel for RowsOut<'_> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Self { fft, from, starts, stride, mut rows, work } = self;
        let line = at_least(&mut work.line, fft.len().next_multiple_of(LANES));
        for (strip, to) in line.as_chunks_mut().0.iter_mut().enumerate() {
            let mut block = [&Bundle::ZERO; LANES];
            for (bundle, start) in block.iter_mut().zip(starts) {
                *bundle = &from[start + strip * stride];
            }
            transpose::<V>(block, to);
        }
        let mut ahead = Ahead::new(rows.as_ptr().cast(), fft.len());
        fft.run::<V>(&mut line[..fft.len()], &mut work.spare, &mut ahead);

        let (padded, positions) = (fft.len().next_multiple_of(POINTS), fft.positions(Sign::Plus));
        match rows.as_slice_mut().filter(|points| points.len() == LANES * padded) {
            Some(points) => store_rows::<V>(line, positions, points),
            None => {
                work.row.resize(LANES * padded, Complex64::ZERO);
                store_rows::<V>(line, positions, &mut work.row);
                let dim = rows.dim();
                rows.assign(&padded_rows(&mut work.row, padded, dim));
            }
        }
    }
}

/// The used corner of eight rows of `padded` points each.
fn padded_rows(
    buffer: &mut Vec<Complex64>,
    padded: usize,
    (rows, len): (usize, usize),
) -> ArrayViewMut2<'_, Complex64> {
    buffer.resize(LANES * padded, Complex64::ZERO);
    let all = ArrayViewMut2::from_shape((LANES, padded), buffer).expect("it has that length");
    all.slice_move(s![..rows, ..len])
}

/// Writes the outputs at `positions` of a line to eight rows, each a multiple of [`POINTS`] long.
#[inline(always)]
fn store_rows<V: Vector>(line: &[Bundle], positions: &[usize], points: &mut [Complex64]) {
    let pitch = points.len() / LANES / POINTS;
    let mut rest = cast_slice_mut::<_, [f64; LANES]>(points).chunks_exact_mut(pitch);
    let mut rows: [_; LANES] = std::array::from_fn(|_| rest.next().expect("there are eight"));
    for (at, positions) in positions.chunks(POINTS).enumerate() {
        let mut from = [&Bundle::ZERO.re; LANES];
        for (point, &position) in positions.iter().enumerate() {
            (from[2 * point], from[2 * point + 1]) = (&line[position].re, &line[position].im);
        }
        let [a, b, c, d, e, f, g, h] = &mut rows;
        let to = [
            &mut a[at], &mut b[at], &mut c[at], &mut d[at], &mut e[at], &mut f[at], &mut g[at],
            &mut h[at],
        ];
        V::transpose(from, to);
    }
}

/// Sets each of `lines`, which are `pitch` apart, to the scaled transform of a strip of `sheet`, in
/// the order of the plan's positions.
pub struct ColumnsIn<'a> {
    pub fft: &'a LineFft,
    pub sheet: ArrayView2<'a, Complex64>,
    pub scale: f64,
    pub lines: &'a mut [Bundle],
    pub pitch: usize,
    pub ahead: Ahead,
    pub work: &'a mut Work,
}

impl Kernel for ColumnsIn<'_> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Self { fft, sheet, scale, lines, pitch, mut ahead, work } = self;
        let strips = sheet.ncols().div_ceil(LANES);
        for (z, row) in sheet.outer_iter().enumerate() {
            let points = match row.to_slice().filter(|points| points.len() == strips * LANES) {
                Some(points) => points,
                None => {
                    work.row.clear();
                    work.row.extend(row);
                    work.row.resize(strips * LANES, Complex64::ZERO);
                    &work.row
                }
            };
            for (strip, points) in points.as_chunks::<LANES>().0.iter().enumerate() {
                V::split(points, scale, &mut lines[strip * pitch + z]);
            }
        }
        for line in lines.chunks_mut(pitch).take(strips) {
            fft.run::<V>(&mut line[..fft.len()], &mut work.spare, &mut ahead);
        }
    }
}

/// Writes `lines`, which are `pitch` apart and have row `z` at `positions[z]`, as the strips of `sheet`.
pub struct ColumnsOut<'a> {
    pub lines: &'a [Bundle],
    pub pitch: usize,
    pub positions: &'a [usize],
    pub sheet: ArrayViewMut2<'a, Complex64>,
    pub stores: Stores,
}

impl Kernel for ColumnsOut<'_> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Self { lines, pitch, positions, mut sheet, stores } = self;
        let writer = Writer(stores);
        for (mut row, &at) in sheet.outer_iter_mut().zip(positions) {
            let whole = row.as_slice_mut().unwrap_or_default().as_chunks_mut::<LANES>().0;
            let written = whole.len() * LANES;
            for (strip, to) in cast_slice_mut::<_, Element>(whole).iter_mut().enumerate() {
                let mut points = Bundle::ZERO;
                V::join(&lines[strip * pitch + at], bytemuck::cast_mut(&mut points));
                writer.write(&points, to);
            }
            for x in written..row.len() {
                row[x] = lines[x / LANES * pitch + at].lane(x % LANES);
            }
        }
    }
}

/// Transforms `lines`, which are `pitch` apart, and leaves each in the order of the plan's positions.
pub struct Lines<'a> {
    pub fft: &'a LineFft,
    /// Unless they are in place: rows with a bundle of each line, and how far apart those are.
    pub from: Option<(&'a [Bundle], usize)>,
    pub lines: &'a mut [Bundle],
    pub pitch: usize,
    pub ahead: Ahead,
    pub spare: &'a mut Vec<Complex64>,
}

impl Kernel for Lines<'_> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Self { fft, from, lines, pitch, mut ahead, spare } = self;
        if let Some((from, row_pitch)) = from {
            let width = lines.len() / pitch;
            for at in 0..fft.len() {
                for (line, bundle) in from[at * row_pitch..][..width].iter().enumerate() {
                    lines[line * pitch + at] = *bundle;
                }
            }
        }
        for line in lines.chunks_exact_mut(pitch) {
            fft.run::<V>(&mut line[..fft.len()], spare, &mut ahead);
        }
    }
}
