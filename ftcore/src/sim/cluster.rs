//! The schedule: at each move, one message arrives or one process runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ftcore_os::disk::{CheckpointDir, write_rank_file};
use ftcore_proto::checkpoint::DiskWrite;
use ftcore_proto::control::{ToRank, ToSupervisor, ViewChange};
use ftcore_proto::coordinator::{Command, Coordinator};
use ftcore_proto::error::{Error, Result, Status};
use ftcore_proto::event::Event;
use ftcore_proto::ids::{Generation, ProcessId, StoreId};
use ftcore_proto::memory::Pool;
use ftcore_proto::plan::Plan;
use ftcore_proto::rank::RankState;
use ftcore_proto::report::Report;

use super::host::SimHosts;
use super::network::{End, SharedNetwork, SimIo, SimMessage};
use super::process::{Pause, Preemptor, SimProcess, SimProgram};
use super::stores::Stores;
use crate::driver::Driver;
use crate::lifecycle;
use crate::runtime::Awaited;

/// The time that a move takes.
const MOVE: Duration = Duration::from_micros(20);
/// In moves. Until then, origins may go on with a dead target.
const POISON_PERIOD: u64 = 32;
/// A run that takes more moves than this is taken to spin for ever.
const MOST_MOVES: u64 = 200_000_000;

#[derive(Default)]
struct ProcessSlot<'p> {
    running: Option<SimProcess<'p>>,
    store: Option<StoreId>,
    is_dead: bool,
    is_runnable: bool,
    /// Whether its last message was a commit.
    trims: bool,
}

/// What befalls a run, besides the kills of its options.
#[derive(Clone, Default)]
pub(super) struct RandomFaults {
    /// Whether laggards may be frozen, which gives random kills stranger states to strike in.
    pub freezes: bool,
    /// The moves at which to kill, the last first.
    pub kills: Vec<u64>,
    /// The move at which the whole job is ended, or asked to stop.
    pub stop: Option<u64>,
}

pub(super) struct SimulatedOutcome {
    pub report: Report,
    pub marks: BTreeSet<String>,
    pub moves: u64,
}

pub(super) struct Cluster<'p> {
    plan: Arc<Plan>,
    program: SimProgram<'p>,
    coordinator: Coordinator,
    pub network: SharedNetwork,
    stores: Stores,
    hosts: SimHosts,
    /// Whether the processes of a job with no named hosts share memory only in two halves.
    is_split: bool,
    pool: Pool,
    slots: Vec<ProcessSlot<'p>>,
    runnable: Vec<ProcessId>,
    random: fastrand::Rng,
    /// A process whose messages and turns are rare for a while.
    laggard: End,
    /// Whether it takes no turn at all, even if all others have to wait for it.
    is_frozen: bool,
    faults: RandomFaults,
    checkpoint_dir: Option<CheckpointDir>,
    moves: u64,
    marks: BTreeSet<String>,
    output: Vec<String>,
}

impl<'p> Cluster<'p> {
    pub fn new(
        plan: Arc<Plan>,
        seed: u64,
        faults: RandomFaults,
        program: SimProgram<'p>,
    ) -> Result<Self> {
        let mut coordinator = Coordinator::new(plan.clone(), Duration::ZERO);
        let open = |path| CheckpointDir::open(path, &plan, String::new());
        let mut checkpoint_dir = plan.settings.checkpoint_dir.as_deref().map(open).transpose()?;
        if let Some(directory) = &mut checkpoint_dir {
            if directory.restart_source(&plan).is_some() {
                return Err(Error::input("the simulator cannot resume on another number of ranks"));
            }
            directory.attach(&mut coordinator);
        }
        Ok(Self {
            coordinator,
            checkpoint_dir,
            plan,
            program,
            network: SharedNetwork::default(),
            stores: Stores::default(),
            hosts: SimHosts::default(),
            is_split: seed % 4 == 3,
            pool: Pool::default(),
            slots: Vec::new(),
            runnable: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            laggard: None,
            is_frozen: false,
            faults,
            moves: 0,
            marks: BTreeSet::new(),
            output: Vec::new(),
        })
    }

    pub fn run(mut self) -> SimulatedOutcome {
        if let Some(report) =
            self.checkpoint_dir.as_mut().and_then(|directory| directory.finished.take())
        {
            return SimulatedOutcome { report, marks: self.marks, moves: 0 };
        }
        self.carry_out();
        while !self.coordinator.is_over() {
            self.moves += 1;
            let now = self.network.lock().now + MOVE;
            self.set_clock(now);
            if self.faults.kills.pop_if(|moment| *moment <= self.moves).is_some() {
                self.kill_at_random();
            }
            if self.faults.stop.take_if(|moment| *moment <= self.moves).is_some() {
                self.stop();
            }
            if self.moves.is_multiple_of(POISON_PERIOD) {
                self.poison_the_dead();
            }
            if self.moves > MOST_MOVES {
                self.coordinator.handle_error(&Error::lost("the simulated job never ends"));
            } else if !self.coordinator.is_over() && !self.make_move() {
                self.stand_still();
            }
            self.carry_out();
        }
        self.slots.clear();
        let mut report = self.coordinator.report();
        (report.transport, report.output) = ("simulator".into(), self.output);
        let finished = self.checkpoint_dir.filter(|_| report.status == Status::Done);
        if let Some(Err(error)) = finished.map(|directory| directory.finish(&report)) {
            report.warnings.push(format!("the job's end could not be recorded on disk: {error}"));
        }
        SimulatedOutcome { report, marks: self.marks, moves: self.moves }
    }

