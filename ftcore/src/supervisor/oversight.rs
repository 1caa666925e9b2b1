//! The supervisor's loop: inputs go to the coordinator, and its commands are carried out.

use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};

use super::Start;
use super::allocation::Curfew;
use super::description;
use super::exits::{Exits, Verdict};
use super::inputs::Inputs;
use super::launch::{Errands, Launch};
use super::listener::{self, Input, Listener, Reach};
use super::pid;
use super::route::Route;
use super::signals::{Request, Signals};
use super::stdin::Stdin;
use super::watch::Finding;
use super::workspace::Workspace;
use crate::connection::{self, Hello, Upward, Welcome};
use crate::control::{Exit, Notice};
use crate::coordinator::{Command, Coordinator};
use crate::detector::{Action, Culprit, Panel, Sign};
use crate::durable::Vault;
use crate::errand::Errand;
use crate::ids::Process;
use crate::plan::Plan;
use crate::{Error, Event, Report, Result};

mod departures;
mod launching;

/// How often to look for what closes no connection.
const TICK: Duration = Duration::from_millis(50);
/// Inputs that may wait. Beyond that, a process that prints faster than its output is read waits too.
const QUEUE: usize = 1024;

/// What is settled before a job starts.
pub(super) struct Orders {
    pub plan: Plan,
    pub start: Start,
    pub panel: Panel,
    pub curfew: Option<Curfew>,
    pub warnings: Vec<String>,
    pub inputs: Inputs,
}

pub(super) struct Oversight<'a> {
    plan: Arc<Plan>,
    start: Start,
    workspace: &'a mut Workspace,
    vault: Option<&'a mut Vault>,
    observe: &'a mut dyn FnMut(&Event),
    coordinator: Coordinator,
    launch: Option<Launch>,
    listener: Listener,
    inputs: Receiver<(u32, Input)>,
    /// For the launcher's output, which has the processes' wait statuses.
    sender: listener::Inputs,
    exits: Exits,
    stdin: Stdin,
    input_files: Inputs,
    /// The events that wait for the job's first line, until its program's kind is known.
    held: Option<Vec<Event>>,
    errands: Errands,
    panel: Panel,
    curfew: Option<Curfew>,
    /// A steady clock that starts at the time of day, as the ranks' timers do.
    origin: (Duration, Instant),
    signals: Signals,
    guests: Vec<Arc<TcpStream>>,
    /// Whether any process has ever connected.
    has_met: bool,
    /// When `--time-limit` is up.
    limit: Option<Duration>,
}

