//! A running `mpirun`, and the processes below it.

use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError};

use ftcore_os::pid::{children_of, family_of};

use super::complaint;
use super::output::Output;
use crate::hosts::janitor;

/// The first line which says that the job cannot start, and the few that follow it.
pub(super) type Complaint = Arc<Mutex<Vec<String>>>;

/// A running `mpirun`. Dropping it ends it.
pub(crate) struct Mpirun {
    pub(super) child: Child,
    pub(super) output: Output,
    pub(super) complaint: Complaint,
    /// Whether its children are proxies, which start the parents of the job's processes.
    pub(super) has_proxy: bool,
    /// Whether it starts processes through others, such as `ssh`.
    pub(super) has_agents: bool,
    pub(super) directory: PathBuf,
    /// How many of its processes have yet to connect.
    pub(super) unmet: usize,
}

impl Mpirun {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_agents(&self) -> bool {
        self.has_agents
    }

    pub fn note_connection(&mut self) {
        self.unmet = self.unmet.saturating_sub(1);
    }

    /// Why it cannot start the job, if it has said so.
    pub fn complaint(&self) -> Option<String> {
        let lines = self.complaint.lock().unwrap_or_else(PoisonError::into_inner);
        complaint::summary(&lines.join("\n"))
    }

    /// Its status, once it has ended. That says nothing about the job's.
    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// The program's processes on this host, including any that have yet to connect, and then all
    /// that stands between them and the launcher.
    pub fn descendants(&mut self) -> [Vec<u32>; 2] {
        let mut between = if self.exit().is_some() { Vec::new() } else { children_of(self.pid()) };
        if self.has_agents {
            return [Vec::new(), between.into_iter().flat_map(family_of).collect()];
        }
        let mut parents = between.clone();
        if self.has_proxy {
            parents = parents.into_iter().flat_map(children_of).collect();
            between.extend(&parents);
        }
        [parents.into_iter().flat_map(children_of).flat_map(family_of).collect(), between]
    }
}

impl Drop for Mpirun {
    fn drop(&mut self) {
        self.output.drain();
        let _ = self.child.kill();
        let _ = self.child.wait();
        // It may have started one more in its last moment. An agent may be the user's shared `ssh`.
        if self.unmet > 0 && !self.has_agents {
            janitor::end_strays(&self.directory);
        }
    }
}
