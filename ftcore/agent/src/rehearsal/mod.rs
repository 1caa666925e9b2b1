//! What a command finds while it runs again before its checkpoint takes over. Its changes go to
//! placeholders, and names that the job has changed look as they did to the rank's first run.

mod listing;
mod placeholders;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ahash::HashMap;
use ftcore_files::contents::{self, Contents};
use ftcore_files::places::Places;
use ftcore_files::status::{FileKind, FileStatus, Volume};
use ftcore_files::view::{Answers, ContentsSource, NameLookup, PastName, PastView};
use rustix::fs::OFlags;

pub use self::listing::{DirectoryEntry, list_real};
pub use self::placeholders::{Id, Placeholders};
use crate::change::{Change, Existing};
use crate::recorder::ContentsSaver;

#[derive(Clone, Copy)]
struct RehearsedName {
    /// `None` for a name that is free.
    placeholder: Option<Id>,
    /// Whether the rehearsal has made it so, and not the view.
    is_own: bool,
}

pub struct Rehearsal {
    places: Places,
    volumes: Vec<Volume>,
    items: BTreeMap<PathBuf, RehearsedName>,
    view: BTreeMap<PathBuf, Answers>,
    /// The names that the first run used, and the job has changed.
    known: BTreeSet<PathBuf>,
    /// What has had to be made for real: a working directory, a program, a pipe or a socket.
    scaffolds: BTreeSet<PathBuf>,
    /// Each directory's entries, as they were when it was last listed from its start.
    listings: HashMap<PathBuf, Vec<DirectoryEntry>>,
    pub placeholders: Placeholders,
}

/// The keys that lie within a directory, at any depth.
fn within<'m, T>(
    map: &'m BTreeMap<PathBuf, T>,
    directory: &'m Path,
) -> impl Iterator<Item = &'m PathBuf> {
    let after = map.range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
    after.map(|(path, _)| path).take_while(move |path| path.starts_with(directory))
}

fn remove_scaffold(path: &Path) {
    // A directory that a rank has come to fill stays.
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
}

impl Rehearsal {
    pub fn new(places: Places, volumes: Vec<Volume>, keeper: ContentsSaver) -> Self {
        let (items, view, known, scaffolds, listings) = Default::default();
        let placeholders = Placeholders::new(places.clone(), keeper);
        Self { places, volumes, items, view, known, scaffolds, listings, placeholders }
    }

    /// Notes the names of a view, without showing it.
    pub fn know(&mut self, view: &PastView) {
        self.known.extend(view.keys().map(|name| self.places.path(name)));
    }

    /// Shows the view of the step that begins.
    pub fn show(&mut self, view: PastView) {
        self.know(&view);
        self.items.retain(|_, item| item.is_own);
        let here = view.into_iter().filter(|(name, _)| self.volumes.contains(&name.volume()));
        self.view = here.map(|(name, answers)| (self.places.path(&name), answers)).collect();
    }

    /// Whether a name lies in a directory of the rehearsal's, where the kernel would find a link or a file.
    fn is_shadowed(&self, path: &Path) -> bool {
        let is_no_directory = |above: &Path| above.symlink_metadata().is_ok_and(|it| !it.is_dir());
        path.ancestors()
            .skip(1)
            .any(|above| self.items.contains_key(above) && is_no_directory(above))
    }

    fn real_status(&self, path: &Path) -> io::Result<Option<FileStatus>> {
        if self.is_shadowed(path) { Ok(None) } else { FileStatus::of(path) }
    }

    /// Has the name stand for what it did, which may be what it does now.
    fn adopt(&mut self, path: &Path, past: Option<PastName>) -> io::Result<()> {
        let is_real = match (&past, self.real_status(path)?) {
            (None, now) => now.is_none(),
            (Some(past), Some(now))
                if (&past.kind, past.contents.mode) == (&now.kind, now.mode) =>
            {
                let is_in_place = matches!(&past.source, ContentsSource::File(name) if self.places.path(name) == path);
                !now.is_file()
                    || is_in_place
                        && past.contents.extents.is_empty()
                        && past.contents.stamp.matches(now.stamp)
            }
            _ => false,
        };
        let present = self.items.get(path).and_then(|item| item.placeholder);
        if is_real {
            self.items.remove(path);
        } else if !present
            .zip(past.as_ref())
            .is_some_and(|(id, past)| self.placeholders.has_yet(id, past))
        {
            let placeholder = past.map(|past| self.placeholders.add(path, past)).transpose()?;
            self.items.insert(path.into(), RehearsedName { placeholder, is_own: false });
        }
        Ok(())
    }

