//! The job's program, which must be the same in every launch.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use ftcore_proto::hash;

pub(crate) struct Executable {
    pub path: PathBuf,
    /// `None` if it may be run but not read.
    original: Option<Original>,
}

/// The file as it was at the start.
struct Original {
    file: File,
    stamp: ExecutableStamp,
    /// `None` for a program that is running, which the kernel lets nobody overwrite.
    hash: Option<u64>,
}

/// A device, an inode, and the time of its last change.
type ExecutableStamp = (u64, u64, i64, i64);

fn stamp_of(file: &File) -> io::Result<ExecutableStamp> {
    file.metadata().map(|it| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec()))
}

fn hash_of(file: &File) -> io::Result<u64> {
    let (mut piece, mut offset, mut all) = (vec![0; 256 << 10], 0, 0);
    loop {
        let len = file.read_at(&mut piece, offset)?;
        if len == 0 {
            return Ok(all);
        }
        (all, offset) =
            (hash::of_words(&[all, hash::of_bytes(&piece[..len])]), offset + len as u64);
    }
}

impl Executable {
    pub fn open(path: PathBuf) -> Self {
        let is_running = std::env::current_exe().is_ok_and(|own| own == path);
        let original = File::open(&path).and_then(|file| {
            let stamp = stamp_of(&file)?;
            let hash = (!is_running).then(|| hash_of(&file)).transpose()?;
            Ok(Original { file, stamp, hash })
        });
        Self { path, original: original.ok() }
    }

    /// A path that runs the original. If that has been deleted or replaced, processes of this host
    /// still reach it through the open descriptor, by a link in the new `directory` that gives it its name.
    pub fn runnable(&self, directory: &Path, is_local: bool) -> io::Result<PathBuf> {
        let Some(Original { file: original, stamp, hash }) = &self.original else {
            return Ok(self.path.clone());
        };
        let first_hash = || hash.map_or_else(|| hash_of(original), Ok);
        let is_same = |now: File| Ok(stamp_of(&now)? == *stamp || hash_of(&now)? == first_hash()?);
        let fate = match File::open(&self.path).and_then(is_same) {
            Ok(true) => return Ok(self.path.clone()),
            Ok(false) => "replaced",
            Err(_) => "deleted",
        };
        if !is_local || hash_of(original)? != first_hash()? {
            return Err(io::Error::other(format!(
                "the program {} has been {fate} since the job began",
                self.path.display()
            )));
        }
        std::fs::create_dir(directory)?;
        let link = directory.join(self.path.file_name().unwrap_or_default());
        symlink(format!("/proc/{}/fd/{}", std::process::id(), original.as_raw_fd()), &link)?;
        Ok(link)
    }
}
