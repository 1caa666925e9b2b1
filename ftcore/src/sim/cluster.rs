//! The schedule: at each move, one message arrives or one process runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::network::{End, Message, SharedNetwork, SimWire};
use super::process::{Pause, Program, Seated};
use super::shelf::Stores;
use crate::control::{Decree, Notice, Order};
use crate::coordinator::{Command, Coordinator};
use crate::event::Event;
use crate::ids::{Generation, Process, StoreId};
use crate::memory::Pool;
use crate::node::Node;
use crate::plan::Plan;
use crate::report::Report;
use crate::runtime::{Awaited, Engine};
use crate::{Error, Result, lifecycle};

/// The time that a move takes.
const MOVE: Duration = Duration::from_micros(20);
/// A run that takes more moves than this is taken to spin for ever.
const MOST_MOVES: u64 = 200_000_000;

#[derive(Default)]
struct Machine<'p> {
    seated: Option<Seated<'p>>,
    store: Option<StoreId>,
    is_dead: bool,
    is_runnable: bool,
    /// Whether its last order was a commit.
    trims: bool,
}

pub(super) struct Outcome {
    pub report: Report,
    pub marks: BTreeSet<String>,
    pub moves: u64,
}

pub(super) struct Cluster<'p> {
    plan: Arc<Plan>,
    program: Program<'p>,
    coordinator: Coordinator,
    pub network: SharedNetwork,
    stores: Stores,
    pool: Pool,
    machines: Vec<Machine<'p>>,
    runnable: Vec<Process>,
    random: fastrand::Rng,
    /// A process whose messages and turns are rare for a while.
    laggard: End,
    /// Whether it takes no turn at all, even if all others have to wait for it.
    is_frozen: bool,
    /// Whether laggards may be frozen, which gives random kills stranger states to strike in.
    pub freezes: bool,
    /// The moves at which to kill, the last first.
    kills: Vec<u64>,
    moves: u64,
    marks: BTreeSet<String>,
    output: Vec<String>,
}

impl<'p> Cluster<'p> {
    pub fn new(plan: Arc<Plan>, seed: u64, kills: Vec<u64>, program: Program<'p>) -> Self {
        Self {
            coordinator: Coordinator::new(plan.clone(), Duration::ZERO),
            plan,
            program,
            network: SharedNetwork::default(),
            stores: Stores::default(),
            pool: Pool::default(),
            machines: Vec::new(),
            runnable: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            laggard: None,
            is_frozen: false,
            freezes: false,
            kills,
            moves: 0,
            marks: BTreeSet::new(),
            output: Vec::new(),
        }
    }

    pub fn run(mut self) -> Outcome {
        self.carry_out();
        while !self.coordinator.is_over() {
            self.moves += 1;
            let now = self.network.lock().now + MOVE;
            self.set_clock(now);
            if self.kills.pop_if(|moment| *moment <= self.moves).is_some() {
                self.kill_at_random();
            }
            if self.moves > MOST_MOVES {
                self.coordinator.abort(&Error::lost("the simulated job never ends"));
            } else if !self.coordinator.is_over() && !self.make_move() {
                self.stand_still();
            }
            self.carry_out();
        }
        self.machines.clear();
        let report = Report {
            transport: "simulator".into(),
            output: self.output,
            ..self.coordinator.report()
        };
        Outcome { report, marks: self.marks, moves: self.moves }
    }

    fn set_clock(&mut self, now: Duration) {
        self.network.lock().now = now;
        self.coordinator.advance(now);
        self.carry_out();
    }

    /// Nothing can move: time passes until a decision is due, or else the job has stalled.
    fn stand_still(&mut self) {
        let now = self.network.lock().now;
        match self.coordinator.deadline().filter(|_| self.coordinator.is_deciding()) {
            Some(deadline) => self.set_clock(deadline.max(now)),
            None => {
                self.marks.insert("stall".into());
                let waits =
                    (0..).map(Process).zip(&self.machines).filter_map(|(process, machine)| {
                        match machine.seated.as_ref()?.pause {
                            Pause::Waiting(Awaited::Peers(call)) => {
                                Some((process, call.to_owned()))
                            }
                            _ => None,
                        }
                    });
                self.coordinator.stalled(waits.collect(), true);
            }
        }
    }

