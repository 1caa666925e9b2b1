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
    /// Starts to bring a bundle into the cache. Any address will do.
    fn prefetch(_bundle: *const Bundle) {}
}

/// Code that is compiled once for each instruction set. `run` and all that it calls must be
/// `#[inline(always)]`, or they are compiled for the baseline.
pub trait Kernel {
    fn run<V: Vector>(self);
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub enum Simd {
    Portable,
    #[cfg(target_arch = "x86_64")]
    X86(crate::x86::Extension),
}

impl Simd {
    /// All that can be used, from the narrowest to the widest.
    pub fn available() -> impl Iterator<Item = Self> {
        let all = std::iter::once(Self::Portable);
        #[cfg(target_arch = "x86_64")]
        let all = all.chain(crate::x86::Extension::detect().map(Self::X86));
        all
    }

    pub fn widest() -> Self {
        Self::available().last().unwrap_or(Self::Portable)
    }

    pub fn run(self, kernel: impl Kernel) {
        match self {
            Self::Portable => kernel.run::<Pair>(),
            #[cfg(target_arch = "x86_64")]
            Self::X86(extension) => extension.run(kernel),
        }
    }
}

/// Plain arithmetic, which the compiler maps to SSE2 or NEON.
#[derive(Clone, Copy)]
struct Pair(f64, f64);

impl Vector for Pair {
    const PARTS: usize = LANES / 2;

    #[inline(always)]
    fn splat(value: f64) -> Self {
        Self(value, value)
    }
    #[inline(always)]
    fn load(from: &[f64; LANES], part: usize) -> Self {
        Self(from[2 * part], from[2 * part + 1])
    }
    #[inline(always)]
    fn store(self, to: &mut [f64; LANES], part: usize) {
        (to[2 * part], to[2 * part + 1]) = (self.0, self.1);
    }
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0, self.1 - other.1)
    }
    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(self.0 * other.0, self.1 * other.1)
    }
    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        self.add(a.mul(b))
    }
    #[inline(always)]
    fn sub_product(self, a: Self, b: Self) -> Self {
        self.sub(a.mul(b))
    }
    #[inline(always)]
    fn transpose(from: [&[f64; LANES]; LANES], to: [&mut [f64; LANES]; LANES]) {
        for (i, row) in to.into_iter().enumerate() {
            *row = from.map(|column| column[i]);
        }
    }
}
