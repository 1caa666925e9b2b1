//! All that a rank keeps for the sake of one peer.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};

use super::determinant::{Determinant, Key, records};
use crate::ids::{Rank, StepId};
use crate::packet::{Header, Outbox, Packet, PacketKind};

/// Calls follow the program's order and replies the peer's, so each has numbers of its own.
pub(super) fn lane(header: &Header) -> usize {
    usize::from(header.kind == PacketKind::REPLY)
}

/// The packets of one step in one direction, by lane.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct TrafficSummary {
    pub step: StepId,
    pub count: [u32; 2],
    /// The sum of their fingerprints.
    pub hash: [u64; 2],
}

impl TrafficSummary {
    /// Gives out the next number in a lane.
    pub fn next(&mut self, step: StepId, lane: usize) -> u32 {
        if step != self.step {
            *self = Self { step, ..Self::default() };
        }
        let number = self.count[lane];
        self.count[lane] = number.wrapping_add(1);
        number
    }
}

#[derive(Default)]
pub(super) struct Channel {
    pub sent: TrafficSummary,
    received: TrafficSummary,
    /// `received`, for earlier steps.
    earlier: VecDeque<TrafficSummary>,
    log: VecDeque<Packet>,
    log_bytes: usize,
    /// The peer's determinants, in order.
    held: VecDeque<Determinant>,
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
    pub fn bytes(&self) -> usize {
        self.log_bytes
            + self.held.len() * size_of::<Determinant>()
            + self.earlier.len() * size_of::<TrafficSummary>()
    }

    /// Something of this step is not kept.
    fn lose(&mut self, step: StepId) {
        self.complete_from = self.complete_from.max(step.next());
    }

    pub fn append(&mut self, packet: &Packet, wanted: bool) {
        if self.dropped || !wanted {
            self.lose(packet.header().step);
        } else {
            let last = self.log.back().map(|last| last.header().step);
            assert!(last <= Some(packet.header().step), "a log is in the order of its steps");
            self.log_bytes += packet.footprint();
            self.log.push_back(packet.clone());
        }
    }

    /// Counts a packet from the peer. False if it is not the next one.
    pub fn count(&mut self, packet: &Packet, keep: bool) -> bool {
        let (header, lane) = (packet.header(), lane(packet.header()));
        if header.step < self.received.step {
            return false;
        }
        if keep && header.step > self.received.step && self.received.count != [0, 0] {
            match self.dropped {
                true => self.lose(self.received.step),
                false => self.earlier.push_back(self.received),
            }
        }
        let in_order = self.received.next(header.step, lane) == header.number;
        if keep {
            self.received.hash[lane] = self.received.hash[lane].wrapping_add(packet.fingerprint());
        }
        in_order
    }

    pub fn hold(&mut self, determinants: &[u8]) {
        for determinant in records::<Determinant>(determinants) {
            if determinant.key() <= self.newest_held {
                continue;
            }
            self.newest_held = determinant.key();
            match self.dropped {
                true => self.lose(determinant.step),
                false => self.held.push_back(determinant),
            }
        }
    }

    /// The peer has checkpointed at `boundary`.
    pub fn trim(&mut self, boundary: StepId) {
        let old = self.log.partition_point(|packet| packet.header().step < boundary);
        self.log_bytes -= self.log.drain(..old).map(|packet| packet.footprint()).sum::<usize>();
        self.held.drain(..self.held.partition_point(|held| held.step < boundary));
        self.earlier.drain(..self.earlier.partition_point(|summary| summary.step < boundary));
        self.trimming = 0;
    }

    /// Frees everything, in step `now`.
    pub fn drop_all(&mut self, now: StepId) {
        self.trim(StepId::NEVER);
        self.dropped = true;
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
        let held = self.held.iter().filter(|held| held.step >= from);
        out.send_records(peer, PacketKind::HELD_DETERMINANTS, &held.copied().collect::<Vec<_>>());
        out.send(peer, out.empty(PacketKind::LOG_START));
        self.told = Key::default();
        self.log.iter().filter(|packet| packet.header().step >= from).cloned().collect()
    }
}
