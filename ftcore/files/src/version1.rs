//! Turns a journal of version 1 into records. That version is lines of JSON, each with a file as it
//! was before its first change in a step. It does not say what the change was, so whatever has become
//! of such a file is taken for the job's doing, and stays set aside for good.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ftcore_os::disk::{create_private, make_private};
use ftcore_proto::hash;
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::printed::Text;
use serde::Deserialize;

use crate::contents::{link_or_copy, set_date, set_mode, unless_gone};
use crate::places::Places;
use crate::record::{Batch, FileEvent, JournalRecord, Look, START, WriteExtent};
use crate::status::{FileKind, FileStatus, Stamp, Volume};

#[derive(Clone, Copy, Deserialize)]
struct OldStamp {
    len: u64,
    modified: Duration,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum UseKind {
    Look,
    Read,
    Append,
    Rewrite,
    Update,
    Unlink,
    MakeDirectory,
    RemoveDirectory,
    Run,
}

#[derive(Deserialize)]
enum OldName {
    Inode(serde::de::IgnoredAny),
    Symlink(String),
}

#[derive(Deserialize)]
enum Kept {
    Bytes(Text),
    Copy(PathBuf),
    InPlace,
    Moved(PathBuf),
}

#[derive(Deserialize)]
struct FileUse {
    path: PathBuf,
    access: UseKind,
    is_setup: bool,
    time: Duration,
    before: Option<OldStamp>,
    name: Option<OldName>,
    mode: Option<u32>,
    contents: Option<Kept>,
}

#[derive(Deserialize)]
struct JournalLine {
    rank: Rank,
    step: StepId,
    file: FileUse,
}

impl FileUse {
    fn status(&self, kind: FileKind) -> FileStatus {
        let stamp = |old: OldStamp| Stamp {
            len: old.len,
            modified: old.modified.as_nanos().try_into().ok(),
        };
        FileStatus {
            kind,
            inode: hash::of_bytes(self.path.as_os_str().as_encoded_bytes()),
            mode: self.mode.unwrap_or(0o700),
            links: 1,
            stamp: self.before.map(stamp).unwrap_or_default(),
            volume: Volume::SHARED,
            mount: 0,
        }
    }

    fn look(&self, places: &Places) -> FileEvent {
        let kind = if self.path.is_dir() { FileKind::Directory } else { FileKind::File };
        let how = if self.access == UseKind::Read { Look::Read } else { Look::Stat };
        let (name, found) =
            (places.name(&self.path, Volume::SHARED), self.before.map(|_| self.status(kind)));
        FileEvent::Look { name, how, found, hash: None }
    }

    /// Makes a file of the old contents. False if there are none.
    fn keep(&self, kept: &Path, all: &[JournalLine]) -> io::Result<bool> {
        let found = self.status(FileKind::File);
        let has_them = |path: &&Path| {
            FileStatus::of(path).is_ok_and(|it| it.is_some_and(|it| found.stamp.matches(it.stamp)))
        };
        make_private(kept.parent().unwrap_or(kept))?;
        unless_gone(fs::remove_file(kept))?;
        match &self.contents {
            Some(Kept::Bytes(text)) => create_private(kept)?.write_all(text.bytes())?,
            Some(Kept::Copy(copy)) if copy.is_file() => link_or_copy(copy, kept)?,
            Some(Kept::Moved(to)) => {
                // It may have been moved again.
                let mut paths = [&**to].into_iter().chain(all.iter().map(|line| &*line.file.path));
                return paths
                    .find(has_them)
                    .map_or(Ok(false), |path| link_or_copy(path, kept).map(|()| true));
            }
            _ => return Ok(false),
        }
        set_mode(kept, found.mode)?;
        set_date(kept, found.stamp.modified).map(|()| true)
    }

