//! Chooses the rung that recovers from the losses so far, and starts it.

use std::collections::BTreeSet;

use super::command::Command;
use super::recovery::ActiveRecovery;
use super::{Coordinator, Stage};
use crate::control::{Rebuild, Restart, ToRank};
use crate::error::Status;
use crate::event::Event;
use crate::format::{ImageDescriptor, ResultSummary};
use crate::ids::{Generation, Rank, StepId, name_ranks};
use crate::plan::{Joining, ProgramKind};
use crate::report::Rung;
use crate::settings::{OnFailure, Protocol};

impl Coordinator {
    pub(super) fn recover(&mut self) {
        if self.injector.has_dying() {
            return;
        }
        if self.program.keeps_stores.is_some() {
            return self.adopt_in_place();
        }
        let cause = format!("{} failed", name_ranks(&self.losses.since_commit()));
        if self.gives_up(&cause) {
            return;
        }
        if !self.make_holes() {
            return;
        }
        if let Some(why) = self.plan.relaunch_reason.clone() {
            return self.relaunch(why);
        }
        let lost = self.losses.since_commit();
        let too_many = format!("{cause} together, which is more than the parity covers");
        if self.catalog.beyond_parity(&lost, false).is_some() {
            let why = match self.losses.unrestored() == lost {
                true => too_many.clone(),
                false => format!("{cause} one after the other, before the first had caught up"),
            };
            self.recovery().descend(Rung::Rollback, Some(why));
        }
        let (rung, why) = self.highest_rung(&lost);
        self.recovery().descend(rung, why);
        let rung = self.recovery().rung();
        if let Some(why) = self.needs_new_processes(rung) {
            return if self.can_roll_back_in_place() {
                self.end_survivors(why)
            } else {
                self.relaunch(why)
            };
        }
        if rung >= Rung::Rollback {
            self.catalog.roll_back();
        }
        if rung >= Rung::Rollback
            && self.catalog.beyond_parity(&self.losses.unrestored(), true).is_some()
        {
            // The stores of processes that merely died are still there for a new launch to open.
            return self.relaunch(too_many);
        }
        if rung >= Rung::Rollback && self.catalog.round().is_none() && self.program.has_stdin {
            return self.relaunch("the set-up has to read standard input again".into());
        }
        let groups = self.catalog.groups();
        let Some(spares) =
            self.host_map.assign_spares(&self.plan, groups, &mut self.rank_map, &lost)
        else {
            return self.relaunch("no spare was left".into());
        };
        // One that an agent starts is announced when it joins.
        if self.plan.joining == Joining::Direct {
            spares.into_iter().for_each(|spare| self.announce_start(spare));
        }
        match rung {
            Rung::Abft => self.repair(),
            Rung::Local => self.replay(&lost),
            _ => self.roll_back(),
        }
    }

    fn app_ranks_among(&self, ranks: &[Rank]) -> Vec<Rank> {
        ranks.iter().copied().filter(|&rank| self.plan.is_app_rank(rank)).collect()
    }

    /// The highest rung that can serve for these losses, and why no higher one that the protocol has.
    fn highest_rung(&self, lost: &[Rank]) -> (Rung, Option<String>) {
        let (protocol, replaying) = (self.plan.protocol(), self.app_ranks_among(lost));
        if protocol == Protocol::Abft {
            return (Rung::Abft, None);
        } else if (!protocol.logs()
            || self.results.is_logging_stopped()
            || self.program.is_explicit)
            && !replaying.is_empty()
        {
            return (Rung::Rollback, None);
        }
        // A dedicated parity holder is the only kind of rank that holds nobody's determinants.
        let log_holders = lost.iter().filter(|&&rank| !self.plan.is_holder(rank)).count();
        let is_nondeterministic = |rank| self.program.nondeterministic.contains(rank);
        let boundaries: BTreeSet<_> =
            replaying.iter().map(|&rank| self.catalog.boundary_of(rank)).collect();
        let together = format!("{} were lost together", name_ranks(lost));
        let why = if log_holders > 1 && replaying.iter().any(is_nondeterministic) {
            format!("{together}, and this program's ranks can only be replayed one at a time")
        } else if replaying.iter().any(|&rank| self.retry_limit.is_on_last_try(rank)) {
            // It may be the logs themselves that are too much for its memory.
            "replacements kept dying in their replay".into()
        } else if boundaries.len() > 1 {
            format!("{together}, and their checkpoints are of different steps")
        } else {
            return (Rung::Local, None);
        };
        (Rung::Rollback, Some(why))
    }

