//! What free loops and the programs on a layer need of the coordinator.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::gathering::GatheringAction;
use super::{Command, Coordinator, FilesCommand, Stage};
use crate::control::{Past, Refusal, Replan, Restart, ToRank};
use crate::error::Status;
use crate::event::Event;
use crate::ids::{Rank, StepId};
use crate::plan::{Plan, ProgramKind};
use crate::report::Rung;

impl Coordinator {
    /// The first process to connect has said what kind of program it runs.
    pub fn handle_program(&mut self, program: ProgramKind) {
        self.plan = Arc::new(Plan { program, ..(*self.plan).clone() });
    }

    /// It has also said that it needs this plan, which has the same processes.
    pub fn handle_plan(&mut self, plan: Arc<Plan>) {
        self.plan = plan;
    }

    /// Whether ranks are held at their boundaries, so that others may wait for them with no deadlock.
    pub fn is_gathering(&self) -> bool {
        self.stage == Stage::Running && self.gathering.is_under_way()
    }

    pub(super) fn gather(&mut self) {
        while let Some(outcome) =
            (self.stage == Stage::Running).then(|| self.gathering.poll(self.now)).flatten()
        {
            match outcome {
                GatheringAction::Order(rank, order) => self.send(rank, ToRank::Boundary(order)),
                GatheringAction::Failed if self.plan.stops_anywhere() => {}
                GatheringAction::Failed => self.commands.warn(
                    "a checkpoint was postponed, because not every rank came to the top of its loop \
                     while the others waited there"
                        .into(),
                ),
            }
        }
    }

    /// What each rank that goes back in this way is told.
    pub(super) fn pasts(&mut self, restart: &Restart) -> BTreeMap<Rank, Past> {
        let lost = self.losses.since_commit();
        let replaying = lost.iter().copied().filter(|&rank| self.plan.is_app_rank(rank));
        let replaying = matches!(restart, Restart::Replay(_)).then(|| Vec::from_iter(replaying));
        self.gathering.restart(self.app_ranks().collect(), replaying.clone());
        self.determinants.retain(|_, _| replaying.is_some());
        self.program.busy.retain(|rank| replaying.as_ref().is_some_and(|r| !r.contains(rank)));
        self.program.takes_no_checkpoints &= replaying.is_some();
        self.program.has_lost_logger &= replaying.is_some();
        let (Restart::Replay(from) | Restart::Rollback(from)) = *restart else {
            return BTreeMap::new();
        };
        let goes_back = |rank| replaying.as_ref().is_none_or(|ranks| ranks.contains(&rank));
        let ranks = self.app_ranks().filter(|&rank| goes_back(rank));
        let ranks = Vec::from_iter(ranks.map(|rank| (rank, self.rank_map.process_of(rank))));
        if !ranks.is_empty() {
            let (is_alone, is_in_place) =
                (replaying.is_some(), self.program.keeps_stores.take().is_some());
            let command = FilesCommand::GoBack { ranks, from, is_alone, is_in_place };
            self.commands.push(Command::Files(command));
        }
        if replaying.is_none() {
            self.results.note_rollback();
        }
        let past = |rank| {
            let held = self.determinants.get(&rank).into_iter().flatten();
            let determinants = held.filter(|record| StepId(record[0]) >= from).copied().collect();
            let ends = self.gathering.ends_of(rank, from);
            (rank, Past { determinants, ends })
        };
        self.app_ranks().filter(|&rank| goes_back(rank)).map(past).collect()
    }

    /// These ranks, or (`None`) all, have checkpointed at `boundary`.
    pub(super) fn settle_pasts(&mut self, boundary: StepId, ranks: Option<&[Rank]>) {
        let held = self.determinants.iter_mut();
        for (_, records) in held.filter(|(rank, _)| ranks.is_none_or(|r| r.contains(rank))) {
            records.retain(|record| StepId(record[0]) >= boundary);
        }
        let oldest = self.app_ranks().map(|rank| self.catalog.boundary_of(rank)).min();
        self.gathering.settle(oldest.unwrap_or(boundary));
        if ranks.is_none() {
            let boundaries = [self.disk.boundaries(), vec![boundary]].concat();
            self.commands.push(Command::Files(FilesCommand::Settle(boundaries)));
            self.program.has_lost_logger = false;
            self.forwarded.settle(self.now);
        }
    }

    /// Whether the next launch goes on from a checkpoint, and not from the start.
    pub fn has_checkpoint(&self) -> bool {
        self.catalog.round().is_some() || self.has_disk_checkpoint()
    }

    pub fn has_disk_checkpoint(&self) -> bool {
        self.disk.has_checkpoint()
    }

    pub fn has_succeeded(&self) -> bool {
        self.stage == Stage::Over && !self.results.has_failed()
    }

    /// The program's files are in the way of going back, or of the replay in progress.
    pub fn handle_refusal(&mut self, refusal: Refusal) {
        let is_replay = self.recovery.as_ref().is_some_and(|it| it.rung() == Rung::Local);
        match refusal {
            _ if matches!(self.stage, Stage::Ending | Stage::Over) => {}
            Refusal::Relaunch(why) | Refusal::StartOver(why) | Refusal::Lost(why) if is_replay => {
                self.abandon_rung(why)
            }
            Refusal::Relaunch(why) => self.handle_broken_launch(&why),
            Refusal::StartOver(why) => self.start_over(why),
            Refusal::Lost(why) => self.end(Status::Lost, format!("the job cannot recover: {why}")),
        }
    }

