//! ftcore's protocol: access logs, checkpoints with parity, and recovery. It does no I/O, reads no
//! clock and starts no thread, so real jobs and the simulator run the same code.
//!
//! Programs use the `ftcore` crate, which re-exports what they need. Nothing else here is stable.
//!
//! There are two state machines, and each module uses only those above it in this table:
//!
//! | Modules | What |
//! |---|---|
//! | [`error`], [`ids`], [`hash`], [`time`], [`memory`], [`parity`] | Basics, and the arithmetic of the erasure code |
//! | [`settings`], [`topology`], [`format`](mod@format), [`restart_source`], [`plan`], [`placement`] | What a job is, and where it runs |
//! | [`printed`], [`control`], [`packet`], [`event`], [`report`] | What is said to the supervisor, to peers and to the user |
//! | [`rma`], [`message`], [`checkpoint`], [`log`], [`direct`] | The parts of a rank |
//! | [`rank`], [`coordinator`] | A rank's state machine, and the supervisor's |
//!
//! `README.md` in this directory argues why replay and checkpoint commit are right.

#![allow(missing_docs, reason = "what users see is documented, and the rest where it needs it")]

mod by_rank;
pub mod checkpoint;
pub mod control;
pub mod coordinator;
pub mod daly;
pub mod direct;
pub mod error;
pub mod event;
pub mod format;
pub mod hash;
pub mod ids;
pub mod log;
pub mod memory;
pub mod message;
pub mod packet;
pub mod parity;
pub mod placement;
pub mod plan;
pub mod printed;
pub mod rank;
pub mod report;
pub mod restart_source;
pub mod rma;
pub mod settings;
pub mod time;
pub mod topology;
