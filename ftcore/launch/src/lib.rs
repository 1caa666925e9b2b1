//! Starts an ftcore job and supervises it: the driver of the protocol's coordinator.
//!
//! Programs use the `ftcore` crate, which re-exports what they need. Nothing else here is stable.
//!
//! Each module uses only those above it:
//!
//! | Module | What |
//! |---|---|
//! | `topology` | Host lists and failure domains, from their files |
//! | `hosts` | What a host has, whether the job fits, and the job's directory there |
//! | `options` | The job flags, and `mpirun`'s |
//! | [`detector`] | Fault detectors |
//! | `mpirun` | One run of `mpirun` or `srun`, and its streams |
//! | `supervisor` | The event loop around all of those |

#![allow(missing_docs, reason = "what users see is documented, and the rest where it needs it")]

pub mod detector;
mod hosts;
mod mpirun;
mod options;
mod supervisor;
mod topology;

pub use hosts::capacity::Footprint;
pub use hosts::workspace::HostLock;
pub use mpirun::implementation::{library_version, mpi_survives_death};
pub use mpirun::linkage::{NOTE, Note};
pub use mpirun::multipath::Multipath;
pub use options::{FLAGS, Flag, Needs, Options, mpirun_help, refusal, split_job_flags};
pub use supervisor::{
    EXIT_LIMIT, Invitation, Signals, Supervisor, inspect, is_launched, is_supervised,
    start_embedded,
};
pub use topology::{hosts_of_file, read_topology};
