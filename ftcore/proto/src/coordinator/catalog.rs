//! Which checkpoints in memory count, and when the next is due.
//!
//! A round is committed once every rank in it has stored its image and every holder concerned has
//! its parity. Until then the one before stays whole, and a new generation forgets the round.
//!
//! All other ranks must have reached its boundary too. A replay from the new checkpoint sends
//! nothing from before it, so nobody may still be waiting for that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::control::{CheckpointRequest, Rebuild};
use crate::format::ImageDescriptor;
use crate::ids::{Rank, Round, StepId, StoreId};
use crate::parity::ParityGroup;
use crate::plan::Plan;
use crate::report::{CheckpointCost, CheckpointKind, Checkpoints};
use crate::settings::Protocol;

/// A rank's newest checkpoint in a set. `None` is the state that the set-up code makes.
type CatalogEntry = Option<(StepId, ImageDescriptor)>;

/// What has been heard of a round that is not yet committed.
#[derive(Default)]
struct Votes {
    scope: Option<RoundScope>,
    stored: BTreeMap<Rank, ImageDescriptor>,
    held: BTreeSet<Rank>,
    passed: usize,
    cost: CheckpointCost,
    start: Option<Duration>,
}

/// Who takes part in a round.
struct RoundScope {
    /// `None` for all.
    ranks: Option<Vec<Rank>>,
    demanded: u32,
    holders: usize,
}

/// A round that has just been committed.
pub(super) struct Commit {
    /// `None` for all.
    pub ranks: Option<Vec<Rank>>,
    /// The stores that held the coordinated checkpoint before, and are of no more use.
    pub obsolete: Vec<StoreId>,
}

pub(super) struct CheckpointCatalog {
    groups: Vec<ParityGroup>,
    /// The index of each rank's group.
    group_of: BTreeMap<Rank, usize>,
    /// The coordinated checkpoint, if there is one, and the stores that have it.
    round: Option<Round>,
    stores: Vec<StoreId>,
    /// Whether it is of no use without the disk: it came from there, or too many stores are gone.
    lacks_parity: bool,
    /// Whether a launch has taken it over without hashing its blocks.
    is_unchecked: bool,
    /// From then on every launch hashes them, which tells whose store is at fault.
    has_seen_damage: bool,
    coordinated: Vec<CatalogEntry>,
    latest: Vec<CatalogEntry>,
    votes: BTreeMap<Round, Votes>,
    counts: Checkpoints,
    cost: Option<CheckpointCost>,
    /// Stands in for the cost until a checkpoint has been measured.
    estimate: Duration,
    due_at: Option<Duration>,
}

impl CheckpointCatalog {
    pub fn new(plan: &Plan) -> Self {
        let groups = plan.layout.as_ref().map_or_else(|| plan.groups(), |l| l.groups.clone());
        let members = groups.iter().enumerate();
        let group_of = members.flat_map(|(index, group)| group.ranks().map(move |r| (r, index)));
        Self {
            group_of: group_of.collect(),
            groups,
            round: None,
            stores: Vec::new(),
            lacks_parity: false,
            is_unchecked: false,
            has_seen_damage: false,
            coordinated: vec![None; plan.app_ranks()],
            latest: vec![None; plan.app_ranks()],
            votes: BTreeMap::new(),
            counts: Checkpoints::default(),
            cost: None,
            estimate: Duration::from_millis(1),
            due_at: None,
        }
    }

    /// Forgets every checkpoint but not the statistics, and returns the stores that had them.
    pub fn clear(&mut self, plan: &Plan) -> Vec<StoreId> {
        let empty = Self { counts: self.counts, cost: self.cost, ..Self::new(plan) };
        std::mem::replace(self, empty).stores
    }

    pub fn groups(&self) -> &[ParityGroup] {
        &self.groups
    }

    pub fn group_of(&self, rank: Rank) -> Option<&ParityGroup> {
        self.group_of.get(&rank).map(|&index| &self.groups[index])
    }

    /// The coordinated checkpoint.
    pub fn round(&self) -> Option<Round> {
        self.round
    }

    /// By rank, the stores that have the coordinated checkpoint.
    pub fn stores(&self) -> &[StoreId] {
        &self.stores
    }

    pub fn lacks_parity(&self) -> bool {
        self.lacks_parity
    }

    pub fn mark_parity_lost(&mut self) {
        self.lacks_parity = true;
    }

    pub fn is_unchecked(&self) -> bool {
        self.is_unchecked
    }

    /// A new launch is about to take the coordinated checkpoint over.
    pub fn note_adoption(&mut self) {
        self.is_unchecked = !self.has_seen_damage;
    }

    pub fn note_damage(&mut self) {
        self.has_seen_damage = true;
    }

    pub fn counts(&self) -> Checkpoints {
        self.counts
    }

    pub fn count_disk_write(&mut self) {
        self.counts.disk += 1;
    }

