//! All that a program took and read in its set-up, so that a replacement can run that alone.
//!
//! A record is a run of entries, each a head and then any piece or packet. The last has a hash
//! of what the program sent.

use bytemuck::{Pod, Zeroable};

use crate::hash;
use crate::ids::Rank;
use crate::memory::{Pool, Span, SpanRef};
use crate::packet::{Header, Packet, PacketBuilder, PacketKind};

const HEAD: usize = size_of::<Entry>();
// Kinds 0 and 1 are those of records that this version cannot play back.
const READING: u32 = 2;
const END: u32 = 3;
const PIECE: u32 = 4;
/// A flush that was served, and a reply that was waited for. Each is a packet's header and body.
const BATCH: u32 = 5;
const REPLY: u32 = 6;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    /// The program's local accesses before it.
    position: u64,
    kind: u32,
    from: Rank,
    /// The length of a piece or a packet, or what was read.
    value: u64,
}

fn add_sent(sum: u64, to: Rank, body: &[u8]) -> u64 {
    hash::of_words(&[sum, to.0.into(), hash::of_bytes(body)])
}

pub struct SetupRecorder {
    /// `None` once it has outgrown its room.
    bytes: Option<Vec<u8>>,
    room: u64,
    position: u64,
    sent: u64,
}

impl SetupRecorder {
    pub fn new(room: u64) -> Self {
        Self { bytes: Some(Vec::new()), room, position: 0, sent: 0 }
    }

    fn push(&mut self, (kind, from, value): (u32, Rank, u64), body: &[u8]) {
        self.bytes.take_if(|bytes| (bytes.len() + body.len()) as u64 > self.room);
        if let Some(bytes) = &mut self.bytes {
            bytes.extend(bytemuck::bytes_of(&Entry { position: self.position, kind, from, value }));
            bytes.extend(body);
        }
    }

    pub fn tick(&mut self) {
        self.position += 1;
    }

    pub fn took(&mut self, from: Rank, piece: &[u8]) {
        self.push((PIECE, from, piece.len() as u64), piece);
    }

    pub fn received(&mut self, packet: &Packet) {
        let kind = if packet.header().kind == PacketKind::BATCH { BATCH } else { REPLY };
        let bytes = [bytemuck::bytes_of(packet.header()), packet.body()].concat();
        self.push((kind, packet.header().from, bytes.len() as u64), &bytes);
    }

    pub fn read(&mut self, value: u64) {
        self.push((READING, Rank::ROOT, value), &[]);
    }

    pub fn sent(&mut self, to: Rank, body: &[u8]) {
        self.sent = add_sent(self.sent, to, body);
    }

    /// Empty if it was too long.
    pub fn finish(mut self) -> Vec<u8> {
        self.push((END, Rank::ROOT, self.sent), &[]);
        self.bytes.unwrap_or_default()
    }
}

pub struct Playback {
    bytes: Vec<u8>,
    offset: usize,
    position: u64,
    sent: u64,
}

impl Playback {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, offset: 0, position: 0, sent: 0 }
    }

    /// Whether a record is of this version. Each begins with the pieces of a barrier, or ends at once.
    pub fn can_play(bytes: &[u8]) -> bool {
        bytes
            .get(..HEAD)
            .is_some_and(|it| bytemuck::pod_read_unaligned::<Entry>(it).kind >= READING)
    }

    fn next(&self) -> Option<Entry> {
        self.bytes.get(self.offset..self.offset + HEAD).map(bytemuck::pod_read_unaligned)
    }

    fn due(&self) -> Option<Entry> {
        self.next().filter(|entry| entry.position <= self.position)
    }

    pub fn tick(&mut self) {
        self.position += 1;
    }

    /// Whether the program has gone past something that it should have taken or read.
    pub fn has_departed(&self) -> bool {
        self.next().is_none_or(|entry| entry.position < self.position)
    }

    /// Goes past an entry that is due, and returns the bytes that follow its head.
    fn take(&mut self, entry: Entry) -> &[u8] {
        self.offset += HEAD + entry.value as usize;
        &self.bytes[self.offset - entry.value as usize..self.offset]
    }

    fn take_packet(&mut self, entry: Entry, pool: &Pool) -> Packet {
        let (header, body) = self.take(entry).split_at(size_of::<Header>());
        PacketBuilder::with_header(pool, bytemuck::pod_read_unaligned(header), body).seal()
    }

    pub fn has_piece(&self) -> bool {
        self.due().is_some_and(|entry| entry.kind == PIECE)
    }

    /// The piece that was taken here, if any.
    pub fn piece(&mut self, pool: &Pool) -> Option<(Rank, Span)> {
        let entry = self.due().filter(|entry| entry.kind == PIECE)?;
        Some((entry.from, SpanRef::from(self.take(entry)).to_span(pool)))
    }

    /// The flush that was served here, if any.
    pub fn batch(&mut self, pool: &Pool) -> Option<Packet> {
        let entry = self.due().filter(|entry| entry.kind == BATCH)?;
        Some(self.take_packet(entry, pool))
    }

    /// The reply that was taken from this rank here, if any.
    pub fn reply(&mut self, from: Rank, pool: &Pool) -> Option<Packet> {
        let entry = self.due().filter(|entry| (entry.kind, entry.from) == (REPLY, from))?;
        Some(self.take_packet(entry, pool))
    }

    /// What was read here, if anything.
    pub fn reading(&mut self) -> Option<u64> {
        let entry = self.due().filter(|entry| entry.kind == READING)?;
        self.offset += HEAD;
        Some(entry.value)
    }

    pub fn sent(&mut self, to: Rank, body: &[u8]) {
        self.sent = add_sent(self.sent, to, body);
    }

    /// Whether the program has taken and sent just what it did the first time.
    pub fn is_complete(&self) -> bool {
        self.next().is_some_and(|entry| (entry.kind, entry.value) == (END, self.sent))
    }
}
