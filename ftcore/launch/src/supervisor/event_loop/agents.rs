//! Has the agents start and stop their commands, and stands in for processes that have not joined.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::time::Duration;

use ftcore_agent::invocation::RankPlacement;
use ftcore_agent::wire::{AgentReport, CommandStart, ImageUse, Introduction, Order};
use ftcore_os::connection::Hello;
use ftcore_os::locked;
use ftcore_proto::control::{Refusal, ToRank, ToSupervisor};
use ftcore_proto::ids::{Generation, ProcessId, Rank};
use ftcore_proto::plan::Joining;

use super::EventLoop;
use crate::detector::Sign;
use crate::mpirun::exits::{KILLED, Verdict};
use crate::supervisor::agents::{AgentPhase, AgentRecord};
use crate::supervisor::launch::is_local;

/// A command that runs again may take this many times as long to join as any has, and as many times
/// the patience. It may be waiting for something that only the first run was given.
const REPETITION: u32 = 4;
const MISSED_BEATS: u32 = 3;

/// Where the ranks of a launch are.
#[derive(Default)]
pub(super) struct Seating {
    /// By rank, with the host.
    places: Vec<(RankPlacement, String)>,
    /// The longest that a command of the job has taken to join.
    slowest: Duration,
    /// Processes that have been declared dead, whose agents have yet to be asked.
    pub dead: Vec<ProcessId>,
}

impl Seating {
    fn new(hosts: Vec<String>, slowest: Duration) -> Self {
        let mut counts = BTreeMap::<&str, usize>::new();
        let mut next = |host| {
            let count = counts.entry(host).or_default();
            std::mem::replace(count, *count + 1)
        };
        let local = Vec::from_iter(hosts.iter().map(|host| next(host)));
        let place = |(rank, host): (usize, &String)| {
            let (ranks, local_rank, local_ranks) = (hosts.len(), local[rank], counts[&**host]);
            (RankPlacement { rank, ranks, local_rank, local_ranks }, host.clone())
        };
        Self { places: hosts.iter().enumerate().map(place).collect(), slowest, dead: Vec::new() }
    }

    /// A rank that moves to another host comes after those that are there. `None` for a holder.
    fn seat(&mut self, rank: Rank, host: &str) -> Option<RankPlacement> {
        let others = self.places.iter().filter(|(_, other)| other == host);
        let free = others.map(|(place, _)| place.local_rank + 1).max().unwrap_or(0);
        let (place, old) = self.places.get_mut(rank.index())?;
        if old != host {
            (place.local_rank, place.local_ranks, *old) = (free, free + 1, host.into());
        }
        Some(*place)
    }
}

