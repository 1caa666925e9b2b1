//! Every system call that opens, writes, looks at or renames a file, or shares memory.

use std::ffi::c_long;

use ftcore_files::record::SystemV;
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};

/// The newest call that this table was written against. A later one fails as on an older kernel.
pub const NEWEST: u32 = 469;

const FICLONE: u32 = libc::FICLONE as u32;
const FICLONERANGE: u32 = libc::FICLONERANGE as u32;

pub type SyscallArguments = [u64; 6];

/// A path in the caller's memory. If that is empty or null, the call may be about `directory` itself.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub directory: i32,
    pub address: u64,
    /// Whether a link at its end is followed.
    pub follows: bool,
}

/// How many bytes a call writes.
#[derive(Clone, Copy)]
pub enum Length {
    Bytes(u64),
    /// The address and the count of its `iovec`s.
    Vectors(u64, u64),
    /// At most so many, from this descriptor.
    From(i32, u64),
}

/// Where it writes them.
#[derive(Clone, Copy)]
pub enum Offset {
    Current,
    At(u64),
    /// At the offset with this address.
    Stored(u64),
    End,
}

/// What a call that looks at a name gives back, with the address and the size of its buffer.
#[derive(Clone, Copy)]
pub enum Question {
    Stat(u64),
    Statx { buffer: u64, mask: u32 },
    FileSystem(u64),
    Access(i32),
    ReadLink(u64, u64),
    ChangeDirectory,
    Execute,
}

