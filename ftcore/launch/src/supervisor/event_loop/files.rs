//! Passes between the coordinator, the agents and the journal of the program's files.

use std::net::TcpStream;

use ftcore_files::wire::Report;
use ftcore_os::connection::Hello;
use ftcore_proto::control::Refusal;
use ftcore_proto::coordinator::{DiskCommand, FilesCommand};
use ftcore_proto::ids::ProcessId;

use super::EventLoop;
use crate::mpirun::exits::{KILLED, Verdict};
use crate::supervisor::launch::is_local;

impl EventLoop<'_> {
    pub(super) fn heed(&mut self, outcome: Result<(), Refusal>) {
        for warning in std::mem::take(&mut self.files.warnings) {
            self.coordinator.handle_warning(warning);
        }
        if let Err(refusal) = outcome {
            self.coordinator.handle_refusal(refusal);
        }
    }

    pub(super) fn admit_agent(&mut self, hello: &Hello, stream: TcpStream) {
        let is_local = is_local(hello, &stream);
        if let Err(error) = self.files.admit(hello, stream, is_local, self.sender.clone()) {
            self.coordinator.handle_broken_launch(&format!("an agent cannot be heard: {error}"));
        }
    }

    pub(super) fn take_report(&mut self, process: ProcessId, report: Report) {
        let outcome = match report {
            Report::Hello { volumes, unwatched } => {
                // The files may be put back now, so no old process may live.
                self.teardown = None;
                self.files.handle_hello(process, volumes, unwatched)
            }
            Report::WantsViews(rank) => return self.files.send_views(process, rank),
            Report::Departed(why) if self.coordinator.is_alive(process) => {
                Err(Refusal::StartOver(why))
            }
            _ => Ok(()),
        };
        self.heed(outcome);
    }

    /// Each watched call of its command fails from here on, so the process is lost with it.
    pub(super) fn lose_agent(&mut self, process: ProcessId) {
        if self.files.needs_agent(process) && self.coordinator.is_alive(process) {
            self.judge(process, Verdict::Exited(KILLED));
        }
    }

    pub(super) fn execute_for_files(&mut self, command: FilesCommand) {
        let outcome = match command {
            FilesCommand::GoBack { ranks, from, is_alone } => {
                let is_dead = |process| !self.coordinator.is_alive(process);
                self.files.go_back(&ranks, from, is_alone, is_dead)
            }
            FilesCommand::EndReplay => return self.files.end_replay(),
            FilesCommand::Settle(boundaries) => self.files.settle(boundaries),
        };
        self.heed(outcome);
    }

    pub(super) fn execute_on_disk(&mut self, mut command: DiskCommand) {
        // State that a changed input may have reached must not outlive the job.
        if let Err(error) = self.input_files.check() {
            return self.coordinator.handle_error(&error);
        }
        if let DiskCommand::Publish(kept) = &mut command
            && let Some(new) = kept.last_mut()
        {
            match self.files.sync() {
                Ok(journal) => new.journal = journal,
                Err(error) => {
                    return self.coordinator.handle_published(Err(format!("its journal: {error}")));
                }
            }
        }
        if let Some(directory) = &mut self.checkpoint_dir {
            directory.execute(command, &mut self.coordinator);
        }
    }
}
