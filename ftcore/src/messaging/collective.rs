//! Collectives on a communicator: the link under them, and what only intercommunicators and
//! topologies have.

use std::ops::Range;

use bytemuck::Pod;
use bytemuck::allocation::{pod_collect_to_vec, try_cast_vec};
use ftcore_proto::ids::Rank;
use ftcore_proto::message::Tag;

use super::comm::Comm;
use super::transfer::{Mode, Receive, Sent};
use crate::collective::{self, Link, Parts};

/// One collective call on a communicator.
pub type Collective<'c> = collective::Collective<Tagged<'c>>;

/// A communicator's messages with the tag of one call.
pub struct Tagged<'c> {
    comm: &'c Comm,
    tag: Tag,
}

impl Comm {
    /// All members start their collectives in the same order.
    #[inline]
    pub fn collective(&self) -> Collective<'_> {
        Collective::new(Tagged { comm: self, tag: Tag::of_collective(self.count_collective()) })
    }

    /// The position by which a collective names one of the [`peers`](Self::peers).
    #[inline]
    pub fn position_of_peer(&self, index: usize) -> usize {
        if self.remote.is_some() { self.members.len() + index } else { index }
    }
}

impl Tagged<'_> {
    #[inline]
    fn rank_at(&self, position: usize) -> Rank {
        let members = &self.comm.members;
        members
            .get(position)
            .copied()
            .unwrap_or_else(|| self.comm.peers()[position - members.len()])
    }

    #[inline]
    fn start(&self, to: usize, bytes: &[u8], mode: Mode) -> Sent {
        self.comm.endpoint.send(self.rank_at(to), (self.comm.context, self.tag), [bytes, &[]], mode)
    }

    /// It spares a blocking call the way out of its futures and back.
    #[inline(never)]
    fn receive_now(&self, from: usize, room: &mut [u8]) -> usize {
        let Comm { endpoint, context, .. } = self.comm;
        endpoint.receive(*context, Some(self.rank_at(from)), Some(self.tag), room).len
    }

    #[inline]
    fn post(&self, from: usize) -> Receive {
        self.comm.endpoint.post(self.comm.context, Some(self.rank_at(from)), Some(self.tag))
    }
}

impl Link for Tagged<'_> {
    #[inline]
    fn position(&self) -> usize {
        self.comm.position
    }

    #[inline]
    fn size(&self) -> usize {
        self.comm.members.len()
    }

    #[inline]
    fn peers(&self) -> Range<usize> {
        let first = self.comm.position_of_peer(0);
        first..first + self.comm.peers().len()
    }

    #[inline]
    fn send(&self, to: usize, bytes: &[u8]) {
        let _ = self.start(to, bytes, Mode::Buffered);
    }

    #[inline]
    fn send_to_each(&self, to: impl Iterator<Item = usize>, bytes: &[u8]) {
        let mut to = to.peekable();
        let Some(first) = to.next() else { return };
        if to.peek().is_none() {
            return self.send(first, bytes);
        }
        let ranks: Vec<Rank> = [first].into_iter().chain(to).map(|to| self.rank_at(to)).collect();
        self.comm.endpoint.send_to_each(&ranks, (self.comm.context, self.tag), bytes);
    }

    async fn send_one_way(&self, to: impl Iterator<Item = usize>, bytes: &[u8]) {
        let (endpoint, mut behind) = (&self.comm.endpoint, Vec::new());
        let keeps_up = |&to: &usize| {
            let is_behind = endpoint.is_ahead(self.rank_at(to), bytes.len());
            if is_behind {
                behind.push(to);
            }
            !is_behind
        };
        self.send_to_each(to.filter(keeps_up), bytes);
        for to in behind {
            self.start(to, bytes, Mode::Synchronous).finish(endpoint).await;
        }
    }

    #[inline]
    async fn receive(&self, from: usize, room: &mut [u8]) -> usize {
        match self.comm.endpoint.may_block.get() {
            true => self.receive_now(from, room),
            false => self.post(from).finish(&self.comm.endpoint, room).await.len,
        }
    }

    async fn receive_whole<T: Pod>(&self, from: usize) -> Vec<T> {
        let bytes = self.post(from).finish_whole(&self.comm.endpoint).await;
        try_cast_vec(bytes).unwrap_or_else(|(_, bytes)| pod_collect_to_vec(&bytes))
    }
}

impl Collective<'_> {
    /// On an intercommunicator: each side gets the bytes of the other's first member.
    pub async fn swap_sides(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.link.position() == 0 {
            bytes = self.swap_with_other_leader(&bytes).await;
        }
        self.broadcast_whole(0, bytes).await
    }

    /// The same between the two first members alone.
    pub async fn swap_with_other_leader(&self, bytes: &[u8]) -> Vec<u8> {
        let other = self.link.peers().start;
        self.link.send(other, bytes);
        self.receive_whole(other).await
    }

    /// Any pattern of messages among the members, each given as the index of a part and a position. A
    /// member may be named twice, or be this one.
    pub async fn exchange(
        &self,
        (sends, destinations): (&impl Parts, impl Iterator<Item = (usize, usize)>),
        (parts, sources): (&mut impl Parts, impl Iterator<Item = (usize, usize)>),
    ) {
        let start = |(index, to)| self.link.start(to, &sends.packed(index), Mode::Standard);
        let sent: Vec<Sent> = destinations.map(start).collect();
        for (index, from) in sources {
            parts.receive(index, from, self).await;
        }
        for sent in sent {
            sent.finish(&self.link.comm.endpoint).await;
        }
    }
}
