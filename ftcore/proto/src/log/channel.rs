//! All that a rank keeps for the sake of one peer.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};

use super::determinant::{Determinant, Key, records};
use super::open_run::OpenRun;
use super::run::{RunReader, RunWriter};
use crate::hash;
use crate::ids::{Rank, StepId};
use crate::packet::{Header, Outbox, Packet, PacketKind, PacketView, Record, piece_fingerprint};

pub(super) const BATCHES: usize = 0;
pub(super) const REPLIES: usize = 1;
pub(super) const OTHERS: usize = 2;

/// A program that departs mostly does so soon, so only so many pieces of a step leave a trail.
const TRAIL: usize = 2048;

/// Calls follow the program's order and replies the peer's, and a direct flush can overtake any call
/// but a batch. So each of the three has numbers of its own.
#[inline]
pub(super) fn lane(header: &Header) -> usize {
    match header.kind {
        PacketKind::BATCH | PacketKind::BATCH_RUN => BATCHES,
        PacketKind::REPLY | PacketKind::REPLY_RUN => REPLIES,
        _ => OTHERS,
    }
}

/// The packets of one step in one direction, by lane.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TrafficSummary {
    pub step: StepId,
    pub count: [u32; 3],
    unused: u32,
    /// The sum of their fingerprints.
    pub hash: [u64; 3],
}

impl TrafficSummary {
    pub fn is_empty(&self) -> bool {
        self.count == [0; 3]
    }

    /// Gives out the next number in a lane.
    #[inline]
    pub fn next(&mut self, step: StepId, lane: usize) -> u32 {
        self.take(step, lane, 1)
    }

    /// Gives out this many numbers, and returns the first.
    #[inline]
    pub fn take(&mut self, step: StepId, lane: usize, count: u32) -> u32 {
        if step != self.step {
            *self = Self { step, ..Self::default() };
        }
        let number = self.count[lane];
        self.count[lane] = number.wrapping_add(count);
        number
    }

    #[inline]
    fn peek(&self, step: StepId, lane: usize) -> u32 {
        if step == self.step { self.count[lane] } else { 0 }
    }
}

#[derive(Default)]
pub(super) struct Channel {
    pub sent: TrafficSummary,
    received: TrafficSummary,
    /// Half of the fingerprint of each of its first pieces. It only serves to name one that differs.
    trail: Vec<u32>,
    /// `received`, for earlier steps.
    earlier: VecDeque<TrafficSummary>,
    log: VecDeque<Packet>,
    /// Of that and of `held_runs`.
    log_bytes: usize,
    /// The short flushes and replies to the peer that are newer than all in the log, by lane.
    runs: [Option<Box<RunWriter>>; 2],
    /// The pieces of messages that are newer than all in the log.
    pub messages: OpenRun,
    /// The peer's determinants.
    held: Vec<Determinant>,
    /// More of them, as the runs of replies that brought them back to a replay.
    held_runs: Vec<Packet>,
    /// This rank's determinants that the peer holds, and that no packet in the log has.
    lent: Vec<Determinant>,
    /// The newest of them ever, which is what the peer is told.
    pub newest_held: Key,
    /// The newest of this rank's determinants that the peer was sent.
    pub told: Key,
    /// Everything from this step on is here.
    complete_from: StepId,
    /// The budget was reached: nothing is kept until the peer next checkpoints.
    pub dropped: bool,

    /// The bytes that the round in progress will free.
    pub trimming: usize,
}