    /// Ends the job if it cannot or should not be recovered.
    fn gives_up(&mut self, cause: &str) -> bool {
        if self.is_terminating() {
            self.stage = Stage::Over;
            return true;
        }
        let verdict = self.retry_limit.verdict(cause).or_else(|| {
            let why = if self.plan.settings.on_failure == OnFailure::Abort {
                "which ends a job under --on-failure abort"
            } else if self.plan.protocol() == Protocol::None
                && self.plan.joining != Joining::Unseen
                && self.stage == Stage::Running
            {
                "and --protocol none keeps nothing to recover from"
            } else {
                return None;
            };
            Some((Status::Lost, format!("{cause}, {why}")))
        });
        verdict.map(|(status, why)| self.end(status, why)).is_some()
    }

    /// If the coordinated checkpoint cannot be rebuilt without the stores of `gone`, falls back
    /// on the disk or else ends the job.
    pub(super) fn is_lost_without(&mut self, gone: &[Rank]) -> bool {
        self.catalog.roll_back();
        let Some(rank) = self.catalog.beyond_parity(gone, true) else { return false };
        if self.disk.has_checkpoint() {
            self.catalog.mark_parity_lost();
            return false;
        }
        let group = self.catalog.group_of(rank);
        let gone: Vec<Rank> =
            group.iter().flat_map(|g| g.ranks()).filter(|r| gone.contains(r)).collect();
        let (ranks, parity) = (name_ranks(&gone), self.plan.settings.parity);
        let why = if group.is_some_and(|group| !group.keeps_images()) {
            format!(
                "the only copy of rank {rank}'s checkpoint was lost with {ranks}; --redundancy partner would have saved the job"
            )
        } else {
            format!(
                "the checkpoints of {ranks} are lost, which is more than their group's parity of {parity} can \
                 rebuild; --parity {} or a --checkpoint-dir would have saved the job",
                gone.len()
            )
        };
        self.end(Status::Lost, why);
        true
    }

    pub(super) fn relaunch(&mut self, why: String) {
        if !self.make_holes() {
            return;
        }
        let dying = self.injector.take_dying();
        self.commands.remove(dying.into_iter().map(|process| self.rank_map.store_of(process)));
        let store_of = |rank: &Rank| self.catalog.stores().get(rank.index()).copied();
        let is_destroyed =
            |rank: &Rank| store_of(rank).is_some_and(|s| self.injector.has_destroyed(s));
        let gone: Vec<Rank> = self.all_ranks().filter(is_destroyed).collect();
        if self.gives_up(&why) || self.is_lost_without(&gone) {
            return;
        }
        self.recovery().descend(Rung::Relaunch, Some(why));
        self.launch_again();
    }

    pub(super) fn launch_again(&mut self) {
        self.recovery.iter_mut().for_each(ActiveRecovery::cancel_decision);
        (self.stage, self.program.has_joined) = (Stage::Launching, false);
        self.program.keeps_stores = None;
        self.forwarded.settle(self.now);
        self.catalog.abandon();
        self.disk.abandon_write();
        let stores = self.rank_map.stores().iter().enumerate();
        let unused = stores.filter(|&(rank, store)| self.catalog.stores().get(rank) != Some(store));
        let unused: Vec<_> = unused.map(|(_, &store)| store).collect();
        if let Err(error) = self.shrink() {
            return self.handle_error(&error);
        }
        self.review_mpi();
        self.rank_map = self.rank_map.relaunch(&self.plan);
        self.commands.push(Command::Launch(self.rank_map.launch()));
        self.commands.remove(unused);
    }

