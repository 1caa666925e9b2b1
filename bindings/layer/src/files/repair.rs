//! Puts files back as they were, and checks those that cannot be.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use ftcore::messaging::files::{Access, FileRepair, FileUse, Kept, Stamp};

use super::kept;

pub(super) fn stamp_of(file: &fs::Metadata) -> Stamp {
    let modified = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Stamp { len: file.len(), modified: modified.unwrap_or_default() }
}

pub(super) fn stamp(path: impl AsRef<Path>) -> Option<Stamp> {
    fs::metadata(path).ok().as_ref().map(stamp_of)
}

pub(super) fn directory_of(path: &str) -> u64 {
    let parent = Path::new(path).parent().and_then(|parent| fs::metadata(parent).ok());
    parent.map_or(0, |parent| parent.ino())
}

pub(super) fn rewritten(path: &str) -> String {
    format!("{path} has changed since the program read it")
}

/// Says why not, if a read would not find what it did.
pub(super) fn check(file: &FileUse) -> Result<(), String> {
    let is_here = directory_of(&file.path) == file.directory;
    let has_changed = is_here && file.before.is_some() && stamp(&file.path) != file.before;
    if has_changed { Err(rewritten(&file.path)) } else { Ok(()) }
}

/// Undoes a write, or says why it cannot.
pub(super) fn undo(FileRepair { file, is_shared, .. }: &FileRepair) -> Result<(), String> {
    let (path, now) = (&file.path, stamp(&file.path));
    // A stamp is too coarse for writes in quick succession, and misses some through a mapping.
    let is_as_it_was = || match (file.before, &file.contents) {
        (_, None | Some(Kept::InPlace)) | (None, _) => true,
        (Some(before), Some(old)) => kept::is_at(old, path, before).unwrap_or(false),
    };
    if directory_of(path) != file.directory || now == file.before && is_as_it_was() {
        return Ok(());
    } else if *is_shared {
        return Err(format!("other ranks use {path}, which a replay would write again"));
    }
    let outcome = match (file.before, &file.contents) {
        (None, _) => fs::remove_file(path).or_else(unless_gone),
        (Some(before), Some(Kept::InPlace)) => cut_back(path, before).or_else(unless_gone),
        (Some(before), Some(old)) => kept::put(old, path, before, path.as_ref()),
        (Some(_), None) if file.access == Access::Update => {
            return Err(format!("{path} has been changed, and there was no room for a copy"));
        }
        (Some(_), None) => Ok(()),
    };
    outcome.map_err(|error| format!("cannot put {path} back: {error}"))
}

pub(super) fn unless_gone(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

/// Gives a file its earlier length, if it has grown.
fn cut_back(path: &str, before: Stamp) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    if file.metadata()?.len() > before.len {
        file.set_len(before.len)?;
    }
    kept::date(&file, before)
}
