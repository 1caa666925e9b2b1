//! Puts, gets and atomics, and when they leave.
//!
//! No timer sends a batch, since a replay has to cut the same ones. Instead the first few accesses
//! to a PE after each synchronisation leave at once, as a flag must. The rest leave when their batch
//! is full, or when the program next fences, fetches, tests or waits.

use std::cell::{Cell, RefCell};

use ftcore::messaging::{AccessHead, Block, Segment, Update, Verb, WordOp};

use crate::pe::Pe;

const EAGER: u32 = 4;
/// The updates in a batch.
const FULL: usize = 2048;
/// A longer put or get is cut up, so that its target need not hold all of it twice.
const PIECE: usize = 4 << 20;
/// A program that fetches from its own PE may be polling, so one such fetch in so many serves others.
const OWN_FETCHES: u32 = 16;

#[derive(Default)]
struct Queue {
    /// They come after all that the window has for this PE.
    updates: Vec<Update>,
    /// Since the last synchronisation.
    accesses: u32,
}

pub struct Queues {
    by_pe: Vec<RefCell<Queue>>,
    /// The PEs that have been accessed since the last synchronisation.
    used: RefCell<Vec<usize>>,
    own_fetches: Cell<u32>,
}

impl Queues {
    pub fn new(pes: usize) -> Self {
        let by_pe = (0..pes).map(|_| RefCell::default()).collect();
        Self { by_pe, used: RefCell::default(), own_fetches: Cell::default() }
    }

    /// True if the access is to leave at once.
    #[inline]
    fn count(&self, target: usize, queue: &mut Queue) -> bool {
        if queue.accesses == 0 {
            self.used.borrow_mut().push(target);
        }
        let is_eager = queue.accesses < EAGER;
        queue.accesses += u32::from(is_eager);
        is_eager
    }
}

/// The number in 1, 2, 4 or 8 bytes.
#[inline]
fn word_of(bytes: &[u8]) -> Option<u64> {
    use bytemuck::pod_read_unaligned as read;
    Some(match bytes.len() {
        1 => bytes[0].into(),
        2 => read::<u16>(bytes).into(),
        4 => read::<u32>(bytes).into(),
        8 => read(bytes),
        _ => return None,
    })
}

pub fn combine(op: u64, operand: &[u8], old: &mut [u8]) {
    WordOp(op as u8).apply(old, word_of(operand).unwrap_or_default());
}

/// # Safety
/// The memory is valid for as long as it is used.
#[inline]
pub unsafe fn memory(address: usize, len: usize) -> &'static mut [u8] {
    // SAFETY: the caller's promise.
    unsafe { Segment { address, len }.bytes() }
}

/// Elements of `size` bytes that are `stride` elements apart.
#[derive(Clone, Copy)]
pub struct Strided {
    pub address: usize,
    pub stride: isize,
    pub size: usize,
}

impl Strided {
    fn addresses(self, count: usize) -> impl Iterator<Item = usize> {
        let step = self.stride.wrapping_mul(self.size as isize) as usize;
        (0..count).map(move |index| self.address.wrapping_add(index.wrapping_mul(step)))
    }

    /// # Safety
    /// There are this many elements.
    pub unsafe fn gather(self, count: usize) -> Vec<u8> {
        let (runs, len) =
            if self.stride == 1 { (1, count * self.size) } else { (count, self.size) };
        let mut packed = Vec::with_capacity(runs * len);
        // SAFETY: the caller's promise.
        self.addresses(runs).for_each(|at| packed.extend_from_slice(unsafe { memory(at, len) }));
        packed
    }

    /// # Safety
    /// There are as many elements as `packed` has.
    pub unsafe fn scatter(self, packed: &[u8]) {
        let len = if self.stride == 1 { packed.len().max(1) } else { self.size };
        for (address, run) in self.addresses(packed.len() / len).zip(packed.chunks(len)) {
            // SAFETY: the caller's promise.
            unsafe { memory(address, len) }.copy_from_slice(run);
        }
    }
}

fn block(address: usize, len: usize) -> Block {
    Block { offset: address as i64, len: len as u64 }
}

