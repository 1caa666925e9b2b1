//! Which files are the program's.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ahash::HashSet;
use ftcore_files::places::Places;
use ftcore_files::undo::is_cache;

/// Nothing here is a file.
const KERNEL: [&str; 3] = ["/proc", "/sys", "/dev"];
const SHARED_MEMORY: &str = "/dev/shm";
/// What is read here is the system's, and is no part of the problem.
const INSTALLED: [&str; 8] =
    ["/usr", "/lib", "/lib64", "/bin", "/sbin", "/etc", "/run", "/var/spool"];

pub struct WatchScope {
    pub places: Places,
    /// The job's directory in memory.
    workspace: PathBuf,
    /// What ftcore and the host's MPI have opened.
    pub own: HashSet<PathBuf>,
}

fn is_under(path: &Path, directory: impl AsRef<Path>) -> bool {
    let rest = path.as_os_str().as_bytes().strip_prefix(directory.as_ref().as_os_str().as_bytes());
    rest.is_some_and(|rest| rest.first().is_none_or(|&next| next == b'/'))
}

impl WatchScope {
    pub fn new(places: Places, workspace: PathBuf) -> Self {
        // On another host the directory is made later.
        let parent = workspace.parent().and_then(|parent| parent.canonicalize().ok());
        let canonical = parent.zip(workspace.file_name()).map(|(parent, name)| parent.join(name));
        Self { places, workspace: canonical.unwrap_or(workspace), own: HashSet::default() }
    }

    /// Whether a change of this absolute path is the program's.
    pub fn has(&self, path: &Path) -> bool {
        let is_kernels = KERNEL.iter().any(|directory| is_under(path, directory))
            && !is_under(path, SHARED_MEMORY);
        !(is_kernels
            || path.as_os_str().as_bytes().starts_with(b"/memfd:")
            || ftcore_os::agent::is_mpi_segment(path)
            || is_under(path, &self.workspace)
            || self.places.is_own(path)
            || is_cache(path)
            || self.own.contains(path))
    }

    /// Whether what the program finds there matters.
    pub fn has_input(&self, path: &Path) -> bool {
        !self.is_installed(path) && self.has(path)
    }

    pub fn is_installed(&self, path: &Path) -> bool {
        let is_in_run =
            || self.places.is_in_run_directory(path) && self.places.run_directory() != "/";
        INSTALLED.iter().any(|directory| is_under(path, directory)) && !is_in_run()
    }

    /// Whether it is a directory that the run's lies in, which no job changes.
    pub fn is_above_run(&self, path: &Path) -> bool {
        is_under(self.places.run_directory(), path)
    }
}