    /// A replacement has caught up, and has had this many packets.
    pub(super) fn handle_caught_up(&mut self, rank: Rank, packets: u64) {
        if !self.gathering.handle_caught_up(rank) {
            return;
        }
        self.commands.push(Command::Files(FilesCommand::EndReplay));
        if self.is_whole_without_checkpoint() {
            self.retry_limit.note_work(rank, packets);
            self.finish_without_checkpoint();
        }
    }

    pub(super) fn finish_without_checkpoint(&mut self) {
        let lost = self.losses.since_commit();
        self.program.has_lost_logger |=
            lost.iter().any(|&rank| !self.plan.is_app_rank(rank) && !self.plan.is_holder(rank));
        self.losses.take();
        self.finish_recovery();
        // The loss may have undone the round that was due.
        if self.plan.stops_anywhere() && self.catalog.deadline().is_none() {
            self.catalog.schedule(&self.plan, self.now);
        }
    }

    /// A replay from a rank's own checkpoint would not make its older logs again, and no replay
    /// brings back the parity that it held for another's.
    pub(super) fn replays_rebuild_everything(&self) -> bool {
        let is_replayed = |rank: &Rank| self.plan.is_app_rank(*rank);
        // An image costs more than most checkpoints, and needs a call of every rank.
        let has_only_coordinated = self.plan.stops_anywhere()
            && self.recovery.as_ref().is_some_and(|it| it.rung() == Rung::Local)
            && self.losses.since_commit().iter().all(is_replayed)
            && self.catalog.has_only_coordinated();
        self.plan.program.is_carried() && self.catalog.is_empty() || has_only_coordinated
    }

    /// Whether replacements that have made their logs again leave the job as safe as it was.
    pub(super) fn is_whole_without_checkpoint(&self) -> bool {
        self.replays_rebuild_everything()
            && !self.is_deciding()
            && self.recovery.as_ref().is_some_and(|recovery| recovery.rung() != Rung::Rollback)
    }

    /// Why the processes that are there cannot serve for this rung, if they cannot.
    pub(super) fn needs_new_processes(&self, rung: Rung) -> Option<String> {
        let recovery = self.recovery.as_ref().filter(|_| self.plan.program.is_carried())?;
        let lacks_image =
            |&rank: &Rank| self.plan.is_app_rank(rank) && !self.catalog.has_process(rank);
        let has_buffers = !self.catalog.is_empty()
            && (self.program.refuses_images || self.losses.since_commit().iter().any(lacks_image));
        let fallback = match self.results.is_logging_stopped() {
            _ if has_buffers => "the checkpoint has no image to replay from",
            true => "logging had stopped",
            false if self.program.has_lost_logger => "an event logger had been lost",
            false => "a process was lost during a recovery",
        };
        let is_needed = rung >= Rung::Rollback
            || recovery.is_under_way()
            || self.program.has_lost_logger
            || has_buffers;
        let why = is_needed.then(|| recovery.reason().unwrap_or(fallback).to_owned());
        self.program.unreplayable.clone().or(self.forwarded.obstacle()).or(why)
    }

    /// Launches the job again in another way. No recovery is reported, since nothing has failed.
    pub(super) fn handle_replan(&mut self, replan: Replan) {
        let plan = match &replan {
            Replan::Marked => Plan { program: ProgramKind::Marked, ..(*self.plan).clone() },
            Replan::OwnMpi => {
                let mut plan = Plan { program: ProgramKind::Native, ..(*self.plan).clone() };
                plan.is_layer_aside = true;
                match plan.admit_own_mpi() {
                    Ok(()) => plan,
                    Err(error) => return self.handle_error(&error),
                }
            }
            Replan::Trapped(deed) if self.plan.settings.own_mpi => {
                return self.end(Status::Wrong, format!("the program {deed}"));
            }
            Replan::Trapped(deed) => {
                let protection = match self.plan.program {
                    ProgramKind::Unmarked => {
                        "starts it from the beginning; if it has restart files, give --protocol rerun"
                    }
                    _ => "means a relaunch from its named buffers",
                };
                self.commands.warn(format!(
                    "the program {deed}, which ftrma does not support, so it starts again on the \
                     system MPI. There a loss {protection}"
                ));
                self.plan.on_host_mpi(deed)
            }
        };
        self.launch_as(plan);
    }

    pub(super) fn launch_as(&mut self, plan: Plan) {
        if self.plan.stops_anywhere() {
            self.forget_checkpoints();
        }
        if plan.groups() != self.plan.groups() {
            self.commands.remove(self.catalog.clear(&plan));
        }
        if plan.all_ranks() != self.plan.all_ranks() {
            self.injector.forget_kills_of(&self.all_ranks().skip(plan.all_ranks()).collect());
        }
        self.plan = plan.into();
        self.commands.push(Command::Introduce);
        self.launch_again();
    }

    /// The logs of an unmarked program are of no more use.
    pub(super) fn announce_lapse(&mut self) {
        let limit = match self.plan.max_overhead() {
            Some(_) => "--log-budget or --max-overhead",
            None => "--log-budget",
        };
        let remedy = match self.plan.is_openshmem {
            _ if self.plan.has_images() => "an image would have kept them short",
            true => "shmem_checkpoint_all would need none",
            false => "ftcore_protect and ftcore_mark would keep them short",
        };
        let loss = self.loss_without_logs();
        self.commands.announce(Event::protection(format!(
            "the logs have reached their limit ({limit}), so from now on a lost rank {loss}; {remedy}"
        )));
    }
}
