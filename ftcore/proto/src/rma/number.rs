//! The arithmetic of atomics and reductions.

use bytemuck::Pod;

use crate::error::{Error, Result};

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
    /// 1 if neither is 0, and else 0. For integers.
    LogicalAnd,
    /// 1 if either is not 0, and else 0. For integers.
    LogicalOr,
    /// 1 if exactly one is not 0, and else 0. For integers.
    LogicalXor,
}

const OPS: [Op; 12] = {
    use Op::*;
    [Sum, Product, Min, Max, And, Or, Xor, Replace, Keep, LogicalAnd, LogicalOr, LogicalXor]
};

impl Op {
    /// Whether it is bitwise or logical, and so has no meaning for floats.
    pub fn needs_integers(self) -> bool {
        use Op::*;
        matches!(self, And | Or | Xor | LogicalAnd | LogicalOr | LogicalXor)
    }
}

/// A type that atomics work on, with every engine: `i32`, `u32`, `i64`, `u64`, `f32` or `f64`.
pub trait Number: Scalar {}

/// A type that reductions work on: a [`Number`], or an integer of 8 or 16 bits.
pub trait Scalar: Pod + sealed::Sealed {}

mod sealed {
    pub trait Sealed: Sized {
        const CODE: u8;
        const IS_INTEGER: bool;
        fn combine(self, op: super::Op, new: Self) -> Self;
    }
}

macro_rules! integer {
    ($($t:ty = $code:literal),*) => {$(
        impl Scalar for $t {}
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
                    Op::LogicalAnd => (self != 0 && new != 0).into(),
                    Op::LogicalOr => (self != 0 || new != 0).into(),
                    Op::LogicalXor => ((self != 0) != (new != 0)).into(),
                }
            }
        }
    )*};
}

macro_rules! float {
    ($($t:ty = $code:literal),*) => {$(
        impl Scalar for $t {}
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

integer!(i32 = 0, u32 = 1, i64 = 2, u64 = 3, i8 = 6, u8 = 7, i16 = 8, u16 = 9);
float!(f32 = 4, f64 = 5);

impl Number for i32 {}
impl Number for u32 {}
impl Number for i64 {}
impl Number for u64 {}
impl Number for f32 {}
impl Number for f64 {}

/// An operation on a type, in the form that travels.
#[derive(Clone, Copy, Debug, Default, Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Arithmetic {
    pub number: u8,
    op: u8,
}

impl Arithmetic {
    #[inline]
    pub fn of<T: Scalar>(op: Op) -> Result<Self> {
        if !T::IS_INTEGER && op.needs_integers() {
            return Err(Error::program(format!("Op::{op:?} is for integers only")));
        }
        Ok(Self { number: T::CODE, op: op as u8 })
    }

    #[inline]
    pub fn op(self) -> Op {
        OPS[usize::from(self.op)]
    }
}

/// `old[i] = old[i] op new[i]`.
#[inline(always)]
pub fn combine<T: Scalar>(op: Op, old: &mut [T], new: &[T]) {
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
            5 => $function::<f64>($($argument),*),
            6 => $function::<i8>($($argument),*),
            7 => $function::<u8>($($argument),*),
            8 => $function::<i16>($($argument),*),
            _ => $function::<u16>($($argument),*),
        }
    };
}
pub(super) use with_number;
