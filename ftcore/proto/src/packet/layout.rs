//! A packet is a header, and a span with a body and a trailer.
//!
//! The body is what a replay must reproduce. The trailer holds what it need not: a checkpoint
//! decision, and then determinants.

use bytemuck::{Pod, Zeroable};

use super::piece::NewPiece;
use crate::hash;
use crate::ids::{Epoch, Generation, Rank, StepId};
use crate::memory::{Pool, PooledBuffer, Span, SpanRef};

/// Room that every packet keeps for two determinants.
const SMALL_TRAILER: usize = 64;
/// The most that a packet's frame and trailer need beyond its body.
pub const OVERHEAD: usize = 512;
/// What a log spends on a packet besides its bytes: its place in a queue that doubles, and the count
/// of its buffer's holders.
const BOOKKEEPING: usize = 2 * size_of::<Packet>() + 64;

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
    /// Pieces of messages with tags: one as it is sent, and a run of them in a log.
    pub const MESSAGE: Self = Self(5);

    /// The sender's determinants, for safe keeping.
    pub const DETERMINANTS: Self = Self(10);
    /// An event logger's receipt for them.
    pub const RECEIPT: Self = Self(11);
    /// The sender's determinants that the lost rank held, for its replacement to hold again.
    pub const LENT_DETERMINANTS: Self = Self(12);

    /// Half a fingerprint for each of the first pieces that the last of the summaries counts.
    pub const TRAIL: Self = Self(19);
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
    /// The batches of short flushes, and their replies. They travel only in a log, to a replay.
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
        (Self::TRAIL..=Self::LOG_END).contains(&self)
    }

    /// Whether packets of this kind are numbered, logged and replayed.
    pub fn is_numbered(self) -> bool {
        self <= Self::MESSAGE
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: PacketKind,
    /// Non-zero on the packet that completes a flush, a collective's message or a stream of blocks.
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
    /// The lengths of the trailer's parts.
    decision: u32,
    determinants: u32,
}

impl Header {
    #[inline]
    pub(super) fn trailer_len(&self) -> usize {
        self.decision as usize + self.determinants as usize
    }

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
    header: Header,
    buffer: PooledBuffer,
    len: usize,
}

impl PacketBuilder {
    /// An empty packet with room for `body` bytes.
    pub fn new(pool: &Pool, kind: PacketKind, body: usize) -> Self {
        let header = Header { kind, ..Header::zeroed() };
        Self { header, buffer: pool.take(body + SMALL_TRAILER), len: 0 }
    }

    pub fn with_body(pool: &Pool, kind: PacketKind, body: &[u8]) -> Self {
        let mut builder = Self::new(pool, kind, body.len());
        builder.extend(pool, body.len()).copy_from_slice(body);
        builder
    }

    pub fn with_header(pool: &Pool, header: Header, body: &[u8]) -> Self {
        let header = Header { decision: 0, determinants: 0, ..header };
        Self { header, ..Self::with_body(pool, header.kind, body) }
    }

    pub fn of_piece(pool: &Pool, piece: &NewPiece) -> Self {
        let (kind, len) = (PacketKind::MESSAGE, piece.record_len());
        let mut buffer = pool.take(len);
        piece.write(&mut buffer[..len]);
        Self { header: Header { kind, ..Header::zeroed() }, buffer, len }
    }

    /// Makes it an empty packet of the same kind.
    #[inline]
    pub fn clear(&mut self) {
        (self.header, self.len) = (Header { kind: self.header.kind, ..Header::zeroed() }, 0);
    }

    /// It has no trailer yet.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    #[inline]
    pub fn header_mut(&mut self) -> &mut Header {
        &mut self.header
    }

    #[inline]
    pub fn body_len(&self) -> usize {
        self.len
    }

    /// Lengthens the body, and returns the new bytes for the caller to fill.
    #[inline]
    pub fn extend(&mut self, pool: &Pool, bytes: usize) -> &mut [u8] {
        let (start, end) = (self.len, self.len + bytes);
        if end + SMALL_TRAILER > self.buffer.len() {
            self.move_to(pool.take((end + SMALL_TRAILER).next_power_of_two()));
        }
        self.len = end;
        &mut self.buffer[start..end]
    }

