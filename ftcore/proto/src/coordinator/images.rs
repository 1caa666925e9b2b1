//! What images of processes mean to the job: who is restored from one, a rollback inside the launch, and
//! what is done when one cannot be taken or restored.

use super::{Command, Coordinator, Stage};
use crate::control::Restart;
use crate::error::Status;
use crate::event::Event;
use crate::ids::{Rank, name_ranks};
use crate::report::{CheckpointKind, Rung};

/// The user is told of so many.
const MOST_OBSTACLES: usize = 8;
/// Every view change lists the launch's dead processes, so after so many a new launch is better.
const MOST_ROLLBACKS: usize = 32;

impl Coordinator {
    /// Whether the process that is now started for a rank is to turn into an image.
    pub fn restores_image(&self, rank: Rank) -> bool {
        let is_in_memory = self.catalog.round().is_some() && !self.catalog.lacks_parity();
        let is_replay = self.recovery.as_ref().is_some_and(|it| it.rung() == Rung::Local);
        let has_image = match self.disk.newest() {
            _ if is_replay && self.stage == Stage::Running => self.catalog.has_process(rank),
            Some(newest) if !is_in_memory => {
                newest.files.iter().all(|it| it.descriptor.has_process())
            }
            _ => self.catalog.kind() == Some(CheckpointKind::Image),
        };
        has_image && self.plan.may_have_images() && !self.program.refuses_images
    }

    /// What a lost rank does to the job once it keeps no logs.
    pub(super) fn loss_without_logs(&self) -> &'static str {
        let never_has_one = self.program.has_obstacle && self.catalog.round().is_none();
        match self.plan.program.is_carried() {
            _ if !self.plan.has_checkpoints() || never_has_one => "starts the job again",
            true if !self.plan.has_images() => "means a relaunch",
            _ => "means a rollback",
        }
    }

    pub(super) fn handle_no_image(&mut self, rank: Rank, why: &str) {
        let has_logs = self.plan.protocol().logs() && !self.results.is_logging_stopped();
        let meanwhile = match (self.catalog.round(), has_logs) {
            _ if !self.plan.stops_anywhere() => {
                "it saves its named buffers, and a loss means a relaunch"
            }
            (Some(_), true) => "a lost rank is replayed from its last image while the logs last",
            (None, true) => "a lost rank is replayed from its start while the logs last",
            (Some(_), false) => "a loss takes the job back to its last image",
            (None, false) => "a loss starts the job again",
        };
        if self.plan.stops_anywhere() {
            self.gathering.put_off(self.now);
        }
        self.program.has_obstacle = true;
        self.recovery.iter_mut().for_each(|recovery| recovery.lacks_only_image = true);
        // Other ranks mostly have the same obstacle.
        if self.program.obstacles.len() < MOST_OBSTACLES
            && self.program.obstacles.insert(why.into())
        {
            self.commands.warn(format!(
                "rank {rank} cannot take an image, because {why}; meanwhile {meanwhile}"
            ));
        }
        self.gather();
    }

    pub(super) fn refuse_image(&mut self, rank: Rank, why: &str) {
        let why = format!("rank {rank}'s image cannot be restored: {why}");
        // A survivor may be in the way, as with a lock on a file.
        if self.recovery.as_ref().is_some_and(|it| it.rung() == Rung::Local) {
            return self.abandon_rung(why);
        } else if self.plan.stops_anywhere() {
            return self.end(Status::Lost, why);
        }
        self.commands.warn(format!("{why}; the job goes on from the named buffers"));
        self.program.refuses_images = true;
        self.relaunch(why);
    }

    /// The program has done something that no log sees, so logs are of no more use.
    pub(super) fn forbid_replays(&mut self, why: String) {
        if self.program.unreplayable.replace(why.clone()).is_some() {
            return;
        }
        if self.plan.protocol().logs() && self.end_logging(self.retry_limit.furthest()) {
            let loss = self.loss_without_logs();
            self.commands
                .announce(Event::protection(format!("{why}, so from now on a lost rank {loss}")));
        }
        // A death may have been judged before this was heard.
        if self.recovery.as_ref().is_some_and(|it| it.rung() == Rung::Local) {
            self.abandon_rung(why);
        }
    }

    /// These ranks have been restored, and cannot go on unless they are on one host.
    pub(super) fn check_neighbors(&mut self, ranks: [Rank; 2]) {
        let [one, other] = ranks.map(|rank| self.host_map.host_of(self.rank_map.process_of(rank)));
        if one == other || self.stage != Stage::Running || self.is_deciding() {
            return;
        }
        let why = format!(
            "{} share a window's memory, and are no longer on one host",
            name_ranks(&ranks)
        );
        // A new launch places ranks as the first did, where a spare may be anywhere.
        match self.recovery.as_ref().is_some_and(|it| it.rung() < Rung::Relaunch) {
            true => self.relaunch(why),
            false => self.end(
                Status::Lost,
                format!("{why}; resume with as many ranks on each host as before"),
            ),
        }
    }

    /// Whether all ranks can go back to their images in new processes of the agents that they have.
    pub(super) fn can_roll_back_in_place(&self) -> bool {
        let living = self.all_ranks().filter(|&rank| !self.rank_map.is_vacant(rank));
        self.plan.has_images()
            && self.catalog.kind() == Some(CheckpointKind::Image)
            && !self.program.refuses_images
            && !self.catalog.lacks_parity()
            && self.rank_map.membership().dead.len() < MOST_ROLLBACKS * self.plan.processes()
            && self.catalog.beyond_parity(&self.losses.unrestored(), true).is_none()
            && living.map(|rank| self.rank_map.process_of(rank)).all(|it| self.is_renewable(it))
    }

    /// A process cannot go back while its runtime lives in the memory that is replaced. So each is ended,
    /// and its successor takes over its store.
    pub(super) fn end_survivors(&mut self, why: String) {
        let (unrestored, mut keeps_stores) = (self.losses.unrestored(), Vec::new());
        for rank in self.all_ranks() {
            let process = self.rank_map.process_of(rank);
            if !unrestored.contains(&rank) {
                keeps_stores.push(rank);
            }
            if self.rank_map.is_alive(process) {
                self.rank_map.mark_dead(process, true);
                self.commands.push(Command::Kill(process));
                let store = self.rank_map.store_of(process);
                self.commands.remove(Some(store).filter(|it| !self.catalog.stores().contains(it)));
            }
        }
        self.program.keeps_stores = Some(keeps_stores);
        self.forwarded.settle(self.now);
        self.disk.abandon_write();
        let now = self.now;
        self.recovery().descend(Rung::Rollback, Some(why));
        // The agents have been asked for successors by then.
        self.recovery().decide_by(now);
    }

    /// Gives the ranks to those successors. The rollback follows once each has opened its store.
    pub(super) fn adopt_in_place(&mut self) {
        let (ranks, groups) = (Vec::from_iter(self.all_ranks()), self.catalog.groups());
        let filled = self.host_map.assign_spares(&self.plan, groups, &mut self.rank_map, &ranks);
        let Some(round) = filled.and(self.catalog.round()) else {
            return self.relaunch("no spare was left".into());
        };
        for &rank in self.program.keeps_stores.iter().flatten() {
            self.rank_map.use_store(rank, self.catalog.stores()[rank.index()]);
        }
        self.losses.take();
        self.answered.clear();
        self.stage = Stage::Adopting;
        self.catalog.note_adoption();
        self.change_view(Restart::Adopt(round), Vec::new());
    }
}
