//! Memory that the processes of one host can map from each other.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::pages::Pages;

/// What it takes to map a process's shared memory, and to see whether it has exited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    /// Equal for processes that can reach each other's memory.
    pub host: u64,
    pub pid: u32,
    /// The process's descriptor of the file that holds its shared memory.
    pub file: u32,
    pub start_time: u64,
}

/// Lets other processes run, or kills this one. The simulator has one called between the stores
/// of a direct flush.
pub type Preemption = Arc<dyn Fn() + Send + Sync>;

/// One process's view of its host: the operating system, or the simulator.
pub trait HostMemory: Send + Sync {
    fn identity(&self) -> Identity;

    /// Zeroed pages that others can map, at their [`shared_offset`](Pages::shared_offset). No offset
    /// is given out twice, so a peer that still maps freed pages reaches nothing that is in use.
    fn allocate(&self, len: usize) -> io::Result<Pages>;

    /// The same for memory that is part of an image of the process.
    fn allocate_for_program(&self, len: usize) -> io::Result<Pages> {
        self.allocate(len)
    }

    /// The first of `len` offsets for memory that grows in place. They take no memory yet.
    fn reserve(&self, _len: usize) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Puts the zeroed pages at a reserved `offset` in the place of the caller's own, for good.
    ///
    /// # Safety
    /// `memory` is whole pages that the caller has mapped, and nothing refers to their contents.
    unsafe fn place(&self, _offset: u64, _memory: NonNull<[u8]>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The same for memory that keeps its contents, and is unmapped with the result.
    ///
    /// # Safety
    /// `memory` begins a page, and the caller has mapped it and has it to itself.
    unsafe fn adopt(&self, _offset: u64, _memory: NonNull<[u8]>) -> io::Result<Pages> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn map(&self, owner: &Identity, offset: u64, len: usize) -> io::Result<Pages>;

    /// True only if the process can never store again. One that is frozen has not exited.
    fn has_exited(&self, process: &Identity) -> bool;

    fn preemption(&self) -> Option<Preemption> {
        None
    }
}
