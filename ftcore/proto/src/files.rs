//! A program's use of files, which a run that goes back has to find as they were.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::printed::Text;

/// Changes when a file's contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub len: u64,
    pub modified: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Read,
    /// Its old contents stay.
    Append,
    /// Its old contents go unread: it is truncated, replaced or removed.
    Rewrite,
    /// It may be read, and may be written anywhere.
    Update,
    MakeDirectory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileUse {
    /// Absolute.
    pub path: String,
    /// The inode of its directory, which tells it from a file of that name on another host.
    pub directory: u64,
    pub access: Access,
    /// Whether the program had yet to reach its first mark.
    pub is_setup: bool,
    pub time: Duration,
    /// `None` if there was no such file.
    pub before: Option<Stamp>,
    /// What it held, if that was little and might be lost.
    pub contents: Option<Text>,
}

/// A use that is undone if it is a write, or else has to find the same again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRepair {
    pub file: FileUse,
    /// Whether a rank that does not go back has used the file too.
    pub is_shared: bool,
}
