//! The program's own files.
//!
//! A run that goes back writes its files again. So the supervisor is told of each before it is used,
//! and the process that goes back undoes the writes. A set-up that runs again before a checkpoint is
//! restored must not write at all: it gets stand-ins, which the first mark swaps for the real files.

mod hooks;
mod repair;
mod watch;

pub(crate) use watch::{SavedFiles, Watch, with_watch};
