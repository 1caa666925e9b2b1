//! Failures, and the choice of the rung that recovers from them.
//!
//! An *episode* lasts from a failure until the job is protected again. Within one, the job only
//! goes down the ladder, and each decision starts afresh with all the ranks lost so far.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::ledger::Ledger;
use super::seating::Seating;
use super::{Command, Coordinator, Stage};
use crate::Status;
use crate::control::{Action, Label, Order};
use crate::durable::Findings;
use crate::event::Event;
use crate::ids::{Process, Rank, StepId, name_ranks};
use crate::options::{OnFailure, Protocol};
use crate::report::{Recovery, Rung};

/// Ranks that die together are rarely noticed in the same instant.
const GRACE: Duration = Duration::from_millis(1);
pub(super) struct Episode {
    started: Duration,
    pub decide_at: Option<Duration>,
    /// Whether anything has been decreed for it.
    pub is_under_way: bool,
    rung: Rung,
    reason: Option<String>,
    pub lost: BTreeSet<Rank>,
    /// Those of them whose state the program has yet to rebuild, under `abft`.
    unrepaired: BTreeSet<Rank>,
    /// The ranks that have yet to answer the decree, and each replacement's witnesses so far.
    unheard: usize,
    witnesses: BTreeMap<Rank, Vec<Rank>>,
    /// The ranks that have yet to go on computing.
    pub stopped: BTreeSet<Rank>,
    restarted: Option<Duration>,
    from: Option<StepId>,
}

impl Coordinator {
    /// A process is dead, or has been declared so.
    pub fn lost(&mut self, process: Process, cause: &str) {
        if self.stage == Stage::Over || !self.seating.is_alive(process) {
            return;
        }
        if self.stage == Stage::Ending {
            return self.lost_after_loop(process, cause);
        }
        self.seating.mark_dead(process);
        self.note_loss(process);
        self.commands.push(Command::Kill(process));
        let (rank, injected) = (
            self.seating.rank_of(process).filter(|_| self.is_seated(process)),
            self.injector.dying.remove(&process),
        );
        let store = self.seating.store_of(process);
        if injected || !self.ledger.stores.contains(&store) {
            self.commands.push(Command::Remove(store));
        }
        let who = rank.map_or("a spare".into(), |rank| format!("rank {rank}"));
        let cause = format!("{who} {}", if injected { "was killed by --kill" } else { cause });
        self.announce(Event::Failure { rank, cause: cause.clone() });
        if self.stage != Stage::Running {
            self.episode().lost.extend(rank);
            self.note_setback(rank, injected);
            return self.relaunch(format!("{cause} while the job was starting"));
        }
        if let Some(rank) = rank {
            self.exposed.insert(rank);
            if !self.plan.ends_with_loop {
                // Even if it has finished its loop, it has yet to do what follows.
                self.answered.remove(&rank);
            }
            self.abandon_write();
            self.note_setback(Some(rank), injected);
            let has_state = self.plan.is_stepper(rank);
            self.episode().lost.insert(rank);
            self.episode().unrepaired.extend(has_state.then_some(rank));
        } else if !injected {
            return;
        }
        let decide_at = if injected { self.now } else { self.now + GRACE };
        self.episode().decide_at.get_or_insert(decide_at);
    }

    /// The launcher has died, or the job has stopped moving.
    pub fn broken(&mut self, cause: &str) {
        match self.stage {
            Stage::Over => {}
            Stage::Ending => self.stage = Stage::Over,
            _ => {
                self.announce(Event::Failure { rank: None, cause: cause.to_owned() });
                self.note_setback(None, false);
                self.relaunch(cause.to_owned());
            }
        }
    }

    /// Nothing moves, and these processes wait in these calls. If `all_delivered`, no message is
    /// on its way, so outside a recovery it is the program that has deadlocked.
    pub fn stalled(&mut self, waits: Vec<(Process, String)>, all_delivered: bool) {
        const NAMED: usize = 8;
        let waits = waits.into_iter().filter_map(|(process, call)| {
            Some(format!("rank {} waits in {call}", self.seating.rank_of(process)?))
        });
        let waits = waits.take(NAMED).collect::<Vec<_>>().join(", ");
        match self.stage {
            Stage::Running if self.episode.is_some() => {
                self.cannot(format!("the recovery stalled: {waits}"))
            }
            Stage::Running if all_delivered && !waits.is_empty() => {
                self.end(Status::Wrong, format!("the program has deadlocked: {waits}"));
            }
            _ => self.broken(&format!("the job stalled: {waits}")),
        }
    }

