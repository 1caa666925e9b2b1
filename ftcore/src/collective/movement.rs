//! The collectives that do no arithmetic.
//!
//! Where a method takes this rank's part as `own`, `None` says that it is already in its place.

use std::borrow::Cow;
use std::ops::Range;

use super::call::{Collective, FEW, Parts};
use super::link::Link;
use super::schedule::{Pairing, Source, Tree, powers_below, wrapping_sum};

/// A broadcast goes in pieces of this many bytes, so that all levels of its tree work at once.
const PIECE: usize = 256 << 10;
/// The children of a node in a broadcast among more than [`FEW`].
const FAN_OUT: usize = 4;
/// Among more members than this, short parts travel together, and through other members.
const MANY: usize = 16;
/// The longest part that does so in a gather, a scatter or an all-gather.
const SHORT_PART: usize = 1 << 10;
/// The same in an all-to-all, where each part takes `log p / 2` hops.
const TINY_PART: usize = 256;

/// Parts that travel together each come after their length. This length says that a part comes in a
/// message of its own.
const APART: u32 = u32::MAX;

fn push_frame(run: &mut Vec<u8>, part: &[u8]) {
    let len = u32::try_from(part.len()).ok().filter(|&len| len != APART);
    run.extend(len.expect("only short parts travel together").to_ne_bytes());
    run.extend_from_slice(part);
}

/// The parts in a run, with `None` for each that comes apart.
fn frames(mut run: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let (len, rest) = run.split_first_chunk()?;
        let len = Some(u32::from_ne_bytes(*len)).filter(|&len| len != APART);
        let part;
        (part, run) = rest.split_at_checked(len.unwrap_or(0) as usize)?;
        Some(len.map(|_| part))
    })
}

impl<L: Link> Collective<L> {
    /// Dissemination: `log p` rounds of empty messages.
    #[inline]
    pub async fn barrier(&self) {
        let (own, size) = (self.link.position(), self.link.size());
        for distance in powers_below(size) {
            self.link.send(wrapping_sum(own, distance, size), &[]);
            self.link.receive(wrapping_sum(own, size - distance, size), &mut []).await;
        }
    }

    /// This rank's parent and children in a broadcast.
    #[inline]
    fn relatives(&self, root: usize) -> (Option<usize>, impl Iterator<Item = usize> + Clone) {
        let size = self.link.size();
        let node = wrapping_sum(self.link.position(), size - root, size);
        let (parent, children) = match node {
            0 if size <= FEW => (0, 1..size),
            _ if size <= FEW => (0, 0..0),
            _ => (
                node.saturating_sub(1) / FAN_OUT,
                FAN_OUT * node + 1..size.min(FAN_OUT * (node + 1) + 1),
            ),
        };
        let position = move |node| wrapping_sum(node, root, size);
        ((node > 0).then(|| position(parent)), children.map(position))
    }

    /// The root's side of a broadcast.
    ///
    /// Among [`FEW`] the root sends to all others. Among more there is a tree of `log₄ p` levels. A
    /// member that has children logs `n` bytes, however many it has. The last piece is a short one, so
    /// the root's length alone decides what is sent.
    pub async fn broadcast(&self, bytes: &[u8]) {
        let (_, children) = self.relatives(self.link.position());
        for start in (0..=bytes.len()).step_by(PIECE) {
            let piece = &bytes[start..bytes.len().min(start + PIECE)];
            self.link.send_one_way(children.clone(), piece).await;
        }
    }

    /// The side of every other member. Fills the start of `room`, and returns how many bytes that is.
    pub async fn receive_broadcast(&self, root: usize, room: &mut [u8]) -> usize {
        let (parent, children) = self.relatives(root);
        let parent = parent.expect("the root receives no broadcast");
        let mut total = 0;
        loop {
            // Children stop at the first short piece, which is this rank's if its room ends early.
            let has_room = total <= room.len();
            let rest = room.get_mut(total..).unwrap_or_default();
            let end = rest.len().min(PIECE);
            let len = self.link.receive(parent, &mut rest[..end]).await;
            if has_room {
                self.link.send_one_way(children.clone(), &rest[..end.min(len)]).await;
            }
            total += len;
            if len < PIECE {
                return self.note(total, room.len());
            }
        }
    }

    /// Both sides, for bytes whose count only the root knows. The others' `bytes` are not used.
    pub async fn broadcast_whole(&self, root: usize, mut bytes: Vec<u8>) -> Vec<u8> {
        let mut len = bytes.len().to_ne_bytes();
        if root == self.link.position() {
            self.broadcast(&len).await;
            self.broadcast(&bytes).await;
        } else {
            self.receive_broadcast(root, &mut len).await;
            bytes = vec![0; usize::from_ne_bytes(len)];
            self.receive_broadcast(root, &mut bytes).await;
        }
        bytes
    }

