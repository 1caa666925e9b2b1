//! A process's mappings, and what an image has of each.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ftcore_os::shared_memory::is_shared_memory;
use ftcore_os::{apart, locked};
use rustix::mm::ProtFlags;
use serde::{Deserialize, Serialize};

use crate::descriptors::Surroundings;
use crate::files::{FileIdentity, Name, removed};
use crate::{Obstacle, heap};

/// A restore first maps all at addresses that are set apart.
const MOST_MAPPED: usize = 4 << 40;
/// Those above are the kernel's.
pub(crate) const END_OF_ADDRESSES: usize = (1 << 47) - 4096;

/// A line of `/proc/self/maps`, with the flags that `smaps` adds.
#[derive(Clone)]
pub(crate) struct Listed {
    pub range: Range<usize>,
    rights: [u8; 4],
    offset: u64,
    inode: u64,
    pub path: PathBuf,
    flags: String,
}

impl Listed {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (range, rights) = (hex(start)?..hex(end)?, field()?.as_bytes().try_into().ok()?);
        let (offset, _, inode) = (hex(field()?)? as u64, field()?, field()?.parse().ok()?);
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        Some(Self { range, rights, offset, inode, path, flags: String::new() })
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|it| it == flag)
    }

    /// Whether it is the vdso, or the data that goes with it.
    pub fn is_kernels(&self) -> bool {
        ["[vdso]", "[vvar"]
            .iter()
            .any(|it| self.path.as_os_str().as_bytes().starts_with(it.as_bytes()))
    }
}

/// Those that are not set apart, without their flags.
pub(crate) fn list() -> Result<Vec<Listed>, Obstacle> {
    read("maps")
}

/// The same with them. `smaps` counts every page, so it is read only if a mapping is new.
pub(crate) fn list_with_flags() -> Result<Vec<Listed>, Obstacle> {
    #[unsafe(link_section = "ftcore_apart")]
    static LAST: Mutex<Vec<Listed>> = Mutex::new(Vec::new());
    let (now, mut last) = (list()?, locked(&LAST));
    let with_flags = |new: Listed| {
        // The library's heap comes and goes with each image's tables, and has none that matter.
        if heap::SAVED.contains(&new.range.start) {
            return Some(new);
        }
        let near = &last[last.partition_point(|old| old.range.end <= new.range.start)..];
        let old = near.first().filter(|old| {
            (old.range.start == new.range.start || old.range.end == new.range.end)
                && (old.rights, old.inode, &old.path) == (new.rights, new.inode, &new.path)
        })?;
        Some(Listed { flags: old.flags.clone(), ..new })
    };
    let known: Option<Vec<_>> = now.into_iter().map(with_flags).collect();
    *last = known.map_or_else(|| read("smaps"), Ok)?;
    Ok(last.clone())
}

