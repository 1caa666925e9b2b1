//! The loops of reductions and accumulates, one for each operation and type.
//!
//! The compiler vectorises them. Lanes never mix and nothing is fused, so a result has the same bits
//! with any width of vector.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::element::{Element, OPS, Op};

/// Combines `other` into `out`, which is the left operand if the flag is set.
///
/// # Safety
/// The processor has the features that the loop was compiled for.
type Loop = unsafe fn(out: &mut [u8], other: &[u8], is_out_left: bool);

/// An operation on arrays of one type, as bytes with any alignment. Both operands of a call have the
/// same length, which is a whole number of elements.
#[derive(Clone, Copy)]
pub struct Kernel {
    run: Loop,
    element_size: usize,
}

impl Kernel {
    /// `None` if the type does not have this operation.
    #[inline]
    pub(super) fn of<T: Element>(op: Op) -> Option<Self> {
        macro_rules! choose {
            ($($op:ident)*) => {
                match op {
                    $(Op::$op if const { T::OPS >> Op::$op as u16 & 1 != 0 } => {
                        fastest::<T, { Op::$op as usize }>()
                    })*
                    _ => return None,
                }
            };
        }
        let run =
            choose!(Sum Product Min Max And Or Xor Replace Keep LogicalAnd LogicalOr LogicalXor);
        Some(Self { run, element_size: size_of::<T>() })
    }

    #[inline]
    pub fn element_size(self) -> usize {
        self.element_size
    }

    /// `left[i] = left[i] op right[i]`. An accumulate has the window on the left.
    #[inline]
    pub fn onto_left(self, left: &mut [u8], right: &[u8]) {
        // SAFETY: `fastest` has chosen the loop for this processor.
        unsafe { (self.run)(left, right, true) }
    }

    /// `right[i] = left[i] op right[i]`.
    #[inline]
    pub fn onto_right(self, left: &[u8], right: &mut [u8]) {
        // SAFETY: `fastest` has chosen the loop for this processor.
        unsafe { (self.run)(right, left, false) }
    }
}

#[inline]
fn fastest<T: Element, const OP: usize>() -> Loop {
    #[cfg(target_arch = "x86_64")]
    if T::IS_VECTORISED && is_x86_feature_detected!("avx2") {
        return with_avx2::<T, OP>;
    }
    portable::<T, OP>
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn with_avx2<T: Element, const OP: usize>(out: &mut [u8], other: &[u8], is_out_left: bool) {
    portable::<T, OP>(out, other, is_out_left);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Unaligned<T>(T);

#[inline(always)]
fn portable<T: Element, const OP: usize>(out: &mut [u8], other: &[u8], is_out_left: bool) {
    assert_eq!(out.len(), other.len(), "operands have one length");
    let pairs = cast_slice_mut::<u8, Unaligned<T>>(out).iter_mut().zip(cast_slice(other));
    if is_out_left {
        for (out, &Unaligned(right)) in pairs {
            out.0 = T::combine(out.0, const { OPS[OP] }, right);
        }
    } else {
        for (out, &Unaligned(left)) in pairs {
            out.0 = T::combine(left, const { OPS[OP] }, out.0);
        }
    }
}
