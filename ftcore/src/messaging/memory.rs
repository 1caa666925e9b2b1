//! What a message is read from or written to.

use std::borrow::Cow;

/// Memory with any layout. It travels packed.
pub trait Memory {
    /// Its length when packed.
    fn size(&self) -> usize;

    fn packed(&self) -> Cow<'_, [u8]>;

    /// Its bytes, if they are laid out as they travel.
    fn in_place(&mut self) -> Option<&mut [u8]>;

    /// Overwrites its beginning. `bytes` is no longer than it is.
    fn unpack(&mut self, bytes: &[u8]);
}

impl<T: AsRef<[u8]> + AsMut<[u8]> + ?Sized> Memory for T {
    fn size(&self) -> usize {
        self.as_ref().len()
    }

    fn packed(&self) -> Cow<'_, [u8]> {
        self.as_ref().into()
    }

    fn in_place(&mut self) -> Option<&mut [u8]> {
        Some(self.as_mut())
    }

    fn unpack(&mut self, bytes: &[u8]) {
        self.as_mut()[..bytes.len()].copy_from_slice(bytes);
    }
}
