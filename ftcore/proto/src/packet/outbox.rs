//! What the protocol wants sent. It does no I/O itself.

use std::collections::VecDeque;

use super::layout::{Header, Packet, PacketBuilder, PacketKind};
use crate::control::ToSupervisor;
use crate::ids::{Epoch, Generation, Rank, StepId};
use crate::memory::Pool;

pub struct Outbox {
    pub(crate) pool: Pool,
    /// The longest body that a packet may have.
    pub(crate) chunk: usize,
    pub(crate) rank: Rank,
    pub(crate) generation: Generation,
    packets: VecDeque<(Rank, Packet)>,
    control: VecDeque<(Generation, ToSupervisor)>,
}

impl Outbox {
    pub fn new(pool: Pool, chunk: usize, rank: Rank) -> Self {
        let (generation, packets, control) = Default::default();
        Self { pool, chunk, rank, generation, packets, control }
    }

    /// Marks a packet as this rank's, in this generation.
    pub fn seal(&self, mut packet: PacketBuilder) -> Packet {
        let header = packet.header_mut();
        (header.from, header.generation) = (self.rank, self.generation);
        packet.seal()
    }

    /// The header of a piece of this rank's, but for its number.
    #[inline]
    pub fn message_header(&self, now: (StepId, Epoch)) -> Header {
        let mut header = Header::numbered(PacketKind::MESSAGE, now, 0);
        (header.from, header.generation) = (self.rank, self.generation);
        header
    }

    #[inline]
    pub fn push(&mut self, to: Rank, packet: Packet) {
        self.packets.push_back((to, packet));
    }

    pub fn send(&mut self, to: Rank, packet: PacketBuilder) {
        self.push(to, self.seal(packet));
    }

    pub fn empty(&self, kind: PacketKind) -> PacketBuilder {
        PacketBuilder::new(&self.pool, kind, 0)
    }

    /// Records, in as many packets as they need.
    pub fn pack_records<T: bytemuck::Pod>(
        &self,
        (kind, step): (PacketKind, StepId),
        records: &[T],
    ) -> Vec<Packet> {
        let parts = records.chunks((self.chunk / size_of::<T>()).max(1));
        let pack = |part| {
            let mut packet = PacketBuilder::with_body(&self.pool, kind, bytemuck::cast_slice(part));
            packet.header_mut().step = step;
            self.seal(packet)
        };
        parts.map(pack).collect()
    }

    pub fn send_records<T: bytemuck::Pod>(&mut self, to: Rank, kind: PacketKind, records: &[T]) {
        let packets = self.pack_records((kind, StepId::default()), records);
        packets.into_iter().for_each(|packet| self.push(to, packet));
    }

    pub fn notify(&mut self, message: ToSupervisor) {
        self.control.push_back((self.generation, message));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty() && self.control.is_empty()
    }

    #[inline]
    pub fn pop_packet(&mut self) -> Option<(Rank, Packet)> {
        self.packets.pop_front()
    }

    #[inline]
    pub fn pop_control(&mut self) -> Option<(Generation, ToSupervisor)> {
        self.control.pop_front()
    }
}
