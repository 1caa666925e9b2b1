//! A range of the program's own memory.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub address: usize,
    pub len: usize,
}

impl Segment {
    #[inline]
    pub fn contains(&self, address: usize, len: usize) -> bool {
        address.checked_sub(self.address).is_some_and(|at| at.saturating_add(len) <= self.len)
    }

    /// # Safety
    /// The range is mapped and initialised for all of `'a`, and no other reference to it is used
    /// meanwhile.
    #[inline]
    pub unsafe fn bytes<'a>(self) -> &'a mut [u8] {
        match self.len {
            0 => &mut [],
            // SAFETY: these are the conditions above. An empty range may have the address 0.
            len => unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, len) },
        }
    }
}