    /// Whether all parts have one length, `each`, and are to travel together.
    #[inline]
    fn are_bundled(&self, each: Option<usize>, longest: usize) -> bool {
        self.link.size() > MANY
            && self.link.peers().start == 0
            && each.is_some_and(|each| each <= longest)
    }

    /// This rank's node in a binomial tree, and the position of each node.
    fn tree(&self, root: usize) -> (Tree, impl Fn(usize) -> usize) {
        let size = self.link.size();
        let position = wrapping_sum(self.link.position(), size - root, size);
        (Tree { position, size }, move |node| wrapping_sum(node, root, size))
    }

    /// Takes a part from each peer, in their order.
    async fn receive_parts(&self, peers: Range<usize>, own: Option<&[u8]>, parts: &mut impl Parts) {
        for (index, from) in peers.enumerate() {
            if from != self.link.position() {
                parts.receive(index, from, self).await;
            } else if let Some(own) = own {
                parts.put(index, own, self);
            }
        }
    }

    /// The root's side of a gather. All members give `each` if the parts must have one length.
    ///
    /// The root receives `p - 1` messages, and each other member logs its part. Short parts of many
    /// members go up a binomial tree instead, in `log p` rounds.
    pub async fn gather(&self, own: Option<&[u8]>, parts: &mut impl Parts, each: Option<usize>) {
        if !self.are_bundled(each, SHORT_PART) {
            return self.receive_parts(self.link.peers(), own, parts).await;
        }
        let (tree, position) = self.tree(self.link.position());
        if let Some(own) = own {
            parts.put(position(0), own, self);
        }
        for child in tree.children() {
            let run = self.receive_whole(position(child.position)).await;
            let mut frames = frames(&run).flatten();
            for node in child.span() {
                parts.put(position(node), frames.next().unwrap_or_default(), self);
            }
        }
    }

    /// The side of every other member.
    pub async fn send_to_gather(&self, root: usize, own: &[u8], each: Option<usize>) {
        if !self.are_bundled(each, SHORT_PART) {
            return self.send(root, own).await;
        }
        let ((tree, position), mut run) = (self.tree(root), Vec::new());
        push_frame(&mut run, own);
        for child in tree.children() {
            run.extend(self.receive_whole(position(child.position)).await);
        }
        self.send(position(tree.parent().expect("the root has its own side")), &run).await;
    }

    /// The root's side of a scatter, which leaves its own part to the caller. It is a gather in reverse,
    /// and the root logs all parts.
    pub async fn scatter(&self, parts: &impl Parts, each: Option<usize>) {
        if self.are_bundled(each, SHORT_PART) {
            let (tree, position) = self.tree(self.link.position());
            return self.send_down(tree, &position, |node| parts.packed(position(node))).await;
        }
        for (index, to) in self.link.peers().enumerate() {
            if to != self.link.position() {
                self.send(to, &parts.packed(index)).await;
            }
        }
    }

    /// The side of every other member, whose part is the first of `own`.
    pub async fn receive_scatter(&self, root: usize, own: &mut impl Parts, each: Option<usize>) {
        if !self.are_bundled(each, SHORT_PART) {
            return own.receive(0, root, self).await;
        }
        let (tree, position) = self.tree(root);
        let parent = tree.parent().expect("the root has its own side");
        let run = self.receive_whole(position(parent)).await;
        let parts: Vec<&[u8]> = frames(&run).flatten().collect();
        let part = |node: usize| parts.get(node - tree.position).copied().unwrap_or_default();
        self.send_down(tree, position, |node| part(node).into()).await;
        own.put(0, part(tree.position), self);
    }

