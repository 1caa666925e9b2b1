//! The supervisor's loop: inputs go to the coordinator, and its commands are carried out.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::sync::Arc;

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use super::launcher::Mpirun;
use super::listener::{Input, Inputs, Listener};
use super::pid::{self, Pid};
use super::signals::{Request, Signals};
use super::watch::{Finding, Watch};
use super::{Start, capacity};
use crate::connection::{self, ADDRESS_VARIABLE, Hello, TOKEN_VARIABLE, Upward, Welcome};
use crate::control::Notice;
use crate::coordinator::{Command, Coordinator};
use crate::durable::Vault;
use crate::ids::Process;
use crate::plan::Plan;
use crate::{Error, Event, Report, Result};

/// How often to look for what closes no connection.
const TICK: Duration = Duration::from_millis(50);
/// How long a killed process may take to go.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

/// Inputs that may wait. Beyond that, a process that prints faster than its output is read waits too.
const QUEUE: usize = 1024;

struct Member {
    /// `None` once it is dead.
    stream: Option<Arc<TcpStream>>,
    pid: Option<Pid>,
}

/// One `mpirun` and its processes. Dropping it ends them all.
struct Launch {
    number: u32,
    _listener: Listener,
    mpirun: Option<Mpirun>,
    members: BTreeMap<Process, Member>,
    watch: Watch,
}

impl Drop for Launch {
    fn drop(&mut self) {
        let unconnected = self.mpirun.iter_mut().flat_map(Mpirun::children).filter_map(Pid::hold);
        let mut pids: Vec<Pid> = unconnected.collect();
        pids.extend(self.members.values_mut().filter_map(|member| member.pid.take()));
        pids.iter().for_each(Pid::kill);
        pids.iter().for_each(|pid| pid.await_exit(EXIT_LIMIT));
        self.mpirun = None;
        pids.iter().for_each(Pid::reap);
    }
}

