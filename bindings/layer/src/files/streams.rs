//! The files that the program has open.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::fs::{self, File};
use std::io::Seek;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ftcore::messaging::Plan;
use ftcore_os::apart::{self, Inode};
use ftcore_os::pid;
use rustix::fs::OFlags;

const STDIN: &[u8] = b"standard input";
/// Such files have no name.
pub(super) const TEMPORARY: &[u8] = b"a temporary file";

/// The path that a file had when it was first seen open, and which of that path's descriptors this is.
pub(super) type OpenFileKey = (Vec<u8>, usize);
/// A length, and a date in seconds and nanoseconds.
pub(super) type LengthAndDate = (u64, i64, i64);

pub(super) struct OpenFile {
    pub key: OpenFileKey,
    pub file: ManuallyDrop<File>,
    pub stamp: LengthAndDate,
    /// `None` if it is not to be found by a name.
    pub path: Option<Vec<u8>>,
    pub offset: u64,
    flags: OFlags,
}

impl OpenFile {
    pub fn descriptor(&self) -> c_int {
        self.file.as_raw_fd()
    }

    pub fn is_writable(&self) -> bool {
        self.flags & OFlags::RWMODE != OFlags::RDONLY
    }

    pub fn appends(&self) -> bool {
        self.flags.contains(OFlags::APPEND)
    }
}

/// A descriptor of the process. One that is not open only gives errors.
fn borrow(descriptor: c_int) -> ManuallyDrop<File> {
    // SAFETY: the file is never closed.
    ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) })
}

fn inode_of(file: &fs::Metadata) -> Inode {
    (file.dev(), file.ino())
}

pub(super) fn is_file(descriptor: c_int) -> bool {
    borrow(descriptor).metadata().is_ok_and(|file| file.is_file())
}

/// The descriptors of regular files, in order. Another thread may close one at any time.
fn open_files() -> Vec<(c_int, fs::Metadata)> {
    let mut descriptors = pid::descriptors_of(pid::own());
    descriptors.retain(|&descriptor| !apart::is_own(descriptor));
    let describe = |descriptor| {
        Some((descriptor, borrow(descriptor).metadata().ok().filter(|it| it.is_file())?))
    };
    descriptors.into_iter().filter_map(describe).collect()
}

pub(super) fn open_inodes() -> BTreeSet<Inode> {
    open_files().iter().map(|(_, file)| inode_of(file)).collect()
}

/// Tells the program's files from the others, and knows each by its first name.
#[derive(Default)]
pub(super) struct OpenFileTable {
    /// What ftcore and the host's MPI opened when the process joined.
    own: BTreeSet<Inode>,
    workspace: Option<PathBuf>,
    checkpoints: Option<PathBuf>,
    names: BTreeMap<(c_int, Inode), Vec<u8>>,
}

impl OpenFileTable {
    pub fn new(own: BTreeSet<Inode>, plan: &Plan) -> Self {
        let canonical = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        let (workspace, checkpoints) = (
            Some(canonical(&plan.directory)),
            plan.settings.checkpoint_dir.as_ref().map(canonical),
        );
        Self { own, workspace, checkpoints, names: BTreeMap::new() }
    }

    pub fn forget_names(&mut self) {
        self.names.clear();
    }

    pub fn name(&mut self, descriptor: c_int, name: Vec<u8>) {
        self.names.extend(
            borrow(descriptor).metadata().ok().map(|file| ((descriptor, inode_of(&file)), name)),
        );
    }

    fn is_programs(&self, path: &Path, is_removed: bool) -> bool {
        let starts =
            |path: &Path, start: &str| path.as_os_str().as_bytes().starts_with(start.as_bytes());
        let in_checkpoints =
            self.checkpoints.as_ref().and_then(|directory| path.strip_prefix(directory).ok());
        let is_kernels = ["/proc/", "/sys/", "/memfd:"].iter().any(|start| starts(path, start));
        !(is_kernels
            || ftcore_os::agent::is_mpi_segment(path)
            || self.workspace.as_ref().is_some_and(|workspace| path.starts_with(workspace))
            // A placeholder there that has lost its name is a temporary file of the program's.
            || in_checkpoints.is_some_and(|rest| starts(rest, "ftcore-") && (!is_removed || !starts(rest, "ftcore-files"))))
    }

    /// Duplicates of descriptors are among them.
    pub fn streams(&mut self) -> Vec<OpenFile> {
        let (mut streams, mut counts) = (Vec::new(), BTreeMap::<Vec<u8>, usize>::new());
        let mut known = std::mem::take(&mut self.names);
        for (descriptor, now) in open_files() {
            let (file, inode) = (borrow(descriptor), inode_of(&now));
            let link = fs::read_link(format!("/proc/self/fd/{descriptor}"));
            let (Ok(link), Ok(flags)) = (link, rustix::fs::fcntl_getfl(&*file)) else { continue };
            // The agent may keep a removed file under another name.
            let is_removed =
                now.nlink() == 0 || link.as_os_str().as_bytes().ends_with(b" (deleted)");
            if descriptor != 0
                && (self.own.contains(&inode) || !self.is_programs(&link, is_removed))
            {
                continue;
            }
            let path =
                Some(link.into_os_string().into_vec()).filter(|_| !is_removed && descriptor != 0);
            let name = match known.remove(&(descriptor, inode)) {
                _ if descriptor == 0 => STDIN.into(),
                Some(name) => name,
                None => path.clone().unwrap_or(TEMPORARY.into()),
            };
            self.names.insert((descriptor, inode), name.clone());
            let count = *counts.entry(name.clone()).and_modify(|count| *count += 1).or_default();
            let (stamp, offset) = (
                (now.len(), now.mtime(), now.mtime_nsec()),
                (&*file).stream_position().unwrap_or(0),
            );
            streams.push(OpenFile { key: (name, count), file, stamp, path, offset, flags });
        }
        streams
    }
}
