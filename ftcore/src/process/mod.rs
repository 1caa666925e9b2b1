//! A real process of a job: MPI, the control connection and the threads around the program.

mod activity;
mod capabilities;
mod clock;
mod courier;
mod disk_writer;
mod entry_points;
mod exit;
mod job_process;
mod links;
mod memory;
mod mpi;
mod own_mpi;
mod pacing;
mod routes;
mod session;
mod signals;
mod supervisor;
mod supervisor_channel;
mod threads;
mod transport;
mod unsupervised;
mod windows;

pub use capabilities::{Capabilities, Communication};
pub(crate) use courier::Courier;
pub(crate) use entry_points::hold_or_log;
pub use entry_points::{main, main_with};
pub use exit::call_before_abort;
pub use job_process::IMAGE_INSPECTOR;
pub use memory::{make_room, out_of_memory};
pub use own_mpi::{OwnFiles, OwnMpi};
pub use session::Session;
pub use supervisor_channel::Outlet;
pub use threads::{is_paused, pause_signal, start_service, with_hidden_threads};
