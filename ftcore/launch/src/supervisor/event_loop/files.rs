//! Passes between the coordinator and the journal of the program's files.

use std::io;

use ftcore_os::disk::kept_build;
use ftcore_proto::control::Refusal;
use ftcore_proto::coordinator::{DiskCommand, FilesCommand};

use super::EventLoop;
use crate::mpirun::layer;
use crate::supervisor::start::Start;

impl EventLoop<'_> {
    pub(super) fn heed(&mut self, outcome: Result<(), Refusal>) {
        for warning in std::mem::take(&mut self.files.warnings) {
            self.coordinator.handle_warning(warning);
        }
        if let Err(refusal) = outcome {
            self.coordinator.handle_refusal(refusal);
        }
    }

    pub(super) fn execute_for_files(&mut self, command: FilesCommand) {
        let outcome = match command {
            FilesCommand::GoBack { ranks, from, is_alone, is_in_place } => {
                let is_dead = |process| !self.coordinator.is_alive(process);
                self.files.go_back(&ranks, from, [is_alone, is_in_place], is_dead)
            }
            FilesCommand::EndReplay => return self.files.end_replay(),
            FilesCommand::Settle(boundaries) => self.files.settle(boundaries),
        };
        self.heed(outcome);
    }

    /// A marked program needs none, since any build can go on from its buffers.
    fn keep_build(&self) -> io::Result<()> {
        match (&self.plan.settings.checkpoint_dir, &self.plan.layer, &self.start) {
            (Some(directory), Some(path), Start::Launcher(it)) if self.plan.stops_anywhere() => {
                kept_build::keep(directory, path, layer::installed_name(it.mpirun.implementation))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn execute_on_disk(&mut self, mut command: DiskCommand) {
        // State that a changed input may have reached must not outlive the job.
        if let Err(error) = self.input_files.check() {
            return self.coordinator.handle_error(&error);
        }
        if let DiskCommand::Publish(kept) = &mut command
            && let Some(new) = kept.last_mut()
        {
            if let Err(error) = self.keep_build() {
                return self
                    .coordinator
                    .handle_published(Err(format!("its copy of ftrma: {error}")));
            }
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
