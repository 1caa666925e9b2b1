//! Runs that a replay has yet to get to, and the packets behind them.
//!
//! A run takes a tenth of the memory of its packets, so they are unpacked one at a time.

use std::collections::{BTreeMap, VecDeque};

use super::run::RunReader;
use crate::ids::Rank;
use crate::memory::Pool;
use crate::packet::{Packet, PacketKind};
use crate::rma::Target;

enum Entry {
    Run(Box<RunReader>),
    Packet(Packet),
}

/// A queue for each sender and kind of packet. None is empty.
#[derive(Default)]
pub struct Backlog(BTreeMap<(Rank, PacketKind), VecDeque<Entry>>);

impl Backlog {
    /// Returns the packet, unless it is a run or has to wait behind one.
    pub fn pass(&mut self, packet: Packet) -> Option<Packet> {
        let (from, kind) = (packet.header().from, packet.header().kind);
        if let Some(kind) = kind.of_run() {
            let run = Entry::Run(Box::new(RunReader::new(packet)));
            self.0.entry((from, kind)).or_default().push_back(run);
            return None;
        }
        let Some(queue) = self.0.get_mut(&(from, kind)) else { return Some(packet) };
        queue.push_back(Entry::Packet(packet));
        None
    }

    pub fn reply(&mut self, from: Rank, pool: &Pool) -> Option<Packet> {
        let key = (from, PacketKind::REPLY);
        let queue = self.0.get_mut(&key)?;
        let reply = pop(queue, pool);
        if queue.is_empty() {
            self.0.remove(&key);
        }
        reply
    }

    /// Sees that the target has each origin's next flush, or else all its batches.
    #[inline]
    pub fn feed(&mut self, target: &mut Target, pool: &Pool) {
        if self.0.is_empty() {
            return;
        }
        self.0.retain(|&(origin, kind), queue| {
            while kind == PacketKind::BATCH
                && !target.has_flush_from(origin)
                && let Some(batch) = pop(queue, pool)
            {
                target.enqueue(batch);
            }
            !queue.is_empty()
        });
    }
}

fn pop(queue: &mut VecDeque<Entry>, pool: &Pool) -> Option<Packet> {
    match queue.pop_front()? {
        Entry::Packet(packet) => Some(packet),
        Entry::Run(mut run) => {
            let packet = run.next(pool);
            if !run.is_over() {
                queue.push_front(Entry::Run(run));
            }
            Some(packet)
        }
    }
}