    /// Ends the body, and starts the trailer with a decision.
    pub fn set_decision(&mut self, pool: &Pool, decision: &[u8]) {
        self.header.decision = decision.len() as u32;
        self.extend(pool, decision.len()).copy_from_slice(decision);
    }

    /// Moves to a smaller buffer if this one is mostly empty, for a packet that will be kept.
    pub fn shrink(&mut self, pool: &Pool) {
        if 2 * (self.len + SMALL_TRAILER) < self.buffer.len() {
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
        (self.header.determinants, self.len) = (bytes.len() as u32, self.len + bytes.len());
        true
    }

    pub fn seal(self) -> Packet {
        let (memory, span) = (self.buffer.len(), Span::new(self.buffer, self.len));
        Packet { header: self.header, span, body_hash: None, memory }
    }
}

/// A finished packet that is borrowed, from a log, from a ring, or from the log of a peer.
#[derive(Clone, Copy)]
pub struct PacketView<'a> {
    pub header: &'a Header,
    /// The body and the trailer.
    pub bytes: SpanRef<'a>,
    /// `None` if nobody has needed it yet.
    pub body_hash: Option<u64>,
}

impl<'a> PacketView<'a> {
    #[inline]
    pub fn body(self) -> &'a [u8] {
        let bytes = self.bytes.bytes();
        &bytes[..bytes.len() - self.header.trailer_len()]
    }

    #[inline]
    pub fn determinants(self) -> &'a [u8] {
        let bytes = self.bytes.bytes();
        &bytes[bytes.len() - self.header.determinants as usize..]
    }

    #[inline]
    pub fn hash_of_body(self) -> u64 {
        self.body_hash.unwrap_or_else(|| match self.body() {
            [] => 0,
            body => hash::of_bytes(body),
        })
    }

    /// A hash of everything that a replay must reproduce. Pieces of messages each have their own.
    pub fn fingerprint(self) -> u64 {
        self.header.with_body_hash(self.hash_of_body())
    }

    /// A hash of every byte, for finding damage.
    pub fn check(self) -> u64 {
        let check = hash::after(self.hash_of_body(), bytemuck::bytes_of(self.header));
        match &self.bytes.bytes()[self.body().len()..] {
            [] => check,
            trailer => hash::after(check, trailer),
        }
    }

    /// Copies the bytes, unless they are in this process's pool.
    pub fn to_packet(self, pool: &Pool) -> Packet {
        let span = self.bytes.to_span(pool);
        Packet { header: *self.header, memory: span.capacity(), span, body_hash: self.body_hash }
    }
}

/// A finished packet. The transport and the log share one copy of its bytes.
#[derive(Clone)]
pub struct Packet {
    header: Header,
    span: Span,
    body_hash: Option<u64>,
    /// Its share of its buffer.
    memory: usize,
}

impl Packet {
    /// A run of records, which stands for so much of its buffer.
    pub(crate) fn of_records(header: Header, span: Span, memory: usize) -> Self {
        Self { header, span, body_hash: None, memory }
    }

    /// The same bytes for another receiver, whose log is to count so much of them.
    pub(crate) fn with_header(&self, header: Header, memory: usize) -> Self {
        Self { header, span: self.span.clone(), body_hash: self.body_hash, memory }
    }

    #[inline]
    pub fn view(&self) -> PacketView<'_> {
        PacketView { header: &self.header, bytes: self.span.borrow(), body_hash: self.body_hash }
    }

    /// Saves its receivers from hashing it.
    pub fn hash_body(&mut self) {
        self.body_hash = Some(self.view().hash_of_body());
    }

    #[inline]
    pub(crate) fn span(&self) -> &Span {
        &self.span
    }

    /// The bytes of its body and its trailer.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.span.len()
    }

    /// The memory that keeping this packet costs.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.memory + BOOKKEEPING
    }

    #[inline]
    pub fn header(&self) -> &Header {
        &self.header
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        self.view().body()
    }

    pub fn decision(&self) -> &[u8] {
        &self.span[self.body().len()..][..self.header.decision as usize]
    }

    pub fn fingerprint(&self) -> u64 {
        self.view().fingerprint()
    }
}
