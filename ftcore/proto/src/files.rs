//! A program's use of files, which a run that goes back has to find as they were.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::{Rank, StepId};
use crate::printed::Text;

/// Changes when a file's contents do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub len: u64,
    pub modified: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// The program asks whether it exists, or how long it is.
    Look,
    Read,
    /// Its old contents stay.
    Append,
    /// Its old contents go unread: it is truncated, replaced or removed.
    Rewrite,
    /// It may be read, and may be written anywhere.
    Update,
    /// It is a symbolic link, and is removed, moved or replaced. What it points to stays.
    Unlink,
    MakeDirectory,
    RemoveDirectory,
    /// The path is the command of a child process, whose own files are not seen.
    Run,
}

impl Access {
    pub fn reads(self) -> bool {
        matches!(self, Self::Look | Self::Read)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Append | Self::Rewrite | Self::Update | Self::Unlink)
    }

    pub fn is_of_directory(self) -> bool {
        matches!(self, Self::MakeDirectory | Self::RemoveDirectory)
    }

    pub fn changes(self) -> bool {
        self.writes() || self.is_of_directory()
    }
}

/// What a path itself stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Name {
    Inode(u64),
    Symlink(String),
}

/// Where a file's old contents are. They are the first `before.len` bytes there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Kept {
    Bytes(Text),
    /// The path of a copy.
    Copy(String),
    /// In the file itself, which has only grown.
    InPlace,
    /// At the path that it has been renamed to, for as long as nothing else happens to it.
    Moved(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileUse {
    /// Absolute.
    pub path: String,
    /// The inode of its directory, which tells it from a file of that name on another host.
    /// `None` if there was no such directory, or the job has removed it since.
    pub directory: Option<u64>,
    pub access: Access,
    /// Whether the program had yet to reach its first mark.
    pub is_setup: bool,
    pub time: Duration,
    /// `None` if there was no such file.
    pub before: Option<Stamp>,
    pub name: Option<Name>,
    /// The permission bits, if there was such a file or directory.
    pub mode: Option<u32>,
    pub contents: Option<Kept>,
}

/// A use that is undone if it is a write, or else has to find the same again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRepair {
    pub file: FileUse,
    /// Whether a rank that does not go back has used the file too.
    pub is_shared: bool,
    /// Whether such a rank has found it there, and has changed, moved or removed it.
    pub is_taken: bool,
    /// Whether the job has written the file, and it can be put back as it was before that.
    pub has_original: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    pub rank: Rank,
    pub step: StepId,
    pub file: FileUse,
}

/// In a checkpoint directory, this has the journal and the copies that it names.
pub const KEPT_FILES: &str = "ftcore-files";
