//! Carries out a [`HostCommand`] on this host.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ftcore_proto::control::HostCommand;

use crate::pid::Pid;

/// `directory` is the job's. A killed process has until `limit` to go.
pub fn run(command: HostCommand, directory: &Path, limit: Duration) {
    // What cannot be removed now goes with the directory.
    match command {
        HostCommand::Remove(store) => drop(fs::remove_dir_all(directory.join(store.to_string()))),
        HostCommand::ClearLaunch(launch) => drop(fs::remove_dir_all(mpi_files(directory, launch))),
        HostCommand::Kill { pid, start_time } => {
            // Held first, so that the check is of the process that gets the signal.
            if let Some(process) = Pid::hold(pid).filter(|_| start_time_of(pid) == Some(start_time))
            {
                process.kill();
                process.await_exit(limit);
            }
        }
    }
}

/// Where MPI keeps its own files, which it leaves behind when it is not finalised.
pub fn mpi_files(directory: &Path, launch: u32) -> std::path::PathBuf {
    directory.join(format!("mpi-{launch}"))
}

/// When a process started, in ticks since the boot. It tells it from a later one with its id.
pub fn start_time_of(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    status.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()
}

/// Removes the job's directory. Others may be removing it too, or still writing to it.
pub fn clear(directory: &Path) {
    (0..10).find(|_| fs::remove_dir_all(directory).is_ok() || !directory.exists());
}
