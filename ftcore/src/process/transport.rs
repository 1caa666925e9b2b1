//! Carries a process's packets by the way that it chooses for each peer: a ring within its host, and
//! beyond that its courier's MPI or its own.
//!
//! What crosses a network is checked. The first fault breaks that link for good: the protocol sees a
//! prefix of what was sent, just as if the sender had died there. If it has not, the supervisor
//! relaunches the job.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use ftcore_os::connection::LinkFault;
use ftcore_os::locked;
use ftcore_os::mail::{Address, Mail, Ready};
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
/// A rank that waits for one peer looks at its ring so many times for each look at everything else.
const QUICK_LOOKS: u32 = 512;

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
    supervisor: &'static SupervisorConnection,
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
        supervisor: &'static SupervisorConnection,
        world: Option<World>,
        (pool, shared): (Pool, Option<Identity>),
    ) -> io::Result<Self> {
        let own = Address::Process(supervisor.process);
        let mail = Mail::open(&supervisor.files(), supervisor.doorbells.clone(), own, shared)?;
        let mpi = world.map(|world| MpiRoute::new(world, supervisor, pool.clone()));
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

    #[inline(always)]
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

    /// Takes a frame of a peer on this host. True if it has ended a packet.
    #[inline(always)]
    fn read_near(
        &mut self,
        from: ProcessId,
        ring: Ready,
        take: &mut dyn FnMut(PacketView),
    ) -> bool {
        let (peer, mut is_whole) = (peer(&mut self.peers, from), false);
        let read = self.mail.read(
            ring,
            #[inline(always)]
            |head, bytes| {
                peer.reader.read(
                    (head, bytes.into()),
                    &self.pool,
                    #[inline(always)]
                    |packet: PacketView| {
                        take(packet);
                        is_whole = true;
                    },
                )
            },
        );
        match read {
            Ok(None | Some(Ok(()))) => self.count_received(from, is_whole, false),
            Ok(Some(Err(Damaged))) => self.break_link(from, LinkFault::Damaged),
            Err(error) => self.fail(&error),
        }
        is_whole
    }

    /// The same for a frame that the courier has brought.
    fn read_from_courier(&mut self, ring: Ready, take: &mut dyn FnMut(PacketView)) -> bool {
        let read = self.mail.read(ring, |_, bytes| {
            let (label, frame) = Label::split(bytes)?;
            let peer = peer(&mut self.peers, label.from);
            Some((label.from, peer.read_far(Some(label.number), frame.into(), &self.pool, take)))
        });
        let read = read.inspect_err(|error| self.fail(error)).ok().flatten().flatten();
        read.is_some_and(|(from, outcome)| self.settle(from, outcome, true))
    }

    /// Counts a frame that has crossed a network. True if it has ended a packet.
    fn settle(
        &mut self,
        from: ProcessId,
        outcome: Result<bool, LinkFault>,
        by_courier: bool,
    ) -> bool {
        match outcome {
            Ok(is_whole) => self.count_received(from, is_whole, by_courier),
            Err(fault) => self.break_link(from, fault),
        }
        matches!(outcome, Ok(true))
    }

    #[inline(always)]
    fn count_received(&mut self, from: ProcessId, is_whole: bool, by_courier: bool) {
        if is_whole {
            self.peers[from.index()].received += 1;
            self.supervisor.activity.received.bump();
            self.supervisor.is_far.store(by_courier, Relaxed);
        }
    }

    #[cold]
    fn break_link(&mut self, peer: ProcessId, fault: LinkFault) {
        self.forget(peer);
        self.supervisor.report_broken_link(peer, fault);
    }

    #[inline(never)]
    fn send_by_any_route(&mut self, to: ProcessId, packet: PacketView) -> usize {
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
            _ => return self.backlog(),
        }
        self.peers[to.index()].sent += 1;
        self.supervisor.activity.sent.bump();
        if packet.header.awaits_target() {
            let mut to_nudge = locked(&self.supervisor.to_nudge);
            if !to_nudge.contains(&to) {
                to_nudge.push(to);
            }
        }
        self.backlog()
    }
}

impl Peer {
    /// Takes a frame that has crossed a network, with its `number` if nothing has checked its order yet.
    /// True if it has ended a packet.
    fn read_far(
        &mut self,
        number: Option<u32>,
        frame: SpanRef,
        pool: &Pool,
        take: &mut dyn FnMut(PacketView),
    ) -> Result<bool, LinkFault> {
        let (expected, mut is_whole) = (self.frames, false);
        self.frames = expected.wrapping_add(1);
        if matches!(self.route, Route::CutOff) {
            return Ok(false);
        } else if number.is_some_and(|number| number != expected) {
            return Err(LinkFault::Misordered);
        }
        let outcome = self.reader.read_checked(frame, pool, |packet| {
            take(packet);
            is_whole = true;
        });
        outcome.map(|()| is_whole).map_err(|Damaged| LinkFault::Damaged)
    }
}

impl Transport for HostTransport {
    fn send(&mut self, to: ProcessId, packet: &PacketView) -> usize {
        if let Some(Peer { route: Route::Ring(route), sent, .. }) = self.peers.get_mut(to.index())
            && packet.header.writes == 0
            && route.send_in_one_line(*packet)
        {
            *sent += 1;
            self.supervisor.activity.sent.bump();
            self.wake(to, false);
            return 0;
        }
        self.send_by_any_route(to, *packet)
    }

    fn receive(&mut self, take: &mut dyn FnMut(PacketView)) -> bool {
        if !self.busy.is_empty() || !self.retired.is_empty() {
            self.advance();
        }
        loop {
            let ring = self.mail.poll().inspect_err(|error| self.fail(error)).ok().flatten();
            let is_whole = match ring.map(|ring| (self.mail.sender_of(&ring), ring)) {
                Some((Address::Process(from), ring)) => self.read_near(from, ring, take),
                Some((Address::Courier(_), ring)) => self.read_from_courier(ring, take),
                None => {
                    let arrival = self.mpi.as_mut().and_then(MpiRoute::receive);
                    let Some((from, frame)) = arrival else { return false };
                    let peer = peer(&mut self.peers, from);
                    let outcome =
                        frame.and_then(|it| peer.read_far(None, it.borrow(), &self.pool, take));
                    self.settle(from, outcome, false)
                }
            };
            if is_whole {
                return true;
            }
        }
    }

    fn receive_from(&mut self, sender: ProcessId, take: &mut dyn FnMut(PacketView)) -> bool {
        let looks = if self.busy.is_empty() { QUICK_LOOKS } else { 0 };
        let ring = self.mail.watch(Address::Process(sender), looks);
        ring.is_some_and(|ring| self.read_near(sender, ring, take))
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

    fn reclaim(&mut self) {
        for peer in &mut self.peers {
            if let Route::Ring(route) = &mut peer.route {
                route.reclaim();
            }
        }
        if let Some(ring) = &mut self.to_courier {
            ring.reclaim();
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
