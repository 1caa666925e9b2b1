//! The collectives that do arithmetic.
//!
//! The order of arithmetic depends only on the kind of a call and on the number of members, so a
//! vector's length never changes a bit of a result. In *tree order* neighbours are combined in pairs,
//! then those results in pairs, and so on. For seven members that is `((0 1) (2 3)) ((4 5) 6)`. The lower
//! positions are always on the left, so an operator has to be associative, and need not commute.
//!
//! A method takes this rank's values as `own`, or finds them in `out` if that is `None`.

use std::ops::Range;

use ftcore_proto::rma::{Arithmetic, Kernel, Op, Scalar};

use super::call::{Collective, FEW, Fit};
use super::link::Link;
use super::schedule::{Pairing, Source, Team, powers_below};
use super::scratch::Scratch;

/// An all-reduce of more bytes than this is cut into a slice for each member.
const SHORT: usize = 16 << 10;
/// Long vectors are reduced in pieces of this many bytes, which stay in a core's cache meanwhile.
const PIECE: usize = 256 << 10;
/// Among many members, a reduce-scatter sends no slices that are shorter than this on average.
const SHORTEST_SLICE: usize = 1 << 10;

/// An operation on packed elements. Both operands of a call have the same whole number of them.
pub trait Operator {
    /// The bytes in one element.
    fn element_size(&self) -> usize;

    /// `right = left op right`.
    fn onto_right(&self, left: &[u8], right: &mut [u8]);

    /// `left = left op right`.
    fn onto_left(&self, left: &mut [u8], right: &[u8]) {
        self.onto_left_by_copy(left, right);
    }

    /// The same by way of [`onto_right`](Self::onto_right).
    fn onto_left_by_copy(&self, left: &mut [u8], right: &[u8]) {
        let mut result = Scratch::copy_of(right);
        self.onto_right(left, &mut result);
        left.copy_from_slice(&result);
    }
}

impl Operator for Kernel {
    #[inline]
    fn element_size(&self) -> usize {
        Kernel::element_size(*self)
    }

    #[inline]
    fn onto_right(&self, left: &[u8], right: &mut [u8]) {
        Kernel::onto_right(*self, left, right);
    }

    #[inline]
    fn onto_left(&self, left: &mut [u8], right: &[u8]) {
        Kernel::onto_left(*self, left, right);
    }
}

/// Cuts `len` bytes into runs of whole elements, of about `most` bytes. There is at least one.
#[inline]
fn pieces(len: usize, most: usize, op: &impl Operator) -> impl Iterator<Item = Range<usize>> {
    let step = if len <= most { len } else { most.next_multiple_of(op.element_size()) };
    let next =
        move |last: &Range<usize>| (last.end < len).then(|| last.end..len.min(last.end + step));
    std::iter::successors(Some(0..len.min(step)), next)
}

impl<L: Link> Collective<L> {
    fn everyone(&self) -> Team {
        Team::of_all(self.link.position(), self.link.size())
    }

    /// Combines this rank's values with the next message from a position, into `out`.
    #[inline]
    async fn absorb(&self, from: usize, own: Option<&[u8]>, out: &mut [u8], op: &impl Operator) {
        let is_from_left = from < self.link.position();
        if let Some(own) = own {
            self.receive(from, out).await;
            if is_from_left { op.onto_left(out, own) } else { op.onto_right(own, out) }
        } else {
            let mut theirs = Scratch::new(out.len());
            self.receive(from, &mut theirs).await;
            if is_from_left { op.onto_right(&theirs, out) } else { op.onto_left(out, &theirs) }
        }
    }

    /// Gives every member the same bits in `out`, with the order of arithmetic of Open MPI and MPICH.
    ///
    /// The first members pair up so that a power of two is left, and those go on in tree order. Pairs
    /// add two messages in a row, and `n` bytes to what each of their members sends and logs.
    #[inline]
    pub async fn all_reduce(&self, own: Option<&[u8]>, out: &mut [u8], op: &impl Operator) {
        let (position, size) = (self.link.position(), self.link.size());
        let pairs = size - (1 << size.ilog2());
        let team = Team::after_pairing(position, size, pairs);
        if position >= 2 * pairs {
            self.all_reduce_among(team, own, out, op).await;
        } else if position % 2 == 0 {
            self.link.send(position + 1, own.unwrap_or(out));
            self.receive(position + 1, out).await;
        } else {
            self.absorb(position - 1, own, out, op).await;
            self.all_reduce_among(team, None, out, op).await;
            self.link.send(position - 1, out);
        }
    }

    /// The same in tree order, which gives the bits of a [`reduce`](Self::reduce).
    pub async fn all_reduce_in_tree_order(
        &self,
        own: Option<&[u8]>,
        out: &mut [u8],
        op: &impl Operator,
    ) {
        self.all_reduce_among(self.everyone(), own, out, op).await;
    }

