//! Packets over MPI point-to-point, or past it by the [`Shortcut`].
//!
//! MPI promises nothing once a process has died, so each packet's bytes and its place in its link's
//! order are checked. The first fault breaks that link for good: the protocol sees a prefix of what
//! was sent, just as if the sender had died there. If it has not, the supervisor relaunches the job.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ftcore_os::connection::LinkFault;
use ftcore_proto::ids::ProcessId;
use ftcore_proto::memory::Pool;
use ftcore_proto::packet::{Arrival, Packet};

use super::mpi::{MpiRequest, Receive, RequestState, Sequence, World};
use super::shortcut::Shortcut;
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

#[derive(Clone, Copy, Default)]
struct Link {
    /// The number of the next packet to the peer, and from it.
    sent: Sequence,
    received: Sequence,
    /// Whether the peer is dead, or the link broken.
    is_cut_off: bool,
}

pub(super) struct MpiTransport {
    world: World,
    supervisor: Arc<SupervisorConnection>,
    pool: Pool,
    shortcut: Option<Shortcut>,
    /// Only peers with something in progress have an entry.
    outgoing: BTreeMap<ProcessId, Outgoing>,
    incoming: BTreeMap<ProcessId, VecDeque<(Sequence, Receive)>>,
    /// A packet that MPI has delivered ahead of those before it in a ring.
    early: Option<(ProcessId, Sequence, Receive)>,
    /// By process.
    links: Vec<Link>,
}

impl MpiTransport {
    pub fn new(world: World, supervisor: Arc<SupervisorConnection>, pool: Pool) -> Self {
        let plan = &supervisor.welcome.plan;
        let has_shortcut = plan.program.is_carried() && plan.is_in_shared_memory();
        let shortcut = has_shortcut.then(|| Shortcut::new(supervisor.clone()));
        let (links, (outgoing, incoming, early)) =
            (vec![Link::default(); world.size], Default::default());
        Self { world, supervisor, pool, shortcut, outgoing, incoming, early, links }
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

    fn next_by_mpi(&mut self) -> Option<(ProcessId, Sequence, Receive)> {
        let is_wanted = |from: ProcessId| {
            self.shortcut.iter_mut().for_each(|shortcut| shortcut.matched += 1);
            !self.links[from.index()].is_cut_off
        };
        if let Some((from, number, mut arrival)) = self.world.receive(&self.pool, is_wanted) {
            // Most messages are complete at once, and never need a queue.
            if !self.incoming.contains_key(&from)
                && self.world.test(&mut arrival) != RequestState::Pending
            {
                return Some((from, number, arrival));
            }
            self.incoming.entry(from).or_default().push_back((number, arrival));
        }
        let (&from, queue) = self.incoming.iter_mut().find_map(|(from, queue)| {
            let (_, oldest) = queue.front_mut()?;
            (self.world.test(oldest) != RequestState::Pending).then_some((from, queue))
        })?;
        let (number, arrival) = queue.pop_front()?;
        if queue.is_empty() {
            self.incoming.remove(&from);
        }
        Some((from, number, arrival))
    }

    /// A packet from a ring whose turn it is on its link.
    #[inline]
    fn next_by_shortcut(&mut self) -> Option<(ProcessId, Result<Arrival, LinkFault>)> {
        self.shortcut.as_mut()?.receive(|record| {
            let link = self.links.get(record.from.index())?;
            (!link.is_cut_off && record.label == link.received.0).then(|| {
                let mut arrival = Arrival::new(&self.pool, record.bytes.len());
                arrival.bytes_mut().copy_from_slice(record.bytes);
                (record.from, Ok(arrival))
            })
        })
    }

    /// A link's next packet, or what is wrong with it.
    #[inline]
    fn next_arrival(&mut self) -> Option<(ProcessId, Result<Arrival, LinkFault>)> {
        if self.early.is_none()
            && (self.is_busy() || self.shortcut.as_mut().is_none_or(Shortcut::needs_mpi))
        {
            self.early = self.in_mpi(|transport| {
                transport.advance_sends();
                transport.next_by_mpi()
            });
        }
        let is_next = |(from, number, _): &mut (ProcessId, Sequence, _)| {
            self.links[from.index()].received.tag() == number.tag()
        };
        if let Some((from, _, arrival)) = self.early.take_if(is_next) {
            return Some((from, arrival.finish().ok_or(LinkFault::Failed)));
        }
        // What was put in a ring before an early packet was sent is there by now.
        self.next_by_shortcut().or_else(|| Some((self.early.take()?.0, Err(LinkFault::Misordered))))
    }
}

impl Transport for MpiTransport {
    fn send(&mut self, to: ProcessId, packet: Packet) {
        if self.links[to.index()].is_cut_off {
            return;
        }
        if packet.header().awaits_target() {
            let mut to_nudge = locked(&self.supervisor.to_nudge);
            if !to_nudge.contains(&to) {
                to_nudge.push(to);
            }
        }
        self.supervisor.activity.sent.bump();
        let number = self.links[to.index()].sent.advance();
        if self.shortcut.as_mut().is_some_and(|shortcut| shortcut.send(to, number, packet.bytes()))
        {
            return;
        }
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
        let (from, arrival) = self.next_arrival()?;
        self.links[from.index()].received.advance();
        let packet = arrival.and_then(|arrival| arrival.check().ok_or(LinkFault::Damaged));
        let packet = packet.map_err(|fault| self.break_link(from, fault)).ok()?;
        if packet.bytes().len() > EAGER {
            self.supervisor.doorbells.of(from).program.ring_if_asleep();
        }
        self.supervisor.activity.received.bump();
        Some(packet)
    }

    fn forget(&mut self, dead: ProcessId) {
        self.links[dead.index()].is_cut_off = true;
        self.shortcut.iter_mut().for_each(|shortcut| shortcut.forget(dead));
        self.early.take_if(|(from, ..)| *from == dead);
        self.outgoing.remove(&dead);
        self.incoming.remove(&dead);
    }

    fn backlog(&self) -> usize {
        self.outgoing.values().map(|peer| peer.flying.len() + peer.queued.len()).sum()
    }

    fn is_busy(&self) -> bool {
        !self.outgoing.is_empty() || !self.incoming.is_empty() || self.early.is_some()
    }
}
