//! Locks, as the queue of Mellor-Crummey and Scott: first come, first served, and nobody polls.
//!
//! All of a lock is in the program's symmetric `long`, and so in every checkpoint. On its home PE the
//! first half names the last PE in the queue. On each PE the second half names the next, and says
//! whether the lock has been handed over. A PE's name is its number plus 1.

use std::ffi::c_int;

use ftcore::Op;

use super::atomics::{compare_and_swap, fetch_and, update};
use crate::entry::{identity, wait, with};
use crate::pe::Pe;

const IS_GRANTED: u32 = 1 << 31;

struct Lock {
    call: &'static str,
    last: usize,
    node: usize,
    home: c_int,
    own: u32,
}

impl Lock {
    fn at(call: &'static str, address: usize) -> Self {
        with(call, |pe| pe.require_symmetric(address, size_of::<i64>()));
        let (own, pes) = (identity(call).pe as u32 + 1, identity(call).pes as usize);
        let home = (address / size_of::<i64>() % pes) as c_int;
        Self { call, last: address, node: address + size_of::<u32>(), home, own }
    }

    fn tell(&self, name: u32, bits: u32) {
        update(self.call, Op::Or, self.node, bits, name as c_int - 1);
    }

    /// For a look or a wait, since another PE may write it at any time.
    fn read_node(&self) -> u32 {
        // SAFETY: it is symmetric, and half of a `long`.
        unsafe { (self.node as *const u32).read_volatile() }
    }

    fn set(&self) {
        let before = fetch_and(self.call, Op::Replace, self.last, self.own, self.home);
        if before == self.own {
            with(self.call, |pe| pe.fail("this PE has the lock already"));
        } else if before != 0 {
            self.tell(before, self.own);
            wait(self.call, || (self.read_node() & IS_GRANTED != 0).then_some(()));
        }
    }

    fn clear(&self) {
        let next = || Some(self.read_node() & !IS_GRANTED).filter(|&next| next != 0);
        let known = with(self.call, |pe| {
            pe.quiet();
            pe.call(|| pe.look(next))
        });
        let next = known.or_else(|| {
            match compare_and_swap(self.call, self.last, self.own, 0, self.home) {
                0 => with(self.call, |pe| pe.fail("no PE has the lock")),
                last => (last != self.own).then(|| wait(self.call, next)),
            }
        });
        update(self.call, Op::Replace, self.node, 0_u32, self.own as c_int - 1);
        next.inspect(|&next| self.tell(next, IS_GRANTED));
        with(self.call, Pe::fence);
    }
}

export!(["shmem_set_lock"](lock: usize), |call| Lock::at(call, lock).set());
export!(["shmem_clear_lock"](lock: usize), |call| Lock::at(call, lock).clear());

export!(["shmem_test_lock"](lock: usize) -> c_int, |call| {
    let Lock { last, own, home, .. } = Lock::at(call, lock);
    (compare_and_swap(call, last, 0, own, home) != 0).into()
});
