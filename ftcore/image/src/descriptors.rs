//! What an image has of the program's descriptors.

use std::ffi::{OsStr, c_int};
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use ftcore_os::agent::is_mpi_segment;
use ftcore_os::apart::{self, Inode, inode_of};
use ftcore_os::{locked, pid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags, SeekFrom};
use rustix::io::FdFlags;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags};
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::Obstacle;
use crate::files::{Name, removed};

/// The role of the pipe that takes the place of standard output. The others are the numbers of descriptors.
pub const CONSOLE: RawFd = -1;
/// A file that has no name is held twice in memory while an image is taken.
const LONGEST_UNNAMED: u64 = 256 << 20;
/// The descriptors that ftcore may need in a process.
const OWN: RawFd = 32;
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

/// What the process was given, and so what another has in the same role.
#[unsafe(link_section = "ftcore_apart")]
static ROLES: Mutex<Vec<(RawFd, Inode, OFlags)>> = Mutex::new(Vec::new());

/// Where a process runs.
#[derive(Default)]
pub struct Surroundings {
    pub run: PathBuf,
    /// Where its MPI of one process keeps files.
    pub mpi_files: Option<PathBuf>,
    /// The descriptors that this MPI has opened as it started.
    pub of_mpi: Vec<RawFd>,
    /// Memory that it shares with other ranks. Its image has only the pages that are asked for, and a
    /// restored process has them to itself.
    pub shared: Vec<Range<usize>>,
}

impl Surroundings {
    pub(crate) fn is_mpis(&self, path: &Path) -> bool {
        is_mpi_segment(path) || self.mpi_files.as_ref().is_some_and(|it| path.starts_with(it))
    }
}

pub(crate) fn borrow(number: RawFd) -> BorrowedFd<'static> {
    // SAFETY: one that is not open only gives errors.
    unsafe { BorrowedFd::borrow_raw(number) }
}

fn access_of(number: RawFd) -> Option<(Inode, OFlags)> {
    Some((inode_of(number)?, rustix::fs::fcntl_getfl(borrow(number)).ok()? & OFlags::RWMODE))
}

/// For the start of the process, once new memory is set apart if it is going to be.
pub fn note_inherited() {
    programs().into_iter().for_each(|number| note_role(number, number));
}

pub fn note_role(role: RawFd, number: RawFd) {
    locked(&ROLES).extend(access_of(number).map(|(inode, access)| (role, inode, access)));
}

fn has_role(number: RawFd, role: RawFd) -> bool {
    let own = access_of(number).map(|(inode, access)| (role, inode, access));
    own.is_some_and(|own| locked(&ROLES).contains(&own))
}

/// Its own number if it has that role, as 1 and 2 do that lead to one terminal.
fn role_of(number: RawFd) -> Option<RawFd> {
    let all = Vec::from_iter(locked(&ROLES).iter().map(|&(role, ..)| role));
    [number].into_iter().chain(all).find(|&role| has_role(number, role))
}

/// Whether the process has had it from its start.
pub fn is_inherited(number: RawFd) -> bool {
    role_of(number).is_some()
}

pub(crate) fn in_role(role: RawFd) -> Option<RawFd> {
    [role.max(0)].into_iter().chain(programs()).find(|&number| has_role(number, role))
}