/// # Inside a call
impl Pe {
    /// Hands a PE's updates to the window, or applies them if it is this one.
    fn release_updates(&self, target: usize) {
        let updates = &mut self.queues.by_pe[target].borrow_mut().updates;
        if target == self.own() {
            for update in updates.iter() {
                // SAFETY: it was checked to be symmetric, and the heap is never unmapped.
                update.apply(unsafe { memory(update.offset(), update.width()) });
            }
        } else if !updates.is_empty() {
            let head = AccessHead::of_updates(updates.len());
            self.window.access(target, (head, &[]), bytemuck::cast_slice(updates), None);
        }
        updates.clear();
    }

    fn send(&self, target: usize) {
        self.release_updates(target);
        if target != self.own() {
            self.window.start_completion(target, false);
        }
    }

    /// Runs `release` for each PE that has been accessed since this was last called.
    fn synchronise(&self, release: impl Fn(&Self, usize)) {
        for target in self.queues.used.borrow_mut().drain(..) {
            self.queues.by_pe[target].borrow_mut().accesses = 0;
            release(self, target);
        }
    }

    /// An access to another PE. `result` must stay valid until that is flushed.
    fn issue(
        &self,
        target: usize,
        (verb, op): (Verb, WordOp),
        blocks: &[Block],
        operands: &[u8],
        result: Option<&'static mut [u8]>,
    ) {
        self.release_updates(target);
        let head = AccessHead::new(verb, op.0.into(), 0, blocks.len());
        self.window.access(target, (head, blocks), operands, result.map(|r| Box::new(r) as _));
        if self.queues.count(target, &mut self.queues.by_pe[target].borrow_mut()) {
            self.window.start_completion(target, false);
        }
    }

    fn await_results(&self, target: usize) {
        self.synchronise(Self::send);
        self.window.flush_local(&[target]);
    }

    fn before_own_fetch(&self) {
        self.synchronise(Self::send);
        let count = self.queues.own_fetches.get().wrapping_add(1);
        self.queues.own_fetches.set(count);
        if count.is_multiple_of(OWN_FETCHES) {
            self.endpoint.test(|| None::<()>);
        }
    }
}

/// # Calls
impl Pe {
    /// An atomic that fetches nothing. `operand` is as wide as the word.
    #[inline]
    pub fn update(&self, target: usize, address: usize, op: WordOp, operand: &[u8]) {
        self.require_symmetric(address, operand.len());
        let update = Update::new(address, operand.len(), op, word_of(operand).unwrap_or_default());
        let mut queue = self.queues.by_pe[target].borrow_mut();
        queue.updates.push(update);
        let is_full = queue.updates.len() >= FULL;
        if self.queues.count(target, &mut queue) || is_full {
            drop(queue);
            self.send_updates(target, is_full);
        }
    }

    #[inline(never)]
    fn send_updates(&self, target: usize, is_full: bool) {
        self.call(|| {
            self.send(target);
            // Others are likely to be sending as much.
            if is_full {
                self.endpoint.test(|| None::<()>);
            }
        });
    }

    /// An atomic that fetches `old`.
    pub fn fetch(
        &self,
        target: usize,
        address: usize,
        (verb, op): (Verb, WordOp),
        operands: &[u8],
        old: &mut [u8],
    ) {
        let len = old.len();
        self.require_symmetric(address, len);
        self.call(|| {
            if target != self.own() {
                // SAFETY: the result is in before this returns.
                let result = unsafe { memory(old.as_mut_ptr() as usize, len) };
                self.issue(target, (verb, op), &[block(address, len)], operands, Some(result));
                return self.await_results(target);
            }
            self.before_own_fetch();
            // SAFETY: it is symmetric.
            let word = unsafe { memory(address, len) };
            old.copy_from_slice(word);
            match verb {
                Verb::GET_ACCUMULATE => combine(op.0.into(), operands, word),
                _ if *old == operands[..len] => word.copy_from_slice(&operands[len..]),
                _ => {}
            }
        });
    }

