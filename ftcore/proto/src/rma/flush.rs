//! A flush that is applied where it lies, with no packet.

use super::apply::Decoded;
use super::lock::LockChange;
use super::region::{RegionId, Regions};
use super::word::{Word, WordAccess};
use crate::error::Result;
use crate::ids::Rank;
use crate::memory::prefetch_at;

/// All of an origin's incomplete accesses to one target.
pub struct Flush<'a> {
    /// What would be the body of its batch, and the header's `tag` and `writes`.
    pub body: &'a [u8],
    pub windows: u64,
    pub writes: u8,
    /// The body again, if it is just this access.
    pub word: Option<&'a WordAccess>,
    pub lock: (RegionId, LockChange),
    /// Room for all that it fetches.
    pub fetched: &'a mut [u8],
}

/// Why a flush was not applied directly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushRefusal {
    /// The guard, a lock or a borrow is in its way, or the target is not in its epoch yet.
    NotYet,
    /// It has to go by message.
    Never,
}

impl<'a> Flush<'a> {
    /// The flush that has this access alone.
    #[inline(always)]
    pub fn of_word(word: &'a WordAccess, fetched: &'a mut Word) -> Self {
        Self {
            body: word.body(),
            word: Some(word),
            windows: word.window().bit(),
            writes: word.writes().into(),
            lock: (RegionId(0), LockChange::NONE),
            fetched: &mut fetched[..word.fetched_bytes()],
        }
    }

    /// Applies it to the windows of its origin, which is `rank`.
    #[inline]
    pub fn apply_own(&mut self, rank: Rank, regions: &mut Regions) -> Result<()> {
        let (mut rest, mut fetched) = (self.body, &mut *self.fetched);
        while !rest.is_empty() {
            let region = regions.get_mut(Decoded::next_window(rest))?;
            let access = Decoded::take(&mut rest, region.geometry());
            let out = fetched.split_off_mut(..access.fetched_bytes()).unwrap_or_default();
            access.apply_to(region, rank, out)?;
        }
        Ok(())
    }

    /// Asks for the memory of its first access, so that the miss overlaps with that on the guard.
    #[inline]
    pub fn prefetch(&self, regions: &mut Regions) {
        let mut body = self.body;
        if !body.is_empty()
            && let Ok(region) = regions.get_mut(Decoded::next_window(body))
        {
            let first = Decoded::take(&mut body, region.geometry()).first_byte();
            prefetch_at(region.address().wrapping_add(first));
        }
    }
}
