//! Clears the memory that a logged program allocates. Many send buffers that they have filled only in
//! part. The rest would hold old pointers, which differ in a replay, and its check would fail.
//!
//! Nothing here may use a thread's own storage, since the loader allocates that on first use.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use crate::clocks::IS_LOGGING;
use crate::next;

/// From this length on, memory may come fresh from the kernel, and is then best left untouched.
const LONG: usize = 128 << 10;
/// From this one on, the C library's always does.
const FRESH: usize = 32 << 20;
const PIECE: usize = 4096;

/// Clears a block from this offset to its end. It must be null, or have just been allocated.
#[inline]
unsafe fn clear(block: *mut c_void, from: usize) -> *mut c_void {
    if block.is_null() || !IS_LOGGING.load(Relaxed) {
        return block;
    }
    // SAFETY: the caller's promise.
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

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(len: usize) -> *mut c_void {
    // SAFETY: the block is new.
    unsafe {
        if len >= LONG && IS_LOGGING.load(Relaxed) {
            libc::calloc(1, len)
        } else {
            clear(next!("malloc", (len: usize) -> *mut c_void), 0)
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: *mut c_void, len: usize) -> *mut c_void {
    // SAFETY: the caller's promise, and what follows the old length is new.
    unsafe {
        let kept =
            if IS_LOGGING.load(Relaxed) { libc::malloc_usable_size(old) } else { usize::MAX };
        clear(next!("realloc", (old: *mut c_void, len: usize) -> *mut c_void), kept)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(
    block: *mut *mut c_void,
    alignment: usize,
    len: usize,
) -> c_int {
    // SAFETY: the caller's promise, and the block is new.
    unsafe {
        let code = next!("posix_memalign", (block: *mut *mut c_void, alignment: usize, len: usize) -> c_int);
        (code == 0).then(|| clear(*block, 0));
        code
    }
}

macro_rules! aligned {
    ($($function:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(alignment: usize, len: usize) -> *mut c_void {
            // SAFETY: the block is new.
            unsafe { clear(next!(stringify!($function), (alignment: usize, len: usize) -> *mut c_void), 0) }
        }
    )*};
}

aligned!(aligned_alloc, memalign);
