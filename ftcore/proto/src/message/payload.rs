//! How a message is cut into packets, and read from them.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::memory::Pool;
use crate::packet::{Packet, PacketBuilder, PacketKind};

const ENVELOPE: usize = size_of::<Envelope>();

/// The program's tags are not negative, and no wildcard matches any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Tag(pub i64);

impl Tag {
    /// A batch of accesses, which no receive is posted for.
    pub const ACCESS: Self = Self(-1);
    pub const REPLY: Self = Self(-2);
    pub const POSTED: Self = Self(-3);
    pub const COMPLETED: Self = Self(-4);
    /// For ranks that make a communicator with none that they share.
    pub const INTRODUCTION: Self = Self(-5);

    /// Of a communicator's collective with this number.
    pub fn of_collective(number: u64) -> Self {
        Self(-16 - 2 * number as i64)
    }

    /// Of the word that the message with this ticket has been matched.
    pub fn of_ticket(ticket: u64) -> Self {
        Self(-17 - 2 * ticket as i64)
    }
}

/// What a message's first packet begins with.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Serialize, Deserialize)]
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
    pub fn new(context: u64, tag: Tag, len: usize) -> Self {
        Self { context, tag, len: len as u64, ticket: 0 }
    }

    /// Whether its sender waits for the receiver to take it, whatever that is doing.
    fn is_urgent(&self) -> bool {
        self.tag == Tag::ACCESS || self.ticket != 0
    }
}

/// Cuts a message into packets. Where it cuts depends on the lengths alone.
pub struct MessageWriter<'a> {
    envelope: Option<Envelope>,
    is_urgent: bool,
    parts: [&'a [u8]; 2],
}

impl<'a> MessageWriter<'a> {
    /// The message is the two `parts` in a row.
    pub fn new(envelope: Envelope, parts: [&'a [u8]; 2]) -> Self {
        debug_assert_eq!(envelope.len as usize, parts[0].len() + parts[1].len());
        Self { is_urgent: envelope.is_urgent(), envelope: Some(envelope), parts }
    }

    /// The next packet, with a body of at most `chunk` bytes.
    #[inline]
    pub fn next(&mut self, pool: &Pool, chunk: usize) -> Option<PacketBuilder> {
        let (envelope, left) = (self.envelope.take(), self.parts[0].len() + self.parts[1].len());
        let head = envelope.as_ref().map_or(&[][..], bytemuck::bytes_of);
        let len = chunk.min(head.len() + left);
        if len == 0 {
            return None;
        }
        let mut packet = PacketBuilder::new(pool, PacketKind::MESSAGE, len);
        let (start, mut room) = packet.extend(pool, len).split_at_mut(head.len());
        start.copy_from_slice(head);
        for part in &mut self.parts {
            let (now, later) = part.split_at(part.len().min(room.len()));
            let (here, rest) = room.split_at_mut(now.len());
            here.copy_from_slice(now);
            (*part, room) = (later, rest);
        }
        let header = packet.header_mut();
        (header.last, header.writes) = (u8::from(len == head.len() + left), self.is_urgent.into());
        Some(packet)
    }
}

/// The bytes of a message that have been taken and not yet read.
#[derive(Default)]
pub struct Payload {
    /// The packet being read, and how far.
    front: Option<(Packet, usize)>,
    rest: VecDeque<Packet>,
}

impl Payload {
    /// Begins with a message's first packet.
    pub(super) fn open(first: Packet) -> (Envelope, Self) {
        let envelope = bytemuck::pod_read_unaligned(&first.body()[..ENVELOPE]);
        (envelope, Self { front: Some((first, ENVELOPE)), rest: VecDeque::new() })
    }

    pub(super) fn push(&mut self, packet: Packet) {
        self.rest.push_back(packet);
    }

    /// Shows `see` the next `len` bytes piece by piece, or all that are left. Returns their count.
    #[inline]
    pub fn consume(&mut self, len: usize, mut see: impl FnMut(usize, &[u8])) -> usize {
        let mut done = 0;
        while done < len {
            if self.front.is_none() {
                self.front = self.rest.pop_front().map(|packet| (packet, 0));
            }
            let Some((packet, offset)) = &mut self.front else { break };
            let unread = &packet.body()[*offset..];
            let now = unread.len().min(len - done);
            see(done, &unread[..now]);
            (*offset, done) = (*offset + now, done + now);
            if now == unread.len() {
                self.front = None;
            }
        }
        done
    }

    /// Fills as much of `out` as it can, and returns how much that is.
    #[inline]
    pub fn read(&mut self, out: &mut [u8]) -> usize {
        self.consume(out.len(), |at, bytes| out[at..][..bytes.len()].copy_from_slice(bytes))
    }

    pub(super) fn read_record<T: Pod>(&mut self) -> Option<T> {
        let mut record = T::zeroed();
        (self.read(bytemuck::bytes_of_mut(&mut record)) == size_of::<T>()).then_some(record)
    }

    pub(super) fn to_vec(&self) -> Vec<u8> {
        let front = self.front.iter().map(|(packet, offset)| &packet.body()[*offset..]);
        front.chain(self.rest.iter().map(Packet::body)).collect::<Vec<_>>().concat()
    }
}
