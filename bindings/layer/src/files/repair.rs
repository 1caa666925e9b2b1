//! Puts files back as they were, and checks those that cannot be.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::UNIX_EPOCH;

use ftcore::messaging::files::{Access, FileRepair, FileUse, Kept, Name, Stamp};

use super::kept;

pub(super) fn stamp_of(file: &fs::Metadata) -> Stamp {
    let modified = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Stamp { len: file.len(), modified: modified.unwrap_or_default() }
}

pub(super) fn stamp(path: impl AsRef<Path>) -> Option<Stamp> {
    fs::metadata(path).ok().as_ref().map(stamp_of)
}

pub(super) fn directory_of(path: &str) -> Option<u64> {
    Some(fs::metadata(Path::new(path).parent()?).ok()?.ino())
}

pub(super) fn mode_of(path: impl AsRef<Path>) -> Option<u32> {
    Some(fs::metadata(path).ok()?.mode() & 0o7777)
}

/// Makes no call if it has the mode already, since it may be another user's.
pub(super) fn set_mode(path: &Path, mode: Option<u32>) -> io::Result<()> {
    let wanted = mode.filter(|_| mode != mode_of(path)).map(fs::Permissions::from_mode);
    wanted.map_or(Ok(()), |permissions| fs::set_permissions(path, permissions))
}

/// False for a file on another host.
pub(super) fn is_here(file: &FileUse) -> bool {
    file.directory.is_none_or(|directory| directory_of(&file.path) == Some(directory))
}

pub(super) fn name_of(path: &str) -> Option<Name> {
    let file = fs::symlink_metadata(path).ok()?;
    Some(match file.is_symlink() {
        true => Name::Symlink(fs::read_link(path).ok()?.to_str()?.into()),
        false => Name::Inode(file.ino()),
    })
}

pub(super) fn rewritten(path: &str) -> String {
    format!("{path} has changed since the program read it")
}

/// Says why not, if a read would not find what it did.
pub(super) fn check(file: &FileUse) -> Result<(), String> {
    let has_changed = is_here(file) && file.before.is_some() && stamp(&file.path) != file.before;
    if has_changed { Err(rewritten(&file.path)) } else { Ok(()) }
}

/// Whether the path has become a link, or is no longer the one that it was.
fn is_relinked(file: &FileUse) -> bool {
    match (&file.name, name_of(&file.path)) {
        (old, now) if *old == now => false,
        (Some(Name::Symlink(_)), _) | (_, Some(Name::Symlink(_))) => true,
        _ => fs::metadata(&file.path).is_ok_and(|now| now.is_file() && now.nlink() > 1),
    }
}

/// Undoes a write, or says why it cannot.
pub(super) fn undo(
    FileRepair { file, is_shared, is_taken, .. }: &FileRepair,
) -> Result<(), String> {
    let path = &file.path;
    // A stamp is too coarse for writes in quick succession, and misses some through a mapping.
    let has_its_contents = || match (file.before, &file.contents) {
        _ if file.access == Access::Unlink => true,
        (None, _) => !Path::new(path).is_file(),
        (before, _) if stamp(path) != before => false,
        (_, None | Some(Kept::InPlace | Kept::Moved(_))) => true,
        (Some(before), Some(old)) => kept::is_at(old, path, before).unwrap_or(false),
    };
    let failed = |error| format!("cannot put {path} back: {error}");
    if !is_here(file) || !is_taken && !is_relinked(file) && has_its_contents() {
        return Ok(());
    } else if *is_shared {
        return Err(format!("other ranks use {path}, which a replay would write again"));
    }
    restore_name(file).map_err(failed)?;
    let outcome = match (file.before, &file.contents) {
        _ if has_its_contents() => Ok(()),
        (None, _) => fs::canonicalize(path).and_then(fs::remove_file).or_else(unless_gone),
        (Some(before), Some(Kept::InPlace)) => cut_back(path, before).or_else(unless_gone),
        (before, Some(Kept::Moved(to))) if stamp(to) == before => fs::rename(to, path),
        (_, Some(Kept::Moved(_))) if file.access == Access::Rewrite => Ok(()),
        (Some(before), Some(old)) => kept::put(old, (path, before, file.mode), path.as_ref()),
        (Some(_), None) if file.access == Access::Update => {
            return Err(format!("{path} has been changed, and there was no room for a copy"));
        }
        (Some(_), None) => Ok(()),
    };
    outcome.map_err(failed)
}

/// Sees to it that old contents have somewhere to go, and go to no other file.
fn restore_name(file: &FileUse) -> io::Result<()> {
    let path = Path::new(&file.path);
    path.parent().filter(|_| file.name.is_some()).map_or(Ok(()), fs::create_dir_all)?;
    if !is_relinked(file) {
        return Ok(());
    }
    fs::remove_file(path).or_else(unless_gone)?;
    if let Some(Name::Symlink(target)) = &file.name { symlink(target, path) } else { Ok(()) }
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
