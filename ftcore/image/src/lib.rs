//! Takes an image of a running process, and turns another process into it. Nothing here is stable.
//!
//! All that is [set apart](ftcore_os::apart) stays out of the image, and lives through a restore. Both
//! processes must have this code at the same address. `README.md` has the method.

#![allow(missing_docs, reason = "only the layers use it")]

mod attributes;
mod descriptors;
mod files;
mod heap;
mod mappings;
mod pages;
mod processor;
mod reopening;
mod restoring;
mod swap;
mod taking;
mod thread_ids;
mod threads;

pub use descriptors::{CONSOLE, Surroundings, is_inherited, note_inherited, note_role, programs};
pub use heap::{Heap, allocate_apart};
pub use restoring::{Staged, check_code};
pub use taking::{Taken, check, prepare, take};
pub use thread_ids::{avoid_kept_ids, has_kept_ids, kernel_id, renamed, with_kernel_id};
pub use threads::StoppedThreads;

/// Why there can be no image, or why one cannot be restored. It is a text for the user.
pub type Obstacle = String;
