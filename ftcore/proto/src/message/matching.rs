//! Matches messages with receives by MPI's rules: each goes to the oldest that fits it.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::payload::{Envelope, Payload, Tag};
use crate::ids::Rank;
use crate::packet::Packet;

/// A receive, or a message that has none yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(usize);

/// What a receive takes. `None` is a wildcard.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub context: u64,
    pub from: Option<Rank>,
    pub tag: Option<Tag>,
}

impl Pattern {
    fn fits(&self, from: Rank, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && self.from.is_none_or(|wanted| wanted == from)
            && self.tag.map_or(envelope.tag.0 >= 0, |wanted| wanted == envelope.tag)
    }
}

/// A message that was sent before a checkpoint, and is received after it.
#[derive(Serialize, Deserialize)]
pub struct SavedMessage {
    pub from: Rank,
    pub envelope: Envelope,
    pub bytes: Vec<u8>,
}

struct Arrival {
    from: Rank,
    envelope: Envelope,
    payload: Payload,
    is_whole: bool,
}

#[derive(Default)]
pub struct Matcher {
    slots: Vec<Option<Arrival>>,
    free: Vec<Slot>,
    posted: VecDeque<(Pattern, Slot)>,
    unexpected: VecDeque<(Rank, Envelope, Slot)>,
    /// The message of each peer that has more packets to come.
    open: BTreeMap<Rank, Slot>,
    /// The tickets of messages that have been matched, whose senders have yet to be told.
    matched: Vec<(Rank, Envelope)>,
}

impl Matcher {
    fn allocate(&mut self) -> Slot {
        self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            Slot(self.slots.len() - 1)
        })
    }

    fn note_match(&mut self, from: Rank, envelope: Envelope) {
        self.matched.extend((envelope.ticket != 0).then_some((from, envelope)));
    }

    /// Adds the next packet from a rank. If that completes a batch of accesses, it is returned.
    pub fn absorb(&mut self, from: Rank, packet: Packet) -> Option<(Envelope, Payload)> {
        let is_whole = packet.header().last != 0;
        let slot = match self.open.remove(&from) {
            Some(slot) => {
                let arrival = self.slots[slot.0].as_mut().expect("an open message keeps its slot");
                arrival.payload.push(packet);
                arrival.is_whole = is_whole;
                slot
            }
            None => self.begin(from, packet),
        };
        if !is_whole {
            self.open.insert(from, slot);
        }
        let batch = self.slots[slot.0].take_if(|a| is_whole && a.envelope.tag == Tag::ACCESS)?;
        self.free.push(slot);
        Some((batch.envelope, batch.payload))
    }

    fn begin(&mut self, from: Rank, packet: Packet) -> Slot {
        let is_whole = packet.header().last != 0;
        let (envelope, payload) = Payload::open(packet);
        let receive = self.posted.iter().position(|(pattern, _)| pattern.fits(from, &envelope));
        let slot = match receive.and_then(|index| self.posted.remove(index)) {
            Some((_, slot)) => {
                self.note_match(from, envelope);
                slot
            }
            None => {
                let slot = self.allocate();
                self.unexpected
                    .extend((envelope.tag != Tag::ACCESS).then_some((from, envelope, slot)));
                slot
            }
        };
        self.slots[slot.0] = Some(Arrival { from, envelope, payload, is_whole });
        slot
    }

    fn find(&self, pattern: &Pattern) -> Option<usize> {
        self.unexpected.iter().position(|(from, envelope, _)| pattern.fits(*from, envelope))
    }

    /// The message that a receive would get now.
    pub fn probe(&self, pattern: &Pattern) -> Option<(Rank, Envelope)> {
        self.find(pattern).map(|index| (self.unexpected[index].0, self.unexpected[index].1))
    }

    pub fn post(&mut self, pattern: Pattern) -> Slot {
        match self.find(&pattern).and_then(|index| self.unexpected.remove(index)) {
            Some((from, envelope, slot)) => {
                self.note_match(from, envelope);
                slot
            }
            None => {
                let slot = self.allocate();
                self.posted.push_back((pattern, slot));
                slot
            }
        }
    }

    /// Withdraws a receive, unless it has been matched.
    pub fn cancel(&mut self, slot: Slot) -> bool {
        let index = self.posted.iter().position(|&(_, posted)| posted == slot);
        index.and_then(|index| self.posted.remove(index)).map(|_| self.free.push(slot)).is_some()
    }

    /// The message of a receive that has been matched.
    #[inline]
    pub fn envelope(&self, slot: Slot) -> Option<(Rank, Envelope)> {
        self.slots[slot.0].as_ref().map(|arrival| (arrival.from, arrival.envelope))
    }

    #[inline]
    pub fn is_whole(&self, slot: Slot) -> bool {
        self.slots[slot.0].as_ref().is_some_and(|arrival| arrival.is_whole)
    }

    /// Lets `read` have what there is of a matched message. True if that was all, and the slot is free.
    #[inline]
    pub fn read(&mut self, slot: Slot, read: impl FnOnce(&mut Payload)) -> bool {
        let Some(arrival) = &mut self.slots[slot.0] else { return false };
        read(&mut arrival.payload);
        let is_over = self.slots[slot.0].take_if(|arrival| arrival.is_whole).is_some();
        self.free.extend(is_over.then_some(slot));
        is_over
    }

    /// A sender that is to be told of a match.
    #[inline]
    pub fn poll_matched(&mut self) -> Option<(Rank, Envelope)> {
        self.matched.pop()
    }

    /// Whether every receive has been read to its end.
    pub fn has_no_receives(&self) -> bool {
        let batches = self.open.values().filter_map(|slot| self.slots[slot.0].as_ref());
        let batches = batches.filter(|arrival| arrival.envelope.tag == Tag::ACCESS).count();
        self.slots.len() == self.free.len() + self.unexpected.len() + batches
    }

    pub fn unmatched(&self) -> Vec<SavedMessage> {
        let arrivals = self.unexpected.iter().filter_map(|(.., slot)| self.slots[slot.0].as_ref());
        arrivals
            .map(|a| SavedMessage { from: a.from, envelope: a.envelope, bytes: a.payload.to_vec() })
            .collect()
    }
}