fn read(file: &str) -> Result<Vec<Listed>, Obstacle> {
    let path = Path::new("/proc/self").join(file);
    let bytes = fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut all = Vec::<Listed>::new();
    for line in bytes.split(|&byte| byte == b'\n') {
        if let Some((flags, last)) = line.strip_prefix(b"VmFlags:").zip(all.last_mut()) {
            last.flags = String::from_utf8_lossy(flags).into();
        } else if line.first().is_some_and(|first| !first.is_ascii_uppercase()) {
            let unknown = || format!("{} has the line {}", path.display(), line.escape_ascii());
            all.push(Listed::parse(line).ok_or_else(unknown)?);
        }
    }
    all.retain(|it| it.range.start < END_OF_ADDRESSES && !apart::RANGE.contains(&it.range.start));
    Ok(all)
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Backing {
    /// The image has the pages that have been touched.
    Anonymous,
    /// It has all, since what they came from goes with the process.
    Whole,
    /// It has those that differ from the file's.
    Private { name: Name, identity: FileIdentity, offset: u64 },
    /// It has none. Going back puts the file right.
    Shared { name: Name, offset: u64 },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Mapping {
    pub range: Range<usize>,
    rights: u32,
    pub backing: Backing,
    /// Whether a forked child would share it.
    pub is_shared: bool,
    pub grows_down: bool,
    pub is_huge: bool,
    pub is_unreserved: bool,
}

impl Mapping {
    pub fn rights(&self) -> ProtFlags {
        ProtFlags::from_bits_retain(self.rights)
    }

    fn of(listed: &Listed, surroundings: &Surroundings) -> Result<Self, Obstacle> {
        let (path, offset, is_shared) = (&*listed.path, listed.offset, listed.rights[3] == b's');
        let (shown, name) = (path.display(), Name::new(path, &surroundings.run));
        let is_window = is_shared_memory(path.as_os_str().as_bytes());
        let is_segment = surroundings.shared.iter().any(|it| it.contains(&listed.range.start));
        let unnamed = ["/dev/zero", "/anon_hugepage"].map(Path::new);
        let backing = match removed(path) {
            _ if is_segment => Backing::Anonymous,
            _ if listed.has_flag("ss") => return Err("the program has a shadow stack".into()),
            _ if listed.has_flag("io") || listed.has_flag("pf") => {
                return Err(format!("the program has mapped the device {shown}"));
            }
            _ if !path.is_absolute() || path == unnamed[0] => {
                match is_shared && listed.inode != 0 {
                    true if !path.as_os_str().as_bytes().starts_with(b"[anon_shmem") => {
                        return Err(format!("the program has mapped {shown}"));
                    }
                    true => Backing::Whole,
                    false => Backing::Anonymous,
                }
            }
            _ if is_window || surroundings.is_mpis(path) => Backing::Whole,
            Some(old) if !is_shared || unnamed.contains(&old) => Backing::Whole,
            Some(old) => {
                let old = old.display();
                return Err(format!("the program may share {old} with another process"));
            }
            None => {
                let identity = FileIdentity::of_mapped(path, listed.inode)
                    .map_err(|error| format!("the program has mapped {shown}: {error}"))?;
                match is_shared {
                    true => Backing::Shared { name, offset },
                    false => Backing::Private { name, identity, offset },
                }
            }
        };
        let rights = [ProtFlags::READ, ProtFlags::WRITE, ProtFlags::EXEC].into_iter();
        let rights = rights.zip(listed.rights).filter(|(_, letter)| *letter != b'-');
        Ok(Self {
            range: listed.range.clone(),
            rights: rights.fold(0, |all, (right, _)| all | right.bits()),
            backing,
            is_shared: is_shared && !is_window && !is_segment,
            grows_down: listed.has_flag("gd"),
            is_huge: listed.has_flag("hg"),
            is_unreserved: listed.has_flag("nr"),
        })
    }
}

/// All but the kernel's.
pub(crate) fn describe(
    listed: &[Listed],
    surroundings: &Surroundings,
) -> Result<Vec<Mapping>, Obstacle> {
    if listed.iter().map(|it| it.range.len()).sum::<usize>() > MOST_MAPPED {
        return Err("the program has reserved terabytes of addresses, as a sanitizer does".into());
    }
    let is_wanted = |it: &&Listed| !it.is_kernels() && it.path != Path::new("[uprobes]");
    listed.iter().filter(is_wanted).map(|it| Mapping::of(it, surroundings)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let line = b"7f00-7f10 r-xs 00001000 fe:01 77       /a b/\xe9 (deleted)";
        let listed = Listed::parse(line).unwrap();
        assert_eq!((listed.range, listed.offset, listed.inode), (0x7f00..0x7f10, 0x1000, 77));
        assert_eq!(removed(&listed.path).unwrap().as_os_str().as_bytes(), b"/a b/\xe9");
    }

    fn obstacle(line: &str) -> Option<Obstacle> {
        Mapping::of(&Listed::parse(line.as_bytes()).unwrap(), &Surroundings::default()).err()
    }

    #[test]
    fn memory_that_another_process_may_share_is_refused_by_name() {
        for name in ["/SYSV00000000", "/dev/shm/table", "/memfd:x"] {
            let why = obstacle(&format!("1000-2000 rw-s 0 00:01 5 {name} (deleted)"));
            assert_eq!(why.unwrap(), format!("the program may share {name} with another process"));
        }
        let ring = obstacle("1000-2000 rw-s 0 00:01 5 anon_inode:[io_uring]");
        assert_eq!(ring.unwrap(), "the program has mapped anon_inode:[io_uring]");
        assert_eq!(obstacle("1000-2000 rw-s 0 00:01 5 /dev/zero (deleted)"), None);
        assert_eq!(obstacle("1000-2000 r-xp 0 00:01 5 /lib/old.so (deleted)"), None);
    }
}
