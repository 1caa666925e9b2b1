//! A rank's part in a new generation.

use super::faults::InjectedFaults;
use super::{RankState, Resume};
use crate::checkpoint::Checkpointer;
use crate::control::{Redo, Restart, ToSupervisor, ViewChange};
use crate::error::Result;
use crate::ids::{Rank, StepId};
use crate::log::{Backlog, Replay};
use crate::rma::{Mailbox, Target};

impl RankState {
    pub(super) fn change_view(&mut self, view: ViewChange) {
        let ViewChange {
            generation, lost_since_commit: lost, rebuilds, unrestored, restart, ..
        } = view;
        assert!(generation > self.out.generation, "generations only grow");
        assert!(self.end_direct_access(), "no origin is in the windows at a view change");
        assert_eq!(view.rank, self.rank(), "a process keeps its rank");
        (self.out.generation, self.membership, self.failed) =
            (generation, view.membership, view.failed);
        self.faults = InjectedFaults::new(view.kills, view.corruptions);
        self.rounds.restart(view.request, !view.unsaved);
        self.logs.round_abandoned();
        self.boundaries.change_view();
        let past = view.past;
        if view.is_logging_stopped {
            self.logs.stop(self.step(), &mut self.out);
        }
        self.redo = view.redo.map(|redo| Redo { until: redo.until.max(self.place()), ..redo });
        let (rank, step) = (self.rank(), self.position.step.map(|_| self.place()));

        if let Restart::Adopt(round) = restart {
            let whole =
                self.checkpointer.as_mut().is_none_or(|c| c.adopt(rank, round, !view.is_unchecked));
            self.out.notify(ToSupervisor::Adopted { whole });
        }
        if let Restart::Adopt(_) | Restart::Wait = restart {
            return self.go_back(Resume::Wait);
        }
        if let Some(checkpointer) = &mut self.checkpointer {
            let rolls_back = matches!(restart, Restart::Rollback(_));
            checkpointer.abandon(&lost, view.lacks_parity || view.is_unchecked, rolls_back);
            // A rollback makes the coordinated set the latest.
            let absent = if rolls_back { &unrestored } else { &lost };
            checkpointer.start_rebuild(&rebuilds, [absent, &unrestored], &self.out);
        }
        let (mut holds_logs_for, mut gap, doubt) = (Vec::new(), None, self.take_doubt());
        match restart {
            Restart::Adopt(_) | Restart::Wait => {}
            Restart::Rollback(from) => self.go_back(Resume::Restore(from)),
            Restart::Repair(lost) => self.go_back(Resume::Repair(lost)),
            Restart::Replay(from) if lost.contains(&rank) => {
                self.go_back(Resume::Restore(from));
                let replaying = lost.iter().filter(|&&lost| self.plan.is_app_rank(lost));
                let is_alone = replaying.count() == 1;
                self.replay = Some(Replay::new(is_alone, past));
                self.boundaries.begin_replay(is_alone);
            }
            Restart::Replay(from) => {
                gap = doubt;
                for lost in lost {
                    match self.logs.send_replay_log(lost, from, &mut self.out) {
                        Ok(holds_log) => holds_logs_for.extend(holds_log.then_some(lost)),
                        Err(why) => gap = Some(why),
                    }
                }
            }
        }
        // A rollback follows. Until then, the replacement must get nothing from beyond the gap.
        if gap.is_some() {
            self.resume = Some(Resume::Wait);
        }
        self.out.notify(ToSupervisor::ViewAcknowledged { step, holds_logs_for, gap });
    }

    /// Forgets all traffic. The program's memory is left alone until it is back in its loop.
    fn go_back(&mut self, resume: Resume) {
        (self.target, self.mailbox) = (Target::default(), Mailbox::default());
        self.backlog = Backlog::default();
        (self.messaging, self.boundaries) = Default::default();
        (self.replay, self.resume) = (None, Some(resume));
        self.position.is_open = false;
        self.logs.restart();
    }

