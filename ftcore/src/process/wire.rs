//! Packets over MPI point-to-point, and control over the supervisor's connection.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};
use std::{io, thread};

use super::link::{Link, locked};
use super::mpi::{Arrival, State, Transfer, World};
use super::windows::MpiFabric;
use crate::control::{Notice, Order};
use crate::durable::Errand;
use crate::ids::{Generation, Process};
use crate::memory::Pool;
use crate::native::Fabric;
use crate::transport::{Kind, Packet, Wire};
use crate::{Engine, Result};

/// The most packets that MPI has for one peer. It bounds what that peer's death can strand.
const IN_FLIGHT: usize = 32;
/// Longer messages than this keep their sender waiting until they are received.
const EAGER: usize = 4000;

#[derive(Default)]
struct Outgoing {
    flying: VecDeque<Transfer<Packet>>,
    queued: VecDeque<Packet>,
}

pub(super) struct MpiWire {
    world: World,
    link: Arc<Link>,
    pool: Pool,
    fabric: Option<MpiFabric>,
    /// Only peers with something in progress have an entry.
    outgoing: BTreeMap<Process, Outgoing>,
    incoming: BTreeMap<Process, VecDeque<Arrival>>,
    /// Processes that are dead, or with which a transfer has failed. What passed between them and
    /// this one stays a prefix of what was sent.
    cut_off: BTreeSet<Process>,
}

impl MpiWire {
    /// On the `windows` engine, all processes call it together.
    pub fn new(world: World, link: Arc<Link>, pool: Pool) -> Result<Self> {
        let is_native = link.welcome.plan.options.engine == Engine::Windows;
        let fabric = is_native.then(|| MpiFabric::new(link.clone())).transpose()?;
        let (outgoing, incoming, cut_off) = Default::default();
        Ok(Self { world, link, pool, fabric, outgoing, incoming, cut_off })
    }

    /// Lets the pulse see a call that never returns.
    fn in_mpi<T>(&mut self, calls: impl FnOnce(&mut Self) -> T) -> T {
        self.link.vitals.mpi.bump();
        let result = calls(self);
        self.link.vitals.mpi.bump();
        result
    }

    fn advance_sends(&mut self) {
        let Self { world, link, outgoing, cut_off, .. } = self;
        outgoing.retain(|&to, peer| {
            loop {
                while peer.flying.len() < IN_FLIGHT
                    && let Some(packet) = peer.queued.pop_front()
                {
                    peer.flying.push_back(world.send(to, packet));
                    link.doors.of(to).program.ring_if_asleep();
                }
                match peer.flying.front_mut().map(|oldest| world.test(oldest)) {
                    None => return false,
                    Some(State::Pending) => return true,
                    Some(State::Complete) => {
                        drop(peer.flying.pop_front().and_then(Transfer::finish))
                    }
                    Some(State::Failed) => {
                        cut_off.insert(to);
                        return false;
                    }
                }
            }
        });
    }

    fn next_arrival(&mut self) -> Option<(Process, Arrival)> {
        if let Some((from, mut arrival)) =
            self.world.receive(&self.pool, |from| !self.cut_off.contains(&from))
        {
            // Most messages are complete at once, and never need a queue.
            if !self.incoming.contains_key(&from) && self.world.test(&mut arrival) != State::Pending
            {
                return Some((from, arrival));
            }
            self.incoming.entry(from).or_default().push_back(arrival);
        }
        let (&from, queue) = self.incoming.iter_mut().find_map(|(from, queue)| {
            (self.world.test(queue.front_mut()?) != State::Pending).then_some((from, queue))
        })?;
        let arrival = queue.pop_front()?;
        if queue.is_empty() {
            self.incoming.remove(&from);
        }
        Some((from, arrival))
    }
}

impl Wire for MpiWire {
    fn send(&mut self, to: Process, packet: Packet) {
        if self.cut_off.contains(&to) {
            return;
        }
        if packet.header().kind == Kind::BATCH && packet.header().last != 0 {
            let mut to_nudge = locked(&self.link.to_nudge);
            if !to_nudge.contains(&to) {
                to_nudge.push(to);
            }
        }
        self.link.vitals.sent.bump();
        self.in_mpi(|wire| {
            if let Some(peer) = wire.outgoing.get_mut(&to) {
                peer.queued.push_back(packet);
                return wire.advance_sends();
            }
            let mut transfer = wire.world.send(to, packet);
            wire.link.doors.of(to).program.ring_if_asleep();
            match wire.world.test(&mut transfer) {
                State::Complete => drop(transfer.finish()),
                _ => wire.outgoing.entry(to).or_default().flying.push_back(transfer),
            }
        });
    }

    fn receive(&mut self) -> Option<Packet> {
        let (from, arrival) = self.in_mpi(|wire| {
            wire.advance_sends();
            wire.next_arrival()
        })?;
        let Some(packet) = arrival.finish().and_then(|(buffer, len)| Packet::received(buffer, len))
        else {
            self.forget(from);
            return None;
        };
        if packet.bytes().len() > EAGER {
            self.link.doors.of(from).program.ring_if_asleep();
        }
        self.link.vitals.received.bump();
        Some(packet)
    }

    fn forget(&mut self, dead: Process) {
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

    fn archive(&mut self, errand: Errand) {
        let (link, number) = (self.link.clone(), errand.number);
        let report = move |link: &Link, file: io::Result<_>| {
            let file = file.map_err(|error| error.to_string());
            link.notify(Generation::default(), Notice::Archived { number, file });
        };
        let write = move || {
            link.vitals.writers.fetch_add(1, Relaxed);
            let file = errand.run();
            drop(errand);
            report(&link, file);
            link.vitals.writers.fetch_sub(1, Relaxed);
        };
        if let Err(error) = thread::Builder::new().name("ftcore-disk".into()).spawn(write) {
            report(&self.link, Err(error));
        }
    }

    fn notify(&mut self, generation: Generation, notice: Notice) {
        self.link.notify(generation, notice);
    }

    fn order(&mut self) -> Option<Order> {
        self.link.order()
    }

    fn fabric(&mut self) -> Option<Box<dyn Fabric>> {
        Some(Box::new(self.fabric.take()?))
    }

    fn now(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}
