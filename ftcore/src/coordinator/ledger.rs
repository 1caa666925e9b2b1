//! Which checkpoints count, and when the next is due.
//!
//! A round is committed once every rank in it has stored its image and every holder concerned has
//! its parity. Until then the one before stays whole, and a new generation forgets the round.
//!
//! All other ranks must have reached its boundary too. A replay from the new checkpoint sends
//! nothing from before it, so nobody may still be waiting for that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Command, Coordinator};
use crate::control::{Label, Order};

use crate::event::{Event, Level};
use crate::ids::{Rank, Round, StepId, StoreId};
use crate::options::Protocol;
use crate::plan::Plan;
use crate::report::{CheckpointCost, Checkpoints};

/// A rank's newest checkpoint in a set. `None` is the state that the set-up code makes.
type Entry = Option<(StepId, Label)>;

#[derive(Default)]
pub(super) struct Attempt {
    began: Option<Began>,
    stored: BTreeMap<Rank, Label>,
    held: BTreeSet<Rank>,
    passed: usize,
    cost: CheckpointCost,
    start: Option<Duration>,
}

struct Began {
    ranks: Option<Vec<Rank>>,
    demanded: u32,
    holders: usize,
}

pub(super) struct Ledger {
    /// The coordinated checkpoint, if there is one, and the stores that have it.
    pub round: Option<Round>,
    pub stores: Vec<StoreId>,
    /// Whether it is of no use without the disk: it has no parity, or too many stores are gone.
    pub bare: bool,
    coordinated: Vec<Entry>,
    latest: Vec<Entry>,
    attempts: BTreeMap<Round, Attempt>,
    pub counts: Checkpoints,
    pub cost: Option<CheckpointCost>,
    /// Stands in for the cost until a checkpoint has been measured.
    estimate: Duration,
    pub due_at: Option<Duration>,
}

impl Ledger {
    pub fn new(plan: &Plan) -> Self {
        Self {
            round: None,
            stores: Vec::new(),
            bare: false,
            coordinated: vec![None; plan.steppers()],
            latest: vec![None; plan.steppers()],
            attempts: BTreeMap::new(),
            counts: Checkpoints::default(),
            cost: None,
            estimate: Duration::from_millis(1),
            due_at: None,
        }
    }

    /// For the same job on other ranks.
    pub fn succeeding(old: &Self, plan: &Plan) -> Self {
        Self { counts: old.counts, cost: old.cost, ..Self::new(plan) }
    }

    /// The ranks have read a checkpoint from disk.
    pub fn start_from(&mut self, round: Round, labels: impl Iterator<Item = Label>) {
        self.coordinated = labels.map(|label| Some((round.boundary, label))).collect();
        (self.round, self.bare) = (Some(round), true);
    }

    pub fn abandon(&mut self) {
        self.attempts.clear();
    }

    pub fn roll_back(&mut self) -> StepId {
        self.latest.clone_from(&self.coordinated);
        self.round.map_or(StepId::SETUP, |round| round.boundary)
    }

    pub fn boundary_of(&self, rank: Rank) -> StepId {
        self.latest[rank.index()].as_ref().map_or(StepId::SETUP, |(boundary, _)| *boundary)
    }

    /// The latest images of those `ranks` that have one.
    pub fn images_of(&self, ranks: impl IntoIterator<Item = Rank>) -> Vec<(Rank, Label)> {
        let image = |rank: Rank| Some((rank, self.latest.get(rank.index())?.as_ref()?.1.clone()));
        ranks.into_iter().filter_map(image).collect()
    }

    /// A rank took this long to go through its state once. A checkpoint does so about once for the
    /// copy and twice for each parity.
    pub fn note_scan(&mut self, plan: &Plan, scan: Duration) {
        self.estimate = self.estimate.max(scan * (1 + 2 * plan.options.parity as u32));
    }

    /// Starts the interval.
    pub fn schedule(&mut self, plan: &Plan, now: Duration) {
        let cost = self.cost.map_or(self.estimate.as_secs_f64(), |cost| cost.complete_seconds);
        let period = plan.options.interval.period(cost.max(1e-4), plan.options.mtbf);
        self.due_at =
            period.filter(|_| plan.protocol() != Protocol::None).map(|period| now + period);
    }

