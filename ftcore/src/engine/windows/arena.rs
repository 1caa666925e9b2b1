//! Memory that stays where it is while MPI uses it.

use std::mem::ManuallyDrop;

use ftcore_os::huge_pages::HUGE_PAGES;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::memory::Pages;

const SMALLEST: usize = 64 << 10;
const ALIGN: usize = 16;

/// Dropping it frees nothing: a job that ends in an error may have transfers under way.
#[derive(Default)]
pub(super) struct Arena {
    /// Each is at least twice the one before, so the last soon serves alone.
    chunks: ManuallyDrop<Vec<Pages>>,
    capacity: usize,
    used: usize,
}

impl Arena {
    /// Initialised bytes, aligned for any element of a window, that are good until `clear`.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Result<*mut u8> {
        let chunk = match self.chunks.last() {
            Some(chunk) if bytes <= self.capacity - self.used => chunk.start(),
            _ => return self.grow(bytes),
        };
        let start = chunk.as_ptr().wrapping_add(self.used);
        self.used += bytes.next_multiple_of(ALIGN);
        Ok(start)
    }

    #[cold]
    fn grow(&mut self, bytes: usize) -> Result<*mut u8> {
        let capacity =
            bytes.max(2 * self.capacity).max(SMALLEST).saturating_add(ALIGN) & !(ALIGN - 1);
        let why =
            |error| Error::input(format!("cannot allocate {bytes} bytes for an access: {error}"));
        self.chunks.push(HUGE_PAGES.zeroed(capacity).map_err(why)?);
        (self.capacity, self.used) = (capacity, 0);
        self.take(bytes)
    }

    pub fn clear(&mut self) {
        self.used = 0;
        if let older @ 1.. = self.chunks.len().saturating_sub(1) {
            self.chunks.drain(..older);
        }
    }
}