    /// The largest of all members' values.
    pub async fn largest<T: Scalar>(&self, mut own: T) -> T {
        let max = Arithmetic::of::<T>(Op::Max).expect("every scalar has an order").kernel();
        self.all_reduce(None, bytemuck::bytes_of_mut(&mut own), &max).await;
        own
    }

    /// A short vector goes by recursive doubling: `log p` rounds, and up to twice as many if `p` is not
    /// a power of two. A member sends and logs `n` bytes in each.
    #[inline]
    async fn all_reduce_among(
        &self,
        team: Team,
        mut own: Option<&[u8]>,
        out: &mut [u8],
        op: &impl Operator,
    ) {
        if out.len() > SHORT && team.size > 1 && out.len() >= FEW * op.element_size() {
            return Box::pin(self.all_reduce_in_slices(team, own, out, op)).await;
        }
        for round in Pairing::all(team.own, team.size) {
            match (round.source(), own.take()) {
                (Source::Partner(partner), own) => {
                    self.link.send(team.position(partner), own.unwrap_or(out));
                    self.absorb(team.position(partner), own, out, op).await;
                }
                (Source::Joined(member), _) => _ = self.receive(team.position(member), out).await,
            }
            if round.is_uneven() {
                self.link.send_to_each(round.followers().map(|it| team.position(it)), out);
            }
        }
        if let Some(own) = own {
            out.copy_from_slice(own);
        }
    }

    /// A reduce-scatter and an all-gather within each group of [`FEW`]. Between the two, those who own
    /// the same slice in different groups all-reduce it.
    ///
    /// A member sends under `2 n` bytes, logs about `n` and combines under `n`. A piece takes
    /// `14 log₈ p` messages. The members of a short last group share the work of a whole one.
    async fn all_reduce_in_slices(
        &self,
        team: Team,
        own: Option<&[u8]>,
        out: &mut [u8],
        op: &impl Operator,
    ) {
        let (group, slices, unit) = (team.group(), team.size.min(FEW), op.element_size());
        let is_mine = |slice: &usize| slice % group.size == group.own;
        let owner = |slice: usize| group.position(slice % group.size);
        for piece in pieces(out.len(), slices * PIECE / 2, op) {
            let (own, out) = (own.map(|own| &own[piece.clone()]), &mut out[piece]);
            let elements = out.len() / unit;
            let start = |slice: usize| elements * slice / slices * unit;
            let bytes = |slice: usize| start(slice)..start(slice + 1);
            for slice in (0..slices).filter(|slice| !is_mine(slice)) {
                self.link.send(owner(slice), &own.unwrap_or(out)[bytes(slice)]);
            }
            for slice in (0..slices).filter(is_mine) {
                let (own, out) = (own.map(|own| &own[bytes(slice)]), &mut out[bytes(slice)]);
                self.fold(group, own, out, op).await;
            }
            // The members disagree about the length, and so perhaps about the algorithm.
            if self.fit() != Fit::Exact {
                return;
            }
            for slice in (0..slices).filter(is_mine) {
                let out = &mut out[bytes(slice)];
                if team.size > FEW {
                    self.all_reduce_among(team.owners_of(slice), None, out, op).await;
                }
                self.link.send_to_each(group.others(), out);
            }
            for slice in (0..slices).filter(|slice| !is_mine(slice)) {
                self.receive(owner(slice), &mut out[bytes(slice)]).await;
            }
        }
    }

    /// Combines this rank's values with a message from each other member of the `team`, into `out`.
    ///
    /// It keeps a stack of the results of whole subtrees, whose bottom is `out`. This rank's own values
    /// are read where they are.
    async fn fold(&self, team: Team, own: Option<&[u8]>, out: &mut [u8], op: &impl Operator) {
        if team.size == 1 {
            return own.map_or((), |own| out.copy_from_slice(own));
        }
        let (len, levels) = (out.len(), team.size.ilog2() as usize);
        let mut scratch = Scratch::new((levels + usize::from(own.is_none())) * len);
        let (upper, copy) = scratch.split_at_mut(levels * len);
        let own = own.unwrap_or_else(|| {
            copy.copy_from_slice(out);
            copy
        });
        let mut stack = vec![out];
        stack.extend(upper.chunks_mut(len.max(1)));
        stack.resize_with(levels + 1, Default::default);

        let mut depth = 0;
        for member in 0..team.size {
            let is_last = member + 1 == team.size;
            if member != team.own {
                self.receive(team.position(member), stack[depth]).await;
                if member == team.own + 1 && member % 2 == 1 {
                    op.onto_right(own, stack[depth]);
                }
                depth += 1;
            } else if member % 2 == 1 || is_last {
                op.onto_left(stack[depth - 1], own);
            }
            let subtrees = if is_last { 1 } else { (member + 1).count_ones() as usize };
            while depth > subtrees {
                depth -= 1;
                let (below, top) = stack.split_at_mut(depth);
                op.onto_left(below[depth - 1], top[0]);
            }
        }
    }

