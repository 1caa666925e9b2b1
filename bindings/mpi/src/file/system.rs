//! The system's calls on a file, which are the program's own to its agent and to its images.

use std::ffi::{CStr, OsStr, c_int};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ftcore::messaging::outside;
use ftcore_layer::unlogged;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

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

pub fn open(path: &Path, flags: OFlags) -> Outcome<File> {
    as_program(|| {
        let file = File::from(rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?);
        if file.metadata()?.is_dir() { Err(Errno::ISDIR.into()) } else { Ok(file) }
    })
}

/// A file server may only now say that a write has failed.
pub fn close(file: File) -> Outcome {
    // SAFETY: the descriptor is this function's to close.
    let close = || unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) };
    as_program(|| if close() == 0 { Ok(()) } else { Err(io::Error::last_os_error()) })
}
