//! The C library's streams.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;

use ftcore::messaging::hash;
use libc::FILE;

unsafe extern "C" {
    static mut stdin: *mut FILE;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_next(place: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(place: *mut c_void) -> *mut FILE;
    fn __fbufsize(stream: *mut FILE) -> usize;
    fn flockfile(stream: *mut FILE);
    fn funlockfile(stream: *mut FILE);
}

/// The beginning of a `FILE`, which is fixed since `getc` is compiled into programs.
#[repr(C)]
struct FileHead {
    flags: c_int,
    next: *const u8,
    end: *const u8,
    start: *const u8,
}

/// All open streams. Their list stays locked until this is dropped, and `fclose` needs that lock
/// before it frees a stream. The holder must not call the loader, whose lock a constructor may have.
pub(crate) struct OpenStreams(Vec<*mut FILE>);

/// One of them, which so stays open.
#[derive(Clone, Copy)]
pub(crate) struct CStream<'a>(*mut FILE, PhantomData<&'a OpenStreams>);

pub(super) fn flush() {
    // SAFETY: null stands for all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

impl OpenStreams {
    pub fn lock() -> Self {
        let mut streams = Vec::new();
        // SAFETY: the list is locked, and ends in null.
        unsafe {
            _IO_list_lock();
            let mut place = _IO_iter_begin();
            while !place.is_null() {
                streams.push(_IO_iter_file(place));
                place = _IO_iter_next(place);
            }
        }
        Self(streams)
    }

    fn iter(&self) -> impl Iterator<Item = CStream<'_>> {
        self.0.iter().map(|&stream| CStream(stream, PhantomData))
    }

    pub(super) fn on(&self, descriptor: c_int) -> impl Iterator<Item = CStream<'_>> {
        self.iter().filter(move |stream| stream.descriptor() == descriptor)
    }

    /// `None` if the program has closed it.
    pub fn stdin(&self) -> Option<CStream<'_>> {
        // SAFETY: the pointer is only compared.
        self.iter().find(|stream| stream.address() == unsafe { stdin })
    }
}

impl Drop for OpenStreams {
    fn drop(&mut self) {
        // SAFETY: this thread has taken the lock, since raw pointers keep `self` from being sent.
        unsafe { _IO_list_unlock() };
    }
}

impl CStream<'_> {
    pub fn address(self) -> *mut FILE {
        self.0
    }

    fn descriptor(self) -> c_int {
        // SAFETY: the stream is open.
        unsafe { libc::fileno(self.0) }
    }

    /// It gets one at its first use.
    pub fn has_buffer(self) -> bool {
        // SAFETY: the stream is open.
        unsafe { __fbufsize(self.0) > 0 }
    }

    /// Whether its buffer has anything that it has read.
    pub fn has_input(self) -> bool {
        // SAFETY: the stream is open, and the pointers are only compared.
        let FileHead { start, end, .. } = unsafe { self.0.cast::<FileHead>().read() };
        start != end
    }

    /// A hash of what it has read ahead, and of where that is.
    pub fn progress(self) -> u64 {
        // SAFETY: the stream is open and locked, and the pointers are null or into its buffer.
        unsafe {
            flockfile(self.0);
            let FileHead { next, end, .. } = *self.0.cast();
            let len = end.addr().saturating_sub(next.addr());
            let unread = if len == 0 { &[] } else { std::slice::from_raw_parts(next, len) };
            let progress = hash::of_bytes(unread) ^ next.addr() as u64;
            funlockfile(self.0);
            progress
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