    /// Where the program must go on, if a view change has interrupted it.
    pub fn pending_resume(&self) -> Option<&Resume> {
        self.resume.as_ref()
    }

    /// Restores the state once all that it takes has arrived, and says where to go on.
    pub fn poll_resume(&mut self) -> Result<Option<Resume>> {
        if self.is_rebuilding() || !self.replay.as_ref().is_none_or(Replay::can_start) {
            return Ok(None);
        }
        let to_start = match &self.resume {
            None | Some(Resume::Wait) => return Ok(None),
            Some(Resume::Restore(from)) => Some(*from == StepId::SETUP),
            Some(Resume::Repair(lost)) => {
                lost.contains(&self.rank()).then_some(!self.has_checkpoint())
            }
        };
        if let Some((to_start, checkpointer)) = to_start.zip(self.checkpointer.as_mut())
            && !checkpointer.restore(&mut self.regions, to_start)?
        {
            self.report_damage();
            return Ok(None);
        }
        if let Some(Resume::Restore(from)) = self.resume {
            self.out.notify(ToSupervisor::Resumed(from));
        }
        Ok(self.resume.take())
    }

    /// Restores a deferred region, straight into the buffer that it stands for. If the checkpoint is
    /// damaged, this says so and returns false, and a relaunch follows.
    pub fn restore_into(&mut self, name: &str, buffer: &mut [u8]) -> bool {
        let is_whole = self.checkpointer.as_ref().is_some_and(|c| c.read_region(name, buffer));
        if !is_whole {
            self.report_damage();
        }
        is_whole
    }

    /// Says that the checkpoint is damaged, and waits for the relaunch.
    pub fn report_damage(&mut self) {
        self.refuse(ToSupervisor::Damaged);
    }

    /// Says why the rank cannot go on from its checkpoint, and waits for what follows.
    pub fn refuse(&mut self, why: ToSupervisor) {
        self.resume = Some(Resume::Wait);
        self.out.notify(why);
    }

    /// Says that the rung in progress cannot serve, and waits for the next view change.
    pub fn abandon_rung(&mut self, why: String) {
        if !matches!(self.resume.replace(Resume::Wait), Some(Resume::Wait)) {
            self.out.notify(ToSupervisor::RungFailed(why));
        }
    }

    /// The ranks whose failure the last view change recovers from.
    pub fn failed_ranks(&self) -> &[Rank] {
        &self.failed
    }

    /// The work that the last view change makes the rank repeat, until it has done so.
    pub fn redo(&self) -> Option<Redo> {
        self.redo
    }

    /// Whether this rank's image is still being put together from its group's shares.
    pub fn is_rebuilding(&self) -> bool {
        self.checkpointer.as_ref().is_some_and(Checkpointer::is_rebuilding)
    }

    /// Whether this process took its rank in a local recovery that is still in progress.
    pub fn is_replacement(&self) -> bool {
        self.replay.is_some()
    }

    /// Whether peers have seen things that the replay has yet to do again.
    #[inline]
    pub fn is_catching_up(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| !replay.has_caught_up())
    }

    pub(super) fn request_logs(&mut self) {
        let step = self.step();
        if let Some(replay) = self.replay.as_mut().filter(|_| self.resume.is_none()) {
            replay.request_logs(step, &mut self.out);
        }
    }

    #[inline]
    pub(super) fn check_replay(&mut self) {
        if let Some(why) = self.replay.as_ref().and_then(Replay::departure) {
            self.abandon_rung(why.to_owned());
        }
    }

    /// The program waits for a peer, and nothing has arrived.
    #[inline]
    pub fn handle_blocked(&mut self) {
        let step = self.step();
        self.boundaries.note_blocked();
        self.replay.iter_mut().for_each(|replay| replay.blocked(step));
        self.check_replay();
    }
}
