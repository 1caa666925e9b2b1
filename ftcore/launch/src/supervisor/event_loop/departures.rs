//! What the supervisor makes of processes and launchers that end.

use std::time::{Duration, Instant};

use ftcore_os::connection::FromProcess;
use ftcore_proto::error::Error;
use ftcore_proto::ids::ProcessId;
use ftcore_proto::plan::Joining;

use super::EventLoop;
use crate::detector::Sign;
use crate::mpirun::exits::{KILLED, Verdict};
use crate::mpirun::process::Mpirun;
use crate::supervisor::agents::AgentPhase;
use crate::supervisor::connections::LoopInput;
use crate::supervisor::launch::Launch;

/// How long a process whose error has ended the job has to flush its output and exit.
const LAST_WORDS: Duration = Duration::from_secs(1);

impl EventLoop<'_> {
    pub(super) fn closed(&mut self, process: ProcessId, now: Duration) {
        let Some(launch) = &mut self.launch else { return };
        if launch.mpirun.is_none() || self.coordinator.is_dying(process) {
            return self.judge(process, Verdict::Died);
        }
        // It is neither silent nor stalled while its exit status is on its way.
        launch.stalls.gone(process);
        match self.files.agents.of(process).filter(|agent| agent.phase == AgentPhase::Joined) {
            Some(agent) => agent.phase = AgentPhase::Left,
            None => self.show(Sign::Removed(process.index())),
        }
        self.exits.closed(process, now);
    }

    pub(super) fn judge_exits(&mut self, now: Duration) {
        while let Some((process, verdict)) =
            self.exits.poll(now, self.coordinator.is_ending() || self.coordinator.is_terminating())
        {
            self.judge(process, verdict);
            self.carry_out();
        }
    }

    pub(super) fn judge(&mut self, process: ProcessId, verdict: Verdict) {
        if self.stdin.has_data() {
            self.coordinator.handle_stdin();
        }
        match verdict {
            // A script may hide a death, which only the launcher's status then shows.
            Verdict::Early(0) if self.plan.joining == Joining::Unseen => {}
            Verdict::Early(status) => self.coordinator.handle_early_exit(process, status),
            Verdict::Exited(exit) if self.coordinator.handle_exit(process, exit) => {}
            // The ranks of a dead `mpirun` die too, and it is that which is to blame.
            _ if verdict != Verdict::Exited(KILLED) && self.check_refusal() => {}
            _ if self.check_launcher(self.now()) => {}
            _ => self.show(Sign::Closed(process.index())),
        }
    }

    /// True if `mpirun` has said that it cannot start the job. MPI says the same if a process is
    /// killed while its peers map its memory, so any such death must be judged first.
    pub(super) fn check_refusal(&mut self) -> bool {
        let is_due = self.coordinator.is_launching();
        let refusal = self.launch.as_ref().filter(|_| is_due).and_then(Launch::refusal);
        refusal.inspect(|error| self.coordinator.handle_error(error)).is_some()
    }

    /// True if `mpirun` has ended too soon.
    pub(super) fn check_launcher(&mut self, now: Duration) -> bool {
        let mpirun = self.launch.as_mut().and_then(|launch| launch.mpirun.as_mut());
        let Some(status) = mpirun.and_then(Mpirun::exit) else { return false };
        if self.check_refusal() {
            return true;
        }
        let Some(launch) = &self.launch else { return false };
        self.exits.launcher_ended(status.code().is_some(), now);
        if self.plan.joining == Joining::Unseen && status.success() && self.exits.is_settled(now) {
            let all = (0..self.plan.processes() as u32).map(ProcessId);
            all.for_each(|process| self.coordinator.handle_early_exit(process, 0));
            return true;
        }
        let is_explained = match status.code() {
            _ if self.coordinator.is_ending() || self.awaits_unseen_failure() => true,
            // All its processes have gone, and their connections are about to say so.
            Some(0) if launch.has_living() => true,
            Some(_) if !launch.has_living() => !self.exits.is_settled(now),
            _ => false,
        };
        // Once could be a passing fault.
        if !is_explained && launch.number > 0 && !self.has_met && !self.coordinator.has_run() {
            let why = format!("the launcher ended ({status}) before any process joined the job");
            self.coordinator.handle_error(&Error::input(why));
        } else if !is_explained {
            self.coordinator.handle_broken_launch(&format!("mpirun died ({status})"));
        }
        !is_explained
    }

    pub(super) fn await_culprit(&mut self) {
        let launch = self.launch.as_ref().filter(|launch| launch.mpirun.is_some());
        let Some((launch, culprit)) = launch.zip(self.coordinator.culprit()) else { return };
        let (deadline, number) = (Instant::now() + LAST_WORDS, launch.number);
        let left = || deadline.checked_duration_since(Instant::now());
        while let Some(Ok(input)) = left().map(|left| self.inputs.recv_timeout(left)) {
            match input {
                (from, _) if from != number => {}
                (_, LoopInput::Line(process, FromProcess::Exiting(exit))) if process == culprit => {
                    self.coordinator.handle_culprit_exit(exit);
                }
                (_, LoopInput::Closed(process)) if process == culprit => return,
                _ => {}
            }
        }
    }
}
