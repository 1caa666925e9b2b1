//! The supervisor's loop: inputs go to the coordinator, and its commands are carried out.

use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};

use super::Start;
use super::allocation::Curfew;
use super::launch::{Errands, Launch};
use super::launcher::Mpirun;
use super::listener::{Input, Listener, Reach};
use super::pid;
use super::route::Route;
use super::signals::{Request, Signals};
use super::watch::Finding;
use crate::connection::{self, Hello, Upward, Welcome};
use crate::control::Notice;
use crate::coordinator::{Command, Coordinator};
use crate::detector::{Action, Culprit, Panel, Sign};
use crate::durable::Vault;
use crate::errand::Errand;
use crate::ids::Process;
use crate::plan::Plan;
use crate::{Error, Event, Report, Result};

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
}

pub(super) struct Oversight<'a> {
    plan: Arc<Plan>,
    start: Start,
    directory: &'a Path,
    vault: Option<&'a Vault>,
    observe: &'a mut dyn FnMut(&Event),
    coordinator: Coordinator,
    launch: Option<Launch>,
    listener: Listener,
    inputs: Receiver<(u32, Input)>,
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
        Orders { plan, start, panel, curfew, warnings }: Orders,
        directory: &'a Path,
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
        let listener = Listener::open(reach, plan.processes(), sender)?;
        if let Some(vault) = &mut vault {
            coordinator.use_disk(std::mem::take(&mut vault.manifests), vault.next);
            vault.warnings.drain(..).for_each(|warning| coordinator.warn(warning));
        }
        Ok(Self {
            coordinator,
            limit: plan.options.time_limit.map(|limit| time + limit),
            plan,
            start,
            directory,
            vault: vault.map(|vault| &*vault),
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
            has_met: false,
        })
    }

    fn now(&self) -> Duration {
        self.origin.0 + self.origin.1.elapsed()
    }

    /// Also returns the connections of an embedded supervisor's processes, which wait to be dismissed.
    pub fn run(mut self) -> (Report, Vec<Arc<TcpStream>>) {
        let finished = self.vault.and_then(|vault| vault.finished.clone());
        if finished.is_some() {
            self.coordinator.call_off();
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
        self.leave_hosts();
        (finished.unwrap_or_else(|| self.coordinator.report()), self.guests)
    }

    fn take(&mut self, input: Input) {
        let Some(launch) = &mut self.launch else { return };
        match input {
            Input::Hello(hello, stream) => self.greet(hello, stream),
            Input::Line(process, _) | Input::Closed(process) if !launch.is_alive(process) => {}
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
                self.coordinator.notice(process, generation, notice);
                self.show(Sign::Heard(process.index()));
                if is_gone {
                    self.closed(process);
                }
            }
            Input::Closed(process) => self.closed(process),
        }
    }

    /// Shows a sign to the detectors, and responds to what they find.
    fn show(&mut self, sign: Sign) {
        for action in self.panel.observe(sign) {
            match action {
                Action::Announce(event) => (self.observe)(&event),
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

    fn closed(&mut self, process: Process) {
        // The ranks of a dead `mpirun` die too, and it is that which is to blame.
        if !self.check_launcher() {
            self.show(Sign::Closed(process.index()));
        }
    }

    fn greet(&mut self, hello: Hello, stream: Arc<TcpStream>) {
        let Some(launch) = &mut self.launch else { return };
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
        self.has_met = true;
        self.coordinator.hello(process, hello.pid, hello.host.clone());
        let host = self.coordinator.host_of(process);
        let welcome = Welcome {
            plan: (*self.plan).clone(),
            launch: launch.number,
            directory: self.directory.into(),
            errands: host.and_then(|host| self.errands.get(&host)).cloned().unwrap_or_default(),
        };
        // If this fails, the connection's end follows.
        let _ = connection::write_line(&*stream, &welcome);
        self.guests.extend(launch.mpirun.is_none().then(|| stream.clone()));
        launch.admit(&hello, stream, host);
        launch.watch.heard(process);
        self.show(Sign::Joined { process: process.index(), host: &hello.host, pid: hello.pid });
    }

    /// True if `mpirun` has ended too soon.
    fn check_launcher(&mut self) -> bool {
        let Some(launch) = self.launch.as_mut().filter(|_| !self.coordinator.is_ending()) else {
            return false;
        };
        if let Some(error) = launch.refusal().filter(|_| self.coordinator.is_launching()) {
            self.coordinator.abort(&error);
            return true;
        }
        let Some(status) = launch.mpirun.as_mut().and_then(Mpirun::exit) else { return false };
        match status.code() {
            // Once could be a signal to `mpirun`.
            Some(_) if launch.number > 0 && !self.has_met => {
                self.coordinator.abort(&Error::program(
                    "the program ended without joining the job: it must call ftcore::main",
                ))
            }
            // All its processes have gone, and their connections are about to say so.
            Some(0) if launch.has_living() => {
                return false;
            }
            _ => self.coordinator.broken(&format!("mpirun died ({status})")),
        }
        true
    }

    fn tick(&mut self, now: Duration) {
        let write_time = self.coordinator.write_time();
        match self.signals.take() {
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
        if self.check_launcher() {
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
                Errand::Remove(store).run(self.directory, Duration::ZERO);
                let home = self.coordinator.home_of(store).filter(|_| self.plan.spans_hosts);
                if let Some((launch, home)) = self.launch.as_ref().zip(home) {
                    launch.delegate(home, Errand::Remove(store), &mut self.errands);
                }
            }
            Command::Publish(kept) => {
                let outcome = self.vault.map_or(Ok(()), |vault| vault.publish(&kept));
                self.coordinator.published(outcome.map_err(|error| error.to_string()));
            }
            Command::DiscardPartial => self.vault.into_iter().for_each(Vault::discard_partial),
            Command::Announce(event) => {
                let now = self.now();
                if let (Event::Progress { step, .. }, Some(curfew)) = (&event, &mut self.curfew) {
                    curfew.note_step(now, *step);
                }
                (self.observe)(&event);
            }
        }
    }
}
