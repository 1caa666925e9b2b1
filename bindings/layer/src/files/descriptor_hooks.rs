//! The C library's functions that can change what an open file held.
//!
//! Most writers only add to their files, which needs no copy. So a descriptor is looked at before its
//! first write, and again only after a seek. A C stream's own writes cannot be seen, but its seeks can.

use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use libc::{FILE, off_t};

use super::watch::if_watched_even_inside;
use crate::forward;

#[derive(Clone, Copy)]
pub(super) enum Interest {
    None,
    /// It was past the file's old end, and has not sought since.
    Seeks,
    Writes,
}

static INTERESTS: [AtomicU8; 1 << 16] = [const { AtomicU8::new(Interest::None as u8) }; 1 << 16];

pub(super) fn set_interest(descriptor: c_int, interest: Interest) {
    INTERESTS.get(descriptor as usize).inspect(|it| it.store(interest as u8, Relaxed));
}

#[inline]
fn has(descriptor: c_int, least: Interest) -> bool {
    INTERESTS.get(descriptor as usize).map_or(descriptor > 0, |it| it.load(Relaxed) >= least as u8)
}

/// The file may be about to change from this offset on, or from the descriptor's own.
#[inline]
fn before_change(descriptor: c_int, offset: Option<off_t>) {
    if has(descriptor, if offset.is_some() { Interest::Seeks } else { Interest::Writes }) {
        let offset = offset.and_then(|offset| u64::try_from(offset).ok());
        if_watched_even_inside(|watch, endpoint| watch.note_change(endpoint, descriptor, offset));
    }
}

#[inline]
fn before_seek(descriptor: c_int) {
    if has(descriptor, Interest::Seeks) {
        set_interest(descriptor, Interest::Writes);
    }
}

#[inline]
pub(super) fn before_mapping(descriptor: c_int, flags: c_int) {
    if flags & libc::MAP_SHARED != 0 && has(descriptor, Interest::Seeks) {
        if_watched_even_inside(|watch, endpoint| watch.note_mapping(endpoint, descriptor));
    }
}

/// `stream` must be null or open.
unsafe fn after_seek(stream: *mut FILE) {
    if stream.is_null() {
        return;
    }
    // SAFETY: the caller's promise, and the pointer is to this thread's `errno`.
    unsafe {
        let errno = *libc::__errno_location();
        let descriptor = libc::fileno(stream);
        if has(descriptor, Interest::Seeks) {
            before_change(descriptor, Some(libc::ftello(stream)));
        }
        *libc::__errno_location() = errno;
    }
}

/// Its descriptor may be a duplicate that was made unseen. `stream` must be null or open.
unsafe fn adopted(stream: *mut FILE) -> *mut FILE {
    // SAFETY: the caller's promise.
    unsafe {
        if !stream.is_null() && __fwritable(stream) != 0 {
            set_interest(libc::fileno(stream), Interest::Writes);
        }
    }
    stream
}

unsafe extern "C" {
    fn __fwritable(stream: *mut FILE) -> c_int;
}

/// It lowers no interest, since a child of `vfork` shares them with its parent.
fn after_dup(old: c_int, new: c_int) {
    if new >= 0 && has(old, Interest::Seeks) {
        set_interest(new, Interest::Writes);
    }
}

macro_rules! hooks {
    ($($($function:ident)|+: $arguments:tt -> $result:ty, $when:ident $hook:expr;)*) => {
        $($(hooks!(@$when $function $arguments -> $result, $hook);)+)*
    };
    (@before $function:ident($($argument:ident: $type:ty),*) -> $result:ty, $hook:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $function($($argument: $type),*) -> $result {
            // SAFETY: the caller's promise.
            unsafe {
                $hook;
                forward!(stringify!($function), ($($argument: $type),*) -> $result)
            }
        }
    };
    (@after $function:ident($($argument:ident: $type:ty),*) -> $result:ty, $hook:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $function($($argument: $type),*) -> $result {
            // SAFETY: the caller's promise.
            unsafe {
                let result = forward!(stringify!($function), ($($argument: $type),*) -> $result);
                $hook(result);
                result
            }
        }
    };
}

type Data = *const c_void;
type Offset<'a> = Option<&'a off_t>;
type Request<'a> = Option<&'a libc::aiocb>;

fn before_request(request: Request) {
    request.inspect(|request| before_change(request.aio_fildes, Some(request.aio_offset)));
}

/// `list` must have so many entries.
unsafe fn before_requests(list: *const Request, count: c_int) {
    // SAFETY: the caller's promise.
    let requests = (0..count as isize).map(|index| unsafe { *list.offset(index) });
    let is_write = |request: &&libc::aiocb| request.aio_lio_opcode == libc::LIO_WRITE;
    requests.for_each(|request| before_request(request.filter(is_write)));
}

hooks! {
    write: (fd: c_int, data: Data, len: usize) -> isize, before before_change(fd, None);
    writev: (fd: c_int, data: Data, count: c_int) -> isize, before before_change(fd, None);
    pwrite | pwrite64: (fd: c_int, data: Data, len: usize, at: off_t) -> isize, before before_change(fd, Some(at));
    pwritev | pwritev64: (fd: c_int, data: Data, count: c_int, at: off_t) -> isize, before before_change(fd, Some(at));
    pwritev2 | pwritev64v2: (fd: c_int, data: Data, count: c_int, at: off_t, flags: c_int) -> isize, before before_change(fd, Some(at));
    sendfile | sendfile64: (fd: c_int, from: c_int, place: Data, len: usize) -> isize, before before_change(fd, None);
    copy_file_range | splice: (from: c_int, place: Data, fd: c_int, at: Offset, len: usize, flags: u32) -> isize, before before_change(fd, at.copied());
    aio_write | aio_write64: (request: Request) -> c_int, before before_request(request);
    lio_listio | lio_listio64: (mode: c_int, list: *const Request, count: c_int, event: Data) -> c_int, before before_requests(list, count);
    fallocate | fallocate64: (fd: c_int, mode: c_int, at: off_t, len: off_t) -> c_int, before before_change(fd, Some(at));
    posix_fallocate | posix_fallocate64: (fd: c_int, at: off_t, len: off_t) -> c_int, before before_change(fd, Some(off_t::MAX));
    ftruncate | ftruncate64: (fd: c_int, len: off_t) -> c_int, before before_change(fd, Some(len));
    lseek | lseek64: (fd: c_int, by: off_t, from: c_int) -> off_t, before before_seek(fd);
    fseek | fseeko | fseeko64: (stream: *mut FILE, by: c_long, from: c_int) -> c_int, after |_| after_seek(stream);
    fsetpos | fsetpos64: (stream: *mut FILE, to: Data) -> c_int, after |_| after_seek(stream);
    rewind: (stream: *mut FILE) -> (), after |_| after_seek(stream);
    fdopen: (fd: c_int, mode: Data) -> *mut FILE, after |stream| after_seek(adopted(stream));
    dup: (fd: c_int) -> c_int, after |new| after_dup(fd, new);
    dup2: (fd: c_int, to: c_int) -> c_int, after |new| after_dup(fd, new);
    dup3: (fd: c_int, to: c_int, flags: c_int) -> c_int, after |new| after_dup(fd, new);
}
