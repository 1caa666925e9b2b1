//! The decision to checkpoint. Requests are collected in the gsync that ends a step, and rank 0
//! answers in the same gsync.
//!
//! It is not part of what a replay reproduces. It need not be, because it counts only in the
//! generation that made it, and a replay starts a new one.

use crate::ids::{Generation, Rank};

/// More ranks than this checkpoint as if all had been asked, which bounds a decision's size.
const MOST_RANKS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct CheckpointDecision {
    pub generation: Generation,
    /// A coordinated checkpoint.
    pub all: bool,
    /// The program's own checkpoint, under `abft`.
    pub own: bool,
    /// No step follows the checkpoint.
    pub halt: bool,
    /// A rank is still catching up, and might not pass a decision on.
    pub veto: bool,
    /// Ranks whose checkpoint a peer's log demands.
    pub ranks: Vec<Rank>,
}

impl CheckpointDecision {
    pub fn merge(&mut self, other: Self) {
        self.all |= other.all;
        self.veto |= other.veto;
        self.ranks.extend(other.ranks);
        self.ranks.sort_unstable();
        self.ranks.dedup();
        self.all |= self.ranks.len() > MOST_RANKS;
        self.ranks.truncate(MOST_RANKS);
    }

    pub fn starts_round(&self) -> bool {
        self.all || !self.ranks.is_empty()
    }

    pub fn includes(&self, rank: Rank) -> bool {
        self.all || self.ranks.contains(&rank)
    }

    pub fn encode(&self) -> Vec<u8> {
        if !self.starts_round() && !self.own && !self.veto {
            return Vec::new();
        }
        let head = [
            self.generation.0,
            self.all.into(),
            self.own.into(),
            self.halt.into(),
            self.veto.into(),
        ];
        let words = head.into_iter().chain(self.ranks.iter().map(|rank| rank.0));
        words.flat_map(u32::to_ne_bytes).collect()
    }

    pub fn decode(bytes: &[u8]) -> Self {
        match bytemuck::pod_collect_to_vec::<u8, u32>(bytes)[..] {
            [generation, all, own, halt, veto, ref ranks @ ..] => Self {
                generation: Generation(generation),
                all: all != 0,
                own: own != 0,
                halt: halt != 0,
                veto: veto != 0,
                ranks: ranks.iter().copied().map(Rank).collect(),
            },
            _ => Self::default(),
        }
    }
}