    /// Every process of a launch has started MPI.
    pub(super) fn handle_launched(&mut self) {
        self.injector.forget_destroyed();
        self.losses.take();
        self.answered.clear();
        if self.plan.joining == Joining::Unseen {
            return self.run_unseen();
        }
        let is_in_memory = self.catalog.round().is_some() && !self.catalog.lacks_parity();
        match self.catalog.round() {
            _ if self.disk.has_checkpoint() && !is_in_memory => self.load(),
            Some(round) => {
                self.stage = Stage::Adopting;
                self.catalog.note_adoption();
                self.rank_map.use_stores(self.catalog.stores());
                // An agent's command has been told its rank already.
                let movable = self.all_ranks().filter(|_| self.plan.joining == Joining::Direct);
                let moves = self.host_map.moves_to_stores(self.catalog.stores(), movable);
                self.rank_map.rearrange(&moves);
                moves.into_iter().for_each(|(_, process)| self.announce_start(process));
                self.change_view(Restart::Adopt(round), Vec::new());
            }
            None => self.roll_back(),
        }
    }

    /// A rank has opened the store of an earlier launch.
    pub(super) fn handle_adopted(&mut self, rank: Rank, is_whole: bool) {
        self.answered.insert(rank);
        if !is_whole {
            self.losses.insert(rank);
        }
        if !self.all_have_answered(self.plan.all_ranks()) {
            return;
        } else if self.has_new_holes() {
            // Their processes have taken their ranks by now, and a hole's must stay idle.
            return self
                .relaunch(format!("{} had no store", name_ranks(&self.losses.since_commit())));
        } else if self.is_lost_without(&self.losses.since_commit()) {
            return;
        }
        self.answered.clear();
        if self.catalog.lacks_parity() { self.load() } else { self.roll_back() }
    }

    /// Gives up every checkpoint, since the program cannot take them back.
    pub(super) fn start_over(&mut self, why: String) {
        self.commands.warn(format!("{why}, so the job starts again"));
        self.forget_checkpoints();
        self.relaunch(why);
    }

    pub(super) fn forget_checkpoints(&mut self) {
        self.commands.remove(self.catalog.clear(&self.plan));
        self.disk.disown();
        self.results.start_from(ResultSummary::default());
        self.results.forget_resume();
    }

    pub(super) fn roll_back(&mut self) {
        let from = self.catalog.roll_back();
        self.stage = Stage::Running;
        self.restart(self.app_ranks().collect());
        let images = self.catalog.images_needed(&self.losses.unrestored(), true);
        self.change_view(Restart::Rollback(from), latest_only(images));
    }

    fn replay(&mut self, lost: &[Rank]) {
        let replaying = self.app_ranks_among(lost);
        let from = replaying.first().map_or(StepId::NEVER, |&rank| self.catalog.boundary_of(rank));
        self.restart(replaying.clone());
        let unrestored = self.losses.unrestored();
        let rebuilds = lost
            .iter()
            .filter_map(|&rank| self.catalog.rebuild_for_replay(rank, unrestored.contains(&rank)));
        self.change_view(Restart::Replay(from), rebuilds.collect());
    }

    fn repair(&mut self) {
        let lost = self.recovery().unrepaired();
        self.restart(self.app_ranks().collect());
        self.change_view(Restart::Repair(lost.clone()), latest_only(self.catalog.images_of(lost)));
    }

    /// These ranks, which are in order, are about to go back.
    fn restart(&mut self, ranks: Vec<Rank>) {
        self.answered.retain(|rank| ranks.binary_search(rank).is_err());
        if let Some(recovery) = &mut self.recovery {
            recovery.restart(&ranks, self.plan.all_ranks());
        }
    }

    /// Whether a recovery has to end with a checkpoint, to restore parity and the use of logs.
    pub(super) fn needs_checkpoint(&self) -> bool {
        match self.plan.protocol() {
            Protocol::None => false,
            _ if self.replays_rebuild_everything() => false,
            Protocol::Abft => self.catalog.round().is_some(),
            _ => true,
        }
    }

    /// A rank has acknowledged the view change, and holds logs for these ranks unless they have a `gap`.
    pub(super) fn handle_acknowledgement(
        &mut self,
        rank: Rank,
        holds_for: Vec<Rank>,
        gap: Option<String>,
    ) {
        if let Some(why) = gap {
            return self.abandon_rung(why);
        }
        self.recovery
            .iter_mut()
            .for_each(|recovery| recovery.handle_acknowledgement(rank, &holds_for));
        self.start_replays();
        let is_over = self.recovery.as_ref().is_some_and(ActiveRecovery::had_no_rank_to_restart);
        if is_over && self.is_whole_without_checkpoint() {
            self.finish_without_checkpoint();
        }
    }

