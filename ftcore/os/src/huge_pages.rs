//! Large allocations in huge pages, which cost far fewer faults and TLB misses.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ftcore_proto::memory::{Allocator, Pages};
use ftcore_proto::time::scaled;
use rustix::mm::ProtFlags;
use rustix::param::page_size;

use crate::apart::{self, Holder};
use crate::headroom::grow_in_steps;
use crate::{HUGE_PAGE, cpu_time};

pub const HUGE_PAGES: Allocator = Allocator {
    own: |len| allocate(len, Holder::Library),
    for_program: |len| allocate(len, Holder::Program),
};

/// A virtual machine's pages cost ten times as much once its host has to supply them, so only about
/// this many of the latest bytes tell what the next will.
const RECENT: u64 = 8 << 20;

/// Those bytes, and the time that their page faults took.
#[unsafe(link_section = "ftcore_apart")]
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

fn allocate(len: usize, holder: Holder) -> io::Result<Pages> {
    if len < HUGE_PAGE {
        return Pages::on_heap(len);
    }
    let mapping = HugeMapping::new(len, holder)?;
    let start = mapping.start;
    // SAFETY: the advice changes no contents. It is a hint that a kernel may refuse.
    unsafe { libc::madvise(start.as_ptr().cast(), mapping.len, libc::MADV_HUGEPAGE) };
    let touch = |bytes: Range<usize>| {
        note_touching(bytes.len(), || {
            for offset in bytes.step_by(page_size()) {
                // SAFETY: the offset is in the mapping.
                unsafe { start.add(offset).write_volatile(0) };
            }
        });
        Ok(())
    };
    // An arena of the log needs no look, since logs give way before memory is that short.
    if len == HUGE_PAGE { touch(0..len) } else { grow_in_steps(0..len, touch) }?;
    // SAFETY: an anonymous map is zeroed, and lives until it is dropped.
    Ok(unsafe { Pages::owned_by(start, Box::new(mapping)) })
}

/// Private memory that starts at a huge page. It keeps no padding, which `ulimit -v` would count.
pub struct HugeMapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and not to a thread.
unsafe impl Send for HugeMapping {}

impl HugeMapping {
    pub fn new(len: usize, holder: Holder) -> io::Result<Self> {
        let too_large = || io::ErrorKind::OutOfMemory;
        let len = len.checked_next_multiple_of(page_size()).ok_or_else(too_large)?;
        let padded = len.checked_add(HUGE_PAGE).ok_or_else(too_large)?;
        let base = apart::map(padded, ProtFlags::READ | ProtFlags::WRITE, holder)?;
        // The highest start leaves no gap to the mapping before, so the kernel merges the two.
        let head = HUGE_PAGE - base.addr().get() % HUGE_PAGE;
        // SAFETY: `head` is no more than the padding, so all three parts are in the mapping.
        let (start, end) = unsafe { (base.add(head), base.add(head + len)) };
        drop([Self { start: base, len: head }, Self { start: end, len: HUGE_PAGE - head }]);
        Ok(Self { start, len })
    }
}

impl Drop for HugeMapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: nothing refers to the memory any more.
            unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
        }
    }
}
