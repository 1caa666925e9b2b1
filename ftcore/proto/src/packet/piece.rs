//! The body of a `MESSAGE` packet: records, in the same form on the wire and in the log.
//!
//! A record is a [`RecordHead`], perhaps an [`Envelope`], and bytes: a *piece* of a message, or
//! determinants of its sender's. The pieces of a packet have its number and those that follow.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use serde::{Deserialize, Serialize};

use crate::hash;
use crate::ids::Epoch;
use crate::memory::{SpanRef, copy};

const HEAD: usize = size_of::<RecordHead>();
const ENVELOPE: usize = size_of::<Envelope>();
/// The most that a piece's record needs beyond its bytes.
pub const PIECE_OVERHEAD: usize = 64;

const FIRST: u32 = 1 << 31;
const LAST: u32 = 1 << 30;
const URGENT: u32 = 1 << 29;
/// An envelope follows, since the head has no room for the message's.
const ENVELOPED: u32 = 1 << 28;
const DETERMINANTS: u32 = 1 << 27;
const LENGTH: u32 = DETERMINANTS - 1;

/// The program's tags are not negative, and no wildcard matches any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Tag(pub i64);

impl Tag {
    pub const POSTED: Self = Self(-3);
    pub const COMPLETED: Self = Self(-4);
    /// For ranks that make a communicator with none that they share.
    pub const INTRODUCTION: Self = Self(-5);
    /// Takes back the message with the same ticket, unless that has been matched.
    pub const RECALL: Self = Self(-6);

    /// Of a communicator's collective with this number.
    #[inline]
    pub fn of_collective(number: u64) -> Self {
        Self(-16 - 2 * number as i64)
    }

    /// Of the word that the message with this ticket has been matched.
    pub fn of_ticket(ticket: u64) -> Self {
        Self(-17 - 2 * ticket as i64)
    }
}

/// What a message's first piece says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Envelope {
    /// The communicator or the window.
    pub context: u64,
    pub tag: Tag,
    pub len: u64,
    /// Not 0 if the sender waits to hear of the match.
    pub ticket: u64,
}

impl Envelope {
    #[inline]
    pub fn new(context: u64, tag: Tag, len: usize) -> Self {
        Self { context, tag, len: len as u64, ticket: 0 }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RecordHead {
    /// The flags, and the count of the bytes.
    layout: u32,
    tag: i32,
    context: u64,
}

/// What the record after one of this length starts at a multiple of. A peer that reads a long one from
/// the log then shares no cache line with the next.
#[inline]
pub fn alignment_after(record: usize) -> usize {
    if record > 256 { 64 } else { 8 }
}

/// The fingerprint of the piece with this number, whose record has this hash.
#[inline]
pub fn piece_fingerprint(epoch: Epoch, number: u32, record_hash: u64) -> u64 {
    hash::of_four([u64::from(epoch.0), u64::from(number), 0, record_hash])
}

/// A piece that has yet to be written.
#[derive(Clone, Copy)]
pub struct NewPiece<'a> {
    head: RecordHead,
    envelope: &'a Envelope,
    parts: [&'a [u8]; 2],
}

impl<'a> NewPiece<'a> {
    /// The only piece of a message that needs no cutting.
    #[inline(always)]
    pub fn whole(envelope: &'a Envelope, bytes: &'a [u8]) -> Self {
        Self::new(envelope, [bytes, &[]], (true, true))
    }

    #[inline(always)]
    fn new(
        envelope: &'a Envelope,
        parts: [&'a [u8]; 2],
        (is_first, is_last): (bool, bool),
    ) -> Self {
        let tag = envelope.tag.0 as i32;
        let fits_head = is_last && envelope.ticket == 0 && i64::from(tag) == envelope.tag.0;
        // Its sender waits for the receiver to take it, whatever that is doing.
        let is_urgent = envelope.ticket != 0;
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let layout = (parts[0].len() + parts[1].len()) as u32
            | flag(FIRST, is_first)
            | flag(LAST, is_last)
            | flag(URGENT, is_urgent)
            | flag(ENVELOPED, is_first && !fits_head);
        Self { head: RecordHead { layout, tag, context: envelope.context }, envelope, parts }
    }

    pub fn envelope(&self) -> &Envelope {
        self.envelope
    }

    #[inline]
    pub fn is_urgent(&self) -> bool {
        self.head.layout & URGENT != 0
    }

    #[inline(always)]
    pub fn record_len(&self) -> usize {
        let envelope = if self.head.layout & ENVELOPED == 0 { 0 } else { ENVELOPE };
        HEAD + envelope + (self.head.layout & LENGTH) as usize
    }

    /// `record` has [`record_len`](Self::record_len) bytes.
    #[inline(always)]
    pub fn write(&self, record: &mut [u8]) {
        let (head, mut rest) = record.split_at_mut(HEAD);
        head.copy_from_slice(bytes_of(&self.head));
        if self.head.layout & ENVELOPED != 0 {
            rest[..ENVELOPE].copy_from_slice(bytes_of(self.envelope));
            rest = &mut rest[ENVELOPE..];
        }
        let (first, second) = rest.split_at_mut(self.parts[0].len());
        copy(first, self.parts[0]);
        if !second.is_empty() {
            second.copy_from_slice(self.parts[1]);
        }
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut record = vec![0; self.record_len()];
        self.write(&mut record);
        record
    }
}

/// The length of the record of these determinants.
#[inline]
pub fn determinants_len(determinants: &[u8]) -> usize {
    if determinants.is_empty() { 0 } else { HEAD + determinants.len() }
}

pub fn write_determinants(record: &mut [u8], determinants: &[u8]) {
    let head = RecordHead { layout: DETERMINANTS | determinants.len() as u32, tag: 0, context: 0 };
    record[..HEAD].copy_from_slice(bytes_of(&head));
    record[HEAD..].copy_from_slice(determinants);
}

/// Cuts a message into pieces. Where it cuts depends on the lengths alone, as a replay needs.
pub struct Cutter<'a> {
    /// `None` once the last piece has been cut.
    envelope: Option<&'a Envelope>,
    is_first: bool,
    parts: [&'a [u8]; 2],
    longest: usize,
}

impl<'a> Cutter<'a> {
    /// The message is the two `parts` in a row, and no piece has more than `longest` bytes.
    #[inline]
    pub fn new(envelope: &'a Envelope, parts: [&'a [u8]; 2], longest: usize) -> Self {
        debug_assert_eq!(envelope.len as usize, parts[0].len() + parts[1].len());
        Self { envelope: Some(envelope), is_first: true, parts, longest }
    }
}

impl<'a> Iterator for Cutter<'a> {
    type Item = NewPiece<'a>;

    #[inline]
    fn next(&mut self) -> Option<NewPiece<'a>> {
        let envelope = self.envelope?;
        let (first, first_rest) = self.parts[0].split_at(self.parts[0].len().min(self.longest));
        let room = self.longest - first.len();
        let (second, second_rest) = self.parts[1].split_at(self.parts[1].len().min(room));
        let is_last = first_rest.is_empty() && second_rest.is_empty();
        let is_first = std::mem::take(&mut self.is_first);
        (self.parts, self.envelope) = ([first_rest, second_rest], (!is_last).then_some(envelope));

        Some(NewPiece::new(envelope, [first, second], (is_first, is_last)))
    }
}

/// A record that has been written.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    head: RecordHead,
    all: SpanRef<'a>,
}

