//! Puts, gets and atomics, and when they leave.
//!
//! No timer sends a batch, since a replay has to cut the same ones. Instead the first few accesses
//! to a PE after each synchronisation leave at once, as a flag must. The rest leave when their batch
//! is full, or when the program next fences, fetches, tests or waits.

use std::ptr::NonNull;

use ftcore::messaging::{AccessBuffers, Arithmetic, Segment, Verb, Window, prefetch_at};

use crate::pe::Pe;
use crate::queues::{AccessKind, UpdateKind};

/// The updates in a batch.
const FULL: usize = 2048;

fn plain(verb: Verb) -> AccessKind {
    (verb, Arithmetic::default())
}

/// # Safety
/// The `len` bytes at `address` are mapped for all of `'a`. Nothing else uses them meanwhile: no other
/// reference, and no access of another PE.
#[inline]
pub unsafe fn memory<'a>(address: usize, len: usize) -> &'a mut [u8] {
    // SAFETY: the conditions are the same.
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
    /// So many elements are mapped, and nothing writes them meanwhile.
    pub unsafe fn gather(self, count: usize) -> Vec<u8> {
        let (runs, len) =
            if self.stride == 1 { (1, count * self.size) } else { (count, self.size) };
        let mut packed = Vec::with_capacity(runs * len);
        for address in self.addresses(runs).filter(|_| len > 0) {
            // SAFETY: the run is whole elements.
            packed.extend_from_slice(unsafe {
                std::slice::from_raw_parts(address as *const u8, len)
            });
        }
        packed
    }

    /// # Safety
    /// As many elements as `packed` has are mapped, and nothing else uses them meanwhile.
    pub unsafe fn scatter(self, packed: &[u8]) {
        let len = if self.stride == 1 { packed.len().max(1) } else { self.size };
        for (address, run) in self.addresses(packed.len() / len).zip(packed.chunks(len)) {
            // SAFETY: the run is whole elements.
            unsafe { memory(address, len) }.copy_from_slice(run);
        }
    }
}

/// # Inside a call
impl Pe {
    /// All windows keep one order for each target, and any of them completes the accesses to all.
    #[inline]
    fn any_window(&self) -> &Window {
        &self.windows[0]
    }

    /// Hands a PE's updates to their window.
    #[inline(always)]
    fn release_updates(&self, target: usize) {
        let kind = self.queues.by_pe[target].borrow_mut().kind.take();
        if let Some(kind) = kind {
            self.release_run(target, kind);
        }
    }

    #[inline(never)]
    fn release_run(&self, target: usize, UpdateKind { window, action, width }: UpdateKind) {
        let queue = &mut *self.queues.by_pe[target].borrow_mut();
        let operands = AccessBuffers::sending(&queue.operands);
        self.windows[window].access_each(target, action, (&queue.starts, width), operands);
        queue.starts.clear();
        queue.operands.clear();
    }

    #[inline]
    fn send(&self, target: usize) {
        self.release_updates(target);
        self.any_window().start_completion(target);
    }

    /// Sends all that has gathered.
    #[inline]
    fn synchronise(&self) {
        for target in self.queues.used.borrow_mut().drain(..) {
            self.queues.by_pe[target].borrow_mut().accesses = 0;
            self.send(target);
        }
    }

    /// Adds an access to the `len` symmetric bytes at `address`.
    #[inline]
    fn add(
        &self,
        target: usize,
        action: AccessKind,
        (address, len): (usize, usize),
        buffers: AccessBuffers,
    ) {
        let (window, start) = self.require_symmetric(address, len);
        self.release_updates(target);
        self.windows[window].access(target, action, (start, len), buffers);
    }

    /// Follows an access that the program does not wait for.
    #[inline]
    fn send_if_eager(&self, target: usize) {
        if self.queues.count(target) {
            self.any_window().start_completion(target);
        }
    }

