//! The pool of another process of this host, which has its log, mapped for reading.

use std::ffi::c_void;
use std::io;
use std::os::fd::AsRawFd;

use ftcore_proto::memory::Identity;
use rustix::process::{Resource, getrlimit};

use crate::HUGE_PAGE;
use crate::apart::{at_huge_page, move_to_huge_page};
use crate::shared_memory::{open_file_of, this_host};

/// The huge pages that stay mapped. They count as this process's memory, though they are the peer's.
const MOST_RESIDENT: usize = 8;

/// It needs no descriptor, and can grow after its owner has died.
pub struct PeerPool {
    start: *mut c_void,
    len: usize,
    /// By their numbers.
    resident: Vec<u64>,
}

// SAFETY: a mapping belongs to the process, and not to a thread.
unsafe impl Send for PeerPool {}

impl PeerPool {
    pub fn open(owner: &Identity) -> io::Result<Self> {
        // The peers' logs would take the addresses that the program is allowed.
        if owner.host != this_host()? || getrlimit(Resource::As).current.is_some() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let (file, len) = (open_file_of(owner)?, HUGE_PAGE);
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: it replaces only addresses that were reserved for this.
        let map = |at| unsafe { libc::mmap(at, len, libc::PROT_READ, flags, file.as_raw_fd(), 0) };
        let start = at_huge_page(len, map)?;
        for advice in [libc::MADV_DONTFORK, libc::MADV_DONTDUMP] {
            // SAFETY: the advice changes no contents.
            unsafe { libc::madvise(start, len, advice) };
        }
        Ok(Self { start, len, resident: Vec::with_capacity(MOST_RESIDENT) })
    }

    /// # Safety
    /// The owner has these bytes in its pool, and changes none while they are borrowed.
    pub unsafe fn bytes(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        let end = (offset as usize).checked_add(len).ok_or(io::ErrorKind::InvalidData)?;
        if end > self.len {
            self.grow(end)?;
        }
        let page = offset / HUGE_PAGE as u64;
        if self.resident.last() != Some(&page) && !self.resident.contains(&page) {
            self.make_resident(page);
        }
        // SAFETY: they are mapped, and the rest is the condition above.
        Ok(unsafe { std::slice::from_raw_parts(self.start.byte_add(offset as usize).cast(), len) })
    }

    #[cold]
    fn grow(&mut self, end: usize) -> io::Result<()> {
        let len = end.checked_add(end / 4).and_then(|len| len.checked_next_multiple_of(HUGE_PAGE));
        let len = len.ok_or(io::ErrorKind::InvalidData)?;
        // SAFETY: the mapping is this value's own, and nothing is borrowed from it.
        (self.start, self.len) = (unsafe { move_to_huge_page((self.start, self.len), len) }?, len);
        Ok(())
    }

    #[cold]
    fn make_resident(&mut self, page: u64) {
        if self.resident.len() == MOST_RESIDENT {
            self.resident.clear();
            // SAFETY: on a shared mapping the advice changes no contents.
            unsafe { libc::madvise(self.start, self.len, libc::MADV_DONTNEED) };
        }
        self.resident.push(page);
    }
}

impl Drop for PeerPool {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the memory any more.
        unsafe { libc::munmap(self.start, self.len) };
    }
}
