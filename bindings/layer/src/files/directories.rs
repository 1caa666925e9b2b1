//! The directories that a program makes, moves and removes.
//!
//! One that has been made is never taken away again, since other ranks may be about to fill it. So a
//! run that goes back finds it left over, and may make it once more. A move counts as that of each
//! file within.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use ftcore::messaging::Endpoint;
use ftcore::messaging::files::{Access, FileUse};
use walkdir::WalkDir;

use super::repair;
use super::watch::Watch;

#[derive(Default)]
pub(super) struct Directories {
    /// They exist, and the program has yet to come to where it made them.
    left_over: BTreeSet<String>,
    /// The only ones that a set-up which runs again may move or remove.
    made_again: BTreeSet<String>,
    /// Where those that the set-up read from led, before the loop could change a link on the way.
    pub first_resolved: BTreeMap<PathBuf, PathBuf>,
}

/// What becomes of the program's call.
#[derive(PartialEq)]
pub(super) enum Call {
    Made,
    /// It succeeds, with nothing left to do.
    Skipped,
}

impl Directories {
    /// A directory's changes must come in the order in which they were made.
    pub fn undo(&mut self, change: &FileUse) -> Result<(), String> {
        let path = &change.path;
        if change.access == Access::MakeDirectory {
            self.left_over.insert(path.clone());
        } else if repair::is_here(change) && !self.left_over.contains(path) {
            fs::create_dir_all(path).map_err(|error| format!("cannot put {path} back: {error}"))?;
        }
        Ok(())
    }
}

/// Without the links and dots of that part of the path which exists.
fn resolve_existing(directory: &Path) -> Option<PathBuf> {
    let within_parent =
        || Some(resolve_existing(directory.parent()?)?.join(directory.file_name()?));
    directory.canonicalize().ok().or_else(within_parent)
}

impl Watch {
    /// Where the directory of a file is. That a read finds none has to be noted too.
    pub(super) fn resolve(&mut self, directory: &Path, access: Access) -> Option<PathBuf> {
        let first = &mut self.directories.first_resolved;
        if !access.reads() {
            return directory.canonicalize().ok();
        } else if let Some(resolved) = first.get(directory).filter(|_| self.restoring.is_some()) {
            return Some(resolved.clone());
        }
        let resolved = resolve_existing(directory)?;
        if self.is_setup && directory.to_str().and(resolved.to_str()).is_some() {
            first.insert(directory.into(), resolved.clone());
        }
        Some(resolved)
    }

    pub(super) fn before_mkdir(&mut self, endpoint: Option<&Endpoint>, path: &str) -> Call {
        let is_left_over = self.directories.left_over.remove(path) && Path::new(path).is_dir();
        if is_left_over || repair::name_of(path).is_none() {
            self.note_once(endpoint, path, Access::MakeDirectory);
            let is_made_again = !is_left_over && self.restoring.is_some();
            self.directories.made_again.extend(is_made_again.then(|| path.to_owned()));
        }
        if is_left_over { Call::Skipped } else { Call::Made }
    }

    /// Whether the directory has to stay, since it may hold what the loop has written.
    fn spares(&mut self, path: &str) -> bool {
        let stays = self.restoring.is_some() && !self.directories.made_again.remove(path);
        self.directories.left_over.extend(stays.then(|| path.to_owned()));
        stays
    }

    pub(super) fn before_rmdir(&mut self, endpoint: Option<&Endpoint>, path: &str) -> Call {
        if self.spares(path) {
            return Call::Skipped;
        } else if self.early.is_none() {
            self.note_once(endpoint, path, Access::RemoveDirectory);
        }
        Call::Made
    }

    pub(super) fn before_move(
        &mut self,
        endpoint: Option<&Endpoint>,
        old: &str,
        new: &str,
    ) -> Call {
        if self.spares(old) {
            return Call::Skipped;
        } else if self.restoring.is_some() && Path::new(new).is_dir() {
            return fs::remove_dir_all(old).map_or(Call::Made, |()| Call::Skipped);
        } else if self.restoring.is_some() || self.early.is_some() {
            return Call::Made;
        }
        for entry in WalkDir::new(new).contents_first(true).into_iter().flatten() {
            if entry.path().to_str().is_some_and(|path| self.directories.left_over.remove(path)) {
                // If it is not empty, the move says so.
                let _ = fs::remove_dir(entry.path());
            }
        }
        for entry in WalkDir::new(old).into_iter().flatten() {
            let Some(from) = entry.path().to_str() else { continue };
            let (to, kind) = (format!("{new}{}", &from[old.len()..]), entry.file_type());
            if kind.is_dir() {
                self.note_once(endpoint, from, Access::RemoveDirectory);
                self.before_mkdir(endpoint, &to);
            } else if kind.is_file() || kind.is_symlink() {
                let access = if kind.is_file() { Access::Update } else { Access::Unlink };
                self.note_write(endpoint, from, access);
                self.note_write(endpoint, &to, Access::Rewrite);
            }
        }
        Call::Made
    }
}