    /// No replay starts until it is known here that the job could roll back if it lost another rank.
    fn start_replays(&mut self) {
        let is_due = |recovery: &&mut ActiveRecovery| {
            recovery.rung() == Rung::Local && !self.losses.is_restoring()
        };
        let complete = self.recovery.as_mut().filter(is_due).map(ActiveRecovery::take_log_holders);
        for (lost, holders) in complete.unwrap_or_default() {
            self.send(lost, ToRank::LogHolders(holders));
        }
    }

    /// A replacement has its rank's part of the coordinated checkpoint.
    pub(super) fn handle_restored(&mut self, rank: Rank, generation: Generation) {
        self.losses.note_restored(rank, generation == self.generation);
        let obsolete = self.catalog.move_store(rank, self.rank_map.stores()[rank.index()]);
        self.commands.remove(obsolete);
        self.start_replays();
        self.catalog.open_rounds().into_iter().for_each(|round| self.try_commit(round));
    }

    /// Ends logging for all, here first, so that no replay follows. False if it has ended before.
    pub(super) fn end_logging(&mut self, step: StepId) -> bool {
        let is_news = self.results.note_logging_stopped(step);
        if is_news {
            self.all_ranks().for_each(|rank| self.send(rank, ToRank::StopLogging));
        }
        is_news
    }

    /// Logging costs a rank too much.
    pub(super) fn stop_logging(&mut self, step: StepId, limit: Option<crate::memory::Limit>) {
        if !self.end_logging(step) {
            return;
        } else if let Some(limit) = limit {
            return self
                .commands
                .announce(Event::protection(limit.lapse(self.loss_without_logs())));
        } else if self.plan.program == ProgramKind::Unmarked {
            return self.announce_lapse();
        }
        let loss = self.loss_without_logs();
        let percent = (self.plan.max_overhead().unwrap_or_default() * 1e4).round() / 100.0;
        self.commands.announce(Event::protection(format!(
            "logging would cost more than {percent}% (--max-overhead), so from {step} on a lost rank {loss}"
        )));
    }

    /// A rank has its state back, and goes on at this step.
    pub(super) fn handle_resumed(&mut self, rank: Rank, step: StepId) {
        let (is_deciding, needs_checkpoint) = (self.is_deciding(), self.needs_checkpoint());
        let Some(recovery) = &mut self.recovery else { return };
        // The checkpoint that follows would put the older state in the newer one's place.
        let newer = self.catalog.round().map(|round| round.boundary).filter(|&newer| step < newer);
        if let Some(newer) = newer.filter(|_| recovery.rung() == Rung::Abft) {
            let why = format!("the checksums are of {step}, and a checkpoint of {newer}");
            return self.abandon_rung(why);
        }
        if !recovery.handle_resumed(rank, step) {
            return;
        }
        self.results.note_return(rank, step, self.plan.protocol());
        if !recovery.is_restarting() && !is_deciding {
            recovery.note_restarted(self.now);
            if !needs_checkpoint && recovery.rung() != Rung::Local {
                self.losses.take();
                self.finish_recovery();
            }
        }
    }

    /// The job is protected again, or has finished.
    pub(super) fn finish_recovery(&mut self) {
        let Some(recovery) = self.recovery.take() else { return };
        if self.rank_map.has_lost_agents() {
            self.mpi_record.note_survival();
        }
        let from = recovery.resumed_at().unwrap_or(self.retry_limit.furthest());
        let recovery = recovery.finish(self.results.index_of(from), self.now);
        self.results.forget_positions();
        let has_no_steps =
            self.plan.program == ProgramKind::Unmarked || self.plan.joining == Joining::Unseen;
        let estimated_since =
            has_no_steps.then(|| self.results.running_since().unwrap_or(self.now));
        self.recovery_log.add(recovery, estimated_since, self.now, &mut self.commands);
    }
}

fn latest_only(images: Vec<(Rank, ImageDescriptor)>) -> Vec<Rebuild> {
    images
        .into_iter()
        .map(|(rank, image)| Rebuild { rank, latest: Some(image), coordinated: None })
        .collect()
}
