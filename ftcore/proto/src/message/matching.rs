//! Matches messages with receives by MPI's rules: each goes to the oldest that fits it.

use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use super::payload::Payload;
use crate::ids::Rank;
use crate::memory::{Pool, SpanRef, copy};
use crate::packet::{Envelope, Record, Tag};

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
    #[inline]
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

/// Memory of the program's that a receive's pieces are copied to as they are taken.
pub struct Destination(NonNull<[u8]>);

// SAFETY: by the conditions of `new`, whichever thread has the receive has the memory.
unsafe impl Send for Destination {}

impl Destination {
    /// # Safety
    /// The memory stays valid, and nothing else uses it, until its receive has ended or has been
    /// cancelled, or the rank makes no more calls.
    #[inline]
    pub unsafe fn new(memory: &mut [u8]) -> Self {
        Self(memory.into())
    }

    pub fn nowhere() -> Self {
        Self(NonNull::slice_from_raw_parts(NonNull::dangling(), 0))
    }

    /// Fills its beginning, and keeps the rest. What does not fit is dropped.
    #[inline(always)]
    fn fill(&mut self, bytes: &[u8]) {
        // SAFETY: the conditions of `new`.
        let memory = unsafe { self.0.as_mut() };
        let (now, later) = memory.split_at_mut(bytes.len().min(memory.len()));
        copy(now, &bytes[..now.len()]);
        self.0 = later.into();
    }
}

/// How far a receive has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Unmatched,
    /// More pieces are to come from this rank.
    Partial(Rank),
    Whole(Rank, Envelope),
}

struct Entry {
    /// `None` until it is matched.
    from: Option<Rank>,
    envelope: Envelope,
    is_whole: bool,
    destination: Option<Destination>,
    /// What has been taken while it had no destination.
    payload: Payload,
}

#[derive(Default)]
pub struct Matcher {
    slots: Vec<Entry>,
    free: Vec<Slot>,
    posted: VecDeque<(Pattern, Slot)>,
    unexpected: VecDeque<(Rank, Envelope, Slot)>,
    /// The message of each peer that has more pieces to come.
    open: BTreeMap<Rank, Slot>,
    /// The tickets of messages that have been matched, whose senders have yet to be told.
    matched: Vec<(Rank, Envelope)>,
    /// How many pieces it has been given.
    pub pieces: u64,
}

impl Matcher {
    #[inline(always)]
    fn allocate(&mut self) -> Slot {
        self.free.pop().unwrap_or_else(|| {
            let (envelope, payload) = (Envelope::zeroed(), Payload::default());
            self.slots.push(Entry {
                from: None,
                envelope,
                is_whole: false,
                destination: None,
                payload,
            });
            Slot(self.slots.len() - 1)
        })
    }

    #[inline(always)]
    fn release(&mut self, slot: Slot) {
        let entry = &mut self.slots[slot.0];
        assert!(entry.payload.is_empty(), "a message is read to its end");
        (entry.from, entry.is_whole, entry.destination) = (None, false, None);
        self.free.push(slot);
    }

    #[inline]
    fn note_match(&mut self, from: Rank, envelope: Envelope) {
        if envelope.ticket != 0 {
            self.matched.push((from, envelope));
        }
    }

    /// Adds the next piece from a rank.
    #[inline(always)]
    pub fn absorb(&mut self, from: Rank, piece: Record, pool: &Pool) {
        self.pieces += 1;
        let slot = match (piece.envelope(), piece.is_last()) {
            (Some(envelope), _) if envelope.tag == Tag::RECALL => {
                return self.recall(from, envelope);
            }
            (Some(envelope), true) => self.begin(from, envelope),
            (envelope, is_last) => self.go_on(from, envelope, is_last),
        };
        let (entry, contents) = (&mut self.slots[slot.0], piece.contents());
        match &mut entry.destination {
            _ if contents.bytes().is_empty() => {}
            Some(destination) => destination.fill(contents.bytes()),
            None => entry.payload.push(contents.to_span(pool)),
        }
        entry.is_whole = piece.is_last();
    }

    #[cold]
    fn recall(&mut self, from: Rank, recall: Envelope) {
        let is_meant = |it: &(Rank, Envelope, Slot)| (it.0, it.1.ticket) == (from, recall.ticket);
        let index = self.unexpected.iter().rposition(is_meant);
        if let Some((.., slot)) = index.and_then(|index| self.unexpected.remove(index)) {
            self.slots[slot.0].payload.consume(|_, _| {});
            self.release(slot);
            self.matched.push((from, recall));
        }
    }

