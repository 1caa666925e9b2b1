//! Protected state that is a Rust value of its own, and not a run of bytes.

use std::any::TypeId;
use std::ptr::NonNull;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::error::{Error, Result};

/// A value that a region lends whole, and that checkpoints see as bytes.
///
/// The region calls `lend` and `bytes` only while there is no exclusive loan, and the other
/// methods only while there is no loan at all.
pub trait Owned: Send {
    /// The type that `lend` points to.
    fn lends(&self) -> TypeId;

    /// The value's address, which never changes, and whether even a shared loan may change it.
    fn lend(&mut self) -> Result<(NonNull<u8>, bool)>;

    /// Brings `bytes` up to date. False if they already were.
    fn encode(&mut self) -> Result<bool>;

    fn bytes(&self) -> &[u8];

    /// What is written here becomes the value.
    fn bytes_mut(&mut self) -> &mut [u8];

    fn resize(&mut self, bytes: usize) -> Result<()>;
}

/// A box that, unlike `Box`, lets a pointer to its contents stay valid while it is itself used.
pub struct Anchored<T>(NonNull<T>);

// SAFETY: it owns its `T`, as a `Box` does.
unsafe impl<T: Send> Send for Anchored<T> {}

impl<T> Anchored<T> {
    pub fn new(value: T) -> Self {
        Self(Box::leak(Box::new(value)).into())
    }

    pub fn address(&self) -> NonNull<u8> {
        self.0.cast()
    }

    pub fn get(&self) -> &T {
        // SAFETY: the value lives as long as `self`, and by `Owned`'s rules nobody is writing it.
        unsafe { self.0.as_ref() }
    }

    pub fn get_mut(&mut self) -> &mut T {
        // SAFETY: the value lives as long as `self`, and by `Owned`'s rules it is not on loan.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Anchored<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`, and no loan outlives its region.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<T: Pod + Send> Owned for Anchored<Vec<T>> {
    fn lends(&self) -> TypeId {
        TypeId::of::<Vec<T>>()
    }

    fn lend(&mut self) -> Result<(NonNull<u8>, bool)> {
        Ok((self.address(), false))
    }

    fn encode(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn bytes(&self) -> &[u8] {
        cast_slice(self.get())
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        cast_slice_mut(self.get_mut())
    }

    fn resize(&mut self, bytes: usize) -> Result<()> {
        if !bytes.is_multiple_of(size_of::<T>()) {
            return Err(Error::input("it was saved with elements of another type"));
        }
        let (vector, len) = (self.get_mut(), bytes / size_of::<T>());
        vector.try_reserve_exact(len.saturating_sub(vector.len())).map_err(Error::input)?;
        vector.resize(len, T::zeroed());
        Ok(())
    }
}
