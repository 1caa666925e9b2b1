//! Checks what C passes, and turns it into Rust values. An error names the argument as the header does.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Display;
use std::ptr::NonNull;

use bytemuck::Pod;
use ftcore::{Error, Op, Rank, Result};

use crate::constants::*;

/// An argument's name, and its value.
pub(crate) type Named<T> = (&'static str, T);

macro_rules! named {
    ($argument:ident) => {
        (stringify!($argument), $argument)
    };
}
pub(crate) use named;

/// Evaluates `$body` with `$t` as the Rust type of a [`Named`] datatype.
macro_rules! with_datatype {
    ($datatype:expr, $t:ident => $body:expr) => {
        with_datatype!(@ $datatype, $t, $body, FTCORE_BYTE u8, FTCORE_INT8_T i8, FTCORE_UINT8_T u8,
            FTCORE_INT16_T i16, FTCORE_UINT16_T u16, FTCORE_INT32_T i32, FTCORE_UINT32_T u32,
            FTCORE_INT64_T i64, FTCORE_UINT64_T u64, FTCORE_FLOAT f32, FTCORE_DOUBLE f64)
    };
    (@ $datatype:expr, $t:ident, $body:expr, $($name:ident $number:ty),*) => {
        match $datatype {
            $((_, $crate::constants::$name) => {
                type $t = $number;
                $body
            })*
            (name, _) => Err(ftcore::Error::program(format!(
                "{name} is none of ftcore's datatypes, such as FTCORE_DOUBLE"
            ))),
        }
    };
}
pub(crate) use with_datatype;

pub(crate) fn non_negative<N: Copy + Display + TryInto<usize>>(
    name: &str,
    number: N,
) -> Result<usize> {
    let why = |_| Error::program(format!("{name} is {number}, but must not be negative"));
    number.try_into().map_err(why)
}

/// One of the job's `ranks`.
pub(crate) fn rank((name, number): Named<c_int>, ranks: usize) -> Result<Rank> {
    let why =
        || Error::program(format!("{name} is {number}, but the ranks are 0 to {}", ranks - 1));
    usize::try_from(number).ok().filter(|&index| index < ranks).map(Rank::new).ok_or_else(why)
}

/// As [`rank`], or `None` for `FTCORE_PROC_NULL`.
pub(crate) fn peer(number: Named<c_int>, ranks: usize) -> Result<Option<Rank>> {
    (number.1 != FTCORE_PROC_NULL).then(|| rank(number, ranks)).transpose()
}

/// An operation that `datatype` has.
pub(crate) fn op(op: ftcore_op, datatype: ftcore_datatype) -> Result<Op> {
    let (op, name) = match op {
        FTCORE_SUM => (Op::Sum, "FTCORE_SUM"),
        FTCORE_PROD => (Op::Product, "FTCORE_PROD"),
        FTCORE_MIN => (Op::Min, "FTCORE_MIN"),
        FTCORE_MAX => (Op::Max, "FTCORE_MAX"),
        FTCORE_BAND => (Op::And, "FTCORE_BAND"),
        FTCORE_BOR => (Op::Or, "FTCORE_BOR"),
        FTCORE_BXOR => (Op::Xor, "FTCORE_BXOR"),
        FTCORE_LAND => (Op::LogicalAnd, "FTCORE_LAND"),
        FTCORE_LOR => (Op::LogicalOr, "FTCORE_LOR"),
        FTCORE_LXOR => (Op::LogicalXor, "FTCORE_LXOR"),
        FTCORE_REPLACE => return Ok(Op::Replace),
        FTCORE_NO_OP => return Ok(Op::Keep),
        _ => return Err(Error::program("op is none of ftcore's operations, such as FTCORE_SUM")),
    };
    let datatype = match datatype {
        FTCORE_BYTE if !matches!(op, Op::And | Op::Or | Op::Xor) => "FTCORE_BYTE",
        FTCORE_FLOAT if op.needs_integers() => "FTCORE_FLOAT",
        FTCORE_DOUBLE if op.needs_integers() => "FTCORE_DOUBLE",
        _ => return Ok(op),
    };
    Err(Error::program(format!("{name} is not defined for {datatype}")))
}

/// The size of `count` elements.
pub(crate) fn bytes(count: Named<c_int>, datatype: Named<ftcore_datatype>) -> Result<usize> {
    Ok(non_negative(count.0, count.1)? * with_datatype!(datatype, T => Ok(size_of::<T>()))?)
}

/// The program's memory, of any alignment. Two spans may overlap, so the safe methods only copy, and
/// those that give a reference are unsafe.
#[derive(Clone, Copy)]
pub(crate) struct ProgramBytes {
    start: NonNull<u8>,
    pub len: usize,
}

impl ProgramBytes {
    /// # Safety
    /// `start` is null, or stays valid for `len` bytes while the span or a copy of it is used, for
    /// writing too if it is written. No other thread uses that memory during a call of ftcore.
    pub unsafe fn new((name, start): Named<*const c_void>, len: usize) -> Result<Self> {
        let why = match NonNull::new(start.cast_mut().cast()) {
            _ if len == 0 => return Ok(Self { start: NonNull::dangling(), len }),
            _ if is_in_place(start) => "cannot be FTCORE_IN_PLACE here",
            None => "is null or, in Fortran, not contiguous",
            Some(start) => return Ok(Self { start, len }),
        };
        Err(Error::program(format!("{name} {why}")))
    }

    /// # Safety
    /// Nothing writes the memory while the reference lives.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: `new` requires the memory to be valid, and the caller keeps writers away.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// # Safety
    /// The memory is writable, and nothing else reads or writes it while the reference lives.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: `new` requires the memory to be valid, and the caller keeps all others away.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    /// A copy is made only if the memory is not aligned.
    ///
    /// # Safety
    /// Nothing writes the memory while the result lives.
    pub unsafe fn elements<T: Pod>(&self) -> Cow<'_, [T]> {
        // SAFETY: `bytes` has the same condition.
        bytemuck::try_cast_slice(unsafe { self.bytes() })
            .map_or_else(|_| self.to_vec().into(), Cow::Borrowed)
    }

    pub fn to_vec<T: Pod>(self) -> Vec<T> {
        // SAFETY: the reference ends with the copy.
        bytemuck::pod_collect_to_vec(unsafe { self.bytes() })
    }

    pub fn address(self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.len)
    }

    /// Its `len` bytes from `offset` on, which it must have.
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a part lies outside its buffer");
        // SAFETY: the offset is inside the memory, or at its end.
        Self { start: unsafe { self.start.add(offset) }, len }
    }

    /// `values` must have its size.
    pub fn fill<T: Pod>(self, values: &[T]) {
        assert_eq!(size_of_val(values), self.len, "a result must have the size of its buffer");
        // SAFETY: both have this length, and `new` requires a span that is written to be writable.
        unsafe { self.start.as_ptr().copy_from(values.as_ptr().cast(), self.len) };
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (self.start.addr().get(), other.start.addr().get());
        a.max(b) < a.saturating_add(self.len).min(b.saturating_add(other.len))
    }
}

