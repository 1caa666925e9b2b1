//! What agents that outlive their commands mean to the job, and commands that never join it.

use super::{Coordinator, Stage};
use crate::error::Status;
use crate::event::Event;
use crate::ids::ProcessId;
use crate::plan::Joining;
use crate::settings::OnFailure;

impl Coordinator {
    /// Whether the agent of a process that is about to be declared dead may start its replacement.
    /// `--kill` stands for the loss of a host, and so takes the agent too.
    pub(super) fn is_renewable(&self, process: ProcessId) -> bool {
        let is_condemned = self.host_of(process).is_some_and(|host| self.avoids(host));
        self.plan.joining == Joining::ByAgents
            && self.plan.settings.on_failure == OnFailure::Rebuild
            && self.has_rank(process)
            && !self.is_dying(process)
            && !is_condemned
    }

    /// The agent of a dead process has ended all that the process left. Returns the idle process that
    /// the agent stands for from now on, or `None` if the job has no more use for it.
    pub fn handle_idle_agent(&mut self, dead: ProcessId) -> Option<ProcessId> {
        let successor = self.rank_map.renew(dead)?;
        self.host_map.note_survivor(successor);
        Some(successor)
    }

    /// A process has started the launcher's MPI, and no layer has its calls.
    pub fn handle_bypass(&mut self) {
        const DEED: &str = "bypasses MPI interception";
        if self.plan.joining != Joining::ByAgents || self.is_terminating() || self.is_over() {
            return;
        } else if self.program.has_joined && self.stage != Stage::Launching {
            let why = "a second program of the command starts MPI, which only one of them may";
            return self.end(Status::Wrong, why.into());
        }
        self.commands.warn(format!(
            "the program {DEED}, by dlopen, a static library or an LD_PRELOAD of its own, so it \
             starts again on the system MPI"
        ));
        self.launch_as(self.plan.unseen(DEED));
    }

    /// Every command of a launch has been started, and none is going to join.
    pub(super) fn run_unseen(&mut self) {
        self.stage = Stage::Running;
        if self.results.note_running(self.results.latest(), self.now) {
            self.commands.announce(Event::Running);
        }
        self.recovery.iter_mut().for_each(|recovery| recovery.note_restarted(self.now));
        self.finish_recovery();
    }

    /// A process has exited, and never joined the job.
    pub fn handle_early_exit(&mut self, process: ProcessId, status: i32) {
        if self.stage == Stage::Over || !self.rank_map.is_alive(process) {
            return;
        } else if self.is_terminating() {
            self.is_ended_by_signal(process);
            return;
        } else if self.recovery.is_some() && self.stage == Stage::Running {
            // A failure of the program's own comes again after the relaunch.
            let why = format!("a process exited with status {status} before it had joined again");
            return self.handle_broken_launch(&why);
        }
        let why = match (status, self.rank_of(process)) {
            (0, Some(_)) if self.plan.joining != Joining::Direct && !self.program.has_joined => {
                return self.finish_unjoined(process);
            }
            (0, _) => NEVER_JOINED.into(),
            (_, Some(rank)) if self.plan.joining == Joining::Unseen => {
                format!("rank {rank} exited with status {status}")
            }
            _ => {
                format!("process {} exited with status {status} before joining the job", process.0)
            }
        };
        self.end(Status::Wrong, why);
        self.results.note_program_status(status);
    }

    /// A process joins a launch in which another has ended without doing so.
    pub(super) fn refuse_late_joiner(&mut self) {
        if self.is_launching() && self.rank_map.has_deaths() && !self.is_terminating() {
            self.end(Status::Wrong, NEVER_JOINED.into());
        }
    }

    fn finish_unjoined(&mut self, process: ProcessId) {
        self.dismiss(process);
        if self.app_ranks().any(|rank| !self.rank_map.is_vacant(rank)) {
            return;
        } else if self.plan.joining == Joining::ByAgents {
            self.commands
                .warn("the command has ended without starting MPI or joining the job".into());
        }
        self.finish_recovery();
        self.results.note_finish(Some(self.now));
        self.stage = Stage::Over;
    }
}

const NEVER_JOINED: &str = "the program ended without joining the job: it must call MPI_Init, \
                            shmem_init, ftcore::main or ftcore_init";