impl<'a> Oversight<'a> {
    pub fn new(
        Orders { plan, start, panel, curfew, warnings, inputs: input_files }: Orders,
        workspace: &'a mut Workspace,
        mut vault: Option<&'a mut Vault>,
        observe: &'a mut dyn FnMut(&Event),
    ) -> Result<Self> {
        pid::prepare_to_supervise();
        let (plan, time) = (Arc::new(plan), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let mut coordinator = Coordinator::new(plan.clone(), time);
        warnings.into_iter().for_each(|warning| coordinator.warn(warning));
        let reach = match &start {
            Start::Launcher(launcher) if matches!(launcher.route, Route::Multipath(_)) => {
                Reach::EveryLink
            }
            _ if plan.spans_hosts => Reach::Network,
            _ => Reach::ThisHost,
        };
        let (sender, inputs) = mpsc::sync_channel(QUEUE);
        let listener = Listener::open(reach, plan.processes(), sender.clone())?;
        if let Some(vault) = &mut vault {
            coordinator.use_disk(std::mem::take(&mut vault.manifests), vault.next);
            vault.warnings.drain(..).for_each(|warning| coordinator.warn(warning));
        }
        Ok(Self {
            coordinator,
            limit: plan.options.time_limit.map(|limit| time + limit),
            plan,
            start,
            workspace,
            vault,
            observe,
            launch: None,
            listener,
            inputs,
            errands: Errands::new(),
            panel,
            curfew,
            origin: (time, Instant::now()),
            signals: Signals::catch()?,
            guests: Vec::new(),
            sender,
            has_met: false,
            exits: Exits::default(),
            stdin: Stdin::default(),
            input_files,
            held: Some(Vec::new()),
        })
    }

    fn now(&self) -> Duration {
        self.origin.0 + self.origin.1.elapsed()
    }

    /// Also returns the connections of an embedded supervisor's processes, which wait to be dismissed.
    pub fn run(mut self) -> (Report, Vec<Arc<TcpStream>>) {
        let finished = self.vault.as_ref().and_then(|vault| vault.finished.clone());
        if finished.is_some() {
            self.coordinator.call_off();
        }
        if self.plan.options.application.is_some() || self.plan.options.own_mpi {
            self.introduce();
        }
        let mut next_tick = self.now();
        loop {
            self.carry_out();
            if self.coordinator.is_over() {
                break;
            }
            let wake =
                self.coordinator.deadline().map_or(next_tick, |deadline| deadline.min(next_tick));
            let before = self.now();
            let input = self.inputs.recv_timeout(wake.saturating_sub(before));
            let now = self.now();
            self.launch.iter_mut().for_each(|launch| launch.watch.listened(now - before));
            self.panel.listened(now - before);
            self.coordinator.advance(now);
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
        self.leave_hosts();
        (finished.unwrap_or_else(|| self.coordinator.report()), self.guests)
    }

    /// Says what protects the job, unless that has been said.
    fn introduce(&mut self) {
        if let Some(held) = self.held.take() {
            (self.observe)(&Event::Protection { description: description::of(&self.plan) });
            held.iter().for_each(|event| (self.observe)(event));
        }
    }

    fn announce(&mut self, event: Event) {
        match &mut self.held {
            Some(held)
                if matches!(
                    event,
                    Event::Launched { .. } | Event::Warning { .. } | Event::Resumed { .. }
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

    fn take(&mut self, input: Input) {
        let now = self.now();
        let Some(launch) = &mut self.launch else { return };
        match input {
            Input::Hello(hello, stream) => self.greet(hello, stream),
            Input::WantsStdin(stream) => {
                if let Err(error) = self.stdin.feed(stream, |to| drop(to.shutdown(Shutdown::Write)))
                {
                    self.coordinator
                        .abort(&Error::lost(format!("cannot pass on standard input: {error}")));
                }
            }
            Input::Exited(process, _) if launch.has_met(process) && !launch.is_alive(process) => {}
            Input::Exited(process, exit) => self.exits.seen(process, exit, now),
            Input::Line(process, _) | Input::Closed(process) if !launch.is_alive(process) => {}
            Input::Line(process, Upward::Exiting(exit)) => self.exits.said(process, exit),
            Input::Line(process, Upward::Signalled(number)) => {
                if self.coordinator.is_seated(process) {
                    self.signals.note(process, number, now);
                }
            }
            Input::Line(process, Upward::Links(up)) => {
                self.show(Sign::Links { process: process.index(), up: &up });
            }
            Input::Line(process, Upward::Pulse(pulse)) => {
                let works = self.coordinator.is_seated(process) && !self.coordinator.is_launching();
                launch.watch.pulse(process, pulse, works);
                self.show(Sign::Heard(process.index()));
            }
            Input::Line(process, Upward::Notice(generation, notice)) => {
                launch.watch.heard(process);
                // It has run its host's errands.
                if let (Notice::Up, Some(host)) = (&notice, self.coordinator.host_of(process)) {
                    self.errands.remove(&host);
                }
                let is_gone = matches!(
                    (&notice, &self.start),
                    (Notice::Leaving { .. }, Start::Embedded { .. })
                );
                let was_ending = self.coordinator.is_ending();
                self.coordinator.notice(process, generation, notice);
                if self.coordinator.is_ending() && !was_ending {
                    self.input_files.check().unwrap_or_else(|error| self.coordinator.abort(&error));
                }
                self.show(Sign::Heard(process.index()));
                if is_gone {
                    self.judge(process, Verdict::Exited(Exit::Returned(0)));
                }
            }
            Input::Closed(process) => self.closed(process, now),
        }
    }

    /// Shows a sign to the detectors, and responds to what they find.
    fn show(&mut self, sign: Sign) {
        for action in self.panel.observe(sign) {
            match action {
                Action::Announce(event) => self.announce(event),
                Action::Replace(Culprit::Process(process), cause)
                    if process < self.plan.processes() =>
                {
                    self.coordinator.lost(Process(process as u32), &cause);
                }
                Action::Replace(Culprit::Process(_), _) => {}
                Action::Replace(Culprit::Host(host), cause) => {
                    self.coordinator.lose_host(&host, &cause)
                }
                Action::Evict(host, cause) => self.coordinator.evict_host(&host, &cause),
            }
        }
    }

    fn greet(&mut self, hello: Hello, stream: Arc<TcpStream>) {
        let Some(launch) = &mut self.launch else { return };
        self.has_met = true;
        let (process, version) = (hello.process, &hello.version);
        if version != env!("CARGO_PKG_VERSION") {
            let why = format!(
                "the program has ftcore {version}, but this supervisor {}",
                env!("CARGO_PKG_VERSION")
            );
            return self.coordinator.abort(&Error::input(why));
        }
        if let Start::Launcher(launcher) = &self.start
            && let Err(error) = launcher.accept(&hello.library)
        {
            // Ended before its connection is, so that it has nothing to say about that.
            launch.admit(&hello, stream, None);
            return self.coordinator.abort(&error);
        }
        if hello.own_mpi && !self.plan.options.own_mpi {
            launch.admit(&hello, stream, None);
            return self.admit_own_mpi();
        }
        if process.index() >= self.plan.processes() || launch.has_met(process) {
            return drop(stream.shutdown(Shutdown::Both));
        }
        self.exits.joined(process, hello.is_wrapped);
        self.coordinator.hello(process, hello.pid, hello.host.clone());
        let host = self.coordinator.host_of(process);
        let welcome = Welcome {
            plan: (*self.plan).clone(),
            launch: launch.number,
            directory: self.workspace.path().into(),
            errands: host.and_then(|host| self.errands.get(&host)).cloned().unwrap_or_default(),
        };
        // If this fails, the connection's end follows.
        let _ = connection::write_line(&*stream, &welcome);
        self.guests.extend(launch.mpirun.is_none().then(|| stream.clone()));
        launch.admit(&hello, stream, host);
        launch.watch.heard(process);
        self.show(Sign::Joined { process: process.index(), host: &hello.host, pid: hello.pid });
    }

    fn tick(&mut self, now: Duration) {
        let write_time = self.coordinator.write_time();
        if let Err(error) = self.workspace.renew() {
            self.coordinator.warn(format!("the job's directory cannot be made again: {error}"));
        }
        self.check_inputs();
        match self.signals.take(now, self.coordinator.working()) {
            Some(Request::End(..)) if self.coordinator.is_stopping() => {}
            Some(Request::End(process, signal)) => {
                self.coordinator.lost(process, &format!("was ended by {signal}"));
            }
            Some(Request::Stop(signal)) => self.coordinator.stop(format!("stopped by {signal}")),
            Some(Request::Abort) => self.coordinator.abort(&Error::lost("interrupted twice")),
            None if self.limit.take_if(|limit| *limit <= now).is_some() => {
                self.coordinator.stop("stopped at the time limit".into());
            }
            None if self.curfew.take_if(|curfew| curfew.is_due(now, write_time)).is_some() => {
                self.coordinator.stop("stopped ahead of the end of the allocation".into());
            }
            None => {}
        }
        if self.check_launcher(now) {
            return;
        }
        self.show(Sign::Tick);
        self.carry_out();
        let is_launching = self.coordinator.is_launching();
        match self.launch.as_mut().and_then(|launch| launch.watch.tick(is_launching)) {
            Some(Finding::Dead(process, cause)) => self.coordinator.lost(process, cause),
            Some(Finding::Stalled { waits, all_delivered }) => {
                self.coordinator.stalled(waits, all_delivered)
            }
            Some(Finding::NeverStarted) => {
                self.coordinator.broken("MPI's start-up did not finish in time")
            }
            None => {}
        }
    }

    fn check_inputs(&mut self) {
        if self.stdin.has_data() {
            self.coordinator.note_stdin();
        }
        // What follows the loop may replace them.
        if !self.coordinator.is_ending() {
            self.input_files.check().unwrap_or_else(|error| self.coordinator.abort(&error));
        }
    }

    fn carry_out(&mut self) {
        while !self.coordinator.commands.is_empty() {
            std::mem::take(&mut self.coordinator.commands)
                .into_iter()
                .for_each(|command| self.execute(command));
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Launch(number) => {
                if let Err(error) = self.relaunch(number) {
                    self.coordinator.abort(&Error::lost(format!("cannot start mpirun: {error}")));
                }
            }
            Command::Send(process, order) => {
                self.launch.iter().for_each(|l| l.send(process, &order))
            }
            Command::Kill(process) => {
                self.launch.iter_mut().for_each(|launch| launch.kill(process, &mut self.errands));
                self.show(Sign::Removed(process.index()));
            }
            Command::Remove(store) => {
                Errand::Remove(store).run(self.workspace.path(), Duration::ZERO);
                let home = self.coordinator.home_of(store).filter(|_| self.plan.spans_hosts);
                if let Some((launch, home)) = self.launch.as_ref().zip(home) {
                    launch.delegate(home, Errand::Remove(store), &mut self.errands);
                }
            }
            Command::PrepareWrite(number) => {
                let outcome = self.vault.as_mut().map_or(Ok(()), |vault| vault.begin(number));
                self.coordinator.prepared(outcome.map_err(|error| error.to_string()));
            }
            Command::Publish(kept) => {
                // State that a changed input may have reached must not outlive the job.
                if let Err(error) = self.input_files.check() {
                    return self.coordinator.abort(&error);
                }
                let outcome = self.vault.as_ref().map_or(Ok(()), |vault| vault.publish(&kept));
                self.coordinator.published(outcome.map_err(|error| error.to_string()));
            }
            Command::Confirm(manifest) => {
                let is_there = self.vault.as_ref().is_some_and(|vault| vault.has(&manifest));
                self.coordinator.confirmed(is_there);
            }
            Command::DiscardPartial => self.vault.iter().for_each(|vault| vault.discard_partial()),
            Command::Announce(event) => {
                let now = self.now();
                if let (Event::Progress { step, .. }, Some(curfew)) = (&event, &mut self.curfew) {
                    curfew.note_step(now, *step);
                }
                self.announce(event);
            }
        }
    }
}
