//! Protected state in the program's own memory.

use std::ffi::c_void;
use std::ptr::NonNull;

use ftcore::{Buffer, Error, Resizable, Result};

use crate::arguments::ProgramBytes;

pub(crate) enum ProtectedMemory {
    Fixed(ProgramBytes),
    Resizable(Allocation),
}

/// The program's pointer to memory from `malloc`, and its count of the bytes in use there.
pub(crate) struct Allocation {
    pub pointer: NonNull<*mut c_void>,
    pub bytes: NonNull<usize>,
}

// SAFETY: every call comes from the thread that initialised.
unsafe impl Send for Allocation {}
// SAFETY: no other thread has the allocation, so none can share it.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn span(&self) -> Result<ProgramBytes> {
        // SAFETY: the program keeps its pointer and its size valid, and the pointer has that many bytes.
        unsafe {
            ProgramBytes::new(("the resizable buffer", self.pointer.read()), self.bytes.read())
        }
    }
}

impl Resizable for Allocation {
    fn bytes(&self) -> &[u8] {
        // SAFETY: as in `span`, which `Buffers::lend` has checked.
        match unsafe { (self.pointer.read(), self.bytes.read()) } {
            (_, 0) => &[],
            // SAFETY: the pointer is not null, and has this many bytes.
            (start, len) => unsafe { std::slice::from_raw_parts(start.cast(), len) },
        }
    }

    fn assign(&mut self, bytes: &[u8]) -> Result<()> {
        // SAFETY: as in `span`. The memory is made long enough before it is written.
        unsafe {
            let start = libc::realloc(self.pointer.read(), bytes.len().max(1));
            if start.is_null() {
                return Err(Error::input(format!("cannot allocate {} bytes", bytes.len())));
            }
            start.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            self.pointer.write(start);
            self.bytes.write(bytes.len());
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Buffers {
    named: Vec<(String, ProtectedMemory)>,
    /// Once they have been lent, the set of names is fixed.
    is_fixed: bool,
}

impl Buffers {
    pub fn set(&mut self, name: String, memory: ProtectedMemory) -> Result<()> {
        match self.named.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = memory,
            None if self.is_fixed => {
                return Err(Error::program(format!("{name:?} was not protected before the loop")));
            }
            None => self.named.push((name, memory)),
        }
        Ok(())
    }

    pub fn lend(&mut self) -> Result<Vec<Buffer<'_>>> {
        self.is_fixed = true;
        let mut spans: Vec<(&String, ProgramBytes)> = Vec::new();
        for (name, memory) in &self.named {
            let span = match memory {
                ProtectedMemory::Fixed(span) => *span,
                ProtectedMemory::Resizable(allocation) => allocation.span()?,
            };
            if let Some((other, _)) = spans.iter().find(|(_, other)| other.overlaps(&span)) {
                return Err(Error::program(format!("the buffers {other:?} and {name:?} overlap")));
            }
            spans.push((name, span));
        }
        let buffers = self.named.iter_mut().map(|(name, memory)| match memory {
            // SAFETY: no two of the spans overlap, and they are lent only inside a call, at the top of the loop.
            ProtectedMemory::Fixed(span) => Buffer::new(name, unsafe { span.bytes_mut() }),
            ProtectedMemory::Resizable(allocation) => Buffer::resizable(name, allocation),
        });
        Ok(buffers.collect())
    }
}
