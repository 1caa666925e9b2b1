//! The `windows` engine: accesses and locks on native MPI-3 windows.
//!
//! Every window is in one passive epoch for the whole job, so an access is one MPI call and an
//! epoch ends in a flush. A gsync is a flush and then the usual exchange of messages. Beside the
//! program's windows is one of control words: the step that the rank has entered, and its locks.
//!
//! No access starts before its target has entered the step. So nothing is written into a window
//! between the closing gsync and the next step, which is when it is saved or restored.

mod access;
mod arena;
mod control;
mod data_path;
mod exposure;
mod native;
mod state;

pub(crate) use native::{NativeWindows, Transfer, WindowSlot};
pub(crate) use state::WindowsEngine;
