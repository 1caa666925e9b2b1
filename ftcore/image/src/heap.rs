//! The heap of the library's own code, which leaves the C library's to the program.
//!
//! It has two arenas. The usual one is part of an image. The other is set apart, and serves while the
//! first is being copied, and in a process that is about to be restored.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use dlmalloc::Dlmalloc;
use ftcore_os::apart::{self, Addresses, Holder};
use ftcore_os::locked;
use rustix::mm::ProtFlags;

const TIB: usize = 1 << 40;
pub(crate) const SAVED: Range<usize> = apart::RANGE.start - TIB..apart::RANGE.start;
/// A block of this length is a mapping of its own, and so goes back to the kernel.
const LONG: usize = 32 << 20;
const RIGHTS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

const USUAL: u8 = 0;
const APART: u8 = 1;
/// The usual arena is being copied, so nothing in it may change.
const FROZEN: u8 = 2;

type Arena = Mutex<Dlmalloc<Source>>;
type Arenas = [MutexGuard<'static, Dlmalloc<Source>>; 2];

static SAVED_ADDRESSES: Addresses = Addresses::new(SAVED.start..SAVED.start + TIB / 4);
static LONG_ADDRESSES: Addresses = Addresses::new(SAVED.start + TIB / 4..SAVED.end);
static SAVED_ARENA: Arena = Mutex::new(Dlmalloc::new_with_allocator(Source(&SAVED_ADDRESSES)));
#[unsafe(link_section = "ftcore_apart")]
static APART_ADDRESSES: Addresses = Addresses::new(apart::HEAP);
#[unsafe(link_section = "ftcore_apart")]
static APART_ARENA: Arena = Mutex::new(Dlmalloc::new_with_allocator(Source(&APART_ADDRESSES)));
#[unsafe(link_section = "ftcore_apart")]
static MODE: AtomicU8 = AtomicU8::new(USUAL);
/// Blocks of the usual arena that were freed while it was frozen.
#[unsafe(link_section = "ftcore_apart")]
static FREED: Mutex<Vec<(usize, Layout)>> = Mutex::new(Vec::new());

pub(crate) struct Source(&'static Addresses);

/// A host that lacks those addresses takes no images, so there any others will do.
fn map(addresses: &Addresses, len: usize) -> *mut u8 {
    let anywhere = || apart::map(len, RIGHTS, Holder::Program).map(|start| start.as_ptr());
    let placed = addresses.map(len, RIGHTS).map(|start| start.cast());
    placed.or_else(|_| anywhere()).unwrap_or(ptr::null_mut())
}

// SAFETY: it gives fresh mappings, and takes none back.
unsafe impl dlmalloc::Allocator for Source {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let start = map(self.0, size);
        (start, if start.is_null() { 0 } else { size }, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        rustix::param::page_size()
    }
}

/// The global allocator of a library that takes images. A block stays in its arena when it grows.
pub struct Heap;

fn arena(is_apart: bool) -> MutexGuard<'static, Dlmalloc<Source>> {
    locked(if is_apart { &APART_ARENA } else { &SAVED_ARENA })
}

fn is_apart(block: *mut u8) -> bool {
    apart::RANGE.contains(&block.addr())
}

fn is_long(layout: Layout) -> bool {
    layout.size() >= LONG && layout.align() <= 4096
}

impl Heap {
    /// Keeps other threads out of both arenas.
    pub(crate) fn lock() -> Arenas {
        [arena(false), arena(true)]
    }

    /// Keeps a fork from leaving the child an arena that another thread is in.
    pub fn guard_forks() {
        struct Held(UnsafeCell<Option<Arenas>>);
        // SAFETY: only the thread that has both locks uses it.
        unsafe impl Sync for Held {}
        static HELD: Held = Held(UnsafeCell::new(None));
        extern "C" fn before() {
            let arenas = Heap::lock();
            // SAFETY: as above.
            unsafe { *HELD.0.get() = Some(arenas) };
        }
        extern "C" fn after() {
            // SAFETY: as above.
            drop(unsafe { (*HELD.0.get()).take() });
        }
        // SAFETY: the handlers are functions that stay loaded.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    }

    #[inline]
    unsafe fn allocate(layout: Layout, is_apart: bool, is_zeroed: bool) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        // SAFETY: the layout has a size.
        unsafe {
            match (is_long(layout), is_apart) {
                (true, true) => apart::map(size, RIGHTS, Holder::Library)
                    .map_or(ptr::null_mut(), |it| it.as_ptr()),
                (true, false) => map(&LONG_ADDRESSES, size),
                _ if is_zeroed => arena(is_apart).calloc(size, align),
                _ => arena(is_apart).malloc(size, align),
            }
        }
    }
}

// SAFETY: each block is one of an arena's or a mapping of its own, which its address and layout tell.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout has a size.
        unsafe { Self::allocate(layout, MODE.load(Relaxed) != USUAL, false) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout has a size.
        unsafe { Self::allocate(layout, MODE.load(Relaxed) != USUAL, true) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if MODE.load(Relaxed) == FROZEN && !is_apart(block) {
            return locked(&FREED).push((block.expose_provenance(), layout));
        }
        // SAFETY: the block came from `allocate` with this layout.
        unsafe {
            match is_long(layout) {
                true => _ = libc::munmap(block.cast(), layout.size()),
                false => arena(is_apart(block)).free(block, layout.size(), layout.align()),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let (stays_apart, is_frozen) = (is_apart(old), MODE.load(Relaxed) == FROZEN);
        // SAFETY: `old` came from `allocate` with this layout, and the new size is valid for it.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, layout.align());
            if !is_long(layout) && !is_long(new) && (stays_apart || !is_frozen) {
                return arena(stays_apart).realloc(old, layout.size(), layout.align(), size);
            }
            let block = Self::allocate(new, stays_apart || is_frozen, false);
            if !block.is_null() {
                block.copy_from_nonoverlapping(old, size.min(layout.size()));
                self.dealloc(old, layout);
            }
            block
        }
    }
}

/// Sets new blocks apart until the process is restored.
pub fn allocate_apart() {
    MODE.store(APART, Relaxed);
}

/// No other thread may run until [`thaw`].
pub(crate) fn freeze() {
    MODE.store(FROZEN, Relaxed);
}

pub(crate) fn thaw() {
    MODE.store(USUAL, Relaxed);
    for (block, layout) in std::mem::take(&mut *locked(&FREED)) {
        // SAFETY: its owner has given it up.
        unsafe { Heap.dealloc(ptr::with_exposed_provenance_mut(block), layout) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An image's table does so, since the image has the table before it.
    #[test]
    fn a_block_that_is_replaced_by_ever_longer_ones_takes_little_more_room() {
        let layout = |round: usize| Layout::array::<u8>((4 << 20) + round * (20 << 10)).unwrap();
        // SAFETY: each block is freed once, with its own layout.
        unsafe {
            let mut block = Heap.alloc(layout(0));
            for round in 1..200 {
                let longer = Heap.alloc(layout(round));
                let offset = longer.addr() - SAVED.start;
                assert!(offset < 5 * layout(round).size(), "{offset} in round {round}");
                Heap.dealloc(std::mem::replace(&mut block, longer), layout(round - 1));
            }
        }
    }
}
