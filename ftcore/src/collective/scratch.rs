//! Working memory that a thread keeps between its collectives, so that they do not allocate.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// A thread keeps this many buffers, each of up to this many bytes.
const KEPT: (usize, usize) = (3, 2 << 20);

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Bytes with any contents, and the alignment of `malloc`.
pub(super) struct Scratch {
    bytes: Vec<u8>,
    len: usize,
}

impl Scratch {
    #[inline]
    pub fn new(len: usize) -> Self {
        // A program may make calls as it exits, after the thread's own values have been dropped.
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
        let mut bytes = spare.ok().flatten().unwrap_or_default();
        if bytes.len() < len {
            bytes = vec![0; len];
        }
        Self { bytes, len }
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut copy = Self::new(bytes.len());
        copy.copy_from_slice(bytes);
        copy
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        let keep = |spare: &RefCell<Vec<Vec<u8>>>| {
            let mut spare = spare.borrow_mut();
            if spare.len() < KEPT.0 && self.bytes.len() <= KEPT.1 {
                spare.push(std::mem::take(&mut self.bytes));
            }
        };
        SPARE.try_with(keep).unwrap_or_default();
    }
}

impl Deref for Scratch {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Scratch {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}
