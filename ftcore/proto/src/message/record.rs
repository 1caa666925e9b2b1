//! All that a program took and read in its set-up, so that a replacement can run that alone.
//!
//! A record is a run of entries, each a head and then the body of any packet. The last has a hash
//! of what the program sent.

use bytemuck::{Pod, Zeroable};

use crate::hash;
use crate::ids::Rank;
use crate::memory::Pool;
use crate::packet::{Packet, PacketBuilder, PacketKind};

const HEAD: usize = size_of::<Entry>();
const PACKET: u32 = 0;
const LAST_PACKET: u32 = 1;
const READING: u32 = 2;
const END: u32 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    /// The program's local accesses before it.
    position: u64,
    kind: u32,
    from: Rank,
    /// A packet's length, or what was read.
    value: u64,
}

fn add_sent(sum: u64, to: Rank, body: &[u8]) -> u64 {
    hash::of_words(&[sum, to.0.into(), hash::of_bytes(body)])
}

pub struct Recorder {
    /// `None` once it has outgrown its room.
    bytes: Option<Vec<u8>>,
    room: u64,
    position: u64,
    sent: u64,
}

impl Recorder {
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

    pub fn took(&mut self, from: Rank, packet: &Packet) {
        let kind = if packet.header().last == 0 { PACKET } else { LAST_PACKET };
        self.push((kind, from, packet.body().len() as u64), packet.body());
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

    /// The packet that was taken here, if any.
    pub fn packet(&mut self, pool: &Pool) -> Option<(Rank, Packet)> {
        let entry = self.due().filter(|entry| entry.kind <= LAST_PACKET)?;
        let body = &self.bytes[self.offset + HEAD..][..entry.value as usize];
        self.offset += HEAD + body.len();
        let mut packet = PacketBuilder::with_body(pool, PacketKind::MESSAGE, body);
        packet.header_mut().last = entry.kind as u8;
        Some((entry.from, packet.seal()))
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
