//! Tells a program that fails by itself from a process that was lost.

use super::{Command, Coordinator, Stage};
use crate::Status;
use crate::control::Exit;
use crate::event::Event;
use crate::ids::Process;

impl Coordinator {
    /// A process that had joined the job has ended in this way. False if that counts as a death,
    /// which the caller then reports as any other.
    pub fn exited(&mut self, process: Process, exit: Exit) -> bool {
        if self.stage == Stage::Over || !self.seating.is_alive(process) {
            return true;
        }
        let rank = self.seating.rank_of(process).filter(|&rank| self.plan.is_stepper(rank));
        let Some(rank) = rank else {
            let is_done = self.stage == Stage::Ending && matches!(exit, Exit::Returned(_));
            is_done.then(|| self.leave(process));
            return is_done;
        };
        // A peer's death can make MPI or the program give up, and so can data that a recovery has yet
        // to put right. A failure of the program's own comes again afterwards.
        let has_excuse = self.episode.is_some() && !self.seating.roster.dead.is_empty();
        let how = match (exit.crash(), exit) {
            (Some(signal), _) => format!("rank {rank} crashed with {signal}"),
            (None, Exit::Aborted(status)) => format!("rank {rank} aborted with status {status}"),
            (None, _) => format!("rank {rank} exited with status {}", exit.status()),
        };
        match (self.stage, exit) {
            (_, Exit::Signal(_)) if exit.crash().is_none() => return false,
            (Stage::Ending, Exit::Returned(status)) => {
                if status != 0 {
                    self.results.fail(Status::Wrong, how);
                }
                self.leave(process);
            }
            (Stage::Ending, _) => self.end(Status::Wrong, format!("{how} after its loop")),
            (Stage::Launching, _) => return false,
            // A crash can come of a passing fault in the hardware, so it gets a second try.
            (_, Exit::Signal(_)) if self.crashes_again(rank, exit, has_excuse) => {
                let place = self.furthest_place();
                let why =
                    format!("{how} twice {place}, so the program itself seems to crash there");
                self.end(Status::Wrong, why);
            }
            (_, Exit::Signal(_)) => return false,
            _ if has_excuse => return false,
            _ => self.end(Status::Wrong, format!("{how} before its loop had ended")),
        }
        self.results.note_program_status(exit.status());
        true
    }

    /// A process has exited, and never joined the job.
    pub fn exited_early(&mut self, process: Process, status: i32) {
        let why = match status {
            0 => "the program ended without joining the job: it must call ftcore::main, \
                  ftcore_init or ftcore_init_mpi"
                .into(),
            _ => {
                format!("process {} exited with status {status} before joining the job", process.0)
            }
        };
        self.end(Status::Wrong, why);
        self.results.note_program_status(status);
    }

    /// The process whose own error has ended the job. It may have output left to flush.
    pub fn culprit(&self) -> Option<Process> {
        self.culprit
    }

    pub fn culprit_exited(&mut self, exit: Exit) {
        self.results.note_program_status(exit.status());
    }

    /// A process has died after the end was declared. What a rank does after its loop is part of
    /// the job's result, so it is done again.
    pub(super) fn lost_after_loop(&mut self, process: Process, cause: &str) {
        let has_work = |&rank: &_| {
            self.plan.must_finalize || self.plan.is_stepper(rank) && !self.plan.ends_with_loop
        };
        let rank = self.seating.rank_of(process).filter(has_work);
        let Some(rank) = rank.filter(|_| !self.results.has_failed()) else {
            return self.leave(process);
        };
        let cause = format!("rank {rank} {cause} after its loop");
        (self.stage, self.results.finished_at) = (Stage::Running, None);
        self.announce(Event::Failure { rank: Some(rank), cause: cause.clone() });
        self.episode().lost.insert(rank);
        self.note_setback(Some(rank), false);
        self.relaunch(cause);
    }

    fn leave(&mut self, process: Process) {
        self.seating.mark_dead(process);
        self.commands.push(Command::Kill(process));
        if self.seating.living().next().is_none() {
            self.stage = Stage::Over;
        }
    }
}
