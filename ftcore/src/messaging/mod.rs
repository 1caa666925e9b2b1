//! Messages with tags, collectives and windows, for the layers that carry
//! MPI and OpenSHMEM. Nothing here is stable.
//!
//! Operations are futures, so one piece of code serves a blocking call and a request. An
//! [`Endpoint`] polls them after each packet that it takes, and so at the same points in a replay.

#![allow(missing_docs, reason = "the names are MPI's")]

mod accesses;
mod busy_marks;
mod collective;
mod comm;
mod endpoint;
mod inside;
mod marks;
mod memory;
mod origin;
mod process_state;
mod saved;
mod stopper;
mod stops;
mod transfer;
mod window;

pub use collective::Collective;
pub use comm::{Comm, Members};
pub use endpoint::{Call, Endpoint, Spawned};
pub use ftcore_agent::binding::{HardwareLevel, Processors};
pub use ftcore_agent::family;
pub use ftcore_proto::checkpoint::{ProcessImage, Slot, StoredProcess};
pub use ftcore_proto::control::{Refusal, Replan, ToSupervisor};
pub use ftcore_proto::ids::{Generation, StepId};
pub use ftcore_proto::memory::prefetch_at;
pub use ftcore_proto::message::Tag;
pub use ftcore_proto::plan::{Plan, ProgramKind};
pub use ftcore_proto::rma::{Arithmetic, Kernel, LockChange, NumberType, Segment, Verb};
pub use ftcore_proto::{hash, printed};
pub use inside::{
    ThisThread, inside, inside_flag, is_inside, outside, use_own_stack, without_traces,
};
pub use marks::Marks;
pub use memory::Memory;
pub use origin::AccessBuffers;
pub use process_state::ProcessState;
pub use stopper::Stopper;
pub use transfer::{MessageStatus, Mode, Receive, Sent};
pub use window::{Block, Completion, Growth, Window, WindowPart};

pub use crate::api::{Continuation, Handover, Imager, RestoreFailure};
pub use crate::collective::{Collective as CollectiveOver, Fit, Link, Operator, Parts};
#[cfg(feature = "mpi")]
pub use crate::process::{
    Capabilities, Communication, IMAGE_INSPECTOR, Outlet, OwnFiles, call_before_abort, is_paused,
    make_room, out_of_memory, pause_signal, start_service, with_hidden_threads,
};
