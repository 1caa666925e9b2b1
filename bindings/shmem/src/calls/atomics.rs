//! Atomic memory operations.

use std::ffi::c_int;

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice};
use ftcore::Op;
use ftcore::messaging::{Arithmetic, Verb};

use super::rma::get_one;
use crate::entry::with;

/// The operations of atomics need only the width of a type, since signed sums wrap around too.
#[inline]
fn arithmetic<T>(op: Op) -> Arithmetic {
    let number = if size_of::<T>() == size_of::<u32>() {
        Arithmetic::of::<u32>(op)
    } else {
        Arithmetic::of::<u64>(op)
    };
    number.expect("an integer has every operation")
}

#[inline]
pub fn update<T: Pod>(call: &'static str, op: Op, dest: usize, value: T, target: c_int) {
    let action = (Verb::ACCUMULATE, arithmetic::<T>(op));
    with(call, |pe| pe.update(pe.target(target), dest, action, bytes_of(&value)));
}

fn fetch<T: Pod>(
    call: &'static str,
    (verb, op): (Verb, Op),
    dest: usize,
    operands: &[T],
    target: c_int,
) -> T {
    let (mut old, action) = (T::zeroed(), (verb, arithmetic::<T>(op)));
    with(call, |pe| {
        pe.fetch(pe.target(target), dest, action, cast_slice(operands), bytes_of_mut(&mut old))
    });
    old
}

pub fn fetch_and<T: Pod>(call: &'static str, op: Op, dest: usize, value: T, target: c_int) -> T {
    fetch(call, (Verb::GET_ACCUMULATE, op), dest, &[value], target)
}

pub fn compare_and_swap<T: Pod>(
    call: &'static str,
    dest: usize,
    expected: T,
    new: T,
    target: c_int,
) -> T {
    fetch(call, (Verb::COMPARE_AND_SWAP, Op::Replace), dest, &[expected, new], target)
}

/// An operation under the name that fetches nothing, and under the one that does.
macro_rules! operation {
    ([$($scope:tt)*] $name:literal, $type:ty, $op:ident, $plain:literal, $fetching:literal) => {
        export!($($scope)* [$name, $plain](dest: usize, value: $type, target: c_int),
            |call| update(call, Op::$op, dest, value, target));
        export!($($scope)* [$name, $fetching](dest: usize, value: $type, target: c_int) -> $type,
            |call| fetch_and(call, Op::$op, dest, value, target));
    };
}

macro_rules! extended {
    ($name:literal, $type:ty) => {
        extended!([in any context] $name, $type, "_atomic_fetch", "_atomic_set", "_atomic_swap");
    };
    ([$($scope:tt)*] $name:literal, $type:ty, $fetch:literal, $set:literal, $swap:literal) => {
        operation!([$($scope)*] $name, $type, Replace, $set, $swap);
        // A target serves one access at a time, so any get is atomic.
        export!($($scope)* [$name, $fetch](source: usize, target: c_int) -> $type,
            |call| get_one(call, source, target));
    };
}

macro_rules! standard {
    ($name:literal, $type:ty) => {
        standard!([in any context] $name, $type, "_atomic_add", "_atomic_fetch_add", "_atomic_inc",
            "_atomic_fetch_inc", "_atomic_compare_swap");
    };
    ([$($scope:tt)*] $name:literal, $type:ty, $add:literal, $fadd:literal, $inc:literal, $finc:literal, $cswap:literal) => {
        operation!([$($scope)*] $name, $type, Sum, $add, $fadd);
        export!($($scope)* [$name, $inc](dest: usize, target: c_int),
            |call| update::<$type>(call, Op::Sum, dest, 1, target));
        export!($($scope)* [$name, $finc](dest: usize, target: c_int) -> $type,
            |call| fetch_and(call, Op::Sum, dest, 1, target));
        export!($($scope)* [$name, $cswap](dest: usize, expected: $type, new: $type, target: c_int) -> $type,
            |call| compare_and_swap(call, dest, expected, new, target));
    };
}

macro_rules! bitwise {
    ($name:literal, $type:ty) => {
        operation!([in any context] $name, $type, And, "_atomic_and", "_atomic_fetch_and");
        operation!([in any context] $name, $type, Or, "_atomic_or", "_atomic_fetch_or");
        operation!([in any context] $name, $type, Xor, "_atomic_xor", "_atomic_fetch_xor");
    };
}

macro_rules! deprecated_extended {
    ($name:literal, $type:ty) => {
        extended!([with no context] $name, $type, "_fetch", "_set", "_swap");
    };
}

macro_rules! deprecated_standard {
    ($name:literal, $type:ty) => {
        standard!([with no context] $name, $type, "_add", "_fadd", "_inc", "_finc", "_cswap");
    };
}

for_types!(standard, standard);
for_types!(standard, extended);
for_types!(real, extended);
for_types!(standard, bitwise);
for_types!(signed, deprecated_standard);
for_types!(signed, deprecated_extended);
for_types!(real, deprecated_extended);

export!(["shmem_swap"](dest: usize, value: i64, target: c_int) -> i64,
    |call| fetch_and(call, Op::Replace, dest, value, target));
