//! MPI's functions, by the chapters of its standard.

mod attributes;
mod collective;
mod communicators;
mod completion;
mod environment;
mod files;
#[cfg(open_mpi)]
mod fortran;
mod generalized;
mod groups;
mod neighborhood;
mod one_sided;
mod partitioned;
mod point_to_point;
mod topology;
mod windows;

mod traps {
    include!(concat!(env!("OUT_DIR"), "/traps.rs"));
}
