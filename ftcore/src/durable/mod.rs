//! The disk level: checkpoints in a shared directory, which survive the loss of everything.
//!
//! Each rank writes its own file in the background, from a checkpoint that is already committed in
//! memory. The supervisor then adds the manifest, and commits the whole by renaming its directory.
//! `docs/checkpoints.md` specifies the format, which every later release must read.

mod inspect;
mod layout;
mod manifest;
mod rank_file;
mod vault;

pub use inspect::{Inspected, inspect};
pub(crate) use manifest::{Findings, InputFile, Manifest, RankFile};
pub(crate) use rank_file::{Errand, read as read_rank_file};
pub(crate) use vault::Vault;
