//! Makes the descriptors of an image again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;

use ftcore_os::apart::{self, inode_of};
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::fs::{MemfdFlags, Mode, OFlags, SeekFrom, fcntl_getfl, fcntl_setfl};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::pipe;

use crate::Obstacle;
use crate::descriptors::{self, Descriptor, Lock, Open, borrow};

/// The flags of an open file that can be given to `open`, and would not make or empty it.
const OPENING: OFlags = OFlags::CREATE.union(OFlags::EXCL).union(OFlags::TRUNC).complement();

/// Each of an image's descriptors, under a number that is none of theirs.
pub(crate) struct Reopened<'d>(Vec<(&'d Descriptor, OwnedFd)>);

#[derive(Default)]
struct Maker {
    /// By their numbers in the image.
    made: BTreeMap<RawFd, OwnedFd>,
    /// Both ends, by the inodes in the image.
    pipes: BTreeMap<u64, [OwnedFd; 2]>,
}

impl Maker {
    fn make(&mut self, descriptor: &Descriptor, run: &Path) -> io::Result<OwnedFd> {
        let (number, flags) = (descriptor.number, OFlags::from_bits_retain(descriptor.flags));
        let at = |file: OwnedFd, offset| match rustix::fs::seek(&file, SeekFrom::Start(offset)) {
            // A device, or a descriptor for a path alone, has no place.
            Err(error) if offset > 0 => Err(error.into()),
            _ => Ok(file),
        };
        match &descriptor.open {
            _ if self.made.contains_key(&number) => self.made[&number].try_clone(),
            Open::Duplicate(earlier) => self.made[earlier].try_clone(),
            Open::Inherited(role) => match descriptors::in_role(*role) {
                Some(own) => borrow(own).try_clone_to_owned(),
                // Only the first launcher has left it, and nothing listens there any more.
                None if *role > 2 => Ok(File::open("/dev/null")?.into()),
                None => Err(io::Error::other("this process has not been given it")),
            },
            Open::Named { name, offset } => {
                let file = rustix::fs::open(name.under(run), flags & OPENING, Mode::empty())?;
                // A script that has opened it goes on where the program leaves off.
                let is_given = inode_of(number) == inode_of(file.as_raw_fd())
                    && fcntl_getfl(borrow(number)) == fcntl_getfl(&file);
                at(if is_given { borrow(number).try_clone_to_owned()? } else { file }, *offset)
            }
            Open::Unnamed { contents, offset } => {
                let mut file =
                    File::from(rustix::fs::memfd_create("unnamed", MemfdFlags::empty())?);
                file.write_all(contents)?;
                let (path, access) =
                    (format!("/proc/self/fd/{}", file.as_raw_fd()), flags & OFlags::RWMODE);
                at(rustix::fs::open(path, access, Mode::empty())?, *offset)
            }
            Open::Pipe { inode, capacity, unread } => {
                if !self.pipes.contains_key(inode) {
                    self.pipes.insert(*inode, pipe::pipe()?.into());
                }
                let [reader, writer] = &self.pipes[inode];
                pipe::fcntl_setpipe_size(writer, *capacity)?;
                if rustix::io::ioctl_fionread(reader)? == 0 {
                    File::from(writer.try_clone()?).write_all(unread)?;
                }
                (if flags & OFlags::RWMODE == OFlags::WRONLY { writer } else { reader }).try_clone()
            }
            // It stands for a socket on which nothing ever happens.
            Open::Socket { peer: None, .. } => Ok(eventfd(0, EventfdFlags::empty())?),
            Open::Socket { kind, peer: Some(peer) } => {
                let (kind, flags) = (SocketType::from_raw(*kind), SocketFlags::empty());
                let (own, other) = net::socketpair(AddressFamily::UNIX, kind, flags, None)?;
                self.made.insert(*peer, other);
                Ok(own)
            }
            Open::Event { count, is_semaphore } => {
                let kind =
                    if *is_semaphore { EventfdFlags::SEMAPHORE } else { EventfdFlags::empty() };
                let mut event = File::from(eventfd(0, kind)?);
                event.write_all(&count.to_ne_bytes()).map(|()| event.into())
            }
            Open::Timer { clock, left, period } => {
                use rustix::time::{self, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
                let is_date = *clock == libc::CLOCK_REALTIME;
                let clock =
                    if is_date { TimerfdClockId::Realtime } else { TimerfdClockId::Monotonic };
                let timer = time::timerfd_create(clock, TimerfdFlags::empty())?;
                let [it_value, it_interval] =
                    [left, period].map(|&it| it.try_into().unwrap_or_default());
                let setting = time::Itimerspec { it_value, it_interval };
                Ok(time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &setting)
                    .map(|_| timer)?)
            }
            Open::Epoll(_) => Ok(epoll::create(epoll::CreateFlags::empty())?),
        }
    }
}

