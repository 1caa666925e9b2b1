//! Finds the name that a path leads to, as the kernel would, and notes each look on the way.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use ftcore_files::record::Look;
use ftcore_files::status::{FileKind, FileStatus, Volume};
use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;

use super::{StoppedCall, Watch};
use crate::calls::PathArgument;
use crate::change::DirectoryName;
use crate::family;

/// As many links as the kernel follows.
const MOST_LINKS: usize = 40;

/// Where a path leads.
pub enum Resolved {
    Place(DirectoryName),
    /// The call fails so. With `true` the kernel would not know that.
    Error(Errno, bool),
    /// To no file of the program's.
    Foreign,
    /// Into `/proc`, by an id that the kernel does not know the program by. This is the right path.
    Renamed(PathBuf),
}

/// What the call does with the name at the path's end.
#[derive(Clone, Copy, PartialEq)]
pub enum NameUse {
    Look(Look),
    /// It may change it, and reads it if so.
    Change(Look),
}

fn push_reversed(parts: &mut Vec<OsString>, path: &Path) {
    let named =
        path.components().filter(|it| matches!(it, Component::Normal(_) | Component::ParentDir));
    parts.extend(named.rev().map(|part| part.as_os_str().to_owned()));
}

pub(super) fn real_status(path: &Path) -> io::Result<Option<FileStatus>> {
    FileStatus::at(CWD, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC)
}

impl Watch {
    /// Where a descriptor's file is for the program, and whether that is a placeholder.
    pub(super) fn shown_path(
        &mut self,
        context: &mut StoppedCall,
        descriptor: i32,
    ) -> io::Result<Option<(PathBuf, bool)>> {
        let Some(path) = context.thread.path_of(descriptor)? else { return Ok(None) };
        let placeholders = self.rehearsal.as_ref().map(|it| &it.placeholders);
        Ok(match placeholders.and_then(|all| Some(all.path(all.behind(&path)?))) {
            Some(name) => name.map(|name| (name.into(), true)),
            None => Some((path, false)),
        })
    }

    pub(super) fn resolve(
        &mut self,
        context: &mut StoppedCall,
        argument: PathArgument,
        purpose: NameUse,
    ) -> io::Result<Resolved> {
        let given = context.thread.read_path(argument.address)?;
        self.resolve_path(context, argument, &given, purpose)
    }

