//! Simulated links. Each keeps its own order, and nothing else is promised.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ftcore_proto::checkpoint::DiskWrite;
use ftcore_proto::control::{ToRank, ToSupervisor};
use ftcore_proto::ids::{Generation, ProcessId};
use ftcore_proto::memory::Pool;
use ftcore_proto::packet::{Packet, PacketView};

use crate::driver::{Clock, Control, DiskWriter, RankIo, Transport};
use crate::meters::ByteCosts;

/// `None` is the supervisor.
pub(super) type End = Option<ProcessId>;

pub(super) enum SimMessage {
    Packet(Packet),
    ToRank(ToRank),
    ToSupervisor(Generation, ToSupervisor),
    /// On a process's link to itself: a file that it writes in the background.
    DiskWrite(DiskWrite),
    /// The process's connection has closed.
    Closed,
}

#[derive(Default)]
pub(super) struct SimInbox {
    pub packets: VecDeque<Packet>,
    pub messages: VecDeque<ToRank>,
    /// Packets of its own that are on their way.
    sending: usize,
}

#[derive(Default)]
pub(super) struct Network {
    links: BTreeMap<(End, End), VecDeque<SimMessage>>,
    /// The links that have something on them.
    pub busy: Vec<(End, End)>,
    pub inboxes: Vec<SimInbox>,
    pub now: Duration,
    pool: Pool,
    /// The bytes that each process's control connection would have carried.
    #[cfg(test)]
    pub control_bytes: BTreeMap<ProcessId, usize>,
    /// How many packets have been sent, and how many control messages.
    #[cfg(test)]
    pub counts: [usize; 2],
}

impl Network {
    pub fn reset(&mut self, processes: usize) {
        let inboxes = (0..processes).map(|_| SimInbox::default()).collect();
        *self = Self { inboxes, now: self.now, ..Self::default() };
    }

    pub fn push(&mut self, from: End, to: End, message: SimMessage) {
        if let (Some(from), SimMessage::Packet(_)) = (from, &message) {
            self.inboxes[from.index()].sending += 1;
            #[cfg(test)]
            {
                self.counts[0] += 1;
            }
        }
        #[cfg(test)]
        if let Some((process, Ok(line))) = from.or(to).zip(match &message {
            SimMessage::ToRank(message) => Some(serde_json::to_vec(message)),
            SimMessage::ToSupervisor(_, message) => Some(serde_json::to_vec(message)),
            _ => None,
        }) {
            *self.control_bytes.entry(process).or_default() += line.len();
            self.counts[1] += 1;
        }
        let link = self.links.entry((from, to)).or_default();
        if link.is_empty() {
            self.busy.push((from, to));
        }
        link.push_back(message);
    }

    /// Takes the oldest message off `busy[index]`.
    pub fn pop(&mut self, index: usize) -> Option<SimMessage> {
        let ends = self.busy[index];
        let link = self.links.get_mut(&ends)?;
        let message = link.pop_front();
        if link.is_empty() {
            self.busy.swap_remove(index);
        }
        if let (Some(from), Some(SimMessage::Packet(_))) = (ends.0, &message) {
            self.inboxes[from.index()].sending -= 1;
        }
        message
    }

    /// A process has died. Some of its last packets never arrive, but its messages to the supervisor do.
    pub fn cut(&mut self, dead: ProcessId, random: &mut fastrand::Rng) {
        let mut has_emptied = false;
        for (_, link) in self
            .links
            .range_mut((Some(dead), Some(ProcessId(0)))..=(Some(dead), Some(ProcessId(u32::MAX))))
        {
            let left = random.usize(..=link.len());
            has_emptied |= left == 0 && !link.is_empty();
            link.truncate(left);
        }
        if has_emptied {
            self.busy.retain(|ends| !self.links[ends].is_empty());
        }
        self.push(Some(dead), None, SimMessage::Closed);
    }
}

#[derive(Clone, Default)]
pub(super) struct SharedNetwork(Arc<Mutex<Network>>);

impl SharedNetwork {
    pub fn lock(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
pub(super) struct SimIo {
    pub network: SharedNetwork,
    pub own: ProcessId,
}

impl From<SimIo> for RankIo {
    fn from(io: SimIo) -> Self {
        let part = || Box::new(io.clone());
        Self { transport: part(), control: part(), disk: part(), clock: part() }
    }
}

impl Transport for SimIo {
    fn send(&mut self, to: ProcessId, packet: &PacketView) -> usize {
        let network = &mut *self.network.lock();
        let packet = packet.to_packet(&network.pool);
        network.push(Some(self.own), Some(to), SimMessage::Packet(packet));
        network.inboxes[self.own.index()].sending
    }

    fn receive(&mut self, take: &mut dyn FnMut(PacketView)) -> bool {
        let packet = self.network.lock().inboxes[self.own.index()].packets.pop_front();
        packet.map(|packet| take(packet.view())).is_some()
    }

    /// Half of the senders count as near, so that both ways of waiting are tried.
    fn receive_from(&mut self, sender: ProcessId, take: &mut dyn FnMut(PacketView)) -> bool {
        sender.0.is_multiple_of(2) && Transport::receive(self, take)
    }

    /// A dead process's packets still arrive, so that the protocol has to drop them itself.
    fn forget(&mut self, _: ProcessId) {}

    fn backlog(&self) -> usize {
        self.network.lock().inboxes[self.own.index()].sending
    }
}

impl Control for SimIo {
    fn send(&self, generation: Generation, message: ToSupervisor) {
        self.network.lock().push(
            Some(self.own),
            None,
            SimMessage::ToSupervisor(generation, message),
        );
    }

    fn receive(&self) -> Option<ToRank> {
        self.network.lock().inboxes[self.own.index()].messages.pop_front()
    }
}

impl DiskWriter for SimIo {
    fn start(&self, write: DiskWrite) {
        self.network.lock().push(Some(self.own), Some(self.own), SimMessage::DiskWrite(write));
    }
}

impl Clock for SimIo {
    fn now(&self) -> Duration {
        self.network.lock().now
    }

    /// A simulated process computes in no time.
    fn cpu(&self) -> Duration {
        Duration::ZERO
    }

    /// Dear enough for a small job to reach a `max_overhead`.
    fn byte_costs(&self) -> ByteCosts {
        ByteCosts { fresh: Duration::ZERO, handled: Duration::from_micros(2 << 20) }
    }
}