    /// Gives the result in tree order to the member at `root`. The others have `own`, and their `out` is not used.
    ///
    /// A binomial tree, with its pieces in a pipeline. The root stands for each subtree that it is in,
    /// so any root takes `log p` rounds. It receives `n log p` bytes, and each other member sends and
    /// logs `n`.
    pub async fn reduce(
        &self,
        root: usize,
        own: Option<&[u8]>,
        out: &mut [u8],
        op: &impl Operator,
    ) {
        let Team { own: position, size, .. } = self.everyone();
        assert!(own.is_some() || position == root, "only the root reduces in place");
        // The member that has the result of the run of `width` around a position.
        let holder =
            |at: usize, width: usize| if (at ^ root) < width { root } else { at & !(width - 1) };
        for piece in pieces(own.unwrap_or(out).len(), PIECE, op) {
            let (mut own, mut scratch) = (own.map(|own| &own[piece.clone()]), None);
            let sum = match position == root {
                true => &mut out[piece],
                false => &mut **scratch.insert(Scratch::new(piece.len())),
            };
            for distance in powers_below(size) {
                let (parent, other) =
                    (holder(position, 2 * distance), holder(position ^ distance, distance));
                if parent != position {
                    self.send(parent, own.take().unwrap_or(sum)).await;
                    break;
                } else if other < size {
                    self.absorb(other, own.take(), sum, op).await;
                }
            }
            if let Some(own) = own {
                sum.copy_from_slice(own);
            }
        }
    }

    /// Cuts the result in tree order into slices of so many bytes, and gives each member its own in `out`.
    ///
    /// Each sends the others their slices: `p - 1` messages for a piece, and under `n` bytes sent and
    /// logged. Among many members, short slices are cut from an all-reduce instead.
    pub async fn reduce_scatter(
        &self,
        own: &[u8],
        lens: &[usize],
        out: &mut [u8],
        op: &impl Operator,
    ) {
        let team = self.everyone();
        let start: usize = lens[..team.own].iter().sum();
        let mine = start..start + lens[team.own];
        if team.size > FEW && own.len() < team.size * SHORTEST_SLICE {
            let mut all = Scratch::new(own.len());
            self.all_reduce_in_tree_order(Some(own), &mut all, op).await;
            return out.copy_from_slice(&all[mine]);
        }
        // Each begins with its successor, so that none is everybody's first.
        let mut start = mine.end;
        for member in (team.own + 1..team.size).chain(0..team.own) {
            start = if member == 0 { 0 } else { start };
            let slice = &own[start..start + lens[member]];
            for piece in pieces(slice.len(), PIECE, op) {
                self.link.send(member, &slice[piece]);
            }
            start += slice.len();
        }
        let own = &own[mine];
        for piece in pieces(own.len(), PIECE, op) {
            self.fold(team, Some(&own[piece.clone()]), &mut out[piece], op).await;
        }
    }

    /// Gives each member what the members before it come to, with itself if it `is_inclusive`. If
    /// there are none, `out` is left as it is.
    ///
    /// Hillis and Steele's: `log p` rounds, with up to `n` bytes sent and logged in each.
    pub async fn scan(
        &self,
        own: Option<&[u8]>,
        out: &mut [u8],
        is_inclusive: bool,
        op: &impl Operator,
    ) {
        let Team { own: position, size, .. } = self.everyone();
        for piece in pieces(out.len(), PIECE, op) {
            let (own, out) = (own.map(|own| &own[piece.clone()]), &mut out[piece]);
            let mut copy = None;
            let own = own.unwrap_or_else(|| copy.insert(Scratch::copy_of(out)));
            // What the last `distance` members up to this one come to, while a later member needs that.
            let (mut total, mut theirs) = (Scratch::copy_of(own), Scratch::new(own.len()));
            for distance in powers_below(size) {
                if position + distance < size {
                    self.send(position + distance, &total).await;
                }
                if position < distance {
                    continue;
                }
                let left = if distance == 1 { &mut *out } else { &mut *theirs };
                self.receive(position - distance, left).await;
                if position + 2 * distance < size {
                    op.onto_right(left, &mut total);
                }
                if distance > 1 {
                    op.onto_right(&theirs, out);
                }
            }
            if is_inclusive && position > 0 {
                op.onto_left(out, own);
            } else if is_inclusive {
                out.copy_from_slice(own);
            }
        }
    }
}
