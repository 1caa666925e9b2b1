//! How the frames for one peer leave: through its ring, through the courier's, or by this process's MPI.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{Pod, Zeroable, bytes_of};
use ftcore_os::connection::LinkFault;
use ftcore_os::rings::RingWriter;
use ftcore_proto::ids::ProcessId;
use ftcore_proto::memory::{Pool, Span, SpanRef};
use ftcore_proto::packet::{FrameWriter, LONGEST_HEAD, Packet, PacketKind, PacketView};
use ftcore_proto::plan::SMALL_CHUNK;

use super::links::{MpiLinks, joined};
use super::mpi::World;
use super::supervisor::SupervisorConnection;

/// The most bytes that a frame is given a copy of. Over TCP, Open MPI survives a death only with small
/// messages.
const LONGEST_FRAME: usize = 32 << 10;
pub(super) const COURIER_RING: usize = 2 << 20;
/// Longer messages than this keep their sender waiting until they are received.
const EAGER: usize = 4000;
const LABEL: usize = size_of::<Label>();

/// Begins each frame that goes by way of the couriers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Label {
    pub from: ProcessId,
    pub to: ProcessId,
    /// Counts the frames from the one to the other.
    pub number: u32,
    /// Not 0 on a packet's last.
    pub is_last: u32,
}

impl Label {
    pub fn split(frame: &[u8]) -> Option<(Self, &[u8])> {
        let (label, bytes) = frame.split_at_checked(LABEL)?;
        Some((bytemuck::pod_read_unaligned(label), bytes))
    }
}

enum Reader {
    Peer(RingWriter),
    /// With the label of the next frame.
    Courier(Label),
}

pub(super) struct RingRoute {
    reader: Reader,
    writer: FrameWriter,
    /// The packets that the ring has had no room for.
    queue: VecDeque<Packet>,
    /// Where those of checkpoints end that the peer has yet to read from the pool.
    unread: VecDeque<u64>,
}

impl RingRoute {
    fn new(reader: Reader) -> Self {
        Self { reader, writer: FrameWriter::default(), queue: [].into(), unread: [].into() }
    }

    pub fn within_host(ring: RingWriter) -> Self {
        Self::new(Reader::Peer(ring))
    }

    pub fn by_courier(from: ProcessId, to: ProcessId) -> Self {
        Self::new(Reader::Courier(Label { from, to, number: 0, is_last: 0 }))
    }

    #[inline]
    pub fn is_far(&self) -> bool {
        matches!(self.reader, Reader::Courier(_))
    }

    pub fn into_ring(self) -> Option<RingWriter> {
        match self.reader {
            Reader::Peer(ring) => Some(ring),
            Reader::Courier(_) => None,
        }
    }

