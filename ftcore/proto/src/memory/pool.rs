//! The buffers that messages and log entries live in.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::pages::{Allocator, Pages};

const SMALLEST: usize = 128;
/// Sizes are multiples of the alignment, and this many lie between one power of two and the next.
const STEPS: usize = 4;
const ALIGN: usize = 64;
const FIRST_ARENA: usize = 16 << 10;
const LARGEST_ARENA: usize = 2 << 20;

/// Hands out buffers in a few sizes, the most recently returned first: it is still cached.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Stock>>);

#[derive(Default)]
struct Stock {
    allocator: Allocator,
    /// By the class of their size.
    free: Vec<Vec<(Address, usize)>>,
    arenas: Vec<(Pages, usize)>,
    /// The arena being cut up, and how much of it is gone.
    current: usize,
    used: usize,
    total: usize,
}

struct Address(NonNull<u8>);

// SAFETY: an address stands for sole ownership of a part of an arena, like a `Box<[u8]>`.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Pool {
    pub fn new(allocator: Allocator) -> Self {
        Self(Arc::new(Mutex::new(Stock { allocator, ..Stock::default() })))
    }

    pub fn allocator(&self) -> Allocator {
        self.stock().allocator
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A buffer of at least `len` bytes, aligned to 64, with arbitrary contents.
    pub fn take(&self, len: usize) -> PooledBuffer {
        let len = len.max(SMALLEST);
        let size = len.next_multiple_of(((1 << len.ilog2()) / STEPS).max(ALIGN));
        let mut stock = self.stock();
        // One of up to twice the size will do, or a log whose packets shrink would leave memory idle.
        let kept = stock.free.iter_mut().skip(class(size)).take(STEPS).find_map(Vec::pop);
        let (address, size) = kept.unwrap_or_else(|| (stock.cut(size), size));
        PooledBuffer { address, size, pool: self.clone() }
    }
}

fn class(size: usize) -> usize {
    let octave = size.ilog2() as usize;
    (octave - SMALLEST.ilog2() as usize) * STEPS + ((size * STEPS) >> octave) % STEPS
}

impl Stock {
    fn grow(&mut self, size: usize) {
        let pages = self.allocator.zeroed(size).unwrap_or_else(|_| {
            handle_alloc_error(Layout::array::<u8>(size).unwrap_or(Layout::new::<u8>()))
        });
        self.arenas.push((pages, size));
        self.total += size;
    }

    fn cut(&mut self, size: usize) -> Address {
        loop {
            match self.arenas.get(self.current) {
                None => self.grow(self.total.clamp(FIRST_ARENA, LARGEST_ARENA).max(size)),
                Some((pages, len)) if len - self.used >= size => {
                    // SAFETY: `used + size` is within the arena.
                    let address = unsafe { pages.start().add(self.used) };
                    self.used += size;
                    return Address(address);
                }
                Some(_) => (self.current, self.used) = (self.current + 1, 0),
            }
        }
    }
}

/// Bytes on loan from a [`Pool`].
pub struct PooledBuffer {
    address: Address,
    size: usize,
    pool: Pool,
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
        let (free, class) = (&mut self.pool.stock().free, class(self.size));
        if free.len() <= class {
            free.resize_with(class + 1, Vec::new);
        }
        free[class].push((Address(self.address.0), self.size));
    }
}
