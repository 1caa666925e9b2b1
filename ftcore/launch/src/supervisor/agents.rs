//! The connections of one launch's agents. A thread reads each, so that no record waits for the event loop.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ftcore_agent::wire::{self, AgentReport, Introduction, LEASE, Order};
use ftcore_files::log;
use ftcore_files::places::Places;
use ftcore_files::record::SetAside;
use ftcore_files::status::Volume;
use ftcore_files::task::Task;
use ftcore_os::connection::Hello;
use ftcore_os::locked;
use ftcore_os::pid::Pid;
use ftcore_proto::ids::ProcessId;
use ftcore_proto::plan::Joining;

use crate::supervisor::connections::{InputSender, LoopInput};

/// How long an agent has to stop its command, before it is given up.
const STOP_LIMIT: Duration = Duration::from_secs(3);
/// A task may take this many times the patience.
const TASK_LIMIT: u32 = 360;
const STACK: usize = 256 << 10;

/// What both the event loop and the reading thread write to.
struct AgentConnection {
    stream: TcpStream,
    /// When the agent was last told that it may go on. `None` once it has been given up.
    answered: Option<Instant>,
    /// Why its records are missing, if some are.
    failure: Option<String>,
}

/// How far an agent's process has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AgentPhase {
    Idle,
    /// Its command runs, since this time on the clock of stalls, and has not joined.
    Started(Duration),
    Joined,
    /// The process has closed its connection, and its command may run on.
    Left,
    Stopped,
    /// The agent itself has gone.
    Lost,
}

pub(super) struct AgentRecord {
    connection: Arc<Mutex<AgentConnection>>,
    /// The last word on each of its processes, and the answers to its tasks.
    replies: Receiver<(ProcessId, AgentReport)>,
    /// Only for one on this host.
    pub handle: Option<Pid>,
    pub pid: u32,
    pub host: String,
    /// `None` until it is ready.
    pub volumes: Option<Vec<Volume>>,
    /// Its newest.
    pub process: ProcessId,
    pub phase: AgentPhase,
    /// The heartbeats that its process has had since its own last one.
    pub missed_beats: u32,
    /// Whether it stays when its command has ended.
    lingers: bool,
}

#[derive(Default)]
pub(super) struct Agents {
    /// By their numbers.
    all: BTreeMap<usize, AgentRecord>,
    /// How many the launch has.
    count: usize,
    ready: usize,
}

struct AgentReader {
    connection: Arc<Mutex<AgentConnection>>,
    /// `None` in a job that watches no files.
    log: Option<Arc<File>>,
    replies: Sender<(ProcessId, AgentReport)>,
    inputs: InputSender,
    origin: (u32, ProcessId),
    lingers: bool,
}

impl AgentReader {
    fn append(&self, bytes: &[u8], asker: Option<ProcessId>, is_synced: bool) -> io::Result<()> {
        let mut connection = locked(&self.connection);
        let (log, _) =
            self.log.as_ref().zip(connection.answered).ok_or(io::ErrorKind::NotConnected)?;
        let sync = |()| if is_synced { log.sync_data() } else { Ok(()) };
        if let Err(error) = log::append(log, bytes).and_then(sync) {
            connection.failure.get_or_insert(error.to_string());
        }
        if let Some(process) = asker {
            connection.answered = Some(Instant::now());
            wire::send(&connection.stream, &(process, Order::Appended))?;
        }
        Ok(())
    }

    fn run(self, stream: TcpStream) {
        let (mut stream, mut has_stopped) = (BufReader::new(stream), false);
        let (launch, number) = self.origin;
        // A channel that is closed has no more use for the report.
        while let Ok((process, report)) = wire::receive(&mut stream) {
            match report {
                AgentReport::Frames { bytes, awaits_answer, is_synced } => {
                    if self.append(&bytes, awaits_answer.then_some(process), is_synced).is_err() {
                        break;
                    }
                }
                AgentReport::Failed(why) => {
                    locked(&self.connection).failure.get_or_insert(why);
                }
                AgentReport::Stopped | AgentReport::Done(_) => {
                    has_stopped |= matches!(report, AgentReport::Stopped);
                    drop(self.replies.send((process, report)));
                }
                // A full queue must not hold up the agent's last word.
                AgentReport::Beat => {
                    drop(self.inputs.try_send((launch, LoopInput::Agent(process, report))))
                }
                _ => drop(self.inputs.send((launch, LoopInput::Agent(process, report)))),
            }
        }
        drop(self.replies);
        if self.lingers || !has_stopped {
            drop(self.inputs.send((launch, LoopInput::AgentLost(number))));
        }
    }
}

impl AgentRecord {
    pub fn start(
        (hello, stream, is_local): (&Hello, TcpStream, bool),
        introduction: Introduction,
        log: Option<Arc<File>>,
        inputs: InputSender,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let own = stream.try_clone()?;
        let connection = Arc::new(Mutex::new(AgentConnection {
            stream,
            answered: Some(Instant::now()),
            failure: None,
        }));
        let (origin, lingers) =
            ((introduction.launch, hello.process), introduction.joining == Joining::ByAgents);
        let (sender, replies) = mpsc::channel();
        let reader = AgentReader {
            connection: connection.clone(),
            log,
            replies: sender,
            inputs,
            origin,
            lingers,
        };
        thread::Builder::new()
            .name("ftcore-agent".into())
            .stack_size(STACK)
            .spawn(move || reader.run(own))?;
        let agent = Self {
            connection,
            replies,
            handle: Pid::hold(hello.pid).filter(|_| is_local),
            pid: hello.pid,
            host: hello.host.clone(),
            volumes: None,
            process: hello.process,
            phase: AgentPhase::Idle,
            missed_beats: 0,
            lingers,
        };
        agent.send(&Order::Introduce(introduction));
        Ok(agent)
    }

