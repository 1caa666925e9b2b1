//! Collectives, on all PEs or an active set. They are messages, so a PE's `dest` changes only in its
//! own call, and `pSync` and `pWrk` not at all.

use std::ffi::c_int;
use std::ops::{Add, Mul};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use ftcore::messaging::Reduce;

use crate::access::{Strided, memory};
use crate::entry::{complete, with};
use crate::pe::ActiveSet;

const UNEQUAL: &str = "the PEs give different numbers of elements";

/// With `None` for all PEs. It completes this PE's accesses first if it `is_quiet`.
fn barrier(call: &'static str, set: Option<ActiveSet>, is_quiet: bool) {
    complete(call, |pe| {
        if is_quiet {
            pe.quiet();
        }
        let all = set.map_or_else(|| pe.world.collective(), |set| pe.collective(set));
        async move { all.barrier().await }
    });
}

export!(["shmem_barrier_all"](), |call| barrier(call, None, true));
export!(["shmem_sync_all"](), |call| barrier(call, None, false));
export!(["shmem_barrier"](start: c_int, stride: c_int, size: c_int, sync: usize),
    |call| barrier(call, Some((start, stride, size, sync)), true));
export!(["shmem_sync"](start: c_int, stride: c_int, size: c_int, sync: usize),
    |call| barrier(call, Some((start, stride, size, sync)), false));

fn require(call: &'static str, holds: bool, why: &str) {
    if !holds {
        with(call, |pe| pe.fail(why));
    }
}

/// A copy of `count` elements, or `count` for each of a number of PEs.
unsafe fn packed(call: &'static str, source: Strided, count: usize, pes: c_int) -> Vec<u8> {
    let len = with(call, |pe| pe.bytes(pe.bytes(count, pes as usize), source.size));
    // SAFETY: the caller's promise.
    unsafe { source.gather(len / source.size) }
}

fn array(address: usize, size: usize) -> Strided {
    Strided { address, stride: 1, size }
}

unsafe fn broadcast(
    call: &'static str,
    dest: usize,
    source: Strided,
    count: usize,
    root: c_int,
    set: ActiveSet,
) {
    let (own, len) = with(call, |pe| (pe.position_in(set), pe.bytes(count, source.size)));
    require(call, (0..set.2).contains(&root), "PE_root is not a place in the active set");
    let is_root = own == root as usize;
    // SAFETY: the caller's promise.
    let bytes = if is_root { unsafe { source.gather(count) } } else { Vec::new() };
    let bytes = complete(call, |pe| {
        let all = pe.collective(set);
        async move { all.broadcast_whole(root as usize, bytes).await }
    });
    require(call, bytes.len() == len, UNEQUAL);
    if !is_root {
        // SAFETY: as above.
        unsafe { memory(dest, len) }.copy_from_slice(&bytes);
    }
}

unsafe fn collect(
    call: &'static str,
    dest: usize,
    source: Strided,
    count: usize,
    set: ActiveSet,
    is_fixed: bool,
) {
    // SAFETY: the caller's promise.
    let own = unsafe { packed(call, source, count, 1) };
    let len = own.len();
    let parts = complete(call, |pe| {
        let all = pe.collective(set);
        async move { all.all_gather(own).await }
    });
    require(call, !is_fixed || parts.iter().all(|part| part.len() == len), UNEQUAL);
    // SAFETY: as above.
    unsafe { array(dest, source.size).scatter(&parts.concat()) };
}

unsafe fn all_to_all(
    call: &'static str,
    dest: Strided,
    source: Strided,
    count: usize,
    set: ActiveSet,
) {
    with(call, |pe| pe.position_in(set));
    // SAFETY: the caller's promise.
    let mut sent = unsafe { packed(call, source, count, set.2) };
    let (received, fits) = complete(call, |pe| {
        let (all, len) = (pe.collective(set), (count * source.size).max(1));
        async move {
            let (mut received, ranks) = (vec![0; sent.len()], || all.comm.members.iter().copied());
            let fits = all
                .exchange(ranks().zip(sent.chunks_mut(len)), ranks().zip(received.chunks_mut(len)))
                .await;
            (received, fits)
        }
    });
    require(call, fits, UNEQUAL);
    // SAFETY: as above.
    unsafe { dest.scatter(&received) };
}

