//! Puts files back as they were, and checks those that cannot be.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use ftcore::messaging::files::{Access, FileRepair, FileUse, Stamp};

pub(super) fn stamp_of(file: &fs::Metadata) -> Stamp {
    let modified = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Stamp { len: file.len(), modified: modified.unwrap_or_default() }
}

pub(super) fn stamp(path: &str) -> Option<Stamp> {
    fs::metadata(path).ok().as_ref().map(stamp_of)
}

pub(super) fn directory_of(path: &str) -> u64 {
    let parent = Path::new(path).parent().and_then(|parent| fs::metadata(parent).ok());
    parent.map_or(0, |parent| parent.ino())
}

fn rewritten(path: &str) -> String {
    format!("{path} has changed since the program read it")
}

/// Says why not, if a read would not find what it did.
pub(super) fn check(file: &FileUse) -> Result<(), String> {
    let is_here = directory_of(&file.path) == file.directory;
    let has_changed = is_here && file.before.is_some() && stamp(&file.path) != file.before;
    if has_changed { Err(rewritten(&file.path)) } else { Ok(()) }
}

/// Undoes a write, or says why it cannot.
pub(super) fn undo(FileRepair { file, is_shared }: &FileRepair) -> Result<(), String> {
    let (path, now) = (&file.path, stamp(&file.path));
    if now == file.before || directory_of(path) != file.directory {
        return Ok(());
    } else if *is_shared {
        return Err(format!("other ranks use {path}, which a replay would write again"));
    }
    let dated = |before: Stamp| {
        File::options().write(true).open(path)?.set_modified(UNIX_EPOCH + before.modified)
    };
    let outcome = match (file.before, &file.contents, file.access) {
        (None, ..) => fs::remove_file(path),
        (Some(before), Some(contents), _) => {
            fs::write(path, contents.bytes()).and_then(|()| dated(before))
        }
        (Some(before), None, Access::Append) => {
            cut_back(path, before.len).and_then(|()| dated(before))
        }
        (Some(_), None, Access::Update) => return Err(rewritten(path)),
        (Some(_), None, _) => Ok(()),
    };
    let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    outcome.or_else(|error| {
        if is_gone(&error) { Ok(()) } else { Err(format!("cannot put {path} back: {error}")) }
    })
}

/// Gives a file its earlier length, if it has grown.
pub(super) fn cut_back(path: &str, len: u64) -> io::Result<()> {
    match stamp(path) {
        Some(now) if now.len > len => File::options().write(true).open(path)?.set_len(len),
        _ => Ok(()),
    }
}
