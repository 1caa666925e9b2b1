//! Private files, directories and links that take the place of the program's.
//!
//! A placeholder has its length and date at once, and gets its bytes when something could read them.
//! Each opening goes through a passing hard link of its own, so that `/proc` tells which descriptors are duplicates.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ahash::HashMap;
use ftcore_files::contents::{self, set_date, set_mode, unless_gone};
use ftcore_files::places::Places;
use ftcore_files::status::{FileKind, FileStatus};
use ftcore_files::view::{ContentsSource, PastName};
use ftcore_os::disk::{create_private, make_private};
use rustix::fs::{Mode, OFlags};

use crate::recorder::ContentsSaver;
use crate::thread::{FileDescription, without_deleted_mark};

/// A longer file that is only written gets its old bytes only if it is read after all.
const SHORT: u64 = 1 << 20;

pub type Id = usize;

struct Placeholder {
    backing: PathBuf,
    kind: FileKind,
    /// The names that it has in the rehearsal, the newest last.
    names: Vec<PathBuf>,
    /// What it began as.
    origin: PastName,
    is_filled: bool,
    /// Whether something other than an append may have gone to it before it was filled.
    is_overwritten: bool,
    /// Its length when the checkpoint took over.
    final_len: u64,
}

pub struct Placeholders {
    places: Places,
    pub keeper: ContentsSaver,
    all: Vec<Placeholder>,
    /// By the path that a descriptor shows.
    handles: HashMap<PathBuf, Id>,
    /// What a handle's descriptors have been replaced by.
    reopened: HashMap<PathBuf, File>,
}

/// Opens a file that exists, as a descriptor with these flags has it open.
pub fn reopen(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    // The kernel passes no descriptor that is only a path.
    let once = OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::PATH;
    Ok(rustix::fs::open(
        path,
        flags.difference(once) | OFlags::CLOEXEC | OFlags::NOCTTY,
        Mode::empty(),
    )?)
}

impl Placeholders {
    pub fn new(places: Places, keeper: ContentsSaver) -> Self {
        let (all, handles, reopened) = Default::default();
        Self { places, keeper, all, handles, reopened }
    }

    fn new_path(&mut self, near: &Path) -> io::Result<PathBuf> {
        let mount = near
            .ancestors()
            .skip(1)
            .find_map(|it| FileStatus::of(it).ok().flatten())
            .map(|it| it.mount);
        let (path, _) = self.keeper.new_path(&self.places, near, mount.unwrap_or_default())?;
        self.keeper.unsynced.clear();
        Ok(path)
    }

    pub fn add(&mut self, path: &Path, origin: PastName) -> io::Result<Id> {
        let (backing, contents) = (self.new_path(path)?, &origin.contents);
        match &origin.kind {
            FileKind::Symlink(target) => symlink(target, &backing)?,
            FileKind::Directory => {
                make_private(&backing).and_then(|()| set_mode(&backing, contents.mode))?
            }
            FileKind::File | FileKind::Special => {
                create_private(&backing)?.set_len(contents.stamp.len)?;
                set_date(&backing, contents.stamp.modified)?;
                set_mode(&backing, contents.mode)?;
            }
        }
        self.handles.insert(backing.clone(), self.all.len());
        let is_filled = origin.kind != FileKind::File || contents.stamp.len == 0;
        let (kind, names) = (origin.kind.clone(), vec![path.into()]);
        self.all.push(Placeholder {
            backing,
            kind,
            names,
            origin,
            is_filled,
            is_overwritten: false,
            final_len: 0,
        });
        Ok(self.all.len() - 1)
    }

    /// Whether a placeholder began as this.
    pub fn has_yet(&self, id: Id, past: &PastName) -> bool {
        let origin = &self.all[id].origin;
        (&origin.kind, origin.contents.mode) == (&past.kind, past.contents.mode)
            && (past.kind != FileKind::File || origin.contents.stamp == past.contents.stamp)
    }

    pub fn backing(&self, id: Id) -> &Path {
        &self.all[id].backing
    }

    /// `None` once the rehearsal has removed it.
    pub fn path(&self, id: Id) -> Option<&Path> {
        self.all[id].names.last().map(|path| &**path)
    }

    pub fn name(&mut self, id: Id, path: &Path) {
        self.unname(id, path);
        self.all[id].names.push(path.into());
    }

    pub fn unname(&mut self, id: Id, path: &Path) {
        self.all[id].names.retain(|name| name != path);
    }