macro_rules! exchanges {
    ($bits:literal, $size:literal) => {
        export!(["shmem_broadcast", $bits](dest: usize, source: usize, count: usize, root: c_int, start: c_int, stride: c_int, size: c_int, sync: usize),
            |call| broadcast(call, dest, array(source, $size), count, root, (start, stride, size, sync)));
        export!(["shmem_collect", $bits](dest: usize, source: usize, count: usize, start: c_int, stride: c_int, size: c_int, sync: usize),
            |call| collect(call, dest, array(source, $size), count, (start, stride, size, sync), false));
        export!(["shmem_fcollect", $bits](dest: usize, source: usize, count: usize, start: c_int, stride: c_int, size: c_int, sync: usize),
            |call| collect(call, dest, array(source, $size), count, (start, stride, size, sync), true));
        export!(["shmem_alltoall", $bits](dest: usize, source: usize, count: usize, start: c_int, stride: c_int, size: c_int, sync: usize),
            |call| all_to_all(call, array(dest, $size), array(source, $size), count, (start, stride, size, sync)));
        export!(["shmem_alltoalls", $bits](dest: usize, source: usize, dst: isize, sst: isize, count: usize, start: c_int, stride: c_int, size: c_int, sync: usize), |call| {
            let dest = Strided { address: dest, stride: dst, size: $size };
            let source = Strided { address: source, stride: sst, size: $size };
            all_to_all(call, dest, source, count, (start, stride, size, sync))
        });
    };
}

exchanges!("32", 4);
exchanges!("64", 8);

unsafe fn reduce(
    call: &'static str,
    dest: usize,
    source: Strided,
    count: c_int,
    set: ActiveSet,
    mut op: Box<dyn Reduce>,
) {
    require(call, count >= 0, "nreduce is negative");
    // SAFETY: the caller's promise.
    let own = unsafe { source.gather(count as usize) };
    let len = own.len();
    let result = complete(call, |pe| {
        let all = pe.collective(set);
        let checked = move |left: &[u8], right: &mut [u8]| match left.len() == right.len() {
            true => op(left, right),
            false => pe.fail(UNEQUAL),
        };
        async move { all.all_reduce(own, checked).await }
    });
    // SAFETY: as above.
    unsafe { memory(dest, len) }.copy_from_slice(&result);
}

fn elementwise<T: Pod>(op: impl Fn(T, T) -> T + 'static) -> Box<dyn Reduce> {
    Box::new(move |left: &[u8], right: &mut [u8]| {
        let size = size_of::<T>();
        for (left, right) in left.chunks_exact(size).zip(right.chunks_exact_mut(size)) {
            let result = op(pod_read_unaligned(left), pod_read_unaligned(right));
            right.copy_from_slice(bytes_of(&result));
        }
    })
}

macro_rules! reductions {
    ($name:literal, $type:ty: $($op:literal => $function:expr),*) => {$(
        export!(["shmem", $name, $op, "_to_all"](dest: usize, source: usize, count: c_int, start: c_int, stride: c_int, size: c_int, _work: usize, sync: usize), |call| {
            let source = array(source, size_of::<$type>());
            reduce(call, dest, source, count, (start, stride, size, sync), elementwise::<$type>($function))
        });
    )*};
}

macro_rules! of_integers {
    ($name:literal, $type:ty) => {
        reductions!($name, $type: "_sum" => <$type>::wrapping_add, "_prod" => <$type>::wrapping_mul,
            "_min" => <$type>::min, "_max" => <$type>::max,
            "_and" => |a, b| a & b, "_or" => |a, b| a | b, "_xor" => |a, b| a ^ b);
    };
}

macro_rules! of_reals {
    ($name:literal, $type:ty) => {
        reductions!($name, $type: "_sum" => Add::add, "_prod" => Mul::mul,
            "_min" => <$type>::min, "_max" => <$type>::max);
    };
}

macro_rules! of_complex {
    ($name:literal, $type:ty) => {
        reductions!($name, [$type; 2]: "_sum" => |[a, b], [c, d]| [a + c, b + d],
            "_prod" => |[a, b], [c, d]| [a * c - b * d, a * d + b * c]);
    };
}

for_types!(signed, of_integers);
for_types!(of_integers: "_short" i16);
for_types!(real, of_reals);
for_types!(of_complex: "_complexf" f32, "_complexd" f64);

/// Room for one. `shmem.h` has its arithmetic.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct LongDouble([u8; 16]);

type Combine = unsafe extern "C" fn(*const LongDouble, *mut LongDouble);

export!(["shmem_longdouble_reduce_"](dest: usize, source: usize, count: c_int, start: c_int, stride: c_int, size: c_int, sync: usize, combine: Combine), |call| {
    let op = elementwise(move |left: LongDouble, mut right| {
        combine(&left, &mut right);
        right
    });
    reduce(call, dest, array(source, size_of::<LongDouble>()), count, (start, stride, size, sync), op)
});
