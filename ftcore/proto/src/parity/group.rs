//! Which ranks protect which, and where each block's parity lives.
//!
//! A group has a few stripes, each with its data ranks and its holders. A rank deals its blocks
//! out to its stripes in turn, so the layout is the same whatever the sizes of the states: a
//! short state simply reads as zeros.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::code::{self, Coefficient};
use crate::ids::Rank;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holding {
    /// Members take turns to hold this many parities of the others.
    Spread(usize),
    /// Each member is copied to this many that follow it.
    Partners(usize),
    /// Each member is copied to the next, and keeps no copy itself.
    PartnerOnly,
    /// These ranks hold one parity each, and no state.
    Dedicated(Vec<Rank>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParityGroup {
    /// The ranks with state.
    pub members: Vec<Rank>,
    pub holding: Holding,
}

/// Cuts `0..count` into runs of nearly equal length: at most `largest` where that leaves them at
/// least `smallest`.
pub fn partition(
    count: usize,
    largest: usize,
    smallest: usize,
) -> impl Iterator<Item = Range<usize>> {
    let runs = count.div_ceil(largest).min(count / smallest).max(1);
    (0..runs).map(move |run| run * count / runs..(run + 1) * count / runs)
}

impl ParityGroup {
    /// Members and dedicated holders.
    pub fn ranks(&self) -> impl Iterator<Item = Rank> + '_ {
        let dedicated = match &self.holding {
            Holding::Dedicated(holders) => &holders[..],
            _ => &[],
        };
        self.members.iter().chain(dedicated).copied()
    }

    /// Whether members keep their own checkpoints.
    pub fn keeps_images(&self) -> bool {
        self.holding != Holding::PartnerOnly
    }

    pub fn stripes(&self) -> Stripes {
        let size = self.members.len();
        let run = |start: usize, len: usize| -> Vec<Rank> {
            (start..start + len).map(|i| self.members[i % size]).collect()
        };
        let partners = |m| {
            (0..size).map(|turn| Stripe { data: run(turn, 1), holders: run(turn + 1, m) }).collect()
        };
        Stripes(match self.holding {
            Holding::Spread(m) => (0..size)
                .map(|turn| Stripe { holders: run(turn, m), data: run(turn + m, size - m) })
                .collect(),
            Holding::Partners(m) => partners(m),
            Holding::PartnerOnly => partners(1),
            Holding::Dedicated(ref holders) => {
                vec![Stripe { data: self.members.clone(), holders: holders.clone() }]
            }
        })
    }
}

struct Stripe {
    data: Vec<Rank>,
    holders: Vec<Rank>,
}

/// Every `of`th block of a table, from `first`.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    first: usize,
    of: usize,
}

impl Share {
    pub fn block(self, row: usize) -> usize {
        row * self.of + self.first
    }

    pub fn row(self, block: usize) -> usize {
        block / self.of
    }

    pub fn blocks(self, len: usize) -> impl Iterator<Item = usize> {
        (self.first..len).step_by(self.of)
    }
}

/// What one survivor adds to one stripe of a lost rank's image or parity.
pub struct Contribution {
    pub from: Rank,
    /// Whether the blocks come from its parity, rather than its image.
    pub is_parity: bool,
    pub source: Share,
    pub coefficient: Coefficient,
    pub target: Share,
}

pub struct Stripes(Vec<Stripe>);

impl Stripes {
    fn share(&self, stripe: usize, rank: Rank, side: fn(&Stripe) -> &[Rank]) -> Share {
        let among = |stripes: &[Stripe]| stripes.iter().filter(|s| side(s).contains(&rank)).count();
        Share { first: among(&self.0[..stripe]), of: among(&self.0) }
    }

    /// The stripes with `rank`'s data: their numbers, its blocks in each, and their holders.
    pub fn of_data(&self, rank: Rank) -> impl Iterator<Item = (usize, Share, &[Rank])> {
        let stripes = self.0.iter().enumerate().filter(move |(_, s)| s.data.contains(&rank));
        stripes.map(move |(i, s)| (i, self.share(i, rank, |s| &s.data), &s.holders[..]))
    }

    /// Whether each stripe has one rank's data, so that its parity is a copy.
    pub fn are_copies(&self) -> bool {
        self.0.iter().all(|stripe| stripe.data.len() == 1)
    }

    /// Everyone who holds parity of one of `ranks`, in order.
    pub fn holders_of(&self, ranks: impl Fn(Rank) -> bool) -> Vec<Rank> {
        let stripes = self.0.iter().filter(|s| s.data.iter().any(|&rank| ranks(rank)));
        sorted(stripes.flat_map(|s| &s.holders))
    }

    /// Everyone whose parity `holder` holds, in order.
    pub fn protected_by(&self, holder: Rank) -> Vec<Rank> {
        sorted(self.0.iter().filter(|s| s.holders.contains(&holder)).flat_map(|s| &s.data))
    }

    /// The blocks of `holder`'s parity that belong to a stripe.
    pub fn parity_share(&self, stripe: usize, holder: Rank) -> Share {
        self.share(stripe, holder, |s| &s.holders)
    }

    /// The weight of `from`'s data in those.
    pub fn weight(&self, stripe: usize, holder: Rank, from: Rank) -> Option<Coefficient> {
        let Stripe { data, holders } = self.0.get(stripe)?;
        let parity = holders.iter().position(|&rank| rank == holder)?;
        Some(Coefficient::weight(parity, data.iter().position(|&rank| rank == from)?))
    }

    /// How many ranks have data in a stripe.
    pub fn width(&self, stripe: usize) -> usize {
        self.0.get(stripe).map_or(0, |stripe| stripe.data.len())
    }

    /// How to rebuild `target`'s image without it, or the `lost` ranks.
    pub fn rebuild(&self, target: Rank, lost: &[Rank]) -> Option<Vec<Contribution>> {
        self.rebuild_side(target, lost, |stripe| &stripe.data)
    }

    /// The same for the parity that it held.
    pub fn rebuild_parity(&self, target: Rank, lost: &[Rank]) -> Option<Vec<Contribution>> {
        self.rebuild_side(target, lost, |stripe| &stripe.holders)
    }

    fn rebuild_side(
        &self,
        target: Rank,
        lost: &[Rank],
        side: fn(&Stripe) -> &[Rank],
    ) -> Option<Vec<Contribution>> {
        let mut contributions = Vec::new();
        for (index, stripe) in self.0.iter().enumerate().filter(|(_, s)| side(s).contains(&target))
        {
            let (Stripe { data, holders }, share) = (stripe, self.share(index, target, side));
            let pieces: Vec<Rank> = data.iter().chain(holders).copied().collect();
            let gone: Vec<_> = (0..pieces.len())
                .filter(|&i| pieces[i] == target || lost.contains(&pieces[i]))
                .collect();
            let wanted = pieces.iter().position(|&rank| rank == target)?;
            let recipe = code::recipe(data.len(), holders.len(), &gone, wanted)?;
            for (piece, coefficient) in recipe.into_iter().enumerate().filter(|(_, c)| c.0 != 0) {
                let (from, is_parity) = (pieces[piece], piece >= data.len());
                let source = match is_parity {
                    true => self.share(index, from, |s| &s.holders),
                    false => self.share(index, from, |s| &s.data),
                };
                contributions.push(Contribution {
                    from,
                    is_parity,
                    source,
                    coefficient,
                    target: share,
                });
            }
        }
        Some(contributions)
    }
}

fn sorted<'a>(ranks: impl Iterator<Item = &'a Rank>) -> Vec<Rank> {
    let mut ranks: Vec<Rank> = ranks.copied().collect();
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}
