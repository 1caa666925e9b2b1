//! Large allocations in huge pages, which cost far fewer faults and TLB misses.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ftcore_proto::memory::{Allocator, Pages};
use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::cpu_time;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

pub const HUGE_PAGES: Allocator = Allocator(allocate);

/// The bytes that have been mapped so far, and the nanoseconds that their page faults took.
static TOUCHED: [AtomicU64; 2] = [AtomicU64::new(0), AtomicU64::new(0)];

/// What page faults have cost this process on average, or 0 if it has taken little memory.
pub fn seconds_per_fresh_byte() -> f64 {
    let [bytes, nanoseconds] = TOUCHED.each_ref().map(|sum| sum.load(Relaxed));
    nanoseconds as f64 * 1e-9 / bytes.max(1) as f64
}

/// Counts what it costs to `touch` this many fresh bytes.
pub(crate) fn note_touching(len: usize, touch: impl FnOnce()) {
    let before = cpu_time::of_thread();
    touch();
    TOUCHED[0].fetch_add(len as u64, Relaxed);
    TOUCHED[1].fetch_add((cpu_time::of_thread() - before).as_nanos() as u64, Relaxed);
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
