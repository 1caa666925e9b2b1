//! The packets of a process whose agent has the launcher's MPI. They go in fragments through a ring: to
//! a peer on this host, or else to the process's courier.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use ftcore_os::connection::LinkFault;
use ftcore_os::mail::{Address, Mail};
use ftcore_os::rings::RingWriter;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::Status;
use ftcore_proto::ids::{Generation, ProcessId};
use ftcore_proto::memory::Pool;
use ftcore_proto::packet::{Arrival, Packet};

use super::supervisor::SupervisorConnection;
use super::transport::Wire;

/// The most bytes of a packet in one fragment. Over TCP, Open MPI survives a death only with small ones.
const FRAGMENT: usize = 32 << 10;
/// What a process's rings to its neighbours take in all, and the limits for each.
const ALL_RINGS: usize = 8 << 20;
const SMALLEST_RING: usize = 128 << 10;
const LARGEST_RING: usize = 512 << 10;
pub(super) const COURIER_RING: usize = 2 << 20;

/// Begins each fragment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Label {
    pub from: ProcessId,
    pub to: ProcessId,
    /// Counts the fragments from the one to the other.
    number: u32,
    /// The packet's bytes from this fragment on.
    left: u32,
}

impl Label {
    pub fn split(fragment: &[u8]) -> Option<(Self, &[u8])> {
        let (label, bytes) = fragment.split_at_checked(size_of::<Self>())?;
        Some((bytemuck::pod_read_unaligned(label), bytes))
    }

    pub fn ends_packet(fragment: &[u8]) -> bool {
        Self::split(fragment).is_none_or(|(label, bytes)| label.left as usize <= bytes.len())
    }
}

#[derive(Default)]
struct Peer {
    /// The number of the next fragment to it, and from it.
    sent: u32,
    received: u32,
    /// A packet whose end has yet to come, and how much of it has.
    partial: Option<(Arrival, usize)>,
    is_dead: bool,
}

struct Way {
    address: Address,
    ring: RingWriter,
    /// Each with its receiver, and how much of it has gone.
    queue: VecDeque<(ProcessId, Packet, usize)>,
}

pub(super) struct RingWire {
    supervisor: Arc<SupervisorConnection>,
    pool: Pool,
    mail: Mail,
    /// By process.
    peers: Vec<Peer>,
    /// By the process at the other end, or `None` for the courier.
    ways: BTreeMap<Option<ProcessId>, Way>,
    /// Those with a queue.
    busy: BTreeSet<Option<ProcessId>>,
    capacity: usize,
}

#[inline]
fn peer(peers: &mut Vec<Peer>, process: ProcessId) -> &mut Peer {
    peers.resize_with(peers.len().max(process.index() + 1), Peer::default);
    &mut peers[process.index()]
}

impl RingWire {
    pub fn new(supervisor: Arc<SupervisorConnection>, pool: Pool) -> io::Result<Self> {
        let own = Address::Process(supervisor.process);
        let mail = Mail::open(&supervisor.files(), supervisor.doorbells.clone(), own)?;
        let near = match supervisor.welcome.plan.has_couriers {
            true => supervisor.welcome.neighbours.len(),
            false => supervisor.welcome.plan.processes(),
        };
        let capacity = (ALL_RINGS / near.next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING);
        let (peers, ways, busy) = Default::default();
        Ok(Self { supervisor, pool, mail, peers, ways, busy, capacity })
    }

    #[inline]
    fn is_near(&self, process: ProcessId) -> bool {
        let (plan, neighbours) =
            (&self.supervisor.welcome.plan, &self.supervisor.welcome.neighbours);
        !plan.has_couriers || neighbours.binary_search(&process.agent(plan.processes())).is_ok()
    }

    /// The supervisor answers by ending the job.
    #[cold]
    fn fail(&self, error: &io::Error) {
        let directory = self.supervisor.welcome.directory.display();
        let message =
            format!("ftcore cannot share memory in {directory}: {error}; try another --store-dir");
        self.supervisor
            .notify(Generation::default(), ToSupervisor::Failed { status: Status::Lost, message });
    }

    #[cold]
    fn open(&mut self, key: Option<ProcessId>) -> io::Result<()> {
        let agent = self.supervisor.process.agent(self.supervisor.welcome.plan.processes());
        let (address, capacity) = match key {
            Some(process) => (Address::Process(process), self.capacity),
            None => (Address::Courier(ProcessId(agent as u32)), COURIER_RING),
        };
        let ring = self.mail.offer(address, capacity)?;
        self.ways.insert(key, Way { address, ring, queue: VecDeque::new() });
        Ok(())
    }