    /// Rank 0 has been told that the interval is over.
    pub fn asked(&mut self, plan: &Plan, now: Duration) {
        // The program's own checkpoints are never committed here, which is what else restarts it.
        if plan.protocol() == Protocol::Abft {
            self.schedule(plan, now);
        }
    }
}

impl Coordinator {
    pub(super) fn began(&mut self, round: Round, ranks: Option<Vec<Rank>>, demanded: u32) {
        let includes = |rank| ranks.as_ref().is_none_or(|ranks| ranks.contains(&rank));
        let groups =
            self.groups.iter().filter(|group| group.members.iter().any(|&rank| includes(rank)));
        let holders = groups.map(|group| group.stripes().holders_of(includes).len()).sum();
        self.ledger.attempts.entry(round).or_default().began =
            Some(Began { ranks, demanded, holders });
        self.try_commit(round);
    }

    pub(super) fn stored(
        &mut self,
        rank: Rank,
        round: Round,
        label: Label,
        stop: Duration,
        written: u64,
    ) {
        let attempt = self.ledger.attempts.entry(round).or_default();
        attempt.start.get_or_insert(self.now.saturating_sub(stop));
        attempt.cost.stop_seconds = attempt.cost.stop_seconds.max(stop.as_secs_f64());
        attempt.cost.state_bytes += label.state_bytes();
        attempt.cost.written_bytes += written;
        attempt.stored.insert(rank, label);
        self.try_commit(round);
    }

    pub(super) fn held(&mut self, rank: Rank, round: Round) {
        self.ledger.attempts.entry(round).or_default().held.insert(rank);
        self.try_commit(round);
    }

    pub(super) fn passed(&mut self, round: Round) {
        self.ledger.attempts.entry(round).or_default().passed += 1;
        self.try_commit(round);
    }

    fn try_commit(&mut self, round: Round) {
        let is_complete = |attempt: &Attempt| {
            attempt.began.as_ref().is_some_and(|began| {
                self.is_everyone(attempt.stored.len() + attempt.passed, self.plan.steppers())
                    && attempt.held.len() == began.holders
            })
        };
        // With a loss waiting for its decision, a commit would count on parity that is gone.
        if !self.ledger.attempts.get(&round).is_some_and(is_complete) || self.is_deciding() {
            return;
        }
        let Some(Attempt { began: Some(began), stored, mut cost, start, .. }) =
            self.ledger.attempts.remove(&round)
        else {
            return;
        };
        for (rank, label) in stored {
            self.ledger.latest[rank.index()] = Some((round.boundary, label));
        }
        let counts = &mut self.ledger.counts;
        counts.coordinated += u64::from(began.demanded == 0);
        counts.uncoordinated += u64::from(began.demanded);
        counts.demand += u64::from(began.demanded);
        for rank in self.seats() {
            self.send(rank, Order::Commit { round, ranks: began.ranks.clone() });
        }
        let is_coordinated = began.ranks.is_none();
        self.announce(Event::Checkpoint {
            step: self.index_of(round.boundary),
            level: Level::Memory,
            ranks: began.ranks,
        });
        if is_coordinated {
            cost.complete_seconds =
                self.now.saturating_sub(start.unwrap_or(self.now)).as_secs_f64();
            self.commit_coordinated(round, cost);
        }
    }

    fn commit_coordinated(&mut self, round: Round, cost: CheckpointCost) {
        self.release_heritage();
        let ledger = &mut self.ledger;
        ledger.coordinated.clone_from(&ledger.latest);
        (ledger.round, ledger.cost, ledger.bare) = (Some(round), Some(cost), false);
        let old = std::mem::replace(&mut ledger.stores, self.seating.stores.clone());
        let replaced = old.into_iter().zip(&ledger.stores).filter(|(old, new)| old != *new);
        self.commands.extend(replaced.map(|(old, _)| Command::Remove(old)));
        ledger.schedule(&self.plan, self.now);
        self.reached(round.boundary);
        self.warn_of_undone_lines(round.boundary);
        self.results.settle(round.boundary);
        self.exposed.clear();
        self.conclude();
        self.consider_archiving(round);
    }
}
