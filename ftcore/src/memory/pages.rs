//! Zeroed, aligned memory at a fixed address.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

const ALIGN: usize = 64;
const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

/// An allocation whose pages are all touched. It hands out raw pointers only, so that its owner
/// can lend parts of it to different threads.
pub(crate) struct Pages {
    start: NonNull<u8>,
    backing: Backing,
}

enum Backing {
    Foreign,
    Heap(Layout),
    Map(#[expect(dead_code, reason = "unmaps when dropped")] MmapRaw),
}

// SAFETY: `Pages` owns its memory and has no tie to a thread.
unsafe impl Send for Pages {}

impl Pages {
    pub fn zeroed(len: usize) -> io::Result<Self> {
        if len < HUGE_PAGE {
            let layout = Layout::from_size_align(len.max(1), ALIGN).map_err(io::Error::other)?;
            // SAFETY: the layout's size is not zero.
            let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
            let start = start.ok_or_else(|| refused(len))?;
            return Ok(Self { start, backing: Backing::Heap(layout) });
        }
        let padded = len.checked_add(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
        let map =
            MmapRaw::from(MmapOptions::new().len(padded).map_anon().map_err(|_| refused(len))?);
        // Huge pages are a hint that a kernel may refuse.
        let _ = map.advise(memmap2::Advice::HugePage);
        let start = map.as_mut_ptr().wrapping_add(map.as_ptr().align_offset(HUGE_PAGE));
        for offset in (0..len).step_by(PAGE) {
            // SAFETY: aligning skipped less than the padding, so `start + len` is in the map.
            unsafe { start.add(offset).write_volatile(0) };
        }
        let start = NonNull::new(start).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, backing: Backing::Map(map) })
    }

    /// Memory that someone else frees.
    ///
    /// # Safety
    /// It is initialised and aligned as `zeroed` would give it, and outlives the result.
    pub unsafe fn foreign(start: NonNull<u8>) -> Self {
        Self { start, backing: Backing::Foreign }
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.backing, Backing::Foreign)
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

fn refused(len: usize) -> io::Error {
    let size = bytesize::ByteSize(len as u64);
    let why = format!("{size} more would exceed the host's memory, or ulimit -v");
    io::Error::new(io::ErrorKind::OutOfMemory, why)
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Backing::Heap(layout) = self.backing {
            // SAFETY: `start` came from the allocator with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}