    /// How many packets have yet to leave. Those of a checkpoint count until they are read, since a
    /// log keeps other packets anyway, and their sender would otherwise pack its whole state at once.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.queue.len() + self.unread.len()
    }

    /// Sends a short piece within the host in the least steps. False, with nothing done, if it cannot.
    #[inline(always)]
    pub fn send_in_one_line(&mut self, packet: PacketView) -> bool {
        let Reader::Peer(ring) = &mut self.reader else { return false };
        self.queue.is_empty()
            && self.writer.write_bare(
                packet,
                #[inline(always)]
                |body| ring.write_line(body),
            )
    }

    #[inline]
    pub fn send(&mut self, packet: PacketView, courier: Option<&mut RingWriter>, pool: &Pool) {
        if !self.queue.is_empty() || !self.write(packet, courier) {
            self.queue.push_back(packet.to_packet(pool));
        }
    }

    /// Writes what there is now room for. False if that was nothing.
    pub fn advance(&mut self, mut courier: Option<&mut RingWriter>) -> bool {
        let position = |own: &Self| match &own.reader {
            Reader::Peer(ring) => ring.position(),
            Reader::Courier(label) => label.number.into(),
        };
        let before = position(self);
        while let Some(packet) = self.queue.pop_front() {
            if !self.write(packet.view(), courier.as_deref_mut()) {
                self.queue.push_front(packet);
                break;
            }
        }
        self.reclaim();
        position(self) != before
    }

    pub fn reclaim(&mut self) {
        if let Reader::Peer(ring) = &mut self.reader {
            let read = ring.reclaim();
            self.unread.drain(..self.unread.partition_point(|&end| end <= read));
        }
    }

    /// False if the ring is full before all of the packet has gone.
    #[inline]
    fn write(&mut self, packet: PacketView, courier: Option<&mut RingWriter>) -> bool {
        match &mut self.reader {
            Reader::Peer(ring) => {
                let is_lent = ring.lends(packet.bytes);
                let longest = [if is_lent { usize::MAX } else { LONGEST_FRAME }, LONGEST_FRAME];
                let put = |head: &[u8], bytes: SpanRef, _| ring.write(head, bytes);
                let has_gone = self.writer.write(packet, false, longest, put);
                let kind = packet.header.kind;
                if has_gone && is_lent && (kind == PacketKind::DELTA || kind == PacketKind::SHARE) {
                    self.unread.push_back(ring.position());
                }
                has_gone
            }
            Reader::Courier(label) => {
                let ring = courier.expect("a route by way of the courier has its ring");
                self.writer.write(packet, true, [LONGEST_FRAME; 2], |head, bytes, is_last| {
                    let mut heads = [0; LABEL + LONGEST_HEAD];
                    label.is_last = is_last.into();
                    heads[..LABEL].copy_from_slice(bytes_of(label));
                    heads[LABEL..][..head.len()].copy_from_slice(head);
                    let fits = ring.write(&heads[..LABEL + head.len()], bytes);
                    label.number = label.number.wrapping_add(fits.into());
                    fits
                })
            }
        }
    }
}

pub(super) struct MpiRoute {
    links: MpiLinks,
    writers: BTreeMap<ProcessId, FrameWriter>,
    pool: Pool,
    supervisor: &'static SupervisorConnection,
    /// Whether anything can come by MPI, or the program's own MPI calls need it to make progress.
    is_polled: bool,
}

impl MpiRoute {
    pub fn new(world: World, supervisor: &'static SupervisorConnection, pool: Pool) -> Self {
        let (doorbells, plan) = (supervisor.doorbells.clone(), &supervisor.welcome.plan);
        let is_polled = !plan.is_in_shared_memory() || plan.uses_mpi_itself();
        let wake = move |peer| doorbells.of(peer).program.ring_if_asleep();
        let links = MpiLinks::new(world, pool.clone(), wake);
        Self { links, writers: BTreeMap::new(), pool, supervisor, is_polled }
    }

    /// A long packet's head goes ahead, so that neither end has to copy its bytes.
    pub fn send(&mut self, to: ProcessId, packet: PacketView) {
        let first = if packet.bytes.bytes().len() > LONGEST_FRAME { 0 } else { LONGEST_FRAME };
        // A run of the log is longer than a chunk.
        let is_small = self.supervisor.welcome.plan.chunk <= SMALL_CHUNK;
        let rest = if is_small { LONGEST_FRAME } else { usize::MAX };
        let writer = self.writers.entry(to).or_default();
        // The heartbeat then sees a call that never returns.
        self.supervisor.activity.mpi.bump();
        writer.write(packet, true, [first, rest], |head, bytes, _| {
            let frame = match head {
                [] => bytes.to_span(&self.pool),
                head => joined(&self.pool, [head, bytes.bytes()]),
            };
            self.links.send(to, frame);
            true
        });
        self.supervisor.activity.mpi.bump();
    }

    /// A link's next frame, or what is wrong with it.
    #[inline]
    pub fn receive(&mut self) -> Option<(ProcessId, Result<Span, LinkFault>)> {
        if !self.is_polled {
            return None;
        }
        self.supervisor.activity.mpi.bump();
        let arrival = self.links.receive();
        self.supervisor.activity.mpi.bump();
        if let Some((from, Ok(frame))) = &arrival
            && frame.len() > EAGER
        {
            self.supervisor.doorbells.of(*from).program.ring_if_asleep();
        }
        arrival
    }

    pub fn forget(&mut self, dead: ProcessId) {
        self.links.forget(dead);
    }

    #[inline]
    pub fn backlog(&self) -> usize {
        self.links.backlog()
    }

    pub fn is_busy(&self) -> bool {
        self.links.is_busy()
    }
}
