//! All that depends on the kind of processor.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "other.rs")]
mod own;

pub(crate) use self::own::*;

/// One step of the routine that swaps a process's memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SwapStep {
    /// That of a system call, [`COPY`] or [`CONTINUE`].
    pub number: i64,
    pub arguments: [usize; 6],
}

/// To an address, from an address, so many bytes.
pub(crate) const COPY: i64 = -1;
/// Goes on from a context.
pub(crate) const CONTINUE: i64 = -2;
