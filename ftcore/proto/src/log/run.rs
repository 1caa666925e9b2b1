//! Runs: many short flushes or replies of one epoch in one logged packet, which a replay unpacks again.
//!
//! A run's header has the number of its first packet, how many it stands for in `window`, and the
//! sum of their fingerprints in `tag`. Fresh memory is most of what logging costs, so a batch is
//! written as the words in which it differs from the one before, less their leading zero bytes.

use super::determinant::{Choice, Determinant, EDGE};
use crate::ids::{Rank, StepId};
use crate::memory::Pool;
use crate::packet::{Header, Outbox, Packet, PacketBuilder, PacketKind};
use crate::rma::copy_bytes;

const LONGEST_VARINT: usize = 10;
/// The most that a reply takes in a run, besides what it fetched.
pub const REPLY_OVERHEAD: usize = 3 * LONGEST_VARINT;
const WORD: usize = size_of::<u64>();
/// The most words of a batch in a run, two of which are its header's.
const WORDS: usize = 64;

#[inline(always)]
fn write_varint(out: &mut [u8], mut value: u64) -> usize {
    let mut len = 0;
    while value >= 0x80 {
        out[len] = value as u8 | 0x80;
        (value, len) = (value >> 7, len + 1);
    }
    out[len] = value as u8;
    len + 1
}

/// Writes a determinant's index and place against those of the one before. A step of whole edges is
/// counted in edges.
#[inline(always)]
fn write_determinant(out: &mut [u8], before: [u64; 2], [index, place]: [u64; 2]) -> usize {
    let at = write_varint(out, index.wrapping_sub(before[0]));
    let step = place.wrapping_sub(before[1]);
    let step = if step.is_multiple_of(EDGE) { step / EDGE * 2 } else { step << 1 | 1 };
    at + write_varint(&mut out[at..], step)
}

/// Adds a reply to the body of a run of them, and returns the bytes that this took. `determinants` is
/// the index and the place of the flush before and of this one, if the run is to have them.
#[inline(always)]
pub fn write_reply(out: &mut [u8], fetched: &[u8], determinants: Option<[[u64; 2]; 2]>) -> usize {
    let mut at = write_varint(out, 2 * fetched.len() as u64 + u64::from(determinants.is_some()));
    if let Some([before, own]) = determinants {
        at += write_determinant(&mut out[at..], before, own);
    }
    if !fetched.is_empty() {
        copy_bytes(&mut out[at..at + fetched.len()], fetched);
    }
    at + fetched.len()
}

/// The batch before, which the next is written against.
struct Previous {
    words: [u64; WORDS],
    index: u64,
    local_accesses: u64,
}

impl Default for Previous {
    fn default() -> Self {
        Self { words: [0; WORDS], index: 0, local_accesses: 0 }
    }
}

impl Previous {
    #[inline(always)]
    fn write_if_new(
        &mut self,
        (position, word): (usize, u64),
        out: &mut [u8],
        at: &mut usize,
        mask: &mut u64,
    ) {
        if self.words[position % WORDS] != word {
            self.words[position % WORDS] = word;
            let (len, entry) =
                (WORD - word.leading_zeros() as usize / 8, &mut out[*at..*at + 1 + WORD]);
            entry[0] = len as u8;
            entry[1..].copy_from_slice(&word.to_le_bytes());
            (*at, *mask) = (*at + 1 + len, *mask | 1 << position);
        }
    }
}

/// A run of batches or of replies that is being written. Each may come with its determinant.
#[derive(Default)]
pub(super) struct RunWriter {
    /// `None` while it is empty.
    header: Option<Header>,
    /// It is used again for each run, and so stays in the cache.
    buffer: Vec<u8>,
    len: usize,
    previous: Previous,
}

