//! An agent that takes the supervisor's orders. It runs one command after another, if it is told to.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use ftcore_files::record::START;
use ftcore_files::status::volumes;
use ftcore_os::connection::HEARTBEAT_PERIOD;
use ftcore_os::dial::Reachability;
use ftcore_os::locked;
use ftcore_proto::ids::ProcessId;
use ftcore_proto::plan::Joining;
use rustix::process::{Pid, Signal};
use rustix::thread::CpuSet;

use crate::command::{self, CommandProgress, Given, KILLED, report_end, say};
use crate::filter::SeccompFilter;
use crate::link::{Orders, SupervisorLink};
use crate::requests::{SharedNews, WatchedCommand};
use crate::tripwire::Tripwire;
use crate::wire::{AgentReport, CommandStart, Introduction, Order};
use crate::{family, invocation, seccomp};

/// How long a killed process may take to go.
pub const EXIT_LIMIT: Duration = Duration::from_secs(5);
/// How long the command has to leave by itself once the supervisor has gone.
const ORPHAN_LIMIT: Duration = Duration::from_secs(2);
const CHILD_PERIOD: Duration = Duration::from_millis(10);

/// The agent's place on its host and in the launcher's MPI, which the crates above this one know.
pub trait Site: Send + Sync {
    /// Called at each heartbeat. False if the courier has not come round since the last.
    fn is_alive(&self) -> bool;
    /// The agent's rank has these processors.
    fn move_beside(&self, cores: CpuSet);
    /// The agent with this number is no more.
    fn forget(&self, agent: ProcessId);
    /// The agent now stands for this process, and its earlier ones are dead.
    fn renew(&self, process: ProcessId);
    /// The agent has no supervisor any more, and no command.
    fn leave(&self, supervisor: Reachability);
}

/// Takes the agent's place. It may block until all agents have.
pub type Join = fn(ProcessId, &Introduction) -> io::Result<Arc<dyn Site>>;

/// What the main thread waits for.
enum AgentEvent {
    /// With where the answers to the process's records come, and the other news of it.
    Start(ProcessId, Box<CommandStart>, Receiver<()>, SharedNews),
    /// Any other order that concerns a command.
    Order(ProcessId, Order),
    Command(ProcessId, CommandProgress),
    /// No more orders will come.
    Orphaned(Reachability),
    Failed(io::Error),
}

/// A command that has been started.
struct RunningCommand {
    link: SupervisorLink,
    watched: Option<Arc<WatchedCommand>>,
    group: Option<Pid>,
    /// Those that have come before it had a group.
    signals: Vec<Signal>,
    /// Once it has ended well, and its children are awaited.
    has_succeeded: bool,
}

struct Agent {
    link: SupervisorLink,
    given: Given,
    introduction: Introduction,
    site: Arc<dyn Site>,
    tripwire: Option<Tripwire>,
    filter: Option<SeccompFilter>,
    events: Sender<AgentEvent>,
    run: Option<RunningCommand>,
}

fn spawn(
    events: &Sender<AgentEvent>,
    work: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let events = events.clone();
    // The main thread may have ended the agent already.
    thread::Builder::new()
        .spawn(move || work().or_else(|error| events.send(AgentEvent::Failed(error))))
        .map(drop)
}

/// Returns once there is nothing more to run. `keeper` is the agent's parent.
pub fn serve(number: ProcessId, mut given: Given, keeper: u32, join: Join) -> io::Result<()> {
    let (sender, events) = mpsc::channel();
    // Until it has a command, the agent may as well die with its keeper.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let (link, mut orders) = SupervisorLink::connect(number)?;
    let (_, Order::Introduce(introduction)) = orders.next()? else {
        return Err(io::Error::other("the launch is over"));
    };
    orders.limit(introduction.patience.saturating_mul(2))?;
    let site = join(number, &introduction)?;
    let alarm = link.clone();
    // A supervisor that has gone has no more use for it.
    let on_trip = move || drop(alarm.send(&AgentReport::Bypassed));
    let is_apart = introduction.joining == Joining::ByAgents;
    let tripwire = is_apart.then(|| Tripwire::lay(&mut given.environment, on_trip)).transpose()?;
    let (beater, own_site) = (link.clone(), site.clone());
    spawn(&sender, move || beat(&beater, &*own_site, keeper))?;
    rustix::process::set_parent_process_death_signal(None)?;
    link.send(&AgentReport::Hello { volumes: volumes()?, unwatched: seccomp::probe().err() })?;
    let (follower, own_site, forward) = (link.clone(), site.clone(), sender.clone());
    spawn(&sender, move || follow(&follower, orders, &*own_site, &forward))?;
    let (filter, run) = (None, None);
    Agent { link, given, introduction, site, tripwire, filter, events: sender, run }.serve(&events)
}