impl Channel {
    /// The memory that the peer's next checkpoint would free.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.log_bytes
            + self.messages.bytes()
            + (self.held.len() + self.lent.len()) * size_of::<Determinant>()
            + self.earlier.len() * size_of::<TrafficSummary>()
    }

    /// Something of this step is not kept.
    pub fn lose(&mut self, step: StepId) {
        self.complete_from = self.complete_from.max(step.next());
    }

    pub fn append(&mut self, packet: &Packet, wanted: bool) {
        self.seal_messages(0);
        match self.dropped || !wanted {
            true => self.lose(packet.header().step),
            false => self.push(packet.clone()),
        }
    }

    fn push(&mut self, packet: Packet) {
        let last = self.log.back().map(|last| last.header().step);
        assert!(last <= Some(packet.header().step), "a log is in the order of its steps");
        self.log_bytes += packet.footprint();
        self.log.push_back(packet);
    }

    /// Moves the open run of messages to the log. The next one needs `room` bytes.
    pub fn seal_messages(&mut self, room: usize) {
        if let Some(run) = self.messages.seal(room) {
            self.push(run);
        }
    }

    /// Begins a run of messages whose first piece has this header, and needs this room.
    #[cold]
    pub fn open_run(
        &mut self,
        (first, room): (Header, usize),
        is_kept: bool,
        largest: usize,
        out: &Outbox,
    ) {
        // Direct flushes of an earlier step come before it in the log.
        self.seal_run(out);
        self.seal_messages(room);
        self.messages.open(first, room, is_kept, &out.pool, largest);
        if !is_kept {
            self.lose(first.step);
        }
    }

    /// Must come before anything else is appended.
    pub fn seal_run(&mut self, out: &Outbox) {
        if self.runs.iter().all(Option::is_none) {
            return;
        }
        let [first, second] = self.runs.each_ref().map(|run| run.as_ref().and_then(|it| it.step()));
        for lane in if first <= second { [BATCHES, REPLIES] } else { [REPLIES, BATCHES] } {
            if let Some(run) = self.runs[lane].as_mut().and_then(|run| run.seal(out)) {
                self.append(&run, true);
            }
        }
    }

    /// The run for a batch or a reply that needs this room. None grows beyond `limit`.
    #[inline(always)]
    pub fn run_for(
        &mut self,
        header: &Header,
        (room, limit): (usize, usize),
        out: &Outbox,
    ) -> &mut RunWriter {
        let lane = lane(header);
        if self.runs[lane].as_ref().is_some_and(|run| !run.can_take(header, room, limit)) {
            self.seal_run(out);
        }
        self.runs[lane].get_or_insert_default()
    }

    /// The numbers of the next batch to the peer, and of the next reply from it.
    #[inline]
    pub fn next_flush(&self, step: StepId) -> [u32; 2] {
        [self.sent.peek(step, BATCHES), self.received.peek(step, REPLIES)]
    }

    /// Counts a packet or a run from the peer, and holds its determinants. Returns how many packets or
    /// pieces it stands for, or `None` if it is not the next one.
    #[inline]
    pub fn count(&mut self, packet: PacketView, keep: bool) -> Option<u32> {
        let (header, lane) = (packet.header, lane(packet.header));
        if header.step < self.received.step {
            return None;
        }
        self.hold(packet.determinants());
        let (count, hash) = match header.kind {
            PacketKind::MESSAGE => self.read_records(packet, keep),
            kind if kind.of_run().is_some() => (header.window, header.tag),
            _ if !keep => (1, 0),
            _ if lane == OTHERS => (1, self.trace(header.number, packet.fingerprint())),
            _ => (1, packet.fingerprint()),
        };
        (self.count_many((header.step, lane), count, hash, keep) == header.number).then_some(count)
    }

    /// Counts a packet whose body is one piece. False, with nothing done, unless it is the next of the
    /// step that the last was of.
    #[inline(always)]
    pub fn count_piece(&mut self, packet: PacketView, is_hashed: bool) -> bool {
        let (header, summary) = (packet.header, &mut self.received);
        let is_next = (header.step, header.number) == (summary.step, summary.count[OTHERS]);
        if is_next {
            summary.count[OTHERS] = header.number.wrapping_add(1);
        }
        if is_next && is_hashed {
            let hash = packet.body_hash.unwrap_or_else(|| hash::of_bytes(packet.bytes.bytes()));
            let fingerprint = piece_fingerprint(header.epoch, header.number, hash);
            summary.hash[OTHERS] = summary.hash[OTHERS].wrapping_add(fingerprint);
            self.trace(header.number, fingerprint);
        }
        is_next
    }

    /// Adds to the trail, and returns the fingerprint.
    #[inline(always)]
    fn trace(&mut self, number: u32, fingerprint: u64) -> u64 {
        if (number as usize) < TRAIL {
            self.trail.resize(number as usize, 0);
            self.trail.push(fingerprint as u32);
        }
        fingerprint
    }

    /// Holds the determinants among a packet's records. Returns how many pieces it has, and if they
    /// `are_hashed` the sum of their fingerprints.
    #[inline]
    fn read_records(&mut self, packet: PacketView, are_hashed: bool) -> (u32, u64) {
        let (header, mut count, mut sum) = (packet.header, 0, 0_u64);
        for record in Record::all(packet.bytes) {
            if !record.is_piece() {
                self.hold(record.contents().bytes());
                continue;
            } else if are_hashed {
                let is_all = record.bytes().len() == packet.bytes.bytes().len();
                let given = packet.body_hash.filter(|_| is_all);
                let hash = given.unwrap_or_else(|| hash::of_bytes(record.bytes()));
                let number = header.number.wrapping_add(count);
                sum = sum.wrapping_add(
                    self.trace(number, piece_fingerprint(header.epoch, number, hash)),
                );
            }
            count += 1;
        }
        (count, sum)
    }

    /// Counts packets whose fingerprints add up to `hash`, and returns the number of the first.
    #[inline]
    pub fn count_many(
        &mut self,
        (step, lane): (StepId, usize),
        count: u32,
        hash: u64,
        keep: bool,
    ) -> u32 {
        if keep && step > self.received.step && !self.received.is_empty() {
            match self.dropped {
                true => self.lose(self.received.step),
                false => self.earlier.push_back(self.received),
            }
        }
        let first = self.received.take(step, lane, count);
        self.received.hash[lane] = self.received.hash[lane].wrapping_add(hash);
        first
    }

    #[inline]
    pub fn hold(&mut self, determinants: &[u8]) {
        for determinant in records::<Determinant>(determinants) {
            if determinant.key() > self.newest_held {
                self.newest_held = determinant.key();
                self.keep(determinant);
            }
        }
    }

    /// Holds a determinant whatever its age, and without telling the peer.
    pub fn keep(&mut self, determinant: Determinant) {
        if self.dropped {
            return self.lose(determinant.step);
        }
        self.held.push(determinant);
    }

    /// Holds the determinants that a run of the peer's replies has.
    pub fn keep_run(&mut self, replies: Packet, out: &Outbox) {
        if self.dropped {
            self.lose(replies.header().step);
        } else if let Some(run) = RunReader::new(replies).without_results(out) {
            self.log_bytes += run.footprint();
            self.held_runs.push(run);
        }
    }

    /// Notes one of this rank's determinants that the peer's replacement is to hold again.
    pub fn lend(&mut self, determinant: Determinant) {
        if !self.dropped {
            self.lent.push(determinant);
        }
    }

    /// The peer has checkpointed at `boundary`.
    pub fn trim(&mut self, boundary: StepId) {
        self.seal_messages(usize::MAX);
        self.messages = OpenRun::default();
        let old = self.log.partition_point(|packet| packet.header().step < boundary);
        self.log_bytes -= self.log.drain(..old).map(|packet| packet.footprint()).sum::<usize>();
        for run in self.held_runs.extract_if(.., |run| run.header().step < boundary) {
            self.log_bytes -= run.footprint();
        }
        self.held.retain(|held| held.step >= boundary);
        self.lent.retain(|lent| lent.step >= boundary);
        self.earlier.drain(..self.earlier.partition_point(|summary| summary.step < boundary));
        self.trimming = 0;
    }

    /// Frees everything, in step `now`.
    pub fn drop_all(&mut self, now: StepId) {
        self.trim(StepId::NEVER);
        (self.log, self.held, self.lent, self.earlier) = Default::default();
        (self.dropped, self.runs) = (true, [None, None]);
        self.lose(now.max(self.newest_held.0));
    }

    /// The peer is checkpointing at `boundary`. Entries are kept again, unless some from beyond it
    /// are lost already, which takes another checkpoint to mend.
    pub fn expect_trim(&mut self, boundary: StepId) {
        self.dropped &= !self.is_complete_from(boundary);
        self.trimming = self.bytes();
    }

    pub fn is_complete_from(&self, step: StepId) -> bool {
        self.complete_from <= step
    }

    /// Tells the peer's replacement what it needs to replay from `from`, and returns the log.
    pub fn send_replay_log(
        &mut self,
        peer: Rank,
        from: StepId,
        out: &mut Outbox,
    ) -> VecDeque<Packet> {
        let summaries =
            self.earlier.iter().chain([&self.received]).filter(|summary| summary.step >= from);
        out.send_records(peer, PacketKind::SUMMARIES, &summaries.copied().collect::<Vec<_>>());
        out.send_records(peer, PacketKind::TRAIL, &self.trail);
        let log: VecDeque<_> =
            self.log.iter().filter(|packet| packet.header().step >= from).cloned().collect();
        let mut held: Vec<_> = self.held.iter().filter(|held| held.step >= from).copied().collect();
        let batches = log.iter().filter(|packet| packet.header().kind == PacketKind::BATCH_RUN);
        for run in batches.chain(self.held_runs.iter().filter(|run| run.header().step >= from)) {
            held.extend(RunReader::new(run.clone()).determinants(out.rank));
        }
        out.send_records(peer, PacketKind::HELD_DETERMINANTS, &held);
        out.send_records(peer, PacketKind::LENT_DETERMINANTS, &self.lent);
        out.send(peer, out.empty(PacketKind::LOG_START));
        self.told = Key::default();
        log
    }
}
