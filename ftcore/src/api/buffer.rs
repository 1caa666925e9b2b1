//! State that lives in the program's own memory.
//!
//! Each buffer has a protected array of its name, and is copied there only when a checkpoint is
//! about to be taken. Copying a buffer is not a local access, so it needs no determinant.

use std::fmt;

use bytemuck::Pod;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::{Error, Result};

use super::job::Job;
use super::step::Step;
use crate::runtime::Awaited;

/// Memory of the program's own whose size a restore may change, such as a `Vec`.
pub trait Resizable {
    /// Its contents.
    fn bytes(&self) -> &[u8];

    /// Gives it these contents, whatever their length.
    fn assign(&mut self, bytes: &[u8]) -> Result<()>;
}

impl<T: Pod> Resizable for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn assign(&mut self, bytes: &[u8]) -> Result<()> {
        if !bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(Error::input("a vector was saved with elements of another size"));
        }
        *self = bytemuck::pod_collect_to_vec(bytes);
        Ok(())
    }
}

/// The program's own memory, lent under a name for the length of one call.
pub struct Buffer<'a> {
    name: &'a str,
    memory: BufferMemory<'a>,
}

enum BufferMemory<'a> {
    Fixed(&'a mut [u8]),
    Resizable(&'a mut (dyn Resizable + Send + Sync)),
}

impl fmt::Debug for Buffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({:?}, {} bytes)", self.name, self.bytes().len())
    }
}

impl<'a> Buffer<'a> {
    /// These elements. A restore cannot change their number, so if the program does, a failure
    /// sends the job back to its start.
    pub fn new<T: Pod>(name: &'a str, elements: &'a mut [T]) -> Self {
        Self { name, memory: BufferMemory::Fixed(bytemuck::cast_slice_mut(elements)) }
    }

    /// Memory that grows or shrinks. A restore gives it the size that it was saved with.
    pub fn resizable(name: &'a str, memory: &'a mut (impl Resizable + Send + Sync)) -> Self {
        Self { name, memory: BufferMemory::Resizable(memory) }
    }

    pub(crate) fn name(&self) -> &str {
        self.name
    }

    /// Gives it these contents. False if they have another size, and it cannot.
    pub(crate) fn overwrite(&mut self, saved: &[u8]) -> Result<bool> {
        match &mut self.memory {
            BufferMemory::Resizable(memory) => memory.assign(saved)?,
            BufferMemory::Fixed(bytes) if bytes.len() == saved.len() => {
                bytes.copy_from_slice(saved)
            }
            BufferMemory::Fixed(_) => return Ok(false),
        }
        Ok(true)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.memory {
            BufferMemory::Fixed(bytes) => bytes,
            BufferMemory::Resizable(memory) => memory.bytes(),
        }
    }

    /// One value.
    pub fn value<T: Pod>(name: &'a str, value: &'a mut T) -> Self {
        Self::new(name, std::slice::from_mut(value))
    }
}

impl Job {
    /// Protects the program's own memory, as it is now. Every step of [`phases`](Self::phases),
    /// numbered or not, must then begin with [`Step::restore`] and end with [`Step::save`].
    pub fn protect(&mut self, buffers: &[Buffer]) -> Result<()> {
        self.has_buffers |= !buffers.is_empty();
        buffers.iter().try_for_each(|buffer| {
            let array = self.array::<u8>(buffer.name, buffer.bytes().len())?;
            self.local_mut(&array).map(|mut copy| copy.copy_from_slice(buffer.bytes()))
        })
    }

