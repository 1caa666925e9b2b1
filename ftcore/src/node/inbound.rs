//! Sorts what arrives.

use super::Node;
use crate::checkpoint::Keeper;
use crate::control::{Due, Order};
use crate::transport::{Kind, Packet};

impl Node {
    pub fn receive(&mut self, packet: Packet) {
        let header = *packet.header();
        if header.generation > self.out.generation || !self.premature.is_empty() {
            return self.premature.push(packet);
        }
        if header.generation < self.roster.birth_of(header.from) {
            return;
        }
        let is_current = header.generation == self.out.generation;
        match header.kind {
            kind if kind.is_numbered() => self.receive_numbered(packet),
            Kind::DETERMINANTS => self.logs.hold(&packet, &mut self.out),
            Kind::RECEIPT if self.is_for_this_life(&packet) => {
                self.logs.acknowledge((header.held_step, header.held_index), &mut self.out);
            }
            Kind::DELTA | Kind::SHARE if is_current => {
                let keeper = self.keeper.as_mut();
                if let Some(Err(error)) = keeper.map(|keeper| keeper.receive(packet, &mut self.out))
                {
                    self.fault.get_or_insert(error);
                }
            }
            Kind::TALLIES | Kind::HELD | Kind::TESTIFIED | Kind::RESENT if is_current => {
                self.replay.iter_mut().for_each(|replay| replay.hear(&packet));
            }
            _ => {}
        }
    }

    /// False for a packet that was on its way to this process before the rank last went back.
    fn is_for_this_life(&self, packet: &Packet) -> bool {
        let header = packet.header();
        header.generation >= self.roster.birth_of(self.rank())
            || self.replay.as_ref().is_some_and(|replay| replay.has_heard(header.from))
    }

    fn receive_numbered(&mut self, packet: Packet) {
        if !self.is_for_this_life(&packet) {
            return;
        }
        if !self.logs.receive(&packet, self.step(), &mut self.out) {
            let from = packet.header().from;
            return self.give_up(format!("a message from rank {from} is missing or repeated"));
        }
        let flushes = packet.header().kind == Kind::BATCH && packet.header().last != 0;
        self.deliver(packet);
        if flushes {
            self.serve();
        }
    }

    pub fn order(&mut self, order: Order) {
        match order {
            Order::Decree(decree) => {
                self.obey(*decree);
                std::mem::take(&mut self.premature)
                    .into_iter()
                    .for_each(|early| self.receive(early));
            }
            Order::Witnesses(witnesses) => {
                if let Some(replay) = &mut self.replay {
                    replay.expect(witnesses);
                }
            }
            Order::CheckpointDue(Due { all, own, halt }) => {
                self.due = Due {
                    all: all || self.due.all,
                    own: own || self.due.own,
                    halt: halt || self.due.halt,
                };
            }
            Order::Commit { round, ranks } => self.commit(round, ranks.as_deref()),
            Order::RecreateStore => {
                if let Some(Err(error)) = self.keeper.as_mut().map(Keeper::recreate_store) {
                    self.fault.get_or_insert(error);
                }
            }
            Order::End => self.ended = true,
            // The process's driver acts on these.
            Order::Die(_)
            | Order::Dismiss(_)
            | Order::Archive { .. }
            | Order::Load { .. }
            | Order::Expel
            | Order::Errand(_) => {}
        }
    }
}
