//! MPI's functions, by the chapters of its standard.

mod attributes;
mod collective;
mod communicators;
mod completion;
mod environment;
#[cfg(open_mpi)]
mod fortran;
mod groups;
mod neighborhood;
mod one_sided;
mod point_to_point;
mod topology;
mod windows;

mod traps {
    include!(concat!(env!("OUT_DIR"), "/traps.rs"));
}
