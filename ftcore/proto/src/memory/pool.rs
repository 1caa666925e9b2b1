//! The buffers that packets and logs live in. They are cut from arenas, and used again after a trim.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::pages::{Allocator, Pages};

/// Gives an arena that the peers on this host can read, if it is as cheap as a private one.
pub type SharedArenas = Box<dyn FnMut(usize) -> Option<Pages> + Send>;

const SMALLEST: usize = 128;
/// Sizes are multiples of the alignment, and this many lie between one power of two and the next.
const STEPS: usize = 4;
const ALIGN: usize = 64;
const FIRST_ARENA: usize = 16 << 10;
const LARGEST_ARENA: usize = 2 << 20;
const MOST_SPARE: usize = 4;

/// Hands out buffers in a few sizes, the most recently returned first: it is still cached.
#[derive(Clone, Default)]
pub struct Pool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    stock: Mutex<Stock>,
    /// The bytes of all arenas.
    size: AtomicUsize,
}

#[derive(Default)]
struct Stock {
    allocator: Allocator,
    shared: Option<SharedArenas>,
    relief: Option<fn(usize)>,
    classes: Vec<Class>,
    /// The last is being cut up.
    arenas: Vec<Arena>,
    /// Arenas that have been made ahead of need.
    spare: Vec<Pages>,
    /// How many have been begun since spare ones were last made.
    begun: usize,
}

/// The buffers of one size.
#[derive(Default)]
struct Class {
    /// It has room for all of them, so that to free a log takes no memory.
    free: Vec<(Address, usize)>,
    count: usize,
}

struct Arena {
    pages: Pages,
    len: usize,
    /// The bytes that have been cut from it.
    used: usize,
    /// Those of them that are on loan, as the last release found.
    lent: usize,
}

#[derive(Clone, Copy)]
struct Address(NonNull<u8>, Option<u64>);

// SAFETY: an address stands for sole ownership of a part of an arena, like a `Box<[u8]>`.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Pool {
    pub fn new(allocator: Allocator) -> Self {
        let pool = Self::default();
        pool.stock().allocator = allocator;
        pool
    }

    /// Takes its arenas from there, for as long as that has any.
    #[must_use]
    pub fn shared(self, arenas: SharedArenas) -> Self {
        self.stock().shared = Some(arenas);
        self
    }

    /// Makes an arena now, if the pool is growing. Fresh memory is most of what a log costs, so a rank
    /// that has to wait anyway spends its time on that. False if it has done nothing.
    pub fn grow_ahead(&self) -> bool {
        let mut stock = self.stock();
        if stock.begun == 0 || stock.spare.len() >= MOST_SPARE || self.size() < 4 * LARGEST_ARENA {
            return false;
        }
        stock.begun -= 1;
        let Ok(pages) = stock.try_allocate(LARGEST_ARENA) else { return false };
        stock.spare.push(pages);
        self.0.size.fetch_add(LARGEST_ARENA, Relaxed);
        true
    }

    /// `relief` is called when an arena of this size is refused. Once it returns, the pool tries again.
    pub fn set_relief(&self, relief: fn(usize)) {
        self.stock().relief = Some(relief);
    }

    pub fn allocator(&self) -> Allocator {
        self.stock().allocator
    }

    /// The memory that it has, on loan or not.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size.load(Relaxed)
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.0.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A buffer of at least `len` bytes, aligned to 64, with arbitrary contents.
    pub fn take(&self, len: usize) -> PooledBuffer {
        let len = len.max(SMALLEST);
        let size = len.next_multiple_of(((1 << len.ilog2()) / STEPS).max(ALIGN));
        let mut stock = self.stock();
        // One of up to twice the size will do, or a log whose packets shrink would leave memory idle.
        let kept =
            stock.classes.iter_mut().skip(class(size)).take(STEPS).find_map(|it| it.free.pop());
        let (address, size) = kept.unwrap_or_else(|| (stock.cut(size, &self.0.size), size));
        PooledBuffer { address, size, pool: self.clone() }
    }

    /// Frees the arenas that have no buffer on loan. It allocates nothing.
    pub fn release(&self) {
        let Stock { classes, arenas, spare, begun, .. } = &mut *self.stock();
        spare.clear();
        *begun = 0;
        let last = arenas.last().map(|arena| arena.pages.start());
        arenas.sort_unstable_by_key(|arena| arena.pages.start());
        arenas.iter_mut().for_each(|arena| arena.lent = arena.used);
        let index_of = |arenas: &[Arena], address: &Address| {
            arenas.partition_point(|arena| arena.pages.start() <= address.0) - 1
        };
        for (address, size) in classes.iter().flat_map(|class| &class.free) {
            let index = index_of(arenas, address);
            arenas[index].lent -= size;
        }
        for Class { free, count } in classes {
            *count -= free.len();
            free.retain(|(address, _)| arenas[index_of(arenas, address)].lent > 0);
            *count += free.len();
            free.shrink_to(*count);
        }
        arenas.retain(|arena| arena.lent > 0);
        if let Some(index) = arenas.iter().position(|arena| Some(arena.pages.start()) == last) {
            arenas[index..].rotate_left(1);
        }
        self.0.size.store(arenas.iter().map(|arena| arena.len).sum(), Relaxed);
    }
}

