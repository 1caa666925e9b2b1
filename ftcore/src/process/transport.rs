//! Carries a process's packets on a [`Wire`], and checks each.
//!
//! The first fault breaks that link for good: the protocol sees a prefix of what was sent, just as if
//! the sender had died there. If it has not, the supervisor relaunches the job.

use std::sync::Arc;

use ftcore_os::connection::LinkFault;
use ftcore_os::locked;
use ftcore_proto::ids::ProcessId;
use ftcore_proto::memory::Pool;
use ftcore_proto::packet::{Arrival, Packet};

use super::links::Links;
use super::mpi::World;
use super::supervisor::SupervisorConnection;
use crate::driver::Transport;

/// Longer messages than this keep their sender waiting until they are received.
const EAGER: usize = 4000;

/// The launcher's MPI, or the rings of a process whose agent has that.
pub(super) trait Wire: Send {
    fn send(&mut self, to: ProcessId, packet: Packet);
    /// A link's next packet, or what is wrong with it.
    fn receive(&mut self) -> Option<(ProcessId, Result<Arrival, LinkFault>)>;
    fn forget(&mut self, dead: ProcessId);
    fn backlog(&self) -> usize;
    fn is_busy(&self) -> bool;
}

#[derive(Clone, Copy, Default)]
struct Traffic {
    sent: u64,
    received: u64,
    is_cut_off: bool,
}

pub(super) struct Checked<W> {
    wire: W,
    supervisor: Arc<SupervisorConnection>,
    /// By process.
    traffic: Vec<Traffic>,
}

impl<W: Wire> Checked<W> {
    pub fn new(wire: W, supervisor: Arc<SupervisorConnection>) -> Self {
        Self { wire, supervisor, traffic: Vec::new() }
    }

    #[inline]
    fn traffic(&mut self, peer: ProcessId) -> &mut Traffic {
        self.traffic.resize(self.traffic.len().max(peer.index() + 1), Traffic::default());
        &mut self.traffic[peer.index()]
    }
}

impl<W: Wire> Transport for Checked<W> {
    fn send(&mut self, to: ProcessId, packet: Packet) {
        if self.traffic(to).is_cut_off {
            return;
        }
        if packet.header().awaits_target() {
            let mut to_nudge = locked(&self.supervisor.to_nudge);
            if !to_nudge.contains(&to) {
                to_nudge.push(to);
            }
        }
        self.traffic(to).sent += 1;
        self.supervisor.activity.sent.bump();
        self.wire.send(to, packet);
    }

    fn receive(&mut self) -> Option<Packet> {
        let (from, arrival) = self.wire.receive()?;
        match arrival.and_then(|arrival| arrival.check().ok_or(LinkFault::Damaged)) {
            Ok(packet) => {
                self.traffic(from).received += 1;
                self.supervisor.activity.received.bump();
                Some(packet)
            }
            Err(fault) => {
                self.forget(from);
                self.supervisor.report_broken_link(from, fault);
                None
            }
        }
    }

    fn forget(&mut self, dead: ProcessId) {
        let cut_off = Traffic { is_cut_off: true, ..Traffic::default() };
        let old = std::mem::replace(self.traffic(dead), cut_off);
        if !old.is_cut_off {
            self.supervisor.activity.sent.take_back(old.sent);
            self.supervisor.activity.received.take_back(old.received);
            self.wire.forget(dead);
        }
    }

    fn backlog(&self) -> usize {
        self.wire.backlog()
    }

    fn is_busy(&self) -> bool {
        self.wire.is_busy()
    }
}

pub(super) struct MpiWire {
    links: Links<Packet, Arrival>,
    supervisor: Arc<SupervisorConnection>,
}

impl MpiWire {
    pub fn new(world: World, supervisor: Arc<SupervisorConnection>, pool: Pool) -> Self {
        let doorbells = supervisor.doorbells.clone();
        let wake = move |peer| doorbells.of(peer).program.ring_if_asleep();
        Self { links: Links::new(world, pool, wake), supervisor }
    }

    /// Lets the heartbeat see a call that never returns.
    fn in_mpi<T>(&mut self, calls: impl FnOnce(&mut Links<Packet, Arrival>) -> T) -> T {
        self.supervisor.activity.mpi.bump();
        let result = calls(&mut self.links);
        self.supervisor.activity.mpi.bump();
        result
    }
}

impl Wire for MpiWire {
    fn send(&mut self, to: ProcessId, packet: Packet) {
        self.in_mpi(|links| links.send(to, packet));
    }

    #[inline]
    fn receive(&mut self) -> Option<(ProcessId, Result<Arrival, LinkFault>)> {
        let (from, mut arrival) = self.in_mpi(Links::receive)?;
        if arrival.as_mut().is_ok_and(|arrival| arrival.bytes_mut().len() > EAGER) {
            self.supervisor.doorbells.of(from).program.ring_if_asleep();
        }
        Some((from, arrival))
    }

    fn forget(&mut self, dead: ProcessId) {
        self.links.forget(dead);
    }

    fn backlog(&self) -> usize {
        self.links.backlog()
    }

    fn is_busy(&self) -> bool {
        self.links.is_busy()
    }
}
