//! A packet is a header, a body and a trailer in one pooled buffer.
//!
//! The body is what a replay must reproduce. The trailer holds what it need not: a checkpoint
//! decision, then determinants.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::hash;
use crate::ids::{Epoch, Generation, Rank, StepId};
use crate::memory::{Pool, PooledBuffer};

const HEADER: usize = size_of::<Header>();
/// Room that every packet keeps for a couple of determinants.
const SMALL_TRAILER: usize = 64;
/// The most that a packet's header and trailer need beyond its body.
pub const OVERHEAD: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct PacketKind(u8);

impl PacketKind {
    /// Accesses for the receiver to apply.
    pub const BATCH: Self = Self(0);
    /// What a batch fetched, or word that it is complete.
    pub const REPLY: Self = Self(1);
    /// Part of a gsync or a collective.
    pub const COLLECTIVE: Self = Self(2);
    pub const POSTED: Self = Self(3);
    pub const COMPLETED: Self = Self(4);

    /// The sender's determinants, for safe keeping.
    pub const DETERMINANTS: Self = Self(10);
    /// An event logger's receipt for them.
    pub const RECEIPT: Self = Self(11);

    /// What a log holder received from the lost rank.
    pub const SUMMARIES: Self = Self(20);
    /// The lost rank's determinants that a log holder holds.
    pub const HELD_DETERMINANTS: Self = Self(21);
    /// The end of both; the log holder's log follows.
    pub const LOG_START: Self = Self(22);
    /// The end of a portion of that log. Its step is that of the first packet that is yet to come.
    pub const LOG_END: Self = Self(23);
    /// From the replacement: it wants the next portion.
    pub const LOG_REQUEST: Self = Self(24);

    /// Changed blocks of a checkpoint, for its parity.
    pub const DELTA: Self = Self(30);
    /// Blocks towards a lost checkpoint.
    pub const SHARE: Self = Self(31);

    /// Whether packets of this kind go from a log holder to a replacement.
    pub fn is_for_replay(self) -> bool {
        (Self::SUMMARIES..=Self::LOG_END).contains(&self)
    }

    /// Whether packets of this kind are numbered, logged and replayed.
    pub fn is_numbered(self) -> bool {
        self <= Self::COMPLETED
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: PacketKind,
    /// Non-zero on the packet that completes a flush, a message or a stream of blocks.
    pub last: u8,
    /// What a flushing batch does to the lock of `window`.
    pub lock: u8,
    /// Non-zero on a batch that changes a window.
    pub writes: u8,
    pub from: Rank,
    pub generation: Generation,
    pub epoch: Epoch,
    pub step: StepId,
    /// Counts the sender's calls, or its replies, to this rank in this step.
    pub number: u32,
    pub window: u32,
    /// The windows that a batch touches, the signature of a collective, or the table that a share is for.
    pub tag: u64,
    /// The newest of the receiver's determinants that the sender holds.
    pub held_step: StepId,
    pub held_index: u64,
    body: u32,
    decision: u32,
}

/// A packet being written.
pub struct PacketBuilder {
    buffer: PooledBuffer,
    len: usize,
}

impl PacketBuilder {
    /// An empty packet with room for `body` bytes.
    pub fn new(pool: &Pool, kind: PacketKind, body: usize) -> Self {
        let mut builder = Self { buffer: pool.take(HEADER + body + SMALL_TRAILER), len: HEADER };
        *builder.header_mut() = Header { kind, ..Header::zeroed() };
        builder
    }

    pub fn with_body(pool: &Pool, kind: PacketKind, body: &[u8]) -> Self {
        let mut builder = Self::new(pool, kind, body.len());
        builder.extend(pool, body.len()).copy_from_slice(body);
        builder
    }

    pub fn header_mut(&mut self) -> &mut Header {
        bytemuck::from_bytes_mut(&mut self.buffer[..HEADER])
    }

    pub fn body_len(&self) -> usize {
        self.len - HEADER
    }

    fn append(&mut self, pool: &Pool, bytes: usize) -> &mut [u8] {
        let (start, end) = (self.len, self.len + bytes);
        if end + SMALL_TRAILER > self.buffer.len() {
            self.move_to(pool.take(end + SMALL_TRAILER));
        }
        self.len = end;
        &mut self.buffer[start..end]
    }

    /// Lengthens the body, and returns the new bytes for the caller to fill.
    pub fn extend(&mut self, pool: &Pool, bytes: usize) -> &mut [u8] {
        self.header_mut().body += bytes as u32;
        self.append(pool, bytes)
    }

    /// Ends the body, and starts the trailer with a decision.
    pub fn set_decision(&mut self, pool: &Pool, decision: &[u8]) {
        self.header_mut().decision = decision.len() as u32;
        self.append(pool, decision.len()).copy_from_slice(decision);
    }

    /// Moves to a smaller buffer if this one is mostly empty, for a packet that will be kept.
    pub fn shrink(&mut self, pool: &Pool) {
        if 2 * (self.len + SMALL_TRAILER) <= self.buffer.len() {
            self.move_to(pool.take(self.len + SMALL_TRAILER));
        }
    }

    fn move_to(&mut self, mut buffer: PooledBuffer) {
        buffer[..self.len].copy_from_slice(&self.buffer[..self.len]);
        self.buffer = buffer;
    }

    /// Ends the trailer with determinants, if they fit.
    pub fn try_add_determinants(&mut self, bytes: &[u8]) -> bool {
        let Some(room) = self.buffer.get_mut(self.len..self.len + bytes.len()) else {
            return false;
        };
        room.copy_from_slice(bytes);
        self.len += bytes.len();
        true
    }

    pub fn seal(self) -> Packet {
        Packet { buffer: Arc::new(self.buffer), len: self.len }
    }
}

/// A finished packet. The transport and the log share one copy.
#[derive(Clone)]
pub struct Packet {
    buffer: Arc<PooledBuffer>,
    len: usize,
}

impl Packet {
    /// The packet that was received into the first `len` bytes of `buffer`, if it is one.
    pub fn received(buffer: PooledBuffer, len: usize) -> Option<Self> {
        let packet = Self { buffer: Arc::new(buffer), len };
        (packet.decision_end() <= len).then_some(packet)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// The memory that keeping this packet costs.
    pub fn footprint(&self) -> usize {
        self.buffer.len()
    }

    pub fn header(&self) -> &Header {
        bytemuck::from_bytes(&self.buffer[..HEADER])
    }

    fn body_end(&self) -> usize {
        HEADER + self.header().body as usize
    }

    fn decision_end(&self) -> usize {
        self.body_end() + self.header().decision as usize
    }

    pub fn body(&self) -> &[u8] {
        &self.buffer[HEADER..self.body_end()]
    }

    pub fn decision(&self) -> &[u8] {
        &self.buffer[self.body_end()..self.decision_end()]
    }

    pub fn determinants(&self) -> &[u8] {
        &self.buffer[self.decision_end()..self.len]
    }

    /// A hash of everything that a replay must reproduce.
    pub fn fingerprint(&self) -> u64 {
        let h = self.header();
        let flags = u32::from_le_bytes([h.kind.0, h.last, h.lock, h.writes]);
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let body = if h.body == 0 { 0 } else { hash::of_bytes(self.body()) };
        hash::of_words(&[pair(flags, h.window), pair(h.epoch.0, h.number), h.tag, body])
    }
}
