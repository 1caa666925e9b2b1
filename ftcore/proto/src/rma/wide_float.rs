//! The floating-point types of 16 bytes, which Rust does not have.

use bytemuck::{Pod, Zeroable};
use rustc_apfloat::{Float, ieee};

use super::element::{Ordered, Real};

/// IEEE's binary128: Fortran's `REAL*16`, and C's `long double` on aarch64.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Quad(u128);

/// The x87's 80 bits, and 48 of padding: C's `long double` on x86-64.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Extended(u128);

macro_rules! in_software {
    ($($t:ident: $soft:ty),*) => {$(
        impl $t {
            fn soft(self) -> $soft {
                <$soft>::from_bits(self.0 & u128::MAX >> (128 - <$soft>::BITS))
            }
        }

        impl Ordered for $t {
            fn is_below(self, other: Self) -> bool {
                self.soft() < other.soft()
            }

            fn is_nan(self) -> bool {
                self.soft().is_nan()
            }
        }

        impl Real for $t {
            fn plus(self, other: Self) -> Self {
                Self((self.soft() + other.soft()).value.to_bits())
            }

            fn times(self, other: Self) -> Self {
                Self((self.soft() * other.soft()).value.to_bits())
            }

            fn negated(self) -> Self {
                Self(self.0 ^ 1 << (<$soft>::BITS - 1))
            }
        }
    )*};
}

in_software!(Quad: ieee::Quad, Extended: ieee::X87DoubleExtended);
