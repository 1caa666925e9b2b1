//! The files that the program has open at a mark, and its place in each.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

use ftcore::messaging::Endpoint;
use ftcore::messaging::files::{Access, Stamp};
use ftcore_os::connection::STDIN_FILE_VARIABLE;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::descriptor_hooks::{Interest, set_interest};
use super::repair::stamp_of;
use super::stdin;
use super::watch::Watch;
use crate::buffers::{Buffers, Holders};

const STDIN: &str = "standard input";
/// Such files have another name in each run, or none.
pub(super) const TEMPORARY: &str = "a temporary file";

/// A device and a number.
pub(super) type Inode = (u64, u64);
/// The path that a file was opened by, and which of that path's descriptors this is.
pub(super) type Key = (String, usize);

/// A file that the program has opened.
#[derive(Default)]
pub(super) struct Opened {
    pub name: String,
    /// Where it was when the step began.
    pub path: String,
    pub is_stand_in: bool,
    /// False for one that is only read so far, though it may be open for writing too.
    pub is_written: bool,
    pub is_mapped: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedStream {
    key: Key,
    /// `None` if it is no longer to be found by a name.
    path: Option<String>,
    position: u64,
}

struct Stream {
    key: Key,
    file: ManuallyDrop<File>,
    inode: Inode,
    stamp: Stamp,
    path: Option<String>,
    flags: OFlags,
}

impl Stream {
    fn is_writable(&self) -> bool {
        self.flags & OFlags::RWMODE != OFlags::RDONLY
    }

    /// Whether one is a duplicate of the other.
    fn shares_offset_with(&self, other: &Self) -> bool {
        let (mut own, mut others) = (&*self.file, &*other.file);
        let mut follows = || {
            let before = others.stream_position()?;
            own.seek(SeekFrom::Current(1))?;
            let after = others.stream_position()?;
            own.seek(SeekFrom::Current(-1)).map(|_| before != after)
        };
        self.inode == other.inode && follows().unwrap_or(false)
    }
}

/// Part of a file that is mapped, and shared with it.
struct Mapping {
    inode: u64,
    start: usize,
    len: usize,
    offset: i64,
    rights: c_int,
}

/// A descriptor of the program's. One that is not open only gives errors.
fn borrow(descriptor: c_int) -> ManuallyDrop<File> {
    // SAFETY: the file is never closed.
    ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) })
}

fn inode_of(file: &fs::Metadata) -> Inode {
    (file.dev(), file.ino())
}

fn mappings() -> Vec<Mapping> {
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let &[range, rights, offset, _, inode, ..] = &fields[..] else { return None };
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let (start, end) = range.split_once('-').filter(|_| rights.ends_with('s'))?;
        let write = if rights.contains('w') { libc::PROT_WRITE } else { 0 };
        let (start, offset, rights) = (hex(start)?, hex(offset)? as i64, libc::PROT_READ | write);
        Some(Mapping { inode: inode.parse().ok()?, start, len: hex(end)? - start, offset, rights })
    };
    fs::read_to_string("/proc/self/maps").unwrap_or_default().lines().filter_map(parse).collect()
}

fn open_real(path: &str, flags: OFlags) -> io::Result<File> {
    let create = if flags.contains(OFlags::APPEND) { OFlags::CREATE } else { OFlags::empty() };
    let flags = flags & (OFlags::RWMODE | OFlags::APPEND) | create | OFlags::CLOEXEC;
    let opened = rustix::fs::open(path, flags, Mode::from(0o666));
    opened.map(File::from).map_err(|error| io::Error::other(format!("cannot open {path}: {error}")))
}

