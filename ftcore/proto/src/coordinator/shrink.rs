//! Going on without a lost rank: `--on-failure shrink` and `blank`.

use std::sync::Arc;

use super::Coordinator;
use super::host_map::HostMap;
use crate::error::{Error, Result, Status};
use crate::ids::{Rank, name_ranks};
use crate::report::Rung;
use crate::restart_source::{RestartLevel, RestartSource};
use crate::settings::OnFailure;

impl Coordinator {
    /// Leaves the lost ranks blank. False if that leaves nobody, which ends the job.
    pub(super) fn make_holes(&mut self) -> bool {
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
    pub(super) fn shrink(&mut self) -> Result<()> {
        let is_lost = |&rank: &Rank| self.losses.contains(rank) && self.rank_map.is_vacant(rank);
        let lost = self.app_ranks().filter(is_lost).count();
        if self.plan.settings.on_failure != OnFailure::Shrink || lost == 0 {
            return Ok(());
        }
        let ranks = self.plan.settings.ranks - lost;
        if ranks == 0 {
            return Err(Error::lost("every rank has been lost"));
        }
        let source = self.restart_source();
        self.plan =
            Arc::new(self.plan.with_ranks(ranks, self.injector.kills().to_vec(), source)?);
        self.commands.warn(format!("the job goes on with {ranks} of its {} ranks", ranks + lost));
        self.catalog.clear(&self.plan);
        self.host_map = HostMap::new(self.plan.layout.clone());
        if self.results.renumber(ranks) {
            let text = "lines that were printed since the last checkpoint are the old ranks'";
            self.commands.warn(text.into());
        }
        self.program.nondeterministic.clear();
        Ok(())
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
                let images = self.catalog.images_of(self.app_ranks());
                let level = RestartLevel::Stores {
                    round,
                    stores: self.catalog.stores().to_vec(),
                    groups: self.catalog.groups().to_vec(),
                    descriptors: images.into_iter().map(|(_, descriptor)| descriptor).collect(),
                };
                let directory = self.plan.directory.clone();
                Some(RestartSource { boundary: round.boundary, directory, level })
            }
            (None, _) => self.plan.restart_source.clone(),
        }
    }
}
