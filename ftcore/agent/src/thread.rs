//! A watched thread's memory and descriptors.
//!
//! The agent never takes a copy of a descriptor: closing one would flush a file on a server.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ahash::HashMap;
use bytemuck::Pod;
use ftcore_files::status::FileStatus;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::DecInt;

/// Most paths are shorter than this.
const FIRST_READ: usize = 256;
/// How many threads, and descriptors of each, keep their files in `/proc` open.
const CACHED: usize = 16;

/// An open file description.
#[derive(Clone, Copy)]
pub struct FileDescription {
    pub position: u64,
    pub flags: OFlags,
}

impl FileDescription {
    pub fn is_writable(self) -> bool {
        self.flags & OFlags::RWMODE != OFlags::RDONLY
    }

    pub fn is_readable(self) -> bool {
        self.flags & OFlags::RWMODE != OFlags::WRONLY
    }

    pub fn is_private(self) -> bool {
        self.flags.contains(OFlags::CLOEXEC)
    }
}

pub struct Thread {
    pub id: u32,
    directory: OwnedFd,
    /// Its directory `fd`.
    descriptors: OwnedFd,
    descriptions: HashMap<i32, File>,
}

/// Those that have made a call lately.
#[derive(Default)]
pub struct Threads(Vec<Thread>);

impl Threads {
    /// [`put`](Self::put) gives it back.
    pub fn take(&mut self, id: u32) -> io::Result<Thread> {
        let known = self.0.iter().rposition(|thread| thread.id == id);
        known.map_or_else(|| Thread::open(id), |index| Ok(self.0.remove(index)))
    }

    pub fn put(&mut self, thread: Thread) {
        self.0.drain(..self.0.len().saturating_sub(CACHED - 1));
        self.0.push(thread);
    }
}

