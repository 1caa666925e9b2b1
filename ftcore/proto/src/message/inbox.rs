//! The pieces of messages that have arrived and have yet to be taken.

use std::collections::VecDeque;

use crate::ids::{Epoch, Rank, StepId};
use crate::memory::Span;
use crate::packet::{Packet, Record};

type Time = (StepId, Epoch);

fn time_of(packet: &Packet) -> Time {
    (packet.header().step, packet.header().epoch)
}

#[derive(Default)]
struct Peer {
    queue: VecDeque<Packet>,
    /// Where the first packet's next record starts. It has a piece from there on.
    at: usize,
    urgent: usize,
    is_listed: bool,
    /// The pieces sent to it in this epoch.
    sent: Option<u32>,
}

/// A piece can be taken only in the epoch that it was sent in. Counts wrap around.
#[derive(Default)]
pub struct Inbox {
    peers: Vec<Peer>,
    /// Every peer that has packets here and some that have none, in the order of their turns.
    listed: VecDeque<Rank>,
    /// How many pieces wait, and how many of those are urgent.
    waiting: usize,
    urgent: usize,
    /// How many pieces of each epoch have arrived.
    arrived: Vec<(Time, u32)>,
}

impl Inbox {
    #[inline]
    fn peer(&mut self, rank: Rank) -> &mut Peer {
        if self.peers.len() <= rank.index() {
            self.peers.resize_with(rank.index() + 1, Peer::default);
        }
        &mut self.peers[rank.index()]
    }

    /// Counts pieces that have arrived, whether they wait here or are taken at once.
    #[inline]
    pub fn note_arrived(&mut self, time: Time, pieces: u32) {
        match self.arrived.last_mut() {
            Some((last, count)) if *last == time => *count = count.wrapping_add(pieces),
            _ => self.note_arrived_earlier(time, pieces),
        }
    }

    #[cold]
    fn note_arrived_earlier(&mut self, time: Time, pieces: u32) {
        match self.arrived.iter_mut().rfind(|(known, _)| *known == time) {
            Some((_, count)) => *count = count.wrapping_add(pieces),
            None => self.arrived.push((time, pieces)),
        }
    }

    pub fn deliver(&mut self, packet: Packet) {
        let (from, mut pieces, mut urgent) = (packet.header().from, 0, 0);
        for piece in Record::all(packet.view().bytes).filter(Record::is_piece) {
            (pieces, urgent) = (pieces + 1, urgent + usize::from(piece.is_urgent()));
        }
        assert!(pieces > 0, "a packet of messages has a piece");
        self.note_arrived(time_of(&packet), pieces);
        (self.waiting, self.urgent) = (self.waiting + pieces as usize, self.urgent + urgent);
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

    /// True only if no piece waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    /// Whether none of this peer's pieces wait, of whatever epoch.
    #[inline]
    pub fn is_clear_of(&self, from: Rank) -> bool {
        self.is_empty() || self.peers.get(from.index()).is_none_or(|peer| peer.queue.is_empty())
    }

    /// The record of the peer's next piece.
    pub fn take(&mut self, from: Rank) -> Option<Span> {
        let peer = self.peers.get_mut(from.index())?;
        let body = peer.queue.front()?.view().bytes;
        let (start, piece) = loop {
            let (start, record) = (peer.at, Record::read(body, &mut peer.at)?);
            if record.is_piece() {
                break (start, record);
            }
        };
        peer.urgent -= usize::from(piece.is_urgent());
        self.urgent -= usize::from(piece.is_urgent());
        self.waiting -= 1;
        let record = body.slice(start..start + piece.bytes().len()).share();
        if peer.at >= body.bytes().len() {
            peer.queue.pop_front();
            peer.at = 0;
        }
        record
    }

    #[inline]
    pub fn note_sent(&mut self, to: Rank) {
        let sent = &mut self.peer(to).sent;
        *sent = Some(sent.unwrap_or(0).wrapping_add(1));
    }

    /// How many pieces each peer has been sent since this was last asked.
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
