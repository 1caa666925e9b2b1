//! What went wrong with a file, and where.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// The result of reading or writing a file.
pub type Result<T> = std::result::Result<T, Error>;

/// A file that cannot be read or written. Displays as `FILE, line N: CAUSE`.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map_or(String::new(), |n| format!(", line {n}")))]
pub struct Error {
    path: PathBuf,
    line: Option<u64>,
    cause: String,
}

impl Error {
    pub(crate) fn new(path: &Path, line: Option<u64>, cause: impl Display) -> Self {
        Self { path: path.to_owned(), line, cause: cause.to_string() }
    }

    /// The line at fault, counted from 1, unless the fault is with the file as a whole.
    pub fn line(&self) -> Option<u64> {
        self.line
    }
}

/// For an error in the midst of a file that could be opened.
pub(crate) fn damaged(error: io::Error) -> io::Error {
    io::Error::other(format!("it is truncated or damaged: {error}"))
}
