//! Going on without a lost rank: `--on-failure shrink` and `blank`.

use std::sync::Arc;

use super::ledger::Ledger;
use super::sites::Sites;
use super::{Command, Coordinator};
use crate::heritage::{Heritage, Source};
use crate::ids::{Rank, name_ranks};
use crate::options::OnFailure;
use crate::plan::Plan;
use crate::report::Rung;
use crate::{Error, Result, Status};

impl Coordinator {
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Leaves the lost ranks blank. False if that leaves nobody, which ends the job.
    pub(super) fn make_holes(&mut self) -> bool {
        let lost = std::mem::take(&mut self.exposed);
        self.holes.extend(&lost);
        self.answered.retain(|rank| !lost.contains(rank));
        let from = self.ledger.roll_back();
        lost.iter().for_each(|&rank| self.results.note_hole(rank, from));
        if self.steppers().next().is_none() {
            self.end(Status::Lost, "every rank has been lost".into());
            return false;
        }
        self.injector.kills.retain(|kill| !kill.ranks().iter().any(|rank| lost.contains(rank)));
        self.warn(format!("the job goes on without {}", name_ranks(&lost)));
        self.descend(Rung::Rollback, "--on-failure blank".into());
        true
    }

    /// Before a relaunch under `shrink`: gives the job one rank less for each that has no process.
    pub(super) fn shrink(&mut self) -> Result<()> {
        let is_lost = |&rank: &Rank| self.exposed.contains(&rank) && self.seating.is_vacant(rank);
        let lost = self.steppers().filter(is_lost).count();
        if self.plan.options.on_failure != OnFailure::Shrink || lost == 0 {
            return Ok(());
        }
        let ranks = self.plan.options.ranks - lost;
        if ranks == 0 {
            return Err(Error::lost("every rank has been lost"));
        }
        let heritage = self.bequeath();
        let plan = self.plan.with_ranks(ranks, self.injector.kills.clone(), heritage)?;
        self.warn(format!("the job goes on with {ranks} of its {} ranks", ranks + lost));
        self.groups = plan.groups();
        self.ledger = Ledger::succeeding(&self.ledger, &plan);
        (self.plan, self.sites) = (Arc::new(plan), Sites::default());
        if self.results.renumber(ranks) {
            self.warn(
                "lines that were printed since the last checkpoint are the old ranks'".into(),
            );
        }
        self.racy.clear();
        Ok(())
    }

    /// Where the coordinated checkpoint can be read once this launch has ended.
    fn bequeath(&mut self) -> Option<Heritage> {
        let on_disk = self.archive.disown().zip(self.plan.options.checkpoint_dir.clone());
        match (self.ledger.round, on_disk) {
            (Some(_), Some((manifest, directory))) if self.ledger.bare => {
                self.results.start_from(manifest.findings.clone());
                Some(Heritage::on_disk(directory, &manifest))
            }
            (Some(round), _) => {
                let labels = self
                    .ledger
                    .images_of(self.steppers())
                    .into_iter()
                    .map(|(_, label)| label)
                    .collect();
                let source = Source::Stores {
                    round,
                    stores: self.ledger.stores.clone(),
                    groups: self.groups.clone(),
                    labels,
                };
                Some(Heritage {
                    boundary: round.boundary,
                    directory: self.plan.directory.clone(),
                    source,
                })
            }
            (None, _) => self.plan.heritage.clone(),
        }
    }

    /// The job is about to commit its first checkpoint, after which the old ranks' are of no use.
    pub(super) fn release_heritage(&mut self) {
        let stores = self
            .plan
            .heritage
            .iter()
            .flat_map(Heritage::stores)
            .filter(|_| self.ledger.round.is_none());
        self.commands.extend(stores.copied().map(Command::Remove));
    }
}