/// The descriptors that are not set apart.
pub fn programs() -> Vec<RawFd> {
    let mut all = pid::descriptors_of(pid::own());
    // The listing's own has been closed.
    all.retain(|&number| inode_of(number).is_some() && !apart::is_own(number));
    all
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Descriptor {
    pub number: RawFd,
    pub closes_on_exec: bool,
    pub flags: u32,
    pub open: Open,
    pub locks: Vec<Lock>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Open {
    /// It shares its place with an earlier one.
    Duplicate(RawFd),
    Inherited(RawFd),
    Named {
        name: Name,
        offset: u64,
    },
    Unnamed {
        contents: Vec<u8>,
        offset: u64,
    },
    /// An end of a pipe that no other process writes to. Only one that reads has its bytes.
    Pipe {
        inode: u64,
        capacity: usize,
        unread: Vec<u8>,
    },
    /// Without a peer it is one of MPI's, which nothing connects to.
    Socket {
        kind: u32,
        peer: Option<RawFd>,
    },
    Event {
        count: u64,
        is_semaphore: bool,
    },
    Timer {
        clock: c_int,
        left: Duration,
        period: Duration,
    },
    /// Each descriptor that it watches, with the events and the data.
    Epoll(Vec<(RawFd, u32, u64)>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Lock {
    /// `FLOCK`, `POSIX` or `OFDLCK`.
    pub kind: String,
    pub is_exclusive: bool,
    pub start: i64,
    /// 0 for one that reaches to the end.
    pub len: i64,
}

/// What `/proc` says of a descriptor.
struct Info(String);

impl Info {
    fn lines<'i>(&'i self, name: &'i str) -> impl Iterator<Item = Vec<&'i str>> {
        let values =
            self.0.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(':'));
        values.map(|it| it.split_whitespace().collect())
    }

    fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.lines(name).next()?.first()?, radix).ok()
    }

    fn locks(&self) -> Option<Vec<Lock>> {
        let lock = |words: Vec<&str>| {
            let [_, kind @ ("FLOCK" | "POSIX" | "OFDLCK"), _, mode, _, _, start, last] = words[..]
            else {
                return None;
            };
            let start = start.parse().ok()?;
            let len = last.parse::<i64>().map_or(0, |last| last + 1 - start);
            Some(Lock { kind: kind.into(), is_exclusive: mode == "WRITE", start, len })
        };
        self.lines("lock").map(lock).collect()
    }

    fn watched(&self) -> Option<Vec<(RawFd, u32, u64)>> {
        let entry = |words: Vec<&str>| {
            let hex = |index: usize| u64::from_str_radix(words.get(index)?, 16).ok();
            Some((words.first()?.parse().ok()?, hex(2)? as u32, hex(4)?))
        };
        self.lines("tfd").map(entry).collect()
    }
}

/// Whether two share their place and their flags. It changes one of those for a moment.
fn are_duplicates(one: RawFd, other: RawFd) -> io::Result<bool> {
    use rustix::fs::{fcntl_getfl, fcntl_setfl};
    let flags = fcntl_getfl(borrow(one))?;
    if flags.contains(OFlags::PATH) || flags != fcntl_getfl(borrow(other))? {
        return Ok(false);
    }
    fcntl_setfl(borrow(one), flags ^ OFlags::NONBLOCK)?;
    let has_followed = fcntl_getfl(borrow(other)) != Ok(flags);
    Ok(fcntl_setfl(borrow(one), flags).map(|()| has_followed)?)
}

fn has_hung_up(number: RawFd) -> bool {
    let mut one = [PollFd::from_borrowed_fd(borrow(number), PollFlags::empty())];
    poll(&mut one, Some(&Timespec::default())) == Ok(1)
}

/// Leaves them in the pipe.
fn unread_in(number: RawFd, capacity: usize) -> io::Result<Vec<u8>> {
    let (len, mut bytes) = (rustix::io::ioctl_fionread(borrow(number))? as usize, Vec::new());
    if len > 0 {
        let (copy, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
        pipe::fcntl_setpipe_size(&writer, capacity)?;
        pipe::tee(borrow(number), &writer, len, SpliceFlags::NONBLOCK)?;
        drop(writer);
        File::from(copy).read_to_end(&mut bytes)?;
    }
    if bytes.len() == len { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Whether it is an empty end of a pair that this process has made.
fn is_idle_pair(number: RawFd) -> bool {
    let socket = borrow(number);
    let is_own = |peer: net::UCred| peer.pid == rustix::process::getpid();
    let is_unnamed = |name| net::SocketAddrUnix::try_from(name).is_ok_and(|it| it.is_unnamed());
    net::sockopt::socket_domain(socket) == Ok(AddressFamily::UNIX)
        && net::getsockname(socket).is_ok_and(is_unnamed)
        && net::getpeername(socket).ok().flatten().is_some_and(is_unnamed)
        && net::sockopt::socket_peercred(socket).is_ok_and(is_own)
        && rustix::io::ioctl_fionread(socket) == Ok(0)
}

/// Sends a byte, sees where it comes out, and takes it away again.
fn peer_of(number: RawFd, idle: &[RawFd]) -> io::Result<Option<RawFd>> {
    net::send(borrow(number), &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
    let has_it = |&other: &RawFd| net::recv(borrow(other), &mut [0], RecvFlags::DONTWAIT).is_ok();
    Ok(idle.iter().copied().find(has_it))
}

struct Survey<'s> {
    surroundings: &'s Surroundings,
    all: Vec<RawFd>,
    /// False while other threads run, so that nothing is changed or copied.
    is_thorough: bool,
}

impl Survey<'_> {
    /// `None` for what no image can have.
    fn open(&self, number: RawFd, path: &Path, info: &Info) -> io::Result<Option<Open>> {
        let (status, access) = (rustix::fs::fstat(borrow(number))?, access_of(number));
        let (kind, role) = (FileType::from_raw_mode(status.st_mode), role_of(number));
        let offset = rustix::fs::seek(borrow(number), SeekFrom::Current(0)).unwrap_or(0);
        let named = Open::Named { name: Name::new(path, &self.surroundings.run), offset };
        let reads = access.is_some_and(|(_, mode)| mode != OFlags::WRONLY);
        let is_device = |name: &&str| path.strip_prefix("/dev") == Ok(Path::new(name));
        let alike = self.all.iter().copied().take_while(|&it| it < number && self.is_thorough);
        for earlier in alike.filter(|&it| access_of(it) == access) {
            if (role.is_none() || kind == FileType::RegularFile) && are_duplicates(earlier, number)?
            {
                return Ok(Some(Open::Duplicate(earlier)));
            }
        }
        Ok(match (kind, role) {
            (FileType::RegularFile, _)
                if removed(path).is_some() || self.surroundings.is_mpis(path) =>
            {
                let read = || fs::read(format!("/proc/self/fd/{number}"));
                let fits = status.st_size as u64 <= LONGEST_UNNAMED;
                let contents = if self.is_thorough && fits { read()? } else { Vec::new() };
                fits.then_some(Open::Unnamed { contents, offset })
            }
            (FileType::RegularFile | FileType::Directory, _) => {
                (path.is_absolute() && removed(path).is_none()).then_some(named)
            }
            (FileType::CharacterDevice, _) if DEVICES.iter().any(is_device) => Some(named),
            // Nothing says how much of standard input has been read, so the layer has seen to it that none has.
            (FileType::Fifo, Some(role)) if !reads || role == 0 && !has_hung_up(number) => {
                Some(Open::Inherited(role))
            }
            (FileType::Fifo, _) if !path.is_absolute() => {
                let (inode, capacity) = (status.st_ino, pipe::fcntl_getpipe_size(borrow(number))?);
                let is_other_end = |&other: &RawFd| {
                    access_of(other).zip(access).is_some_and(|(a, b)| a.0 == b.0 && a.1 != b.1)
                };
                let is_own = has_hung_up(number) || self.all.iter().any(is_other_end);
                let has_bytes = reads && self.is_thorough;
                let unread = if has_bytes { unread_in(number, capacity)? } else { Vec::new() };
                is_own.then_some(Open::Pipe { inode, capacity, unread })
            }
            (_, Some(role)) => Some(Open::Inherited(role)),
            (FileType::Socket, _) => self.socket(number)?,
            _ => Self::without_file(number, path.as_os_str(), info),
        })
    }

    fn socket(&self, number: RawFd) -> io::Result<Option<Open>> {
        let kind = net::sockopt::socket_type(borrow(number))?.as_raw();
        let is_paired = is_idle_pair(number) && !has_hung_up(number);
        let idle = Vec::from_iter(self.all.iter().copied().filter(|&it| is_idle_pair(it)));
        let peer = if is_paired && self.is_thorough { peer_of(number, &idle)? } else { None };
        let is_known = peer.is_some() || is_paired && !self.is_thorough;
        Ok((is_known || self.surroundings.of_mpi.contains(&number))
            .then_some(Open::Socket { kind, peer }))
    }

    fn without_file(number: RawFd, kind: &OsStr, info: &Info) -> Option<Open> {
        match kind.as_bytes() {
            b"anon_inode:[eventfd]" => Some(Open::Event {
                count: info.number("eventfd-count", 16)?,
                is_semaphore: info.number("eventfd-semaphore", 10) == Some(1),
            }),
            b"anon_inode:[timerfd]" => {
                let timer = rustix::time::timerfd_gettime(borrow(number)).ok()?;
                let [left, period] = [timer.it_value, timer.it_interval].map(Duration::try_from);
                // One that has fired and has not been read fires again at once.
                let left = if info.number("ticks", 10)? > 0 {
                    Duration::from_nanos(1)
                } else {
                    left.ok()?
                };
                Some(Open::Timer {
                    clock: info.number("clockid", 10)? as c_int,
                    left,
                    period: period.ok()?,
                })
            }
            b"anon_inode:[eventpoll]" => info.watched().map(Open::Epoll),
            _ => None,
        }
    }

    fn describe(&self, number: RawFd) -> io::Result<Result<Descriptor, Obstacle>> {
        let path = fs::read_link(format!("/proc/self/fd/{number}"))?;
        let info = Info(fs::read_to_string(format!("/proc/self/fdinfo/{number}"))?);
        let Some((open, locks)) = self.open(number, &path, &info)?.zip(info.locks()) else {
            let what = match path.as_os_str().as_bytes() {
                [b's', b'o', ..] => "a socket".into(),
                [b'p', b'i', ..] => "a pipe from another process".into(),
                _ => path.display().to_string(),
            };
            return Ok(Err(format!("the program has {what} open")));
        };
        let closes_on_exec = rustix::io::fcntl_getfd(borrow(number))?.contains(FdFlags::CLOEXEC);
        let flags = rustix::fs::fcntl_getfl(borrow(number))?.bits();
        Ok(Ok(Descriptor { number, closes_on_exec, flags, open, locks }))
    }
}

/// Unless it `is_thorough`, it only looks for obstacles, and other threads may run.
pub(crate) fn describe(
    surroundings: &Surroundings,
    is_thorough: bool,
) -> Result<Vec<Descriptor>, Obstacle> {
    let survey = Survey { surroundings, all: programs(), is_thorough };
    // A restore needs each twice for a moment, beside the new process's own.
    let most = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let (first, is_ours) = (apart::first_descriptor(), |it: &RawFd| (0..OWN).contains(it));
    if survey.all.iter().any(|it| is_ours(&(it - first)))
        || 2 * (survey.all.len() as u64 + OWN as u64) > most
    {
        return Err(format!("the program has {} descriptors open", survey.all.len()));
    }
    let describe = |&number: &RawFd| match survey.describe(number) {
        Ok(outcome) => Some(outcome),
        // Another thread has closed it.
        Err(_) if !is_thorough => None,
        Err(error) => Some(Err(format!("descriptor {number} cannot be saved: {error}"))),
    };
    survey.all.iter().filter_map(describe).collect()
}
