//! The C library's streams.

use std::ffi::{c_int, c_void};

use ftcore::messaging::hash;
use libc::FILE;

unsafe extern "C" {
    static stdin: *mut FILE;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_next(place: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(place: *mut c_void) -> *mut FILE;
    fn __fbufsize(stream: *mut FILE) -> usize;
}

/// The beginning of a `FILE`, which is fixed since `getc` is compiled into programs.
#[repr(C)]
struct Head {
    flags: c_int,
    next: *const u8,
    end: *const u8,
}

/// Its methods are only for one that [`all`] has just given, and for standard input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stream(pub(super) *mut FILE);

pub(super) fn flush() {
    // SAFETY: null stands for all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

pub(super) fn all() -> Vec<Stream> {
    // SAFETY: the list is locked, and ends in null.
    unsafe {
        _IO_list_lock();
        let unless_end = |place: *mut c_void| (!place.is_null()).then_some(place);
        let places = std::iter::successors(unless_end(_IO_iter_begin()), |&at| {
            unless_end(_IO_iter_next(at))
        });
        let streams = places.map(|place| Stream(_IO_iter_file(place))).collect();
        _IO_list_unlock();
        streams
    }
}

impl Stream {
    pub fn stdin() -> Self {
        // SAFETY: it is the C library's own, and is never freed.
        Self(unsafe { stdin })
    }

    pub(super) fn descriptor(self) -> c_int {
        // SAFETY: the stream is open.
        unsafe { libc::fileno(self.0) }
    }

    /// It gets one at its first use.
    pub fn has_buffer(self) -> bool {
        // SAFETY: the stream is open.
        unsafe { __fbufsize(self.0) > 0 }
    }

    /// A hash of what it has read ahead, and of where that is.
    pub fn progress(self) -> u64 {
        // SAFETY: the stream is open, and the pointers are null or into its buffer.
        unsafe {
            let Head { next, end, .. } = *self.0.cast();
            let len = end.addr().saturating_sub(next.addr());
            let unread = if len == 0 { &[] } else { std::slice::from_raw_parts(next, len) };
            hash::of_bytes(unread) ^ next.addr() as u64
        }
    }

    pub(super) fn tell(self) -> Option<u64> {
        // SAFETY: the stream is open.
        u64::try_from(unsafe { libc::ftello(self.0) }).ok()
    }

    /// The flushes make it forget what it has read, and where it believes its descriptor to be.
    pub(super) fn seek(self, position: u64) -> bool {
        // SAFETY: the stream is open.
        unsafe {
            libc::fflush(self.0);
            libc::fseeko(self.0, position as _, libc::SEEK_SET) == 0 && libc::fflush(self.0) == 0
        }
    }
}
