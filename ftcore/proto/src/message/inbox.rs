//! The packets of messages that have arrived and have yet to be taken.

use std::collections::VecDeque;

use crate::ids::{Epoch, Rank, StepId};
use crate::packet::Packet;

type Time = (StepId, Epoch);

fn time_of(packet: &Packet) -> Time {
    (packet.header().step, packet.header().epoch)
}

#[derive(Default)]
struct Peer {
    queue: VecDeque<Packet>,
    urgent: usize,
    is_listed: bool,
    /// The packets sent to it in this epoch.
    sent: Option<u32>,
}

/// A packet can be taken only in the epoch that it was sent in. Counts wrap around.
#[derive(Default)]
pub struct Inbox {
    peers: Vec<Peer>,
    /// Every peer that has packets here and some that have none, in the order of their turns.
    listed: VecDeque<Rank>,
    urgent: usize,
    /// How many packets of each epoch have arrived.
    arrived: Vec<(Time, u32)>,
}

impl Inbox {
    fn peer(&mut self, rank: Rank) -> &mut Peer {
        if self.peers.len() <= rank.index() {
            self.peers.resize_with(rank.index() + 1, Peer::default);
        }
        &mut self.peers[rank.index()]
    }

    pub fn deliver(&mut self, packet: Packet) {
        let (from, time) = (packet.header().from, time_of(&packet));
        match self.arrived.iter_mut().rfind(|(known, _)| *known == time) {
            Some((_, count)) => *count = count.wrapping_add(1),
            None => self.arrived.push((time, 1)),
        }
        let urgent = usize::from(packet.header().writes);
        self.urgent += urgent;
        let peer = self.peer(from);
        peer.urgent += urgent;
        peer.queue.push_back(packet);
        if !std::mem::replace(&mut peer.is_listed, true) {
            self.listed.push_back(from);
        }
    }

    #[inline]
    pub fn has(&self, from: Rank, now: Time) -> bool {
        let front = self.peers.get(from.index()).and_then(|peer| peer.queue.front());
        front.is_some_and(|packet| time_of(packet) == now)
    }

    #[inline]
    pub fn has_urgent(&self) -> bool {
        self.urgent > 0
    }

    /// The peer whose turn it is, of those with a packet, or with `only_urgent` an urgent one.
    #[inline]
    pub fn next(&mut self, only_urgent: bool, now: Time) -> Option<Rank> {
        for _ in 0..self.listed.len() * usize::from(!only_urgent || self.has_urgent()) {
            let rank = self.listed.pop_front()?;
            let peer = &mut self.peers[rank.index()];
            peer.is_listed = !peer.queue.is_empty();
            self.listed.extend(peer.is_listed.then_some(rank));
            if (!only_urgent || peer.urgent > 0) && self.has(rank, now) {
                return Some(rank);
            }
        }
        None
    }

    /// The first peer, in the order of ranks, that has a packet.
    pub fn first(&self, from: Rank, now: Time) -> Option<Rank> {
        (from.index()..self.peers.len()).map(Rank::new).find(|&rank| self.has(rank, now))
    }

    pub fn take(&mut self, from: Rank) -> Option<Packet> {
        let peer = self.peers.get_mut(from.index())?;
        let packet = peer.queue.pop_front()?;
        peer.urgent -= usize::from(packet.header().writes);
        self.urgent -= usize::from(packet.header().writes);
        Some(packet)
    }

    pub fn note_sent(&mut self, to: Rank) {
        let sent = &mut self.peer(to).sent;
        *sent = Some(sent.unwrap_or(0).wrapping_add(1));
    }

    /// How many packets each peer has been sent since this was last asked.
    pub fn take_counts(&mut self) -> Vec<(Rank, u32)> {
        let peers = self.peers.iter_mut().enumerate();
        peers.filter_map(|(rank, peer)| Some((Rank::new(rank), peer.sent.take()?))).collect()
    }

    pub fn arrived(&self, now: Time) -> u32 {
        self.arrived.iter().find(|(time, _)| *time == now).map_or(0, |&(_, count)| count)
    }

    pub fn end_epoch(&mut self, now: Time) {
        self.arrived.retain(|&(time, _)| time > now);
    }
}
