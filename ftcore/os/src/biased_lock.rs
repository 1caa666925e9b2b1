//! A lock that costs its owner two plain stores and a load, and anybody else a system call.
//!
//! The owner and a visitor each raise a flag, and then look at the other's. That needs a fence between
//! the two on both sides. `membarrier` lets the visitor run the owner's fence for it.

use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::locked;

/// The visitors' side. A panic does not poison it.
pub struct BiasedLock<T> {
    value: UnsafeCell<T>,
    owner_is_in: AtomicBool,
    visitor_is_in: AtomicBool,
    /// Whether visitors run the owner's fence. It changes under `visitors`.
    is_biased: AtomicBool,
    visitors: Mutex<()>,
}

// SAFETY: the value is reached only through guards, of which one exists at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    /// Frees the owner of its fences, if the kernel allows. It can take some milliseconds.
    pub fn bias(&self) {
        if membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok() {
            let _no_visitor = locked(&self.visitors);
            self.is_biased.store(true, Relaxed);
        }
    }

    pub fn try_lock(&self) -> Option<Visit<'_, T>> {
        let turn = match self.visitors.try_lock() {
            Ok(turn) => turn,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        // The system call would interrupt the owner for nothing.
        if self.owner_is_in.load(Relaxed) {
            return None;
        }
        self.visitor_is_in.store(true, Relaxed);
        let visit = Visit { lock: self, _turn: turn };
        fence(SeqCst);
        if self.is_biased.load(Relaxed) {
            membarrier(MembarrierCommand::PrivateExpedited).ok()?;
        }
        (!self.owner_is_in.load(Acquire)).then_some(visit)
    }

    pub fn lock(&self) -> Visit<'_, T> {
        loop {
            match self.try_lock() {
                Some(visit) => return visit,
                None => std::thread::sleep(Duration::from_micros(50)),
            }
        }
    }

    #[inline]
    fn enter(&self) {
        self.owner_is_in.store(true, Relaxed);
        if self.is_biased.load(Relaxed) {
            compiler_fence(SeqCst)
        } else {
            fence(SeqCst)
        }
        if self.visitor_is_in.load(Acquire) {
            self.enter_after_visitor();
        }
    }

    #[cold]
    fn enter_after_visitor(&self) {
        self.owner_is_in.store(false, Release);
        let _no_visitor = locked(&self.visitors);
        self.owner_is_in.store(true, Relaxed);
    }
}

pub struct Visit<'a, T> {
    lock: &'a BiasedLock<T>,
    _turn: MutexGuard<'a, ()>,
}

impl<T> Drop for Visit<'_, T> {
    fn drop(&mut self) {
        self.lock.visitor_is_in.store(false, Release);
    }
}

/// The owner's side, which one thread has at a time.
pub struct Owner<T> {
    lock: Arc<BiasedLock<T>>,
    /// `HELD` and `BORROWED`, in a whole word since a processor forwards those fastest.
    state: Cell<usize>,
}

const HELD: usize = 1;
const BORROWED: usize = 2;

impl<T> Owner<T> {
    pub fn new(value: T) -> Self {
        let (owner_is_in, visitor_is_in, is_biased, visitors) = Default::default();
        let value = UnsafeCell::new(value);
        let lock = BiasedLock { value, owner_is_in, visitor_is_in, is_biased, visitors };
        Self { lock: Arc::new(lock), state: 0.into() }
    }

    pub fn for_visitors(&self) -> Arc<BiasedLock<T>> {
        self.lock.clone()
    }

    /// Keeps visitors out until `release`, also while the value is not borrowed.
    #[inline]
    pub fn hold(&self) {
        self.raise(HELD);
    }

    #[inline]
    pub fn release(&self) {
        self.lower(HELD);
    }

    #[inline(always)]
    fn raise(&self, flag: usize) {
        if self.state.replace(self.state.get() | flag) == 0 {
            self.lock.enter();
        }
    }

    #[inline(always)]
    fn lower(&self, flag: usize) {
        if self.state.replace(self.state.get() & !flag) == flag {
            self.lock.owner_is_in.store(false, Release);
        }
    }

    /// Whether it is held, and [`lock`](Self::lock) would not panic.
    pub fn is_held_idle(&self) -> bool {
        self.state.get() == HELD
    }

    /// # Panics
    /// If the owner has locked it already.
    #[inline(always)]
    pub fn lock(&self) -> OwnerGuard<'_, T> {
        match self.state.get() {
            HELD => self.state.set(HELD | BORROWED),
            _ => self.lock_unheld(),
        }
        OwnerGuard(self)
    }

    #[inline]
    fn lock_unheld(&self) {
        assert!(self.state.get() == 0, "the owner locks once at a time");
        self.raise(BORROWED);
    }
}

pub struct OwnerGuard<'a, T>(&'a Owner<T>);

impl<T> Drop for OwnerGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.0.state.get() {
            BORROWED => self.0.lower(BORROWED),
            _ => self.0.state.set(HELD),
        }
    }
}

macro_rules! guard {
    ($guard:ident, |$own:ident| $lock:expr) => {
        impl<T> Deref for $guard<'_, T> {
            type Target = T;

            #[inline]
            fn deref(&$own) -> &T {
                // SAFETY: no other guard exists while this one does.
                unsafe { &*$lock.value.get() }
            }
        }

        impl<T> DerefMut for $guard<'_, T> {
            #[inline]
            fn deref_mut(&mut $own) -> &mut T {
                // SAFETY: as in `deref`.
                unsafe { &mut *$lock.value.get() }
            }
        }
    };
}

guard!(Visit, |self| self.lock);
guard!(OwnerGuard, |self| self.0.lock);

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn the_owner_and_a_visitor_lose_none_of_each_others_additions_before_or_after_the_bias() {
        const VISITS: u64 = 4000;
        let owner = Owner::new(0_u64);
        let (lock, add) = (owner.for_visitors(), |count: &mut u64| *count = black_box(*count) + 1);
        let visitor = std::thread::spawn(move || {
            for visit in 0..VISITS {
                if visit == VISITS / 2 {
                    lock.bias();
                }
                add(&mut lock.lock());
            }
        });
        let mut own = 0;
        while !visitor.is_finished() {
            add(&mut owner.lock());
            own += 1;
            std::hint::spin_loop();
        }
        visitor.join().unwrap();
        assert_eq!(*owner.lock(), own + VISITS);
    }
}
