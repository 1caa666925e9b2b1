//! Large allocations in huge pages, which cost far fewer faults and TLB misses.

use std::io;
use std::ptr::NonNull;

use ftcore_proto::memory::{Allocator, Pages};
use memmap2::{Advice, MmapOptions, MmapRaw};

const HUGE_PAGE: usize = 2 << 20;

pub const HUGE_PAGES: Allocator = Allocator(allocate);

fn allocate(len: usize) -> io::Result<Pages> {
    if len < HUGE_PAGE {
        return Pages::on_heap(len);
    }
    let padded = len.checked_add(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
    let map = MmapRaw::from(MmapOptions::new().len(padded).map_anon()?);
    // Huge pages are a hint that a kernel may refuse.
    let _ = map.advise(Advice::HugePage);
    let start = map.as_mut_ptr().wrapping_add(map.as_ptr().align_offset(HUGE_PAGE));
    for offset in (0..len).step_by(rustix::param::page_size()) {
        // SAFETY: aligning skipped less than the padding, so `start + len` is in the map.
        unsafe { start.add(offset).write_volatile(0) };
    }
    let start = NonNull::new(start).ok_or(io::ErrorKind::OutOfMemory)?;
    // SAFETY: an anonymous map is zeroed, and lives until it is dropped.
    Ok(unsafe { Pages::owned_by(start, Box::new(map)) })
}
