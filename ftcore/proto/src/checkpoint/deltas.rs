//! Lines up the deltas of a stripe's ranks by row, so that each block of parity is summed in one go.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use super::stream::{ArrivedBlock, block_at, blocks_of_body};
use crate::ids::Rank;
use crate::packet::Packet;
use crate::parity::Multiplier;

/// The packets of a stripe that wait for a rank which is late, or has nothing to send.
const MOST_WAITING: usize = 32;

/// Takes a row, its terms and the XOR of their hashes.
pub(super) type AddRow<'a> = dyn FnMut(usize, &[(Multiplier, &[u8])], u64) -> io::Result<()> + 'a;

/// One rank's deltas for one stripe, whose rows only grow.
struct DeltaQueue {
    multiplier: Multiplier,
    packets: VecDeque<Packet>,
    /// How many blocks of the first have been summed.
    done: usize,
}

impl DeltaQueue {
    fn front(&self) -> Option<ArrivedBlock<'_>> {
        self.packets.front().map(|packet| block_at(packet.body(), self.done))
    }

    fn advance(&mut self) {
        self.done += 1;
        if self
            .packets
            .front()
            .is_some_and(|packet| self.done == blocks_of_body(packet.body()).len())
        {
            (_, self.done) = (self.packets.pop_front(), 0);
        }
    }
}

#[derive(Default)]
pub(super) struct PendingDeltas(BTreeMap<usize, BTreeMap<Rank, DeltaQueue>>);

impl PendingDeltas {
    pub fn push(&mut self, stripe: usize, multiplier: impl FnOnce() -> Multiplier, packet: Packet) {
        let new = || DeltaQueue { multiplier: multiplier(), packets: VecDeque::new(), done: 0 };
        let queue =
            self.0.entry(stripe).or_default().entry(packet.header().from).or_insert_with(new);
        queue.packets.push_back(packet);
    }

    pub fn stripes(&self) -> Vec<usize> {
        self.0.keys().copied().collect()
    }

    /// Gives `add` each row in order, while `senders` ranks have something here or
    /// too much waits.
    pub fn drain(&mut self, (stripe, senders): (usize, usize), add: &mut AddRow) -> io::Result<()> {
        let Some(queues) = self.0.get_mut(&stripe) else { return Ok(()) };
        loop {
            let fronts =
                || queues.values().filter_map(|queue| Some((queue.multiplier, queue.front()?)));
            let waiting: usize = queues.values().map(|queue| queue.packets.len()).sum();
            let is_due = fronts().count() >= senders || waiting > MOST_WAITING;
            let Some(row) = fronts().map(|(_, front)| front.row).min().filter(|_| is_due) else {
                return Ok(());
            };
            let terms = || fronts().filter(|(_, front)| front.row == row);
            let hash = terms().fold(0, |hash, (_, front)| hash ^ front.hash);
            add(row, &Vec::from_iter(terms().map(|(by, front)| (by, front.bytes))), hash)?;
            let is_summed =
                |queue: &&mut DeltaQueue| queue.front().is_some_and(|front| front.row == row);
            queues.values_mut().filter(is_summed).for_each(DeltaQueue::advance);
        }
    }
}
