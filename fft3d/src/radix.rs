//! The tuned kernel for powers of two: decimation in frequency, in place, on whole bundles.
//!
//! The first stage has radix 2, 4 or 8 and all later ones radix 8. The exponent is negative, and
//! the output is left in digit-reversed order for the copy that follows to undo.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use num_complex::Complex64;

use crate::simd::{Bundle, Vector};

/// The stages and twiddle factors for one length.
pub struct Radix {
    first: Stage,
    middle: Vec<Stage>,
}

struct Stage {
    radix: usize,
    /// The length of the transforms that this stage splits.
    len: usize,
    /// For each butterfly, the factors of all outputs but the first.
    twiddles: Vec<Complex64>,
}

/// Memory that the caller needs next. Asking for a little of it in every butterfly lets it arrive
/// while the arithmetic runs.
pub struct Ahead {
    next: *const Bundle,
    end: *const Bundle,
    /// The length of a row, the bytes from one to the next, and how many follow this one.
    len: usize,
    pitch: isize,
    more: usize,
}

impl Ahead {
    pub fn new(start: *const Bundle, len: usize) -> Self {
        Self::rows(start, len, 0, 1)
    }

    /// So many rows of `len` bundles, which are `pitch` bytes apart.
    pub fn rows(start: *const Bundle, len: usize, pitch: isize, count: usize) -> Self {
        Self {
            next: start,
            end: start.wrapping_add(len),
            len,
            pitch,
            more: count.saturating_sub(1),
        }
    }

    #[inline(always)]
    pub fn fetch<V: Vector>(&mut self, bundles: usize) {
        if self.next < self.end {
            for i in 0..bundles {
                V::prefetch(self.next.wrapping_add(i));
            }
            self.next = self.next.wrapping_add(bundles);
            if self.next >= self.end && self.more > 0 {
                self.end = self.end.wrapping_byte_offset(self.pitch);
                (self.next, self.more) = (self.end.wrapping_sub(self.len), self.more - 1);
            }
        }
    }
}

impl Radix {
    /// Plans a power of two from 16 up.
    pub fn new(len: usize) -> Option<Self> {
        if len < 16 || !len.is_power_of_two() {
            return None;
        }
        let first = Stage::new([8, 2, 4][len.ilog2() as usize % 3], len);
        let lens = std::iter::successors(Some(len / first.radix), |len| Some(len / 8));
        let middle = lens.take_while(|&len| len > 8).map(|len| Stage::new(8, len)).collect();
        Some(Self { first, middle })
    }

    /// Where `run` leaves output `k`.
    pub fn position(&self, mut k: usize) -> usize {
        let mut position = 0;
        for stage in std::iter::once(&self.first).chain(&self.middle) {
            position += k % stage.radix * (stage.len / stage.radix);
            k /= stage.radix;
        }
        position + k
    }

    #[inline(always)]
    pub fn run<V: Vector>(&self, line: &mut [Bundle], ahead: &mut Ahead) {
        match self.first.radix {
            2 => self.first.run::<V, 2>(line, ahead),
            4 => self.first.run::<V, 4>(line, ahead),
            _ => self.first.run::<V, 8>(line, ahead),
        }
        // Each part is finished before the next is begun, so long lines stay in the first cache.
        for part in line.chunks_exact_mut(self.first.len / self.first.radix) {
            for stage in &self.middle {
                for block in part.chunks_exact_mut(stage.len) {
                    stage.run::<V, 8>(block, ahead);
                }
            }
            for block in part.as_chunks_mut::<8>().0 {
                ahead.fetch::<V>(3);
                butterfly::<V, 8>(block, 0, 1, &[]);
            }
        }
    }
}

impl Stage {
    fn new(radix: usize, len: usize) -> Self {
        let root = |power: usize| Complex64::cis(-TAU * power as f64 / len as f64);
        let twiddles = (0..len / radix).flat_map(|j| (1..radix).map(move |r| root(j * r)));
        Self { radix, len, twiddles: twiddles.collect() }
    }

    #[inline(always)]
    fn run<V: Vector, const R: usize>(&self, block: &mut [Bundle], ahead: &mut Ahead) {
        let stride = block.len() / R;
        for (j, twiddles) in (0..stride).zip(self.twiddles.chunks_exact(R - 1)) {
            ahead.fetch::<V>((3 * R).div_ceil(8));
            butterfly::<V, R>(block, j, stride, twiddles);
        }
    }
}

