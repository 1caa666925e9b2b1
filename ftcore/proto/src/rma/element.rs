//! What each operation does to one element of each type.

use bytemuck::{Pod, Zeroable};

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

pub(super) const OPS: [Op; 12] = {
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

const fn set_of(ops: &[Op]) -> u16 {
    match ops {
        [] => 0,
        [first, rest @ ..] => 1 << *first as u16 | set_of(rest),
    }
}

/// A type with arithmetic. A result depends on the operands' bits alone, also if they are NaNs.
pub trait Element: Pod {
    /// A bit for each operation that has a meaning for this type.
    const OPS: u16;
    /// Whether processors have vector instructions for it.
    const IS_VECTORISED: bool;

    /// `self op new`, for an `op` that the type has.
    fn combine(self, op: Op, new: Self) -> Self;
}

/// A type with an order. A NaN is neither below nor above anything.
pub trait Ordered: Element {
    fn is_below(self, other: Self) -> bool;

    fn is_nan(self) -> bool {
        false
    }
}

/// A floating-point type.
pub trait Real: Ordered {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn negated(self) -> Self;
}

macro_rules! integers {
    ($($t:ty),*) => {$(
        impl Element for $t {
            const OPS: u16 = set_of(&OPS);
            const IS_VECTORISED: bool = size_of::<Self>() <= 8;

            #[inline(always)]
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
                    Op::LogicalAnd => ((self != 0) & (new != 0)).into(),
                    Op::LogicalOr => ((self != 0) | (new != 0)).into(),
                    Op::LogicalXor => ((self != 0) != (new != 0)).into(),
                }
            }
        }

        impl Ordered for $t {
            #[inline(always)]
            fn is_below(self, other: Self) -> bool {
                self < other
            }
        }
    )*};
}

integers!(i8, u8, i16, u16, i32, u32, i64, u64, i128);

impl<T: Real> Element for T {
    const OPS: u16 = set_of(&[Op::Sum, Op::Product, Op::Min, Op::Max, Op::Replace, Op::Keep]);
    const IS_VECTORISED: bool = size_of::<Self>() <= 8;

    #[inline(always)]
    fn combine(self, op: Op, new: Self) -> Self {
        match op {
            Op::Sum => self.plus(new),
            Op::Product => self.times(new),
            Op::Min if new.is_below(self) | new.is_nan() => new,
            Op::Max if self.is_below(new) | new.is_nan() => new,
            Op::Replace => new,
            _ => self,
        }
    }
}

macro_rules! floats {
    ($($t:ty),*) => {$(
        impl Ordered for $t {
            #[inline(always)]
            fn is_below(self, other: Self) -> bool {
                self < other
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                <$t>::is_nan(self)
            }
        }

        // Of two NaNs a processor keeps the first, and a compiler may swap operands. So these never
        // give it two that differ.
        impl Real for $t {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + if self.is_nan() { 0.0 } else { other }
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * if self.is_nan() { 1.0 } else { other }
            }

            #[inline(always)]
            fn negated(self) -> Self {
                -self
            }
        }
    )*};
}

floats!(f32, f64);

/// The real and the imaginary part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Complex<T>([T; 2]);

impl<T: Real> Element for Complex<T> {
    const OPS: u16 = set_of(&[Op::Sum, Op::Product, Op::Replace, Op::Keep]);
    const IS_VECTORISED: bool = T::IS_VECTORISED;

    #[inline(always)]
    fn combine(self, op: Op, new: Self) -> Self {
        let ([a, b], [c, d]) = (self.0, new.0);
        match op {
            Op::Sum => Self([a.plus(c), b.plus(d)]),
            Op::Product => {
                Self([a.times(c).plus(b.times(d).negated()), a.times(d).plus(b.times(c))])
            }
            Op::Replace => new,
            _ => self,
        }
    }
}

/// A value and its index, with no padding. [`Op::Min`] and [`Op::Max`] are MPI's `MINLOC` and `MAXLOC`:
/// of two equal values, the one with the lower index wins.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Located<V, I>(V, I);

impl<V: Ordered, I: Ordered> Element for Located<V, I> {
    const OPS: u16 = set_of(&[Op::Min, Op::Max, Op::Replace, Op::Keep]);
    const IS_VECTORISED: bool = false;

    #[inline(always)]
    fn combine(self, op: Op, new: Self) -> Self {
        let (Self(old_value, old_index), Self(new_value, new_index)) = (self, new);
        let beats = |a: V, b: V| match (a.is_nan(), b.is_nan()) {
            (false, false) if op == Op::Min => a.is_below(b),
            (false, false) => b.is_below(a),
            (a, b) => a && !b,
        };
        let is_new = match op {
            Op::Min | Op::Max => {
                beats(new_value, old_value)
                    || !beats(old_value, new_value) && new_index.is_below(old_index)
            }
            _ => op == Op::Replace,
        };
        if is_new { new } else { self }
    }
}
