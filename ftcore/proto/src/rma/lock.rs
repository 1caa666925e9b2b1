//! The locks of a rank's windows. Each is a word: its number of sharers, or `EXCLUSIVE`.

use super::region::RegionId;

const EXCLUSIVE: u32 = u32::MAX;

/// What the batch that ends a flush does to a window's lock. A flush that asks for a lock simply
/// waits until it is free; its origin is waiting too, so nothing queues behind it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LockChange(pub u8);

impl LockChange {
    pub const NONE: Self = Self(0);
    pub const SHARE: Self = Self(1);
    pub const EXCLUDE: Self = Self(2);
    pub const RELEASE: Self = Self(3);

    /// Whether it may have to wait for another rank's program.
    #[inline]
    pub fn is_request(self) -> bool {
        self == Self::SHARE || self == Self::EXCLUDE
    }

    /// The lock afterwards, or `None` if the change has to wait.
    #[inline]
    pub fn applied_to(self, lock: u32) -> Option<u32> {
        match (self, lock) {
            (Self::SHARE, EXCLUSIVE) | (Self::EXCLUDE, 1..) => None,
            (Self::SHARE, _) => Some(lock + 1),
            (Self::EXCLUDE, _) => Some(EXCLUSIVE),
            (Self::RELEASE, EXCLUSIVE) => Some(0),
            (Self::RELEASE, _) => Some(lock.saturating_sub(1)),
            _ => Some(lock),
        }
    }
}

#[derive(Default)]
pub struct Locks {
    words: Vec<u32>,
    has_changed: bool,
}

impl Locks {
    fn after(&self, window: RegionId, change: LockChange) -> Option<u32> {
        change.applied_to(self.words.get(window.0 as usize).copied().unwrap_or(0))
    }

    pub fn allow(&self, window: RegionId, change: LockChange) -> bool {
        self.after(window, change).is_some()
    }

    /// False if the change has to wait.
    #[inline]
    pub fn change(&mut self, window: RegionId, change: LockChange) -> bool {
        if change == LockChange::NONE {
            return true;
        }
        let Some(lock) = self.after(window, change) else { return false };
        self.words.resize(self.words.len().max(window.0 as usize + 1), 0);
        (self.words[window.0 as usize], self.has_changed) = (lock, true);
        true
    }

    /// Frees the lock of each window that is gone, since another may get its number.
    pub fn retain(&mut self, exists: impl Fn(RegionId) -> bool) {
        for (window, lock) in (0..).map(RegionId).zip(&mut self.words) {
            if *lock != 0 && !exists(window) {
                (*lock, self.has_changed) = (0, true);
            }
        }
    }

    /// Whether there has been a change since the last call.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Takes over the first windows' locks from a copy that origins have changed.
    pub fn import(&mut self, copy: &[u32]) {
        self.words.resize(self.words.len().max(copy.len()), 0);
        self.words[..copy.len()].copy_from_slice(copy);
    }

    pub fn export(&self, copy: &mut [u32]) {
        copy.iter_mut().zip(&self.words).for_each(|(copy, lock)| *copy = *lock);
    }
}
