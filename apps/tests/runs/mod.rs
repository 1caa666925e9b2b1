//! Jobs that share a directory, and stop and resume in it.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Outcome, Running, await_some, signal};
use crate::test_hosts::TestHosts;

/// The directory of a run.
pub struct Run(pub TempDir, pub Option<TestHosts>);

impl Run {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), None)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// It has 2 ranks unless the flags say otherwise. `words` are variables and arguments.
    pub fn start(&self, program: &Path, flags: &str, words: &str) -> Running {
        let (variables, arguments): (Vec<_>, Vec<_>) =
            words.split_whitespace().partition(|it| it.contains('='));
        Running::spawn(|command: &mut Command, events| {
            command
                .args(["run", "--json", "--events"])
                .arg(events)
                .env("EVENTS", events)
                .args((!flags.contains("-n ")).then_some(["-n", "2"]).into_iter().flatten());
            command.args(flags.split_whitespace()).arg("--").arg(program).args(arguments);
            command.envs(variables.iter().filter_map(|it| it.split_once('='))).current_dir(&self.0);
            self.1.iter().for_each(|hosts| hosts.enter(command));
        })
    }

    /// Stops the job once it has this many checkpoints on disk.
    pub fn stop(&self, program: &Path, flags: &str, words: &str, checkpoints: u64) -> Outcome {
        let job = self.start(program, flags, words);
        let count = || job.events().iter().filter(|event| event["level"] == "disk").count() as u64;
        await_some("a checkpoint on disk", || (count() >= checkpoints).then_some(()));
        signal(job.pid(), libc::SIGTERM);
        job.finish().fails(75, "SIGTERM")
    }
}
