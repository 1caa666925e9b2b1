//! The names of a process's files, and how one that is mapped is known again.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ftcore_os::locked;
use ftcore_proto::hash;
use serde::{Deserialize, Serialize};

/// An ELF file has the hash of its build in so many first bytes.
const HEAD: u64 = 4096;
/// Code that is not the system's may have been patched, so up to this length all of it is hashed.
const LONGEST_HASHED: u64 = 8 << 20;
const PIECE: u64 = 64 << 10;
/// The type and the owner of the note with that hash.
const BUILD_NOTE: &[u8] = b"\x03\0\0\0GNU\0";

/// By their paths and the numbers of their inodes, as they were when they were first seen mapped.
#[unsafe(link_section = "ftcore_apart")]
static KNOWN: Mutex<BTreeMap<(PathBuf, u64), FileIdentity>> = Mutex::new(BTreeMap::new());

/// A path that is relative if it lies under the run's directory, which may move.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Name(OsString);

impl Name {
    pub fn new(path: &Path, run: &Path) -> Self {
        let own = Path::new("/proc").join(ftcore_os::pid::own().to_string());
        match path.strip_prefix(own) {
            Ok(rest) => Self(Path::new("/proc/self").join(rest).into()),
            _ => Self(path.strip_prefix(run).unwrap_or(path).into()),
        }
    }

    pub fn under(&self, run: &Path) -> PathBuf {
        run.join(&self.0)
    }
}

/// The path that a file had, if `/proc` shows that it has been removed.
pub(crate) fn removed(path: &Path) -> Option<&Path> {
    path.as_os_str().as_bytes().strip_suffix(b" (deleted)").map(|it| OsStr::from_bytes(it).as_ref())
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileIdentity {
    len: u64,
    /// How many of its first bytes have been hashed, and their hash.
    head: (u64, u64),
    /// `None` if its head stands for all of it, so that a copy is the same file.
    date: Option<(i64, i64)>,
}

impl FileIdentity {
    fn of(file: &File, hashed: u64) -> io::Result<Self> {
        let (status, mut head) = (file.metadata()?, Vec::with_capacity(HEAD as usize));
        if !status.is_file() {
            return Err(io::Error::other("it is a device"));
        }
        file.take(HEAD).read_to_end(&mut head)?;
        let is_code = head.starts_with(b"\x7fELF");
        let is_whole = is_code && status.len() <= hashed;
        let mut sum = hash::of_bytes(&head);
        let is_built = is_code && head.windows(BUILD_NOTE.len()).any(|it| it == BUILD_NOTE);
        while is_whole && !head.is_empty() {
            head.clear();
            file.take(PIECE).read_to_end(&mut head)?;
            sum = hash::of_four([sum, hash::of_bytes(&head), 0, 0]);
        }
        let date = (!is_built && !is_whole).then(|| (status.mtime(), status.mtime_nsec()));
        Ok(Self { len: status.len(), head: (hashed, sum), date })
    }

    pub fn is_of(&self, file: &File) -> io::Result<bool> {
        Ok(Self::of(file, self.head.0)? == *self)
    }

    /// A library is looked at once, since none is written in place while it is in use.
    pub fn of_mapped(path: &Path, inode: u64) -> io::Result<Self> {
        let (mut known, key) = (locked(&KNOWN), (path.to_owned(), inode));
        let hashed = if path.starts_with("/usr") { HEAD } else { LONGEST_HASHED };
        match known.get(&key).filter(|it| it.date.is_none()) {
            Some(identity) => Ok(*identity),
            None => Self::of(&File::open(path)?, hashed).inspect(|&it| _ = known.insert(key, it)),
        }
    }
}