impl Thread {
    pub fn open(id: u32) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = rustix::fs::open(format!("/proc/{id}"), flags, Mode::empty())?;
        let descriptors = rustix::fs::openat(&directory, c"fd", flags, Mode::empty())?;
        Ok(Self { id, directory, descriptors, descriptions: HashMap::default() })
    }

    /// Returns how many bytes were moved.
    ///
    /// # Safety
    /// `bytes` is valid for reading, and for writing too unless `is_write` is set.
    unsafe fn transfer(
        &self,
        address: u64,
        bytes: *mut u8,
        len: usize,
        is_write: bool,
    ) -> io::Result<usize> {
        let local = libc::iovec { iov_base: bytes.cast(), iov_len: len };
        let remote = libc::iovec { iov_base: address as _, iov_len: len };
        let call = if is_write { libc::process_vm_writev } else { libc::process_vm_readv };
        // SAFETY: the caller's buffer has this length. The other is in another process.
        let count = unsafe { call(self.id as i32, &local, 1, &remote, 1, 0) };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        // SAFETY: the slice can be written.
        let count = unsafe { self.transfer(address, bytes.as_mut_ptr(), bytes.len(), false) }?;
        if count == bytes.len() { Ok(()) } else { Err(Errno::FAULT.into()) }
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        // SAFETY: the slice is only read.
        let count =
            unsafe { self.transfer(address, bytes.as_ptr().cast_mut(), bytes.len(), true) }?;
        if count == bytes.len() { Ok(()) } else { Err(Errno::FAULT.into()) }
    }

    pub fn read_value<T: Pod>(&self, address: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// A null pointer gives an empty one.
    pub fn read_path(&self, address: u64) -> io::Result<PathBuf> {
        if address == 0 {
            return Ok(PathBuf::new());
        }
        let (mut bytes, page) = (Vec::new(), rustix::param::page_size());
        loop {
            // The page after its end may not be mapped.
            let (old, at) = (bytes.len(), address + bytes.len() as u64);
            bytes.resize(old + (page - at as usize % page).min(old.max(FIRST_READ)), 0);
            self.read(at, &mut bytes[old..])?;
            if let Some(end) = bytes[old..].iter().position(|&byte| byte == 0) {
                bytes.truncate(old + end);
                break;
            } else if bytes.len() >= libc::PATH_MAX as usize {
                return Err(Errno::NAMETOOLONG.into());
            }
        }
        Ok(OsString::from_vec(bytes).into())
    }

    /// Calls `visit` with the directory and the name of a descriptor's link.
    fn at_link<T>(&self, descriptor: i32, visit: impl FnOnce(&OwnedFd, &Path) -> T) -> T {
        match descriptor {
            libc::AT_FDCWD => visit(&self.directory, "cwd".as_ref()),
            _ => visit(&self.descriptors, DecInt::new(descriptor).as_ref()),
        }
    }

    /// Where a descriptor's file, or the working directory, is now. `None` for a pipe, a socket and
    /// their like, and for a descriptor that is not open.
    pub fn path_of(&mut self, descriptor: i32) -> io::Result<Option<PathBuf>> {
        let read = |thread: &Self| {
            thread.at_link(descriptor, |within, name| {
                rustix::fs::readlinkat(within, name, Vec::new())
            })
        };
        let mut link = read(self);
        // Another thread may have had this id.
        if matches!(link, Err(Errno::NOENT | Errno::SRCH)) {
            *self = Self::open(self.id)?;
            link = read(self);
        }
        match link {
            Err(Errno::NOENT) => Ok(None),
            link => Ok(Some(OsString::from_vec(link?.into_bytes()).into())
                .filter(|it: &PathBuf| it.has_root())),
        }
    }

    pub fn status_of(&self, descriptor: i32) -> io::Result<Option<FileStatus>> {
        self.at_link(descriptor, |within, name| {
            FileStatus::at(within, name, AtFlags::STATX_DONT_SYNC)
        })
    }

    /// Of an absolute path, as this thread's mounts have it.
    pub fn own_status_of(&self, path: &Path) -> io::Result<Option<std::fs::Metadata>> {
        match std::fs::metadata(
            Path::new(&format!("/proc/{}/root", self.id))
                .join(path.strip_prefix("/").unwrap_or(path)),
        ) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// A path that opens a descriptor's file, even if that has no name.
    pub fn link_to(&self, descriptor: i32) -> PathBuf {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.id).into(),
            _ => format!("/proc/{}/fd/{descriptor}", self.id).into(),
        }
    }

    pub fn description(&mut self, descriptor: i32) -> io::Result<FileDescription> {
        if !self.descriptions.contains_key(&descriptor) {
            if self.descriptions.len() >= CACHED {
                self.descriptions.clear();
            }
            let (path, flags) = (format!("fdinfo/{descriptor}"), OFlags::RDONLY | OFlags::CLOEXEC);
            let file = rustix::fs::openat(&self.directory, path, flags, Mode::empty())?;
            self.descriptions.insert(descriptor, file.into());
        }
        let mut text = [0; 64];
        let len = self.descriptions[&descriptor].read_at(&mut text, 0)?;
        let mut words = str::from_utf8(&text[..len]).unwrap_or_default().split_ascii_whitespace();
        let mut number = |radix| u64::from_str_radix(words.nth(1)?, radix).ok();
        let (position, flags) = number(10).zip(number(8)).ok_or(io::ErrorKind::InvalidData)?;
        Ok(FileDescription { position, flags: OFlags::from_bits_retain(flags as u32) })
    }

    pub fn umask(&self) -> io::Result<u32> {
        let status = procfs::process::Process::new(self.id as i32).and_then(|it| it.status());
        Ok(status.map_err(io::Error::other)?.umask.unwrap_or(0o022))
    }
}

/// What `/proc` adds to the path of a file that has been removed.
pub fn without_deleted_mark(path: &Path) -> Option<&Path> {
    use std::os::unix::ffi::OsStrExt;
    let bytes = path.as_os_str().as_bytes().strip_suffix(b" (deleted)")?;
    Some(std::ffi::OsStr::from_bytes(bytes).as_ref())
}
