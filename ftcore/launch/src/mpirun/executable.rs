//! The job's program, which must be the same in every launch.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};

use ftcore_proto::hash;

pub(crate) struct Executable {
    pub path: PathBuf,
    /// The file as it was at the start, and its hash. `None` if it may be run but not read.
    original: Option<(File, u64)>,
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
        let original = File::open(&path).and_then(|file| hash_of(&file).map(|hash| (file, hash)));
        Self { path, original: original.ok() }
    }

    /// A path that runs the original. If that has been deleted or replaced, processes of this host
    /// still reach it through the open descriptor, by a link in the new `directory` that gives it its name.
    pub fn runnable(&self, directory: &Path, is_local: bool) -> io::Result<PathBuf> {
        let Some((original, hash)) = &self.original else { return Ok(self.path.clone()) };
        let fate = match File::open(&self.path).and_then(|file| hash_of(&file)) {
            Ok(now) if now == *hash => return Ok(self.path.clone()),
            Ok(_) => "replaced",
            Err(_) => "deleted",
        };
        if !is_local || hash_of(original)? != *hash {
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