    /// A flush that has the guard when its target dies is finished, as it would be on a real host.
    fn poison_the_dead(&mut self) {
        let pause =
            |process: &ProcessId| self.slots[process.index()].running.as_ref().map(|r| r.pause);
        let is_flushing =
            self.runnable.iter().any(|process| pause(process) == Some(Pause::Flushing));
        if !is_flushing && self.hosts.poison_the_dead() {
            self.marks.insert("poisoned memory".into());
        }
    }

    fn stop(&mut self) {
        if self.random.bool() {
            self.coordinator.handle_stop("stopped at the end of the simulated allocation".into());
        } else {
            self.coordinator.handle_error(&Error::lost("the simulated machine has lost power"));
        }
    }

    fn write_to_disk(&mut self, process: ProcessId, write: &DiskWrite) {
        let directory = self.plan.settings.checkpoint_dir.clone().unwrap_or_default();
        let file = write_rank_file(&directory, write).map_err(|error| error.to_string());
        // A process can die between its last write and saying so.
        if !self.slots[process.index()].is_dead {
            let written = ToSupervisor::Written { number: write.number, file };
            self.network.lock().push(
                Some(process),
                None,
                SimMessage::ToSupervisor(Generation::default(), written),
            );
        }
    }

    fn set_clock(&mut self, now: Duration) {
        self.network.lock().now = now;
        self.coordinator.handle_time(now);
        self.carry_out();
    }

    /// Nothing can move: time passes until a decision is due, or else the job has stalled.
    fn stand_still(&mut self) {
        let now = self.network.lock().now;
        let is_timed = self.coordinator.is_deciding() || self.coordinator.is_gathering();
        match self.coordinator.poll_timeout().filter(|_| is_timed) {
            Some(deadline) => self.set_clock(deadline.max(now)),
            None => {
                self.marks.insert("stall".into());
                let waits =
                    (0..).map(ProcessId).zip(&self.slots).filter_map(|(process, slot)| match slot
                        .running
                        .as_ref()?
                        .pause
                    {
                        Pause::Waiting(Awaited::Peers(call)) => Some((process, call.to_owned())),
                        _ => None,
                    });
                self.coordinator.handle_stall(waits.collect(), true);
            }
        }
    }

