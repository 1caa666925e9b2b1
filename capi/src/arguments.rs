//! Checks what C passes, and turns it into Rust values.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Display;
use std::ptr::NonNull;

use bytemuck::Pod;
use ftcore::{Error, Op, Rank, Result};

use crate::constants::*;

/// Evaluates `$body` with `$t` as the Rust type of a numeric datatype.
macro_rules! with_number {
    ($datatype:expr, $t:ident => $body:expr) => {
        with_number!(@ $datatype, $t, $body, FTCORE_INT32_T i32, FTCORE_UINT32_T u32,
            FTCORE_INT64_T i64, FTCORE_UINT64_T u64, FTCORE_FLOAT f32, FTCORE_DOUBLE f64)
    };
    (@ $datatype:expr, $t:ident, $body:expr, $($name:ident $number:ty),*) => {
        match $datatype {
            $($crate::constants::$name => {
                type $t = $number;
                $body
            })*
            other => Err(ftcore::Error::program(format!("{other} is not a numeric datatype"))),
        }
    };
}
pub(crate) use with_number;

pub(crate) fn non_negative<N: Copy + Display + TryInto<usize>>(
    what: &str,
    number: N,
) -> Result<usize> {
    number.try_into().map_err(|_| Error::program(format!("the {what} is {number}")))
}

pub(crate) fn rank(number: c_int) -> Result<Rank> {
    non_negative("rank", number).map(Rank::new)
}

pub(crate) fn op(op: ftcore_op) -> Result<Op> {
    Ok(match op {
        FTCORE_SUM => Op::Sum,
        FTCORE_PROD => Op::Product,
        FTCORE_MIN => Op::Min,
        FTCORE_MAX => Op::Max,
        FTCORE_BAND => Op::And,
        FTCORE_BOR => Op::Or,
        FTCORE_BXOR => Op::Xor,
        FTCORE_REPLACE => Op::Replace,
        FTCORE_NO_OP => Op::Keep,
        _ => return Err(Error::program(format!("{op} is not an operation"))),
    })
}

/// The size of `count` elements.
pub(crate) fn bytes(count: c_int, datatype: ftcore_datatype) -> Result<usize> {
    let size = match datatype {
        FTCORE_BYTE => 1,
        _ => with_number!(datatype, T => Ok(size_of::<T>()))?,
    };
    Ok(non_negative("count", count)? * size)
}

/// The caller's memory, of any alignment. No reference to it outlives a call.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: NonNull<u8>,
    pub len: usize,
}

impl Span {
    /// `start` must be null, or stay valid for `len` bytes while the span is used, for writing too
    /// if it is written.
    pub unsafe fn new(start: *const c_void, len: usize) -> Result<Self> {
        let start = NonNull::new(start.cast_mut().cast()).or((len == 0).then(NonNull::dangling));
        let why = || Error::program("a buffer is null or, in Fortran, not contiguous");
        Ok(Self { start: start.ok_or_else(why)?, len })
    }

    /// As [`new`](Self::new), for `count` elements.
    pub unsafe fn of(start: *const c_void, count: c_int, kind: ftcore_datatype) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(start, bytes(count, kind)?) }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the promise of `new`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the promise of `new`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    /// A copy is made only if the memory is not aligned.
    pub fn elements<T: Pod>(&self) -> Cow<'_, [T]> {
        let copy = |_| bytemuck::pod_collect_to_vec(self.bytes()).into();
        bytemuck::try_cast_slice(self.bytes()).map_or_else(copy, Cow::Borrowed)
    }

    pub fn fill<T: Pod>(mut self, values: &[T]) -> Result<()> {
        if size_of_val(values) != self.len {
            let (sent, room) = (size_of_val(values), self.len);
            return Err(Error::program(format!("{sent} bytes arrive for a buffer of {room}")));
        }
        self.bytes_mut().copy_from_slice(bytemuck::cast_slice(values));
        Ok(())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (self.start.addr().get(), other.start.addr().get());
        a.max(b) < a.saturating_add(self.len).min(b.saturating_add(other.len))
    }
}

/// Gives the caller a value. `to` must be null, or valid for writing.
pub(crate) unsafe fn write_out<T>(to: *mut T, value: T) -> Result<()> {
    let to = NonNull::new(to).ok_or_else(|| Error::program("the pointer for a result is null"))?;
    // SAFETY: the caller's promise.
    unsafe { to.write_unaligned(value) };
    Ok(())
}

/// `text` must be null, or end in a NUL.
pub(crate) unsafe fn text(text: *const c_char) -> Result<String> {
    if text.is_null() {
        return Err(Error::program("a string is null"));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// `ranks` must be null, or valid for `count` numbers.
pub(crate) unsafe fn ranks(ranks: *const c_int, count: c_int) -> Result<Vec<Rank>> {
    // SAFETY: the caller's promise.
    let span = unsafe { Span::of(ranks.cast(), count, FTCORE_INT) }?;
    span.elements::<c_int>().iter().copied().map(rank).collect()
}
