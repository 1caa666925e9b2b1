//! Collectives, on all PEs or an active set. They are messages, so a PE's `dest` changes only in its
//! own call, and `pSync` and `pWrk` not at all.

use std::ffi::c_int;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use ftcore::Op;
use ftcore::messaging::{Collective, Fit, NumberType, Operator};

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
        let comm = set.map(|set| pe.communicator(set));
        async move { comm.as_ref().unwrap_or(&pe.world).collective().barrier().await }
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

/// Runs a collective of an active set, and ends the job unless the PEs agree on its lengths.
fn among<T: 'static>(
    call: &'static str,
    set: ActiveSet,
    work: impl AsyncFnOnce(&Collective) -> T + 'static,
) -> T {
    let (value, fit) = complete(call, |pe| {
        let comm = pe.communicator(set);
        async move {
            let collective = comm.collective();
            (work(&collective).await, collective.fit())
        }
    });
    require(call, fit == Fit::Exact, UNEQUAL);
    value
}

/// A copy of `count` elements, or `count` for each of a number of PEs.
///
/// # Safety
/// `source` has that many.
unsafe fn packed(call: &'static str, source: Strided, count: usize, pes: c_int) -> Vec<u8> {
    let len = with(call, |pe| pe.bytes(pe.bytes(count, pes as usize), source.size));
    // SAFETY: `source` has that many elements.
    unsafe { source.gather(len / source.size) }
}

fn array(address: usize, size: usize) -> Strided {
    Strided { address, stride: 1, size }
}

/// # Safety
/// The root's `source` has `count` elements with no gaps, and the others' `dest` has room for them.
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
    among(call, set, async move |all| {
        if own == root as usize {
            // SAFETY: the root's `source` has `len` bytes.
            all.broadcast(unsafe { std::slice::from_raw_parts(start(source.address, len), len) })
                .await;
        } else {
            // SAFETY: `dest` has room for `len` bytes.
            all.receive_broadcast(root as usize, unsafe { memory(dest, len) }).await;
        }
    });
}

/// A slice may not begin at null, even if it is empty.
fn start(address: usize, len: usize) -> *const u8 {
    if len == 0 { std::ptr::dangling() } else { address as *const u8 }
}

/// # Safety
/// `source` has `count` elements, and `dest` has room for those of all PEs.
unsafe fn collect(
    call: &'static str,
    dest: usize,
    source: Strided,
    count: usize,
    set: ActiveSet,
    is_fixed: bool,
) {
    // SAFETY: `source` has `count` elements.
    let own = unsafe { packed(call, source, count, 1) };
    let len = own.len();
    let parts = among(call, set, async move |all| all.all_gather(&own).await);
    require(call, !is_fixed || parts.iter().all(|part| part.len() == len), UNEQUAL);
    // SAFETY: `dest` has room for the elements of all PEs.
    unsafe { array(dest, source.size).scatter(&parts.concat()) };
}

/// # Safety
/// Both have `count` elements for each PE.
unsafe fn all_to_all(
    call: &'static str,
    dest: Strided,
    source: Strided,
    count: usize,
    set: ActiveSet,
) {
    with(call, |pe| pe.position_in(set));
    // SAFETY: `source` has `count` elements for each PE.
    let (sent, len) = (unsafe { packed(call, source, count, set.2) }, count * source.size);
    let parts = among(call, set, async move |all| {
        let mut parts = vec![Vec::<u8>::new(); set.2 as usize];
        let sends = |index: usize| sent[index * len..][..len].into();
        all.all_to_all(Some(sends), &mut parts, Some(len)).await;
        parts
    });
    require(call, parts.iter().all(|part| part.len() == len), UNEQUAL);
    // SAFETY: `dest` has room for as many, and each part has that length.
    unsafe { dest.scatter(&parts.concat()) };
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

/// # Safety
/// `dest` and `source` each have `count` of the operator's elements.
unsafe fn reduce(
    call: &'static str,
    [dest, source]: [usize; 2],
    count: c_int,
    set: ActiveSet,
    op: impl Operator + 'static,
) {
    require(call, count >= 0, "nreduce is negative");
    let len = count as usize * op.element_size();
    let is_apart = dest.abs_diff(source) >= len;
    // SAFETY: each has `len` bytes. Arrays that overlap are reduced in `dest` alone.
    let (own, out) = unsafe {
        if !is_apart {
            std::ptr::copy(source as *const u8, dest as *mut u8, len);
        }
        (is_apart.then(|| std::slice::from_raw_parts(start(source, len), len)), memory(dest, len))
    };
    among(call, set, async move |all| all.all_reduce(own, out, &op).await);
}

macro_rules! reductions {
    ($($name:literal $type:ident),*: $ops:tt) => {$(reductions!(@ $name $type $ops);)*};
    (@ $name:literal $type:ident [$($suffix:literal $op:ident),*]) => {$(
        export!(["shmem", $name, $suffix, "_to_all"](dest: usize, source: usize, count: c_int, start: c_int, stride: c_int, size: c_int, _work: usize, sync: usize), |call| {
            let kernel = NumberType::$type.kernel(Op::$op).expect("the type has the operation");
            reduce(call, [dest, source], count, (start, stride, size, sync), kernel)
        });
    )*};
}

reductions!("_short" I16, "_int" I32, "_long" I64, "_longlong" I64:
    ["_sum" Sum, "_prod" Product, "_min" Min, "_max" Max, "_and" And, "_or" Or, "_xor" Xor]);
reductions!("_float" F32, "_double" F64: ["_sum" Sum, "_prod" Product, "_min" Min, "_max" Max]);
reductions!("_complexf" ComplexF32, "_complexd" ComplexF64: ["_sum" Sum, "_prod" Product]);

/// Room for one. `shmem.h` has its arithmetic.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct LongDouble([u8; 16]);

/// `*right = *left op *right`.
#[repr(transparent)]
struct Combine(extern "C" fn(left: &LongDouble, right: &mut LongDouble));

impl Operator for Combine {
    fn element_size(&self) -> usize {
        size_of::<LongDouble>()
    }

    fn onto_right(&self, left: &[u8], right: &mut [u8]) {
        let size = self.element_size();
        for (left, right) in left.chunks_exact(size).zip(right.chunks_exact_mut(size)) {
            let mut result = pod_read_unaligned(right);
            self.0(&pod_read_unaligned(left), &mut result);
            right.copy_from_slice(bytes_of(&result));
        }
    }
}

export!(["shmem_longdouble_reduce_"](dest: usize, source: usize, count: c_int, start: c_int, stride: c_int, size: c_int, sync: usize, combine: Combine),
    |call| reduce(call, [dest, source], count, (start, stride, size, sync), combine));
