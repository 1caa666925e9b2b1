//! Eight complex numbers side by side, and the vector instructions that work on them.

use bytemuck::{Pod, Zeroable};
use num_complex::Complex64;

/// How many lines are transformed at once.
pub const LANES: usize = 8;

/// One element from each of [`LANES`] lines. With the real and imaginary parts apart, a transform
/// is the scalar algorithm on vectors and needs no shuffles.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Bundle {
    pub re: [f64; LANES],
    pub im: [f64; LANES],
}

impl Bundle {
    pub const ZERO: Self = Self { re: [0.0; LANES], im: [0.0; LANES] };

    #[inline(always)]
    pub fn lane(&self, lane: usize) -> Complex64 {
        Complex64::new(self.re[lane], self.im[lane])
    }

    #[inline(always)]
    pub fn set_lane(&mut self, lane: usize, value: Complex64) {
        (self.re[lane], self.im[lane]) = (value.re, value.im);
    }
}

/// A register that holds one of the `PARTS` equal parts of a bundle's lanes.
pub trait Vector: Copy {
    const PARTS: usize;
    fn splat(value: f64) -> Self;
    fn load(from: &[f64; LANES], part: usize) -> Self;
    fn store(self, to: &mut [f64; LANES], part: usize);
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// `self + a * b`
    fn add_product(self, a: Self, b: Self) -> Self;
    /// `self - a * b`
    fn sub_product(self, a: Self, b: Self) -> Self;
    /// Sets `to[i][j]` to `from[j][i]`.
    fn transpose(from: [&[f64; LANES]; LANES], to: [&mut [f64; LANES]; LANES]);
    /// Separates the parts of `points`, and multiplies them by `scale`.
    #[inline(always)]
    fn split(points: &[Complex64; LANES], scale: f64, to: &mut Bundle) {
        for (lane, point) in points.iter().enumerate() {
            to.set_lane(lane, point * scale);
        }
    }
    /// Interleaves the parts again.
    #[inline(always)]
    fn join(from: &Bundle, points: &mut [Complex64; LANES]) {
        for (lane, point) in points.iter_mut().enumerate() {
            *point = from.lane(lane);
        }
    }
    /// Starts to bring a bundle into the cache. Any address will do.
    fn prefetch(_bundle: *const Bundle) {}
}

/// Code that is compiled once for each instruction set. `run` and all that it calls must be
/// `#[inline(always)]`, or they are compiled for the baseline.
pub trait Kernel {
    fn run<V: Vector>(self);
}
