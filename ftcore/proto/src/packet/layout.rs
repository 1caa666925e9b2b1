//! A packet is a header, a body and a trailer in one pooled buffer.
//!
//! The body is what a replay must reproduce. The trailer holds what it need not: a checkpoint
//! decision, then determinants, and last a check on every byte before it.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::hash;
use crate::ids::{Epoch, Generation, Rank, StepId};
use crate::memory::{Pool, PooledBuffer};

const HEADER: usize = size_of::<Header>();
const CHECK: usize = size_of::<u64>();
/// Room that every packet keeps for a determinant and its check.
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
    /// Part of a message with a tag.
    pub const MESSAGE: Self = Self(5);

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

    /// An origin asks for direct access, and says where it runs.
    pub const APPLICATION: Self = Self(60);
    /// A target on its host says what to map.
    pub const ADMISSION: Self = Self(61);
    /// The batches of direct flushes, and their replies. They travel only in a log, to a replay.
    pub const BATCH_RUN: Self = Self(62);
    pub const REPLY_RUN: Self = Self(63);

    /// The kind of the packets that a run stands for.
    pub fn of_run(self) -> Option<Self> {
        match self {
            Self::BATCH_RUN => Some(Self::BATCH),
            Self::REPLY_RUN => Some(Self::REPLY),
            _ => None,
        }
    }

    /// Whether packets of this kind go from a log holder to a replacement.
    pub fn is_for_replay(self) -> bool {
        (Self::SUMMARIES..=Self::LOG_END).contains(&self)
    }

    /// Whether packets of this kind are numbered, logged and replayed.
    pub fn is_numbered(self) -> bool {
        self <= Self::MESSAGE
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
    /// Non-zero on a batch that changes a window, and on a message that is urgent.
    pub writes: u8,
    pub from: Rank,
    pub generation: Generation,
    pub epoch: Epoch,
    pub step: StepId,
    /// Counts the sender's batches, its replies or its other calls to this rank in this step.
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

impl Header {
    #[inline]
    pub fn numbered(kind: PacketKind, (step, epoch): (StepId, Epoch), number: u32) -> Self {
        Self { kind, step, epoch, number, ..Self::zeroed() }
    }

    /// The header of an empty run that begins with this packet.
    pub fn starting_run(&self, kind: PacketKind) -> Self {
        Self::numbered(kind, (self.step, self.epoch), self.number)
    }

    /// The [`Packet::fingerprint`] of a packet with this header and body.
    #[inline(always)]
    pub fn fingerprint(&self, body: &[u8]) -> u64 {
        self.with_body_hash(match body.len() {
            0 => 0,
            // A constant length lets the hash of a fetched word be inlined.
            8 => hash::of_bytes(&body[..8]),
            _ => hash::of_bytes(body),
        })
    }

    #[inline(always)]
    fn with_body_hash(&self, body: u64) -> u64 {
        let flags = u32::from_le_bytes([self.kind.0, self.last, self.lock, self.writes]);
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        hash::of_four([pair(flags, self.window), pair(self.epoch.0, self.number), self.tag, body])
    }

    /// Whether the sender waits for the receiver to deal with it, whatever that is doing.
    #[inline]
    pub fn awaits_target(&self) -> bool {
        match self.kind {
            PacketKind::BATCH => self.last != 0,
            kind => kind == PacketKind::MESSAGE && self.writes != 0,
        }
    }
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

    pub fn with_header(pool: &Pool, header: Header, body: &[u8]) -> Self {
        let mut builder = Self::with_body(pool, header.kind, body);
        *builder.header_mut() = Header { body: body.len() as u32, ..header };
        builder
    }

    /// Makes it an empty packet of the same kind.
    #[inline]
    pub fn clear(&mut self) {
        let header = self.header_mut();
        *header = Header { kind: header.kind, ..Header::zeroed() };
        self.len = HEADER;
    }

    /// It has no trailer yet.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.buffer[HEADER..self.len]
    }

    #[inline]
    pub fn header_mut(&mut self) -> &mut Header {
        bytemuck::from_bytes_mut(&mut self.buffer[..HEADER])
    }

    #[inline]
    pub fn body_len(&self) -> usize {
        self.len - HEADER
    }

    #[inline]
    fn append(&mut self, pool: &Pool, bytes: usize) -> &mut [u8] {
        let (start, end) = (self.len, self.len + bytes);
        if end + SMALL_TRAILER > self.buffer.len() {
            self.move_to(pool.take((end + SMALL_TRAILER).next_power_of_two()));
        }
        self.len = end;
        &mut self.buffer[start..end]
    }

    /// Lengthens the body, and returns the new bytes for the caller to fill.
    #[inline]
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
        let Some(room) = self.buffer.get_mut(self.len..self.len + bytes.len() + CHECK) else {
            return false;
        };
        room[..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        true
    }

    pub fn seal(mut self) -> Packet {
        let (bytes, rest) = self.buffer.split_at_mut(self.len);
        let (body_hash, check) = hashes(bytes);
        rest[..CHECK].copy_from_slice(&check.to_le_bytes());
        Packet { buffer: Arc::new(self.buffer), len: self.len + CHECK, body_hash }
    }
}

