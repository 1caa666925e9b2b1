//! A real process of a job: MPI, the control connection and the threads around the program.

mod activity;
mod clock;
mod courier;
mod disk_writer;
mod exit;
mod job_process;
mod layer;
mod links;
mod memory;
mod mpi;
mod own_mpi;
mod pacing;
mod rings;
mod session;
mod signals;
mod supervisor;
mod transport;
mod unsupervised;
mod windows;

pub(crate) use courier::Courier;
pub use exit::apart;
pub(crate) use job_process::hold_or_log;
pub use job_process::{main, main_with};
pub use layer::{Layer, Outlet};
pub use memory::{make_room, out_of_memory};
pub use own_mpi::{OwnFiles, OwnMpi};
pub use session::Session;
