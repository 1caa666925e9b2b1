//! OpenSHMEM 1.4 over [`ftcore::messaging`], for programs that `ftshcc` links. Its interface is
//! `include/shmem.h`.
//!
//! A symmetric object has the same address on every PE and in every run: the heap lies at a fixed
//! place, and the program is not position-independent. So an address names the same place of the same
//! window on every PE. The accesses to a PE form one queue that keeps their order.

#![allow(clippy::too_many_arguments, reason = "the functions are OpenSHMEM's")]

#[macro_use]
mod entry;

mod access;
mod calls;
mod checkpoint;
mod executable;
mod heap;
mod pe;
mod pointers;
mod queues;
mod restore_state;