/// Transforms the `R` elements `first`, `first + stride`, ... and applies the twiddle factors.
#[inline(always)]
fn butterfly<V: Vector, const R: usize>(
    block: &mut [Bundle],
    first: usize,
    stride: usize,
    twiddles: &[Complex64],
) {
    for part in 0..V::PARTS {
        let mut x = [Lanes { re: V::splat(0.0), im: V::splat(0.0) }; 8];
        for r in 0..R {
            let from = &block[first + r * stride];
            x[r] = Lanes { re: V::load(&from.re, part), im: V::load(&from.im, part) };
        }
        match R {
            2 => (x[0], x[1]) = x[0].plus_minus(x[1]),
            4 => [x[0], x[1], x[2], x[3]] = dft4(x[0], x[1], x[2], x[3]),
            _ => x = dft8(x),
        }
        for r in 0..R {
            let y = if r == 0 || twiddles.is_empty() { x[r] } else { x[r].times(twiddles[r - 1]) };
            let to = &mut block[first + r * stride];
            y.re.store(&mut to.re, part);
            y.im.store(&mut to.im, part);
        }
    }
}

#[inline(always)]
fn dft4<V: Vector>(a: Lanes<V>, b: Lanes<V>, c: Lanes<V>, d: Lanes<V>) -> [Lanes<V>; 4] {
    let (even_sum, even_difference) = a.plus_minus(c);
    let (odd_sum, odd_difference) = b.plus_minus(d);
    let (y0, y2) = even_sum.plus_minus(odd_sum);
    let (y3, y1) = even_difference.plus_minus_i(odd_difference);
    [y0, y1, y2, y3]
}

#[inline(always)]
fn dft8<V: Vector>(x: [Lanes<V>; 8]) -> [Lanes<V>; 8] {
    let even = dft4(x[0], x[2], x[4], x[6]);
    let odd = dft4(x[1], x[3], x[5], x[7]);
    let (y0, y4) = even[0].plus_minus(odd[0]);
    let (y6, y2) = even[2].plus_minus_i(odd[2]);
    // The eighth roots are (1 - i) / sqrt 2 and -(1 + i) / sqrt 2.
    let one = Lanes { re: odd[1].re.add(odd[1].im), im: odd[1].im.sub(odd[1].re) };
    let three = Lanes { re: odd[3].re.sub(odd[3].im), im: odd[3].im.add(odd[3].re) };
    let (y1, y5) = even[1].plus_minus_scaled(one, FRAC_1_SQRT_2);
    let (y7, y3) = even[3].plus_minus_scaled(three, FRAC_1_SQRT_2);
    [y0, y1, y2, y3, y4, y5, y6, y7]
}

/// A complex number in each lane.
#[derive(Clone, Copy)]
struct Lanes<V> {
    re: V,
    im: V,
}

impl<V: Vector> Lanes<V> {
    /// `self ± b`
    #[inline(always)]
    fn plus_minus(self, b: Self) -> (Self, Self) {
        let Self { re, im } = self;
        (Self { re: re.add(b.re), im: im.add(b.im) }, Self { re: re.sub(b.re), im: im.sub(b.im) })
    }

    /// `self ± i b`
    #[inline(always)]
    fn plus_minus_i(self, b: Self) -> (Self, Self) {
        let Self { re, im } = self;
        (Self { re: re.sub(b.im), im: im.add(b.re) }, Self { re: re.add(b.im), im: im.sub(b.re) })
    }

    /// `self ± scale b`
    #[inline(always)]
    fn plus_minus_scaled(self, b: Self, scale: f64) -> (Self, Self) {
        let (Self { re, im }, scale) = (self, V::splat(scale));
        (
            Self { re: re.add_product(scale, b.re), im: im.add_product(scale, b.im) },
            Self { re: re.sub_product(scale, b.re), im: im.sub_product(scale, b.im) },
        )
    }

    #[inline(always)]
    fn times(self, factor: Complex64) -> Self {
        let (re, im) = (V::splat(factor.re), V::splat(factor.im));
        Self {
            re: self.re.mul(re).sub_product(self.im, im),
            im: self.im.mul(re).add_product(self.re, im),
        }
    }
}
