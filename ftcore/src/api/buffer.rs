//! State that lives in the program's own memory.
//!
//! Each buffer has a protected array of its name, and is copied there only when a checkpoint is
//! about to be taken. The copies are no looks at a window, so a replay need not repeat them.

use bytemuck::Pod;

use super::{Job, Step};
use crate::rma::{Region, Regions};
use crate::{Error, Result};

/// The program's own memory, lent under a name for the length of one call.
#[derive(Debug)]
pub struct Buffer<'a> {
    name: &'a str,
    bytes: &'a mut [u8],
}

impl<'a> Buffer<'a> {
    /// These elements. When they are restored, there must be as many as were saved.
    pub fn new<T: Pod>(name: &'a str, elements: &'a mut [T]) -> Self {
        Self { name, bytes: bytemuck::cast_slice_mut(elements) }
    }

    /// One value.
    pub fn value<T: Pod>(name: &'a str, value: &'a mut T) -> Self {
        Self::new(name, std::slice::from_mut(value))
    }

    fn region<'r>(&self, regions: &'r mut Regions) -> Result<&'r mut Region> {
        regions.iter_mut().find(|region| region.name == self.name).ok_or_else(|| {
            Error::program(format!("{:?} was not protected before the loop", self.name))
        })
    }
}

impl Job {
    /// Protects the program's own memory, as it is now. Every step of [`phases`](Self::phases),
    /// numbered or not, must then begin with [`Step::restore`] and end with [`Step::save`].
    pub fn protect(&mut self, buffers: &[Buffer]) -> Result<()> {
        self.has_buffers |= !buffers.is_empty();
        buffers.iter().try_for_each(|buffer| {
            let array = self.array::<u8>(buffer.name, buffer.bytes.len())?;
            self.local_mut(&array).map(|mut copy| copy.copy_from_slice(buffer.bytes))
        })
    }
}

/// # The program's own memory
impl Step<'_> {
    /// Overwrites the buffers of [`Job::protect`], if this step begins from a checkpoint.
    pub fn restore(&self, buffers: &mut [Buffer]) -> Result<()> {
        if self.restores == 0 {
            return Ok(());
        }
        let regions = &mut self.job.runtime.lock().node.regions;
        for buffer in buffers {
            let saved = buffer.region(regions)?.bytes();
            if saved.len() != buffer.bytes.len() {
                let (name, here, there) = (buffer.name, buffer.bytes.len(), saved.len());
                return Err(Error::input(format!(
                    "{name:?} has {here} bytes on rank {}, but {there} in the checkpoint",
                    self.rank()
                )));
            }
            buffer.bytes.copy_from_slice(saved);
        }
        Ok(())
    }

    /// [`close`](Self::close)s the step if it is open, and copies the buffers of
    /// [`Job::protect`] if a checkpoint follows.
    pub fn save(&mut self, buffers: &[Buffer]) -> Result<()> {
        if self.closed.is_none() {
            self.close()?;
        }
        let is_due = self.closed.as_ref().is_some_and(|decision| decision.starts_round());
        let regions = &mut self.job.runtime.lock().node.regions;
        for buffer in buffers {
            let region = buffer.region(regions)?;
            if is_due {
                region.resize(buffer.bytes.len())?;
                region.bytes_mut().copy_from_slice(buffer.bytes);
            }
        }
        Ok(())
    }
}
