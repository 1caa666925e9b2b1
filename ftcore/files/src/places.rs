//! Paths as the journal has them, and where old contents are kept.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use serde::{Deserialize, Serialize};

use crate::status::{FileStatus, Volume};

/// In a checkpoint directory, this has the journal and the old contents that it names.
pub const JOURNAL_DIRECTORY: &str = "ftcore-files";
/// What the names of a checkpoint directory's own entries begin with.
const CHECKPOINT_PREFIX: &[u8] = b"ftcore-";
/// The same for the directories that jobs keep among the user's files.
const HIDDEN_PREFIX: &str = ".ftrma-";
/// What the name of a directory of old contents gains for the one with what is set aside.
pub(crate) const ASIDE_SUFFIX: &str = "-set-aside";
/// A NUL and a volume in hexadecimal.
const TAG_LEN: usize = 17;

/// A path with no links or dots, in a form that holds on every host and moves with the run.
///
/// Under the run's directory it is relative. Otherwise it is absolute, or begins with a NUL and a
/// volume: the one that it is on, if the supervisor does not see that, or 0 for the checkpoint directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name(Vec<u8>);

impl Name {
    fn tagged(volume: Volume, path: &[u8]) -> Self {
        Self([format!("\0{:016x}", volume.0).as_bytes(), path].concat())
    }

    fn split(&self) -> (Option<Volume>, &Path) {
        let tag = self.0.get(1..TAG_LEN).filter(|_| self.0[0] == 0);
        let volume = tag.and_then(|tag| u64::from_str_radix(str::from_utf8(tag).ok()?, 16).ok());
        let path = if volume.is_some() { &self.0[TAG_LEN..] } else { &self.0[..] };
        (volume.map(Volume), Path::new(OsStr::from_bytes(path)))
    }

    /// [`Volume::SHARED`] if the supervisor sees it.
    pub fn volume(&self) -> Volume {
        self.split().0.unwrap_or(Volume::SHARED)
    }

    pub(crate) fn is_in_checkpoint_directory(&self) -> bool {
        self.split().0 == Some(Volume::SHARED)
    }

    pub fn is_in_run_directory(&self) -> bool {
        !matches!(self.0.first(), Some(0 | b'/'))
    }

    /// `None` for the run's directory and for the root.
    pub fn parent(&self) -> Option<Self> {
        let path = self.split().1;
        let cut = path.as_os_str().len() - path.parent()?.as_os_str().len();
        Some(Self(self.0[..self.0.len() - cut].into()))
    }

    pub fn join(&self, entry: &str) -> Self {
        Self([&self.prefix().0, entry.as_bytes()].concat())
    }

    /// What the names within this directory begin with.
    pub(crate) fn prefix(&self) -> Self {
        let has_separator = self.0.last().is_none_or(|&last| last == b'/');
        Self([&self.0[..], if has_separator { b"" } else { b"/" }].concat())
    }

    pub(crate) fn starts_with(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path = self.split().1;
        if path.as_os_str().is_empty() { f.write_str(".") } else { path.display().fmt(f) }
    }
}

/// The directories of one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Places {
    /// Names the job, and stays the same when it is resumed.
    pub job: String,
    run: OsString,
    checkpoints: Option<OsString>,
    /// Those that the supervisor sees, in order.
    volumes: Vec<Volume>,
}

/// The rest of `path`, if it is `directory` or lies within.
fn within<'p>(path: &'p Path, directory: &OsStr) -> Option<&'p [u8]> {
    match path.as_os_str().as_bytes().strip_prefix(directory.as_bytes())? {
        [] => Some(&[]),
        rest if directory == "/" => Some(rest),
        rest => rest.strip_prefix(b"/"),
    }
}

/// The parts of a path that has no dots, faster than [`Path::iter`] finds them.
pub(crate) fn entries(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.as_os_str().as_bytes().split(|&byte| byte == b'/').map(OsStr::from_bytes)
}

impl Places {
    pub fn new(job: String, run: &Path, checkpoints: Option<&Path>) -> io::Result<Self> {
        let checkpoints = checkpoints.map(Path::canonicalize).transpose()?.map(PathBuf::into);
        let (run, volumes) = (run.canonicalize()?.into(), crate::status::volumes()?);
        Ok(Self { job, run, checkpoints, volumes })
    }

    pub fn run_directory(&self) -> &Path {
        self.run.as_ref()
    }

    pub fn has_checkpoints(&self) -> bool {
        self.checkpoints.is_some()
    }

    pub fn journal_directory(&self) -> Option<PathBuf> {
        Some(Path::new(self.checkpoints.as_ref()?).join(JOURNAL_DIRECTORY))
    }

    pub fn is_in_run_directory(&self, path: &Path) -> bool {
        within(path, &self.run).is_some()
    }