    /// As [`protect`](Self::protect), for buffers that the very next step restores. After a relaunch
    /// that spares the program a copy, and the page faults of the array, until its next checkpoint.
    pub(crate) fn protect_for_restore(&mut self, buffers: &[Buffer]) -> Result<()> {
        self.has_buffers |= !buffers.is_empty();
        let has_checkpoint = self.runtime.lock().state.has_checkpoint();
        for buffer in buffers {
            match &buffer.memory {
                BufferMemory::Fixed(bytes) if has_checkpoint => {
                    let array = self.array::<u8>(buffer.name, 0)?;
                    self.runtime.lock().state.defer_region(array.id, bytes.len())?;
                }
                _ => self.protect(std::slice::from_ref(buffer))?,
            }
        }
        Ok(())
    }
}

impl Job {
    /// No checkpoint can serve, for this reason.
    pub(crate) fn start_over(&self, why: String) -> Result<()> {
        self.runtime.notify(ToSupervisor::Unrestorable(why));
        self.await_end_of_launch()
    }

    /// The supervisor answers what it has just been told by ending this launch.
    fn await_end_of_launch(&self) -> Result<()> {
        self.runtime.serve_until(Awaited::Supervisor, |_| Ok(None))
    }
}

/// # The program's own memory
impl Step<'_> {
    /// Overwrites the buffers of [`Job::protect`], if this step begins from a checkpoint.
    pub fn restore(&self, buffers: &mut [Buffer]) -> Result<()> {
        if self.restores == 0 {
            return Ok(());
        }
        match self.overwrite(buffers)? {
            Some(why) => self.job.start_over(why),
            None if self.fill_deferred(buffers)? => Ok(()),
            None => self.job.await_end_of_launch(),
        }
    }

    /// False if the checkpoint is damaged, which has then been reported.
    fn fill_deferred(&self, buffers: &mut [Buffer]) -> Result<bool> {
        let mut driver = self.job.runtime.lock();
        for buffer in buffers {
            let id = driver.state.region_named(buffer.name)?;
            if driver.state.region(id)?.deferred_len().is_some()
                && let BufferMemory::Fixed(bytes) = &mut buffer.memory
                && !driver.state.restore_into(buffer.name, bytes)
            {
                driver.flush();
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Says why not, if the program has changed the size of a buffer that a restore cannot resize.
    fn overwrite(&self, buffers: &mut [Buffer]) -> Result<Option<String>> {
        let state = &self.job.runtime.lock().state;
        for buffer in buffers {
            let region = state.region(state.region_named(buffer.name)?)?;
            if region.deferred_len().is_some() || buffer.overwrite(region.bytes())? {
                continue;
            }
            let (name, rank) = (buffer.name, self.rank());
            let (here, there) = (buffer.bytes().len(), region.bytes().len());
            let why =
                format!("{name:?} has {here} bytes on rank {rank}, but {there} in the checkpoint");
            // Another size from the start means another problem.
            return if region.is_declared_as_before() {
                Ok(Some(why))
            } else {
                Err(Error::input(why))
            };
        }
        Ok(None)
    }

    /// [`close`](Self::close)s the step if it is open, and copies the buffers of
    /// [`Job::protect`] if a checkpoint follows.
    pub fn save(&mut self, buffers: &[Buffer]) -> Result<()> {
        if self.closed.is_none() {
            self.close()?;
        }
        let is_due = self.closed.as_ref().is_some_and(|decision| decision.starts_round())
            || self.leaves_free_loop();
        let state = &mut self.job.runtime.lock().state;
        for buffer in buffers {
            let id = state.region_named(buffer.name)?;
            if !is_due {
                continue;
            }
            let had_first_size = state.region(id)?.resized_from().is_none();
            state.assign_region(id, buffer.bytes())?;
            let is_fixed = matches!(buffer.memory, BufferMemory::Fixed(_));
            if is_fixed && had_first_size && state.region(id)?.resized_from().is_some() {
                state.notify(ToSupervisor::Warning(format!(
                    "{:?} has changed its size, so a failure means starting again; protect it with \
                     ftcore_protect_resizable or Buffer::resizable to go on from a checkpoint",
                    buffer.name
                )));
            }
        }
        Ok(())
    }
}
