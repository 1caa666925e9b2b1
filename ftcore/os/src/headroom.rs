//! How much more memory this process can have: under its ulimits, in its cgroups and on its host.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use std::{io, thread};

use bytesize::ByteSize;
use ftcore_proto::memory::Limit;
use procfs::process::MountInfos;
use procfs::{FromRead, ProcessCGroups};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use crate::apart;

/// Memory that grows by less than this does not look whether there is room.
const SMALL_GROWTH: usize = 1 << 20;
/// It looks again after each step, since other ranks may be growing at the same time.
const STEP: usize = 4 << 20;
/// What it leaves for their steps: a share of the limit, up to a size.
const MARGIN: (u64, u64) = (16, 256 << 20);
/// How often and how long it waits for other ranks' logs to give way.
const WAITS: (usize, Duration) = (10, Duration::from_millis(50));

/// The bytes that one limit allows, and those of them that are free or can be reclaimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryRoom {
    pub limit: Limit,
    pub total: u64,
    pub left: u64,
}

/// The bytes that the kernel could give, within what is left in this process's control groups.
pub fn available_memory() -> Option<u64> {
    Headroom::open().rooms().filter(|room| !room.limit.refuses()).map(|room| room.left).min()
}

/// Has `take` make these bytes real, for as long as there is room for the rest. A host or a cgroup that
/// is full refuses nothing: the kernel kills a process, likely the program's.
pub(crate) fn grow_in_steps(
    bytes: Range<usize>,
    mut take: impl FnMut(Range<usize>) -> io::Result<()>,
) -> io::Result<()> {
    steps_of(bytes.clone()).try_for_each(|step| {
        if bytes.len() >= SMALL_GROWTH {
            await_room((bytes.end - step.start) as u64)?;
        }
        take(step)
    })
}

pub(crate) fn steps_of(bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    bytes.clone().step_by(STEP).map(move |start| start..bytes.end.min(start + STEP))
}

fn await_room(more: u64) -> io::Result<()> {
    let is_full = |room: &MemoryRoom| {
        !room.limit.refuses() && room.left < more + (room.total / MARGIN.0).min(MARGIN.1)
    };
    let mut waits = 0..WAITS.0;
    while let Some(MemoryRoom { limit, left, .. }) = Headroom::own().rooms().find(is_full) {
        if waits.next().is_none() {
            return Err(io::Error::other(format!(
                "only {} of memory is left {limit}; give the job more",
                ByteSize(left)
            )));
        }
        thread::sleep(WAITS.1);
    }
    Ok(())
}

/// Its files stay open, so that a look needs no descriptor and no memory.
pub struct Headroom {
    statm: Option<File>,
    meminfo: Option<File>,
    /// Whether the host promises no more memory than it has.
    is_strict: bool,
    /// Only those with a limit.
    groups: Vec<Cgroup>,
}

impl Headroom {
    pub fn own() -> &'static Self {
        #[unsafe(link_section = "ftcore_apart")]
        static OWN: LazyLock<Headroom> = LazyLock::new(Headroom::open);
        &OWN
    }

    /// A limit that cannot be read is left out.
    fn open() -> Self {
        let text = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let groups = groups_of(&text("/proc/self/cgroup"), &text("/proc/self/mountinfo"));
        Self {
            statm: File::open("/proc/self/statm").ok().map(apart::descriptor),
            meminfo: File::open("/proc/meminfo").ok().map(apart::descriptor),
            is_strict: text("/proc/sys/vm/overcommit_memory").trim() == "2",
            groups: groups.iter().filter_map(|(path, names)| Cgroup::open(path, names)).collect(),
        }
    }

    pub fn rooms(&self) -> impl Iterator<Item = MemoryRoom> {
        // With the column of `statm` that counts against it.
        let ulimits = [(Limit::AddressSpace, Resource::As, 0), (Limit::Data, Resource::Data, 5)];
        let ulimits = ulimits.into_iter().filter_map(|(limit, resource, column)| {
            let total = getrlimit(resource).current?;
            let pages = read(self.statm.as_ref()?, |text| number(text.split(' ').nth(column)?))?;
            Some(MemoryRoom {
                limit,
                total,
                left: total.saturating_sub(pages * page_size() as u64),
            })
        });
        let host = self.meminfo.iter().filter_map(|file| {
            read(file, |text| Some([host_room(text), commit_room(text).filter(|_| self.is_strict)]))
        });
        ulimits.chain(host.flatten().flatten()).chain(self.groups.iter().filter_map(Cgroup::room))
    }
}

/// Hands the kernel what the C library's heap has free.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn read<T>(file: &File, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut bytes = [0; 4096];
    let len = file.read_at(&mut bytes, 0).ok()?;
    parse(str::from_utf8(&bytes[..len]).ok()?)
}

fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

/// The number after the word that starts a line.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        number(line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next()?)
    })
}

fn host_room(meminfo: &str) -> Option<MemoryRoom> {
    let (total, left) = (field(meminfo, "MemTotal:")?, field(meminfo, "MemAvailable:")?);
    Some(MemoryRoom { limit: Limit::Host, total: total << 10, left: left << 10 })
}

fn commit_room(meminfo: &str) -> Option<MemoryRoom> {
    let (total, used) = (field(meminfo, "CommitLimit:")?, field(meminfo, "Committed_AS:")?);
    Some(MemoryRoom {
        limit: Limit::Commit,
        total: total << 10,
        left: total.saturating_sub(used) << 10,
    })
}