    fn make_move(&mut self) -> bool {
        if self.random.u8(..) == 0 {
            let processes = self.machines.len() as u32;
            self.laggard = Some(Process(self.random.u32(..=processes))).filter(|p| p.0 < processes);
            self.is_frozen = self.freezes && self.random.u8(..3) == 0;
        }
        let mut network = self.network.lock();
        let (links, choices) = (network.busy.len(), network.busy.len() + self.runnable.len());
        if choices == 0 {
            return false;
        }
        let mut choice = self.random.usize(..choices);
        if self.is_frozen && choice >= links && Some(self.runnable[choice - links]) == self.laggard
        {
            return true;
        }
        for _ in 0..if self.is_frozen { 0 } else { 3 } {
            let actor = network
                .busy
                .get(choice)
                .map_or_else(|| Some(self.runnable[choice - links]), |ends| ends.0);
            if actor == self.laggard {
                choice = self.random.usize(..choices);
            }
        }
        if choice >= links {
            drop(network);
            self.take_turn(choice - links);
        } else {
            let (ends, message) = (network.busy[choice], network.pop(choice));
            drop(network);
            message.into_iter().for_each(|message| self.deliver(ends, message));
        }
        true
    }

    fn take_turn(&mut self, index: usize) {
        let process = self.runnable[index];
        let machine = &mut self.machines[process.index()];
        let Some(seated) = &mut machine.seated else { return };
        if seated.pause == Pause::Computing && self.random.u8(..3) == 0 {
            return seated.help();
        }
        if !seated.resume() {
            let farewell = Notice::Leaving { cpu: Duration::ZERO, peak_memory: 0 };
            self.network.lock().push(
                Some(process),
                None,
                Message::Notice(Generation::default(), farewell),
            );
            self.kill(process);
        } else if seated.pause != Pause::Computing {
            machine.is_runnable = false;
            self.runnable.swap_remove(index);
        }
    }

    fn wake(&mut self, process: Process) {
        let machine = &mut self.machines[process.index()];
        if machine.seated.is_some() && !std::mem::replace(&mut machine.is_runnable, true) {
            self.runnable.push(process);
        }
    }

    fn deliver(&mut self, (from, to): (End, End), message: Message) {
        match (from, to, message) {
            (Some(from), None, Message::Notice(generation, notice)) => {
                self.coordinator.notice(from, generation, notice)
            }
            (Some(from), None, _) => self.coordinator.lost(from, "died"),
            (Some(from), Some(to), Message::Packet(packet)) => {
                self.network.lock().inboxes[to.index()].packets.push_back(packet);
                self.wake(to);
                self.wake(from);
            }
            (_, Some(to), Message::Order(order)) if !self.machines[to.index()].is_dead => {
                self.obey(to, order)
            }
            _ => {}
        }
    }

    fn obey(&mut self, process: Process, order: Order) {
        let machine = &mut self.machines[process.index()];
        machine.trims = matches!(order, Order::Commit { .. });
        match (order, machine.seated.is_some()) {
            (Order::Die(store), _) => {
                self.kill(process);
                self.stores.destroy(store);
            }
            (Order::Decree(decree), false) => {
                if let Err(error) = self.seat(process, *decree) {
                    self.coordinator.abort(&error);
                }
            }
            (_, false) => self.kill(process),
            (order, true) => self.network.lock().inboxes[process.index()].orders.push_back(order),
        }
        self.wake(process);
    }

