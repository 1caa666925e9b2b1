//! A directory's entries as `getdents64` gives them.
//!
//! The agent cannot move a descriptor's position. So it lists through one of its own, which then takes
//! the place of the program's.

use std::ffi::{OsStr, OsString};
use std::fs::{DirEntry, File};
use std::io::{self, Seek, SeekFrom};
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirEntryExt;

use ftcore_files::status::{FileKind, FileStatus};
use rustix::fs::{FileType, RawDir};
use rustix::io::Errno;

/// The bytes of a `linux_dirent64` before its name.
const HEAD: usize = 19;

pub struct DirectoryEntry {
    pub name: OsString,
    inode: u64,
    kind: FileType,
    /// The position that follows it.
    next: u64,
}

impl DirectoryEntry {
    pub fn shown(name: &OsStr, status: &FileStatus) -> Self {
        let kind = match status.kind {
            FileKind::File => FileType::RegularFile,
            FileKind::Directory => FileType::Directory,
            FileKind::Symlink(_) => FileType::Symlink,
            FileKind::Special => FileType::Unknown,
        };
        Self { name: name.into(), inode: status.inode, kind, next: 0 }
    }

    pub fn real(entry: &DirEntry) -> Self {
        let kind = match entry.file_type() {
            Ok(kind) if kind.is_file() => FileType::RegularFile,
            Ok(kind) if kind.is_dir() => FileType::Directory,
            Ok(kind) if kind.is_symlink() => FileType::Symlink,
            _ => FileType::Unknown,
        };
        Self { name: entry.file_name(), inode: entry.ino(), kind, next: 0 }
    }

    fn len(&self) -> usize {
        (HEAD + self.name.len() + 1).next_multiple_of(8)
    }

    fn encode(&self, bytes: &mut Vec<u8>) {
        let end = bytes.len() + self.len();
        let kind = if self.kind == FileType::Unknown {
            libc::DT_UNKNOWN
        } else {
            (self.kind.as_raw_mode() >> 12) as u8
        };
        bytes.extend([self.inode, self.next].iter().flat_map(|word| word.to_ne_bytes()));
        bytes.extend((self.len() as u16).to_ne_bytes().into_iter().chain([kind]));
        bytes.extend(self.name.as_bytes());
        bytes.resize(end, 0);
    }
}

/// Encodes as many entries as fit, and moves the directory past them.
pub fn fill(
    mut directory: &File,
    entries: &[DirectoryEntry],
    mut position: u64,
    room: usize,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for entry in entries {
        if bytes.len() + entry.len() > room {
            break;
        }
        entry.encode(&mut bytes);
        position = entry.next;
    }
    if bytes.is_empty() && !entries.is_empty() {
        return Err(Errno::INVAL.into());
    }
    directory.seek(SeekFrom::Start(position)).map(|_| bytes)
}

/// The real entries from a position on, but for those that are hidden.
pub fn list_real(
    mut directory: &File,
    position: u64,
    room: usize,
    is_hidden: impl Fn(&DirectoryEntry) -> bool,
) -> io::Result<Vec<u8>> {
    directory.seek(SeekFrom::Start(position))?;
    let mut buffer = vec![MaybeUninit::uninit(); 32 << 10];
    let (mut reader, mut entries, mut len) = (RawDir::new(directory, &mut buffer), Vec::new(), 0);
    while len <= room
        && let Some(found) = reader.next().transpose()?
    {
        let name = OsString::from_vec(found.file_name().to_bytes().into());
        let entry = DirectoryEntry {
            name,
            inode: found.ino(),
            kind: found.file_type(),
            next: found.next_entry_cookie(),
        };
        if !is_hidden(&entry) {
            len += entry.len();
            entries.push(entry);
        }
    }
    fill(directory, &entries, position, room)
}

/// With the dots, and each with its place in the list for a position.
pub fn numbered(entries: Vec<DirectoryEntry>) -> Vec<DirectoryEntry> {
    let dots = [".", ".."].map(|name| DirectoryEntry {
        name: name.into(),
        inode: 1,
        kind: FileType::Directory,
        next: 0,
    });
    dots.into_iter()
        .chain(entries)
        .zip(1..)
        .map(|(entry, next)| DirectoryEntry { next, ..entry })
        .collect()
}
