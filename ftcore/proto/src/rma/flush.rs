//! A flush that is applied where it lies, with no packet.

use super::apply::Decoded;
use super::lock::LockChange;
use super::region::{RegionId, Regions};
use super::word::WordAccess;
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
pub enum Refusal {
    /// The guard, a lock or a borrow is in its way, or the target is not in its epoch yet.
    NotYet,
    /// It has to go by message.
    Never,
}

impl Flush<'_> {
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
