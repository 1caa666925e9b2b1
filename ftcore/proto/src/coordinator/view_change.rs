//! Tells every rank what a new generation asks of it.

use super::Coordinator;
use crate::control::{Restart, ToRank, ViewChange};
use crate::format::ImageDescriptor;
use crate::ids::Rank;

impl Coordinator {
    /// Starts a generation, in which these images are rebuilt from parity.
    pub(super) fn change_view(&mut self, restart: Restart, rebuild: Vec<(Rank, ImageDescriptor)>) {
        assert!(
            self.all_ranks().all(|rank| !self.rank_map.is_vacant(rank)),
            "every rank of a new generation has a living process"
        );
        self.generation.0 += 1;
        let warning = self.host_map.review(&self.plan, self.catalog.groups(), &self.rank_map);
        warning.into_iter().for_each(|text| self.commands.warn(text));
        let lost = self.lost_ranks();
        let is_local = matches!(restart, Restart::Replay(_));
        self.rank_map.restart(is_local.then(|| lost.clone()), self.generation);
        self.catalog.abandon();
        self.injector.unpark_all();

        let (lacks_parity, unsaved) = (self.catalog.lacks_parity(), self.catalog.round().is_none());
        let is_inherited = self.plan.restart_source.is_some() && unsaved;
        let mut request = self.disk.request();
        request.all |=
            (self.recovery.is_some() || lacks_parity || is_inherited) && self.needs_checkpoint();
        let failed = self.recovery.as_ref().map(|recovery| recovery.lost()).unwrap_or_default();
        for rank in self.all_ranks() {
            let group = self.catalog.group_of(rank);
            // Only a lost rank's own group has a part in rebuilding it.
            let is_in_group = |(lost, _): &&_| group.is_some_and(|g| g.members.contains(lost));
            let view = ViewChange {
                generation: self.generation,
                rank,
                store: self.rank_map.stores()[rank.index()],
                group: group.cloned(),
                membership: self.rank_map.membership().clone(),
                lost_since_commit: lost.clone(),
                failed: failed.clone(),
                rebuild: rebuild.iter().filter(is_in_group).cloned().collect(),
                unsaved,
                lacks_parity,
                request,
                kills: self.injector.kills().to_vec(),
                corruptions: self.injector.corruptions().to_vec(),
                restart: restart.clone(),
            };
            self.send(rank, ToRank::ViewChange(Box::new(view)));
        }
    }
}
