//! The ranks that have been lost since the last coordinated checkpoint, and what they still lack.

use std::collections::BTreeSet;

use crate::ids::Rank;

#[derive(Default)]
pub(super) struct Losses {
    /// The logs that they held are gone, and so is their parity of any newer checkpoints.
    since_commit: BTreeSet<Rank>,
    /// Those of them that lack their part of the coordinated checkpoint too.
    unrestored: BTreeSet<Rank>,
    /// Those that are getting it back in this generation.
    restoring: BTreeSet<Rank>,
}

impl Losses {
    pub fn insert(&mut self, rank: Rank) {
        self.since_commit.insert(rank);
        self.unrestored.insert(rank);
    }

    /// Forgets all, and returns the ranks that were lost.
    pub fn take(&mut self) -> BTreeSet<Rank> {
        std::mem::take(self).since_commit
    }

    pub fn retain(&mut self, is_lost: impl Fn(Rank) -> bool) {
        self.since_commit.retain(|&rank| is_lost(rank));
        self.unrestored.retain(|&rank| is_lost(rank));
    }

    pub fn contains(&self, rank: Rank) -> bool {
        self.since_commit.contains(&rank)
    }

    pub fn is_empty(&self) -> bool {
        self.since_commit.is_empty()
    }

    pub fn since_commit(&self) -> Vec<Rank> {
        self.since_commit.iter().copied().collect()
    }

    pub fn unrestored(&self) -> Vec<Rank> {
        self.unrestored.iter().copied().collect()
    }

    pub fn begin_generation(&mut self, restoring: BTreeSet<Rank>) {
        self.restoring = restoring;
    }

    /// Word from an earlier generation is still true, though the rank is then being restored again.
    pub fn note_restored(&mut self, rank: Rank, is_current: bool) {
        self.unrestored.remove(&rank);
        if is_current {
            self.restoring.remove(&rank);
        }
    }

    pub fn is_restoring(&self) -> bool {
        !self.restoring.is_empty()
    }
}
