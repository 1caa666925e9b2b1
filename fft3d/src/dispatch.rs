//! Chooses the instruction set that a kernel runs on.

use crate::simd::{Kernel, LANES, Vector};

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