/// What a version of cgroups calls things. `survey.sh` has them too.
#[derive(Debug, PartialEq)]
struct Names {
    limit: &'static str,
    usage: &'static str,
    /// In `memory.stat`: what the kernel takes back before it kills. A store is not among it.
    caches: &'static [&'static str],
}

const V1: Names = Names {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    caches: &["total_inactive_file", "total_active_file"],
};
const V2: Names = Names {
    limit: "memory.max",
    usage: "memory.current",
    caches: &["inactive_file", "active_file", "slab_reclaimable"],
};
/// Version 1 shows no limit as a number above this.
const LARGEST_LIMIT: u64 = 1 << 62;

/// The directories of a process's groups and of their ancestors, as far as they are mounted.
fn groups_of(cgroup: &str, mountinfo: &str) -> Vec<(PathBuf, &'static Names)> {
    let (Ok(groups), Ok(mounts)) =
        (ProcessCGroups::from_read(cgroup.as_bytes()), MountInfos::from_read(mountinfo.as_bytes()))
    else {
        return Vec::new();
    };
    let mut directories = Vec::new();
    for group in groups {
        let is_v1 = group.controllers.iter().any(|name| name == "memory");
        let found = mounts.iter().find_map(|mount| {
            let names = match &*mount.fs_type {
                "cgroup" if is_v1 && mount.super_options.contains_key("memory") => &V1,
                "cgroup2" if group.hierarchy == 0 => &V2,
                _ => return None,
            };
            Some((mount, Path::new(&group.pathname).strip_prefix(&mount.root).ok()?, names))
        });
        if let Some((mount, path, names)) = found {
            directories.extend(path.ancestors().map(|path| (mount.mount_point.join(path), names)));
        }
    }
    directories
}

struct Cgroup {
    names: &'static Names,
    limit: File,
    usage: File,
    stat: File,
}

impl Cgroup {
    /// `None` unless it has a limit.
    fn open(directory: &Path, names: &'static Names) -> Option<Self> {
        let open = |name| File::open(directory.join(name)).ok().map(apart::descriptor);
        let limit = open(names.limit)?;
        read(&limit, number).filter(|&limit| limit < LARGEST_LIMIT)?;
        Some(Self { names, limit, usage: open(names.usage)?, stat: open("memory.stat")? })
    }

    fn room(&self) -> Option<MemoryRoom> {
        let (total, usage) = (read(&self.limit, number)?, read(&self.usage, number)?);
        let sum =
            |stat: &str| Some(self.names.caches.iter().filter_map(|it| field(stat, it)).sum());
        let left = total.saturating_sub(usage.saturating_sub(read(&self.stat, sum)?));
        Some(MemoryRoom { limit: Limit::ControlGroup, total, left })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_what_is_available_and_may_promise_what_is_not_committed() {
        let meminfo = "MemTotal:        1000 kB\nMemFree:           10 kB\nMemAvailable:     600 kB\n\
                       CommitLimit:      500 kB\nCommitted_AS:     700 kB\n";
        let room = |limit, total: u64, left: u64| Some(MemoryRoom { limit, total, left });
        assert_eq!(host_room(meminfo), room(Limit::Host, 1_024_000, 614_400));
        assert_eq!(commit_room(meminfo), room(Limit::Commit, 512_000, 0));
        assert_eq!(host_room("MemTotal: 1000 kB\n"), None);
    }

    #[test]
    fn groups_are_found_under_the_mounts_of_both_versions() {
        let mounts = "37 36 0:33 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
                      40 36 0:36 /docker/a /cg/memory rw - cgroup cgroup rw,memory\n\
                      46 36 0:42 / /cg/unified rw shared:4 - cgroup2 cgroup2 rw\n";
        let found = groups_of("4:memory:/docker/a/job\n1:cpu:/other\n0::/slurm/step\n", mounts);
        let expected = [
            ("/cg/memory/job", &V1),
            ("/cg/memory", &V1),
            ("/cg/unified/slurm/step", &V2),
            ("/cg/unified/slurm", &V2),
            ("/cg/unified", &V2),
        ];
        assert_eq!(found, expected.map(|(path, names)| (PathBuf::from(path), names)));
        assert_eq!(groups_of("4:memory:/elsewhere\n", mounts), []);
    }

    #[test]
    fn a_group_has_its_limit_less_what_cannot_be_reclaimed() {
        let left = |names: &'static Names, limit: &str, stat: &str| {
            let directory = tempfile::tempdir().unwrap();
            for (name, text) in
                [(names.limit, limit), (names.usage, "900\n"), ("memory.stat", stat)]
            {
                fs::write(directory.path().join(name), text).unwrap();
            }
            Some(Cgroup::open(directory.path(), names)?.room()?.left)
        };
        let v1 = "inactive_file 1\ntotal_shmem 300\ntotal_inactive_file 20\ntotal_active_file 30\n";
        let v2 = "file 350\nshmem 300\ninactive_file 20\nactive_file 30\nslab_reclaimable 5\n";
        assert_eq!((left(&V1, "1000\n", v1), left(&V2, "1000\n", v2)), (Some(150), Some(155)));
        assert_eq!(left(&V2, "800\n", v2), Some(0));
        assert_eq!((left(&V1, "9223372036854771712\n", v1), left(&V2, "max\n", v2)), (None, None));
    }
}
