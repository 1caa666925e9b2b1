//! What the protocol code wants sent. The protocol does no I/O itself.

use super::{Draft, Kind, Packet};
use crate::control::Notice;
use crate::ids::{Generation, Rank};
use crate::memory::Pool;

pub(crate) struct Outbox {
    pub pool: Pool,
    /// The longest body that a packet may have.
    pub chunk: usize,
    pub rank: Rank,
    pub generation: Generation,
    pub packets: Vec<(Rank, Packet)>,
    pub notices: Vec<(Generation, Notice)>,
}

impl Outbox {
    pub fn new(pool: Pool, chunk: usize, rank: Rank) -> Self {
        let generation = Generation::default();
        Self { pool, chunk, rank, generation, packets: Vec::new(), notices: Vec::new() }
    }

    /// Signs a draft as this rank's, in this generation.
    pub fn seal(&self, mut draft: Draft) -> Packet {
        let header = draft.header_mut();
        (header.from, header.generation) = (self.rank, self.generation);
        draft.seal()
    }

    pub fn send(&mut self, to: Rank, draft: Draft) {
        self.packets.push((to, self.seal(draft)));
    }

    pub fn empty(&self, kind: Kind) -> Draft {
        Draft::new(&self.pool, kind, 0)
    }

    /// Sends records in as many packets as they need.
    pub fn send_records<T: bytemuck::Pod>(&mut self, to: Rank, kind: Kind, records: &[T]) {
        for part in records.chunks((self.chunk / size_of::<T>()).max(1)) {
            self.send(to, Draft::with_body(&self.pool, kind, bytemuck::cast_slice(part)));
        }
    }

    pub fn notify(&mut self, notice: Notice) {
        self.notices.push((self.generation, notice));
    }
}
