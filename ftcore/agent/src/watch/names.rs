//! The calls that open a file, or change a name.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ftcore_files::record::{Look, WriteExtent};
use ftcore_files::status::{FileKind, FileStatus};
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::resolution::{NameUse, Resolved};
use super::{StoppedCall, Watch};
use crate::calls::{PathArgument, Syscall};
use crate::change::{Change, DirectoryName, Existing, Write};
use crate::seccomp::SyscallAnswer;

const CHANGE: NameUse = NameUse::Change(Look::Stat);

/// The place that a path leads to, or else returns the call's answer.
macro_rules! place {
    ($resolved:expr) => {
        match $resolved? {
            Resolved::Place(place) => place,
            Resolved::Error(error, true) => return Ok(SyscallAnswer::Return(Err(error))),
            Resolved::Error(..) | Resolved::Foreign => return Ok(SyscallAnswer::Continue),
            // The kernel might find another process there.
            Resolved::Renamed(_) => return Ok(SyscallAnswer::Return(Err(Errno::ACCESS))),
        }
    };
}
pub(super) use place;

impl Watch {
    /// The call is going to fail, because of what it finds at this place.
    fn fail(&mut self, place: &DirectoryName, error: Errno) -> io::Result<SyscallAnswer> {
        if self.rehearsal.is_some() {
            return Ok(SyscallAnswer::Return(Err(error)));
        } else if !self.recorder.is_rehearsable() {
            self.note_look(place, Look::Stat);
        }
        Ok(SyscallAnswer::Continue)
    }

    /// Whether the kernel is going to refuse a change of this path. It refuses nothing to root.
    fn is_forbidden(path: &Path) -> bool {
        let refused = || {
            matches!(rustix::fs::access(path, Access::WRITE_OK), Err(Errno::ACCESS | Errno::ROFS))
        };
        !rustix::process::geteuid().is_root() && refused()
    }

    fn change(&mut self, context: &StoppedCall, mut change: Change) -> io::Result<SyscallAnswer> {
        let needs_rights = match &change {
            Change::Create(DirectoryName { path, .. }, ..)
            | Change::Remove(Existing { path, .. }) => path.parent(),
            Change::Link { to, .. } => to.path.parent(),
            Change::Truncate(file, _) => Some(&*file.path),
            Change::Attributes(..) => None,
        };
        let Some(rehearsal) = &mut self.rehearsal else {
            if !needs_rights.is_some_and(Self::is_forbidden) {
                self.recorder.before(change, context.caller());
            }
            return Ok(SyscallAnswer::Continue);
        };
        if needs_rights.is_some_and(|path| Self::is_forbidden(rehearsal.backing(path))) {
            return Ok(SyscallAnswer::Return(Err(Errno::ACCESS)));
        } else if let Change::Create(_, _, mode) = &mut change {
            *mode &= !context.thread.umask()?;
        }
        Ok(if rehearsal.apply(change)? {
            SyscallAnswer::Return(Ok(0))
        } else {
            SyscallAnswer::Continue
        })
    }

    /// What ftcore or the host's MPI opens for writing stays theirs, whoever writes to it.
    pub(super) fn note_library_call(
        &mut self,
        context: &mut StoppedCall,
        call: Syscall,
    ) -> io::Result<SyscallAnswer> {
        if let Syscall::Open { path, flags, .. } = call
            && flags & libc::O_ACCMODE != libc::O_RDONLY
        {
            let path = context.thread.read_path(path.address)?;
            if path.has_root()
                && !self.scope.places.is_in_run_directory(&path)
                && self.scope.has(&path)
            {
                self.scope.own.insert(path);
            }
        }
        Ok(SyscallAnswer::Continue)
    }

