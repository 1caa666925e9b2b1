//! Puts and gets. A put has copied its source when it returns, so none blocks.

use std::ffi::{c_char, c_int};

use bytemuck::Pod;

use crate::access::Strided;
use crate::entry::with;

/// # Safety
/// As for [`Pe::put`](crate::pe::Pe::put), with `count` elements of `size` bytes.
unsafe fn put(
    call: &'static str,
    dest: usize,
    source: usize,
    [count, size]: [usize; 2],
    to: c_int,
) {
    // SAFETY: the conditions are the same.
    with(call, |pe| unsafe { pe.put(pe.target(to), dest, source, pe.bytes(count, size)) });
}

/// # Safety
/// As for [`Pe::get`](crate::pe::Pe::get), with `count` elements of `size` bytes.
unsafe fn get(
    call: &'static str,
    dest: usize,
    source: usize,
    [count, size]: [usize; 2],
    from: c_int,
    waits: bool,
) {
    // SAFETY: the conditions are the same.
    with(call, |pe| unsafe { pe.get(pe.target(from), dest, source, pe.bytes(count, size), waits) });
}

pub fn get_one<T: Pod>(call: &'static str, source: usize, from: c_int) -> T {
    let mut value = T::zeroed();
    // SAFETY: the value has that size, and is there before this returns.
    unsafe { get(call, &raw mut value as usize, source, [1, size_of::<T>()], from, true) };
    value
}

macro_rules! contiguous {
    ($type:literal, $bits:literal, $size:expr) => {
        contiguous!($type, $bits, $size, "", true);
        contiguous!($type, $bits, $size, "_nbi", false);
    };
    ($type:literal, $bits:literal, $size:expr, $suffix:literal, $waits:literal) => {
        export!(in any context [$type, "_put", $bits, $suffix](dest: usize, source: usize, count: usize, to: c_int),
            |call| put(call, dest, source, [count, $size], to));
        export!(in any context [$type, "_get", $bits, $suffix](dest: usize, source: usize, count: usize, from: c_int),
            |call| get(call, dest, source, [count, $size], from, $waits));
    };
}

macro_rules! strided {
    ($type:literal, $verb:literal, $bits:literal, $size:expr, $method:ident) => {
        export!(in any context [$type, $verb, $bits](dest: usize, source: usize, dst: isize, sst: isize, count: usize, target: c_int), |call| {
            let dest = Strided { address: dest, stride: dst, size: $size };
            let source = Strided { address: source, stride: sst, size: $size };
            with(call, |pe| pe.$method(pe.target(target), dest, source, count))
        });
    };
}

macro_rules! arrays {
    ($type:literal, $bits:literal, $size:expr) => {
        contiguous!($type, $bits, $size);
        strided!($type, "_iput", $bits, $size, put_strided);
        strided!($type, "_iget", $bits, $size, get_strided);
    };
}

macro_rules! typed {
    ($name:literal, $type:ty) => {
        arrays!($name, "", size_of::<$type>());
        export!(in any context [$name, "_p"](dest: usize, value: $type, to: c_int),
            |call| put(call, dest, &raw const value as usize, [1, size_of::<$type>()], to));
        export!(in any context [$name, "_g"](source: usize, from: c_int) -> $type,
            |call| get_one(call, source, from));
    };
}

for_types!(standard, typed);
for_types!(real, typed);
for_types!(short, typed);
for_types!(typed: "_char" c_char, "_schar" i8, "_uchar" u8, "_int8" i8, "_int16" i16, "_uint8" u8, "_uint16" u16);
arrays!("_longdouble", "", size_of::<super::collectives::LongDouble>());
arrays!("", "8", 1);
arrays!("", "16", 2);
arrays!("", "32", 4);
arrays!("", "64", 8);
arrays!("", "128", 16);
contiguous!("", "mem", 1);