impl RunWriter {
    /// The most that a batch with this body takes, if a run can have it at all.
    #[inline]
    pub fn room_for(body: &[u8]) -> Option<usize> {
        let words = 2 + body.len() / WORD;
        (words <= WORDS).then_some(2 * LONGEST_VARINT + 1 + WORD + words * (1 + WORD))
    }

    /// Whether a batch that needs this room belongs in the same run.
    #[inline]
    pub fn can_take(&self, batch: &Header, room: usize, limit: usize) -> bool {
        self.header.as_ref().is_none_or(|run| (run.step, run.epoch) == (batch.step, batch.epoch))
            && self.len + room <= limit
    }

    /// The same for a reply.
    pub fn room_for_reply(body: &[u8]) -> Option<usize> {
        (body.len() <= WORDS * WORD).then_some(REPLY_OVERHEAD + body.len())
    }

    /// The step of the run, if one has begun.
    pub fn step(&self) -> Option<StepId> {
        self.header.as_ref().map(|run| run.step)
    }

    /// Counts a packet with this fingerprint in a run of this kind, and makes room for it.
    #[inline(always)]
    fn count(&mut self, packet: &Header, kind: PacketKind, (hash, room): (u64, usize)) {
        let run = match &mut self.header {
            Some(run) => run,
            empty => empty.insert(packet.starting_run(kind)),
        };
        (run.window, run.tag) = (run.window + 1, run.tag.wrapping_add(hash));
        if self.buffer.len() < self.len + room {
            self.buffer.resize((self.len + room).next_power_of_two(), 0);
        }
    }

    /// Adds a reply, with the index and the place of its flush if the run is to have them.
    pub fn push_reply(
        &mut self,
        (reply, body): (&Header, &[u8]),
        (hash, room): (u64, usize),
        served: Option<[u64; 2]>,
    ) {
        self.count(reply, PacketKind::REPLY_RUN, (hash, room));
        let before = [self.previous.index, self.previous.local_accesses];
        let determinants = served.map(|served| [before, served]);
        self.len += write_reply(&mut self.buffer[self.len..], body, determinants);
        [self.previous.index, self.previous.local_accesses] = served.unwrap_or(before);
    }

    /// The same for a batch. One with no determinant repeats the index before it.
    #[inline(always)]
    pub fn push(
        &mut self,
        (batch, body): (&Header, &[u8]),
        (hash, room): (u64, usize),
        served: Option<[u64; 2]>,
    ) {
        self.count(batch, PacketKind::BATCH_RUN, (hash, room));
        let (out, previous) = (&mut self.buffer[self.len..], &mut self.previous);
        let before = [previous.index, previous.local_accesses];
        let served = served.unwrap_or(before);
        let mut at = write_determinant(out, before, served);
        [previous.index, previous.local_accesses] = served;

        let body = body.as_chunks::<WORD>().0;
        let count = 2 + body.len();
        out[at] = count as u8;
        let (mask_at, mut mask) = (at + 1, 0_u64);
        at = mask_at + count.div_ceil(8);
        let flags =
            u64::from(batch.window) << 16 | u64::from(batch.lock) << 8 | u64::from(batch.writes);
        previous.write_if_new((0, batch.tag), out, &mut at, &mut mask);
        previous.write_if_new((1, flags), out, &mut at, &mut mask);
        for (position, word) in body.iter().enumerate() {
            previous.write_if_new(
                (2 + position, u64::from_le_bytes(*word)),
                out,
                &mut at,
                &mut mask,
            );
        }
        out[mask_at] = mask as u8;
        for byte in 1..count.div_ceil(8) {
            out[mask_at + byte] = (mask >> (8 * byte)) as u8;
        }
        self.len += at;
    }

    /// Ends the run, if one has begun.
    pub fn seal(&mut self, out: &Outbox) -> Option<Packet> {
        let header = self.header.take()?;
        self.previous = Previous::default();
        let body = &self.buffer[..std::mem::take(&mut self.len)];
        Some(out.seal(PacketBuilder::with_header(&out.pool, header, body)))
    }
}