    /// # Safety
    /// `source` has `len` bytes.
    #[inline]
    pub unsafe fn put(&self, target: usize, dest: usize, source: usize, len: usize) {
        if len == 0 {
            return;
        } else if target == self.own() {
            self.require_symmetric(dest, len);
            if !self.queues.by_pe[target].borrow().updates.is_empty() {
                self.send_updates(target, false);
            }
            // SAFETY: both are valid, and may overlap.
            return unsafe { std::ptr::copy(source as *const u8, dest as *mut u8, len) };
        }
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(source as *const u8, len) };
        match word_of(bytes) {
            Some(_) => self.update(target, dest, WordOp::SET, bytes),
            None => self.put_bytes(target, dest, bytes),
        }
    }

    fn put_bytes(&self, target: usize, dest: usize, bytes: &[u8]) {
        self.require_symmetric(dest, bytes.len());
        self.call(|| {
            for (address, piece) in (dest..).step_by(PIECE).zip(bytes.chunks(PIECE)) {
                let blocks = [block(address, piece.len())];
                self.issue(target, (Verb::PUT, WordOp::SET), &blocks, piece, None);
            }
        });
    }

    /// # Safety
    /// `dest` has `len` bytes, until this returns if it `waits`, and else until the next quiet.
    pub unsafe fn get(&self, target: usize, dest: usize, source: usize, len: usize, waits: bool) {
        if len == 0 {
            return;
        }
        let is_own = self.reads_own(target, source, len);
        self.call(|| {
            if is_own {
                self.before_own_fetch();
                // SAFETY: both are valid, and may overlap.
                return unsafe { std::ptr::copy(source as *const u8, dest as *mut u8, len) };
            }
            // SAFETY: the caller's promise.
            let pieces = unsafe { memory(dest, len) }.chunks_mut(PIECE);
            for (address, piece) in (source..).step_by(PIECE).zip(pieces) {
                let blocks = [block(address, piece.len())];
                self.issue(target, (Verb::GET, WordOp::SET), &blocks, &[], Some(piece));
            }
            if waits {
                self.await_results(target);
            }
        });
    }

    /// Whether this PE has what a get asks for. All have the same constants.
    fn reads_own(&self, target: usize, address: usize, len: usize) -> bool {
        let is_constant = self.executable.is_constant(address, len);
        if !is_constant {
            self.require_symmetric(address, len);
        }
        is_constant || target == self.own()
    }

    /// # Safety
    /// `source` has `count` elements.
    pub unsafe fn put_strided(&self, target: usize, dest: Strided, source: Strided, count: usize) {
        dest.addresses(count).for_each(|address| self.require_symmetric(address, dest.size));
        // SAFETY: the caller's promise.
        let packed = unsafe { source.gather(count) };
        self.call(|| {
            if target == self.own() {
                self.release_updates(target);
                // SAFETY: it is symmetric.
                return unsafe { dest.scatter(&packed) };
            }
            let blocks: Vec<_> = dest.addresses(count).map(|at| block(at, dest.size)).collect();
            self.issue(target, (Verb::PUT, WordOp::SET), &blocks, &packed, None);
        });
    }

    /// # Safety
    /// `dest` has `count` elements.
    pub unsafe fn get_strided(&self, target: usize, dest: Strided, source: Strided, count: usize) {
        let size = source.size;
        let own = source.addresses(count).filter(|&at| self.reads_own(target, at, size)).count();
        // SAFETY: `source` is symmetric, and the result is in before `packed` is used.
        self.call(|| unsafe {
            if own == count {
                self.before_own_fetch();
                return dest.scatter(&source.gather(count));
            }
            let blocks: Vec<_> = source.addresses(count).map(|at| block(at, size)).collect();
            let mut packed = vec![0_u8; count * size];
            let result = memory(packed.as_mut_ptr() as usize, packed.len());
            self.issue(target, (Verb::GET, WordOp::SET), &blocks, &[], Some(result));
            self.await_results(target);
            dest.scatter(&packed);
        });
    }

    /// The queues keep the order, so this only has to send.
    pub fn fence(&self) {
        self.call(|| self.synchronise(Self::send));
    }

    pub fn quiet(&self) {
        self.call(|| {
            self.synchronise(Self::release_updates);
            self.window.flush(&self.window.busy_targets());
        });
    }

    pub fn wait<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        self.call(|| {
            self.synchronise(Self::send);
            self.endpoint.wait(ready)
        })
    }

    pub fn test<T>(&self, ready: impl FnMut() -> Option<T>) -> Option<T> {
        self.call(|| {
            self.synchronise(Self::send);
            self.endpoint.test(ready)
        })
    }

    /// Of all PEs. No other thread gets a turn meanwhile.
    pub fn barrier(&self) {
        self.call(|| {
            self.quiet();
            self.endpoint.block_on(self.world.collective().barrier());
        });
    }
}