    /// What a name stands for, or `None` if that is what the kernel would find. A `look` uses up one
    /// of the view's answers.
    pub fn status(&mut self, path: &Path, is_look: bool) -> io::Result<Option<Option<FileStatus>>> {
        if let Some(answers) = self.view.get_mut(path) {
            let next =
                if is_look { answers.looks.pop_front() } else { answers.looks.front().cloned() };
            let is_own = self.items.get(path).is_some_and(|item| item.is_own);
            match next {
                Some(NameLookup::Found(past)) if is_look || !is_own => self.adopt(path, past)?,
                _ if is_own => {}
                _ => {
                    let rest = answers.rest.clone();
                    self.adopt(path, rest)?
                }
            }
        }
        match self.items.get(path).map(|item| item.placeholder) {
            Some(Some(id)) => FileStatus::of(self.placeholders.backing(id)).map(Some),
            Some(None) => Ok(Some(None)),
            None => Ok(self.is_shadowed(path).then_some(None)),
        }
    }

    /// The real path that tells of a name.
    pub fn backing<'p>(&'p self, path: &'p Path) -> &'p Path {
        let id = self.items.get(path).and_then(|item| item.placeholder);
        // A real directory serves better, since the program may go on to work in it.
        let mode_of = |path: &Path| {
            self.real_status(path).ok()?.filter(FileStatus::is_directory).map(|it| it.mode)
        };
        let is_real = |id: &Id| {
            let own = mode_of(self.placeholders.backing(*id));
            own.is_some() && own == mode_of(path)
        };
        id.filter(|id| !is_real(id)).map_or(path, |id| self.placeholders.backing(id))
    }

    /// The names in a directory, in the kernel's order as far as it has them.
    pub fn entries(&mut self, directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
        let shown = within(&self.items, directory).chain(within(&self.view, directory));
        let mut shown =
            BTreeSet::from_iter(shown.filter(|path| path.parent() == Some(directory)).cloned());
        let mut found = Vec::new();
        if self.real_status(directory)?.is_some_and(|it| it.is_directory()) {
            for entry in fs::read_dir(directory)? {
                let entry = entry?;
                found.push((entry.path(), Some(entry), false));
            }
        }
        found.iter_mut().for_each(|(path, _, is_shown)| *is_shown = shown.remove(path));
        found.extend(shown.into_iter().map(|path| (path, None, true)));
        let mut entries = Vec::new();
        for (path, real, is_shown) in found {
            let name = path.file_name().filter(|name| !self.places.is_hidden(name));
            let Some(name) = name else { continue };
            entries.extend(
                match is_shown.then(|| self.status(&path, false)).transpose()?.flatten() {
                    Some(status) => status.map(|status| DirectoryEntry::shown(name, &status)),
                    None => real.map(|real| DirectoryEntry::real(&real)),
                },
            );
        }
        Ok(entries)
    }

    /// As [`list_real`]. A position counts entries, so that none is missed while others are removed.
    pub fn list(
        &mut self,
        path: &Path,
        directory: &File,
        position: u64,
        room: usize,
    ) -> io::Result<Vec<u8>> {
        if position == 0 || !self.listings.contains_key(path) {
            let entries = listing::numbered(self.entries(path)?);
            self.listings.insert(path.into(), entries);
        }
        listing::fill(
            directory,
            self.listings[path].get(position as usize..).unwrap_or_default(),
            position,
            room,
        )
    }

    fn set(&mut self, path: &Path, placeholder: Option<Id>) {
        let old = self.items.insert(path.into(), RehearsedName { placeholder, is_own: true });
        if let Some(old) = old.and_then(|old| old.placeholder) {
            self.placeholders.unname(old, path);
        }
        if let Some(new) = placeholder {
            self.placeholders.name(new, path);
        }
    }

    /// The placeholder of a file that is about to be changed. It is made if the file is a real one.
    pub fn own(&mut self, file: &Existing) -> io::Result<Id> {
        let id = match self.items.get(&file.path).and_then(|item| item.placeholder) {
            Some(id) => id,
            None => {
                let FileStatus { kind, mode, stamp, volume, .. } = file.status.clone();
                let (contents, name) = (
                    Contents { stamp, mode, extents: Vec::new() },
                    self.places.name(&file.path, volume),
                );
                self.placeholders.add(
                    &file.path,
                    PastName { kind, contents, source: ContentsSource::File(name) },
                )?
            }
        };
        self.items.insert(file.path.clone(), RehearsedName { placeholder: Some(id), is_own: true });
        Ok(id)
    }