/// Gives the packets that a run stands for.
pub(super) struct RunReader {
    run: Packet,
    at: usize,
    done: u32,
    previous: Previous,
}

impl RunReader {
    pub fn new(run: Packet) -> Self {
        Self { run, at: 0, done: 0, previous: Previous::default() }
    }

    pub fn is_over(&self) -> bool {
        self.done == self.run.header().window
    }

    fn bytes(&mut self, len: usize) -> &[u8] {
        self.at += len;
        &self.run.body()[self.at - len..self.at]
    }

    fn number(&mut self, len: usize) -> u64 {
        self.bytes(len).iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn varint(&mut self) -> u64 {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.number(1);
            value |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        value
    }

    fn read_determinant(&mut self) {
        self.previous.index = self.varint().wrapping_add(self.previous.index);
        let step = self.varint();
        let step = if step.is_multiple_of(2) { step / 2 * EDGE } else { step >> 1 };
        self.previous.local_accesses = step.wrapping_add(self.previous.local_accesses);
    }

    /// What the next reply fetched. Any determinant that it has is then in `previous`.
    fn read_reply(&mut self) -> &[u8] {
        let head = self.varint();
        if !head.is_multiple_of(2) {
            self.read_determinant();
        }
        self.bytes(head as usize / 2)
    }

    /// Makes `previous` the next batch, and returns the number of its words.
    fn read_batch(&mut self) -> usize {
        self.read_determinant();
        let count = self.number(1) as usize;
        let mask = self.number(count.div_ceil(8));
        for position in (0..count).filter(|position| mask >> position & 1 != 0) {
            let len = self.number(1) as usize;
            self.previous.words[position] = self.number(len).to_le();
        }
        count
    }

    /// The next packet. The run is not over.
    pub fn next(&mut self, pool: &Pool) -> Packet {
        let run = *self.run.header();
        let mut packet = if run.kind == PacketKind::REPLY_RUN {
            PacketBuilder::with_body(pool, PacketKind::REPLY, self.read_reply())
        } else {
            let count = self.read_batch();
            let body = bytemuck::cast_slice(&self.previous.words[2..count]);
            let mut batch = PacketBuilder::with_body(pool, PacketKind::BATCH, body);
            let [tag, flags] = [0, 1].map(|word| u64::from_le(self.previous.words[word]));
            let header = batch.header_mut();
            (header.last, header.tag, header.window) = (1, tag, (flags >> 16) as u32);
            (header.lock, header.writes) = ((flags >> 8) as u8, flags as u8);
            batch
        };
        let header = packet.header_mut();
        (header.from, header.generation) = (run.from, run.generation);
        (header.step, header.epoch) = (run.step, run.epoch);
        header.number = run.number.wrapping_add(self.done);
        self.done += 1;
        packet.seal()
    }

    /// The determinants that a run has of the flushes that `origin` made.
    pub fn determinants(mut self, origin: Rank) -> impl Iterator<Item = Determinant> {
        let Header { kind, step, window: count, .. } = *self.run.header();
        (0..count).filter_map(move |_| {
            let before = self.previous.index;
            if kind == PacketKind::BATCH_RUN {
                self.read_batch();
            } else {
                self.read_reply();
            }
            let Previous { index, local_accesses, .. } = self.previous;
            let choice = Choice::Served(origin);
            (index != before).then(|| Determinant::new((step, index), local_accesses, choice))
        })
    }

    /// A run of replies without what they fetched, and so with only their determinants.
    pub fn without_results(self, out: &Outbox) -> Option<Packet> {
        let (header, mut writer) = (*self.run.header(), RunWriter::default());
        for determinant in self.determinants(out.rank) {
            let served = [determinant.index, determinant.local_accesses()];
            writer.push_reply((&header, &[]), (0, REPLY_OVERHEAD), Some(served));
        }
        writer.seal(out)
    }
}