    /// The rung in progress cannot serve.
    pub(super) fn cannot(&mut self, why: String) {
        let now = self.now;
        if self.episode.as_ref().is_none_or(|episode| episode.rung >= Rung::Rollback) {
            return self.broken(&why);
        }
        self.descend(Rung::Rollback, why);
        self.episode().decide_at.get_or_insert(now);
    }

    pub(super) fn episode(&mut self) -> &mut Episode {
        self.episode.get_or_insert_with(|| Episode {
            started: self.now,
            decide_at: None,
            is_under_way: false,
            rung: Rung::Abft,
            reason: None,
            lost: BTreeSet::new(),
            unrepaired: BTreeSet::new(),
            unheard: 0,
            witnesses: BTreeMap::new(),
            stopped: BTreeSet::new(),
            restarted: None,
            from: None,
        })
    }

    pub fn is_deciding(&self) -> bool {
        !self.injector.dying.is_empty()
            || self.episode.as_ref().is_some_and(|e| e.decide_at.is_some())
    }

    pub(super) fn descend(&mut self, rung: Rung, why: String) {
        let episode = self.episode();
        if episode.rung < rung {
            (episode.rung, episode.reason) = (rung, Some(why));
        }
    }

    pub(super) fn recover(&mut self) {
        if !self.injector.dying.is_empty() {
            return;
        }
        let lost = format!("{} failed", name_ranks(&self.exposed));
        if self.gives_up(&lost) {
            return;
        }
        if self.plan.options.on_failure == OnFailure::Blank && !self.make_holes() {
            return;
        }
        if let Some(why) = self.plan.frailty.clone() {
            return self.relaunch(why);
        }
        let exposed: Vec<Rank> = self.exposed.iter().copied().collect();
        let too_many = format!("{lost} together, which is more than the parity covers");
        if self.beyond_parity(&exposed, false).is_some() {
            self.descend(Rung::Rollback, too_many.clone());
        }
        let rung = self.choose(&exposed);
        if rung >= Rung::Rollback {
            self.ledger.roll_back();
        }
        if self.beyond_parity(&exposed, rung >= Rung::Rollback).is_some() {
            // The stores of processes that merely died are still there for a new launch to open.
            return self.relaunch(too_many);
        }
        if rung >= Rung::Rollback && self.ledger.round.is_none() && self.has_stdin {
            return self.relaunch("the set-up has to read standard input again".into());
        }
        let Some(spares) = self.seat_spares(&exposed) else {
            return self.relaunch("no spare was left".into());
        };
        spares.into_iter().for_each(|spare| self.announce_start(spare));
        let steppers: Vec<Rank> =
            exposed.iter().copied().filter(|&rank| self.plan.is_stepper(rank)).collect();
        match rung {
            Rung::Abft => self.repair(),
            Rung::Local => self.replay(&steppers),
            _ => self.roll_back(),
        }
    }

    /// The highest rung that can serve.
    fn choose(&mut self, exposed: &[Rank]) -> Rung {
        let steppers: Vec<Rank> =
            exposed.iter().copied().filter(|&rank| self.plan.is_stepper(rank)).collect();
        let witnesses = exposed.iter().filter(|&&rank| !self.plan.is_holder(rank)).count();
        let boundaries: BTreeSet<_> =
            steppers.iter().map(|&rank| self.ledger.boundary_of(rank)).collect();
        let together = format!("{} were lost together", name_ranks(exposed));
        let protocol = self.plan.protocol();
        if protocol == Protocol::Abft {
            return self.episode().rung;
        } else if (!protocol.logs() || self.is_explicit) && !steppers.is_empty() {
            let episode = self.episode();
            episode.rung = episode.rung.max(Rung::Rollback);
        } else if witnesses > 1 && steppers.iter().any(|rank| self.racy.contains(rank)) {
            self.descend(
                Rung::Rollback,
                format!(
                    "{together}, and logs serve one at a time when the order of accesses is free"
                ),
            );
        } else if steppers.iter().any(|&rank| self.is_on_last_try(rank)) {
            // It may be the logs themselves that are too much for its memory.
            self.descend(Rung::Rollback, "replacements kept dying in their replay".into());
        } else if boundaries.len() > 1 {
            self.descend(
                Rung::Rollback,
                format!("{together}, and their checkpoints are of different steps"),
            );
        }
        let episode = self.episode();
        episode.rung = episode.rung.max(Rung::Local);
        episode.rung
    }

