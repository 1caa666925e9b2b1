//! The calls that look at a name, or list a directory.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ftcore_files::record::Look;
use ftcore_files::status::FileKind;
use rustix::io::Errno;

use super::names::place;
use super::resolution::{NameUse, Resolved, real_status};
use super::{StoppedCall, Watch};
use crate::calls::{PathArgument, Question};
use crate::change::DirectoryName;
use crate::rehearsal::{DirectoryEntry, list_real};
use crate::seccomp::SyscallAnswer;

/// The bytes of a `stat`, or with a mask of a `statx`, of a name itself.
fn stat(path: &Path, mask: Option<u32>) -> io::Result<Vec<u8>> {
    let (path, flags) = (CString::new(path.as_os_str().as_bytes())?, libc::AT_SYMLINK_NOFOLLOW);
    let mut bytes =
        vec![0_u8; if mask.is_some() { size_of::<libc::statx>() } else { size_of::<libc::stat>() }];
    // SAFETY: the path ends in a NUL, and the buffer has the size of what the call writes.
    let result = unsafe {
        match mask {
            Some(mask) => libc::syscall(
                libc::SYS_statx,
                libc::AT_FDCWD,
                path.as_ptr(),
                flags,
                mask,
                bytes.as_mut_ptr(),
            ),
            None => libc::syscall(
                libc::SYS_newfstatat,
                libc::AT_FDCWD,
                path.as_ptr(),
                bytes.as_mut_ptr(),
                flags,
            ),
        }
    };
    if result == 0 { Ok(bytes) } else { Err(io::Error::last_os_error()) }
}

/// The bytes of a `statfs` of the file system that a name is on, or would be on.
fn statfs(path: &Path) -> io::Result<Vec<u8>> {
    let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(path);
    let path = CString::new(nearest.as_os_str().as_bytes())?;
    let mut bytes = vec![0_u8; size_of::<libc::statfs>()];
    // SAFETY: the path ends in a NUL, and the buffer has the size of what the call writes.
    let result = unsafe { libc::syscall(libc::SYS_statfs, path.as_ptr(), bytes.as_mut_ptr()) };
    if result == 0 { Ok(bytes) } else { Err(io::Error::last_os_error()) }
}

/// Answers a question about `path` from the file at `backing`.
fn answer(
    context: &StoppedCall,
    asked: (Question, FileKind),
    [path, backing]: [&Path; 2],
) -> io::Result<SyscallAnswer> {
    let result = match asked {
        (Question::Stat(buffer), _) => {
            context.thread.write(buffer, &stat(backing, None)?).map(|()| Ok(0))?
        }
        (Question::Statx { buffer, mask }, _) => {
            context.thread.write(buffer, &stat(backing, Some(mask))?).map(|()| Ok(0))?
        }
        (Question::FileSystem(buffer), _) => {
            context.thread.write(buffer, &statfs(path)?).map(|()| Ok(0))?
        }
        (Question::Access(_), FileKind::Symlink(_)) => Ok(0),
        (Question::Access(mode), _) => {
            rustix::fs::access(backing, rustix::fs::Access::from_bits_retain(mode as _)).map(|()| 0)
        }
        (Question::ReadLink(buffer, room), FileKind::Symlink(target)) => {
            let target = &target.as_bytes()[..target.len().min(room as u32 as usize)];
            context.thread.write(buffer, target).map(|()| Ok(target.len() as u64))?
        }
        (Question::ReadLink(..), _) => Err(Errno::INVAL),
        (Question::ChangeDirectory, FileKind::Directory) | (Question::Execute, _) => {
            Err(Errno::ACCESS)
        }
        (Question::ChangeDirectory, _) => Err(Errno::NOTDIR),
    };
    Ok(SyscallAnswer::Return(result))
}

impl Watch {
    pub(super) fn ask(
        &mut self,
        context: &mut StoppedCall,
        path: PathArgument,
        question: Question,
    ) -> io::Result<SyscallAnswer> {
        if matches!(question, Question::Execute) {
            self.program.take_if(|program| program.thread == context.thread.id);
        }
        let resolved = self.resolve(context, path, NameUse::Look(Look::Stat));
        if let Ok(Resolved::Renamed(right)) = resolved {
            let right = if path.follows { right.canonicalize().unwrap_or(right) } else { right };
            let Some(status) = real_status(&right)? else {
                return Ok(SyscallAnswer::Return(Err(Errno::NOENT)));
            };
            return answer(context, (question, status.kind), [&right; 2]);
        }
        let place = place!(resolved);
        let Some(rehearsal) = self.rehearsal.as_mut().filter(|_| place.is_virtual) else {
            return Ok(SyscallAnswer::Continue);
        };
        let Some(status) = place.status else {
            return Ok(SyscallAnswer::Return(Err(Errno::NOENT)));
        };
        match (question, status.kind) {
            (Question::ChangeDirectory, FileKind::Directory) => {
                rehearsal.scaffold(&place.path).map(|()| SyscallAnswer::Continue)
            }
            // Only the kernel can run a program, so it has to be there for real.
            (Question::Execute, _) => {
                rehearsal.scaffold_program(&place.path).map(|()| SyscallAnswer::Continue)
            }
            asked => answer(context, asked, [&place.path, rehearsal.backing(&place.path)]),
        }
    }

    pub(super) fn list(
        &mut self,
        context: &mut StoppedCall,
        descriptor: i32,
        buffer: Option<(u64, u64)>,
    ) -> io::Result<SyscallAnswer> {
        self.reopen_leftover(context, descriptor)?;
        let Some((path, is_virtual)) =
            self.shown_path(context, descriptor)?.filter(|(path, _)| self.scope.has(path))
        else {
            return Ok(SyscallAnswer::Continue);
        };
        let Some(status) = context.thread.status_of(descriptor)?.filter(|it| it.is_directory())
        else {
            return Ok(SyscallAnswer::Continue);
        };
        let place = DirectoryName { path, volume: status.volume, status: Some(status), is_virtual };
        self.note_look(&place, Look::List);
        let places = &self.scope.places;
        let rehearsal = self.rehearsal.as_mut().filter(|_| !self.scope.is_installed(&place.path));
        let has_hidden = || places.hidden_names().iter().any(|name| place.path.join(name).exists());
        let (buffer, room) = match buffer {
            Some((buffer, room)) if rehearsal.is_some() || has_hidden() => (buffer, room as usize),
            None if rehearsal.is_some() => {
                return Err(io::Error::other("the program uses the old getdents"));
            }
            _ => return Ok(SyscallAnswer::Continue),
        };
        let (directory, description) = (
            File::open(context.thread.link_to(descriptor))?,
            context.thread.description(descriptor)?,
        );
        let listed = match rehearsal {
            Some(rehearsal) => rehearsal.list(&place.path, &directory, description.position, room),
            None => list_real(&directory, description.position, room, |it: &DirectoryEntry| {
                places.is_hidden(&it.name)
            }),
        };
        let bytes = match listed {
            Err(error) => {
                return Ok(SyscallAnswer::Return(Err(Errno::from_io_error(&error).ok_or(error)?)));
            }
            Ok(bytes) => bytes,
        };
        if !bytes.is_empty() {
            context.thread.write(buffer, &bytes)?;
            self.listener.replace(
                context.stopped,
                descriptor,
                directory.as_fd(),
                description.is_private(),
            )?;
        }
        Ok(SyscallAnswer::Return(Ok(bytes.len() as u64)))
    }
}
