//! What the supervisor has a process do on a host that it cannot reach itself.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::StoreId;
use crate::supervisor::Pid;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Errand {
    /// End a process of the job that has been declared dead.
    Kill {
        pid: u32,
        born: u64,
    },
    Remove(StoreId),
    /// Remove MPI's files of this launch.
    ClearLaunch(u32),
}

impl Errand {
    /// `directory` is the job's. A killed process has until `limit` to go.
    pub fn run(self, directory: &Path, limit: Duration) {
        // What cannot be removed now goes with the directory.
        match self {
            Self::Remove(store) => drop(fs::remove_dir_all(directory.join(store.to_string()))),
            Self::ClearLaunch(launch) => drop(fs::remove_dir_all(mpi_files(directory, launch))),
            Self::Kill { pid, born } => {
                // Held first, so that the check is of the process that gets the signal.
                if let Some(process) = Pid::hold(pid).filter(|_| birth_of(pid) == Some(born)) {
                    process.kill();
                    process.await_exit(limit);
                }
            }
        }
    }
}

/// Where MPI keeps its own files, which it leaves behind when it is not finalised.
pub(crate) fn mpi_files(directory: &Path, launch: u32) -> std::path::PathBuf {
    directory.join(format!("mpi-{launch}"))
}

/// When a process started, in ticks since the boot. It tells it from a later one with its id.
pub(crate) fn birth_of(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    status.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()
}