#[derive(Clone, Copy)]
pub enum Syscall {
    Open {
        path: PathArgument,
        flags: i32,
        mode: u32,
    },
    /// With the address of its `open_how`.
    OpenHow(PathArgument, u64),
    Ask(PathArgument, Question),
    /// `buffer` is `None` for the old layout of entries.
    List {
        descriptor: i32,
        buffer: Option<(u64, u64)>,
    },
    /// A directory, a pipe or a device. The mode has its type.
    Make(PathArgument, u32),
    /// With the address and the length of a socket's address.
    Bind(u64, u64),
    /// With the address of its target.
    Symlink(PathArgument, u64),
    Link(PathArgument, PathArgument),
    Rename(PathArgument, PathArgument, u32),
    Remove {
        path: PathArgument,
        is_directory: bool,
    },
    Truncate(PathArgument, u64),
    SetMode(PathArgument, u32),
    SetDate(PathArgument),
    /// Sets an owner or an extended attribute, which a run that goes back sets to the same again.
    Annotate(PathArgument),
    Write(i32, Length, Offset),
    Allocate {
        descriptor: i32,
        mode: i32,
        offset: u64,
        len: u64,
    },
    /// May put other bytes anywhere in the file.
    Replace(i32),
    Map {
        descriptor: i32,
        offset: u64,
        len: u64,
    },
    SystemV {
        object: SystemV,
        key: i32,
        flags: i32,
    },
    /// With the id of a System V segment.
    Attach(i32),
    /// From here on a path may mean another file to the caller than to the agent.
    ChangeNamespace,
    /// It may change files in a way that the agent cannot see.
    Opaque(&'static str),
    /// With the address of its envelope.
    Request(u64),
}

/// When the filter stops a call.
#[derive(Clone, Copy)]
pub enum When {
    Always,
    /// If this argument has any of these bits.
    Has(usize, u32),
    Lacks(usize, u32),
    IsAmong(usize, &'static [u32]),
}

#[derive(Clone, Copy)]
pub enum Rule {
    Watched(When, fn(SyscallArguments) -> Syscall),
    /// It fails with `ENOSYS`, so that the program uses calls which can be watched.
    Refused,
    /// It changes no name and no byte, or tells only of a file whose opening has been seen.
    Harmless,
}

fn path(address: u64) -> PathArgument {
    PathArgument { directory: AT_FDCWD, address, follows: true }
}

/// A call about the name itself.
fn name(address: u64) -> PathArgument {
    PathArgument { follows: false, ..path(address) }
}

fn path_at(directory: u64, address: u64, flags: u64) -> PathArgument {
    PathArgument {
        directory: directory as i32,
        address,
        follows: flags as i32 & AT_SYMLINK_NOFOLLOW == 0,
    }
}

fn name_at(directory: u64, address: u64) -> PathArgument {
    PathArgument { directory: directory as i32, ..name(address) }
}

fn descriptor(descriptor: u64) -> PathArgument {
    path_at(descriptor, 0, 0)
}

fn stored(address: u64) -> Offset {
    if address == 0 { Offset::Current } else { Offset::Stored(address) }
}

fn pwritev2(a: SyscallArguments) -> Syscall {
    let offset = match a[3] as i64 {
        _ if a[5] as i32 & libc::RWF_APPEND != 0 => Offset::End,
        -1 => Offset::Current,
        _ => Offset::At(a[3]),
    };
    Syscall::Write(a[0] as i32, Length::Vectors(a[1], a[2]), offset)
}

fn system_v(object: SystemV, key: u64, flags: u64) -> Syscall {
    Syscall::SystemV { object, key: key as i32, flags: flags as i32 }
}

const fn always(decode: fn(SyscallArguments) -> Syscall) -> Rule {
    Rule::Watched(When::Always, decode)
}

// `libc` lacks these names, for some processors or for all.
const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;
const SYS_SENDFILE: c_long = if cfg!(target_arch = "x86_64") { 40 } else { 71 };
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

#[rustfmt::skip]
const COMMON: &[(c_long, Rule)] = {
    use Syscall::*;
    use Question::*;
    use libc::*;
    &[
        // The filter tries them in this order.
        (SYS_write, always(|a| Write(a[0] as i32, Length::Bytes(a[2]), Offset::Current))),
        (SYS_writev, always(|a| Write(a[0] as i32, Length::Vectors(a[1], a[2]), Offset::Current))),
        (SYS_mmap, Rule::Watched(When::Has(3, MAP_SHARED as u32), |a| match a[3] as i32 & MAP_ANONYMOUS {
            0 => Map { descriptor: a[4] as i32, offset: a[5], len: a[1] },
            _ => Map { descriptor: -1, offset: 0, len: 0 },
        })),
        (SYS_ioctl, Rule::Watched(When::IsAmong(1, &[ftcore_os::agent::COMMAND, self::FICLONE, self::FICLONERANGE]), |a| {
            if a[1] as u32 == ftcore_os::agent::COMMAND { Request(a[2]) } else { Replace(a[0] as i32) }
        })),
        (SYS_pwrite64, always(|a| Write(a[0] as i32, Length::Bytes(a[2]), Offset::At(a[3])))),
        (SYS_pwritev, always(|a| Write(a[0] as i32, Length::Vectors(a[1], a[2]), Offset::At(a[3])))),
        (SYS_pwritev2, always(self::pwritev2)),
        (SYS_SENDFILE, always(|a| Write(a[0] as i32, Length::From(a[1] as i32, a[3]), Offset::Current))),
        (SYS_splice, always(|a| Write(a[2] as i32, Length::From(a[0] as i32, a[4]), stored(a[3])))),
        (SYS_copy_file_range, always(|a| Write(a[2] as i32, Length::From(a[0] as i32, a[4]), stored(a[3])))),
        (SYS_fallocate, always(|a| Allocate { descriptor: a[0] as i32, mode: a[1] as i32, offset: a[2], len: a[3] })),
        (SYS_truncate, always(|a| Truncate(path(a[0]), a[1]))),
        (SYS_ftruncate, always(|a| Truncate(descriptor(a[0]), a[1]))),

        (SYS_openat, always(|a| Open { path: path_at(a[0], a[1], 0), flags: a[2] as i32, mode: a[3] as u32 })),
        (SYS_openat2, always(|a| OpenHow(path_at(a[0], a[1], 0), a[2]))),
        // With this flag they are `fstat`.
        (SYS_newfstatat, Rule::Watched(When::Lacks(3, self::AT_EMPTY_PATH as u32), |a| Ask(path_at(a[0], a[1], a[3]), Stat(a[2])))),
        (SYS_statx, Rule::Watched(When::Lacks(2, self::AT_EMPTY_PATH as u32), |a| {
            Ask(path_at(a[0], a[1], a[2]), Statx { buffer: a[4], mask: a[3] as u32 })
        })),
        (SYS_statfs, always(|a| Ask(path(a[0]), FileSystem(a[1])))),
        (SYS_faccessat, always(|a| Ask(path_at(a[0], a[1], 0), Access(a[2] as i32)))),
        (SYS_faccessat2, always(|a| Ask(path_at(a[0], a[1], a[3]), Access(a[2] as i32)))),
        (SYS_readlinkat, always(|a| Ask(name_at(a[0], a[1]), ReadLink(a[2], a[3])))),
        (SYS_getdents64, always(|a| List { descriptor: a[0] as i32, buffer: Some((a[1], u64::from(a[2] as u32))) })),
        (SYS_chdir, always(|a| Ask(path(a[0]), ChangeDirectory))),
        (SYS_execve, always(|a| Ask(path(a[0]), Execute))),
        (SYS_execveat, always(|a| Ask(path_at(a[0], a[1], a[4]), Execute))),

        (SYS_mkdirat, always(|a| Make(name_at(a[0], a[1]), S_IFDIR | a[2] as u32 & 0o7777))),
        (SYS_mknodat, always(|a| Make(name_at(a[0], a[1]), a[2] as u32))),
        (SYS_bind, always(|a| Bind(a[1], a[2]))),
        (SYS_symlinkat, always(|a| Symlink(name_at(a[1], a[2]), a[0]))),
        (SYS_linkat, always(|a| {
            let follows = a[4] as i32 & self::AT_SYMLINK_FOLLOW != 0;
            Link(PathArgument { follows, ..name_at(a[0], a[1]) }, name_at(a[2], a[3]))
        })),
        (SYS_RENAMEAT, always(|a| Rename(name_at(a[0], a[1]), name_at(a[2], a[3]), 0))),
        (SYS_renameat2, always(|a| Rename(name_at(a[0], a[1]), name_at(a[2], a[3]), a[4] as u32))),
        (SYS_unlinkat, always(|a| Remove { path: name_at(a[0], a[1]), is_directory: a[2] as i32 & self::AT_REMOVEDIR != 0 })),
        (SYS_fchmod, always(|a| SetMode(descriptor(a[0]), a[1] as u32))),
        (SYS_fchmodat, always(|a| SetMode(path_at(a[0], a[1], 0), a[2] as u32))),
        (SYS_FCHMODAT2, always(|a| SetMode(path_at(a[0], a[1], a[3]), a[2] as u32))),
        (SYS_utimensat, always(|a| SetDate(path_at(a[0], a[1], a[3])))),
        (SYS_fchown, always(|a| Annotate(descriptor(a[0])))),
        (SYS_fchownat, always(|a| Annotate(path_at(a[0], a[1], a[4])))),
        (SYS_setxattr, always(|a| Annotate(path(a[0])))),
        (SYS_lsetxattr, always(|a| Annotate(name(a[0])))),
        (SYS_fsetxattr, always(|a| Annotate(descriptor(a[0])))),
        (SYS_SETXATTRAT, always(|a| Annotate(path_at(a[0], a[1], a[2])))),
        (SYS_removexattr, always(|a| Annotate(path(a[0])))),
        (SYS_lremovexattr, always(|a| Annotate(name(a[0])))),
        (SYS_fremovexattr, always(|a| Annotate(descriptor(a[0])))),
        (SYS_REMOVEXATTRAT, always(|a| Annotate(path_at(a[0], a[1], a[2])))),
        (SYS_FILE_SETATTR, always(|a| Annotate(path_at(a[0], a[1], a[4])))),

        (SYS_shmget, always(|a| system_v(self::SystemV::Memory, a[0], a[2]))),
        (SYS_shmat, always(|a| Attach(a[0] as i32))),
        (SYS_semget, always(|a| system_v(self::SystemV::Semaphores, a[0], a[2]))),
        (SYS_msgget, always(|a| system_v(self::SystemV::Queue, a[0], a[1]))),
        (SYS_mq_open, always(|_| Opaque("mq_open"))),
        (SYS_io_submit, always(|_| Opaque("io_submit"))),
        (SYS_open_by_handle_at, always(|_| Opaque("open_by_handle_at"))),

        (SYS_mount, always(|_| ChangeNamespace)),
        (SYS_move_mount, always(|_| ChangeNamespace)),
        (SYS_umount2, always(|_| ChangeNamespace)),
        (SYS_chroot, always(|_| ChangeNamespace)),
        (SYS_pivot_root, always(|_| ChangeNamespace)),
        (SYS_setns, always(|_| ChangeNamespace)),

        (SYS_io_uring_setup, Rule::Refused),

        (SYS_read, Rule::Harmless), (SYS_readv, Rule::Harmless), (SYS_pread64, Rule::Harmless),
        (SYS_preadv, Rule::Harmless), (SYS_preadv2, Rule::Harmless), (SYS_lseek, Rule::Harmless),
        (SYS_fstat, Rule::Harmless), (SYS_fchdir, Rule::Harmless), (SYS_getcwd, Rule::Harmless),
        (SYS_fstatfs, Rule::Harmless), (SYS_getxattr, Rule::Harmless),
        (SYS_listxattr, Rule::Harmless), (SYS_fsync, Rule::Harmless), (SYS_fdatasync, Rule::Harmless),
        (SYS_flock, Rule::Harmless), (SYS_fcntl, Rule::Harmless), (SYS_memfd_create, Rule::Harmless),
        (SYS_tee, Rule::Harmless), (SYS_vmsplice, Rule::Harmless), (SYS_inotify_add_watch, Rule::Harmless),
        // A shared mapping of a file that is open for writing counts as written, whatever its rights.
        (SYS_mprotect, Rule::Harmless), (SYS_msync, Rule::Harmless), (SYS_mremap, Rule::Harmless),
    ]
};

/// Those that newer processors lack.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const LEGACY: &[(c_long, Rule)] = {
    use Syscall::*;
    use Question::*;
    use libc::*;
    &[
        (SYS_open, always(|a| Open { path: path(a[0]), flags: a[1] as i32, mode: a[2] as u32 })),
        (SYS_creat, always(|a| Open { path: path(a[0]), flags: O_WRONLY | O_CREAT | O_TRUNC, mode: a[1] as u32 })),
        (SYS_stat, always(|a| Ask(path(a[0]), Stat(a[1])))),
        (SYS_lstat, always(|a| Ask(name(a[0]), Stat(a[1])))),
        (SYS_access, always(|a| Ask(path(a[0]), Access(a[1] as i32)))),
        (SYS_readlink, always(|a| Ask(name(a[0]), ReadLink(a[1], a[2])))),
        (SYS_getdents, always(|a| List { descriptor: a[0] as i32, buffer: None })),
        (SYS_mkdir, always(|a| Make(name(a[0]), S_IFDIR | a[1] as u32 & 0o7777))),
        (SYS_mknod, always(|a| Make(name(a[0]), a[1] as u32))),
        (SYS_symlink, always(|a| Symlink(name(a[1]), a[0]))),
        (SYS_link, always(|a| Link(name(a[0]), name(a[1])))),
        (SYS_rename, always(|a| Rename(name(a[0]), name(a[1]), 0))),
        (SYS_unlink, always(|a| Remove { path: name(a[0]), is_directory: false })),
        (SYS_rmdir, always(|a| Remove { path: name(a[0]), is_directory: true })),
        (SYS_chmod, always(|a| SetMode(path(a[0]), a[1] as u32))),
        (SYS_utime, always(|a| SetDate(path(a[0])))),
        (SYS_utimes, always(|a| SetDate(path(a[0])))),
        (SYS_futimesat, always(|a| SetDate(path_at(a[0], a[1], 0)))),
        (SYS_chown, always(|a| Annotate(path(a[0])))),
        (SYS_lchown, always(|a| Annotate(name(a[0])))),
    ]
};
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[(c_long, Rule)] = &[];

pub fn table() -> impl Iterator<Item = (u32, Rule)> {
    COMMON.iter().chain(LEGACY).map(|&(number, rule)| (number as u32, rule))
}

pub fn decode(number: u32, arguments: SyscallArguments) -> Syscall {
    match table().find(|&(known, _)| known == number) {
        Some((_, Rule::Watched(_, decode))) => decode(arguments),
        _ => Syscall::Opaque("a system call that ftrma does not know"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_call_has_two_rules() {
        let mut numbers = Vec::from_iter(table().map(|(number, _)| number));
        numbers.sort_unstable();
        assert!(
            numbers.is_sorted_by(|a, b| a < b) && numbers.last() <= Some(&NEWEST),
            "{numbers:?}"
        );
    }
}
