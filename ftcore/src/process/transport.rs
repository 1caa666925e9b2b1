//! Packets over MPI point-to-point.
//!
//! MPI promises nothing once a process has died, so each packet's bytes and its place in its link's
//! order are checked. The first fault breaks that link for good: the protocol sees a prefix of what
//! was sent, just as if the sender had died there. If it has not, the supervisor relaunches the job.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ftcore_os::connection::LinkFault;
use ftcore_proto::ids::ProcessId;
use ftcore_proto::memory::Pool;
use ftcore_proto::packet::Packet;

use super::mpi::{MpiRequest, Receive, RequestState, Sequence, World};
use super::supervisor::{SupervisorConnection, locked};
use crate::driver::Transport;

/// The most packets that MPI has for one peer. It bounds what that peer's death can strand.
const IN_FLIGHT: usize = 32;
/// Longer messages than this keep their sender waiting until they are received.
const EAGER: usize = 4000;

#[derive(Default)]
struct Outgoing {
    flying: VecDeque<MpiRequest<Packet>>,
    queued: VecDeque<(Sequence, Packet)>,
}

pub(super) struct MpiTransport {
    world: World,
    supervisor: Arc<SupervisorConnection>,
    pool: Pool,
    /// Only peers with something in progress have an entry.
    outgoing: BTreeMap<ProcessId, Outgoing>,
    incoming: BTreeMap<ProcessId, VecDeque<Receive>>,
    /// The number of the next packet to each peer so far, and from each.
    sent: BTreeMap<ProcessId, Sequence>,
    received: BTreeMap<ProcessId, Sequence>,
    /// Processes that are dead, or whose link with this one is broken.
    cut_off: BTreeSet<ProcessId>,
}

impl MpiTransport {
    pub fn new(world: World, supervisor: Arc<SupervisorConnection>, pool: Pool) -> Self {
        let (outgoing, incoming, sent, received, cut_off) = Default::default();
        Self { world, supervisor, pool, outgoing, incoming, sent, received, cut_off }
    }

    fn break_link(&mut self, peer: ProcessId, fault: LinkFault) {
        self.forget(peer);
        self.supervisor.report_broken_link(peer, fault);
    }

    /// Lets the heartbeat see a call that never returns.
    fn in_mpi<T>(&mut self, calls: impl FnOnce(&mut Self) -> T) -> T {
        self.supervisor.activity.mpi.bump();
        let result = calls(self);
        self.supervisor.activity.mpi.bump();
        result
    }

    fn advance_sends(&mut self) {
        let Self { world, supervisor, outgoing, .. } = self;
        let mut failed = Vec::new();
        outgoing.retain(|&to, peer| {
            loop {
                while peer.flying.len() < IN_FLIGHT
                    && let Some((number, packet)) = peer.queued.pop_front()
                {
                    peer.flying.push_back(world.send(to, number, packet));
                    supervisor.doorbells.of(to).program.ring_if_asleep();
                }
                match peer.flying.front_mut().map(|oldest| world.test(oldest)) {
                    None => return false,
                    Some(RequestState::Pending) => return true,
                    Some(RequestState::Complete) => {
                        drop(peer.flying.pop_front().and_then(MpiRequest::finish))
                    }
                    Some(RequestState::Failed) => {
                        failed.push(to);
                        return false;
                    }
                }
            }
        });
        failed.into_iter().for_each(|to| self.break_link(to, LinkFault::Failed));
    }

    fn next_arrival(&mut self) -> Option<(ProcessId, Receive)> {
        if let Some((from, number, mut arrival)) =
            self.world.receive(&self.pool, |from| !self.cut_off.contains(&from))
        {
            if number != self.received.entry(from).or_default().advance() {
                self.break_link(from, LinkFault::Misordered);
                return None;
            }
            // Most messages are complete at once, and never need a queue.
            if !self.incoming.contains_key(&from)
                && self.world.test(&mut arrival) != RequestState::Pending
            {
                return Some((from, arrival));
            }
            self.incoming.entry(from).or_default().push_back(arrival);
        }
        let (&from, queue) = self.incoming.iter_mut().find_map(|(from, queue)| {
            (self.world.test(queue.front_mut()?) != RequestState::Pending).then_some((from, queue))
        })?;
        let arrival = queue.pop_front()?;
        if queue.is_empty() {
            self.incoming.remove(&from);
        }
        Some((from, arrival))
    }
}

impl Transport for MpiTransport {
    fn send(&mut self, to: ProcessId, packet: Packet) {
        if self.cut_off.contains(&to) {
            return;
        }
        if packet.header().awaits_target() {
            let mut to_nudge = locked(&self.supervisor.to_nudge);
            if !to_nudge.contains(&to) {
                to_nudge.push(to);
            }
        }
        self.supervisor.activity.sent.bump();
        let number = self.sent.entry(to).or_default().advance();
        self.in_mpi(|transport| {
            if let Some(peer) = transport.outgoing.get_mut(&to) {
                peer.queued.push_back((number, packet));
                return transport.advance_sends();
            }
            let mut transfer = transport.world.send(to, number, packet);
            transport.supervisor.doorbells.of(to).program.ring_if_asleep();
            match transport.world.test(&mut transfer) {
                RequestState::Complete => drop(transfer.finish()),
                _ => transport.outgoing.entry(to).or_default().flying.push_back(transfer),
            }
        });
    }

    fn receive(&mut self) -> Option<Packet> {
        let (from, arrival) = self.in_mpi(|transport| {
            transport.advance_sends();
            transport.next_arrival()
        })?;
        let arrival = arrival.finish().ok_or(LinkFault::Failed);
        let packet = arrival.and_then(|arrival| arrival.check().ok_or(LinkFault::Damaged));
        let packet = packet.map_err(|fault| self.break_link(from, fault)).ok()?;
        if packet.bytes().len() > EAGER {
            self.supervisor.doorbells.of(from).program.ring_if_asleep();
        }
        self.supervisor.activity.received.bump();
        Some(packet)
    }

    fn forget(&mut self, dead: ProcessId) {
        self.cut_off.insert(dead);
        self.outgoing.remove(&dead);
        self.incoming.remove(&dead);
    }

    fn backlog(&self) -> usize {
        self.outgoing.values().map(|peer| peer.flying.len() + peer.queued.len()).sum()
    }

    fn is_busy(&self) -> bool {
        !self.outgoing.is_empty() || !self.incoming.is_empty()
    }
}
