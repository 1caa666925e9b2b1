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
//! | `binding`, `invocation` | A rank's processors; its command, environment and directory |
//! | `wire` | What the agent and the supervisor tell each other |
//! | `link` | The connection to the supervisor |
//! | `recorder` | Records changes, and saves what they destroy |
//! | `rehearsal` | Keeps changes from the real files |
//! | `watch` | Takes each stopped call to one of those two |
//! | `requests` | What the program's process asks for |
//! | `tripwire` | Notices a command that starts the launcher's MPI |
//! | `command` | Starts a command, and waits for it |
//! | `filter` | The threads that keep the watch |
//! | `service` | Follows the supervisor's orders |
//! | `run` | The process itself, and its keeper |

#![allow(missing_docs, reason = "only ftcore's own crates use it")]

pub mod binding;
mod calls;
mod change;
mod command;
pub mod family;
mod filter;
pub mod invocation;
mod link;
mod recorder;
mod rehearsal;
mod requests;
mod run;
mod scope;
mod seccomp;
mod service;
mod thread;
mod tripwire;
mod watch;
pub mod wire;

pub use command::{EXIT_MARK, HOLDER_ARGUMENT};
pub use run::{ARGUMENT, BLAS_VARIABLES, main};
pub use seccomp::probe;
pub use service::Site;
