//! The events by which a process or a launch ends, and which of them start a recovery.

use std::sync::Arc;
use std::time::Duration;

use super::command::Command;
use super::{Coordinator, Stage};
use crate::control::Termination;
use crate::error::Status;
use crate::event::Event;
use crate::ids::{ProcessId, Rank};
use crate::plan::Joining;
use crate::report::Rung;
use crate::settings::Protocol;

/// Ranks that die together are rarely noticed in the same instant.
const GRACE: Duration = Duration::from_millis(1);

impl Coordinator {
    /// A process is dead, or has been declared so.
    pub fn handle_lost(&mut self, process: ProcessId, cause: &str) {
        if self.stage == Stage::Over
            || !self.rank_map.is_alive(process)
            || self.is_ended_by_signal(process)
        {
            return;
        } else if self.stage == Stage::Ending {
            return self.lose_after_loop(process, cause);
        }
        self.rank_map.mark_dead(process, self.is_renewable(process));
        self.host_map.note_loss(process, &self.rank_map, self.now);
        self.commands.push(Command::Kill(process));
        let rank = self.rank_map.rank_of(process).filter(|_| self.has_rank(process));
        let (injected, store) =
            (self.injector.note_death(process), self.rank_map.store_of(process));
        if injected || !self.catalog.stores().contains(&store) {
            self.commands.remove([store]);
        }
        let who = self.name_of(process);
        let cause = format!("{who} {}", if injected { "was killed by --kill" } else { cause });
        self.commands.announce(Event::Failure { rank, cause: cause.clone() });
        let is_running = self.stage == Stage::Running;
        if !injected && (rank.is_some() || !is_running) {
            self.note_failure(rank);
        }
        if let Some(rank) = rank {
            let has_state = is_running && self.plan.is_app_rank(rank);
            self.recovery().note_loss(rank, has_state);
        }
        if !is_running {
            return self.relaunch(format!("{cause} while the job was starting"));
        }
        if let Some(rank) = rank {
            self.losses.insert(rank);
            if !self.plan.ends_with_loop {
                // Even if it has finished its loop, it has yet to do what follows.
                self.answered.remove(&rank);
            }
            self.disk.abandon_write();
        } else if !injected {
            return;
        }
        let time = if injected { self.now } else { self.now + GRACE };
        self.recovery().decide_by(time);
    }

    /// The launcher has died, or the job has stopped moving.
    pub fn handle_broken_launch(&mut self, cause: &str) {
        match self.stage {
            Stage::Over => {}
            Stage::Ending => self.stage = Stage::Over,
            _ if self.is_terminating() => self.stage = Stage::Over,
            _ => {
                self.commands.announce(Event::Failure { rank: None, cause: cause.to_owned() });
                self.note_failure(None);
                self.relaunch(cause.to_owned());
            }
        }
    }

    /// One of a process's calls to MPI, none of which should block, does not return.
    pub fn handle_stuck(&mut self, process: ProcessId) {
        self.suspect_mpi();
        self.handle_lost(process, "is stuck inside MPI");
    }

    /// Nothing passes any more between two living processes. No bad packet has been applied, so
    /// the checkpoints are sound, but only a new launch has new links.
    pub fn handle_broken_link(&mut self, ends: [ProcessId; 2], fault: &str) {
        // At the end, processes leave without a word to their peers.
        if self.stage != Stage::Ending {
            let [one, other] = ends.map(|process| self.name_of(process));
            self.suspect_mpi();
            self.handle_broken_launch(&format!("{fault} between {one} and {other}"));
        }
    }

    fn name_of(&self, process: ProcessId) -> String {
        let rank = self.rank_map.rank_of(process).filter(|_| self.has_rank(process));
        rank.map_or("a spare".into(), |rank| format!("rank {rank}"))
    }

    fn suspect_mpi(&mut self) {
        if self.rank_map.has_lost_agents() {
            self.mpi_record.note_trouble();
        }
    }

    /// Before a relaunch: gives up recovery inside the running job, if MPI has shown that it cannot.
    pub(super) fn review_mpi(&mut self) {
        // Under `abft` a relaunch loses all progress, so any chance of a repair is worth the wait.
        let has_choice =
            self.plan.relaunch_reason.is_none() && self.plan.protocol() != Protocol::Abft;
        if self.mpi_record.note_relaunch() && has_choice {
            let why = "this MPI did not survive an earlier death";
            Arc::make_mut(&mut self.plan).recover_by_relaunch(why.into());
            let text = "this MPI did not survive a death, so every further loss means a relaunch";
            self.commands.warn(text.into());
        }
    }

    /// Nothing moves, and these processes wait in these calls. If `all_delivered`, no message is
    /// on its way, so outside a recovery it is the program that has deadlocked.
    pub fn handle_stall(&mut self, waits: Vec<(ProcessId, String)>, all_delivered: bool) {
        const NAMED: usize = 8;
        if self.is_gathering() {
            return;
        }
        let waits = waits.into_iter().filter_map(|(process, call)| {
            Some(format!("rank {} waits in {call}", self.rank_map.rank_of(process)?))
        });
        let waits = waits.take(NAMED).collect::<Vec<_>>().join(", ");
        self.suspect_mpi();
        match self.stage {
            Stage::Running if self.recovery.is_some() => {
                self.abandon_rung(format!("the recovery stalled: {waits}"))
            }
            Stage::Running if all_delivered && !waits.is_empty() => {
                self.end(Status::Wrong, format!("the program has deadlocked: {waits}"));
            }
            _ => self.handle_broken_launch(&format!("the job stalled: {waits}")),
        }
    }

