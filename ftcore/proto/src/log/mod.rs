//! Access logs, determinants and replay.
//!
//! Every numbered packet is logged by its sender: so puts at their origin, and what gets and
//! atomics fetched at their target. Numbers start again in each step. A step consumes all of its
//! packets, so a checkpoint needs no counters, and trims whole steps.

mod channel;
mod determinant;
mod logs;
mod replay;
mod stream;

pub use determinant::Choice;
pub use logs::{LogWork, Logs};
pub use replay::Replay;
