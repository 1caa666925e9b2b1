//! The supervisor's loop: inputs go to the coordinator, and its commands are carried out.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use ftcore_agent::wire::Order;
use ftcore_os::connection::{self, FromProcess, Hello, Welcome};
use ftcore_os::disk::CheckpointDir;
use ftcore_os::{host_command, pid};
use ftcore_proto::control::{HostCommand, Termination, ToSupervisor};
use ftcore_proto::coordinator::{Command, Coordinator};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::event::Event;
use ftcore_proto::ids::{ProcessId, Rank};
use ftcore_proto::plan::{Joining, Plan};
use ftcore_proto::report::Report;

use self::agents::Seating;
use super::connections::{InputSender, LoopInput};
use super::description;
use super::files::Files;
use super::inputs::InputFiles;
use super::launch::{HostCommands, Launch, Teardown};
use super::listener::{Listener, ListenerScope};
use super::signals::{Caught, Signals};
use super::stall::Stall;
use super::start::Start;
use crate::detector::{Action, Culprit, Detectors, Sign};
use crate::hosts::allocation::WalltimeDeadline;
use crate::hosts::workspace::Workspace;
use crate::mpirun::exits::{Exits, Verdict};
use crate::mpirun::route::Route;
use crate::mpirun::stdin::Stdin;

mod agents;
mod departures;
mod files;
mod launching;
mod signals;

/// How often to look for what closes no connection.
const TICK: Duration = Duration::from_millis(50);
/// Inputs that may wait. Beyond that, a process that prints faster than its output is read waits too.
const QUEUE: usize = 1024;

/// What is settled before a job starts.
pub(super) struct PreparedJob {
    pub plan: Plan,
    pub start: Start,
    pub detectors: Detectors,
    pub walltime: Option<WalltimeDeadline>,
    pub warnings: Vec<String>,
    pub inputs: InputFiles,
    pub files: Files,
    pub time_limit: Option<Duration>,
}

