//! The agent: the parent of each process of a launch. It runs the user's command, reports how that has
//! ended, and watches the files of the command and all its children. The README of `ftcore-files` says
//! what it records, and why.
//!
//! Programs use the `ftcore` crate. Nothing here is stable.
//!
//! Each module uses only those above it:
//!
//! | Module | What |
//! |---|---|
//! | `calls` | The one table of system calls |
//! | `seccomp` | The filter made of it, and the answers to a stopped call |
//! | `thread`, `family` | A stopped thread's memory and descriptors; the command's processes |
//! | `scope` | Which files are the program's |
//! | `change` | What a call is about to do |
//! | `link` | The connection to the supervisor |
//! | `recorder` | Records changes, and saves what they destroy |
//! | `rehearsal` | Keeps changes from the real files |
//! | `watch` | Takes each stopped call to one of those two |
//! | `requests` | What the program's process asks for |
//! | `binding`, `invocation` | A rank's processors; its command, environment and directory |
//! | `run` | The process itself |

#![allow(missing_docs, reason = "only ftcore's own crates use it")]

pub mod binding;
mod calls;
mod change;
mod family;
pub mod invocation;
mod link;
mod recorder;
mod rehearsal;
mod requests;
mod run;
mod scope;
mod seccomp;
mod thread;
mod watch;

pub use run::{ARGUMENT, EXIT_MARK};
pub use seccomp::probe;