    /// The placeholder that a descriptor or a mapping with this path is of.
    pub fn behind(&self, shown: &Path) -> Option<Id> {
        self.handles.get(without_deleted_mark(shown).unwrap_or(shown)).copied()
    }

    /// Runs `work` on the file, whatever mode the program has given it.
    fn with_file(&self, id: Id, work: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let backing = self.backing(id);
        let found = FileStatus::of(backing)?.ok_or(io::ErrorKind::NotFound)?;
        set_mode(backing, found.mode | 0o600)?;
        work(&File::options().read(true).write(true).open(backing)?)?;
        set_date(backing, found.stamp.modified)?;
        set_mode(backing, found.mode)
    }

    pub fn fill(&mut self, id: Id) -> io::Result<()> {
        let Placeholder { origin, is_filled: false, is_overwritten, backing, names, .. } =
            &self.all[id]
        else {
            return Ok(());
        };
        let failed = |why: &dyn std::fmt::Display| {
            let name = names.last().unwrap_or(backing).display();
            io::Error::other(format!(
                "the set-up reads {name}, whose original contents are unavailable: {why}"
            ))
        };
        let (ContentsSource::File(source), false) = (&origin.source, is_overwritten) else {
            return Err(failed(&"it has been overwritten"));
        };
        let (source, old_len) = (self.places.path(source), origin.contents.stamp.len);
        let fill = |file: &File| {
            contents::check_room(backing, old_len)?;
            let added = contents::read_range(file, old_len..file.metadata()?.len().max(old_len))?;
            origin.contents.copy(&source, file, &self.places)?;
            std::os::unix::fs::FileExt::write_all_at(file, &added, old_len)
        };
        self.with_file(id, fill).map_err(|error| failed(&error))?;
        self.all[id].is_filled = true;
        Ok(())
    }

    pub fn truncate(&mut self, id: Id, len: u64) -> io::Result<()> {
        self.all[id].is_filled |= len == 0;
        self.fill(id)?;
        self.with_file(id, |file| file.set_len(len))
    }

    pub fn open(&mut self, id: Id, flags: OFlags) -> io::Result<OwnedFd> {
        let Placeholder { origin, kind, backing, .. } = &self.all[id];
        if *kind == FileKind::Directory {
            return reopen(backing, flags);
        }
        let is_short =
            origin.contents.stamp.len <= SHORT && !matches!(origin.source, ContentsSource::Gone);
        if is_short || flags & OFlags::RWMODE != OFlags::WRONLY && !flags.contains(OFlags::PATH) {
            self.fill(id)?;
        }
        self.all[id].is_overwritten |= !flags.contains(OFlags::APPEND);
        let backing = self.backing(id).to_owned();
        let mut handle = backing.clone().into_os_string();
        handle.push(format!(".{}", self.handles.len()));
        // With no hard links, all descriptors of a file count as duplicates.
        let handle = fs::hard_link(&backing, &handle).map_or(backing, |()| handle.into());
        self.handles.insert(handle.clone(), id);
        let mut opened = None;
        self.with_file(id, |_| reopen(&handle, flags).map(|file| opened = Some(file)))?;
        // Tools such as gzip pass over a file with a second link.
        if handle != self.backing(id) {
            fs::remove_file(handle)?;
        }
        opened.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// The checkpoint has taken over. The placeholders lose their names, and go with their last descriptors.
    pub fn remove_all(&mut self) -> io::Result<()> {
        for placeholder in &mut self.all {
            placeholder.final_len = placeholder.backing.symlink_metadata().map_or(0, |it| it.len());
        }
        for (path, &id) in &self.handles {
            let is_directory = self.all[id].kind == FileKind::Directory;
            unless_gone(if is_directory { fs::remove_dir(path) } else { fs::remove_file(path) })?;
        }
        Ok(())
    }

    /// The real file for the descriptors that show this path. One that was writing at the
    /// placeholder's end goes on at the real one's.
    pub fn real_file(
        &mut self,
        shown: &Path,
        real: &Path,
        description: FileDescription,
    ) -> io::Result<&File> {
        let handle = without_deleted_mark(shown).unwrap_or(shown);
        if !self.reopened.contains_key(handle) {
            let placeholder = &self.all[self.handles[handle]];
            let mut file = File::from(reopen(real, description.flags)?);
            if description.is_writable() && description.position == placeholder.final_len {
                file.seek(SeekFrom::End(0))?;
            } else if placeholder.kind == FileKind::File {
                file.seek(SeekFrom::Start(description.position))?;
            }
            self.reopened.insert(handle.into(), file);
        }
        Ok(&self.reopened[handle])
    }
}