    /// The images to rebuild when these ranks are `lost`, and they alone or `all` go back.
    fn images_needed(&self, lost: &[Rank], all: bool) -> Vec<(Rank, Label)> {
        match all && self.groups.iter().any(|group| !group.keeps_images()) {
            true => self.ledger.images_of(self.steppers()),
            false => self.ledger.images_of(lost.iter().copied()),
        }
    }

    /// A rank whose image is needed, and cannot be rebuilt.
    pub(super) fn beyond_parity(&self, lost: &[Rank], all: bool) -> Option<Rank> {
        let images = self.images_needed(lost, all);
        images.into_iter().map(|(rank, _)| rank).find(|rank| {
            let group = self.groups.iter().find(|group| group.members.contains(rank));
            self.ledger.bare
                || group.is_none_or(|group| group.stripes().rebuild(*rank, lost).is_none())
        })
    }

    /// If the coordinated checkpoint cannot be rebuilt without the stores of `gone`, falls back
    /// on the disk or else ends the job.
    pub(super) fn is_lost_without(&mut self, gone: &[Rank]) -> bool {
        self.ledger.roll_back();
        let Some(rank) = self.beyond_parity(gone, true) else { return false };
        if self.archive.has_checkpoint() {
            self.ledger.bare = true;
            return false;
        }
        let group = self.groups.iter().find(|group| group.members.contains(&rank));
        let gone: Vec<Rank> =
            group.iter().flat_map(|g| g.ranks()).filter(|r| gone.contains(r)).collect();
        let (ranks, parity) = (name_ranks(&gone), self.plan.options.parity);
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
        let dying = std::mem::take(&mut self.injector.dying);
        self.commands.extend(
            dying.into_iter().map(|process| Command::Remove(self.seating.store_of(process))),
        );
        let is_destroyed = |rank: &Rank| {
            self.ledger
                .stores
                .get(rank.index())
                .is_some_and(|store| self.injector.destroyed.contains(store))
        };
        let gone: Vec<Rank> = self.seats().filter(is_destroyed).collect();
        if self.gives_up(&why) || self.is_lost_without(&gone) {
            return;
        }
        self.descend(Rung::Relaunch, why);
        self.episode().decide_at = None;
        self.stage = Stage::Launching;
        self.ledger.abandon();
        self.abandon_write();
        let stores = self.seating.stores.iter().enumerate();
        let unused = stores.filter(|&(rank, store)| self.ledger.stores.get(rank) != Some(store));
        let removals: Vec<_> = unused.map(|(_, &store)| Command::Remove(store)).collect();
        if let Err(error) = self.shrink() {
            return self.abort(&error);
        }
        self.seating = Seating::for_launch(&self.plan, self.seating.launch + 1);
        self.commands.push(Command::Launch(self.seating.launch));
        self.commands.extend(removals);
    }

    /// Gives up every checkpoint, since the program cannot take them back.
    pub(super) fn start_over(&mut self, why: String) {
        self.warn(format!("{why}, so the job starts again"));
        let stores = std::mem::take(&mut self.ledger.stores);
        self.commands.extend(stores.into_iter().map(Command::Remove));
        self.ledger = Ledger::succeeding(&self.ledger, &self.plan);
        self.archive.disown();
        self.results.start_from(Findings::default());
        self.results.resumed_from = None;
        self.relaunch(why);
    }

