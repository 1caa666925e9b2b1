//! Carries a process's packets by the way that it chooses for each peer: a ring within its host, and
//! beyond that its courier's MPI or its own.
//!
//! What crosses a network is checked. The first fault breaks that link for good: the protocol sees a
//! prefix of what was sent, just as if the sender had died there. If it has not, the supervisor
//! relaunches the job.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ftcore_os::connection::LinkFault;
use ftcore_os::locked;
use ftcore_os::mail::{Address, Mail};
use ftcore_os::rings::RingWriter;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::Status;
use ftcore_proto::ids::{Generation, ProcessId};
use ftcore_proto::memory::{Identity, Pool, SpanRef};
use ftcore_proto::packet::{Damaged, FrameReader, PacketView};

use super::mpi::World;
use super::routes::{COURIER_RING, Label, MpiRoute, RingRoute};
use super::supervisor::SupervisorConnection;
use crate::driver::Transport;

/// What a process's rings to its neighbours take in all, and the limits for each.
const ALL_RINGS: usize = 8 << 20;
const SMALLEST_RING: usize = 128 << 10;
const LARGEST_RING: usize = 512 << 10;

#[derive(Default)]
enum Route {
    #[default]
    Unchosen,
    Ring(Box<RingRoute>),
    Mpi,
    /// The peer is dead, or the link broken.
    CutOff,
}

#[derive(Default)]
struct Peer {
    route: Route,
    reader: FrameReader,
    /// The number of its next frame by way of the couriers.
    frames: u32,
    /// Packets.
    sent: u64,
    received: u64,
}

pub(super) struct HostTransport {
    supervisor: Arc<SupervisorConnection>,
    pool: Pool,
    mail: Mail,
    /// By process.
    peers: Vec<Peer>,
    /// The peers with packets that have yet to leave.
    busy: Vec<ProcessId>,
    /// The one ring that all routes by way of the courier write to.
    to_courier: Option<RingWriter>,
    /// `None` if the process's agent has the launcher's MPI.
    mpi: Option<MpiRoute>,
    /// Rings whose readers are cut off, and may still be reading from the pool.
    retired: Vec<RingWriter>,
}

#[inline]
fn peer(peers: &mut Vec<Peer>, process: ProcessId) -> &mut Peer {
    if peers.len() <= process.index() {
        peers.resize_with(process.index() + 1, Peer::default);
    }
    &mut peers[process.index()]
}

impl HostTransport {
    /// `shared` is where peers find the pool, if they can.
    pub fn new(
        supervisor: Arc<SupervisorConnection>,
        world: Option<World>,
        (pool, shared): (Pool, Option<Identity>),
    ) -> io::Result<Self> {
        let own = Address::Process(supervisor.process);
        let mail = Mail::open(&supervisor.files(), supervisor.doorbells.clone(), own, shared)?;
        let mpi = world.map(|world| MpiRoute::new(world, supervisor.clone(), pool.clone()));
        let (peers, busy, to_courier, retired) = Default::default();
        Ok(Self { supervisor, pool, mail, peers, busy, to_courier, mpi, retired })
    }

    fn is_near(&self, process: ProcessId) -> bool {
        let (plan, neighbours) =
            (&self.supervisor.welcome.plan, &self.supervisor.welcome.neighbours);
        match self.mpi {
            Some(_) if plan.is_in_shared_memory() => true,
            // One host that has been given another network is to use it.
            Some(_) if !plan.spans_hosts => false,
            Some(_) => plan.shares_memory && self.supervisor.doorbells.of(process).is_here(),
            None if plan.has_couriers => neighbours.contains(&process.agent(plan.processes())),
            None => true,
        }
    }

    #[cold]
    fn choose_route(&mut self, to: ProcessId) -> io::Result<Route> {
        let processes = self.supervisor.welcome.plan.processes();
        if self.is_near(to) {
            let near = (0..processes as u32).filter(|&it| self.is_near(ProcessId(it))).count();
            let capacity =
                (ALL_RINGS / near.next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING);
            let ring = self.mail.offer(Address::Process(to), capacity)?;
            return Ok(Route::Ring(RingRoute::within_host(ring).into()));
        } else if self.mpi.is_some() {
            return Ok(Route::Mpi);
        } else if self.to_courier.is_none() {
            let agent = ProcessId(self.supervisor.process.agent(processes) as u32);
            self.to_courier = Some(self.mail.offer(Address::Courier(agent), COURIER_RING)?);
        }
        Ok(Route::Ring(RingRoute::by_courier(self.supervisor.process, to).into()))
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

    #[inline]
    fn wake(&self, to: ProcessId, is_far: bool) {
        let (supervisor, doorbells) = (&self.supervisor, &self.supervisor.doorbells);
        supervisor.is_far.store(is_far, Relaxed);
        if is_far {
            let courier = &supervisor.own_doorbells().courier;
            if !courier.is_asleep() {
                // The courier may be waiting for this core.
                std::thread::yield_now();
            }
            courier.ring_if_asleep();
        } else if supervisor.welcome.plan.crowded {
            doorbells.of(to).program.ring_if_asleep();
        } else {
            doorbells.of(to).program.ring_if_long_asleep();
        }
    }

    /// Writes what there is now room for.
    fn advance(&mut self) {
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&to| {
            let Route::Ring(route) = &mut self.peers[to.index()].route else { return false };
            let has_written = route.advance(self.to_courier.as_mut());
            let (is_far, is_busy) = (route.is_far(), route.backlog() > 0);
            if has_written {
                self.wake(to, is_far);
            }
            is_busy
        });
        self.busy = busy;
        self.retired.retain_mut(|ring| !ring.has_no_loans());
    }

