//! Ranks that were lost under `--on-failure blank`, and are not replaced.

use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::Rank;
use ftcore_proto::settings::Holes;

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
    /// root does nothing. Under `--holes error`, an access, lock, unlock or flush that names one, and
    /// a call with it as the root, return an error that [`is_hole`](Error::is_hole) instead.
    pub fn holes(&self) -> &[Rank] {
        &self.job.holes
    }

    /// Whether a call is to do nothing, because the rank that it names is blank.
    pub(super) fn meets_hole(&self, call: &str, rank: Rank) -> Result<bool> {
        match (self.job.is_hole(rank), self.job.plan.settings.holes) {
            (true, Holes::Error) => Err(Error::hole(format!(
                "{call} names rank {rank}, which failed and was not replaced"
            ))),
            (is_hole, _) => Ok(is_hole),
        }
    }
}