fn checked(code: c_int) -> io::Result<()> {
    if code < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Watch {
    /// The program has opened this file, or a stand-in for it.
    pub(super) fn note_opened(&mut self, descriptor: c_int, opened: Opened) {
        let file = borrow(descriptor);
        let Ok(now) = file.metadata() else { return };
        let flags = rustix::fs::fcntl_getfl(&*file).unwrap_or(OFlags::RDONLY);
        let is_writable = flags & OFlags::RWMODE != OFlags::RDONLY;
        set_interest(descriptor, if is_writable { Interest::Writes } else { Interest::None });
        let known = self.opened.entry(inode_of(&now)).or_default();
        // The inode may have been another file's.
        let old = Some(std::mem::replace(known, opened)).filter(|old| old.path == known.path);
        known.is_written |= old.as_ref().is_some_and(|old| old.is_written);
        known.is_mapped |= old.is_some_and(|old| old.is_mapped);
    }

    /// The file may be about to change from this offset on, or from the descriptor's own.
    pub(super) fn note_change(&mut self, endpoint: Option<&Endpoint>, fd: c_int, at: Option<u64>) {
        let file = borrow(fd);
        let now = file.metadata().ok().filter(|now| now.nlink() > 0);
        let opened = now.as_ref().and_then(|now| self.opened.get_mut(&inode_of(now)));
        let Some((opened, now)) = opened.zip(now) else {
            return set_interest(fd, Interest::None);
        };
        opened.is_written = true;
        let (path, is_real) = (opened.path.clone(), !opened.is_stand_in);
        let old_end = self.writes.get(&path).copied().unwrap_or(Some(now.len()));
        if let Some(old_end) = old_end.filter(|_| is_real) {
            let appends =
                || rustix::fs::fcntl_getfl(&*file).is_ok_and(|f| f.contains(OFlags::APPEND));
            let at = at.or_else(|| (!appends()).then(|| (&*file).stream_position().unwrap_or(0)));
            let is_in_place = at.is_some_and(|at| at < old_end);
            self.note_write(
                endpoint,
                &path,
                if is_in_place { Access::Update } else { Access::Append },
            );
        }
        if at.is_none() {
            set_interest(fd, Interest::Seeks);
        }
    }

    pub(super) fn note_mapping(&mut self, endpoint: Option<&Endpoint>, descriptor: c_int) {
        let inode = borrow(descriptor).metadata().ok().map(|now| inode_of(&now));
        if let Some(opened) = inode.and_then(|inode| self.opened.get_mut(&inode)) {
            opened.is_mapped = true;
            self.note_change(endpoint, descriptor, Some(0));
        }
    }

    /// Lets a marked program's place in standard input be saved, if it can be.
    pub(super) fn adopt_stdin(&mut self, endpoint: &Endpoint) -> io::Result<()> {
        let patience = self.outlet.as_ref().map(|outlet| outlet.plan().settings.patience);
        let is_file = borrow(0).metadata().is_ok_and(|stdin| stdin.is_file());
        let is_root = endpoint.rank().index() == 0;
        let may_spool = is_root && std::env::var_os(STDIN_FILE_VARIABLE).is_some();
        if is_file || may_spool && stdin::spool(&self.scratch, patience.unwrap_or_default())? {
            self.note_opened(0, Opened { name: STDIN.into(), ..Opened::default() });
        } else if is_root {
            self.follows_stdin = true;
            stdin::follow();
        }
        Ok(())
    }

    /// Duplicates of descriptors are among them.
    fn streams(&self) -> Vec<Stream> {
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let mut descriptors: Vec<c_int> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        descriptors.sort_unstable();
        let mut counts = BTreeMap::<&str, usize>::new();
        let stream = |descriptor| {
            let file = borrow(descriptor);
            let now = file.metadata().ok()?;
            let name = &*self.opened.get(&inode_of(&now))?.name;
            let count = counts.entry(name).and_modify(|count| *count += 1).or_default();
            let link = fs::read_link(format!("/proc/self/fd/{descriptor}")).ok();
            let path = link.and_then(|link| link.into_os_string().into_string().ok());
            Some(Stream {
                key: (name.into(), *count),
                inode: inode_of(&now),
                stamp: stamp_of(&now),
                path: path.filter(|_| now.nlink() > 0),
                flags: rustix::fs::fcntl_getfl(&*file).ok()?,
                file,
            })
        };
        descriptors.into_iter().filter_map(stream).collect()
    }

    /// The program's buffers have been flushed. Also says why a restore would go wrong, if it would.
    pub(super) fn save_streams(&self) -> (Vec<SavedStream>, Option<String>) {
        let (mut saved, mut obstacle) = (Vec::new(), None);
        if self.first_stdin.is_some_and(|first| first != stdin::progress()) {
            obstacle = Some("the loop reads standard input, which is no file".to_owned());
        }
        let streams = self.streams();
        let mut buffers = Buffers::default();
        let is_open = |key: &Key| streams.iter().any(|stream| stream.key == *key);
        let has_closed_one = !self.first_writers.iter().all(is_open);
        for stream in streams {
            let (holders, name) = (buffers.of(stream.file.as_raw_fd()), &stream.key.0);
            let offset = (&*stream.file).stream_position().unwrap_or(0);
            let position = holders.tell().unwrap_or(offset);
            let is_temporary = stream.path.is_none() || name == TEMPORARY;
            let has_changed =
                self.first_stamps.get(&stream.key).is_some_and(|&s| s != stream.stamp);
            if holders.are_hidden && (stream.is_writable() || offset > 0) {
                obstacle = Some(format!(
                    "the program has {name} open, with a buffer that is out of reach"
                ));
            } else if is_temporary && stream.is_writable() && has_changed {
                obstacle =
                    Some(format!("the loop writes to {name}, which a restore would not find"));
            } else if !self.is_setup && !self.first_stamps.contains_key(&stream.key) {
                // A log that is opened on first use comes back, unless it has replaced another file.
                let comes_back = stream.flags.contains(OFlags::APPEND) && !has_closed_one;
                if !comes_back && (stream.is_writable() || position > 0) {
                    obstacle = Some(format!("the loop has opened {name}, and keeps it open"));
                }
            }
            let path = stream.path.filter(|_| !is_temporary && name != STDIN);
            saved.push(SavedStream { key: stream.key, path, position });
        }
        (saved, obstacle)
    }

    /// Puts the real files behind the descriptors and mappings of stand-ins, and goes to the `saved`
    /// place in each stream.
    pub(super) fn swap_stand_ins(&mut self, saved: &[SavedStream]) -> io::Result<()> {
        let is_stand_in =
            |watch: &Self, inode| watch.opened.get(&inode).is_some_and(|it| it.is_stand_in);
        let (streams, mut buffers) = (self.streams(), Buffers::default());
        let mapped = self.opened.iter().filter(|(_, it)| it.is_stand_in && it.is_mapped);
        for (inode, path) in Vec::from_iter(mapped.map(|(inode, it)| (inode.1, it.path.clone()))) {
            for Mapping { start, len, offset, rights, .. } in
                mappings().into_iter().filter(|mapping| mapping.inode == inode)
            {
                let real = open_real(&path, OFlags::RDWR)?;
                let (flags, fd) = (libc::MAP_SHARED | libc::MAP_FIXED, real.as_raw_fd());
                // SAFETY: it takes the place of a mapping of the same size and rights.
                let start = unsafe { libc::mmap(start as _, len, rights, flags, fd, offset) };
                checked(-c_int::from(start == libc::MAP_FAILED))?;
                let (name, path) = (path.clone(), path.clone());
                self.note_opened(fd, Opened { name, path, is_mapped: true, ..Opened::default() });
            }
        }
        let original_of = |(index, stream): (usize, &Stream)| {
            let mut earlier = streams[..index].iter().filter(|it| is_stand_in(self, it.inode));
            earlier.find(|earlier| earlier.shares_offset_with(stream))
        };
        let originals = Vec::from_iter(streams.iter().enumerate().map(original_of));
        for (stream, original) in streams.iter().zip(originals) {
            let saved = saved.iter().find(|saved| saved.key == stream.key);
            let (descriptor, name) = (stream.file.as_raw_fd(), &stream.key.0);
            let holders: Holders = buffers.of(descriptor);
            // One that the loop has closed may have been removed too.
            let path = saved.map_or(Some(name).filter(|name| fs::metadata(name).is_ok()), |it| {
                it.path.as_ref()
            });
            if let Some(path) = path.filter(|_| is_stand_in(self, stream.inode)) {
                let reopen = || {
                    let mut real = open_real(path, stream.flags)?;
                    // A runtime may count on the offset that it has left.
                    real.seek(SeekFrom::Start((&*stream.file).stream_position()?)).map(|_| real)
                };
                let real = original.map_or_else(reopen, |original| original.file.try_clone())?;
                let is_private = rustix::io::fcntl_getfd(&*stream.file)?.bits() != 0;
                let flags = if is_private { libc::O_CLOEXEC } else { 0 };
                // SAFETY: both descriptors are open, and the program's stays so.
                checked(unsafe { libc::dup3(real.as_raw_fd(), descriptor, flags) })?;
                let is_written = self.opened[&stream.inode].is_written;
                let (name, path) = (name.clone(), path.clone());
                self.note_opened(
                    descriptor,
                    Opened { name, path, is_written, ..Opened::default() },
                );
            }
            if let Some(saved) = saved {
                let failed = |error| io::Error::other(format!("cannot seek in {name}: {error}"));
                holders.seek(&stream.file, saved.position).map_err(failed)?;
            }
        }
        self.stand_ins.clear();
        Ok(())
    }

    /// Notes the files that may change in the step that begins, with no call that could be seen.
    pub(super) fn note_streams(&mut self, endpoint: &Endpoint, is_first: bool) {
        let streams = self.streams();
        let has_mappings = self.opened.values().any(|opened| opened.is_mapped);
        let mappings = if has_mappings { mappings() } else { Vec::new() };
        self.opened.retain(|inode, opened| {
            opened.is_mapped &= mappings.iter().any(|mapping| mapping.inode == inode.1);
            opened.is_mapped || streams.iter().any(|stream| stream.inode == *inode)
        });
        if is_first {
            self.first_stamps = streams.iter().map(|it| (it.key.clone(), it.stamp)).collect();
            let writers = streams.iter().filter(|stream| stream.is_writable());
            self.first_writers = writers.map(|stream| stream.key.clone()).collect();
            self.first_stdin = self.follows_stdin.then(stdin::progress);
        }
        let mut buffers = Buffers::default();
        for stream in streams.into_iter().filter(Stream::is_writable) {
            let descriptor = stream.file.as_raw_fd();
            let Some((opened, path)) = self.opened.get_mut(&stream.inode).zip(stream.path) else {
                continue;
            };
            opened.path = path;
            if buffers.is_written_by_c(descriptor) {
                self.note_change(Some(endpoint), descriptor, None);
            } else if opened.is_written {
                self.note_change(Some(endpoint), descriptor, Some(u64::MAX));
            }
            set_interest(descriptor, Interest::Writes);
        }
        let mapped = self.opened.values().filter(|opened| opened.is_mapped && !opened.is_stand_in);
        for path in Vec::from_iter(mapped.map(|opened| opened.path.clone())) {
            self.note_write(Some(endpoint), &path, Access::Update);
        }
    }
}
