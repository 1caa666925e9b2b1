//! A log on its way to a replacement, which asks for it portion by portion and so holds two at most.

use std::collections::VecDeque;

use crate::ids::StepId;
use crate::packet::{Outbox, Packet, PacketKind};

/// A portion is whole steps, and as long as this many full packets.
const PORTION: usize = 16;

pub(super) struct LogStream {
    log: VecDeque<Packet>,
    /// What has been sent to the rank since, and must arrive after its log.
    newer: Vec<Packet>,
}

impl LogStream {
    pub fn new(log: VecDeque<Packet>) -> Self {
        Self { log, newer: Vec::new() }
    }

    pub fn push(&mut self, packet: Packet) {
        self.newer.push(packet);
    }

    /// The next portion with its end mark, and after the last one all that is newer.
    pub fn next_portion(&mut self, out: &Outbox) -> Vec<Packet> {
        let (mut portion, mut bytes) = (Vec::<Packet>::new(), 0);
        while let Some(packet) = self.log.front() {
            let last = portion.last().map(|last| last.header().step);
            if bytes >= PORTION * out.chunk && last != Some(packet.header().step) {
                break;
            }
            bytes += packet.footprint();
            portion.extend(self.log.pop_front());
        }
        let mut end = out.empty(PacketKind::LOG_END);
        end.header_mut().step = self.log.front().map_or(StepId::NEVER, |next| next.header().step);
        portion.push(out.seal(end));
        if self.is_over() {
            portion.append(&mut self.newer);
        }
        portion
    }

    pub fn is_over(&self) -> bool {
        self.log.is_empty()
    }
}
