//! Tells every rank what a new generation asks of it.

use super::Coordinator;
use crate::control::{Rebuild, Redo, Restart, ToRank, ViewChange};

impl Coordinator {
    /// Starts a generation, with these rebuilds from parity.
    pub(super) fn change_view(&mut self, restart: Restart, rebuilds: Vec<Rebuild>) {
        assert!(
            self.all_ranks().all(|rank| !self.rank_map.is_vacant(rank)),
            "every rank of a new generation has a living process"
        );
        self.generation.0 += 1;
        let warning = self.host_map.review(&self.plan, self.catalog.groups(), &self.rank_map);
        warning.into_iter().for_each(|text| self.commands.warn(text));
        let lost = self.losses.since_commit();
        let is_local = matches!(restart, Restart::Replay(_));
        self.rank_map.restart(is_local.then(|| lost.clone()), self.generation);
        self.catalog.abandon();
        self.injector.unpark_all();
        let restoring = rebuilds.iter().filter(|rebuild| rebuild.coordinated.is_some());
        self.losses.begin_generation(restoring.map(|rebuild| rebuild.rank).collect());

        let (lacks_parity, unsaved) = (self.catalog.lacks_parity(), self.catalog.round().is_none());
        let is_inherited = self.plan.restart_source.is_some() && unsaved;
        let mut request = self.disk.request();
        request.all |=
            (self.recovery.is_some() || lacks_parity || is_inherited) && self.needs_checkpoint();
        let mut pasts = self.pasts(&restart);
        if request.all || unsaved && self.recovery.is_some() && self.plan.stops_anywhere() {
            self.gathering.want();
        }
        let failed = self.recovery.as_ref().map(|recovery| recovery.lost()).unwrap_or_default();
        let redo = self.recovery.is_some().then(|| Redo {
            recovery: self.recovery_log.next_place(),
            until: self.results.latest(),
        });
        self.recovery_log.close(self.now, &mut self.commands);
        self.recovery_log.await_ranks(self.app_ranks());
        for rank in self.all_ranks() {
            let group = self.catalog.group_of(rank);
            // Only a lost rank's own group has a part in rebuilding it.
            let is_in_group = |rebuild: &&Rebuild| {
                group.is_some_and(|g| g.ranks().any(|rank| rank == rebuild.rank))
            };
            let view = ViewChange {
                generation: self.generation,
                rank,
                store: self.rank_map.stores()[rank.index()],
                group: group.cloned(),
                membership: self.rank_map.membership().clone(),
                lost_since_commit: lost.clone(),
                failed: failed.clone(),
                unrestored: self.losses.unrestored(),
                rebuilds: rebuilds.iter().filter(is_in_group).cloned().collect(),
                is_logging_stopped: self.results.is_logging_stopped(),
                redo,
                unsaved,
                lacks_parity,
                is_unchecked: self.catalog.is_unchecked(),
                request,
                kills: self.injector.kills().to_vec(),
                corruptions: self.injector.corruptions().to_vec(),
                restart: restart.clone(),
                past: pasts.remove(&rank).unwrap_or_default(),
            };
            self.send(rank, ToRank::ViewChange(Box::new(view)));
        }
        // The process that was to acknowledge a stop may be among the dead.
        self.announce_stop();
    }
}