/// The hash of a packet's body, and its check. `bytes` is all of the packet but the check.
fn hashes(bytes: &[u8]) -> (u64, u64) {
    let (header, rest) = bytes.split_at(HEADER);
    let (body, trailer) = rest.split_at(bytemuck::from_bytes::<Header>(header).body as usize);
    let body_hash = if body.is_empty() { 0 } else { hash::of_bytes(body) };
    let check = hash::after(body_hash, header);
    (body_hash, if trailer.is_empty() { check } else { hash::after(check, trailer) })
}

/// The memory that a packet is being received into.
pub struct Arrival {
    buffer: PooledBuffer,
    len: usize,
}

impl Arrival {
    /// Room for a message of this length.
    pub fn new(pool: &Pool, len: usize) -> Self {
        let mut buffer = pool.take(len);
        // The buffer's last packet would pass its check again if the transport wrote nothing.
        buffer[len.saturating_sub(CHECK)..len].fill(0);
        Self { buffer, len }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.len]
    }

    /// The packet, if every byte is as its sender sealed it.
    pub fn check(self) -> Option<Packet> {
        let (bytes, check) = self.buffer[..self.len].split_last_chunk::<CHECK>()?;
        let header: &Header = bytemuck::from_bytes(bytes.get(..HEADER)?);
        if HEADER + header.body as usize + header.decision as usize > bytes.len() {
            return None;
        }
        let (body_hash, expected) = hashes(bytes);
        (u64::from_le_bytes(*check) == expected).then(|| Packet {
            buffer: Arc::new(self.buffer),
            len: self.len,
            body_hash,
        })
    }
}

/// A finished packet. The transport and the log share one copy.
#[derive(Clone)]
pub struct Packet {
    buffer: Arc<PooledBuffer>,
    len: usize,
    /// Worked out once at each end, for the check and the fingerprint alike.
    body_hash: u64,
}

impl Packet {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// The memory that keeping this packet costs.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.buffer.len()
    }

    #[inline]
    pub fn header(&self) -> &Header {
        bytemuck::from_bytes(&self.buffer[..HEADER])
    }

    #[inline]
    fn body_end(&self) -> usize {
        HEADER + self.header().body as usize
    }

    #[inline]
    fn decision_end(&self) -> usize {
        self.body_end() + self.header().decision as usize
    }

    pub fn body(&self) -> &[u8] {
        &self.buffer[HEADER..self.body_end()]
    }

    pub fn decision(&self) -> &[u8] {
        &self.buffer[self.body_end()..self.decision_end()]
    }

    #[inline]
    pub fn determinants(&self) -> &[u8] {
        &self.buffer[self.decision_end()..self.len - CHECK]
    }

    /// A hash of everything that a replay must reproduce.
    pub fn fingerprint(&self) -> u64 {
        self.header().with_body_hash(self.body_hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(pool: &Pool, kind: PacketKind, body: usize) -> Packet {
        let body: Vec<u8> = (0..body).map(|index| (index * 7) as u8).collect();
        let mut builder = PacketBuilder::with_body(pool, kind, &body);
        builder.set_decision(pool, b"decision");
        assert!(builder.try_add_determinants(&[5; 32]));
        builder.seal()
    }

    fn receive(pool: &Pool, bytes: &[u8]) -> Option<Packet> {
        let mut arrival = Arrival::new(pool, bytes.len());
        arrival.bytes_mut().copy_from_slice(bytes);
        arrival.check()
    }

    #[test]
    fn a_packet_with_any_bit_flipped_or_any_end_cut_off_is_refused() {
        let pool = Pool::default();
        for (kind, body) in
            [(PacketKind::REPLY, 0), (PacketKind::BATCH, 1100), (PacketKind::DELTA, 300)]
        {
            let sent = packet(&pool, kind, body);
            let whole = receive(&pool, sent.bytes()).unwrap();
            assert_eq!(
                (whole.fingerprint(), whole.determinants()),
                (sent.fingerprint(), &[5; 32][..])
            );
            let mut bytes = sent.bytes().to_vec();
            for bit in 0..8 * bytes.len() {
                bytes[bit / 8] ^= 1 << (bit % 8);
                assert!(receive(&pool, &bytes).is_none(), "bit {bit} of {kind:?}");
                bytes[bit / 8] ^= 1 << (bit % 8);
            }
            assert!((0..bytes.len()).all(|len| receive(&pool, &bytes[..len]).is_none()));
        }
    }

    #[test]
    fn a_buffer_that_was_never_written_does_not_pass_for_its_last_packet() {
        let pool = Pool::default();
        let old = packet(&pool, PacketKind::DELTA, 300).bytes().to_vec();
        let mut arrival = Arrival::new(&pool, old.len());
        assert_eq!(arrival.bytes_mut()[..HEADER], old[..HEADER], "the buffer is used again");
        assert!(arrival.check().is_none());
    }
}
