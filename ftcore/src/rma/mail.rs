//! Replies and letters that the program has not yet asked for.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::Pod;

use crate::ids::{Rank, StepId};
use crate::transport::{Kind, Packet};

/// One message of a collective, in as many packets as it needed.
pub(crate) struct Letter(Vec<Packet>);

impl Letter {
    /// The packet that ends it, with its signature and any directive.
    pub fn last(&self) -> &Packet {
        &self.0[self.0.len() - 1]
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|packet| packet.body().len()).sum()
    }

    /// `out` has the letter's length.
    pub fn copy_to(&self, mut out: &mut [u8]) {
        for packet in &self.0 {
            let (now, later) = out.split_at_mut(packet.body().len());
            now.copy_from_slice(packet.body());
            out = later;
        }
    }

    /// The letter is a whole number of `T`s.
    pub fn to_vec<T: Pod>(&self) -> Vec<T> {
        let mut values = vec![T::zeroed(); self.len().checked_div(size_of::<T>()).unwrap_or(0)];
        self.copy_to(bytemuck::cast_slice_mut(&mut values));
        values
    }
}

/// A queue for each sender and kind.
#[derive(Default)]
pub(crate) struct Mail(BTreeMap<(Rank, Kind), VecDeque<Packet>>);

impl Mail {
    pub fn deliver(&mut self, packet: Packet) {
        let header = packet.header();
        self.0.entry((header.from, header.kind)).or_default().push_back(packet);
    }

    pub fn reply(&mut self, from: Rank) -> Option<Packet> {
        self.0.get_mut(&(from, Kind::REPLY))?.pop_front()
    }

    pub fn letter(&mut self, from: Rank, kind: Kind) -> Option<Letter> {
        let queue = self.0.get_mut(&(from, kind))?;
        let last = queue.iter().position(|packet| packet.header().last != 0)?;
        Some(Letter(queue.drain(..=last).collect()))
    }

    /// A post or a complete, which is one packet. Those of different windows are taken in any order.
    pub fn signal(&mut self, from: Rank, kind: Kind, signature: u64) -> Option<Letter> {
        let queue = self.0.get_mut(&(from, kind))?;
        let position = queue.iter().position(|packet| packet.header().tag == signature)?;
        queue.remove(position).map(|packet| Letter(vec![packet]))
    }

    /// A rank whose message of `step` or earlier nobody took.
    pub fn unclaimed(&self, step: StepId) -> Option<Rank> {
        let oldest = self.0.values().filter_map(VecDeque::front).map(Packet::header);
        oldest.filter(|header| header.step <= step).map(|header| header.from).next()
    }
}
