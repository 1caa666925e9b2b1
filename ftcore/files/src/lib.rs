//! The journal of a program's files, and what puts them back. README.md says why that is right.
//!
//! Programs use the `ftcore` crate. Nothing here is stable but the journal's format on disk.
//!
//! Each module uses only those above it:
//!
//! | Module | What |
//! |---|---|
//! | [`status`] | What a name stands for, and which file system it is on |
//! | [`places`] | Paths as the journal has them, and where old contents are kept |
//! | [`contents`] | Saved bytes, and a file's earlier contents made of them |
//! | `system_v` | Shared memory and its relatives, which have keys for names |
//! | [`record`] | What agents and the supervisor append to the log |
//! | [`log`] | The log's bytes |
//! | `history` | What the records add up to |
//! | `sharing` | Whether one rank can go back alone |
//! | [`view`] | What a rehearsal finds |
//! | [`undo`] | Checks and changes the real files |
//! | `planning` | What going back has to check and change |
//! | `version1` | Reads the journal's first format |
//! | `stored` | The journal's files |
//! | [`task`] | What the supervisor has an agent do to files |
//! | `journal` | All of those, for the supervisor |

#![allow(missing_docs, reason = "only ftcore's own crates use it")]

pub mod contents;
mod history;
mod journal;
pub mod log;
pub mod places;
mod planning;
pub mod record;
mod sharing;
pub mod status;
mod stored;
mod system_v;
pub mod task;
pub mod undo;
mod version1;
pub mod view;

pub use history::Garbage;
pub use journal::{Hosts, Journal};
pub use planning::UndoTarget;
