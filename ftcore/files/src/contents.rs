//! Saved bytes, and a file's earlier contents made of them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use ftcore_proto::hash;
use rustix::fs::{AtFlags, CWD, SeekFrom, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::places::{Name, Places};
use crate::status::{NANOSECONDS, Stamp};

/// The most bytes that have one hash, and so the most that are in memory at once.
pub const LONGEST_EXTENT: u64 = 8 << 20;
/// A log is known by a hash of this much of its end.
const TAIL: u64 = 4096;
/// An input is known by its hash if it is no longer than this, and otherwise by its date.
pub const LONGEST_HASHED: u64 = 1 << 20;

/// Part of a file as it was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extent {
    pub range: Range<u64>,
    /// `None` for a hole.
    pub copy: Option<SavedCopy>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedCopy {
    pub file: Name,
    pub offset: u64,
    pub hash: u64,
}

/// A file as it was: the bytes that it has now, but for these extents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    pub stamp: Stamp,
    pub mode: u32,
    /// Where they overlap, the first holds.
    pub extents: Vec<Extent>,
}

pub fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}

/// A hash of the bytes just before `len`.
pub fn hash_of_tail(file: &File, len: u64) -> io::Result<u64> {
    read_range(file, len.saturating_sub(TAIL)..len).map(|bytes| hash::of_bytes(&bytes))
}

pub fn hash_of_input(path: &Path) -> io::Result<u64> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LONGEST_HASHED + 1).read_to_end(&mut bytes)?;
    Ok(hash::of_bytes(&bytes))
}

/// Cuts a range into pieces of at most [`LONGEST_EXTENT`].
fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    range.step_by(LONGEST_EXTENT as usize).map(move |at| at..end.min(at + LONGEST_EXTENT))
}

/// The parts of a range that are no holes, each of at most [`LONGEST_EXTENT`].
pub fn data_in(file: &File, mut range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let mut parts = Vec::new();
    while !range.is_empty() {
        let start = match rustix::fs::seek(file, SeekFrom::Data(range.start)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        range.start = rustix::fs::seek(file, SeekFrom::Hole(start))?;
        parts.extend(pieces(start..range.start.min(range.end)));
    }
    Ok(parts)
}

/// Copies a range to the start of `to`, and keeps its holes.
pub(crate) fn copy_range(from: &File, range: Range<u64>, to: &File) -> io::Result<()> {
    for part in data_in(from, range.clone())? {
        to.write_all_at(&read_range(from, part.clone())?, part.start - range.start)?;
    }
    to.set_len(range.end - range.start)
}

impl Extent {
    /// Fails if the copy is missing or damaged. `None` for a hole.
    pub(crate) fn read(&self, places: &Places) -> io::Result<Option<Vec<u8>>> {
        let Some(copy) = &self.copy else { return Ok(None) };
        let (path, len) = (places.path(&copy.file), self.range.end - self.range.start);
        let read = File::open(&path).and_then(|it| read_range(&it, copy.offset..copy.offset + len));
        let why = match read {
            Ok(bytes) if hash::of_bytes(&bytes) == copy.hash => return Ok(Some(bytes)),
            Ok(_) => "they do not match their hash".into(),
            Err(error) => error.to_string(),
        };
        Err(io::Error::other(format!("its old bytes in {} are damaged: {why}", path.display())))
    }
}

impl Contents {
    /// The extents that count, each with the part of it that lies within the file.
    fn clipped(&self) -> impl DoubleEndedIterator<Item = (&Extent, Range<u64>)> {
        let clip = |it: &Extent| it.range.start..it.range.end.min(self.stamp.len);
        self.extents.iter().map(move |it| (it, clip(it))).filter(|(_, range)| !range.is_empty())
    }

    /// The parts of the file that are written when it is put back.
    pub(crate) fn overwritten(&self) -> rangemap::RangeSet<u64> {
        self.clipped().map(|(_, range)| range).collect()
    }

    /// Fails unless they can be had from a file that now has this length.
    pub(crate) fn check(&self, len_now: u64, places: &Places) -> io::Result<()> {
        let missing = len_now.min(self.stamp.len)..self.stamp.len;
        if self.overwritten().gaps(&missing).next().is_some() {
            return Err(io::Error::other(format!(
                "it has {len_now} bytes, and had {} at the checkpoint",
                self.stamp.len
            )));
        }
        self.clipped().try_for_each(|(extent, _)| extent.read(places).map(drop))
    }

    /// Turns the bytes that a file has now into these.
    pub(crate) fn put_back(&self, file: &File, places: &Places) -> io::Result<()> {
        file.set_len(self.stamp.len)?;
        for (extent, range) in self.clipped().rev() {
            match extent.read(places)? {
                Some(bytes) => {
                    file.write_all_at(&bytes[..(range.end - range.start) as usize], range.start)?
                }
                None => {
                    for part in data_in(file, range)? {
                        file.write_all_at(&vec![0; (part.end - part.start) as usize], part.start)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Writes them to an empty file. `source` is where the file is now.
    pub fn copy(&self, source: &Path, to: &File, places: &Places) -> io::Result<()> {
        let source = File::open(source)?;
        let len = source.metadata()?.len();
        self.check(len, places)?;
        copy_range(&source, 0..len.min(self.stamp.len), to)?;
        self.put_back(to, places)
    }
}

pub fn set_date(path: &Path, modified: Option<i64>) -> io::Result<()> {
    let Some(time) = modified else { return Ok(()) };
    let (tv_sec, tv_nsec) = (time.div_euclid(NANOSECONDS), time.rem_euclid(NANOSECONDS));
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec, tv_nsec },
    };
    match rustix::fs::utimensat(CWD, path, &times, AtFlags::empty()) {
        // Only its owner may date a file, though others may write it.
        Err(Errno::PERM) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Makes no call if it has the mode already, since it may be another user's.
pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    if fs::metadata(path)?.permissions().mode() & 0o7777 == mode {
        return Ok(());
    }
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

/// Fails if this many bytes would take more than half of the room that is left in a directory.
pub fn check_room(directory: &Path, bytes: u64) -> io::Result<()> {
    let room = rustix::fs::statvfs(directory)?;
    if bytes > room.f_bavail.saturating_mul(room.f_frsize) / 2 {
        return Err(io::Error::other(format!("{} has no room for a copy", directory.display())));
    }
    Ok(())
}

/// Gives a file a further name, or where there can be no hard link, makes a copy with its date.
pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    match fs::hard_link(from, to) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists && from.is_file() => {
            let status = crate::status::FileStatus::of(from)?.ok_or(io::ErrorKind::NotFound)?;
            check_room(to.parent().unwrap_or(to), status.stamp.len)?;
            fs::copy(from, to)?;
            set_date(to, status.stamp.modified)
        }
        outcome => outcome,
    }
}

/// Takes it for a success that a file is not there.
pub fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
