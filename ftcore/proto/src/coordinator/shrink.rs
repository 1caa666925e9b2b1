//! Going on without a lost rank: `--on-failure shrink` and `blank`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Coordinator;
use super::rank_map::RankMap;
use crate::error::{Error, Result, Status};
use crate::ids::{Rank, name_ranks};
use crate::placement;
use crate::plan::Plan;
use crate::report::Rung;
use crate::restart_source::{ImageSource, RestartSource};
use crate::settings::OnFailure;
use crate::topology::HostId;

impl Coordinator {
    pub(super) fn has_new_holes(&self) -> bool {
        self.plan.settings.on_failure == OnFailure::Blank && !self.losses.is_empty()
    }

    /// Under `blank`, leaves the lost ranks so. False if that leaves nobody, which ends the job.
    pub(super) fn make_holes(&mut self) -> bool {
        if !self.has_new_holes() {
            return true;
        }
        let lost = self.losses.take();
        self.rank_map.make_holes(lost.iter().copied());
        self.answered.retain(|rank| !lost.contains(rank));
        let from = self.catalog.roll_back();
        lost.iter().for_each(|&rank| self.results.note_hole(rank, from));
        if self.app_ranks().next().is_none() {
            self.end(Status::Lost, "every rank has been lost".into());
            return false;
        }
        self.injector.forget_kills_of(&lost);
        self.commands.warn(format!("the job goes on without {}", name_ranks(&lost)));
        self.recovery().descend(Rung::Rollback, Some("--on-failure blank".into()));
        true
    }

    /// Before a relaunch under `shrink`: gives the job one rank less for each that has no process.
    /// On several hosts that waits until it is known which of them are left.
    pub(super) fn shrink(&mut self) -> Result<()> {
        if self.plan.settings.on_failure != OnFailure::Shrink {
            return Ok(());
        }
        self.losses.retain(|rank| self.rank_map.is_vacant(rank));
        let left = self.remaining_ranks().count();
        if !self.plan.spans_hosts && left < self.plan.settings.ranks {
            let plan = self.plan_for(left)?;
            self.shrink_to(plan);
        }
        Ok(())
    }

    /// Before a launch on the `usable` hosts: the ranks of all others are lost too. A launcher
    /// that dies with a host can be the only sign of that.
    pub(super) fn go_on_without_hosts(&mut self, usable: &[HostId]) {
        let mode = self.plan.settings.on_failure;
        if !matches!(mode, OnFailure::Shrink | OnFailure::Blank) {
            return;
        }
        let usable: BTreeSet<HostId> = usable.iter().copied().collect();
        for rank in self.app_ranks() {
            if self.host_map.host_of_rank(rank).is_some_and(|host| !usable.contains(&host)) {
                self.losses.insert(rank);
                self.recovery().note_loss(rank, false);
            }
        }
        if self.make_holes() && mode == OnFailure::Shrink && self.plan.spans_hosts {
            self.shrink_on_hosts().unwrap_or_else(|error| self.handle_error(&error));
        }
    }

    /// The remaining ranks stay on their hosts, whose stores they can so pass on to the others.
    fn shrink_on_hosts(&mut self) -> Result<()> {
        let hosts = self.remaining_ranks().filter_map(|rank| self.host_map.host_of_rank(rank));
        let hosts: Vec<HostId> = hosts.collect();
        let has_losses = self.remaining_ranks().count() < self.plan.settings.ranks;
        let Some(old) = self.plan.layout.clone().filter(|_| has_losses) else { return Ok(()) };
        let mut plan = self.plan_for(hosts.len())?;
        let in_use: BTreeSet<HostId> = hosts.iter().copied().collect();
        let is_out_of_reach = |rank: &Rank| {
            self.catalog.stores().get(rank.index()).is_some_and(|&store| {
                self.injector.has_destroyed(store)
                    || self.host_map.home_of(store).is_some_and(|home| !in_use.contains(&home))
            })
        };
        let gone: Vec<Rank> = self.all_ranks().filter(is_out_of_reach).collect();
        if self.catalog.beyond_parity(&gone, true).is_some() {
            if !self.disk.has_checkpoint() {
                // With all its ranks, the job reaches the stores of every host that answers.
                return Ok(());
            }
            self.catalog.mark_parity_lost();
        }
        plan.layout =
            Some(placement::lay_out_around(&mut plan, old.machine.clone(), &hosts).into());
        self.shrink_to(plan);
        self.rank_map = RankMap::new(&self.plan, self.rank_map.launch());
        Ok(())
    }

    fn remaining_ranks(&self) -> impl Iterator<Item = Rank> {
        self.app_ranks().filter(|&rank| !self.losses.contains(rank))
    }

    fn plan_for(&self, ranks: usize) -> Result<Plan> {
        if ranks == 0 {
            return Err(Error::lost("every rank has been lost"));
        }
        self.plan.with_ranks(ranks, self.injector.kills().to_vec())
    }

    fn shrink_to(&mut self, plan: Plan) {
        let (ranks, before) = (plan.settings.ranks, self.plan.settings.ranks);
        self.plan = Arc::new(Plan { restart_source: self.restart_source(), ..plan });
        self.commands.warn(format!("the job goes on with {ranks} of its {before} ranks"));
        self.losses.take();
        self.catalog.clear(&self.plan);
        self.host_map.set_layout(self.plan.layout.clone());
        if self.results.renumber(ranks) {
            let text = "lines that were printed since the last checkpoint are the old ranks'";
            self.commands.warn(text.into());
        }
        self.program.nondeterministic.clear();
    }

    /// Where the coordinated checkpoint can be read once this launch has ended.
    fn restart_source(&mut self) -> Option<RestartSource> {
        let on_disk = self.disk.disown().zip(self.plan.settings.checkpoint_dir.clone());
        match (self.catalog.round(), on_disk) {
            (Some(_), Some((manifest, directory))) if self.catalog.lacks_parity() => {
                self.results.start_from(manifest.summary.clone());
                Some(RestartSource::on_disk(directory, &manifest))
            }
            (Some(round), _) => {
                let locate = |(rank, descriptor)| {
                    let (group, all) =
                        (self.catalog.group_of(rank)?.clone(), self.catalog.stores());
                    let stores = group.ranks().map(|rank| (rank, all[rank.index()])).collect();
                    Some(ImageSource::Stores { round, group, stores, descriptor })
                };
                let images = self.catalog.images_of(self.app_ranks()).into_iter().map(locate);
                let directory = self.plan.directory.clone();
                Some(RestartSource::new(round.boundary, directory, images.collect::<Option<_>>()?))
            }
            (None, _) => self.plan.restart_source.clone(),
        }
    }
}