pub(super) struct EventLoop<'a> {
    plan: Arc<Plan>,
    start: Start,
    workspace: &'a mut Workspace,
    checkpoint_dir: Option<&'a mut CheckpointDir>,
    observe: &'a mut dyn FnMut(&Event),
    coordinator: Coordinator,
    launch: Option<Launch>,
    /// Of the launch before.
    teardown: Option<Teardown>,
    listener: Listener,
    inputs: Receiver<(u32, LoopInput)>,
    /// For the launcher's output, which has the processes' wait statuses.
    sender: InputSender,
    exits: Exits,
    stdin: Stdin,
    input_files: InputFiles,
    files: Files,
    /// The events that wait for the job's first line, until its program's kind is known.
    held: Option<Vec<Event>>,
    host_commands: HostCommands,
    detectors: Detectors,
    walltime: Option<WalltimeDeadline>,
    /// A steady clock that starts at the time of day, as the ranks' timers do.
    origin: (Duration, Instant),
    signals: Signals,
    /// Those that wait for the program to be ready for them.
    held_signals: Vec<Caught>,
    seating: Seating,
    /// For the labels of the launcher's output.
    ranks_of_agents: Arc<Mutex<BTreeMap<usize, Rank>>>,
    embedded_processes: BTreeMap<ProcessId, Arc<TcpStream>>,
    /// Whether any process has ever connected.
    has_met: bool,
    /// When `--time-limit` is up.
    limit: Option<Duration>,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        PreparedJob {
            plan,
            start,
            detectors,
            walltime,
            warnings,
            inputs: input_files,
            files,
            time_limit,
        }: PreparedJob,
        workspace: &'a mut Workspace,
        mut checkpoint_dir: Option<&'a mut CheckpointDir>,
        observe: &'a mut dyn FnMut(&Event),
    ) -> Result<Self> {
        pid::adopt_orphans();
        let (plan, time) = (Arc::new(plan), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let mut coordinator = Coordinator::new(plan.clone(), time);
        warnings.into_iter().for_each(|warning| coordinator.handle_warning(warning));
        let reach = match &start {
            Start::Launcher(launcher) if matches!(launcher.route, Route::Multipath(_)) => {
                ListenerScope::EveryLink
            }
            _ if plan.spans_hosts => ListenerScope::Network,
            _ => ListenerScope::ThisHost,
        };
        let (sender, inputs) = mpsc::sync_channel(QUEUE);
        let listener = Listener::open(reach, plan.processes(), sender.clone())?;
        checkpoint_dir.iter_mut().for_each(|directory| directory.attach(&mut coordinator));
        let mut signals = Signals::catch()?;
        if plan.has_linked_agents() {
            signals.catch_too(libc::SIGUSR2)?;
        }
        Ok(Self {
            coordinator,
            limit: time_limit.map(|limit| time + limit),
            plan,
            start,
            workspace,
            checkpoint_dir,
            observe,
            launch: None,
            teardown: None,
            listener,
            inputs,
            host_commands: HostCommands::new(),
            detectors,
            walltime,
            origin: (time, Instant::now()),
            signals,
            held_signals: Vec::new(),
            seating: Seating::default(),
            ranks_of_agents: Arc::default(),
            embedded_processes: BTreeMap::new(),
            sender,
            has_met: false,
            exits: Exits::default(),
            stdin: Stdin::default(),
            input_files,
            files,
            held: Some(Vec::new()),
        })
    }

    fn now(&self) -> Duration {
        self.origin.0 + self.origin.1.elapsed()
    }

    /// Also returns the connections of an embedded supervisor's processes, which wait to be dismissed.
    pub fn run(mut self) -> (Report, BTreeMap<ProcessId, Arc<TcpStream>>) {
        let finished =
            self.checkpoint_dir.as_ref().and_then(|checkpoint_dir| checkpoint_dir.finished.clone());
        if finished.is_some() {
            self.coordinator.cancel();
        }
        if (self.plan.layer.is_none() || self.plan.is_layer_aside)
            && (self.plan.ends_with_loop || self.plan.settings.own_mpi)
        {
            self.introduce();
        }
        let mut next_tick = self.now();
        loop {
            self.carry_out();
            if self.coordinator.is_over() {
                break;
            }
            let wake = self
                .coordinator
                .poll_timeout()
                .map_or(next_tick, |deadline| deadline.min(next_tick));
            let before = self.now();
            let input = self.inputs.recv_timeout(wake.saturating_sub(before));
            let now = self.now();
            self.launch.iter_mut().for_each(|launch| launch.stalls.listened(now - before));
            self.detectors.listened(now - before);
            self.coordinator.handle_time(now);
            // A signal that has ended processes too explains their ends.
            self.take_signals(now);
            self.carry_out();
            match input {
                Ok((launch, input)) if self.launch.as_ref().is_some_and(|l| l.number == launch) => {
                    self.take(input)
                }
                _ => {}
            }
            self.judge_exits(now);
            if now >= next_tick {
                next_tick = self
                    .limit
                    .filter(|&limit| limit > now)
                    .unwrap_or(Duration::MAX)
                    .min(now + TICK);
                self.carry_out();
                self.tick(now);
            }
        }
        self.introduce();
        self.await_culprit();
        let (set_aside, elsewhere) = self
            .files
            .close(self.coordinator.has_succeeded(), self.coordinator.has_disk_checkpoint());
        self.heed(Ok(()));
        while let Some(command) = self.coordinator.poll_command() {
            if let Command::Announce(event) = command {
                self.announce(event);
            }
        }
        self.leave_hosts(&elsewhere);
        let mut report = finished.unwrap_or_else(|| self.coordinator.report());
        report.set_aside = set_aside.or(report.set_aside);
        (report, self.embedded_processes)
    }

    /// Says what protects the job, unless that has been said.
    fn introduce(&mut self) {
        if let Some(held) = self.held.take() {
            let parts = [description::of(&self.plan)].into_iter().chain(self.files.statement());
            (self.observe)(&Event::protection(Vec::from_iter(parts).join("; ")));
            held.iter().for_each(|event| (self.observe)(event));
        }
    }

    fn announce(&mut self, event: Event) {
        match &mut self.held {
            Some(held)
                if matches!(
                    event,
                    Event::Launched { .. }
                        | Event::Warning { .. }
                        | Event::Resumed { .. }
                        | Event::Started { rank: None, .. }
                ) =>
            {
                held.push(event);
            }
            _ => {
                self.introduce();
                (self.observe)(&event);
            }
        }
    }

    fn take(&mut self, input: LoopInput) {
        let now = self.now();
        // What a rank says may rest on a file that a replay has cut back.
        let polled = self.files.poll(false);
        self.heed(polled);
        let Some(launch) = &mut self.launch else { return };
        match input {
            LoopInput::AgentHello(hello, stream) => self.admit_agent(&hello, stream),
            LoopInput::Agent(process, report) => self.take_report(process, report),
            LoopInput::AgentLost(process) => self.lose_agent(process),
            LoopInput::Hello(hello, stream) => self.greet(hello, stream),
            LoopInput::WantsStdin(stream) => {
                if let Err(error) = self.stdin.feed(stream, |to| drop(to.shutdown(Shutdown::Write)))
                {
                    self.coordinator.handle_error(&Error::lost(format!(
                        "cannot pass on standard input: {error}"
                    )));
                }
            }
            LoopInput::WantsImage(rank, stream) => {
                let old = self.plan.restart_source.as_ref();
                // Without an answer the connection closes, and the process says so.
                if let Some(image) = old.and_then(|old| old.images.get(rank.index())) {
                    let _ = connection::write_line(&stream, image);
                }
            }
            LoopInput::WantsStore(store, reader) => {
                launch.fetch_store(store, self.coordinator.home_of(store), reader)
            }
            LoopInput::SendsStore(request, sender) => launch.relay.answer(request, sender),
            LoopInput::Exited(process, _) if !self.coordinator.is_alive(process) => {}
            LoopInput::Exited(process, exit) => self.exits.seen(process, exit, now),
            LoopInput::Line(process, _) | LoopInput::Closed(process)
                if !launch.is_alive(process) => {}
            LoopInput::Line(process, FromProcess::Exiting(exit)) => self.exits.said(process, exit),
            LoopInput::Line(process, FromProcess::BrokenLink(peer, fault)) => {
                launch.stalls.broken_link([process, peer], fault);
            }
            LoopInput::Line(process, FromProcess::Signalled(number)) => {
                if self.coordinator.has_rank(process) {
                    self.signals.note(process, number, now);
                }
            }
            LoopInput::Line(process, FromProcess::Links(up)) => {
                self.show(Sign::Links { process: process.index(), up: &up });
            }
            LoopInput::Line(process, FromProcess::Heartbeat(heartbeat)) => {
                let works = self.coordinator.has_rank(process) && !self.coordinator.is_launching();
                launch.stalls.heartbeat(process, heartbeat, works);
                self.hear(process);
            }
            // It comes with a heartbeat, and so is no sign that the program moves.
            LoopInput::Line(
                process,
                FromProcess::ToSupervisor(generation, message @ ToSupervisor::ProcessorTime(_)),
            ) => {
                self.coordinator.handle_message(process, generation, message);
            }
            LoopInput::Line(process, FromProcess::ToSupervisor(generation, message)) => {
                launch.stalls.heard(process);
                // It has run its host's host commands.
                if let (ToSupervisor::Up, Some(host)) =
                    (&message, self.coordinator.host_of(process))
                {
                    self.host_commands.remove(&host);
                }
                let is_gone = matches!(
                    (&message, &self.start),
                    (ToSupervisor::Leaving { .. }, Start::Embedded { .. })
                );
                let was_ending = self.coordinator.is_ending();
                self.coordinator.handle_message(process, generation, message);
                if self.coordinator.is_ending() && !was_ending {
                    self.input_files
                        .check()
                        .unwrap_or_else(|error| self.coordinator.handle_error(&error));
                }
                self.show(Sign::Heard(process.index()));
                if is_gone {
                    self.judge(process, Verdict::Exited(Termination::Returned(0)));
                }
            }
            LoopInput::Closed(process) => self.closed(process, now),
        }
    }

    /// Shows a sign to the detectors, and responds to what they find.
    fn show(&mut self, sign: Sign) {
        for action in self.detectors.observe(sign) {
            match action {
                Action::Announce(event) => self.announce(event),
                Action::Replace(Culprit::Process(process), cause) => {
                    let process = u32::try_from(process).map(ProcessId);
                    process.into_iter().for_each(|it| self.coordinator.handle_lost(it, &cause));
                }
                Action::Replace(Culprit::Host(host), cause) => {
                    self.coordinator.handle_lost_host(&host, &cause)
                }
                Action::Evict(host, cause) => self.coordinator.handle_failing_host(&host, &cause),
            }
        }
    }

    fn greet(&mut self, hello: Hello, stream: Arc<TcpStream>) {
        let process = hello.process;
        let is_known = self.launch.as_ref().is_none_or(|launch| launch.has_met(process));
        if is_known || !self.coordinator.is_alive(process) || self.plan.joining == Joining::Unseen {
            if self.plan.is_rerun {
                let why = "--protocol rerun is for programs that do not use ftcore";
                self.coordinator.handle_error(&Error::input(why));
            }
            return drop(stream.shutdown(Shutdown::Both));
        }
        let is_apart = self.plan.joining == Joining::ByAgents;
        let is_holder =
            self.coordinator.rank_of(process).is_some_and(|it| !self.plan.is_app_rank(it));
        if is_apart && is_holder {
            self.welcome(&hello, stream);
        } else if self.accept_program(&hello, &stream) {
            self.files.handle_program(process, hello.is_followed);
            self.welcome(&hello, stream);
            is_apart.then(|| self.start_holders());
        }
    }

    /// Fits the plan to what a process says of its program. False if it cannot join this launch.
    fn accept_program(&mut self, hello: &Hello, stream: &Arc<TcpStream>) -> bool {
        self.has_met = true;
        // A store has one owner at a time, so no process is welcomed while an old one may live.
        self.teardown = None;
        let outcome = self.fit_plan(hello);
        if let Some(launch) = self.launch.as_mut().filter(|_| !matches!(outcome, Ok(true))) {
            // Ended before its connection is, so that it has nothing to say about that.
            launch.admit(hello, stream.clone(), None);
        }
        outcome.inspect_err(|error| self.coordinator.handle_error(error)).unwrap_or(false)
    }

    /// False if that takes another launch.
    fn fit_plan(&mut self, hello: &Hello) -> Result<bool> {
        let (version, own) = (&hello.version, env!("CARGO_PKG_VERSION"));
        if version != own {
            let why = format!("the program has ftcore {version}, but this supervisor {own}");
            return Err(Error::input(why));
        } else if let Start::Launcher(launcher) = &self.start {
            launcher.accept(&hello.library)?;
        }
        if hello.is_openshmem && (!self.plan.is_openshmem || hello.program != self.plan.program) {
            let plan = Arc::new(self.plan.for_openshmem(hello.program)?);
            if plan.processes() != self.plan.processes() {
                self.launch_with(plan);
                return Ok(false);
            }
            self.coordinator.handle_plan(plan.clone());
            self.plan = plan;
        } else if hello.program.is_carried() && !self.plan.program.is_carried() {
            self.coordinator.handle_program(hello.program);
            self.plan = self.coordinator.plan().clone();
        }
        // With no logs or images to keep, a preloaded layer leaves the program's calls to the host's MPI.
        let is_unlogged = self.plan.program.is_carried()
            && self.plan.layer.is_some()
            && !self.plan.needs_layer()
            && !self.coordinator.has_run();
        if (hello.own_mpi || is_unlogged) && !self.plan.settings.own_mpi {
            self.admit_own_mpi();
            return Ok(false);
        }
        Ok(true)
    }

    fn welcome(&mut self, hello: &Hello, stream: Arc<TcpStream>) {
        let (process, neighbours) = (hello.process, self.neighbours_of(hello.process));
        self.note_joined(process);
        let Some(launch) = &mut self.launch else { return };
        self.exits.joined(process, hello.is_wrapped);
        self.coordinator.handle_hello(process, hello.pid, hello.host.clone());
        let host = self.coordinator.host_of(process);
        let welcome = Welcome {
            plan: (*self.plan).clone(),
            launch: launch.number,
            directory: self.workspace.path().into(),
            host_commands: host
                .and_then(|host| self.host_commands.get(&host))
                .cloned()
                .unwrap_or_default(),
            neighbours,
        };
        // If this fails, the connection's end follows.
        let _ = connection::write_line(&*stream, &welcome);
        self.embedded_processes.extend(launch.mpirun.is_none().then(|| (process, stream.clone())));
        launch.admit(hello, stream, host);
        launch.release(process);
        launch.stalls.heard(process);
        self.show(Sign::Joined { process: process.index(), host: &hello.host, pid: hello.pid });
    }

    fn tick(&mut self, now: Duration) {
        let write_time = self.coordinator.write_time();
        if let Err(error) = self.workspace.renew() {
            self.coordinator
                .handle_warning(format!("the job's directory cannot be made again: {error}"));
        }
        self.check_inputs();
        let polled = self.files.poll(true);
        self.heed(polled);
        if self.limit.take_if(|limit| *limit <= now).is_some() {
            self.coordinator.handle_stop("stopped at the time limit".into());
        } else if self.walltime.take_if(|walltime| walltime.is_due(now, write_time)).is_some() {
            self.coordinator.handle_stop("stopped ahead of the end of the allocation".into());
        }
        if !self.exits.may_have_a_kill() && self.check_refusal() || self.check_launcher(now) {
            return;
        }
        self.show(Sign::Tick);
        self.carry_out();
        self.excuse_starters();
        let is_launching = self.coordinator.is_launching();
        let is_whole = !self.coordinator.is_recovering() && !self.exits.has_departures();
        match self.launch.as_mut().and_then(|launch| launch.stalls.tick(is_launching, is_whole)) {
            Some(Stall::Stuck(process)) => self.coordinator.handle_stuck(process),
            Some(Stall::BrokenLink(ends, fault)) => {
                self.coordinator.handle_broken_link(ends, fault.describe())
            }
            Some(Stall::Stalled { waits, all_delivered }) => {
                self.coordinator.handle_stall(waits, all_delivered)
            }
            Some(Stall::NeverStarted) => {
                self.coordinator.handle_broken_launch("MPI's start-up did not finish in time")
            }
            None => {}
        }
    }

    fn check_inputs(&mut self) {
        if self.stdin.has_data() {
            self.coordinator.handle_stdin();
        }
        // What follows the loop may replace them.
        if !self.coordinator.is_ending() {
            self.input_files.check().unwrap_or_else(|error| self.coordinator.handle_error(&error));
        }
    }

    fn carry_out(&mut self) {
        while let Some(command) = self.coordinator.poll_command() {
            self.execute(command);
        }
        if !self.seating.dead.is_empty() {
            self.renew_agents();
            self.carry_out();
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Launch(number) => {
                if let Err(error) = self.relaunch(number) {
                    self.coordinator
                        .handle_error(&Error::lost(format!("cannot start mpirun: {error}")));
                }
            }
            Command::Send(process, message) => self.send(process, message),
            Command::Introduce => {
                self.announce(Event::protection(description::of(self.coordinator.plan())))
            }
            Command::Kill(process) => {
                // What else its command does would only have to be undone.
                self.files.agents.send(process, &Order::Stop);
                self.seating.dead.push(process);
                self.exits.forget(process);
                self.launch
                    .iter_mut()
                    .for_each(|launch| launch.kill(process, &mut self.host_commands));
                self.show(Sign::Removed(process.index()));
            }
            Command::Remove(store) => {
                if let Some(Err(error)) =
                    self.checkpoint_dir.as_ref().map(|it| it.remove_stores(Some(store)))
                {
                    self.coordinator
                        .handle_warning(format!("a store on disk cannot be removed: {error}"));
                }
                host_command::run(
                    HostCommand::Remove(store),
                    self.workspace.path(),
                    Duration::ZERO,
                );
                let home = self.coordinator.home_of(store).filter(|_| self.plan.spans_hosts);
                if let Some((launch, home)) = self.launch.as_ref().zip(home) {
                    launch.delegate(home, HostCommand::Remove(store), &mut self.host_commands);
                }
            }
            Command::Files(command) => self.execute_for_files(command),
            Command::Disk(command) => self.execute_on_disk(command),
            Command::Announce(event) => {
                let now = self.now();
                if let (Event::Progress { step, .. }, Some(walltime)) = (&event, &mut self.walltime)
                    && !self.plan.stops_anywhere()
                {
                    walltime.note_step(now, *step);
                }
                self.announce(event);
            }
        }
    }
}