    /// The rung in progress cannot serve.
    pub(super) fn abandon_rung(&mut self, why: String) {
        match self.recovery.as_mut().filter(|recovery| recovery.rung() < Rung::Rollback) {
            Some(recovery) => {
                recovery.descend(Rung::Rollback, Some(why));
                recovery.decide_by(self.now);
            }
            None => self.handle_broken_launch(&why),
        }
    }

    /// A process that had joined the job has ended in this way. False if that counts as a death,
    /// which the caller then reports as any other.
    pub fn handle_exit(&mut self, process: ProcessId, exit: Termination) -> bool {
        if self.stage == Stage::Over || !self.rank_map.is_alive(process) {
            return true;
        } else if self.is_terminating() {
            self.is_ended_by_signal(process);
            return true;
        }
        let rank = self.rank_map.rank_of(process).filter(|&rank| self.plan.is_app_rank(rank));
        let Some(rank) = rank else {
            let is_done = self.stage == Stage::Ending && matches!(exit, Termination::Returned(_));
            is_done.then(|| self.dismiss(process));
            return is_done;
        };
        // A peer's death can make MPI or the program give up, and so can data that a recovery has yet
        // to put right. A failure of the program's own comes again afterwards.
        let is_recovering = self.recovery.as_ref().is_some_and(|it| !it.lacks_only_image);
        let has_excuse = is_recovering && self.rank_map.has_deaths();
        if has_excuse && self.stage == Stage::Running && exit.crash().is_some() {
            self.suspect_mpi();
        }
        let how = match (exit.crash(), exit) {
            (Some(signal), _) => format!("rank {rank} crashed with {signal}"),
            (None, Termination::Aborted(status)) => {
                format!("rank {rank} aborted with status {status}")
            }
            (None, _) => format!("rank {rank} exited with status {}", exit.status()),
        };
        match (self.stage, exit) {
            (_, Termination::Signal(_)) if exit.crash().is_none() => return false,
            (Stage::Ending, Termination::Returned(status)) => {
                if status != 0 {
                    self.results.fail(Status::Wrong, how);
                }
                self.dismiss(process);
            }
            (Stage::Ending, Termination::Aborted(0)) => self.stage = Stage::Over,
            (Stage::Ending, _) => self.end(Status::Wrong, format!("{how} after its loop")),
            (Stage::Launching, _) => return false,
            // A crash can come of a passing fault in the hardware, so it gets a second try.
            (_, Termination::Signal(_))
                if self.retry_limit.crashes_again(rank, exit, has_excuse) =>
            {
                let place = self.retry_limit.place();
                let why =
                    format!("{how} twice {place}, so the program itself seems to crash there");
                self.end(Status::Wrong, why);
            }
            (_, Termination::Signal(_)) => return false,
            _ if has_excuse => return false,
            // `MPI_Abort` and `shmem_global_exit` with 0 are regular ways to end.
            (_, Termination::Aborted(0)) if self.plan.program.is_carried() => {
                self.results.note_finish(Some(self.now));
                self.stage = Stage::Over;
            }
            _ => self.end(Status::Wrong, format!("{how} before its loop had ended")),
        }
        self.results.note_program_status(exit.status());
        true
    }

    /// The [`culprit`](Self::culprit) has ended in this way.
    pub fn handle_culprit_exit(&mut self, exit: Termination) {
        self.results.note_program_status(exit.status());
    }

    /// What a rank does after its loop is part of the job's result, so it is done again.
    fn lose_after_loop(&mut self, process: ProcessId, cause: &str) {
        let has_work = |&rank: &_| {
            self.plan.must_finalize() || self.plan.is_app_rank(rank) && !self.plan.ends_with_loop
        };
        let rank = self.rank_map.rank_of(process).filter(has_work);
        let Some(rank) = rank.filter(|_| !self.results.has_failed()) else {
            // The others would wait for it in `MPI_Finalize`.
            if self.plan.must_finalize() {
                self.stage = Stage::Over;
            }
            return self.dismiss(process);
        };
        let cause = format!("rank {rank} {cause} after its loop");
        self.stage = Stage::Running;
        self.results.note_finish(None);
        self.commands.announce(Event::Failure { rank: Some(rank), cause: cause.clone() });
        self.recovery().note_loss(rank, false);
        self.note_failure(Some(rank));
        self.relaunch(cause);
    }

    /// A process has gone after the end was declared.
    pub(super) fn dismiss(&mut self, process: ProcessId) {
        self.rank_map.mark_dead(process, false);
        self.commands.push(Command::Kill(process));
        if self.rank_map.are_all_dead() {
            self.stage = Stage::Over;
        }
    }

    fn note_failure(&mut self, who: Option<Rank>) {
        match self.plan.joining {
            Joining::Unseen if self.stage == Stage::Running && who.is_some() => {
                self.retry_limit.note_unplaced_failure()
            }
            _ => self.retry_limit.note_failure(who, self.results.latest()),
        }
    }
}