    pub(super) fn resolve_path(
        &mut self,
        context: &mut StoppedCall,
        argument: PathArgument,
        given: &Path,
        purpose: NameUse,
    ) -> io::Result<Resolved> {
        if let Some(path) = self.renamed_in_proc(given) {
            return Ok(Resolved::Renamed(path));
        }
        let is_plain = || given.components().all(|part| part != Component::ParentDir);
        let is_system = || self.scope.is_installed(given) || given.starts_with("/sys");
        if matches!(purpose, NameUse::Look(_)) && is_system() && is_plain()
            || given.as_os_str().is_empty() && argument.directory == libc::AT_FDCWD
        {
            return Ok(Resolved::Foreign);
        }
        let start = if given.has_root() {
            Some(("/".into(), false))
        } else {
            self.shown_path(context, argument.directory)?
        };
        let Some((mut path, mut is_virtual)) = start else { return Ok(Resolved::Foreign) };
        let mut parts = Vec::new();
        push_reversed(&mut parts, given);
        let is_directory = [&b"/"[..], b"/."]
            .iter()
            .any(|end| given.as_os_str().as_encoded_bytes().ends_with(end));
        let mut links = 0;
        loop {
            match parts.pop() {
                Some(part) if part == ".." => drop(path.pop()),
                Some(part)
                    if path == Path::new("/proc") && (part == "self" || part == "thread-self") =>
                {
                    path.push(context.thread.id.to_string())
                }
                part => path.extend(part),
            }
            let is_last = parts.is_empty();
            if !is_last && self.scope.is_above_run(&path) {
                continue;
            }
            let mut place = match self.place(context, &path, is_last) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::ACCESS) => {
                    return Ok(Resolved::Error(Errno::ACCESS, is_virtual));
                }
                place => place?,
            };
            is_virtual |= place.is_virtual;
            match place.status.as_ref().map(|status| &status.kind) {
                Some(FileKind::Symlink(target)) if !is_last || argument.follows || is_directory => {
                    self.note_look(&place, Look::Stat);
                    links += 1;
                    if links > MOST_LINKS {
                        return Ok(Resolved::Error(Errno::LOOP, is_virtual));
                    }
                    let target = self.without_placeholder(target.into());
                    is_virtual |= target.1;
                    path = if target.0.has_root() {
                        "/".into()
                    } else {
                        path.parent().unwrap_or(&path).into()
                    };
                    push_reversed(&mut parts, &target.0);
                }
                Some(FileKind::Directory) if !is_last => {
                    if self.recorder.is_rehearsable() {
                        self.note_look(&place, Look::Stat);
                    }
                }
                kind if !is_last
                    || is_directory && kind.is_some_and(|kind| *kind != FileKind::Directory) =>
                {
                    self.note_look(&place, Look::Stat);
                    return Ok(Resolved::Error(
                        if kind.is_some() { Errno::NOTDIR } else { Errno::NOENT },
                        is_virtual,
                    ));
                }
                _ if !self.scope.has(&path) => return Ok(Resolved::Foreign),
                _ => {
                    place.is_virtual = is_virtual;
                    match purpose {
                        // The record of the change says as much.
                        NameUse::Change(Look::Stat) if !self.recorder.is_rehearsable() => {}
                        NameUse::Look(how) | NameUse::Change(how) => {
                            let is_file = place.status.as_ref().is_none_or(FileStatus::is_file);
                            self.note_look(&place, if is_file { how } else { Look::Stat })
                        }
                    }
                    return Ok(Resolved::Place(place));
                }
            }
        }
    }

    fn renamed_in_proc(&self, given: &Path) -> Option<PathBuf> {
        let program = self.program.as_ref().filter(|it| it.known_as != it.process)?;
        let rest =
            given.strip_prefix("/proc").ok()?.strip_prefix(program.known_as.to_string()).ok()?;
        let is_reused = family::members().contains(&program.known_as);
        (!is_reused).then(|| Path::new("/proc").join(program.process.to_string()).join(rest))
    }

    /// A link in `/proc` may lead to a placeholder.
    fn without_placeholder(&self, target: PathBuf) -> (PathBuf, bool) {
        let placeholders = self.rehearsal.as_ref().map(|it| &it.placeholders);
        let name = placeholders.and_then(|all| all.path(all.behind(&target)?));
        name.map(|name| (name.into(), true)).unwrap_or((target, false))
    }

    pub(super) fn note_look(&mut self, place: &DirectoryName, how: Look) {
        if self.rehearsal.is_none() && self.scope.has_input(&place.path) {
            self.recorder.look(place, how);
        }
    }

    fn volume_of(&mut self, directory: &Path) -> io::Result<Volume> {
        let is_known = |(known, _): &&(OsString, Volume)| known == directory.as_os_str();
        if let Some((_, volume)) = self.last_directory.as_ref().filter(is_known) {
            return Ok(*volume);
        }
        let volume = real_status(directory)?.map(|it| it.volume);
        self.last_directory = volume.map(|volume| (directory.into(), volume));
        Ok(volume.unwrap_or_default())
    }

    fn place(
        &mut self,
        context: &StoppedCall,
        path: &Path,
        is_last: bool,
    ) -> io::Result<DirectoryName> {
        if self.has_namespaces && is_last && self.scope.has_input(path) {
            let directory = path.parent().unwrap_or(path);
            let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
            if context.thread.own_status_of(directory)?.map(identity)
                != directory.metadata().ok().map(identity)
            {
                return Err(io::Error::other(format!(
                    "{} is another directory to the program than to its agent, as in a container",
                    directory.display()
                )));
            }
        }
        let shown = self.rehearsal.as_mut().map(|it| it.status(path, true)).transpose()?.flatten();
        let is_virtual = shown.is_some();
        let status = shown.map_or_else(|| real_status(path), Ok)?;
        let volume = match &status {
            Some(status) => status.volume,
            // A rehearsal's directory may be a link for real, or not be there at all.
            None if is_virtual => Volume::SHARED,
            None => self.volume_of(path.parent().unwrap_or(path))?,
        };
        Ok(DirectoryName { path: path.into(), status, volume, is_virtual })
    }
}