    /// Takes the oldest frame of some ring. `None` if there is none.
    #[inline]
    fn read_ring(
        &mut self,
        only: Option<ProcessId>,
        take: &mut dyn FnMut(PacketView),
    ) -> Option<Result<bool, (ProcessId, LinkFault)>> {
        let Self { mail, peers, pool, supervisor, .. } = self;
        let read = mail.receive(only.map(Address::Process), |sender, head, bytes| {
            let mut is_whole = false;
            let take = |packet: PacketView| {
                take(packet);
                is_whole = true;
            };
            let (from, outcome) = match sender {
                Address::Process(from) => {
                    let outcome = peer(peers, from).reader.read((head, bytes.into()), pool, take);
                    (from, outcome.map_err(|Damaged| LinkFault::Damaged))
                }
                Address::Courier(_) => {
                    let Some((label, frame)) = Label::split(bytes) else { return Ok(false) };
                    let peer = peer(peers, label.from);
                    (label.from, peer.read_far(Some(label.number), frame.into(), pool, take))
                }
            };
            if is_whole {
                peers[from.index()].received += 1;
                supervisor.activity.received.bump();
                supervisor.is_far.store(matches!(sender, Address::Courier(_)), Relaxed);
            }
            outcome.map(|()| is_whole).map_err(|fault| (from, fault))
        });
        read.inspect_err(|error| self.fail(error)).ok()?
    }

    fn read_mpi(
        &mut self,
        take: &mut dyn FnMut(PacketView),
    ) -> Option<Result<bool, (ProcessId, LinkFault)>> {
        let (from, frame) = self.mpi.as_mut()?.receive()?;
        let (peer, mut is_whole) = (peer(&mut self.peers, from), false);
        let take = |packet: PacketView| {
            take(packet);
            is_whole = true;
        };
        let outcome = frame.and_then(|it| peer.read_far(None, it.borrow(), &self.pool, take));
        if is_whole {
            peer.received += 1;
            self.supervisor.activity.received.bump();
        }
        Some(outcome.map(|()| is_whole).map_err(|fault| (from, fault)))
    }
}

impl Peer {
    /// Takes a frame that has crossed a network, with its `number` if nothing has checked its order yet.
    fn read_far(
        &mut self,
        number: Option<u32>,
        frame: SpanRef,
        pool: &Pool,
        take: impl FnOnce(PacketView),
    ) -> Result<(), LinkFault> {
        let expected = self.frames;
        self.frames = expected.wrapping_add(1);
        match self.route {
            Route::CutOff => Ok(()),
            _ if number.is_some_and(|number| number != expected) => Err(LinkFault::Misordered),
            _ => self.reader.read_checked(frame, pool, take).map_err(|Damaged| LinkFault::Damaged),
        }
    }
}

impl Transport for HostTransport {
    fn send(&mut self, to: ProcessId, packet: PacketView) {
        if matches!(peer(&mut self.peers, to).route, Route::Unchosen) {
            let route = self.choose_route(to).inspect_err(|error| self.fail(error));
            self.peers[to.index()].route = route.unwrap_or(Route::CutOff);
        }
        let peer = &mut self.peers[to.index()];
        match (&mut peer.route, &mut self.mpi) {
            (Route::Ring(route), _) => {
                route.send(packet, self.to_courier.as_mut(), &self.pool);
                if route.backlog() > 0 && !self.busy.contains(&to) {
                    self.busy.push(to);
                }
                let is_far = route.is_far();
                self.wake(to, is_far);
            }
            (Route::Mpi, Some(mpi)) => mpi.send(to, packet),
            _ => return,
        }
        self.peers[to.index()].sent += 1;
        self.supervisor.activity.sent.bump();
        if packet.header.awaits_target() {
            let mut to_nudge = locked(&self.supervisor.to_nudge);
            if !to_nudge.contains(&to) {
                to_nudge.push(to);
            }
        }
    }

    fn receive(&mut self, only: Option<ProcessId>, take: &mut dyn FnMut(PacketView)) -> bool {
        if !self.busy.is_empty() || only.is_none() && !self.retired.is_empty() {
            self.advance();
        }
        loop {
            let read = match self.read_ring(only, take) {
                None if only.is_none() => self.read_mpi(take),
                read => read,
            };
            match read {
                None => return false,
                Some(Ok(true)) => return true,
                Some(Ok(false)) => {}
                Some(Err((from, fault))) => {
                    self.forget(from);
                    self.supervisor.report_broken_link(from, fault);
                }
            }
        }
    }

    fn has_ring_from(&self, sender: ProcessId) -> bool {
        self.mail.has_ring_from(Address::Process(sender))
    }

    fn forget(&mut self, dead: ProcessId) {
        let cut_off = Peer { route: Route::CutOff, ..Peer::default() };
        let old = std::mem::replace(peer(&mut self.peers, dead), cut_off);
        self.supervisor.activity.sent.take_back(old.sent);
        self.supervisor.activity.received.take_back(old.received);
        if let Route::Ring(route) = old.route {
            self.retired.extend(route.into_ring());
        }
        self.mail.forget(dead);
        if let Some(mpi) = &mut self.mpi {
            mpi.forget(dead);
        }
    }

    fn backlog(&self) -> usize {
        let of_peer = |to: &ProcessId| match &self.peers[to.index()].route {
            Route::Ring(route) => route.backlog(),
            _ => 0,
        };
        self.busy.iter().map(of_peer).sum::<usize>()
            + self.mpi.as_ref().map_or(0, MpiRoute::backlog)
    }

    fn is_busy(&self) -> bool {
        !self.busy.is_empty() || self.mpi.as_ref().is_some_and(MpiRoute::is_busy)
    }
}