    fn make_move(&mut self) -> bool {
        if self.random.u8(..) == 0 {
            let processes = self.slots.len() as u32;
            self.laggard =
                Some(ProcessId(self.random.u32(..=processes))).filter(|p| p.0 < processes);
            self.is_frozen = self.faults.freezes && self.random.u8(..3) == 0;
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
        let slot = &mut self.slots[process.index()];
        let Some(running) = &mut slot.running else { return };
        if running.pause == Pause::Computing && self.random.u8(..3) == 0 {
            return running.make_progress();
        }
        if !running.resume() {
            let farewell = ToSupervisor::Leaving { peak_memory: 0 };
            self.network.lock().push(
                Some(process),
                None,
                SimMessage::ToSupervisor(Generation::default(), farewell),
            );
            self.kill(process);
        } else if !running.pause.is_runnable() {
            slot.is_runnable = false;
            self.runnable.swap_remove(index);
        }
    }

    fn wake(&mut self, process: ProcessId) {
        let slot = &mut self.slots[process.index()];
        if slot.running.is_some() && !std::mem::replace(&mut slot.is_runnable, true) {
            self.runnable.push(process);
        }
    }

    fn deliver(&mut self, (from, to): (End, End), message: SimMessage) {
        match (from, to, message) {
            (Some(from), None, SimMessage::ToSupervisor(generation, message)) => {
                self.coordinator.handle_message(from, generation, message)
            }
            (Some(from), None, _) => self.coordinator.handle_lost(from, "died"),
            (Some(from), Some(to), SimMessage::Packet(packet)) => {
                self.network.lock().inboxes[to.index()].packets.push_back(packet);
                self.wake(to);
                self.wake(from);
            }
            (Some(from), _, SimMessage::DiskWrite(write)) => self.write_to_disk(from, &write),
            (_, Some(to), SimMessage::ToRank(message)) if !self.slots[to.index()].is_dead => {
                self.deliver_to_rank(to, message)
            }
            _ => {}
        }
    }

    fn deliver_to_rank(&mut self, process: ProcessId, message: ToRank) {
        let slot = &mut self.slots[process.index()];
        slot.trims = matches!(message, ToRank::Commit { .. });
        match (message, slot.running.is_some()) {
            (ToRank::Die(store), _) => {
                self.kill(process);
                self.stores.destroy(store);
            }
            (ToRank::ViewChange(view), false) => {
                if let Err(error) = self.start_rank(process, *view) {
                    self.coordinator.handle_error(&error);
                }
            }
            (_, false) => self.kill(process),
            (message, true) => {
                self.network.lock().inboxes[process.index()].messages.push_back(message)
            }
        }
        self.wake(process);
    }

    fn start_rank(&mut self, process: ProcessId, view: ViewChange) -> Result<()> {
        let slot = &mut self.slots[process.index()];
        slot.store = Some(view.store);
        self.stores.bring(view.store, self.coordinator.host_of(process));
        let store = lifecycle::open_store(&self.stores, &view)?;
        let unnamed = u64::from(self.is_split && process.0.is_multiple_of(3));
        let host = self.coordinator.host_of(process).map_or(unnamed, |host| host.0 as u64);
        let preemptor = Arc::new(Preemptor::default());
        let pausing = preemptor.clone();
        let state =
            RankState::new(self.plan.clone(), self.pool.clone(), store, view).on_host(|| {
                Some(self.hosts.of(process.0, host, Arc::new(move || pausing.may_pause())))
            });
        let driver =
            Driver::new(state, SimIo { network: self.network.clone(), own: process }.into());
        slot.running = Some(SimProcess::new(driver, preemptor, self.random.u64(..), self.program)?);
        Ok(())
    }

    fn kill(&mut self, process: ProcessId) {
        let slot = &mut self.slots[process.index()];
        if std::mem::replace(&mut slot.is_dead, true) {
            return;
        }
        self.runnable.retain(|&other| other != process);
        // First the cut, so that nothing said while the stack unwinds is heard.
        self.network.lock().cut(process, &mut self.random);
        slot.running = None;
        self.hosts.note_exit(process.0);
    }

    fn kill_at_random(&mut self) {
        let living = (0..).map(ProcessId).zip(&self.slots).filter(|(_, slot)| !slot.is_dead);
        // Spares are less interesting, and so less likely.
        let weighted = living.flat_map(|(process, m)| {
            std::iter::repeat_n(process, if m.running.is_some() { 8 } else { 1 })
        });
        let Some(victim) = self.random.choice(weighted.collect::<Vec<_>>()) else { return };
        let slot = &self.slots[victim.index()];
        let mut places = Vec::new();
        match slot.running.as_ref().map(|running| (running.pause, running.occupation())) {
            None => places.extend(self.coordinator.is_launching().then_some("start-up")),
            Some((pause, occupation)) => {
                places.extend(match pause {
                    Pause::Computing => Some("compute"),
                    Pause::Flushing => Some("direct flush"),
                    Pause::Guarded => None,
                    Pause::Waiting(Awaited::Peers(call)) => Some(call),
                    Pause::Waiting(Awaited::Supervisor) => None,
                });
                places.extend(occupation.replaying.then_some("replay"));
                places.extend(occupation.repairing.then_some("repair"));
                places.extend(occupation.checkpointing.then_some(if slot.trims {
                    "trim"
                } else {
                    "checkpoint"
                }));
            }
        }
        self.marks.extend(places.into_iter().map(|place| format!("kill in {place}")));
        let store = slot.store;
        self.kill(victim);
        store.into_iter().for_each(|store| self.stores.destroy(store));
    }

    fn carry_out(&mut self) {
        while let Some(command) = self.coordinator.poll_command() {
            match command {
                Command::Launch(_) => self.launch(),
                Command::Send(to, message) => {
                    self.network.lock().push(None, Some(to), SimMessage::ToRank(message))
                }
                Command::Kill(process) => self.kill(process),
                Command::Remove(store) => self.stores.destroy(store),
                Command::Announce(Event::Output { text, .. }) => self.output.push(text),
                Command::Announce(_) | Command::Introduce | Command::Files(_) => {}
                Command::Disk(command) => {
                    if let Some(directory) = &mut self.checkpoint_dir {
                        directory.execute(command, &mut self.coordinator);
                    }
                }
            }
        }
    }

    fn launch(&mut self) {
        self.runnable.clear();
        self.slots.clear();
        self.hosts = SimHosts::default();
        self.slots.resize_with(self.plan.processes(), ProcessSlot::default);
        self.network.lock().reset(self.plan.processes());
        let mut hosts = self.coordinator.place_launch(&self.coordinator.hosts_wanted()).to_vec();
        // A launcher need not keep to the order that it was given.
        if !hosts.is_empty() && self.stores.has_any() && self.random.bool() {
            self.random.shuffle(&mut hosts);
            self.marks.insert("shuffled hosts".into());
        }
        for process in (0..self.plan.processes() as u32).map(ProcessId) {
            let host = hosts.get(process.index()).zip(self.plan.layout.as_ref());
            let name = host.map_or("simulator", |(&host, layout)| layout.machine.name(host));
            self.coordinator.handle_hello(process, process.0, name.into());
            if !self.coordinator.is_dying(process) {
                self.network.lock().push(
                    Some(process),
                    None,
                    SimMessage::ToSupervisor(Generation::default(), ToSupervisor::Up),
                );
            }
        }
    }
}