    pub(super) fn roll_back(&mut self) {
        let from = self.ledger.roll_back();
        self.stage = Stage::Running;
        self.restart(self.steppers().collect());
        let exposed: Vec<Rank> = self.exposed.iter().copied().collect();
        self.decree(Action::Rollback(from), &self.images_needed(&exposed, true));
    }

    fn replay(&mut self, steppers: &[Rank]) {
        let from = steppers.first().map_or(StepId::NEVER, |&rank| self.ledger.boundary_of(rank));
        self.restart(steppers.to_vec());
        self.decree(Action::Replay(from), &self.ledger.images_of(steppers.iter().copied()));
    }

    fn repair(&mut self) {
        let lost: Vec<Rank> = self.episode().unrepaired.iter().copied().collect();
        self.restart(self.steppers().collect());
        self.decree(Action::Repair(lost.clone()), &self.ledger.images_of(lost));
    }

    /// These ranks are about to go back.
    fn restart(&mut self, ranks: Vec<Rank>) {
        self.answered.retain(|rank| !ranks.contains(rank));
        let seats = self.plan.seats();
        if let Some(episode) = &mut self.episode {
            (episode.unheard, episode.restarted, episode.from) = (seats, None, None);
            episode.witnesses = ranks.iter().map(|&rank| (rank, Vec::new())).collect();
            episode.is_under_way = true;
            episode.stopped = ranks.into_iter().collect();
        }
    }

    /// Whether a recovery has to end with a checkpoint, to restore parity and the use of logs.
    pub(super) fn needs_checkpoint(&self) -> bool {
        match self.plan.protocol() {
            Protocol::None => false,
            Protocol::Abft => self.ledger.round.is_some(),
            _ => true,
        }
    }

    /// A rank has heard the decree.
    pub(super) fn heard(&mut self, rank: Rank, witness_for: Vec<Rank>, gap: Option<String>) {
        if let Some(why) = gap {
            return self.cannot(why);
        }
        let Some(episode) = self.episode.as_mut().filter(|episode| episode.rung == Rung::Local)
        else {
            return;
        };
        for lost in witness_for {
            episode.witnesses.entry(lost).and_modify(|witnesses| witnesses.push(rank));
        }
        episode.unheard -= 1;
        if episode.unheard == 0 {
            for (lost, witnesses) in std::mem::take(&mut episode.witnesses) {
                self.send(lost, Order::Witnesses(witnesses));
            }
        }
    }

    /// A rank has its state back.
    pub(super) fn resumed(&mut self, rank: Rank, step: StepId) {
        let is_repair = self.episode.as_ref().is_some_and(|episode| episode.rung == Rung::Abft);
        // The checkpoint that follows would put the older state in the newer one's place.
        if let Some(round) = self.ledger.round.filter(|round| is_repair && step < round.boundary) {
            let newer = round.boundary;
            return self
                .cannot(format!("the checksums are of {step}, and a checkpoint of {newer}"));
        }
        let is_deciding = self.is_deciding();
        let Some(episode) = &mut self.episode else { return };
        // Word of a rank's first start can arrive after a failure.
        if !episode.stopped.remove(&rank) {
            return;
        }
        self.results.note_return(rank, step, self.plan.protocol());
        episode.from = Some(step);
        if episode.stopped.is_empty() && !is_deciding {
            episode.restarted = Some(self.now);
            episode.unrepaired.clear();
            if !self.needs_checkpoint() {
                self.exposed.clear();
                self.conclude();
            }
        }
    }

    /// The job is protected again, or has finished.
    pub(super) fn conclude(&mut self) {
        let Some(episode) = self.episode.take() else { return };
        let since = |then: Duration| then.saturating_sub(episode.started).as_secs_f64();
        let recovery = Recovery {
            kind: episode.rung,
            from_step: self.index_of(episode.from.unwrap_or(self.furthest)),
            seconds: since(self.now),
            restart_seconds: since(episode.restarted.unwrap_or(episode.started)),
            ranks: episode.lost.into_iter().collect(),
            reason: episode.reason,
        };
        self.results.forget_positions();
        self.results.recoveries.push(recovery.clone());
        self.announce(Event::Recovered(recovery));
    }
}
