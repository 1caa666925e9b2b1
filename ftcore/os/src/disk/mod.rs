//! The disk level: checkpoints in a shared directory, which survive the loss of everything.
//!
//! Each rank writes its own file in the background, from a checkpoint that is already committed in
//! memory. The supervisor then adds the manifest, and commits the whole by renaming its directory.
//! `docs/internals/formats.md` specifies the format, which every later release must read.

mod directory;
mod inspect;
pub mod kept_build;
mod layout;
mod manifest;
mod rank_file;

pub use directory::CheckpointDir;
pub use inspect::{Inspected, inspect};
pub use layout::{create_private, make_private, stores_in, sync};
pub use rank_file::{read_rank_file, write_rank_file};