    /// Adds an access to each of `count` elements.
    fn add_strided(
        &self,
        target: usize,
        verb: Verb,
        at: Strided,
        count: usize,
        buffers: AccessBuffers,
    ) {
        let places: Vec<_> =
            at.addresses(count).map(|it| self.require_symmetric(it, at.size)).collect();
        let Some(&(window, _)) = places.first() else { return };
        if places.iter().any(|&(other, _)| other != window) {
            self.fail("the elements are not in one symmetric object");
        }
        let starts: Vec<_> = places.iter().map(|&(_, start)| start).collect();
        self.release_updates(target);
        self.windows[window].access_each(target, plain(verb), (&starts, at.size), buffers);
    }

    /// Lets `work` load and store this PE's symmetric memory, after all of its own earlier accesses to it.
    #[inline]
    pub fn look<T>(&self, work: impl FnMut() -> T) -> T {
        if self.queues.by_pe[self.own()].borrow().accesses > 0 {
            self.send(self.own());
        }
        self.endpoint.look(work)
    }
}

/// # Calls
impl Pe {
    /// A put or an atomic that fetches nothing. `operand` is as wide as the word.
    #[inline]
    pub fn update(&self, target: usize, address: usize, action: AccessKind, operand: &[u8]) {
        let (window, start) = self.require_symmetric(address, operand.len());
        let kind = UpdateKind { window, action, width: operand.len() };
        if self.queues.count(target) {
            return self.send_update(target, kind, start, operand);
        }
        let queue = &self.queues.by_pe[target];
        if queue.borrow().kind.is_some_and(|old| old != kind) {
            self.call(|| self.release_updates(target));
        }
        let mut queue = queue.borrow_mut();
        queue.kind = Some(kind);
        queue.starts.push(start);
        queue.operands.extend_from_slice(operand);
        if queue.starts.len() >= FULL {
            drop(queue);
            self.send_full_queue(target);
        }
    }

    /// No other waits before it.
    #[inline(never)]
    fn send_update(&self, target: usize, kind: UpdateKind, start: usize, operand: &[u8]) {
        self.call(|| {
            let window = &self.windows[kind.window];
            window.access(
                target,
                kind.action,
                (start, kind.width),
                AccessBuffers::sending(operand),
            );
            window.start_completion(target);
        });
    }

    #[inline(never)]
    fn send_full_queue(&self, target: usize) {
        self.call(|| {
            self.send(target);
            // Others are likely to be sending as much.
            self.endpoint.test(|| None::<()>);
        });
    }

    /// A get or an atomic that fetches `old`, which is there on return.
    #[inline]
    pub fn fetch(
        &self,
        target: usize,
        address: usize,
        action: AccessKind,
        operands: &[u8],
        old: &mut [u8],
    ) {
        let len = old.len();
        self.call(|| {
            self.synchronise();
            // SAFETY: `old` is borrowed until the flush has returned.
            let buffers = unsafe { AccessBuffers::fetching(operands, NonNull::from(old)) };
            self.add(target, action, (address, len), buffers);
            self.any_window().flush_local(target);
        });
    }

    /// # Safety
    /// `source` has `len` bytes, which no other PE is writing.
    #[inline]
    pub unsafe fn put(&self, target: usize, dest: usize, source: usize, len: usize) {
        if len == 0 {
            return;
        } else if target == self.own() {
            self.require_symmetric(dest, len);
            // The cache miss then overlaps with that on the guard, and keeps no other PE waiting.
            prefetch_at(dest as *const u8);
            // SAFETY: both are mapped, and may overlap.
            let copy = || unsafe { std::ptr::copy(source as *const u8, dest as *mut u8, len) };
            return self.call(|| self.look(copy));
        }
        // SAFETY: the conditions above.
        let bytes = unsafe { std::slice::from_raw_parts(source as *const u8, len) };
        if matches!(len, 1 | 2 | 4 | 8) {
            return self.update(target, dest, plain(Verb::PUT), bytes);
        }
        self.call(|| {
            self.add(target, plain(Verb::PUT), (dest, len), AccessBuffers::sending(bytes));
            self.send_if_eager(target);
        });
    }

