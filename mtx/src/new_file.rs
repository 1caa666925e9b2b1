//! Files that are written all or not at all.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// A file of any format that takes its destination's place once it is whole.
///
/// The bytes go to `.NAME.partial` beside the destination. That name is fixed so that the successor of a
/// killed process clears up after it; hence one destination takes one writer at a time.
#[derive(Debug)]
pub struct NewFile {
    path: PathBuf,
    destination: PathBuf,
    partial: PathBuf,
    file: File,
}

impl NewFile {
    /// Starts a file. Dropping it leaves nothing behind.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::start(path.as_ref()).map_err(|error| unwritable(path.as_ref(), error))
    }

    /// Finds out, before the work that would fill it, whether `path` can be written, and leaves it as it
    /// is. It must not be one of the `inputs`, which a job that recovers may have to read again.
    pub fn check<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let destination = fs::canonicalize(path).ok();
        let is_it = |input| destination.is_some() && fs::canonicalize(input).ok() == destination;
        if inputs.into_iter().any(is_it) {
            return Err(unwritable(path, "it is also an input, which a recovery reads again"));
        }
        Self::create(path).map(drop)
    }

    /// Appends `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| self.error(error))
    }

    /// Syncs the file, and puts it in the destination's place.
    pub fn finish(self) -> Result<()> {
        let done = self.file.sync_all().and_then(|()| fs::rename(&self.partial, &self.destination));
        done.map_err(|error| self.error(error))
    }

    pub(crate) fn error(&self, cause: impl Display) -> Error {
        unwritable(&self.path, cause)
    }

    fn start(path: &Path) -> io::Result<Self> {
        // A rename would replace a device or a link itself, not write to it.
        let destination = match fs::metadata(path) {
            Ok(metadata) if metadata.is_file() => fs::canonicalize(path)?,
            Ok(_) => return Err(io::Error::other("it exists and is not a regular file")),
            Err(_) => path.to_owned(),
        };
        let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let name = destination.file_name().filter(|_| !names_directory);
        let mut partial = OsString::from(".");
        partial.push(name.ok_or_else(|| io::Error::other("it does not name a file"))?);
        partial.push(".partial");
        let partial = destination.with_file_name(partial);
        // Creating afresh follows no link that was left under the temporary name.
        let _ = fs::remove_file(&partial);
        let file = File::create_new(&partial)?;
        Ok(Self { path: path.to_owned(), destination, partial, file })
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        // After a successful rename there is nothing to remove.
        let _ = fs::remove_file(&self.partial);
    }
}

fn unwritable(path: &Path, cause: impl Display) -> Error {
    Error::new(path, None, format!("cannot be written: {cause}"))
}
