//! Files that are written all or not at all.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{Builder, TempPath};

use crate::error::{Error, Result};

const PREFIX: &str = ".ftrma-";
const SUFFIX: &str = ".partial";
/// Before the umask.
const MODE: u32 = 0o666;

/// A file of any format that takes its destination's place once it is whole.
///
/// Until then it has no name, so a killed writer leaves nothing and any number of writers may have one
/// destination. Where a file must have a name, as on NFS, it gets a random one and is locked while its
/// writer lives. The next writer in that directory removes those that are no longer locked.
#[derive(Debug)]
pub struct NewFile {
    path: PathBuf,
    destination: PathBuf,
    /// Comes before `file`, so that the name goes before the lock does.
    name: Option<TempPath>,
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
    pub fn finish(mut self) -> Result<()> {
        self.publish().map_err(|error| self.error(error))
    }

    pub(crate) fn error(&self, cause: impl Display) -> Error {
        unwritable(&self.path, cause)
    }

    fn start(path: &Path) -> io::Result<Self> {
        // A rename would replace a device or a link itself, not write to it.
        let (destination, permissions) = match fs::metadata(path) {
            Ok(old) if old.is_file() => (fs::canonicalize(path)?, Some(old.permissions())),
            Ok(_) => return Err(io::Error::other("it exists and is not a regular file")),
            Err(_) => (std::path::absolute(path)?, None),
        };
        let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let directory = destination.parent().filter(|_| !names_directory);
        let directory = directory.ok_or_else(|| io::Error::other("it does not name a file"))?;
        remove_abandoned(directory);
        let (name, file) = match create_unnamed(directory) {
            Ok(file) => (None, file),
            Err(_) => create_named(directory).map(|(name, file)| (Some(name), file))?,
        };
        // A private file stays private. A file system without modes refuses, and has none to keep.
        let _ = permissions.map(|permissions| file.set_permissions(permissions));
        Ok(Self { path: path.to_owned(), destination, name, file })
    }

    fn publish(&mut self) -> io::Result<()> {
        self.file.sync_all()?;
        let name = match self.name.take() {
            Some(name) => name,
            None => match link(&self.file, &self.destination) {
                // Only a rename replaces a file, and it needs a name to start from.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    let directory = self.destination.with_file_name("");
                    names().make_in(directory, |name| link(&self.file, name))?.into_temp_path()
                }
                linked => return linked,
            },
        };
        Ok(name.persist(&self.destination)?)
    }
}

fn names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(PREFIX).suffix(SUFFIX).rand_bytes(12).permissions(Permissions::from_mode(MODE));
    builder
}

fn create_unnamed(directory: &Path) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(directory, flags, Mode::from_raw_mode(MODE))?);
    // Where locks fail, they fail for `remove_abandoned` too, which then removes nothing.
    let _ = file.try_lock();
    Ok(file)
}

fn create_named(directory: &Path) -> io::Result<(TempPath, File)> {
    loop {
        let (file, name) = names().tempfile_in(directory)?.into_parts();
        // Until it is locked, another writer may take it for abandoned.
        let is_taken = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
        if !is_taken && name.try_exists()? {
            return Ok((name, file));
        }
    }
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    let source = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, source, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

/// Removes the temporary files of writers that were killed.
fn remove_abandoned(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if name.starts_with(PREFIX)
            && name.ends_with(SUFFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            // NFS locks only files that are open for writing.
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn unwritable(path: &Path, cause: impl Display) -> Error {
    Error::new(path, None, format!("cannot be written: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_temporary_file_is_removed_only_once_its_writer_is_gone() {
        let directory = tempfile::tempdir().unwrap();
        let (name, file) = create_named(directory.path()).unwrap();
        let name = name.keep().unwrap();
        NewFile::check(&directory.path().join("x"), []).unwrap();
        assert!(name.exists());
        drop(file);
        NewFile::check(&directory.path().join("x"), []).unwrap();
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}