    /// Writes what there is room for. True if that was all.
    #[inline]
    fn advance(&mut self, key: Option<ProcessId>) -> bool {
        let Some(Way { address, ring, queue }) = self.ways.get_mut(&key) else { return true };
        let (from, mut has_written) = (self.supervisor.process, false);
        while let Some((to, packet, gone)) = queue.front_mut() {
            let (rest, number) = (&packet.bytes()[*gone..], &mut peer(&mut self.peers, *to).sent);
            let label = Label { from, to: *to, number: *number, left: rest.len() as u32 };
            let fragment = &rest[..rest.len().min(FRAGMENT)];
            if !ring.write([bytemuck::bytes_of(&label), fragment]) {
                break;
            }
            (*number, *gone, has_written) = (number.wrapping_add(1), *gone + fragment.len(), true);
            if fragment.len() == rest.len() {
                queue.pop_front();
            }
        }
        let doorbell = self.mail.doorbell(*address);
        if has_written && key.is_none() && !doorbell.is_asleep() {
            // The courier may be waiting for this core.
            std::thread::yield_now();
        }
        if has_written {
            doorbell.ring_if_asleep();
        }
        queue.is_empty()
    }
}

/// Adds a fragment to its packet, and gives that once it is whole.
#[inline]
fn assemble(
    peer: &mut Peer,
    pool: &Pool,
    label: Label,
    bytes: &[u8],
) -> Option<Result<Arrival, LinkFault>> {
    let number = std::mem::replace(&mut peer.received, label.number.wrapping_add(1));
    let left = label.left as usize;
    if number != label.number {
        return Some(Err(LinkFault::Misordered));
    }
    let (mut arrival, have) = peer.partial.take().unwrap_or_else(|| (Arrival::new(pool, left), 0));
    let room = &mut arrival.bytes_mut()[have..];
    if room.len() != left || bytes.len() != left.min(FRAGMENT) {
        return Some(Err(LinkFault::Damaged));
    }
    room[..bytes.len()].copy_from_slice(bytes);
    if bytes.len() == left {
        return Some(Ok(arrival));
    }
    peer.partial = Some((arrival, have + bytes.len()));
    None
}

impl Wire for RingWire {
    fn send(&mut self, to: ProcessId, packet: Packet) {
        let key = self.is_near(to).then_some(to);
        self.supervisor.is_far.store(key.is_none(), Relaxed);
        if !self.ways.contains_key(&key) {
            self.open(key).unwrap_or_else(|error| self.fail(&error));
        }
        if let Some(way) = self.ways.get_mut(&key) {
            way.queue.push_back((to, packet, 0));
        }
        if !self.advance(key) {
            self.busy.insert(key);
        }
    }

    #[inline]
    fn receive(&mut self) -> Option<(ProcessId, Result<Arrival, LinkFault>)> {
        if !self.busy.is_empty() {
            let mut busy = std::mem::take(&mut self.busy);
            busy.retain(|&key| !self.advance(key));
            self.busy = busy;
        }
        loop {
            let Self { mail, peers, pool, .. } = self;
            let taken = mail.receive(|fragment| {
                let (label, bytes) = Label::split(fragment)?;
                let peer = Some(peer(peers, label.from)).filter(|peer| !peer.is_dead)?;
                Some((label.from, assemble(peer, pool, label, bytes)?))
            });
            if let Some((from, arrival)) = taken.inspect_err(|error| self.fail(error)).ok()?? {
                self.supervisor.is_far.store(!self.is_near(from), Relaxed);
                return Some((from, arrival));
            }
        }
    }

    fn forget(&mut self, dead: ProcessId) {
        *peer(&mut self.peers, dead) = Peer { is_dead: true, ..Peer::default() };
        self.mail.forget(|process| process == dead);
        self.ways.remove(&Some(dead));
        self.ways
            .get_mut(&None)
            .into_iter()
            .for_each(|way| way.queue.retain(|(to, ..)| *to != dead));
    }

    fn backlog(&self) -> usize {
        self.busy.iter().filter_map(|key| self.ways.get(key)).map(|way| way.queue.len()).sum()
    }

    fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }
}