    fn events(
        &self,
        number: usize,
        all: &[JournalLine],
        places: &Places,
    ) -> io::Result<Vec<FileEvent>> {
        let name = || places.name(&self.path, Volume::SHARED);
        let grow = |found| FileEvent::Write {
            name: name(),
            found,
            reach: WriteExtent::Append(u64::MAX),
            saved: Vec::new(),
        };
        let remove =
            |kind, kept| FileEvent::Remove { name: name(), found: self.status(kind), kept };
        let mut events = match (self.access, &self.name, self.before) {
            (UseKind::Look | UseKind::Read, ..) if self.is_setup => {
                return Ok(vec![self.look(places)]);
            }
            (UseKind::Look | UseKind::Read | UseKind::Run, ..) => return Ok(Vec::new()),
            (UseKind::MakeDirectory, ..) => {
                return Ok(vec![FileEvent::Create { name: name(), kind: FileKind::Directory }]);
            }
            (UseKind::RemoveDirectory, ..) => return Ok(vec![remove(FileKind::Directory, None)]),
            (_, Some(OldName::Symlink(target)), _) => {
                vec![remove(FileKind::Symlink(target.into()), None)]
            }
            (_, _, None) => Vec::new(),
            (UseKind::Append, ..) => return Ok(vec![grow(self.status(FileKind::File))]),
            _ => {
                let kept = places.keep_directory(&self.path)?.join(format!("version-1-{number}"));
                if self.keep(&kept, all)? {
                    let directory = places.name(kept.parent().unwrap_or(&kept), Volume::SHARED);
                    let kept = places.name(&kept, Volume::SHARED);
                    vec![FileEvent::KeepDirectory(directory), remove(FileKind::File, Some(kept))]
                } else if self.access == UseKind::Update {
                    let why = format!(
                        "cannot put {} back: the journal has no copy of it",
                        self.path.display()
                    );
                    return Ok(vec![FileEvent::Irreversible(why)]);
                } else {
                    // It is old output, which the program has never read.
                    return Ok(Vec::new());
                }
            }
        };
        let kind = FileStatus::of(&self.path)?
            .map(|now| now.kind)
            .filter(|it| matches!(it, FileKind::Symlink(_)));
        events
            .push(FileEvent::Create { name: name(), kind: kind.clone().unwrap_or(FileKind::File) });
        events.extend(
            kind.is_none().then(|| {
                grow(FileStatus { stamp: Stamp::default(), ..self.status(FileKind::File) })
            }),
        );
        Ok(events)
    }
}

/// A line that a kill has cut short is left out: its process had yet to make the change.
fn lines(bytes: &[u8]) -> io::Result<Vec<JournalLine>> {
    let mut lines = Vec::<JournalLine>::new();
    for text in bytes.split(|&byte| byte == b'\n') {
        match serde_json::from_slice(text) {
            Ok(line) => lines.push(line),
            Err(error) if error.is_eof() => {}
            Err(error) => return Err(error.into()),
        }
    }
    lines.sort_by_key(|line| line.file.time);
    Ok(lines)
}

pub(crate) fn check(bytes: &[u8]) -> io::Result<()> {
    lines(bytes).map(drop)
}

/// `path` is where the journal's bytes come from.
pub(crate) fn records(
    path: &Path,
    bytes: &[u8],
    places: &Places,
) -> io::Result<Vec<JournalRecord>> {
    let (lines, about) = (lines(bytes)?, fs::metadata(path)?);
    // Its paths are absolute, so a copy would undo the files of the original.
    let is_copy =
        about.created().is_ok_and(|made| about.modified().is_ok_and(|written| made > written));
    let is_change = |line: &&JournalLine| {
        !matches!(line.file.access, UseKind::Look | UseKind::Read | UseKind::Run)
    };
    let is_elsewhere = |line: &&JournalLine| {
        let is_gone = || line.file.path.parent().is_none_or(|parent| !parent.is_dir());
        !places.is_in_run_directory(&line.file.path) && (is_copy || is_gone())
    };
    if let Some(line) = lines.iter().filter(is_change).find(is_elsewhere) {
        return Err(io::Error::other(format!(
            "it is about {}, and this version of it cannot be copied or moved with the run",
            line.file.path.display()
        )));
    }
    let batch = |line: &JournalLine, step, events| {
        JournalRecord::Events(Batch { rank: line.rank, step, is_late: true, events })
    };
    // It does not say whether a look came before `MPI_Init`, as one at an unchanged file may have.
    let mut changed = HashSet::new();
    let looks = lines.iter().filter(|line| {
        if is_change(line) {
            changed.insert(&line.file.path);
        }
        line.file.is_setup && line.file.access != UseKind::Run && !changed.contains(&line.file.path)
    });
    let mut records =
        Vec::from_iter(looks.map(|line| batch(line, START, vec![line.file.look(places)])));
    let mut reached = StepId::SETUP;
    for (number, line) in lines.iter().enumerate() {
        // A set-up that ran again has changed only files that were its own.
        if !line.file.is_setup || reached == StepId::SETUP {
            let step = if line.file.is_setup { StepId::SETUP } else { line.step };
            reached = reached.max(step);
            // Another rank's set-up may have made the directory.
            if let Some(parent) = line.file.path.parent().filter(|_| line.file.is_setup) {
                let (name, found) = (places.name(parent, Volume::SHARED), FileStatus::of(parent)?);
                let look = FileEvent::Look { name, how: Look::Stat, found, hash: None };
                records.push(batch(line, step, vec![look]));
            }
            records.push(batch(line, step, line.file.events(number, &lines, places)?));
        }
    }
    Ok(records)
}
