//! The system's calls on a file, which are the program's own to its agent and to its images.

use std::ffi::{CStr, OsStr, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ftcore::messaging::outside;
use ftcore_layer::unlogged;
use rustix::fs::{FallocateFlags, Mode, NFS_SUPER_MAGIC, OFlags, fallocate, fstatfs};
use rustix::io::{Errno, pread, retry_on_intr};

use crate::host::*;

/// What a name may begin with, to tell ROMIO its kind of file system.
const PREFIXES: [&str; 7] = ["ufs:", "nfs:", "lustre:", "gpfs:", "xfs:", "panfs:", "pvfs2:"];

pub fn as_program<T>(work: impl FnOnce() -> io::Result<T>) -> Outcome<T> {
    unlogged(|| outside(work)).map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::NOENT) => ERR_NO_SUCH_FILE,
        Some(Errno::EXIST) => ERR_FILE_EXISTS,
        Some(Errno::ACCESS | Errno::PERM) => ERR_ACCESS,
        Some(Errno::ROFS) => ERR_READ_ONLY,
        Some(Errno::NOSPC) => ERR_NO_SPACE,
        Some(Errno::DQUOT) => ERR_QUOTA,
        Some(Errno::NAMETOOLONG | Errno::ISDIR | Errno::NOTDIR | Errno::LOOP) => ERR_BAD_FILE,
        _ => ERR_IO,
    })
}

pub fn path_of(name: &CStr) -> &Path {
    let bare = PREFIXES.iter().find_map(|prefix| name.to_bytes().strip_prefix(prefix.as_bytes()));
    OsStr::from_bytes(bare.unwrap_or(name.to_bytes())).as_ref()
}

pub fn flags_of(mode: c_int) -> Outcome<OFlags> {
    let has = |bits| mode & bits != 0;
    let mut flags = match mode & (MODE_RDONLY | MODE_WRONLY | MODE_RDWR) {
        bits if bits == MODE_RDONLY && !has(MODE_CREATE | MODE_EXCL) => OFlags::RDONLY,
        bits if bits == MODE_WRONLY => OFlags::WRONLY,
        bits if bits == MODE_RDWR && !has(MODE_SEQUENTIAL) => OFlags::RDWR,
        _ => return Err(ERR_AMODE),
    };
    flags.set(OFlags::CREATE, has(MODE_CREATE));
    flags.set(OFlags::EXCL, has(MODE_CREATE) && has(MODE_EXCL));
    Ok(flags | OFlags::CLOEXEC)
}

/// An open file. Its methods that give an `io::Result` belong in [`as_program`].
pub struct SystemFile {
    file: File,
    /// A client of NFS caches whole pages. It reads them afresh and writes them back exactly only under a lock.
    needs_locks: bool,
    can_write: bool,
}

impl SystemFile {
    /// It `is_shared` if other ranks open it too.
    pub fn open(name: &CStr, flags: OFlags, is_shared: bool) -> Outcome<Self> {
        as_program(|| {
            let file =
                File::from(rustix::fs::open(path_of(name), flags, Mode::from_raw_mode(0o666))?);
            if file.metadata()?.is_dir() {
                return Err(Errno::ISDIR.into());
            }
            let is_on_nfs =
                name.to_bytes().starts_with(b"nfs:") || fstatfs(&file)?.f_type == NFS_SUPER_MAGIC;
            Ok(Self {
                file,
                needs_locks: is_shared && is_on_nfs,
                can_write: flags & OFlags::RWMODE != OFlags::RDONLY,
            })
        })
    }

    /// A length of 0 reaches to the end.
    fn locked<T>(
        &self,
        (start, len): (u64, usize),
        writes: bool,
        work: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let set = |kind: c_int| {
            // SAFETY: a lock is plain data, and the pointer is to a live one.
            let call = || unsafe {
                let lock = libc::flock {
                    l_type: kind as _,
                    l_start: start as _,
                    l_len: len as _,
                    ..std::mem::zeroed()
                };
                libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLKW, &lock)
            };
            let error = || Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
            if self.needs_locks {
                retry_on_intr(|| if call() == 0 { Ok(()) } else { Err(error()) })
            } else {
                Ok(())
            }
        };
        set(if writes { libc::F_WRLCK } else { libc::F_RDLCK })?;
        let outcome = work();
        set(libc::F_UNLCK).map_err(io::Error::from).and(outcome)
    }

    /// Fewer bytes than there is room for mean the file's end.
    pub fn read(&self, room: &mut [u8], offset: i64) -> io::Result<usize> {
        self.locked((offset as u64, room.len()), false, || {
            let mut done = 0;
            while done < room.len() {
                match retry_on_intr(|| {
                    pread(&self.file, &mut room[done..], offset as u64 + done as u64)
                })? {
                    0 => break,
                    len => done += len,
                }
            }
            Ok(done)
        })
    }

    pub fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.locked((offset, bytes.len()), true, || self.file.write_all_at(bytes, offset))
    }

    pub fn length(&self) -> Outcome<u64> {
        as_program(|| self.locked((0, 0), self.can_write, || Ok(self.file.metadata()?.len())))
    }

    pub fn set_length(&self, len: u64) -> Outcome {
        as_program(|| self.file.set_len(len))
    }

    /// Takes the room for so many bytes, in steps that a timer's signals cannot keep from ending.
    pub fn preallocate(&self, len: u64) -> Outcome {
        const STEP: u64 = 4 << 20;
        let take = |start| {
            retry_on_intr(|| {
                fallocate(&self.file, FallocateFlags::empty(), start, STEP.min(len - start))
            })
        };
        as_program(|| match (0..len).step_by(STEP as usize).try_for_each(take) {
            Err(Errno::OPNOTSUPP) => self.file.set_len(len.max(self.file.metadata()?.len())),
            outcome => Ok(outcome?),
        })
    }

    pub fn sync(&self) -> Outcome {
        as_program(|| self.file.sync_data())
    }

    /// A file server may only now say that a write has failed.
    pub fn close(self) -> Outcome {
        // SAFETY: the descriptor is this function's to close.
        let close = || unsafe { libc::close(self.file.into_raw_fd()) };
        as_program(|| if close() == 0 { Ok(()) } else { Err(io::Error::last_os_error()) })
    }
}
