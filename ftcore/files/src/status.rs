//! What a name stands for, and which file system it is on.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};

use ahash::HashMap;
use ftcore_proto::hash;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub(crate) const NANOSECONDS: i64 = 1_000_000_000;

/// File systems that only one kernel sees. Any other is taken to be shared by all hosts.
const LOCAL_TYPES: [&str; 12] = [
    "bcachefs", "btrfs", "devtmpfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "ramfs", "tmpfs",
    "xfs", "zfs",
];

/// A file's length and date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub len: u64,
    /// In nanoseconds since 1970. `None` where the file server has not been asked for it.
    pub modified: Option<i64>,
}

impl Stamp {
    /// Whether a file that had this stamp is unchanged. `tar` keeps only whole seconds.
    pub fn matches(self, now: Self) -> bool {
        let same = |(then, now): (i64, i64)| now == then || now == then - then % NANOSECONDS;
        self.len == now.len && self.modified.zip(now.modified).is_none_or(same)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Directory,
    /// With its target.
    Symlink(OsString),
    /// A named pipe, a socket or a device.
    Special,
}

/// A file system that only the hosts of one kernel see, or [`Volume::SHARED`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Volume(pub u64);

impl Volume {
    pub const SHARED: Self = Self(0);
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStatus {
    pub kind: FileKind,
    /// The same on every host, for as long as the file exists.
    pub inode: u64,
    /// The permission bits.
    pub mode: u32,
    pub links: u32,
    pub stamp: Stamp,
    pub volume: Volume,
    /// Links and renames work only within one mount of this host.
    #[serde(skip)]
    pub mount: u64,
}

#[derive(Clone, Copy, Default)]
struct Mount {
    volume: Volume,
    /// Tells its inodes from those of other file systems.
    seed: u64,
}

static MOUNTS: LazyLock<Mutex<HashMap<u64, Mount>>> = LazyLock::new(Mutex::default);

/// Changes whenever the kernel starts.
pub fn boot_id() -> io::Result<u64> {
    std::fs::read("/proc/sys/kernel/random/boot_id").map(|id| hash::of_bytes(&id))
}

fn read_mounts() -> io::Result<HashMap<u64, Mount>> {
    let boot = boot_id()?;
    let mounts = procfs::process::Process::myself().and_then(|own| own.mountinfo());
    let describe = |info: procfs::process::MountInfo| {
        let mount = if LOCAL_TYPES.contains(&&*info.fs_type) {
            let seed = hash::after(boot, info.majmin.as_bytes());
            Mount { volume: Volume(seed), seed }
        } else {
            let seed = hash::of_bytes(info.mount_source.unwrap_or_default().as_bytes());
            Mount { volume: Volume::SHARED, seed }
        };
        (info.mnt_id as u64, mount)
    };
    Ok(mounts.map_err(io::Error::other)?.into_iter().map(describe).collect())
}

/// Every volume that this process sees, in order.
pub fn volumes() -> io::Result<Vec<Volume>> {
    let mut volumes = Vec::from_iter(read_mounts()?.values().map(|mount| mount.volume));
    volumes.push(Volume::SHARED);
    volumes.sort_unstable();
    volumes.dedup();
    Ok(volumes)
}

fn mount(id: u64) -> io::Result<Mount> {
    let mut mounts = MOUNTS.lock().unwrap_or_else(PoisonError::into_inner);
    if !mounts.contains_key(&id) {
        mounts.extend(read_mounts()?);
    }
    // The kernel's own mounts, such as that of pipes, are in no list.
    Ok(*mounts.entry(id).or_default())
}

impl FileStatus {
    /// Of the name itself, if it is a link. `None` if there is no such name.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        Self::at(CWD, path, AtFlags::SYMLINK_NOFOLLOW)
    }

    /// With `STATX_DONT_SYNC`, a file on a server has no date: asking would flush its pages.
    pub fn at(directory: impl AsFd, path: &Path, flags: AtFlags) -> io::Result<Option<Self>> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
        let found = match rustix::fs::statx(&directory, path, flags, wanted) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            found => found?,
        };
        let kind = match FileType::from_raw_mode(found.stx_mode.into()) {
            FileType::RegularFile => FileKind::File,
            FileType::Directory => FileKind::Directory,
            FileType::Symlink => match rustix::fs::readlinkat(&directory, path, Vec::new()) {
                Err(Errno::NOENT) => return Ok(None),
                target => FileKind::Symlink(OsString::from_vec(target?.into_bytes())),
            },
            _ => FileKind::Special,
        };
        let Mount { volume, seed } = mount(found.stx_mnt_id)?;
        let seconds = found.stx_mtime.tv_sec.saturating_mul(NANOSECONDS);
        let is_dated = volume != Volume::SHARED || !flags.contains(AtFlags::STATX_DONT_SYNC);
        let modified = is_dated.then(|| seconds.saturating_add(found.stx_mtime.tv_nsec.into()));
        Ok(Some(Self {
            kind,
            inode: hash::of_words(&[seed, found.stx_ino]),
            mode: u32::from(found.stx_mode) & 0o7777,
            links: found.stx_nlink,
            stamp: Stamp { len: found.stx_size, modified },
            volume,
            mount: found.stx_mnt_id,
        }))
    }

    pub fn is_file(&self) -> bool {
        self.kind == FileKind::File
    }

    pub fn is_directory(&self) -> bool {
        self.kind == FileKind::Directory
    }
}