    /// # Safety
    /// `dest` has `len` bytes that nothing else uses, until this returns if it `waits`, and else until
    /// the next quiet.
    #[inline]
    pub unsafe fn get(&self, target: usize, dest: usize, source: usize, len: usize, waits: bool) {
        if len == 0 {
            return;
        } else if self.reads_own(target, source, len) {
            prefetch_at(source as *const u8);
            // SAFETY: both are mapped, and may overlap.
            let copy = || unsafe { std::ptr::copy(source as *const u8, dest as *mut u8, len) };
            return self.call(|| {
                self.synchronise();
                self.look(copy);
            });
        }
        // SAFETY: the conditions above.
        let result = unsafe { memory(dest, len) };
        if waits {
            return self.fetch(target, source, plain(Verb::GET), &[], result);
        }
        self.call(|| {
            // SAFETY: a quiet flushes every target.
            let buffers = unsafe { AccessBuffers::fetching(&[], NonNull::from(result)) };
            self.add(target, plain(Verb::GET), (source, len), buffers);
            self.send_if_eager(target);
        });
    }

    /// Whether this PE has what a get asks for. All have the same constants.
    #[inline]
    fn reads_own(&self, target: usize, address: usize, len: usize) -> bool {
        if self.is_symmetric(address, len) {
            return target == self.own();
        } else if !self.executable.is_constant(address, len) {
            self.fail_as_private(address, len);
        }
        true
    }

    /// # Safety
    /// `source` has `count` elements, which no other PE is writing.
    pub unsafe fn put_strided(&self, target: usize, dest: Strided, source: Strided, count: usize) {
        // SAFETY: the conditions above.
        let packed = unsafe { source.gather(count) };
        self.call(|| {
            self.add_strided(target, Verb::PUT, dest, count, AccessBuffers::sending(&packed));
            if self.queues.count(target) || target == self.own() {
                self.send(target);
            }
        });
    }

    /// # Safety
    /// `dest` has `count` elements that nothing else uses.
    pub unsafe fn get_strided(&self, target: usize, dest: Strided, source: Strided, count: usize) {
        let size = source.size;
        let own = source.addresses(count).filter(|&at| self.reads_own(target, at, size)).count();
        let packed = self.call(|| {
            self.synchronise();
            if own == count {
                // SAFETY: each element is symmetric or a constant.
                return self.look(|| unsafe { source.gather(count) });
            }
            let mut packed = vec![0_u8; count * size];
            // SAFETY: `packed` is not used before the flush has returned.
            let buffers = unsafe { AccessBuffers::fetching(&[], NonNull::from(&mut packed[..])) };
            self.add_strided(target, Verb::GET, source, count, buffers);
            self.any_window().flush_local(target);
            packed
        });
        // SAFETY: the conditions above.
        unsafe { dest.scatter(&packed) };
    }

    /// The queues keep the order, so this only has to send.
    pub fn fence(&self) {
        self.call(|| self.synchronise());
    }

    pub fn quiet(&self) {
        self.call(|| {
            self.synchronise();
            self.any_window().flush_all();
        });
    }

    /// Waits until `ready` gives a value. With `may_block` false, it only tries.
    pub fn await_messages<T>(
        &self,
        may_block: bool,
        ready: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        self.call(|| {
            self.synchronise();
            if may_block { Some(self.endpoint.wait(ready)) } else { self.endpoint.test(ready) }
        })
    }

    /// The same for one that only loads from this PE's symmetric memory.
    pub fn await_variable<T>(&self, may_block: bool, ready: impl Fn() -> Option<T>) -> Option<T> {
        self.call(|| {
            self.synchronise();
            if may_block {
                return Some(self.endpoint.wait_for_window(ready));
            }
            let value = self.endpoint.look(ready);
            if value.is_none() {
                self.endpoint.test(|| None::<()>);
            }
            value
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
