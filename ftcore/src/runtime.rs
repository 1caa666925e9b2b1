//! Joins a node to its wire, and lets the program wait on both.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Result;
use crate::control::{Notice, Order};
use crate::durable::{Errand, read_rank_file};
use crate::ids::Rank;
use crate::node::Node;
use crate::transport::{Draft, Wire};

/// Blocks of checkpoints are packed only while fewer packets than this wait to leave, so that they
/// stay in the cache and do not delay the program's own.
const BACKGROUND_BACKLOG: usize = 4;
/// Packets taken in one go, so that a flood cannot keep the caller for ever.
const BURST: usize = 16;

pub(crate) struct Engine {
    pub node: Node,
    pub wire: Box<dyn Wire>,
}

impl Engine {
    pub fn new(node: Node, mut wire: Box<dyn Wire>) -> Self {
        node.roster.dead.iter().for_each(|&dead| wire.forget(dead));
        Self { node, wire }
    }

    /// Hands the node's output to the wire. Notices go first: the supervisor must know of a
    /// determinant before any rank can depend on it.
    pub fn flush(&mut self) {
        let Node { out, roster, .. } = &mut self.node;
        for (generation, notice) in out.notices.drain(..) {
            self.wire.notify(generation, notice);
        }
        for (to, packet) in out.packets.drain(..) {
            self.wire.send(roster.process_of(to), packet);
        }
    }

    /// Does whatever can be done without the program. False if that was nothing.
    pub fn pump(&mut self) -> bool {
        let mut moved = false;
        // Output leaves before each order, since a decree changes where ranks are.
        self.flush();
        while let Some(order) = self.wire.order() {
            self.obey(order);
            self.flush();
            moved = true;
        }
        for _ in 0..BURST {
            let Some(packet) = self.wire.receive() else { break };
            self.node.receive(packet);
            self.flush();
            moved = true;
        }
        if self.wire.backlog() < BACKGROUND_BACKLOG && self.node.work_in_background() {
            self.flush();
            moved = true;
        }
        moved
    }

    fn obey(&mut self, order: Order) {
        let Node { plan, keeper, out, .. } = &mut self.node;
        let (disk, rank) =
            (plan.options.checkpoint_dir.as_ref().zip(keeper.as_mut()), out.rank.index());
        match (order, disk) {
            (Order::Archive { number, base }, Some((directory, keeper))) => {
                let source = keeper.pin(number, base.as_ref().map(|(base, _)| *base));
                let directory = directory.clone();
                self.wire.archive(Errand { directory, number, rank, base, source });
            }
            (Order::Load { number, file }, Some((directory, keeper))) => {
                let loaded = keeper.load(number, &file.label, |take| {
                    read_rank_file(directory, number, rank, &file, take)
                });
                out.notify(match loaded {
                    Ok(damage) => Notice::Loaded { damage },
                    Err(error) => {
                        Notice::Failed { status: error.status(), message: error.to_string() }
                    }
                });
            }
            (order, _) => {
                if let Order::Decree(decree) = &order {
                    decree.roster.dead.iter().for_each(|&dead| self.wire.forget(dead));
                }
                self.node.order(order);
            }
        }
    }

    pub fn notify(&mut self, notice: Notice) {
        self.node.out.notify(notice);
        self.flush();
    }
}

/// The engine, shared between the program and whatever serves while the program computes.
pub(crate) type Shared = Arc<Mutex<Engine>>;

/// What the program is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// Other ranks, in the call with this name.
    Peers(&'static str),
    /// The supervisor, or a recovery.
    Supervisor,
}

/// How a process passes the time.
pub(crate) trait Scheduler {
    /// Nothing has happened for `polls` looks in a row.
    fn idle(&self, engine: &mut Engine, awaited: Awaited, polls: u32);
    /// The program is about to compute.
    fn leave(&self, has_background_work: bool);
    /// A fresh random number.
    fn random(&self) -> u64;
}

pub(crate) struct Runtime {
    pub engine: Shared,
    pub scheduler: Box<dyn Scheduler>,
}

impl Runtime {
    pub fn lock(&self) -> MutexGuard<'_, Engine> {
        // A panic ends the job, but its guards still have to be dropped.
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves until `ready` gives a value. Every such wait ends: with that, with a recovery, or
    /// with the supervisor ending a job that has stalled.
    pub fn serve_until<T>(
        &self,
        awaited: Awaited,
        mut ready: impl FnMut(&mut Node) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut engine = self.lock();
        let mut polls = 0;
        let outcome = loop {
            match engine.node.fault().and_then(|()| ready(&mut engine.node)).transpose() {
                Some(outcome) => break outcome,
                None if engine.pump() => polls = 0,
                None => {
                    if awaited != Awaited::Supervisor && engine.node.check().is_ok() {
                        engine.node.blocked();
                    }
                    if engine.node.out.notices.is_empty() && engine.node.fault().is_ok() {
                        self.scheduler.idle(&mut engine, awaited, polls);
                    }
                    polls = polls.saturating_add(1);
                }
            }
        };
        self.leave(engine);
        outcome
    }

    /// Gives the engine back, as the program goes on to compute.
    pub fn leave(&self, mut engine: MutexGuard<Engine>) {
        engine.flush();
        let has_background_work = engine.node.has_blocks_to_send();
        drop(engine);
        self.scheduler.leave(has_background_work);
    }

    /// The same inside a step, which a recovery interrupts.
    pub fn wait<T>(
        &self,
        awaited: Awaited,
        mut ready: impl FnMut(&mut Node) -> Result<Option<T>>,
    ) -> Result<T> {
        self.serve_until(awaited, |node| {
            node.check()?;
            node.serve();
            match ready(node)? {
                None => node.check().map(|()| None),
                value => Ok(value),
            }
        })
    }

    /// Does something to the node at once.
    pub fn call<T>(&self, call: impl FnOnce(&mut Node) -> T) -> Result<T> {
        let mut call = Some(call);
        self.wait(Awaited::Supervisor, |node| Ok(call.take().map(|call| call(node))))
    }

    /// Sends a full batch, and takes what has arrived so that peers' batches keep flowing.
    pub fn send_and_poll(&self, to: Rank, batch: Draft) -> Result<()> {
        let mut engine = self.lock();
        engine.node.send(to, batch);
        engine.pump();
        let outcome = engine.node.check();
        self.leave(engine);
        outcome
    }

    pub fn notify(&self, notice: Notice) {
        self.lock().notify(notice);
    }
}
