//! Access logs, determinants and replay.
//!
//! Every numbered packet is logged by its sender: so puts at their origin, and what gets and
//! atomics fetched at their target. Numbers start again in each step. A step consumes all of its
//! packets, so a checkpoint needs no counters, and trims whole steps.

mod backlog;
mod channel;
mod determinant;
mod logs;
mod open_run;
mod replay;
mod run;
mod stream;

pub use backlog::Backlog;
pub use determinant::{Choice, DETERMINANT_BYTES, EDGE, Key};
pub use logs::{DirectFlush, DirectReplies, LogWork, Logs};
pub use replay::Replay;
pub use run::{REPLY_OVERHEAD, write_reply};
