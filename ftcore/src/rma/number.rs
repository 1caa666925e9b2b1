//! The arithmetic of atomics and reductions.

use bytemuck::Pod;

use crate::{Error, Result};

/// How a new value is combined with an old one. Integers wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// `old + new`.
    Sum,
    /// `old * new`.
    Product,
    /// The smaller, or NaN if either is.
    Min,
    /// The larger, or NaN if either is.
    Max,
    /// Bitwise and, for integers.
    And,
    /// Bitwise or, for integers.
    Or,
    /// Bitwise exclusive or, for integers.
    Xor,
    /// `new`: an atomic write.
    Replace,
    /// `old`: an atomic read.
    Keep,
}

const OPS: [Op; 9] =
    [Op::Sum, Op::Product, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor, Op::Replace, Op::Keep];

/// A type that atomics and reductions work on: `i32`, `u32`, `i64`, `u64`, `f32` or `f64`.
pub trait Number: Pod + sealed::Sealed {}

mod sealed {
    pub trait Sealed: Sized {
        const CODE: u8;
        const IS_INTEGER: bool;
        fn combine(self, op: super::Op, new: Self) -> Self;
    }
}

macro_rules! integer {
    ($($t:ty = $code:literal),*) => {$(
        impl Number for $t {}
        impl sealed::Sealed for $t {
            const CODE: u8 = $code;
            const IS_INTEGER: bool = true;

            #[inline]
            fn combine(self, op: Op, new: Self) -> Self {
                match op {
                    Op::Sum => self.wrapping_add(new),
                    Op::Product => self.wrapping_mul(new),
                    Op::Min => self.min(new),
                    Op::Max => self.max(new),
                    Op::And => self & new,
                    Op::Or => self | new,
                    Op::Xor => self ^ new,
                    Op::Replace => new,
                    Op::Keep => self,
                }
            }
        }
    )*};
}

macro_rules! float {
    ($($t:ty = $code:literal),*) => {$(
        impl Number for $t {}
        impl sealed::Sealed for $t {
            const CODE: u8 = $code;
            const IS_INTEGER: bool = false;

            #[inline]
            fn combine(self, op: Op, new: Self) -> Self {
                match op {
                    Op::Sum => self + new,
                    Op::Product => self * new,
                    Op::Min if new < self || new.is_nan() => new,
                    Op::Max if new > self || new.is_nan() => new,
                    Op::Replace => new,
                    _ => self,
                }
            }
        }
    )*};
}

integer!(i32 = 0, u32 = 1, i64 = 2, u64 = 3);
float!(f32 = 4, f64 = 5);

/// An operation on a type, in the form that travels.
#[derive(Clone, Copy, Debug, Default, Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Arithmetic {
    pub number: u8,
    op: u8,
}

impl Arithmetic {
    pub fn of<T: Number>(op: Op) -> Result<Self> {
        if !T::IS_INTEGER && matches!(op, Op::And | Op::Or | Op::Xor) {
            return Err(Error::program(format!("Op::{op:?} is for integers only")));
        }
        Ok(Self { number: T::CODE, op: op as u8 })
    }

    pub fn op(self) -> Op {
        OPS[usize::from(self.op)]
    }
}

/// `old[i] = old[i] op new[i]`.
#[inline]
pub(crate) fn combine<T: Number>(op: Op, old: &mut [T], new: &[T]) {
    old.iter_mut().zip(new).for_each(|(old, &new)| *old = old.combine(op, new));
}

/// Calls a generic function with the type that an [`Arithmetic`] names.
macro_rules! with_number {
    ($arithmetic:expr, $function:ident($($argument:expr),*)) => {
        match $arithmetic.number {
            0 => $function::<i32>($($argument),*),
            1 => $function::<u32>($($argument),*),
            2 => $function::<i64>($($argument),*),
            3 => $function::<u64>($($argument),*),
            4 => $function::<f32>($($argument),*),
            _ => $function::<f64>($($argument),*),
        }
    };
}
pub(super) use with_number;