    /// The process has ended with no checkpoint taking over.
    pub fn clear_away(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.scaffolds).iter().rev().for_each(|path| remove_scaffold(path));
        self.placeholders.remove_all()
    }

    /// Makes a directory for real, with those that it lies in, since the kernel has to find it.
    pub fn scaffold(&mut self, directory: &Path) -> io::Result<()> {
        for path in Vec::from_iter(directory.ancestors().take_while(|path| !path.is_dir()))
            .into_iter()
            .rev()
        {
            let mode = FileStatus::of(self.backing(path))?.map_or(0o700, |found| found.mode);
            if FileStatus::of(path)?.is_none() {
                ftcore_os::disk::make_private(path)?;
                contents::set_mode(path, mode)?;
                self.scaffolds.insert(path.into());
            }
        }
        Ok(())
    }

    /// Puts a program that the rehearsal has written under its real name, unless the first run has.
    pub fn scaffold_program(&mut self, path: &Path) -> io::Result<()> {
        let Some(id) =
            self.items.get(path).and_then(|item| item.placeholder).filter(|_| !path.exists())
        else {
            return Ok(());
        };
        self.scaffold(path.parent().unwrap_or(path))?;
        if FileStatus::of(path)?.is_some() {
            return Ok(());
        }
        self.placeholders.fill(id)?;
        self.scaffolds.insert(path.into());
        fs::copy(self.placeholders.backing(id), path).map(drop)
    }

    /// The mode of a new name has been masked. Returns false if the kernel has to carry the call out.
    pub fn apply(&mut self, change: Change) -> io::Result<bool> {
        match change {
            Change::Create(place, FileKind::Special, _) => {
                self.scaffold(place.path.parent().unwrap_or(&place.path))?;
                self.items.remove(&place.path);
                self.view.remove(&place.path);
                let is_free = FileStatus::of(&place.path)?.is_none();
                self.scaffolds.extend(is_free.then_some(place.path));
                return Ok(!is_free);
            }
            Change::Create(place, kind, mode) => {
                let contents = Contents { stamp: Default::default(), mode, extents: Vec::new() };
                let id = self
                    .placeholders
                    .add(&place.path, PastName { kind, contents, source: ContentsSource::Empty })?;
                self.set(&place.path, Some(id));
            }
            Change::Remove(file) => {
                if self.scaffolds.remove(&file.path) {
                    remove_scaffold(&file.path);
                }
                self.set(&file.path, None);
            }
            Change::Link { from, to, is_move } => self.link(&from, &to.path, is_move)?,
            Change::Truncate(file, len) => {
                let id = self.own(&file)?;
                self.placeholders.truncate(id, len)?;
            }
            Change::Attributes(file, mode) => {
                let id = self.own(&file)?;
                let is_link = matches!(file.status.kind, FileKind::Symlink(_));
                mode.filter(|_| !is_link).map_or(Ok(()), |mode| {
                    contents::set_mode(self.placeholders.backing(id), mode)
                })?;
            }
        }
        Ok(true)
    }

    fn link(&mut self, from: &Existing, to: &Path, is_move: bool) -> io::Result<()> {
        if from.status.is_directory() {
            for DirectoryEntry { name, .. } in self.entries(&from.path)? {
                let path = from.path.join(&name);
                if let Some(status) =
                    self.status(&path, true)?.map_or_else(|| FileStatus::of(&path), Ok)?
                {
                    self.link(&Existing { path, status }, &to.join(name), true)?;
                }
            }
        }
        let id = self.own(from)?;
        self.set(to, Some(id));
        if is_move {
            self.set(&from.path, None);
        }
        Ok(())
    }

    /// Opens what a name stands for, when the kernel would find something else.
    pub fn open(&mut self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let id = self
            .items
            .get(path)
            .and_then(|item| item.placeholder)
            .filter(|_| self.backing(path) != path);
        match id {
            Some(id) => self.placeholders.open(id, flags),
            None => placeholders::reopen(path, flags),
        }
    }

    /// Notes that the program writes through a descriptor of this placeholder.
    pub fn note_write(&mut self, id: Id) {
        if let Some(item) = self.placeholders.path(id).and_then(|path| self.items.get_mut(path)) {
            item.is_own = true;
        }
    }

    /// The names that the rehearsal has made, that the first run never used, and that are free. Each
    /// directory precedes what is in it. A scaffold has no placeholder to move there.
    pub fn new_names(&self) -> Vec<(PathBuf, Option<Id>)> {
        let own = self
            .items
            .iter()
            .filter(|(path, item)| item.is_own && path.symlink_metadata().is_err());
        let own = own.filter_map(|(path, item)| Some((path.clone(), Some(item.placeholder?))));
        let mut names =
            Vec::from_iter(own.chain(self.scaffolds.iter().map(|path| (path.clone(), None))));
        names.retain(|(path, _)| !self.known.contains(path));
        names.sort();
        names
    }
}
