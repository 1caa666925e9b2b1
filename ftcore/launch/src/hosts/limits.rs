//! The limits that `ulimit` sets, and what a job needs of each.

use bytesize::ByteSize;
use ftcore_proto::error::{Error, Result};

const MIB: u64 = 1 << 20;
/// The descriptors that a launcher needs for itself, and for each process on its host.
const LAUNCHER_FILES: (u64, u64) = (32, 4);
/// The same for the supervisor, and each process of the job. It also holds each one on its host.
const SUPERVISOR_FILES: (u64, u64) = (24, 1);
/// What the supervisor needs for a process and its agent together.
const WATCHED_FILES: u64 = 5;
/// Open MPI's own size for a segment. Its launcher makes files of this size too.
pub(crate) const SMALLEST_SEGMENT: u64 = 4 * MIB;
/// The address space of a process with MPI started: libraries, stacks and the heap.
const PROCESS_SPACE: u64 = 256 * MIB;
/// That of each computing thread. OpenBLAS maps 128 MiB for one, and retries for ever if it cannot.
const THREAD_SPACE: u64 = 144 * MIB;

/// What each process of a host may have. `u64::MAX` stands for no limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub open_files: u64,
    pub address_space: u64,
    pub file_size: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { open_files: u64::MAX, address_space: u64::MAX, file_size: u64::MAX }
    }
}

impl Limits {
    /// Those of this process, which first takes as many descriptors as it may.
    pub fn own() -> Self {
        let get = |resource| {
            let mut limit = libc::rlimit { rlim_cur: u64::MAX, rlim_max: u64::MAX };
            // SAFETY: the pointer is to a live `rlimit`.
            unsafe { libc::getrlimit(resource, &mut limit) };
            limit
        };
        let mut files = get(libc::RLIMIT_NOFILE);
        files.rlim_cur = files.rlim_cur.max(files.rlim_max.min(1 << 16));
        // SAFETY: the pointer is to a live `rlimit`.
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &files) };
        Self {
            open_files: get(libc::RLIMIT_NOFILE).rlim_cur,
            address_space: get(libc::RLIMIT_AS).rlim_cur,
            file_size: get(libc::RLIMIT_FSIZE).rlim_cur,
        }
    }

    /// The largest segment for a host with this many processes, each of which maps all segments.
    pub fn largest_segment(&self, processes: usize) -> u64 {
        (self.file_size / 2).min(self.address_space / 8 / processes.max(1) as u64)
    }

    /// `launched` processes are started on this host, and `supervised` ones report to it.
    pub fn check_files(&self, launched: usize, supervised: usize, place: &str) -> Result<()> {
        let need = |(own, each): (u64, u64), count: usize| own + each * count as u64;
        let needed =
            need(LAUNCHER_FILES, launched).max(need(SUPERVISOR_FILES, supervised + launched));
        self.allow_files(needed, launched.max(supervised), place)
    }

    /// The agents of so many processes report to this one.
    pub fn check_agents(&self, processes: usize) -> Result<()> {
        self.allow_files(SUPERVISOR_FILES.0 + WATCHED_FILES * processes as u64, processes, "")
    }

    fn allow_files(&self, needed: u64, processes: usize, place: &str) -> Result<()> {
        if needed <= self.open_files {
            return Ok(());
        }
        Err(Error::input(format!(
            "{processes} processes need {needed} open files{place}, but ulimit -n allows {}",
            self.open_files
        )))
    }

    pub fn check_file_size(&self, store: u64, place: &str) -> Result<()> {
        let (what, needed) = match 2 * SMALLEST_SEGMENT {
            mpi if mpi > store => ("MPI's shared memory", mpi),
            _ => ("a rank's store", store),
        };
        if needed <= self.file_size {
            return Ok(());
        }
        Err(Error::input(format!(
            "{what} needs a file of {}{place}, but ulimit -f allows {}",
            ByteSize(needed),
            ByteSize(self.file_size)
        )))
    }

    /// The most threads for a process that maps `data`, in half of the address space that is left.
    pub fn most_threads(&self, data: u64) -> usize {
        let left = self.address_space.saturating_sub(data.saturating_add(PROCESS_SPACE));
        (left / 2 / THREAD_SPACE).max(1) as usize
    }

    /// The address space that such a process has to spare.
    pub fn spare_space(&self, data: u64, threads: usize, place: &str) -> Result<u64> {
        let own = THREAD_SPACE.saturating_mul(threads as u64).saturating_add(PROCESS_SPACE);
        let needed = data.saturating_add(own);
        if self.address_space == u64::MAX {
            return Ok(u64::MAX);
        }
        self.address_space.checked_sub(needed).ok_or_else(|| {
            Error::input(format!(
                "each process needs {} of address space{place}, but ulimit -v allows {}",
                ByteSize(needed),
                ByteSize(self.address_space)
            ))
        })
    }
}