fn class(size: usize) -> usize {
    let octave = size.ilog2() as usize;
    (octave - SMALLEST.ilog2() as usize) * STEPS + ((size * STEPS) >> octave) % STEPS
}

impl Stock {
    fn try_allocate(&mut self, len: usize) -> std::io::Result<Pages> {
        let shared = self.shared.as_mut().and_then(|shared| shared(len));
        shared.map_or_else(|| self.allocator.zeroed(len), Ok)
    }

    fn allocate(&mut self, len: usize) -> Pages {
        loop {
            match (self.try_allocate(len), self.relief) {
                (Ok(pages), _) => return pages,
                (Err(_), Some(relief)) => relief(len),
                (Err(_), None) => {
                    handle_alloc_error(Layout::array::<u8>(len).unwrap_or(Layout::new::<u8>()))
                }
            }
        }
    }

    fn cut(&mut self, size: usize, total: &AtomicUsize) -> Address {
        if self.classes.len() <= class(size) {
            self.classes.resize_with(class(size) + 1, Class::default);
        }
        let Class { free, count } = &mut self.classes[class(size)];
        *count += 1;
        free.reserve(*count - free.len());
        loop {
            if let Some(arena) = self.arenas.last_mut().filter(|it| it.len - it.used >= size) {
                // SAFETY: `used + size` is within the arena.
                let address = unsafe { arena.pages.start().add(arena.used) };
                let offset = arena.pages.shared_offset().map(|start| start + arena.used as u64);
                arena.used += size;
                return Address(address, offset);
            }
            let smallest = if self.shared.is_some() { LARGEST_ARENA } else { FIRST_ARENA };
            let len = total.load(Relaxed).clamp(smallest, LARGEST_ARENA).max(size);
            let spare = if len == LARGEST_ARENA { self.spare.pop() } else { None };
            let pages = spare.unwrap_or_else(|| {
                total.fetch_add(len, Relaxed);
                self.allocate(len)
            });
            self.arenas.push(Arena { pages, len, used: 0, lent: 0 });
            self.begun = (self.begun + 2).min(MOST_SPARE);
        }
    }
}

/// Bytes on loan from a [`Pool`].
pub struct PooledBuffer {
    address: Address,
    size: usize,
    pool: Pool,
}

impl PooledBuffer {
    /// Unlike `len`, this and the next make no reference to the bytes.
    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.size
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.address.0.as_ptr()
    }

    #[inline]
    pub(super) fn shared_offset(&self) -> Option<u64> {
        self.address.1
    }
}

impl Deref for PooledBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer alone owns these initialised bytes, and `pool` keeps them mapped.
        unsafe { std::slice::from_raw_parts(self.address.0.as_ptr(), self.size) }
    }
}

impl DerefMut for PooledBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.address.0.as_ptr(), self.size) }
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let class = &mut self.pool.stock().classes[class(self.size)];
        class.free.push((self.address, self.size));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_frees_only_the_arenas_that_have_nothing_on_loan() {
        let pool = Pool::default();
        let take = |index: usize| {
            let mut buffer = pool.take(100 + index * 7919 % 60_000);
            buffer.fill(index as u8);
            (index, buffer)
        };
        let mut buffers = Vec::from_iter((0..600).map(take));
        let full = pool.size();
        buffers.retain(|(index, _)| index % 299 == 1);
        pool.release();
        assert!(pool.size() < full / 2, "{} of {full}", pool.size());
        buffers.extend((600..900).map(take));
        assert!(buffers.iter().all(|(index, it)| it.iter().all(|&byte| byte == *index as u8)));
        buffers.clear();
        pool.release();
        assert_eq!(pool.size(), 0);
    }
}
