//! Fault tolerance for one-sided MPI programs.
