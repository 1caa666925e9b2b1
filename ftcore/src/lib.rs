//! Lets one-sided MPI programs survive the loss of processes.
//!
//! A program declares its state, and hands its loop to the library. It has no recovery code.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     ftcore::main(|job| {
//!         let right = ftcore::Rank::new((job.rank().index() + 1) % job.ranks());
//!         let cells = job.window::<f64>("cells", 2)?;
//!         job.steps(1000, |step| {
//!             let edge = step.local(&cells)?[1];
//!             step.put(&cells, right, 0, &[edge])?;
//!             step.close()?;
//!             let mut cells = step.local_mut(&cells)?;
//!             cells[1] = 0.5 * cells[0] + 1.0;
//!             Ok(())
//!         })
//!     })
//! }
//! ```
//!
//! `ftrma run -n 4 --kill 2@500 -- PROGRAM` runs it, kills a rank and recovers.
//!
//! - [`Job`] declares state and runs the loop, and [`Step`] communicates.
//! - [`Explicit`] leaves the loop to the program, and `OwnMpi` its MPI calls too.
//! - [`sim`] runs a job with kills in a plain test, with no MPI.
//! - [`Supervisor`] launches a job and keeps it alive, as `ftrma` does.
//!
//! The logging and checkpoint protocols build on ftRMA: Besta and Hoefler, *Fault Tolerance for
//! Remote Memory Access Programming Models*, HPDC 2014.

// Without MPI only the simulator drives the protocol, and what real processes use lies idle.
#![cfg_attr(not(feature = "mpi"), allow(dead_code, unused_imports))]

pub mod checksum;
pub mod detector;
#[doc(hidden)]
pub mod internals;
#[doc(hidden)]
pub mod messaging;
pub mod sim;

/// What only the `ftrma` command needs. It changes with that command.
#[doc(hidden)]
pub mod command {
    pub use ftcore_launch::{
        FLAGS, Flag, Multipath, Needs, is_supervised, mpi_survives_death, mpirun_help,
        split_job_flags,
    };
    pub use ftcore_os::disk::kept_build::other_command;
    pub use ftcore_os::signals::reset_signals;
}

mod agent;
mod api;
mod collective;
mod driver;
mod engine;
mod lifecycle;
mod meters;
mod notice;
mod panics;
#[cfg(feature = "mpi")]
mod process;
mod runtime;
#[cfg(not(feature = "mpi"))]
mod without_mpi;

pub use api::{
    Array, Buffer, Explicit, Fetch, Group, Inheritance, Job, Local, LocalMut, Lock, Object, Phase,
    Protected, Resizable, Standing, Step, UntypedWindow, Value, Vector, Window,
};
#[doc(hidden)]
pub use api::{Boundary, Loop};
#[cfg(feature = "ndarray")]
pub use api::{NdArray, View, ViewMut};
pub use bytemuck;
pub use ftcore_launch::{Footprint, Options, Supervisor, inspect, is_launched};
pub use ftcore_os::disk::Inspected;
pub use ftcore_os::headroom::available_memory;
pub use ftcore_proto::daly::daly_interval;
pub use ftcore_proto::error::{Error, Result, Status};
pub use ftcore_proto::event::{Event, Level};
pub use ftcore_proto::ids::Rank;
pub use ftcore_proto::report::{
    CheckpointCost, CheckpointKind, Checkpoints, Rate, Recovery, Report, Rung,
};
pub use ftcore_proto::rma::{At, Number, Op, Scalar};
pub use ftcore_proto::settings::{
    Corruption, Engine, Files, Holes, Images, Interval, Kill, Network, OnFailure, Placement,
    Protocol, Redundancy,
};
#[cfg(feature = "ndarray")]
pub use ndarray;
#[doc(hidden)]
pub use notice::say;
#[cfg(feature = "mpi")]
pub use process::{OwnMpi, Session, main, main_with};
#[cfg(not(feature = "mpi"))]
pub use without_mpi::main;