fn beat(link: &SupervisorLink, site: &dyn Site, keeper: u32) -> io::Result<()> {
    while std::os::unix::process::parent_id() == keeper {
        if site.is_alive() {
            // If the supervisor has gone, the orders end too.
            let _ = link.send(&AgentReport::Beat);
        }
        thread::sleep(HEARTBEAT_PERIOD);
    }
    // The launcher has killed the keeper, and so means the command.
    family::kill();
    die()
}

fn die() -> io::Result<()> {
    Ok(rustix::process::kill_process(rustix::process::getpid(), Signal::KILL)?)
}

/// Follows the supervisor's orders until it has gone. It takes no lock that a waiting record holds.
fn follow(
    link: &SupervisorLink,
    mut orders: Orders,
    site: &dyn Site,
    events: &Sender<AgentEvent>,
) -> io::Result<()> {
    let tell = |event| events.send(event).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
    let (mut current, mut news, mut answered) = (link.1, SharedNews::default(), None::<Sender<()>>);
    while let Ok((process, order)) = orders.next() {
        if process > current {
            (current, news, answered) = (process, SharedNews::default(), None);
            site.renew(process);
        }
        match order {
            Order::Task(places, task) => {
                let link = link.about(process);
                spawn(events, move || link.send(&AgentReport::Done(task.run(&places))))?
            }
            Order::Forget(agent) => site.forget(agent),
            _ if process < current => {}
            // An agent on the supervisor's host waits for no answer.
            Order::Appended => drop(answered.as_ref().map(|answered| answered.send(()))),
            Order::Views(views) => locked(&news.0).views = Some(*views),
            Order::Role { from, streams } => locked(&news.0).role = Some((from, streams)),
            Order::Start(start) => {
                let (sender, answers) = mpsc::channel();
                answered = Some(sender);
                tell(AgentEvent::Start(process, start, answers, news.clone()))?;
            }
            order => tell(AgentEvent::Order(process, order))?,
        }
        news.1.notify_all();
    }
    drop(answered);
    tell(AgentEvent::Orphaned(orders.probe()))
}

impl Agent {
    fn serve(mut self, events: &Receiver<AgentEvent>) -> io::Result<()> {
        loop {
            let event = match &self.run {
                Some(RunningCommand { has_succeeded: true, .. }) => {
                    events.recv_timeout(CHILD_PERIOD)
                }
                _ => events.recv().map_err(RecvTimeoutError::from),
            };
            let had_run = self.run.is_some();
            match event {
                Ok(AgentEvent::Start(process, start, answers, news)) => {
                    self.start(*start, (self.link.about(process), answers, news))?
                }
                Ok(AgentEvent::Order(_, Order::Die)) => {
                    self.finish(KILLED);
                    return die();
                }
                Ok(AgentEvent::Order(process, order)) => self.obey(process, order)?,
                Ok(AgentEvent::Command(process, progress)) => self.note(process, progress)?,
                Ok(AgentEvent::Orphaned(supervisor)) => return self.leave(supervisor, events),
                Ok(AgentEvent::Failed(error)) => return Err(error),
                Err(_) => self.await_children(),
            }
            if had_run && self.run.is_none() && self.introduction.joining != Joining::ByAgents {
                return Ok(());
            }
        }
    }