impl EventLoop<'_> {
    pub(super) fn admit_agent(&mut self, hello: &Hello, stream: TcpStream) {
        let Some(launch) = self.launch.as_mut().filter(|_| self.files.agents.awaits(hello.process))
        else {
            return;
        };
        launch.note_agent();
        let introduction = Introduction {
            workspace: self.workspace.path().into(),
            launch: launch.number,
            agents: self.plan.processes(),
            joining: self.plan.joining,
            has_couriers: self.plan.has_couriers && self.plan.joining == Joining::ByAgents,
            spans_hosts: self.plan.spans_hosts,
            is_crowded: self.plan.crowded,
            patience: self.plan.settings.patience,
        };
        let is_local = is_local(hello, &stream);
        let (log, inputs) = (self.files.log(), self.sender.clone());
        match AgentRecord::start((hello, stream, is_local), introduction, log, inputs) {
            Ok(agent) => self.files.agents.insert(agent),
            Err(error) => {
                self.coordinator.handle_broken_launch(&format!("an agent cannot be heard: {error}"))
            }
        }
    }

    pub(super) fn take_report(&mut self, process: ProcessId, report: AgentReport) {
        match report {
            AgentReport::Hello { volumes, unwatched } => {
                // The files may be put back now, so no old process may live.
                self.teardown = None;
                let are_ready = self.files.agents.note_ready(process, volumes);
                let outcome =
                    unwatched.map_or(Ok(()), |it| self.files.handle_unwatched(process, &it));
                match outcome
                    .and_then(|()| are_ready.then(|| self.files.handle_hosts()).transpose())
                {
                    Ok(Some(())) => self.start_commands(),
                    outcome => self.heed(outcome.map(drop)),
                }
            }
            AgentReport::Beat => {
                let Some(agent) = self.files.agents.behind(process) else { return };
                agent.missed_beats = 0;
                if agent.phase != AgentPhase::Joined {
                    let process = agent.process.index();
                    self.show(Sign::Heard(process));
                }
            }
            AgentReport::Bypassed => self.coordinator.handle_bypass(),
            _ if !self.coordinator.is_alive(process) => {}
            AgentReport::Started(pid) if self.plan.joining == Joining::Unseen => {
                self.stand_in(process, pid)
            }
            AgentReport::WantsViews(rank) => self.files.send_views(process, rank),
            AgentReport::Departed(why) => self.heed(Err(Refusal::StartOver(why))),
            _ => {}
        }
    }

    /// Takes a process's heartbeat. With its agent frozen, it is as good as frozen itself.
    pub(super) fn hear(&mut self, process: ProcessId) {
        let missed = self.files.agents.of(process).map(|agent| {
            agent.missed_beats += 1;
            agent.missed_beats
        });
        if missed.is_none_or(|missed| missed <= MISSED_BEATS) {
            self.show(Sign::Heard(process.index()));
        }
    }

    /// Counts a process as up that is not going to say so.
    fn stand_in(&mut self, process: ProcessId, pid: u32) {
        let host = self.files.agents.get(process).map(|agent| agent.host.clone());
        self.coordinator.handle_hello(process, pid, host.unwrap_or_default());
        self.coordinator.handle_message(process, Generation::default(), ToSupervisor::Up);
    }

    /// From now on the agent's heartbeats are the process's, until that joins.
    fn show_agent(&mut self, process: ProcessId) {
        if let Some((host, pid)) =
            self.files.agents.get(process).map(|it| (it.host.clone(), it.pid))
        {
            self.show(Sign::Joined { process: process.index(), host: &host, pid });
        }
    }

    fn start_commands(&mut self) {
        self.heed(Ok(()));
        let agents = Vec::from_iter(self.files.agents.iter().map(|it| (it.process, it.pid)));
        let hosts = self.files.agents.iter().take(self.plan.app_ranks()).map(|it| it.host.clone());
        self.seating = Seating::new(hosts.collect(), self.seating.slowest);
        for (process, pid) in agents {
            self.show_agent(process);
            match self.coordinator.rank_of(process) {
                None if self.plan.joining == Joining::ByAgents => self.stand_in(process, pid),
                Some(rank) if !self.plan.is_app_rank(rank) => {}
                rank => self.start_command(process, rank.unwrap_or(Rank(process.0)), false),
            }
        }
    }

    /// Their plan has to say what kind of program it is, so they wait for its first process.
    pub(super) fn start_holders(&mut self) {
        for rank in (self.plan.app_ranks()..self.plan.all_ranks()).map(Rank::new) {
            self.start_command(ProcessId(rank.0), rank, false);
        }
    }

    /// Does nothing unless the process is idle.
    fn start_command(&mut self, process: ProcessId, rank: Rank, is_replacement: bool) {
        let agent = self.files.agents.get(process).filter(|agent| agent.phase == AgentPhase::Idle);
        let Some((agent, launch)) = agent.zip(self.launch.as_ref()) else { return };
        let place = self.seating.seat(rank, &agent.host);
        let watch = place.and_then(|_| self.files.watching(agent, rank, is_replacement));
        let images = match self.plan.may_have_images() && place.is_some() {
            false => ImageUse::None,
            true if self.coordinator.restores_image(rank) => ImageUse::Restores,
            true => ImageUse::Takes,
        };
        agent.send(&Order::Start(CommandStart { place, watch, images }.into()));
        locked(&self.ranks_of_agents).insert(process.agent(self.plan.processes()), rank);
        let phase = AgentPhase::Started(launch.stalls.clock());
        self.files.agents.of(process).into_iter().for_each(|agent| agent.phase = phase);
    }

    /// A process that its agent has yet to start gets the message once it has joined.
    pub(super) fn send(&mut self, process: ProcessId, message: ToRank) {
        let Some(launch) = &mut self.launch else { return };
        match &message {
            _ if launch.has_met(process) => launch.send(process, &message),
            ToRank::Die(_) => self.files.agents.send(process, &Order::Die),
            // What a refusal has undone must not start.
            _ if self.coordinator.is_launching() || self.coordinator.is_over() => {}
            ToRank::ViewChange(view) => {
                let rank = view.rank;
                launch.hold(process, message);
                self.start_command(process, rank, true);
            }
            _ => launch.hold(process, message),
        }
    }

    pub(super) fn note_joined(&mut self, process: ProcessId) {
        let clock = self.launch.as_ref().map(|launch| launch.stalls.clock()).unwrap_or_default();
        if let Some(agent) = self.files.agents.of(process)
            && let AgentPhase::Started(since) = agent.phase
        {
            agent.phase = AgentPhase::Joined;
            self.seating.slowest = self.seating.slowest.max(clock - since);
        }
    }

    /// The agents of the processes that this one reaches through shared memory, if not all.
    pub(super) fn neighbours_of(&self, process: ProcessId) -> Vec<usize> {
        let own = self.files.agents.get(process).filter(|_| self.plan.has_couriers);
        let is_near = |agent: &&AgentRecord| match own {
            Some(own) if self.plan.shares_memory => agent.host == own.host,
            own => own.is_some_and(|own| own.process == agent.process),
        };
        self.files
            .agents
            .iter()
            .filter(is_near)
            .map(|it| it.process.agent(self.plan.processes()))
            .collect()
    }

    /// A program may take any time before it starts MPI, as it may under `mpirun`.
    pub(super) fn excuse_starters(&mut self) {
        let Some(launch) = &mut self.launch else { return };
        let is_first = self.coordinator.is_launching() && !self.files.is_rehearsed();
        let limit = (self.seating.slowest + self.plan.settings.patience).saturating_mul(REPETITION);
        let is_excused = |agent: &AgentRecord| match agent.phase {
            AgentPhase::Started(_) if is_first || self.plan.joining == Joining::Unseen => true,
            // A resumed job has no first run to go by.
            AgentPhase::Started(since) => {
                self.seating.slowest.is_zero() || launch.stalls.clock() - since < limit
            }
            _ => false,
        };
        if self.files.agents.iter().any(is_excused) {
            launch.stalls.note_movement();
        }
    }

    /// Each watched call of its command fails from here on, so its process is lost with it.
    pub(super) fn lose_agent(&mut self, number: ProcessId) {
        let Some(process) = self.files.agents.behind(number).map(|agent| agent.process) else {
            return;
        };
        // A launcher that ends the others after a rank's own failure has not caused that.
        match self.plan.joining {
            _ if !self.coordinator.is_alive(process) => {}
            Joining::Unseen => self.exits.orphaned(process, self.now()),
            _ => self.judge(process, Verdict::Exited(KILLED)),
        }
    }

    pub(super) fn awaits_unseen_failure(&self) -> bool {
        self.plan.joining == Joining::Unseen && self.exits.has_failure()
    }

    /// Finds out which agents have outlived their dead processes, and gives up the others.
    pub(super) fn renew_agents(&mut self) {
        let dead = std::mem::take(&mut self.seating.dead);
        let is_leaving = self.coordinator.is_ending() || self.coordinator.is_terminating();
        let is_running =
            !(is_leaving || self.coordinator.is_launching() || self.coordinator.is_over());
        if self.plan.joining != Joining::ByAgents || !is_running {
            return;
        }
        self.files.agents.stop(|process| dead.contains(&process));
        for process in dead {
            let Some(agent) = self.files.agents.of(process) else { continue };
            let is_idle = agent.phase == AgentPhase::Stopped;
            match is_idle.then(|| self.coordinator.handle_idle_agent(process)).flatten() {
                Some(successor) => {
                    (agent.process, agent.phase) = (successor, AgentPhase::Idle);
                    self.show_agent(successor);
                }
                None => {
                    agent.send(&Order::Die);
                    agent.give_up();
                    let order =
                        Order::Forget(ProcessId(process.agent(self.plan.processes()) as u32));
                    self.files.agents.living().for_each(|agent| agent.send(&order));
                }
            }
        }
    }
}
