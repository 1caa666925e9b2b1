//! The directories that a program makes, moves and removes.
//!
//! One that has been made is never taken away again, since other ranks may be about to fill it. A run
//! that goes back is told that it is not there, and may make it once more. A move counts as that of
//! each file within.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ftcore::messaging::Endpoint;
use ftcore::messaging::files::{Access, FileUse};
use walkdir::WalkDir;

use super::repair;
use super::watch::Watch;

static HAS_PREMATURE: AtomicBool = AtomicBool::new(false);

pub(super) fn has_premature() -> bool {
    HAS_PREMATURE.load(Relaxed)
}

#[derive(Default)]
pub(super) struct Directories {
    /// They exist, and the program has yet to come to where it made them.
    left_over: BTreeSet<String>,
    /// Those of them that did not exist where the run goes on from.
    premature: BTreeSet<String>,
    /// Premature ones that a set-up which runs again has made, and so must find.
    lent: BTreeSet<String>,
    /// They existed where the run goes on from, and have been put back.
    put_back: BTreeSet<String>,
    /// The only ones that a set-up which runs again may move or remove.
    made_again: BTreeSet<String>,
    /// Where the directories and links that the set-up read from led, before the loop could change that.
    pub first_resolved: BTreeMap<PathBuf, PathBuf>,
}

/// What becomes of the program's call.
#[derive(PartialEq)]
pub(super) enum Call {
    Made,
    /// It succeeds, with nothing left to do.
    Skipped,
    /// It finds no such directory.
    Premature,
}

impl Directories {
    pub fn is_hidden(&self, path: &str) -> bool {
        self.premature.contains(path) && !self.lent.contains(path)
    }

    /// Removes those that are in the way of a move or a removal, which fails if one is not empty.
    fn clear_left_over(&self, tree: WalkDir) {
        for entry in tree.contents_first(true).into_iter().flatten() {
            if entry.path().to_str().is_some_and(|path| self.left_over.contains(path)) {
                let _ = fs::remove_dir(entry.path());
            }
        }
    }

    /// The set-up that ran again is over.
    pub fn hide_lent(&mut self) {
        self.left_over.append(&mut self.lent);
    }

    /// The set-up has made this change, and is going to run again.
    pub fn expect_again(&mut self, change: &FileUse) {
        self.left_over
            .extend((change.access == Access::MakeDirectory).then(|| change.path.clone()));
    }

    /// A directory's changes must come in the order in which they were made.
    pub fn undo(&mut self, change: &FileUse) -> Result<(), String> {
        let path = &change.path;
        if change.access == Access::MakeDirectory {
            if !self.put_back.contains(path) {
                self.left_over.insert(path.clone());
                self.premature.insert(path.clone());
                HAS_PREMATURE.store(true, Relaxed);
            }
        } else if repair::is_here(change)
            && !self.premature.contains(path)
            && self.put_back.insert(path.clone())
        {
            // One that has gone has yet to get its files back.
            let mode = change.mode.filter(|_| change.mode != repair::mode_of(path));
            let set_mode = |()| repair::set_mode(path.as_ref(), mode.map(|it| it | libc::S_IRWXU));
            let made = fs::create_dir_all(path).and_then(set_mode);
            made.map_err(|error| format!("cannot put {path} back: {error}"))?;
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

    /// The file that a symbolic link leads to, or for a set-up that runs again, led to.
    pub(super) fn follow(&mut self, path: String, access: Access) -> Option<String> {
        let first = self.directories.first_resolved.get(Path::new(&path));
        if let Some(target) = first.filter(|_| self.restoring.is_some() && access.reads()) {
            return Some(target.to_str()?.into());
        } else if !Path::new(&path).is_symlink() || self.is_overlaid(&path) {
            return Some(path);
        }
        let Ok(target) = fs::canonicalize(&path) else { return Some(path) };
        let followed = target.to_str()?.to_owned();
        if self.is_setup && access.reads() {
            self.directories.first_resolved.insert(path.into(), target);
        }
        Some(followed)
    }

    /// A step begins, and a run that goes back to it would find them too.
    pub(super) fn note_premature(&mut self, endpoint: &Endpoint) {
        for path in self.directories.premature.clone() {
            self.note_once(Some(endpoint), &path, Access::MakeDirectory);
        }
    }

    pub(super) fn before_mkdir(&mut self, endpoint: Option<&Endpoint>, path: &str) -> Call {
        if self.early.is_some() {
            return Call::Made;
        } else if self.restoring.is_some() {
            self.directories.lent.extend(self.directories.premature.get(path).cloned());
        } else if self.directories.premature.remove(path) {
            HAS_PREMATURE.store(!self.directories.premature.is_empty(), Relaxed);
        }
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
        self.directories.lent.remove(path);
        stays
    }

    pub(super) fn before_rmdir(&mut self, endpoint: Option<&Endpoint>, path: &str) -> Call {
        if self.directories.is_hidden(path) {
            return Call::Premature;
        } else if self.spares(path) {
            return Call::Skipped;
        } else if self.early.is_none() {
            self.note_once(endpoint, path, Access::RemoveDirectory);
        }
        if has_premature() {
            self.directories.clear_left_over(WalkDir::new(path).min_depth(1));
        }
        Call::Made
    }

    pub(super) fn before_move(
        &mut self,
        endpoint: Option<&Endpoint>,
        old: &str,
        new: &str,
    ) -> Call {
        if self.directories.is_hidden(old) {
            return Call::Premature;
        } else if self.spares(old) {
            return Call::Skipped;
        } else if self.restoring.is_some() && Path::new(new).is_dir() {
            return fs::remove_dir_all(old).map_or(Call::Made, |()| Call::Skipped);
        } else if self.restoring.is_some() || self.early.is_some() {
            return Call::Made;
        }
        self.directories.clear_left_over(WalkDir::new(new));
        for entry in WalkDir::new(old).into_iter().flatten() {
            let Some(from) = entry.path().to_str() else { continue };
            let (to, kind) = (format!("{new}{}", &from[old.len()..]), entry.file_type());
            if kind.is_dir() {
                self.note_once(endpoint, from, Access::RemoveDirectory);
                self.before_mkdir(endpoint, &to);
            } else if kind.is_file() || kind.is_symlink() {
                match kind.is_file() {
                    true => self.note_move(endpoint, (from, &to), Access::Rewrite),
                    false => self.note_write(endpoint, from, Access::Unlink),
                }
                self.note_write(endpoint, &to, Access::Rewrite);
            }
        }
        Call::Made
    }
}