impl<'a> Record<'a> {
    /// The one that starts at `at` in a body, if any does. Moves `at` on to the next.
    #[inline(always)]
    pub fn read(body: SpanRef<'a>, at: &mut usize) -> Option<Self> {
        let head: RecordHead = pod_read_unaligned(body.bytes().get(*at..*at + HEAD)?);
        let envelope = if head.layout & ENVELOPED == 0 { 0 } else { ENVELOPE };
        let len = HEAD + envelope + (head.layout & LENGTH) as usize;
        let all = body.slice(*at..*at + len);
        let alignment = if head.layout & DETERMINANTS == 0 { alignment_after(len) } else { 8 };
        *at = (*at + len + alignment - 1) & !(alignment - 1);
        Some(Self { head, all })
    }

    #[inline]
    pub fn all(body: SpanRef<'a>) -> impl Iterator<Item = Self> {
        let mut at = 0;
        std::iter::from_fn(move || Self::read(body, &mut at))
    }

    #[inline]
    pub fn is_piece(&self) -> bool {
        self.head.layout & DETERMINANTS == 0
    }

    #[inline]
    pub fn is_last(&self) -> bool {
        self.head.layout & LAST != 0
    }

    #[inline]
    pub fn is_urgent(&self) -> bool {
        self.head.layout & URGENT != 0
    }

    /// `None` unless it is the first piece of its message.
    #[inline(always)]
    pub fn envelope(&self) -> Option<Envelope> {
        let RecordHead { layout, tag, context } = self.head;
        match (layout & FIRST, layout & ENVELOPED) {
            (0, _) => None,
            (_, 0) => Some(Envelope::new(context, Tag(tag.into()), (layout & LENGTH) as usize)),
            _ => Some(pod_read_unaligned(&self.all.bytes()[HEAD..HEAD + ENVELOPE])),
        }
    }

    /// Its part of the message, or its determinants.
    #[inline(always)]
    pub fn contents(&self) -> SpanRef<'a> {
        let len = self.all.bytes().len();
        self.all.slice(len - (self.head.layout & LENGTH) as usize..len)
    }

    /// All of it, as it is written.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.all.bytes()
    }
}