    /// The slot for a piece of a message that has several. The first has the `envelope`.
    #[inline(never)]
    fn go_on(&mut self, from: Rank, envelope: Option<Envelope>, is_last: bool) -> Slot {
        if let Some(envelope) = envelope {
            let slot = self.begin(from, envelope);
            assert!(self.open.insert(from, slot).is_none(), "a peer's messages do not overlap");
        }
        let slot = if is_last { self.open.remove(&from) } else { self.open.get(&from).copied() };
        slot.expect("a message begins with its first piece")
    }

    #[inline(always)]
    fn begin(&mut self, from: Rank, envelope: Envelope) -> Slot {
        let slot = match self.posted.front() {
            Some(&(oldest, slot)) if envelope.ticket == 0 && oldest.fits(from, &envelope) => {
                self.posted.pop_front();
                slot
            }
            _ => self.search(from, envelope),
        };
        (self.slots[slot.0].from, self.slots[slot.0].envelope) = (Some(from), envelope);
        slot
    }

    /// The slot of the oldest receive that fits a message, or else a new one.
    #[inline(never)]
    fn search(&mut self, from: Rank, envelope: Envelope) -> Slot {
        let index = self.posted.iter().position(|(pattern, _)| pattern.fits(from, &envelope));
        if let Some((_, slot)) = index.and_then(|index| self.posted.remove(index)) {
            self.note_match(from, envelope);
            return slot;
        }
        let slot = self.allocate();
        self.unexpected.push_back((from, envelope, slot));
        slot
    }

    #[inline]
    fn find(&self, pattern: &Pattern) -> Option<usize> {
        if self.unexpected.is_empty() {
            return None;
        }
        self.unexpected.iter().position(|(from, envelope, _)| pattern.fits(*from, envelope))
    }

    /// The message that a receive would get now.
    #[inline]
    pub fn probe(&self, pattern: &Pattern) -> Option<(Rank, Envelope)> {
        self.find(pattern).map(|index| (self.unexpected[index].0, self.unexpected[index].1))
    }

    #[inline(always)]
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

    /// Says where a receive's message goes, with all that has been taken of it.
    #[inline(always)]
    pub fn direct(&mut self, slot: Slot, mut destination: Destination) {
        let entry = &mut self.slots[slot.0];
        if !entry.payload.is_empty() {
            entry.payload.consume(|_, bytes| destination.fill(bytes));
        }
        entry.destination = Some(destination);
    }

    /// Withdraws a receive, unless it has been matched.
    pub fn cancel(&mut self, slot: Slot) -> bool {
        let Some(index) = self.posted.iter().position(|&(_, posted)| posted == slot) else {
            return false;
        };
        self.posted.remove(index);
        self.release(slot);
        true
    }

    /// Ends a receive if its message is whole. `see` gets the bytes that have no destination.
    #[inline(always)]
    pub fn finish(&mut self, slot: Slot, see: impl FnMut(usize, &[u8])) -> Progress {
        let entry = &mut self.slots[slot.0];
        let Some(from) = entry.from else { return Progress::Unmatched };
        if !entry.is_whole {
            return Progress::Partial(from);
        }
        if !entry.payload.is_empty() {
            entry.payload.consume(see);
        }
        let envelope = entry.envelope;
        self.release(slot);
        Progress::Whole(from, envelope)
    }

    #[inline]
    pub fn has_matches_to_tell(&self) -> bool {
        !self.matched.is_empty()
    }

    /// A sender that is to be told of a match, or with [`Tag::RECALL`] that there will be none.
    pub fn poll_matched(&mut self) -> Option<(Rank, Envelope)> {
        self.matched.pop()
    }

    /// Whether some receive has not been read to its end.
    pub fn has_receives(&self) -> bool {
        self.slots.len() > self.free.len() + self.unexpected.len()
    }

    /// By slot, the bytes that have no destination yet.
    pub fn payloads(&self) -> Vec<Vec<u8>> {
        self.slots.iter().map(|entry| entry.payload.to_vec()).collect()
    }

    /// Puts copies of those in the place of the ones that it has, whose memory is gone.
    pub fn replace_payloads(&mut self, payloads: Vec<Vec<u8>>, pool: &Pool, longest: usize) {
        for (entry, bytes) in self.slots.iter_mut().zip(payloads) {
            std::mem::forget(std::mem::take(&mut entry.payload));
            bytes
                .chunks(longest)
                .for_each(|it| entry.payload.push(SpanRef::from(it).to_span(pool)));
        }
    }

    pub fn unmatched(&self) -> Vec<SavedMessage> {
        let saved = |&(from, envelope, slot): &(Rank, Envelope, Slot)| SavedMessage {
            from,
            envelope,
            bytes: self.slots[slot.0].payload.to_vec(),
        };
        self.unexpected.iter().map(saved).collect()
    }
}