    fn start(
        &mut self,
        CommandStart { place, watch, images }: CommandStart,
        ends: (SupervisorLink, Receiver<()>, SharedNews),
    ) -> io::Result<()> {
        if self.run.is_some() {
            return Err(io::Error::other("it has been started twice"));
        }
        let (link, events) = (ends.0.clone(), self.events.clone());
        let process = link.1;
        let mut command = match &self.tripwire {
            Some(it) => self.given.command_apart((self.link.1, process), place, it.descriptor()),
            None => self.given.command(None),
        };
        command.iter_mut().for_each(command::set_apart);
        command.iter_mut().for_each(|command| command::prepare_for(images, command));
        // If the rank cannot be bound, its command says so.
        let cores = place.and_then(|place| invocation::cores(place).ok()?);
        cores.into_iter().for_each(|cores| self.site.move_beside(cores));
        // The main thread may have ended the agent already.
        let tell = move |progress| drop(events.send(AgentEvent::Command(process, progress)));
        let (work, mut watched) = (move || command::run(command, tell), None);
        if let Some(watching) = watch {
            let events = self.events.clone();
            let install = || {
                SeccompFilter::install(move |error| drop(events.send(AgentEvent::Failed(error))))
            };
            let filter = self.filter.take().map_or_else(install, Ok)?;
            watched = Some(filter.begin(ends, &self.introduction, watching)?);
            self.filter.insert(filter).run(work)?;
        } else {
            thread::Builder::new().spawn(work)?;
        }
        self.run = Some(RunningCommand {
            link,
            watched,
            group: None,
            signals: Vec::new(),
            has_succeeded: false,
        });
        Ok(())
    }

    fn obey(&mut self, process: ProcessId, order: Order) -> io::Result<()> {
        let Some(run) = self.run.as_mut().filter(|run| run.link.1 == process) else {
            return Ok(());
        };
        match order {
            Order::Signal(number) => {
                run.signals.extend(Signal::from_named_raw(number));
                run.pass_signals();
            }
            Order::Leave => {
                if let Some(shared) = &run.watched {
                    let mut watch = locked(&shared.watch);
                    watch.is_left = true;
                    watch.end_rehearsal(START, Vec::new())?;
                }
            }
            // A command that is still being started would be missed.
            Order::Stop if run.group.is_none() && !run.has_succeeded => {
                run.signals.push(Signal::KILL)
            }
            Order::Stop => self.finish(KILLED),
            _ => return Err(io::Error::other("it has been introduced twice")),
        }
        Ok(())
    }

    fn note(&mut self, process: ProcessId, progress: CommandProgress) -> io::Result<()> {
        let Some(run) = self.run.as_mut().filter(|run| run.link.1 == process) else {
            return Ok(());
        };
        match progress {
            CommandProgress::Started(pid) => {
                run.group = Pid::from_raw(pid as i32);
                run.pass_signals();
                // If the supervisor has gone, the orders end too.
                let _ = run.link.send(&AgentReport::Started(pid));
            }
            CommandProgress::Ended(0) => {
                run.has_succeeded = true;
                self.await_children();
            }
            CommandProgress::Ended(status) => self.finish(status),
        }
        Ok(())
    }

    /// A launcher waits for whatever can still print. No other child could go on without the watch.
    fn await_children(&mut self) {
        if family::members().into_iter().any(family::holds_output) {
            return;
        }
        for name in family::members().into_iter().filter_map(family::name_if_alive) {
            say(format_args!(
                "`{name}` has outlived its command, and is ended because its files can no longer be tracked"
            ));
        }
        self.finish(0);
    }

    /// Ends all that is left of the command, and reports its status.
    fn finish(&mut self, status: i32) {
        let Some(RunningCommand { link, watched, .. }) = self.run.take() else { return };
        let killed = family::kill();
        let await_exits = || killed.iter().for_each(|process| process.await_exit(EXIT_LIMIT));
        if let Some(shared) = watched {
            locked(&shared.news.0).is_over = true;
            shared.news.1.notify_all();
            let mut watch = locked(&shared.watch);
            // The kernel takes long to free a large process, and only a call under way can still change a file.
            if watch.recorder.has_calls_under_way() {
                await_exits();
            }
            watch.finish();
            shared.is_busy.notify_one();
        } else {
            await_exits();
        }
        // A supervisor that has gone has no more use for it.
        let _ = link.send(&AgentReport::Stopped);
        await_exits();
        report_end(link.1, status);
    }

    fn leave(mut self, supervisor: Reachability, events: &Receiver<AgentEvent>) -> io::Result<()> {
        // A process that has joined finds out too, and says so.
        while self.run.is_some()
            && let Ok(AgentEvent::Command(process, progress)) = events.recv_timeout(ORPHAN_LIMIT)
        {
            self.note(process, progress)?;
        }
        self.finish(KILLED);
        self.site.leave(supervisor);
        Ok(())
    }
}

impl RunningCommand {
    fn pass_signals(&mut self) {
        if let Some(group) = self.group {
            // The group may have ended already.
            self.signals
                .drain(..)
                .for_each(|it| _ = rustix::process::kill_process_group(group, it));
        }
    }
}