/// Whether a buffer is `FTCORE_IN_PLACE`, which `cbindgen.toml` defines.
pub(crate) fn is_in_place(buffer: *const c_void) -> bool {
    buffer.addr() == 1
}

/// Writes an output argument.
///
/// # Safety
/// `to` is null, or valid for writing a `T`. It need not be aligned.
pub(crate) unsafe fn write_out<T>(to: *mut T, value: T) -> Result<()> {
    let to = NonNull::new(to).ok_or_else(|| Error::program("the pointer for a result is null"))?;
    // SAFETY: `to` is not null, and so is valid for writing.
    unsafe { to.write_unaligned(value) };
    Ok(())
}

/// # Safety
/// `text` is null, or ends in a NUL.
pub(crate) unsafe fn text(text: *const c_char) -> Result<String> {
    if text.is_null() {
        return Err(Error::program("a string is null"));
    }
    // SAFETY: `text` is not null, and so ends in a NUL.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// A list of the job's `ranks`, without any `FTCORE_PROC_NULL`.
///
/// # Safety
/// `list` is null, or valid for reading `count` numbers.
pub(crate) unsafe fn group(list: *const c_int, count: c_int, ranks: usize) -> Result<Vec<Rank>> {
    let len = non_negative("count", count)? * size_of::<c_int>();
    // SAFETY: `list` has `count` numbers, and the span ends with this function.
    let span = unsafe { ProgramBytes::new(("ranks", list.cast()), len) }?;
    let member = |&number| peer(("an element of ranks", number), ranks).transpose();
    span.to_vec::<c_int>().iter().filter_map(member).collect()
}
