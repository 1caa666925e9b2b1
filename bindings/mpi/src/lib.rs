//! The library that `ftrma run` preloads. It defines MPI's functions that communicate, under their
//! `MPI_` and `PMPI_` names, and carries them over [`ftcore::messaging`].
//!
//! Local work stays with the host's MPI: datatypes, operators, info and attributes. So each
//! communicator, group, window, file, request and message has a real handle of the host's, which stands for it
//! on this one process. Every other function that takes such a handle is a trap.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "the functions are MPI's")]

#[macro_use]
mod entry;

mod blocks;
mod calls;
mod communicator;
mod data;
mod file;
mod flatten;
mod group;
mod hardware;
mod host;
mod layer;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod loading;
mod predefined;
mod raise;
mod reduction;
mod request;
mod shape;
mod tally;
mod trap;
mod window;