    /// What the last coordinated checkpoint took.
    pub fn cost(&self) -> Option<CheckpointCost> {
        self.cost
    }

    /// The ranks have read a checkpoint from disk.
    pub fn start_from(&mut self, round: Round, images: impl Iterator<Item = ImageDescriptor>) {
        self.coordinated = images.map(|image| Some((round.boundary, image))).collect();
        (self.round, self.lacks_parity) = (Some(round), true);
    }

    /// Forgets the rounds that are not committed.
    pub fn abandon(&mut self) {
        self.votes.clear();
    }

    /// Forgets the uncoordinated checkpoints, and returns where a rollback goes on.
    pub fn roll_back(&mut self) -> StepId {
        self.latest.clone_from(&self.coordinated);
        self.round.map_or(StepId::SETUP, |round| round.boundary)
    }

    /// Whether there is no checkpoint, of all ranks or of any one.
    pub fn is_empty(&self) -> bool {
        self.round.is_none() && self.latest.iter().all(Option::is_none)
    }

    /// That of the coordinated checkpoint.
    pub fn kind(&self) -> Option<CheckpointKind> {
        let are_images = self.coordinated.iter().flatten().all(|(_, image)| image.has_process());
        self.round.map(|_| if are_images { CheckpointKind::Image } else { CheckpointKind::Buffers })
    }

    /// Whether the rank's latest checkpoint has an image of its process.
    pub fn has_process(&self, rank: Rank) -> bool {
        self.latest[rank.index()].as_ref().is_some_and(|(_, image)| image.has_process())
    }

    /// Whether it has a coordinated checkpoint with its parity, and no rank has a newer one.
    pub fn has_only_coordinated(&self) -> bool {
        let is_of =
            |round: Round| self.latest.iter().flatten().all(|(it, _)| *it == round.boundary);
        !self.lacks_parity && self.round.is_some_and(is_of)
    }

    /// Where a replay of this rank starts.
    pub fn boundary_of(&self, rank: Rank) -> StepId {
        self.latest[rank.index()].as_ref().map_or(StepId::SETUP, |(boundary, _)| *boundary)
    }

    /// The latest images of those `ranks` that have one.
    pub fn images_of(&self, ranks: impl IntoIterator<Item = Rank>) -> Vec<(Rank, ImageDescriptor)> {
        let image = |rank: Rank| Some((rank, self.latest.get(rank.index())?.as_ref()?.1.clone()));
        ranks.into_iter().filter_map(image).collect()
    }

    /// The images to rebuild when these ranks are `lost`, and they alone or `all` go back.
    pub fn images_needed(&self, lost: &[Rank], all: bool) -> Vec<(Rank, ImageDescriptor)> {
        match all && self.groups.iter().any(|group| !group.keeps_images()) {
            true => self.images_of((0..self.latest.len()).map(Rank::new)),
            false => self.images_of(lost.iter().copied()),
        }
    }

    /// What a lost rank needs for a local recovery, if anything. Unless it `is_unrestored`, it has
    /// its part of the coordinated checkpoint.
    pub fn rebuild_for_replay(&self, rank: Rank, is_unrestored: bool) -> Option<Rebuild> {
        // Without images at home, nobody could work out the parity that it held.
        let round = self.round.filter(|_| {
            !self.lacks_parity && self.group_of(rank).is_some_and(ParityGroup::keeps_images)
        });
        let entry = |set: &[CatalogEntry]| set.get(rank.index()).cloned().flatten();
        let is_newer =
            |(boundary, _): &(StepId, _)| round.is_none_or(|round| round.boundary != *boundary);
        let latest = entry(&self.latest).filter(is_newer).map(|(_, image)| image);
        let coordinated = round
            .filter(|_| is_unrestored)
            .map(|round| (round, entry(&self.coordinated).map(|(_, image)| image)));
        (latest.is_some() || coordinated.is_some()).then_some(Rebuild { rank, latest, coordinated })
    }

    /// A rank's part of the coordinated checkpoint is now in `store`. Returns the one that had it.
    pub fn move_store(&mut self, rank: Rank, store: StoreId) -> Option<StoreId> {
        Some(std::mem::replace(&mut self.stores[rank.index()], store)).filter(|&old| old != store)
    }

    /// The rounds that have been heard of, and are not committed.
    pub fn open_rounds(&self) -> Vec<Round> {
        self.votes.keys().copied().collect()
    }

    /// A rank whose image is needed then, and cannot be rebuilt.
    pub fn beyond_parity(&self, lost: &[Rank], all: bool) -> Option<Rank> {
        self.images_needed(lost, all).into_iter().map(|(rank, _)| rank).find(|&rank| {
            self.lacks_parity
                || self.group_of(rank).is_none_or(|g| g.stripes().rebuild(rank, lost).is_none())
        })
    }

