//! Ranks that were lost under `--on-failure blank`, and are not replaced.

use ftcore_proto::ids::Rank;

use super::job::Job;
use super::step::Step;

impl Job {
    pub(super) fn is_hole(&self, rank: Rank) -> bool {
        self.holes.binary_search(&rank).is_ok()
    }

    /// How many ranks run the program.
    pub(super) fn living(&self) -> usize {
        self.plan.app_ranks() - self.holes.len()
    }

    /// A rank's position among those.
    pub(super) fn position_of(&self, rank: Rank) -> usize {
        rank.index() - self.holes.partition_point(|&hole| hole < rank)
    }

    pub(super) fn rank_at(&self, position: usize) -> Rank {
        Rank::new(
            self.holes
                .iter()
                .fold(position, |index, hole| index + usize::from(hole.index() <= index)),
        )
    }
}

impl Step<'_> {
    /// The ranks that are blank, in order. Accesses to one do nothing and fetch zeros, its locks are
    /// always free, and collectives leave it out: it gives an empty part, and a call with it as the
    /// root does nothing.
    pub fn holes(&self) -> &[Rank] {
        &self.job.holes
    }
}
