//! Clears the memory that a logged program allocates. Many send buffers that they have filled only in
//! part. The rest would hold old pointers, which differ in a replay, and its check would fail.
//!
//! An allocation that fails is tried again once the logs have given their memory back.
//!
//! Until one fails, nothing here may use a thread's own storage, since the loader allocates that on
//! first use.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ftcore::messaging::{Endpoint, is_inside, make_room, out_of_memory};

use crate::clocks::IS_LOGGING;
use crate::{current, next};

/// From this length on, memory may come fresh from the kernel, and is then best left untouched.
const LONG: usize = 128 << 10;
/// From this one on, the C library's always does.
const FRESH: usize = 32 << 20;
const PIECE: usize = 4096;

/// Clears a block from this offset to its end.
///
/// # Safety
/// `block` is null, or has just come from the C library's allocator, so that nobody else uses it.
#[inline]
unsafe fn clear(block: *mut c_void, from: usize) -> *mut c_void {
    if block.is_null() || !IS_LOGGING.load(Relaxed) {
        return block;
    }
    // SAFETY: the block is live and not yet in use, and the allocator says how long it is.
    let bytes = unsafe {
        std::slice::from_raw_parts_mut(block.cast::<u8>(), libc::malloc_usable_size(block))
    };
    match bytes.get_mut(from..).unwrap_or_default() {
        short if short.len() < LONG => short.fill(0),
        long if long.len() < FRESH => long
            .chunks_mut(PIECE)
            .filter(|piece| **piece != [0; PIECE][..piece.len()])
            .for_each(|piece| piece.fill(0)),
        _ => {}
    }
    block
}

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
    // SAFETY: the block is new.
    unsafe {
        if len >= LONG && IS_LOGGING.load(Relaxed) {
            libc::calloc(1, len)
        } else {
            clear(with_room(len, || next!("malloc", (len: usize) -> *mut c_void)), 0)
        }
    }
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
    let allocate = || unsafe { next!("calloc", (count: usize, size: usize) -> *mut c_void) };
    let block = with_room(count.saturating_mul(size), allocate);
    if !is_known {
        IS_KNOWN.store(true, Relaxed);
    }
    block
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: `old` is null or a live block, and what follows its length is new. A failure leaves
    // `old` as it was, unless the length is 0, which is not tried again.
    unsafe {
        let kept =
            if IS_LOGGING.load(Relaxed) { libc::malloc_usable_size(old) } else { usize::MAX };
        let allocate = || next!("realloc", (old: *mut c_void, len: usize) -> *mut c_void);
        clear(with_room(len.saturating_sub(kept), allocate), kept)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(
    block: *mut *mut c_void,
    alignment: usize,
    len: usize,
) -> c_int {
    // SAFETY: `block` has room for a pointer, and what that points to is new.
    unsafe {
        let allocate = || next!("posix_memalign", (block: *mut *mut c_void, alignment: usize, len: usize) -> c_int);
        let code = match allocate() {
            libc::ENOMEM if has_made_room(len.saturating_add(alignment)) => allocate(),
            code => code,
        };
        (code == 0).then(|| clear(*block, 0));
        code
    }
}

macro_rules! aligned {
    ($($function:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(alignment: usize, len: usize) -> *mut c_void {
            // SAFETY: the block is new.
            unsafe {
                let allocate = || next!(stringify!($function), (alignment: usize, len: usize) -> *mut c_void);
                clear(with_room(len.saturating_add(alignment), allocate), 0)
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
fn or_end_job(block: *mut u8, len: usize) -> *mut u8 {
    if block.is_null() {
        out_of_memory(len);
    }
    block
}

// SAFETY: each method is the system allocator's, and returns its block or ends the job.
unsafe impl GlobalAlloc for OwnHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout has a size.
        or_end_job(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout has a size.
        or_end_job(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, len: usize) -> *mut u8 {
        // SAFETY: `old` came from the system allocator with this layout, and the new length is not
        // 0.
        or_end_job(unsafe { System.realloc(old, layout, len) }, len)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from the system allocator with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
