//! What a call is about to do, once its paths are resolved and it is known not to fail at once.

use std::path::PathBuf;

use ftcore_files::record::WriteExtent;
use ftcore_files::status::{FileKind, FileStatus, Volume};

/// A name, whose directory exists.
#[derive(Clone)]
pub struct DirectoryName {
    /// Absolute, with no links or dots.
    pub path: PathBuf,
    pub status: Option<FileStatus>,
    pub volume: Volume,
    /// Whether a rehearsal finds something else there, or on the way there, than the kernel would.
    pub is_virtual: bool,
}

/// A name that stands for something.
#[derive(Clone)]
pub struct Existing {
    pub path: PathBuf,
    pub status: FileStatus,
}

impl DirectoryName {
    pub fn existing(&self) -> Option<Existing> {
        Some(Existing { path: self.path.clone(), status: self.status.clone()? })
    }
}

impl Existing {
    pub fn place(&self) -> DirectoryName {
        let (path, volume) = (self.path.clone(), self.status.volume);
        DirectoryName { path, status: Some(self.status.clone()), volume, is_virtual: false }
    }
}

pub enum Change {
    /// With the mode that the call asks for.
    Create(DirectoryName, FileKind, u32),
    Remove(Existing),
    /// What `to` stands for is removed.
    Link {
        from: Existing,
        to: DirectoryName,
        is_move: bool,
    },
    Truncate(Existing, u64),
    /// Sets this mode, or else the date.
    Attributes(Existing, Option<u32>),
}

/// A write through a descriptor.
pub struct Write {
    /// The path is empty if the file has no name.
    pub file: Existing,
    /// A path that opens it all the same.
    pub source: PathBuf,
    pub reach: WriteExtent,
    pub is_mapping: bool,
}
