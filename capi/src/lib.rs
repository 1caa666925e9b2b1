//! ftcore for C and Fortran. `include/ftcore.h` is generated from this crate, and
//! `fortran/ftcore.f90` wraps it.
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
mod collective;
mod constants;
mod context;
mod explicit;
mod job;
mod marking;
mod output;
mod protect;
mod sync;
mod windows;

pub use constants::*;
