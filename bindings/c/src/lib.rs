//! ftcore for C and Fortran. `include/ftcore.h` is generated from this crate, and
//! `fortran/ftcore.f90` wraps it.
//!
//! Imports go one way. The modules of `extern "C"` functions call through `boundary`, which turns
//! errors into return codes. It owns the `context`, which owns the `window_table` and the `buffers`.
//!
//! Every function that takes a pointer trusts it to be null, or valid for as much as the call names.

// That one rule covers them all, and the header states it once.
#![allow(clippy::missing_safety_doc)]
// The argument lists are MPI's.
#![allow(clippy::too_many_arguments)]

mod access;
mod arguments;
mod boundary;
mod buffers;
#[doc(hidden)]
pub mod carrier;
mod collective;
mod constants;
mod context;
mod explicit;
mod job;
mod marking;
mod mpi_init;
mod output;
mod protect;
mod sync;
mod window_table;
mod windows;

pub use constants::*;