    pub(super) fn open(
        &mut self,
        context: &mut StoppedCall,
        path: PathArgument,
        flags: i32,
        mode: u32,
    ) -> io::Result<SyscallAnswer> {
        let flags = OFlags::from_bits_retain(flags as u32);
        let has = |flag| flags.contains(flag) && !flags.contains(OFlags::PATH);
        let (creates, clears) = (has(OFlags::CREATE), has(OFlags::TRUNC));
        let is_exclusive = creates && has(OFlags::EXCL);
        let reads = flags & OFlags::RWMODE != OFlags::WRONLY
            && !clears
            && !is_exclusive
            && !flags.contains(OFlags::PATH);
        let how = if reads { Look::Read } else { Look::Stat };
        let purpose = if creates || clears { NameUse::Change(how) } else { NameUse::Look(how) };
        let follows = !flags.contains(OFlags::NOFOLLOW) && !is_exclusive;
        let resolved = self.resolve(context, PathArgument { follows, ..path }, purpose);
        if let Ok(Resolved::Renamed(path)) = &resolved
            && !creates
            && !clears
        {
            return Ok(match rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty()) {
                Ok(file) => SyscallAnswer::Descriptor(file, flags.contains(OFlags::CLOEXEC)),
                Err(error) => SyscallAnswer::Return(Err(error)),
            });
        }
        let place = place!(resolved);
        let change = match (place.existing(), place.status.as_ref().map(|status| &status.kind)) {
            (None, _) if creates => {
                Some(Change::Create(place.clone(), FileKind::File, mode & 0o7777))
            }
            (None, _) => return self.fail(&place, Errno::NOENT),
            _ if is_exclusive => return self.fail(&place, Errno::EXIST),
            (_, Some(FileKind::Symlink(_))) if !flags.contains(OFlags::PATH) => {
                return self.fail(&place, Errno::LOOP);
            }
            (_, Some(FileKind::File)) if flags.contains(OFlags::DIRECTORY) => {
                return self.fail(&place, Errno::NOTDIR);
            }
            (Some(file), Some(FileKind::File)) if clears => Some(Change::Truncate(file, 0)),
            (_, Some(FileKind::Special | FileKind::Symlink(_))) => {
                return Ok(SyscallAnswer::Continue);
            }
            _ => None,
        };
        let is_virtual = place.is_virtual || change.is_some();
        match change {
            Some(Change::Create(..)) if self.rehearsal.is_none() => {
                self.recorder.create(&place, FileKind::File, has(OFlags::APPEND), context.caller())
            }
            Some(change) => match self.change(context, change)? {
                SyscallAnswer::Return(Ok(_)) => {}
                answer => return Ok(answer),
            },
            // No record of a change says that this rank uses the file.
            None if creates && !self.recorder.is_rehearsable() => {
                self.note_look(&place, Look::Stat)
            }
            None => {}
        }
        match &mut self.rehearsal {
            Some(rehearsal) if flags.contains(OFlags::TMPFILE) => {
                rehearsal.scaffold(&place.path).map(|()| SyscallAnswer::Continue)
            }
            Some(rehearsal) if is_virtual => match rehearsal.open(&place.path, flags) {
                Ok(file) => Ok(SyscallAnswer::Descriptor(file, flags.contains(OFlags::CLOEXEC))),
                Err(error) => match Errno::from_io_error(&error) {
                    Some(error @ (Errno::ISDIR | Errno::ACCESS)) => {
                        Ok(SyscallAnswer::Return(Err(error)))
                    }
                    _ => Err(error),
                },
            },
            _ => Ok(SyscallAnswer::Continue),
        }
    }

    fn create(
        &mut self,
        context: &StoppedCall,
        place: DirectoryName,
        kind: FileKind,
        mode: u32,
    ) -> io::Result<SyscallAnswer> {
        match place.status {
            Some(_) => self.fail(&place, Errno::EXIST),
            None => self.change(context, Change::Create(place, kind, mode & 0o7777)),
        }
    }

    pub(super) fn make(
        &mut self,
        context: &mut StoppedCall,
        path: PathArgument,
        mode: u32,
    ) -> io::Result<SyscallAnswer> {
        let kind = match mode & libc::S_IFMT {
            libc::S_IFDIR => FileKind::Directory,
            0 | libc::S_IFREG => FileKind::File,
            _ => FileKind::Special,
        };
        let place = place!(self.resolve(context, path, CHANGE));
        self.create(context, place, kind, mode)
    }

    pub(super) fn bind(
        &mut self,
        context: &mut StoppedCall,
        address: u64,
        len: u64,
    ) -> io::Result<SyscallAnswer> {
        let mut bytes = vec![0; (len as u32 as usize).min(size_of::<libc::sockaddr_un>())];
        context.thread.read(address, &mut bytes)?;
        let path = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).unwrap_or_default();
        let path =
            Path::new(OsStr::from_bytes(path.split(|&byte| byte == 0).next().unwrap_or_default()));
        let argument = PathArgument { directory: libc::AT_FDCWD, address, follows: false };
        let place = place!(self.resolve_path(context, argument, path, CHANGE));
        // Only the kernel can bind the socket, and say that its name is taken.
        self.create(context, place, FileKind::Special, 0o777).map(|_| SyscallAnswer::Continue)
    }

    pub(super) fn symlink(
        &mut self,
        context: &mut StoppedCall,
        path: PathArgument,
        target: u64,
    ) -> io::Result<SyscallAnswer> {
        let target = context.thread.read_path(target)?;
        let place = place!(self.resolve(context, path, CHANGE));
        self.create(context, place, FileKind::Symlink(target.into()), 0o777)
    }

    fn is_empty(&mut self, directory: &DirectoryName) -> io::Result<bool> {
        self.note_look(directory, Look::List);
        match &mut self.rehearsal {
            Some(rehearsal) => Ok(rehearsal.entries(&directory.path)?.is_empty()),
            // One that cannot be read may still be removed.
            None => Ok(directory
                .path
                .read_dir()
                .ok()
                .is_none_or(|mut entries| entries.next().is_none())),
        }
    }

    /// Why a name cannot be removed, or replaced by a directory or by something else.
    fn removal_error(
        &mut self,
        place: &DirectoryName,
        is_directory: bool,
    ) -> io::Result<Option<Errno>> {
        Ok(match place.status.as_ref().map(FileStatus::is_directory) {
            None => Some(Errno::NOENT),
            Some(true) if !is_directory => Some(Errno::ISDIR),
            Some(false) if is_directory => Some(Errno::NOTDIR),
            Some(true) if !self.is_empty(place)? => Some(Errno::NOTEMPTY),
            Some(_) => None,
        })
    }

    pub(super) fn remove(
        &mut self,
        context: &mut StoppedCall,
        path: PathArgument,
        is_directory: bool,
    ) -> io::Result<SyscallAnswer> {
        let place = place!(self.resolve(context, path, CHANGE));
        match (self.removal_error(&place, is_directory)?, place.existing()) {
            (None, Some(file)) => self.change(context, Change::Remove(file)),
            (error, _) => self.fail(&place, error.unwrap_or(Errno::NOENT)),
        }
    }

    /// The two places of a link or a rename, or else the call's answer.
    fn ends(
        &mut self,
        context: &mut StoppedCall,
        from: PathArgument,
        to: PathArgument,
        is_move: bool,
    ) -> io::Result<Result<[DirectoryName; 2], SyscallAnswer>> {
        let ends = [self.resolve(context, from, CHANGE)?, self.resolve(context, to, CHANGE)?];
        let is_real_link = !is_move && self.rehearsal.is_none();
        Ok(Err(match ends {
            [Resolved::Place(from), Resolved::Place(to)] => return Ok(Ok([from, to])),
            [Resolved::Error(error, true), _] | [_, Resolved::Error(error, true)] => {
                SyscallAnswer::Return(Err(error))
            }
            [Resolved::Foreign, Resolved::Place(to)] if is_real_link => match to.status {
                Some(_) => self.fail(&to, Errno::EXIST)?,
                None => self.name_unwatched(context, from, to)?,
            },
            [Resolved::Place(place), Resolved::Foreign]
            | [Resolved::Foreign, Resolved::Place(place)] => {
                let why = "is linked or moved to or from a place that is not tracked";
                return Err(io::Error::other(format!("{} {why}", place.path.display())));
            }
            _ => SyscallAnswer::Continue,
        }))
    }

    /// Whether a file lies on another mount than the directory of a name.
    fn crosses_mounts(from: &FileStatus, to: &DirectoryName) -> io::Result<bool> {
        // A rehearsal's directory may not be one for real.
        let directory =
            to.path.parent().filter(|it| it.is_dir()).map(FileStatus::of).transpose()?.flatten();
        Ok(directory.is_some_and(|directory| directory.mount != from.mount))
    }

    pub(super) fn link(
        &mut self,
        context: &mut StoppedCall,
        from: PathArgument,
        to: PathArgument,
    ) -> io::Result<SyscallAnswer> {
        let [source, to] = match self.ends(context, from, to, false)? {
            Ok(ends) => ends,
            Err(answer) => return Ok(answer),
        };
        match source.existing() {
            _ if to.status.is_some() => self.fail(&to, Errno::EXIST),
            None if crate::thread::without_deleted_mark(&source.path).is_some() => {
                self.name_unwatched(context, from, to)
            }
            None => self.fail(&source, Errno::NOENT),
            Some(file) if file.status.is_directory() => self.fail(&source, Errno::PERM),
            Some(file) if Self::crosses_mounts(&file.status, &to)? => {
                self.fail(&source, Errno::XDEV)
            }
            Some(from) => self.change(context, Change::Link { from, to, is_move: false }),
        }
    }

    /// A file gets its first name that is watched, as after `O_TMPFILE`, and so is new with all its bytes.
    fn name_unwatched(
        &mut self,
        context: &mut StoppedCall,
        from: PathArgument,
        to: DirectoryName,
    ) -> io::Result<SyscallAnswer> {
        let given = context.thread.read_path(from.address)?;
        let is_descriptor = given.as_os_str().is_empty() || given.starts_with("/proc");
        let descriptor = given
            .file_name()
            .and_then(|number| number.to_str()?.parse().ok())
            .filter(|_| is_descriptor);
        let mut source = context.thread.link_to(descriptor.unwrap_or(from.directory));
        source.extend((!is_descriptor).then_some(given));
        let mut status =
            FileStatus::at(CWD, &source, AtFlags::empty())?.ok_or(io::ErrorKind::NotFound)?;
        let (path, reach) =
            (to.path.clone(), WriteExtent::Append(std::mem::take(&mut status.stamp).len));
        let answer = self.change(context, Change::Create(to, FileKind::File, status.mode))?;
        match &self.rehearsal {
            Some(rehearsal) => drop(std::fs::copy(source, rehearsal.backing(&path))?),
            None => {
                let write =
                    Write { file: Existing { path, status }, source, reach, is_mapping: false };
                self.recorder.write(write, context.caller())
            }
        }
        Ok(answer)
    }

    pub(super) fn rename(
        &mut self,
        context: &mut StoppedCall,
        from: PathArgument,
        to: PathArgument,
        flags: u32,
    ) -> io::Result<SyscallAnswer> {
        let [source, to] = match self.ends(context, from, to, true)? {
            Ok(ends) => ends,
            Err(answer) => return Ok(answer),
        };
        let Some(from) = source.existing() else { return self.fail(&source, Errno::NOENT) };
        if Self::crosses_mounts(&from.status, &to)? {
            return self.fail(&source, Errno::XDEV);
        } else if flags & libc::RENAME_EXCHANGE != 0 {
            return self.exchange(context, source, to);
        } else if to.path != from.path && to.path.starts_with(&from.path) {
            return self.fail(&source, Errno::INVAL);
        }
        if let Some(replaced) = &to.status {
            if flags & libc::RENAME_NOREPLACE != 0 {
                return self.fail(&to, Errno::EXIST);
            } else if replaced.inode == from.status.inode {
                return Ok(if self.rehearsal.is_some() {
                    SyscallAnswer::Return(Ok(0))
                } else {
                    SyscallAnswer::Continue
                });
            } else if let Some(error) = self.removal_error(&to, from.status.is_directory())? {
                return self.fail(&to, error);
            }
        }
        self.change(context, Change::Link { from, to, is_move: true })
    }

    /// It counts as three moves, by way of a name that is never there.
    fn exchange(
        &mut self,
        context: &StoppedCall,
        one: DirectoryName,
        other: DirectoryName,
    ) -> io::Result<SyscallAnswer> {
        let Some((first, second)) = one.existing().zip(other.existing()) else {
            return self.fail(&other, Errno::NOENT);
        };
        if first.status.is_directory() || second.status.is_directory() {
            return Err(io::Error::other(format!(
                "file tracking cannot follow an exchange of the directory {}",
                first.path.display()
            )));
        }
        let free = |path| DirectoryName { path, status: None, ..one.clone() };
        let between = one.path.with_file_name(self.scope.places.hidden_name() + "-exchange");
        let moves = [
            (first.clone(), free(between.clone())),
            (second, free(one.path.clone())),
            (Existing { path: between, ..first }, free(other.path)),
        ];
        moves.into_iter().try_fold(SyscallAnswer::Continue, |_, (from, to)| {
            self.change(context, Change::Link { from, to, is_move: true })
        })
    }

    pub(super) fn truncate(
        &mut self,
        context: &mut StoppedCall,
        path: PathArgument,
        len: u64,
    ) -> io::Result<SyscallAnswer> {
        let place = place!(self.resolve(context, path, CHANGE));
        match place.existing() {
            Some(file) if file.status.is_file() && (len as i64) >= 0 => {
                self.change(context, Change::Truncate(file, len))
            }
            Some(_) => self.fail(&place, Errno::INVAL),
            None => self.fail(&place, Errno::NOENT),
        }
    }

    pub(super) fn set_attributes(
        &mut self,
        context: &mut StoppedCall,
        path: PathArgument,
        mode: Option<u32>,
    ) -> io::Result<SyscallAnswer> {
        if path.address == 0 {
            self.reopen_leftover(context, path.directory)?;
        }
        let place = place!(self.resolve(context, path, CHANGE));
        match place.existing() {
            // A directory's date and a link's are not put back.
            Some(file)
                if self.rehearsal.is_none()
                    && !file.status.is_file()
                    && (mode.is_none() || !file.status.is_directory()) =>
            {
                Ok(SyscallAnswer::Continue)
            }
            Some(file) if file.status.kind == FileKind::Special => Ok(SyscallAnswer::Return(Ok(0))),
            Some(file) => self.change(context, Change::Attributes(file, mode)),
            None if path.address == 0 => Ok(SyscallAnswer::Continue),
            None => self.fail(&place, Errno::NOENT),
        }
    }

    pub(super) fn annotate(
        &mut self,
        context: &mut StoppedCall,
        path: PathArgument,
    ) -> io::Result<SyscallAnswer> {
        let place = place!(self.resolve(context, path, CHANGE));
        Ok(match (&self.rehearsal, place.status) {
            (Some(_), Some(_)) => SyscallAnswer::Return(Ok(0)),
            (Some(_), None) if path.address != 0 => SyscallAnswer::Return(Err(Errno::NOENT)),
            _ => SyscallAnswer::Continue,
        })
    }
}
