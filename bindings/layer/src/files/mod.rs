//! The program's own files.
//!
//! A run that goes back writes its files again. So the supervisor is told of each before it is
//! changed, with its old contents, and the process that goes back undoes the writes.
//!
//! Some code must not write at all, and gets stand-ins: a set-up that runs again before a checkpoint
//! is restored, and what a spare or a relaunch does before it joins the job. The first mark, or the
//! start, swaps them for the real files.

mod children;
mod descriptor_hooks;
mod directories;
mod early;
mod hooks;
mod kept;
mod look_hooks;
mod mapping_hooks;
mod name_hooks;
mod notes;
mod repair;
mod routing;
mod stand_ins;
mod stdin;
mod streams;
mod watch;

pub(crate) use early::{begin_early, end_without_joining};
pub(crate) use watch::{SavedFiles, Watch, with_watch};
