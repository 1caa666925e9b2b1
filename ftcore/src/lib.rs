//! Fault tolerance for one-sided MPI programs.

pub mod checksum;