pub(super) struct Oversight<'a> {
    plan: Arc<Plan>,
    start: Start,
    directory: &'a Path,
    vault: Option<&'a Vault>,
    observe: &'a mut dyn FnMut(&Event),
    coordinator: Coordinator,
    launch: Option<Launch>,
    inputs: (Inputs, Receiver<(u32, Input)>),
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
        plan: Plan,
        start: Start,
        directory: &'a Path,
        mut vault: Option<&'a mut Vault>,
        observe: &'a mut dyn FnMut(&Event),
    ) -> Result<Self> {
        pid::prepare_to_supervise();
        let (plan, time) = (Arc::new(plan), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let mut coordinator = Coordinator::new(plan.clone(), time);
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
            inputs: mpsc::sync_channel(QUEUE),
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
            let input = self.inputs.1.recv_timeout(wake.saturating_sub(before));
            let now = self.now();
            self.launch.iter_mut().for_each(|launch| launch.watch.listened(now - before));
            self.coordinator.advance(now);
            self.carry_out();
            match input {
                Ok((launch, input)) if self.launch.as_ref().is_some_and(|l| l.number == launch) => {
                    self.take(input)
                }
                _ => {}
            }
            if now >= next_tick {
                next_tick = now + TICK;
                self.carry_out();
                self.tick(now);
            }
        }
        self.launch = None;
        (finished.unwrap_or_else(|| self.coordinator.report()), self.guests)
    }

    fn take(&mut self, input: Input) {
        let Some(launch) = &mut self.launch else { return };
        let is_alive = |process| launch.members.get(&process).is_some_and(|m| m.stream.is_some());
        match input {
            Input::Hello(hello, stream) => self.greet(hello, stream),
            Input::Line(process, Upward::Pulse(pulse)) if is_alive(process) => {
                let works = self.coordinator.is_seated(process) && !self.coordinator.is_launching();
                launch.watch.pulse(process, pulse, works);
            }
            Input::Line(process, Upward::Notice(generation, notice)) if is_alive(process) => {
                launch.watch.heard(process);
                let is_gone = matches!(
                    (&notice, &self.start),
                    (Notice::Leaving { .. }, Start::Embedded { .. })
                );
                self.coordinator.notice(process, generation, notice);
                if is_gone {
                    self.closed(process);
                }
            }
            Input::Closed(process) if is_alive(process) => self.closed(process),
            _ => {}
        }
    }

    fn closed(&mut self, process: Process) {
        // The ranks of a dead `mpirun` die too, and it is that which is to blame.
        if !self.check_launcher() {
            self.coordinator.lost(process, "died");
        }
    }

    fn greet(&mut self, hello: Hello, stream: Arc<TcpStream>) {
        let Some(launch) = &mut self.launch else { return };
        let Hello { process, pid, host, version, library, .. } = hello;
        if version != env!("CARGO_PKG_VERSION") {
            let why = format!(
                "the program has ftcore {version}, but this supervisor {}",
                env!("CARGO_PKG_VERSION")
            );
            return self.coordinator.abort(&Error::input(why));
        }
        if let Start::Launcher(launcher) = &self.start
            && let Err(error) = launcher.accept(&library)
        {
            // Ended before its connection is, so that it has nothing to say about that.
            launch.members.insert(process, Member { stream: Some(stream), pid: Pid::hold(pid) });
            return self.coordinator.abort(&error);
        }
        if process.index() >= self.plan.processes() || launch.members.contains_key(&process) {
            return drop(stream.shutdown(Shutdown::Both));
        }
        let crowded =
            self.plan.steppers() * self.plan.threads + self.plan.holders + self.plan.loggers
                > capacity::cores();
        let welcome = Welcome {
            plan: (*self.plan).clone(),
            launch: launch.number,
            directory: self.directory.into(),
            crowded,
        };
        // If this fails, the connection's end follows.
        let _ = connection::write_line(&*stream, &welcome);
        let is_own = matches!(self.start, Start::Launcher(_));
        self.guests.extend((!is_own).then(|| stream.clone()));
        launch.members.insert(
            process,
            Member { stream: Some(stream), pid: Pid::hold(pid).filter(|_| is_own) },
        );
        launch.watch.heard(process);
        self.has_met = true;
        self.coordinator.hello(process, pid, host);
    }

    /// True if `mpirun` has ended too soon.
    fn check_launcher(&mut self) -> bool {
        let Some(launch) = self.launch.as_mut().filter(|_| !self.coordinator.is_ending()) else {
            return false;
        };
        let Some(status) = launch.mpirun.as_mut().and_then(Mpirun::exit) else { return false };
        match status.code() {
            // Once could be a signal to `mpirun`.
            Some(_) if launch.number > 0 && !self.has_met => {
                self.coordinator.abort(&Error::program(
                    "the program ended without joining the job: it must call ftcore::main",
                ))
            }
            // All its processes have gone, and their connections are about to say so.
            Some(0) if launch.members.values().any(|member| member.stream.is_some()) => {
                return false;
            }
            _ => self.coordinator.broken(&format!("mpirun died ({status})")),
        }
        true
    }

    fn tick(&mut self, now: Duration) {
        match self.signals.take() {
            Some(Request::Stop(signal)) => self.coordinator.stop(format!("stopped by {signal}")),
            Some(Request::Abort) => self.coordinator.abort(&Error::lost("interrupted twice")),
            None if self.limit.take_if(|limit| *limit <= now).is_some() => {
                self.coordinator.stop("stopped at the time limit".into());
            }
            None => {}
        }
        if self.check_launcher() {
            return;
        }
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
                let stream =
                    self.launch.as_ref().and_then(|l| l.members.get(&process)?.stream.as_deref());
                // Half an order is worse than none, so the process then counts as dead.
                if let Some(stream) =
                    stream.filter(|&stream| connection::write_line(stream, &order).is_err())
                {
                    let _ = stream.shutdown(Shutdown::Read);
                }
            }
            Command::Kill(process) => self.kill(process),
            // What cannot be removed now goes with the directory.
            Command::Remove(store) => {
                drop(fs::remove_dir_all(self.directory.join(store.to_string())))
            }
            Command::Publish(kept) => {
                let outcome = self.vault.map_or(Ok(()), |vault| vault.publish(&kept));
                self.coordinator.published(outcome.map_err(|error| error.to_string()));
            }
            Command::DiscardPartial => self.vault.into_iter().for_each(Vault::discard_partial),
            Command::Announce(event) => (self.observe)(&event),
        }
    }

    fn kill(&mut self, process: Process) {
        let Some(launch) = &mut self.launch else { return };
        launch.watch.gone(process);
        if let Some(member) = launch.members.get_mut(&process) {
            // Signalled first, so that it never finds its connection closed and clears the stores.
            member.pid.iter().for_each(Pid::kill);
            member.stream = None;
        }
    }

    fn relaunch(&mut self, number: u32) -> io::Result<()> {
        let files = |number| self.directory.join(format!("mpi-{number}"));
        if let Some(old) = self.launch.take().map(|old| old.number) {
            let _ = fs::remove_dir_all(files(old));
        }
        let many_hosts = matches!(self.start, Start::Embedded { many_hosts: true, .. });
        let listener = Listener::open(number, self.inputs.0.clone(), many_hosts)?;
        let host =
            if many_hosts { connection::host_name() } else { listener.address.ip().to_string() };
        let address = format!("{host}:{}", listener.address.port());
        let mpirun = match &self.start {
            Start::Launcher(launcher) => {
                let variables = [(ADDRESS_VARIABLE, &*address), (TOKEN_VARIABLE, &*listener.token)];
                let mpirun = launcher.start(&self.plan, &files(number), &variables)?;
                (self.observe)(&Event::Launched { pid: mpirun.pid() });
                Some(mpirun)
            }
            Start::Embedded { invite, .. } => {
                let invitation =
                    (number == 0).then(|| invite.send(Ok((address, listener.token.clone()))).ok());
                invitation.flatten().ok_or_else(|| io::Error::other("there is no supervisor"))?;
                None
            }
        };
        let watch = Watch::new(self.plan.options.patience);
        self.launch =
            Some(Launch { number, _listener: listener, mpirun, members: BTreeMap::new(), watch });
        Ok(())
    }
}