    fn in_checkpoints<'p>(&self, path: &'p Path) -> Option<&'p [u8]> {
        within(path, self.checkpoints.as_ref()?).filter(|rest| rest.starts_with(CHECKPOINT_PREFIX))
    }

    /// Whether it is a checkpoint, or something that a job keeps for going back.
    pub fn is_own(&self, path: &Path) -> bool {
        self.in_checkpoints(path).is_some() || entries(path).any(|entry| self.is_hidden(entry))
    }

    /// `path` is absolute, and on this volume.
    pub fn name(&self, path: &Path, volume: Volume) -> Name {
        let whole = path.as_os_str().as_bytes();
        if self.volumes.binary_search(&volume).is_err() {
            Name::tagged(volume, whole)
        } else if let Some(rest) = self.in_checkpoints(path) {
            Name::tagged(Volume::SHARED, rest)
        } else {
            Name(within(path, &self.run).unwrap_or(whole).into())
        }
    }

    pub fn path(&self, name: &Name) -> PathBuf {
        match (name.split(), &self.checkpoints) {
            ((Some(Volume::SHARED), path), Some(checkpoints)) => Path::new(checkpoints).join(path),
            _ if name.0.is_empty() => self.run.clone().into(),
            ((_, path), _) => self.run_directory().join(path),
        }
    }

    /// The name of the directories that this job keeps among the user's files.
    pub fn hidden_name(&self) -> String {
        format!("{HIDDEN_PREFIX}{}", self.job)
    }

    /// That name, and the name of those with what is set aside.
    pub fn hidden_names(&self) -> [String; 2] {
        [self.hidden_name(), self.hidden_name() + ASIDE_SUFFIX]
    }

    /// Whether a program's listing of a directory leaves this entry out.
    pub fn is_hidden(&self, entry: &OsStr) -> bool {
        let rest = entry.as_bytes().strip_prefix(HIDDEN_PREFIX.as_bytes());
        rest.is_some_and(|rest| rest.starts_with(self.job.as_bytes()))
    }

    /// Makes a directory of the job's own, unless it exists.
    pub fn make_directory(&self, path: &Path) -> io::Result<Name> {
        ftcore_os::disk::make_private(path)?;
        Ok(self.name(path, FileStatus::of(path)?.ok_or(io::ErrorKind::NotFound)?.volume))
    }

    /// Where the old contents of `path` belong, so that they get there by a link: in the checkpoint
    /// directory, the run's, or else the highest one of its mount that can be written.
    pub fn keep_directory(&self, path: &Path) -> io::Result<PathBuf> {
        let mount_of = |path: &Path| FileStatus::of(path).ok().flatten().map(|status| status.mount);
        let mount = path.ancestors().skip(1).find_map(mount_of);
        let suits = |directory: &&Path| {
            mount_of(directory) == mount && rustix::fs::access(*directory, Access::WRITE_OK).is_ok()
        };
        if let Some(journal) = self.journal_directory().filter(|it| suits(&it.as_path())) {
            return Ok(journal.join(&self.job));
        }
        let highest = || path.ancestors().skip(1).filter(suits).last();
        let directory = Some(self.run_directory()).filter(suits).or_else(highest);
        // The file can be written, and no directory near it.
        let directory =
            directory.map_or_else(|| std::env::temp_dir().canonicalize(), |it| Ok(it.into()));
        Ok(directory?.join(self.hidden_name()))
    }
}

/// Where going back puts what it takes out of the files that this directory serves.
pub fn aside_directory(keep: &Path) -> PathBuf {
    OsString::from_vec([keep.as_os_str().as_bytes(), ASIDE_SUFFIX.as_bytes()].concat()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(run: &str) -> Places {
        let checkpoints = Some(format!("{run}/ck").into());
        Places { job: "1".into(), run: run.into(), checkpoints, volumes: vec![Volume::SHARED] }
    }

    #[test]
    fn names_move_with_the_run_and_keep_their_volume() {
        let (old, new) = (places("/a"), places("/b"));
        let moved = |path: &str, volume| new.path(&old.name(path.as_ref(), Volume(volume)));
        assert_eq!(moved("/a/out/log", 0), Path::new("/b/out/log"));
        assert_eq!(moved("/a/ck/ftcore-files/1/x", 0), Path::new("/b/ck/ftcore-files/1/x"));
        assert_eq!(moved("/ab/log", 0), Path::new("/ab/log"));
        assert_eq!(moved("/a/log", 7), Path::new("/a/log"));
        let local = old.name("/tmp/log".as_ref(), Volume(7));
        assert_eq!(local.parent(), Some(old.name("/tmp".as_ref(), Volume(7))));
        let log = old.name("/a/log".as_ref(), Volume::SHARED);
        assert_eq!(log.parent(), Some(old.name("/a".as_ref(), Volume::SHARED)));
    }
}
