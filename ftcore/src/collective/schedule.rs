//! Who sends to whom in each round. Nothing here communicates.

use std::ops::Range;

use super::call::FEW;

/// 1, 2, 4 and so on.
#[inline]
pub(super) fn powers_below(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().trailing_zeros()).map(|exponent| 1 << exponent)
}

/// `(a + b) % size` with no division, where that sum is below `2 * size`.
#[inline]
pub(crate) fn wrapping_sum(a: usize, b: usize, size: usize) -> usize {
    if a + b < size { a + b } else { a + b - size }
}

/// A node of a binomial tree over `0..size`, in which every subtree is a run of positions.
#[derive(Clone, Copy)]
pub(crate) struct Tree {
    pub position: usize,
    pub size: usize,
}

impl Tree {
    pub fn parent(self) -> Option<usize> {
        (self.position > 0).then(|| self.position & (self.position - 1))
    }

    pub fn span(self) -> Range<usize> {
        let width =
            if self.position == 0 { self.size } else { 1 << self.position.trailing_zeros() };
        self.position..(self.position + width).min(self.size)
    }

    /// In increasing order, which is the order of arithmetic.
    pub fn children(self) -> impl DoubleEndedIterator<Item = Self> {
        powers_below(self.span().len())
            .map(move |distance| Self { position: self.position + distance, ..self })
    }
}

/// A member's part in one round of recursive doubling, which joins two runs of `distance` members.
/// Before it each member has its own run's value, and after it the value of both.
///
/// The last run may be short. Then only as many members of the run before it have a partner, and they
/// pass the joined value on by doubling. Over all rounds that adds at most `log p` steps.
#[derive(Clone, Copy)]
pub(super) struct Pairing {
    own: usize,
    /// This member's place in the two runs.
    offset: usize,
    distance: usize,
    /// The members of the second run.
    partners: usize,
}

/// Where a member gets a round's data.
pub(super) enum Source {
    /// It swaps its run's value with this member of the other run.
    Partner(usize),
    /// This member of its own run gives it the joined value.
    Joined(usize),
}

impl Pairing {
    /// Those in which the member `own` of `size` takes part.
    #[inline]
    pub fn all(own: usize, size: usize) -> impl Iterator<Item = Self> {
        let round = move |distance: usize| {
            let offset = own & (2 * distance - 1);
            let partners = size.saturating_sub(own - offset + distance).min(distance);
            Self { own, offset, distance, partners }
        };
        powers_below(size).map(round).filter(|round| round.partners > 0)
    }

    #[inline]
    pub fn source(self) -> Source {
        if self.offset < self.partners || self.offset >= self.distance {
            return Source::Partner(self.own ^ self.distance);
        }
        Source::Joined(self.own - (self.partners << (self.offset / self.partners).ilog2()))
    }

    /// Whether some members have no partner.
    #[inline]
    pub fn is_uneven(self) -> bool {
        self.partners < self.distance
    }

    /// The members that get the joined value from this one.
    pub fn followers(self) -> impl Iterator<Item = usize> {
        let steps = std::iter::successors(Some(self.partners), |step| Some(2 * step));
        steps
            .take_while(move |step| self.offset + step < self.distance)
            .filter(move |&step| self.offset < step)
            .map(move |step| self.own + step)
    }
}

/// Members that reduce among themselves, counted from 0. Each has a slot, and all slots but the last are
/// evenly spaced. The first `pairs` slots have two positions each, and every other slot has one.
#[derive(Clone, Copy)]
pub(super) struct Team {
    pub own: usize,
    pub size: usize,
    first: usize,
    stride: usize,
    last: usize,
    pairs: usize,
}

impl Team {
    #[inline]
    pub fn of_all(own: usize, size: usize) -> Self {
        Self::after_pairing(own, size, 0)
    }

    /// Those who are left when the second of each of the first `pairs` stands for both.
    #[inline]
    pub fn after_pairing(own: usize, size: usize, pairs: usize) -> Self {
        let size = size - pairs;
        let own = if own < 2 * pairs { own / 2 } else { own - pairs };
        Self { own, size, first: 0, stride: 1, last: size - 1, pairs }
    }

    #[inline]
    fn slot(self, member: usize) -> usize {
        if member + 1 == self.size { self.last } else { self.first + member * self.stride }
    }

    /// A member's position in the call.
    #[inline]
    pub fn position(self, member: usize) -> usize {
        let slot = self.slot(member);
        slot + self.pairs.min(slot + 1)
    }

    /// The positions of all members but this one.
    pub fn others(self) -> impl Iterator<Item = usize> {
        (0..self.size).filter(move |&member| member != self.own).map(move |it| self.position(it))
    }

    /// This member's run of [`FEW`]. The last run may be shorter.
    pub fn group(self) -> Self {
        let start = self.own / FEW * FEW;
        let size = FEW.min(self.size - start);
        let (first, last) = (self.slot(start), self.slot(start + size - 1));
        Self { own: self.own - start, size, first, last, ..self }
    }

    /// The member of each [`group`](Self::group) that owns a slice, as this one does. In a group of `k`
    /// that is the member `slice % k`.
    pub fn owners_of(self, slice: usize) -> Self {
        let size = self.size.div_ceil(FEW);
        let start = (size - 1) * FEW;
        let last = self.slot(start + slice % (self.size - start));
        let (first, stride) = (self.slot(slice), self.stride * FEW);
        Self { own: self.own / FEW, size, first, stride, last, ..self }
    }
}