    /// A rank took this long to go through its state once. A checkpoint does so about once for the
    /// copy and twice for each parity.
    pub fn note_scan(&mut self, plan: &Plan, scan: Duration) {
        self.estimate = self.estimate.max(scan * (1 + 2 * plan.settings.parity as u32));
    }

    /// Starts the interval.
    pub fn schedule(&mut self, plan: &Plan, now: Duration) {
        let cost = self.cost.map_or(self.estimate.as_secs_f64(), |cost| cost.complete_seconds);
        let period = plan.settings.interval.period(cost.max(1e-4), plan.settings.mtbf);
        let due_at = period.map(|period| self.earliest_next(now).max(now + period));
        self.due_at = due_at.filter(|_| plan.protocol() != Protocol::None);
    }

    /// After a checkpoint the program runs for at least as long as that took, however short the interval.
    pub fn earliest_next(&self, now: Duration) -> Duration {
        now + Duration::from_secs_f64(self.cost.map_or(0.0, |cost| cost.complete_seconds))
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.due_at
    }

    /// What to ask of rank 0, if the interval is over.
    pub fn poll_due(&mut self, plan: &Plan, now: Duration) -> Option<CheckpointRequest> {
        self.due_at.take_if(|at| *at <= now)?;
        // The program's own checkpoints are never committed here, so no commit restarts the interval.
        let own = plan.protocol() == Protocol::Abft;
        if own {
            self.schedule(plan, now);
        }
        Some(CheckpointRequest { all: !own, own, halt: false })
    }

    /// A round has begun for these ranks or (`None`) for all.
    pub fn handle_began(&mut self, round: Round, ranks: Option<Vec<Rank>>, demanded: u32) {
        let includes = |rank| ranks.as_ref().is_none_or(|ranks| ranks.contains(&rank));
        let groups =
            self.groups.iter().filter(|group| group.members.iter().any(|&rank| includes(rank)));
        let holders = groups.map(|group| group.stripes().holders_of(includes).len()).sum();
        self.votes.entry(round).or_default().scope = Some(RoundScope { ranks, demanded, holders });
    }

    /// A rank has stored its image by `now`, having been stopped for `stop`.
    pub fn handle_stored(
        &mut self,
        round: Round,
        (rank, image): (Rank, ImageDescriptor),
        (stop, written): (Duration, u64),
        now: Duration,
    ) {
        let votes = self.votes.entry(round).or_default();
        votes.start.get_or_insert(now.saturating_sub(stop));
        votes.cost.stop_seconds = votes.cost.stop_seconds.max(stop.as_secs_f64());
        votes.cost.state_bytes += image.state_bytes();
        votes.cost.written_bytes += written;
        let earlier = votes.stored.insert(rank, image);
        assert!(earlier.is_none(), "a rank stores one image in a round");
    }

    /// A holder's parity is complete.
    pub fn handle_held(&mut self, round: Round, rank: Rank) {
        self.votes.entry(round).or_default().held.insert(rank);
    }

    /// A rank with no part in the round has reached its boundary.
    pub fn handle_passed(&mut self, round: Round) {
        self.votes.entry(round).or_default().passed += 1;
    }

    /// Commits the round if it is complete among this many application ranks, whose `stores` these are.
    pub fn poll_commit(
        &mut self,
        round: Round,
        (ranks, stores): (usize, &[StoreId]),
        now: Duration,
    ) -> Option<Commit> {
        let votes = self.votes.get(&round)?;
        let holders = votes.scope.as_ref()?.holders;
        if votes.stored.len() + votes.passed < ranks || votes.held.len() != holders {
            return None;
        }
        let Votes { scope, stored, mut cost, start, .. } = self.votes.remove(&round)?;
        let RoundScope { ranks, demanded, .. } = scope?;
        for (rank, image) in stored {
            assert!(
                self.boundary_of(rank) <= round.boundary,
                "no older state displaces a newer one"
            );
            self.latest[rank.index()] = Some((round.boundary, image));
        }
        self.counts.coordinated += u64::from(ranks.is_none());
        self.counts.uncoordinated += ranks.as_ref().map_or(0, |ranks| ranks.len() as u64);
        self.counts.demand += u64::from(demanded);
        if ranks.is_some() {
            return Some(Commit { ranks, obsolete: Vec::new() });
        }
        cost.complete_seconds = now.saturating_sub(start.unwrap_or(now)).as_secs_f64();
        self.coordinated.clone_from(&self.latest);
        (self.round, self.cost, self.lacks_parity) = (Some(round), Some(cost), false);
        self.is_unchecked = false;
        let old = std::mem::replace(&mut self.stores, stores.to_vec());
        let replaced = old.into_iter().zip(stores).filter(|(old, new)| old != *new);
        Some(Commit { ranks, obsolete: replaced.map(|(old, _)| old).collect() })
    }
}
