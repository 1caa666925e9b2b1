//! Zeroed, aligned memory at a fixed address.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;

const ALIGN: usize = 64;

/// Where [`Pages`] of a given length come from. A real process has the kernel give it huge pages.
#[derive(Clone, Copy)]
pub struct Allocator {
    pub own: fn(usize) -> io::Result<Pages>,
    /// For memory that is part of an image of the process.
    pub for_program: fn(usize) -> io::Result<Pages>,
}

impl Default for Allocator {
    fn default() -> Self {
        Self { own: Pages::on_heap, for_program: Pages::on_heap }
    }
}

impl Allocator {
    pub fn zeroed(self, len: usize) -> io::Result<Pages> {
        (self.own)(len)
    }
}

/// An allocation that hands out raw pointers only, so that its owner can lend parts of it to
/// different threads.
pub struct Pages {
    start: NonNull<u8>,
    backing: Backing,
    shared_offset: Option<u64>,
}

enum Backing {
    Foreign,
    Heap(Layout),
    Owner(#[expect(dead_code, reason = "frees the memory when dropped")] Box<dyn Send>),
}

// SAFETY: `Pages` owns its memory and has no tie to a thread.
unsafe impl Send for Pages {}

impl Pages {
    pub fn on_heap(len: usize) -> io::Result<Self> {
        let layout = Layout::from_size_align(len.max(1), ALIGN).map_err(io::Error::other)?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        let start = start.ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, backing: Backing::Heap(layout), shared_offset: None })
    }

    /// Memory that is freed by dropping `owner`.
    ///
    /// # Safety
    /// It is initialised, aligned to 64, and stays valid for as long as `owner` lives.
    pub unsafe fn owned_by(start: NonNull<u8>, owner: Box<dyn Send>) -> Self {
        Self { start, backing: Backing::Owner(owner), shared_offset: None }
    }

    /// Memory that someone else frees.
    ///
    /// # Safety
    /// It is initialised, aligned for any type that it is read as, and outlives the result.
    pub unsafe fn foreign(start: NonNull<u8>) -> Self {
        Self { start, backing: Backing::Foreign, shared_offset: None }
    }

    /// Notes where they lie in the memory that this process shares with its host.
    #[must_use]
    pub fn shared_at(mut self, offset: u64) -> Self {
        self.shared_offset = Some(offset);
        self
    }

    pub fn shared_offset(&self) -> Option<u64> {
        self.shared_offset
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.backing, Backing::Foreign)
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Backing::Heap(layout) = self.backing {
            // SAFETY: `start` came from the allocator with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}