    fn seat(&mut self, process: Process, decree: Decree) -> Result<()> {
        let machine = &mut self.machines[process.index()];
        machine.store = Some(decree.store);
        self.stores.bring(decree.store, self.coordinator.host_of(process));
        let store = lifecycle::open_store(&self.stores, &decree)?;
        let node = Node::new(self.plan.clone(), self.pool.clone(), store, decree);
        let engine =
            Engine::new(node, Box::new(SimWire { network: self.network.clone(), own: process }));
        machine.seated = Some(Seated::new(engine, self.random.u64(..), self.program)?);
        Ok(())
    }

    fn kill(&mut self, process: Process) {
        let machine = &mut self.machines[process.index()];
        if std::mem::replace(&mut machine.is_dead, true) {
            return;
        }
        self.runnable.retain(|&other| other != process);
        // First the cut, so that nothing said while the stack unwinds is heard.
        self.network.lock().cut(process, &mut self.random);
        machine.seated = None;
    }

    fn kill_at_random(&mut self) {
        let living = (0..).map(Process).zip(&self.machines).filter(|(_, machine)| !machine.is_dead);
        // Spares are less interesting, and so less likely.
        let weighted = living.flat_map(|(process, m)| {
            std::iter::repeat_n(process, if m.seated.is_some() { 8 } else { 1 })
        });
        let Some(victim) = self.random.choice(weighted.collect::<Vec<_>>()) else { return };
        let machine = &self.machines[victim.index()];
        let mut places = Vec::new();
        match machine.seated.as_ref().map(|seated| (seated.pause, seated.doing())) {
            None => places.extend(self.coordinator.is_launching().then_some("start-up")),
            Some((pause, doing)) => {
                places.extend(match pause {
                    Pause::Computing => Some("compute"),
                    Pause::Waiting(Awaited::Peers(call)) => Some(call),
                    Pause::Waiting(Awaited::Supervisor) => None,
                });
                places.extend(doing.replaying.then_some("replay"));
                places.extend(doing.repairing.then_some("repair"));
                places.extend(doing.checkpointing.then_some(if machine.trims {
                    "trim"
                } else {
                    "checkpoint"
                }));
            }
        }
        self.marks.extend(places.into_iter().map(|place| format!("kill in {place}")));
        let store = machine.store;
        self.kill(victim);
        store.into_iter().for_each(|store| self.stores.destroy(store));
    }

    fn carry_out(&mut self) {
        while !self.coordinator.commands.is_empty() {
            for command in std::mem::take(&mut self.coordinator.commands) {
                match command {
                    Command::Launch(_) => self.launch(),
                    Command::Send(to, order) => {
                        self.network.lock().push(None, Some(to), Message::Order(order))
                    }
                    Command::Kill(process) => self.kill(process),
                    Command::Remove(store) => self.stores.destroy(store),
                    Command::Announce(Event::Output { text }) => self.output.push(text),
                    Command::Announce(_)
                    | Command::PrepareWrite(_)
                    | Command::Confirm(_)
                    | Command::Publish(_)
                    | Command::DiscardPartial => {}
                }
            }
        }
    }

    fn launch(&mut self) {
        self.runnable.clear();
        self.machines.clear();
        self.machines.resize_with(self.plan.processes(), Machine::default);
        self.network.lock().reset(self.plan.processes());
        let mut hosts = self.coordinator.place_launch(&self.coordinator.hosts_wanted()).to_vec();
        // A launcher need not keep to the order that it was given.
        if !hosts.is_empty() && self.stores.has_any() && self.random.bool() {
            self.random.shuffle(&mut hosts);
            self.marks.insert("shuffled hosts".into());
        }
        for process in (0..self.plan.processes() as u32).map(Process) {
            let host = hosts.get(process.index()).zip(self.plan.layout.as_ref());
            let name = host.map_or("simulator", |(&host, layout)| layout.machine.name(host));
            self.coordinator.hello(process, process.0, name.into());
            if !self.coordinator.is_dying(process) {
                self.network.lock().push(
                    Some(process),
                    None,
                    Message::Notice(Generation::default(), Notice::Up),
                );
            }
        }
    }
}
