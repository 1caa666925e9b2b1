//! Tries an allocation that has failed again, once the logs have given their memory back.
//!
//! Until one fails, nothing here may use a thread's own storage, since the loader allocates that on
//! first use.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ftcore::messaging::{Endpoint, is_inside, make_room, out_of_memory};

use ftcore_image::Heap;

use crate::clocks::IS_LOGGING;
use crate::next::{CALLOC, MALLOC, REALLOC};
use crate::{current, next};

/// An allocation of this many bytes has failed. True if it is worth one more try.
pub fn has_made_room(len: usize) -> bool {
    ask_for_room(len, current::own)
}

/// It leaves `errno` as it was.
#[cold]
fn ask_for_room(len: usize, endpoint: fn() -> Option<&'static Endpoint>) -> bool {
    // SAFETY: the pointer is to this thread's `errno`.
    unsafe {
        let errno = *libc::__errno_location();
        let has_room = len > 0 && IS_LOGGING.load(Relaxed) && make_room(len, endpoint());
        *libc::__errno_location() = errno;
        has_room
    }
}

#[inline]
fn with_room(len: usize, allocate: impl Fn() -> *mut c_void) -> *mut c_void {
    let block = allocate();
    if block.is_null() && has_made_room(len) { allocate() } else { block }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(len: usize) -> *mut c_void {
    // SAFETY: any argument is safe.
    with_room(len, || unsafe { next!(@MALLOC, (len: usize) -> *mut c_void) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    // Before glibc 2.34, looking up a symbol calls this, and can do without the memory.
    static IS_KNOWN: AtomicBool = AtomicBool::new(false);
    static IS_SOUGHT: AtomicBool = AtomicBool::new(false);
    let is_known = IS_KNOWN.load(Relaxed);
    if !is_known && IS_SOUGHT.swap(true, Relaxed) {
        return std::ptr::null_mut();
    }
    // SAFETY: any arguments are safe.
    let allocate = || unsafe { next!(@CALLOC, (count: usize, size: usize) -> *mut c_void) };
    let block = with_room(count.saturating_mul(size), allocate);
    if !is_known {
        IS_KNOWN.store(true, Relaxed);
    }
    block
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: `old` is null or a live block. A failure leaves it as it was, unless the length is 0, which
    // is not tried again.
    unsafe {
        let allocate = || next!(@REALLOC, (old: *mut c_void, len: usize) -> *mut c_void);
        let block = allocate();
        let has_room =
            || len > 0 && has_made_room(len.saturating_sub(libc::malloc_usable_size(old)));
        if block.is_null() && has_room() { allocate() } else { block }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(
    block: *mut *mut c_void,
    alignment: usize,
    len: usize,
) -> c_int {
    // SAFETY: `block` has room for a pointer.
    unsafe {
        let allocate = || next!("posix_memalign", (block: *mut *mut c_void, alignment: usize, len: usize) -> c_int);
        match allocate() {
            libc::ENOMEM if has_made_room(len.saturating_add(alignment)) => allocate(),
            code => code,
        }
    }
}

macro_rules! aligned {
    ($($function:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(alignment: usize, len: usize) -> *mut c_void {
            // SAFETY: any arguments are safe.
            unsafe {
                let allocate = || next!(stringify!($function), (alignment: usize, len: usize) -> *mut c_void);
                with_room(len.saturating_add(alignment), allocate)
            }
        }
    )*};
}

aligned!(aligned_alloc, memalign);

macro_rules! mapping {
    ($($function:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(
            start: *mut c_void, len: usize, rights: c_int, flags: c_int, fd: c_int, offset: i64,
        ) -> *mut c_void {
            // SAFETY: the arguments go unchanged to the C library's function, whose conditions the
            // program has met. The pointer is to this thread's `errno`.
            unsafe {
                let map = || next!(stringify!($function), (
                    start: *mut c_void, len: usize, rights: c_int, flags: c_int, fd: c_int, offset: i64
                ) -> *mut c_void);
                let mapped = map();
                let is_refused =
                    mapped == libc::MAP_FAILED && *libc::__errno_location() == libc::ENOMEM;
                // The caller may be an allocator with its locks, so this thread frees nothing itself.
                if is_refused && !is_inside() && ask_for_room(len, || None) { map() } else { mapped }
            }
        }
    )*};
}

mapping!(mmap, mmap64);

/// The layer's own heap. Rust answers a failure with an abort, which would pass for the program's.
struct OwnHeap;

#[global_allocator]
static OWN_HEAP: OwnHeap = OwnHeap;

#[inline]
fn or_end_job(len: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = with_room(len, || allocate().cast());
    if block.is_null() {
        out_of_memory(len);
    }
    block.cast()
}

// SAFETY: each method is that heap's, and returns its block or ends the job.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout has a size.
        or_end_job(layout.size(), || unsafe { Heap.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout has a size.
        or_end_job(layout.size(), || unsafe { Heap.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: `old` came from it with this layout, and the new length is not
        // 0.
        or_end_job(len, || unsafe { Heap.realloc(old, layout, len) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from it with this layout.
        unsafe { Heap.dealloc(block, layout) }
    }
}
