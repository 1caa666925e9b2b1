//! The arithmetic of atomics and reductions, and the names under which it travels.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

pub use super::element::Op;
use super::element::{Complex, Element, Located, OPS};
use super::kernel::Kernel;
use super::wide_float::{Extended, Quad};
use crate::error::{Error, Result};

/// A type that atomics work on, with every engine: `i32`, `u32`, `i64`, `u64`, `f32` or `f64`.
pub trait Number: Scalar {}

/// A type that reductions work on: a [`Number`], or an integer of 8 or 16 bits.
pub trait Scalar: Pod + sealed::Sealed {}

mod sealed {
    pub trait Sealed: super::Element {
        const TYPE: super::NumberType;
    }
}

macro_rules! number_types {
    ($($name:ident: $type:ty,)*) => {
        /// Every type that has kernels. `F80` is the x87's format in 16 bytes, and a complex type is
        /// named by its parts. `F64AtI32` is a value and its index with no padding between or after
        /// them, on which [`Op::Min`] and [`Op::Max`] are MPI's `MINLOC` and `MAXLOC`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum NumberType {
            $($name,)*
        }

        impl NumberType {
            const ALL: &[Self] = &[$(Self::$name),*];

            /// The bytes in one element.
            #[inline]
            pub fn size(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$type>(),)*
                }
            }

            /// `None` if the type does not have this operation.
            pub fn kernel(self, op: Op) -> Option<Kernel> {
                match self {
                    $(Self::$name => Kernel::of::<$type>(op),)*
                }
            }
        }
    };
}

number_types! {
    I32: i32,
    U32: u32,
    I64: i64,
    U64: u64,
    F32: f32,
    F64: f64,
    I8: i8,
    U8: u8,
    I16: i16,
    U16: u16,
    I128: i128,
    F80: Extended,
    F128: Quad,
    ComplexF32: Complex<f32>,
    ComplexF64: Complex<f64>,
    ComplexF80: Complex<Extended>,
    ComplexF128: Complex<Quad>,
    I16AtI32: Located<i16, i32>,
    I32AtI32: Located<i32, i32>,
    I64AtI32: Located<i64, i32>,
    F32AtI32: Located<f32, i32>,
    F64AtI32: Located<f64, i32>,
    F80AtI32: Located<Extended, i32>,
    F128AtI32: Located<Quad, i32>,
    F32AtF32: Located<f32, f32>,
    F64AtF64: Located<f64, f64>,
}

macro_rules! scalars {
    ($($t:ty = $name:ident),*) => {$(
        impl Scalar for $t {}
        impl sealed::Sealed for $t {
            const TYPE: NumberType = NumberType::$name;
        }
    )*};
}

scalars!(i32 = I32, u32 = U32, i64 = I64, u64 = U64, f32 = F32, f64 = F64);
scalars!(i8 = I8, u8 = U8, i16 = I16, u16 = U16);

impl Number for i32 {}
impl Number for u32 {}
impl Number for i64 {}
impl Number for u64 {}
impl Number for f32 {}
impl Number for f64 {}

/// An operation on a type, in the form that travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Arithmetic {
    pub number: u8,
    op: u8,
}

impl Arithmetic {
    /// `None` if the type does not have this operation.
    pub fn new(number: NumberType, op: Op) -> Option<Self> {
        number.kernel(op).map(|_| Self { number: number as u8, op: op as u8 })
    }

    #[inline]
    pub fn of<T: Scalar>(op: Op) -> Result<Self> {
        if T::OPS >> op as u16 & 1 == 0 {
            return Err(Error::program(format!("Op::{op:?} is for integers only")));
        }
        Ok(Self { number: T::TYPE as u8, op: op as u8 })
    }

    #[inline]
    pub fn op(self) -> Op {
        OPS[usize::from(self.op)]
    }

    #[inline]
    pub fn number_type(self) -> NumberType {
        NumberType::ALL[usize::from(self.number)]
    }

    #[inline]
    pub fn kernel(self) -> Kernel {
        self.number_type()
            .kernel(self.op())
            .expect("an Arithmetic is made only of what has a kernel")
    }
}

/// `old[i] = old[i] op new[i]`, for slices of one length and an operation that the type has.
#[inline(always)]
pub fn combine<T: Scalar>(op: Op, old: &mut [T], new: &[T]) {
    if let ([old], &[new]) = (&mut *old, new) {
        *old = old.combine(op, new);
    } else {
        let kernel = T::TYPE.kernel(op).expect("the type has the operation");
        kernel.onto_left(cast_slice_mut(old), cast_slice(new));
    }
}
