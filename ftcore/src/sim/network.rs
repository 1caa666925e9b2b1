//! Simulated links. Each keeps its own order, and nothing else is promised.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::control::{Notice, Order};
use crate::durable::Errand;
use crate::ids::{Generation, Process};
use crate::transport::{Packet, Wire};

/// `None` is the supervisor.
pub(super) type End = Option<Process>;

pub(super) enum Message {
    Packet(Packet),
    Order(Order),
    Notice(Generation, Notice),
    /// The process's connection has closed.
    Closed,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub packets: VecDeque<Packet>,
    pub orders: VecDeque<Order>,
    /// Packets of its own that are on their way.
    sending: usize,
}

#[derive(Default)]
pub(super) struct Network {
    links: BTreeMap<(End, End), VecDeque<Message>>,
    /// The links that have something on them.
    pub busy: Vec<(End, End)>,
    pub inboxes: Vec<Inbox>,
    pub now: Duration,
    /// The bytes that each process's control connection would have carried.
    #[cfg(test)]
    pub control_bytes: BTreeMap<Process, usize>,
}

impl Network {
    pub fn reset(&mut self, processes: usize) {
        let inboxes = (0..processes).map(|_| Inbox::default()).collect();
        *self = Self { inboxes, now: self.now, ..Self::default() };
    }

    pub fn push(&mut self, from: End, to: End, message: Message) {
        if let (Some(from), Some(_)) = (from, to) {
            self.inboxes[from.index()].sending += 1;
        }
        #[cfg(test)]
        if let Some((process, Ok(line))) = from.or(to).zip(match &message {
            Message::Order(order) => Some(serde_json::to_vec(order)),
            Message::Notice(_, notice) => Some(serde_json::to_vec(notice)),
            _ => None,
        }) {
            *self.control_bytes.entry(process).or_default() += line.len();
        }
        let link = self.links.entry((from, to)).or_default();
        if link.is_empty() {
            self.busy.push((from, to));
        }
        link.push_back(message);
    }

    /// Takes the oldest message off `busy[index]`.
    pub fn pop(&mut self, index: usize) -> Option<Message> {
        let ends = self.busy[index];
        let link = self.links.get_mut(&ends)?;
        let message = link.pop_front();
        if link.is_empty() {
            self.busy.swap_remove(index);
        }
        if let (Some(from), Some(_)) = ends {
            self.inboxes[from.index()].sending -= 1;
        }
        message
    }

    /// A process has died. Some of its last packets never arrive, but its notices do.
    pub fn cut(&mut self, dead: Process, random: &mut fastrand::Rng) {
        for (_, link) in self
            .links
            .range_mut((Some(dead), Some(Process(0)))..=(Some(dead), Some(Process(u32::MAX))))
        {
            link.truncate(random.usize(..=link.len()));
        }
        self.busy.retain(|ends| !self.links[ends].is_empty());
        self.push(Some(dead), None, Message::Closed);
    }
}

#[derive(Clone, Default)]
pub(super) struct SharedNetwork(Arc<Mutex<Network>>);

impl SharedNetwork {
    pub fn lock(&self) -> MutexGuard<'_, Network> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct SimWire {
    pub network: SharedNetwork,
    pub own: Process,
}

impl Wire for SimWire {
    fn send(&mut self, to: Process, packet: Packet) {
        self.network.lock().push(Some(self.own), Some(to), Message::Packet(packet));
    }

    fn receive(&mut self) -> Option<Packet> {
        self.network.lock().inboxes[self.own.index()].packets.pop_front()
    }

    /// A dead process's packets still arrive, so that the protocol has to drop them itself.
    fn forget(&mut self, _: Process) {}

    fn backlog(&self) -> usize {
        self.network.lock().inboxes[self.own.index()].sending
    }

    /// The simulator refuses a checkpoint directory.
    fn archive(&mut self, _: Errand) {}

    fn notify(&mut self, generation: Generation, notice: Notice) {
        self.network.lock().push(Some(self.own), None, Message::Notice(generation, notice));
    }

    fn order(&mut self) -> Option<Order> {
        self.network.lock().inboxes[self.own.index()].orders.pop_front()
    }

    fn now(&self) -> Duration {
        self.network.lock().now
    }
}