    /// Half an order is worse than none, so the agent then counts as lost.
    pub fn send(&self, order: &Order) {
        let stream = &locked(&self.connection).stream;
        if wire::send(stream, &(self.process, order)).is_err() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn sees(&self, volume: Volume) -> bool {
        self.volumes.as_ref().is_some_and(|volumes| volumes.binary_search(&volume).is_ok())
    }

    pub fn take_failure(&self) -> Option<String> {
        locked(&self.connection).failure.take()
    }

    pub fn has_command(&self) -> bool {
        matches!(self.phase, AgentPhase::Started(_) | AgentPhase::Joined | AgentPhase::Left)
    }

    /// Waits for its next reply. The inner `None` is a last word, which this has noted.
    fn reply(&mut self, limit: Duration) -> Option<Option<Result<SetAside, String>>> {
        match self.replies.recv_timeout(limit).ok()? {
            (_, AgentReport::Done(outcome)) => return Some(Some(outcome)),
            (process, _) if process == self.process => self.phase = AgentPhase::Stopped,
            _ => {}
        }
        Some(None)
    }

    /// `None` if the agent has gone.
    pub fn run(
        &mut self,
        places: &Places,
        task: Task,
        patience: Duration,
    ) -> Option<Result<SetAside, String>> {
        self.send(&Order::Task(places.clone().into(), task));
        std::iter::from_fn(|| self.reply(patience.saturating_mul(TASK_LIMIT))).flatten().next()
    }

    /// Returns once nothing that the agent has let go on can change a file any more.
    fn await_stop(&mut self, deadline: Instant) {
        while self.has_command() {
            if self.reply(deadline.saturating_duration_since(Instant::now())).is_none() {
                self.give_up();
            }
        }
    }

    /// An agent that can still hear ends by itself, once its connection has.
    pub fn give_up(&mut self) {
        let had_command = self.has_command();
        self.phase = AgentPhase::Lost;
        let mut connection = locked(&self.connection);
        let answered = connection.answered.take().filter(|_| had_command);
        // It may be closed already.
        let _ = connection.stream.shutdown(Shutdown::Both);
        drop(connection);
        match (&self.handle, answered) {
            (Some(handle), _) => handle.kill(),
            (None, Some(answered)) => thread::sleep(LEASE.saturating_sub(answered.elapsed())),
            (None, None) => {}
        }
    }
}

impl Drop for AgentRecord {
    fn drop(&mut self) {
        // That ends its thread. It may be closed already.
        let _ = locked(&self.connection).stream.shutdown(Shutdown::Both);
    }
}

impl Agents {
    pub fn new(count: usize) -> Self {
        Self { count, ..Self::default() }
    }

    /// Whether an agent of this number has yet to connect.
    pub fn awaits(&self, number: ProcessId) -> bool {
        number.index() < self.count && !self.all.contains_key(&number.index())
    }

    pub fn insert(&mut self, agent: AgentRecord) {
        self.all.insert(agent.process.index(), agent);
    }

    /// An agent has said what its host sees. True once all have.
    pub fn note_ready(&mut self, number: ProcessId, volumes: Vec<Volume>) -> bool {
        let earlier = self.behind(number).map(|agent| agent.volumes.replace(volumes));
        self.ready += usize::from(earlier == Some(None));
        self.ready == self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &AgentRecord> {
        self.all.values()
    }

    /// The agent of any process, old or new.
    pub fn behind(&mut self, process: ProcessId) -> Option<&mut AgentRecord> {
        self.all.get_mut(&process.agent(self.count))
    }

    /// The agent whose newest process this is.
    pub fn of(&mut self, process: ProcessId) -> Option<&mut AgentRecord> {
        self.behind(process).filter(|agent| agent.process == process)
    }

    pub fn get(&self, process: ProcessId) -> Option<&AgentRecord> {
        self.all.get(&process.agent(self.count)).filter(|agent| agent.process == process)
    }

    pub fn send(&self, process: ProcessId, order: &Order) {
        self.get(process).into_iter().for_each(|agent| agent.send(order));
    }

    /// Ends the commands of those that `is_meant`, and waits for their last records.
    pub fn stop(&mut self, is_meant: impl Fn(ProcessId) -> bool) {
        let deadline = Instant::now() + STOP_LIMIT;
        let is_meant = |agent: &&mut AgentRecord| agent.has_command() && is_meant(agent.process);
        let mut meant = Vec::from_iter(self.all.values_mut().filter(is_meant));
        meant.iter().for_each(|agent| agent.send(&Order::Stop));
        meant.iter_mut().for_each(|agent| agent.await_stop(deadline));
    }

    /// Those that can take a task.
    pub fn living(&mut self) -> impl Iterator<Item = &mut AgentRecord> {
        self.all.values_mut().filter(|agent| match agent.phase {
            AgentPhase::Lost => false,
            AgentPhase::Stopped => agent.lingers,
            _ => agent.volumes.is_some(),
        })
    }

    /// Runs a task on a host that sees a volume.
    pub fn run(
        &mut self,
        volume: Volume,
        places: &Places,
        task: &Task,
        patience: Duration,
    ) -> Option<Result<SetAside, String>> {
        self.living()
            .filter(|agent| agent.sees(volume))
            .find_map(|agent| agent.run(places, task.clone(), patience))
    }
}
