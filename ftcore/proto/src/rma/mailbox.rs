//! Replies and messages that the program has not yet asked for.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::Pod;

use crate::ids::{Rank, StepId};
use crate::packet::{Packet, PacketKind};

/// One message of a collective, in as many packets as it needed.
pub struct Message(Vec<Packet>);

impl Message {
    /// The packet that ends it, with its signature and any decision.
    pub fn last(&self) -> &Packet {
        &self.0[self.0.len() - 1]
    }

    pub fn byte_count(&self) -> usize {
        self.0.iter().map(|packet| packet.body().len()).sum()
    }

    /// `out` has the message's length.
    pub fn copy_to(&self, mut out: &mut [u8]) {
        for packet in &self.0 {
            let (now, later) = out.split_at_mut(packet.body().len());
            now.copy_from_slice(packet.body());
            out = later;
        }
    }

    /// The message is a whole number of `T`s.
    pub fn to_vec<T: Pod>(&self) -> Vec<T> {
        let mut values =
            vec![T::zeroed(); self.byte_count().checked_div(size_of::<T>()).unwrap_or(0)];
        self.copy_to(bytemuck::cast_slice_mut(&mut values));
        values
    }
}

/// A queue for each sender and kind.
#[derive(Default)]
pub struct Mailbox(BTreeMap<(Rank, PacketKind), VecDeque<Packet>>);

impl Mailbox {
    pub fn deliver(&mut self, packet: Packet) {
        let header = packet.header();
        self.0.entry((header.from, header.kind)).or_default().push_back(packet);
    }

    pub fn reply(&mut self, from: Rank) -> Option<Packet> {
        self.0.get_mut(&(from, PacketKind::REPLY))?.pop_front()
    }

    /// The next of a collective, whatever its signature. A post or a complete is one packet, and
    /// those of different windows are taken in any order, by their `signature`.
    pub fn message(&mut self, from: Rank, kind: PacketKind, signature: u64) -> Option<Message> {
        let queue = self.0.get_mut(&(from, kind))?;
        if kind == PacketKind::COLLECTIVE {
            let last = queue.iter().position(|packet| packet.header().last != 0)?;
            return Some(Message(queue.drain(..=last).collect()));
        }
        let position = queue.iter().position(|packet| packet.header().tag == signature)?;
        queue.remove(position).map(|packet| Message(vec![packet]))
    }

    /// A rank whose message of `step` or earlier nobody took.
    pub fn unclaimed(&self, step: StepId) -> Option<Rank> {
        let oldest = self.0.values().filter_map(VecDeque::front).map(Packet::header);
        oldest.filter(|header| header.step <= step).map(|header| header.from).next()
    }
}
