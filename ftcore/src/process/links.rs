//! Messages to and from the other processes of the launcher's MPI, in order, with no call that blocks.
//!
//! MPI promises nothing once a process has died, so each message's place in its link's order is checked.

use std::collections::{BTreeMap, VecDeque};

use ftcore_os::connection::LinkFault;
use ftcore_proto::ids::ProcessId;
use ftcore_proto::memory::{Pool, PooledBuffer, Span};

use super::mpi::{MpiRequest, RequestState, Sequence, World};

/// The most messages that MPI has for one peer. It bounds what that peer's death can strand.
const IN_FLIGHT: usize = 32;

type Arrival = MpiRequest<(PooledBuffer, usize)>;

/// A copy of both parts in a row.
pub(super) fn joined(pool: &Pool, [first, second]: [&[u8]; 2]) -> Span {
    let len = first.len() + second.len();
    let mut buffer = pool.take(len);
    buffer[..first.len()].copy_from_slice(first);
    buffer[first.len()..len].copy_from_slice(second);
    Span::new(buffer, len)
}

struct Outgoing {
    flying: VecDeque<MpiRequest<Span>>,
    queued: VecDeque<Span>,
}

#[derive(Clone, Copy, Default)]
struct Link {
    /// The number of the next message to the peer, and from it.
    sent: Sequence,
    received: Sequence,
    /// Whether the peer is dead, or the link broken.
    is_cut_off: bool,
}

pub(super) struct MpiLinks {
    world: World,
    pool: Pool,
    /// Only peers with something in progress have an entry.
    outgoing: BTreeMap<ProcessId, Outgoing>,
    incoming: BTreeMap<ProcessId, VecDeque<(Sequence, Arrival)>>,
    /// By process.
    links: Vec<Link>,
    /// Those to which a send has failed, until the caller hears of it.
    failed: Vec<ProcessId>,
    /// Is told of each message that MPI is given.
    on_send: Box<dyn Fn(ProcessId) + Send>,
}

impl MpiLinks {
    pub fn new(world: World, pool: Pool, on_send: impl Fn(ProcessId) + Send + 'static) -> Self {
        let (links, on_send) = (vec![Link::default(); world.size], Box::new(on_send));
        let (outgoing, incoming, failed) = Default::default();
        Self { world, pool, outgoing, incoming, links, failed, on_send }
    }

    pub fn is_cut_off(&self, peer: ProcessId) -> bool {
        self.links[peer.index()].is_cut_off
    }

    pub fn send(&mut self, to: ProcessId, frame: Span) {
        if self.is_cut_off(to) {
            return;
        } else if let Some(peer) = self.outgoing.get_mut(&to) {
            peer.queued.push_back(frame);
            return self.advance_sends();
        }
        let mut transfer = self.world.send(to, self.links[to.index()].sent.advance(), frame);
        (self.on_send)(to);
        match self.world.test(&mut transfer) {
            RequestState::Complete => drop(transfer.finish()),
            _ => drop(
                self.outgoing.insert(to, Outgoing { flying: [transfer].into(), queued: [].into() }),
            ),
        }
    }

    fn advance_sends(&mut self) {
        let Self { world, outgoing, links, failed, on_send, .. } = self;
        outgoing.retain(|&to, peer| {
            loop {
                while peer.flying.len() < IN_FLIGHT
                    && let Some(frame) = peer.queued.pop_front()
                {
                    peer.flying.push_back(world.send(to, links[to.index()].sent.advance(), frame));
                    on_send(to);
                }
                match peer.flying.front_mut().map(|oldest| world.test(oldest)) {
                    None => return false,
                    Some(RequestState::Pending) => return true,
                    Some(RequestState::Complete) => {
                        drop(peer.flying.pop_front().and_then(MpiRequest::finish))
                    }
                    Some(RequestState::Failed) => {
                        links[to.index()].is_cut_off = true;
                        failed.push(to);
                        return false;
                    }
                }
            }
        });
    }

    fn next_complete(&mut self) -> Option<(ProcessId, Sequence, Arrival)> {
        let is_wanted = |from: ProcessId| !self.links[from.index()].is_cut_off;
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

    /// A link's next message, or what is wrong with it. The caller then has to forget that peer.
    #[inline]
    pub fn receive(&mut self) -> Option<(ProcessId, Result<Span, LinkFault>)> {
        self.advance_sends();
        if let Some(peer) = self.failed.pop() {
            return Some((peer, Err(LinkFault::Failed)));
        }
        let (from, number, arrival) = self.next_complete()?;
        Some(match self.links[from.index()].received.advance().tag() == number.tag() {
            true => (
                from,
                arrival
                    .finish()
                    .map(|(buffer, len)| Span::new(buffer, len))
                    .ok_or(LinkFault::Failed),
            ),
            false => (from, Err(LinkFault::Misordered)),
        })
    }

    pub fn forget(&mut self, dead: ProcessId) {
        self.links[dead.index()].is_cut_off = true;
        self.outgoing.remove(&dead);
        self.incoming.remove(&dead);
    }

    /// How many messages have yet to leave.
    pub fn backlog(&self) -> usize {
        self.outgoing.values().map(|peer| peer.flying.len() + peer.queued.len()).sum()
    }

    pub fn is_busy(&self) -> bool {
        !self.outgoing.is_empty() || !self.incoming.is_empty()
    }
}