fn refusal(descriptor: &Descriptor, run: &Path, error: impl std::fmt::Display) -> Obstacle {
    match &descriptor.open {
        Open::Named { name, .. } => {
            format!("{} cannot be opened again: {error}", name.under(run).display())
        }
        _ => format!("descriptor {} cannot be made again: {error}", descriptor.number),
    }
}

fn take_lock(number: RawFd, Lock { kind, is_exclusive, start, len }: &Lock) -> io::Result<()> {
    // SAFETY: a lock is plain data.
    let outcome = unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        lock.l_type = if *is_exclusive { libc::F_WRLCK } else { libc::F_RDLCK } as _;
        (lock.l_start, lock.l_len) = (*start, *len);
        match &**kind {
            "FLOCK" if *is_exclusive => libc::flock(number, libc::LOCK_EX | libc::LOCK_NB),
            "FLOCK" => libc::flock(number, libc::LOCK_SH | libc::LOCK_NB),
            "POSIX" => libc::fcntl(number, libc::F_SETLK, &lock),
            _ => libc::fcntl(number, libc::F_OFD_SETLK, &lock),
        }
    };
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl<'d> Reopened<'d> {
    pub fn new(all: &'d [Descriptor], run: &Path) -> Result<Self, Obstacle> {
        if let Some(taken) = all.iter().find(|it| apart::is_own(it.number)) {
            return Err(refusal(taken, run, "ftcore has its number in this process"));
        }
        let (mut maker, above) = (Maker::default(), all.last().map_or(0, |last| last.number + 1));
        let mut reopened = Vec::new();
        for descriptor in all {
            let made = maker.make(descriptor, run).and_then(|file| {
                let flags = OFlags::from_bits_retain(descriptor.flags);
                let keeps_flags = matches!(descriptor.open, Open::Inherited(_));
                (!keeps_flags && !flags.contains(OFlags::PATH))
                    .then(|| fcntl_setfl(&file, flags))
                    .transpose()?;
                reopened.push((descriptor, fcntl_dupfd_cloexec(&file, above)?));
                Ok(file)
            });
            maker.made.insert(descriptor.number, made.map_err(|it| refusal(descriptor, run, it))?);
        }
        Ok(Self(reopened))
    }

    /// Closes this process's own, and gives each its number. No other thread runs.
    pub fn install(self, run: &Path) -> Result<(), Obstacle> {
        let is_new = |number: &RawFd| self.0.iter().any(|(_, file)| file.as_raw_fd() == *number);
        for number in descriptors::programs().into_iter().filter(|number| !is_new(number)) {
            // SAFETY: what owns it is about to be replaced.
            unsafe { libc::close(number) };
        }
        let mut all = Vec::new();
        for (descriptor, file) in self.0 {
            let flag = if descriptor.closes_on_exec { libc::O_CLOEXEC } else { 0 };
            // SAFETY: the number is free.
            if unsafe { libc::dup3(file.as_raw_fd(), descriptor.number, flag) } < 0 {
                return Err(refusal(descriptor, run, io::Error::last_os_error()));
            }
            all.push(descriptor);
        }
        // Closing any descriptor of a file would drop the process's locks on it, so they come last.
        for descriptor in all {
            let locked =
                descriptor.locks.iter().try_for_each(|it| take_lock(descriptor.number, it));
            locked
                .map_err(|error| refusal(descriptor, run, format!("its lock is taken: {error}")))?;
            let Open::Epoll(watched) = &descriptor.open else { continue };
            for &(other, events, data) in watched {
                let (data, events) =
                    (epoll::EventData::new_u64(data), epoll::EventFlags::from_bits_retain(events));
                epoll::add(borrow(descriptor.number), borrow(other), data, events)
                    .map_err(|error| refusal(descriptor, run, error))?;
            }
        }
        Ok(())
    }
}
