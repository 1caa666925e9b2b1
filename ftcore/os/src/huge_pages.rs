//! Large allocations in huge pages, which cost far fewer faults and TLB misses.

use std::io;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ftcore_proto::memory::{Allocator, Pages};
use ftcore_proto::time::scaled;
use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::cpu_time;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

pub const HUGE_PAGES: Allocator = Allocator(allocate);

/// A virtual machine's pages cost ten times as much once its host has to supply them, so only about
/// this many of the latest bytes tell what the next will.
const RECENT: u64 = 8 << 20;

/// Those bytes, and the time that their page faults took.
static TOUCHED: Mutex<(u64, Duration)> = Mutex::new((0, Duration::ZERO));

/// What a MiB of page faults has lately cost this process, or 0 if it has taken little memory.
pub fn time_per_fresh_mib() -> Duration {
    let (bytes, time) = *TOUCHED.lock().unwrap_or_else(PoisonError::into_inner);
    scaled(time, 1 << 20, bytes.max(1))
}

/// Counts what it costs to `touch` this many fresh bytes.
pub(crate) fn note_touching(len: usize, touch: impl FnOnce()) {
    let before = cpu_time::of_thread();
    touch();
    let taken = cpu_time::of_thread() - before;
    let (bytes, time) = &mut *TOUCHED.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = RECENT.min(*bytes);
    (*bytes, *time) = (kept + len as u64, scaled(*time, kept, (*bytes).max(1)) + taken);
}

fn allocate(len: usize) -> io::Result<Pages> {
    if len < HUGE_PAGE {
        return Pages::on_heap(len);
    }
    let padded = len.checked_add(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
    let map = MmapRaw::from(MmapOptions::new().len(padded).map_anon()?);
    // Huge pages are a hint that a kernel may refuse.
    let _ = map.advise(Advice::HugePage);
    let start = map.as_mut_ptr().wrapping_add(map.as_ptr().align_offset(HUGE_PAGE));
    note_touching(len, || {
        for offset in (0..len).step_by(rustix::param::page_size()) {
            // SAFETY: aligning skipped less than the padding, so `start + len` is in the map.
            unsafe { start.add(offset).write_volatile(0) };
        }
    });
    let start = NonNull::new(start).ok_or(io::ErrorKind::OutOfMemory)?;
    // SAFETY: an anonymous map is zeroed, and lives until it is dropped.
    Ok(unsafe { Pages::owned_by(start, Box::new(map)) })
}
