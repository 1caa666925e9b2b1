//! Writes a rank's file of a checkpoint while the program goes on.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use ftcore_os::agent::{self, AgentRequest};
use ftcore_os::disk::write_rank_file;
use ftcore_proto::checkpoint::DiskWrite;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::ids::Generation;

use super::supervisor::SupervisorConnection;
use super::threads::start_errand;
use crate::driver::DiskWriter;

/// A checkpoint on disk is of no use without the files as they were when it was taken.
fn sync_program_files() -> io::Result<()> {
    agent::ask(&AgentRequest::Sync)?.problem.map_or(Ok(()), |why| Err(io::Error::other(why)))
}

/// Starts a thread for each file.
pub(super) struct WriterThreads(pub &'static SupervisorConnection);

impl DiskWriter for WriterThreads {
    fn start(&self, write: DiskWrite) {
        let (supervisor, number) = (self.0, write.number);
        let report = move |supervisor: &SupervisorConnection, file: io::Result<_>| {
            let file = file.map_err(|error| error.to_string());
            supervisor.notify(Generation::default(), ToSupervisor::Written { number, file });
        };
        let run = move || {
            supervisor.activity.writers.fetch_add(1, Relaxed);
            let directory =
                supervisor.welcome.plan.settings.checkpoint_dir.clone().unwrap_or_default();
            let file = write_rank_file(&directory, &write);
            drop(write);
            let file = file.and_then(|file| sync_program_files().map(|()| file));
            report(supervisor, file);
            supervisor.activity.writers.fetch_sub(1, Relaxed);
        };
        if let Err(error) = start_errand("ftcore-disk", run) {
            report(self.0, Err(error));
        }
    }
}