    /// Sends each child the parts of its subtree.
    async fn send_down<'p>(
        &self,
        tree: Tree,
        position: impl Fn(usize) -> usize,
        part: impl Fn(usize) -> Cow<'p, [u8]>,
    ) {
        for child in tree.children().rev() {
            let mut run = Vec::new();
            for node in child.span() {
                push_frame(&mut run, &part(node));
            }
            self.send(position(child.position), &run).await;
        }
    }

    /// Gives every member the part of each peer. The parts may have any lengths.
    ///
    /// A member sends its part to the `p - 1` others, and logs it once. Among more than [`FEW`], short
    /// parts go by recursive doubling instead, in `log p` rounds. Those also tell of the long ones.
    pub async fn all_gather_into(&self, own: Option<&[u8]>, parts: &mut impl Parts) {
        self.all_gather_from(self.link.peers(), own, parts).await;
    }

    async fn all_gather_from(
        &self,
        peers: Range<usize>,
        own: Option<&[u8]>,
        parts: &mut impl Parts,
    ) {
        let position = self.link.position();
        if peers.start == 0 && peers.len() > FEW {
            return Box::pin(self.all_gather_by_doubling(own, parts)).await;
        }
        let others = peers.clone().filter(|&peer| peer != position);
        self.link.send_to_each(others, &own.map_or_else(|| parts.packed(position), Cow::from));
        self.receive_parts(peers, own, parts).await;
    }

    async fn all_gather_by_doubling(&self, own: Option<&[u8]>, parts: &mut impl Parts) {
        let (position, size) = (self.link.position(), self.link.size());
        let bytes = own.map_or_else(|| parts.packed(position), Cow::from);
        let (is_short, mut run) = (bytes.len() <= SHORT_PART, Vec::new());
        if is_short {
            push_frame(&mut run, &bytes)
        } else {
            run.extend(APART.to_ne_bytes())
        }
        for round in Pairing::all(position, size) {
            run = match round.source() {
                Source::Partner(partner) => {
                    self.link.send(partner, &run);
                    let theirs = self.receive_whole(partner).await;
                    if partner < position { [theirs, run] } else { [run, theirs] }.concat()
                }
                Source::Joined(member) => self.receive_whole(member).await,
            };
            self.link.send_to_each(round.followers(), &run);
        }
        if !is_short {
            self.link.send_to_each((position + 1..size).chain(0..position), &bytes);
        }
        drop(bytes);
        for (member, frame) in (0..size).zip(frames(&run)) {
            match if member == position { own } else { frame } {
                Some(part) => parts.put(member, part, self),
                None if member == position => {}
                None => parts.receive(member, member, self).await,
            }
        }
    }

    /// The same into new vectors, and among the members even if the peers are others.
    pub async fn all_gather(&self, own: &[u8]) -> Vec<Vec<u8>> {
        let mut parts = vec![Vec::new(); self.link.size()];
        self.all_gather_from(0..self.link.size(), Some(own), &mut parts).await;
        parts
    }

    /// Sends each peer its part of `sends`, or of `parts` if that is `None`, and puts what each sends
    /// into `parts`. All members give `each` if the parts must have one length.
    ///
    /// A member sends `p - 1` messages, and logs each part once. Tiny parts of many members go by
    /// Bruck's algorithm instead: `log p` rounds, with half of all parts in each.
    #[inline]
    pub async fn all_to_all<'s>(
        &self,
        sends: Option<impl Fn(usize) -> Cow<'s, [u8]>>,
        parts: &mut impl Parts,
        each: Option<usize>,
    ) {
        if self.are_bundled(each, TINY_PART) {
            return Box::pin(self.all_to_all_by_bruck(sends, parts, each.unwrap_or(0))).await;
        }
        let (position, peers) = (self.link.position(), self.link.peers());
        let (count, is_peer) = (peers.len(), peers.start == 0);
        // Each begins with another peer, so that none is everybody's first.
        let first = if is_peer { position } else { position % count };
        for distance in usize::from(is_peer)..count {
            let index = wrapping_sum(first, distance, count);
            let part = sends.as_ref().map_or_else(|| parts.packed(index), |sends| sends(index));
            self.link.send(peers.start + index, &part);
        }
        if let Some(sends) = sends.filter(|_| is_peer) {
            parts.put(position, &sends(position), self);
        }
        for distance in usize::from(is_peer)..count {
            let index = wrapping_sum(first, count - distance, count);
            parts.receive(index, peers.start + index, self).await;
        }
    }

    /// A part that has to go `d` positions on makes a hop for each bit of `d`, and stays in slot `d`.
    async fn all_to_all_by_bruck<'s>(
        &self,
        sends: Option<impl Fn(usize) -> Cow<'s, [u8]>>,
        parts: &mut impl Parts,
        each: usize,
    ) {
        let (position, size) = (self.link.position(), self.link.size());
        let mut slots = Vec::with_capacity(size * each);
        for index in (position..size).chain(0..position) {
            let part = sends.as_ref().map_or_else(|| parts.packed(index), |sends| sends(index));
            assert_eq!(part.len(), each, "the parts have one length");
            slots.extend_from_slice(&part);
        }
        let bytes = |slot: usize| slot * each..(slot + 1) * each;
        for distance in powers_below(size) {
            let (moving, mut run) = ((0..size).filter(|slot| slot & distance != 0), Vec::new());
            for slot in moving.clone() {
                run.extend_from_slice(&slots[bytes(slot)]);
            }
            self.link.send(wrapping_sum(position, distance, size), &run);
            let from = wrapping_sum(position, size - distance, size);
            let len = self.link.receive(from, &mut run).await;
            // A shorter run cannot be cut into its parts either.
            self.note(len.max(run.len()), len.min(run.len()));
            for (index, slot) in moving.enumerate() {
                slots[bytes(slot)].copy_from_slice(&run[bytes(index)]);
            }
        }
        for slot in 0..size {
            parts.put(wrapping_sum(position, size - slot, size), &slots[bytes(slot)], self);
        }
    }
}
