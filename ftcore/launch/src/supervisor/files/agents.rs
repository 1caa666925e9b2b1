//! The connections of one launch's agents. A thread reads each, so that no record waits for the event loop.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use ftcore_files::log;
use ftcore_files::places::Places;
use ftcore_files::record::SetAside;
use ftcore_files::status::Volume;
use ftcore_files::wire::{self, LEASE, Order, Report, Task};
use ftcore_os::pid::Pid;
use ftcore_proto::ids::ProcessId;

use crate::supervisor::connections::{Input, InputSender};

/// How long an agent has to stop its command, before it is given up.
const STOP_LIMIT: Duration = Duration::from_secs(3);
/// A task may take this many times the patience.
const TASK_LIMIT: u32 = 360;
const STACK: usize = 256 << 10;

/// What both the event loop and the reading thread write to.
struct Connection {
    stream: TcpStream,
    /// When the agent was last told that it may go on. `None` once it has been given up.
    answered: Option<Instant>,
    /// Why its records are missing, if some are.
    failure: Option<String>,
}

pub(super) struct Agent {
    connection: Arc<Mutex<Connection>>,
    /// Its last word, and the answers to its tasks.
    replies: Receiver<Report>,
    /// Only for one on this host.
    pub handle: Option<Pid>,
    /// `None` until it has introduced itself.
    pub volumes: Option<Vec<Volume>>,
    pub is_started: bool,
    is_stopped: bool,
}

#[derive(Default)]
pub(super) struct Agents(pub BTreeMap<ProcessId, Agent>);

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Reader {
    connection: Arc<Mutex<Connection>>,
    log: Arc<File>,
    replies: Sender<Report>,
    inputs: InputSender,
    origin: (u32, ProcessId),
}

impl Reader {
    fn append(&self, bytes: &[u8], awaits_answer: bool, is_synced: bool) -> io::Result<()> {
        let mut connection = locked(&self.connection);
        connection.answered.ok_or(io::ErrorKind::NotConnected)?;
        let sync = |()| if is_synced { self.log.sync_data() } else { Ok(()) };
        if let Err(error) = log::append(&self.log, bytes).and_then(sync) {
            connection.failure.get_or_insert(error.to_string());
        }
        if awaits_answer {
            connection.answered = Some(Instant::now());
            wire::send(&connection.stream, &Order::Appended)?;
        }
        Ok(())
    }

    fn run(self, stream: TcpStream) {
        let (mut stream, mut has_stopped) = (BufReader::new(stream), false);
        let (launch, process) = self.origin;
        // A channel that is closed has no more use for the report.
        while let Ok(report) = wire::receive(&mut stream) {
            match report {
                Report::Frames { bytes, awaits_answer, is_synced } => {
                    if self.append(&bytes, awaits_answer, is_synced).is_err() {
                        break;
                    }
                }
                Report::Failed(why) => drop(locked(&self.connection).failure.get_or_insert(why)),
                Report::Stopped | Report::Done(_) => {
                    has_stopped |= matches!(report, Report::Stopped);
                    drop(self.replies.send(report));
                }
                _ => drop(self.inputs.send((launch, Input::Agent(process, report)))),
            }
        }
        drop(self.replies);
        if !has_stopped {
            drop(self.inputs.send((launch, Input::AgentLost(process))));
        }
    }
}

impl Agent {
    pub fn start(
        stream: TcpStream,
        handle: Option<Pid>,
        log: Arc<File>,
        inputs: InputSender,
        origin: (u32, ProcessId),
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let own = stream.try_clone()?;
        let connection = Arc::new(Mutex::new(Connection {
            stream,
            answered: Some(Instant::now()),
            failure: None,
        }));
        let (sender, replies) = mpsc::channel();
        let reader =
            Reader { connection: connection.clone(), log, replies: sender, inputs, origin };
        thread::Builder::new()
            .name("ftcore-agent".into())
            .stack_size(STACK)
            .spawn(move || reader.run(own))?;
        let agent = Self {
            connection,
            replies,
            handle,
            volumes: None,
            is_started: false,
            is_stopped: false,
        };
        agent.send(&Order::Introduce);
        Ok(agent)
    }

    /// Half an order is worse than none, so the agent then counts as lost.
    pub fn send(&self, order: &Order) {
        let stream = &locked(&self.connection).stream;
        if wire::send(stream, order).is_err() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn sees(&self, volume: Volume) -> bool {
        self.volumes.as_ref().is_some_and(|volumes| volumes.binary_search(&volume).is_ok())
    }

    pub fn take_failure(&self) -> Option<String> {
        locked(&self.connection).failure.take()
    }

    /// `None` if the agent has gone.
    pub fn run(
        &mut self,
        places: &Places,
        task: Task,
        patience: Duration,
    ) -> Option<Result<SetAside, String>> {
        self.send(&Order::Task(places.clone().into(), task));
        match self.replies.recv_timeout(patience.saturating_mul(TASK_LIMIT)) {
            Ok(Report::Done(outcome)) => return Some(outcome),
            Ok(_) => self.is_stopped = true,
            Err(_) => {}
        }
        None
    }

    /// Returns once nothing that the agent has let go on can change a file any more.
    fn await_stop(&mut self, deadline: Instant) {
        while !self.is_stopped && self.is_started {
            match self.replies.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(report) => self.is_stopped = matches!(report, Report::Stopped),
                Err(_) => return self.give_up(),
            }
        }
    }

    fn give_up(&mut self) {
        self.is_stopped = true;
        let mut connection = locked(&self.connection);
        let answered = connection.answered.take();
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

impl Drop for Agent {
    fn drop(&mut self) {
        // That ends its thread. It may be closed already.
        let _ = locked(&self.connection).stream.shutdown(Shutdown::Both);
    }
}

impl Agents {
    pub fn send(&self, process: ProcessId, order: &Order) {
        self.0.get(&process).into_iter().for_each(|agent| agent.send(order));
    }

    /// Ends the commands of those that `is_meant`, and waits for their last records.
    pub fn stop(&mut self, is_meant: impl Fn(ProcessId) -> bool) {
        let deadline = Instant::now() + STOP_LIMIT;
        let mut meant =
            Vec::from_iter(self.0.iter_mut().filter(|(process, _)| is_meant(**process)));
        meant.iter().for_each(|(_, agent)| agent.send(&Order::Stop));
        meant.iter_mut().for_each(|(_, agent)| agent.await_stop(deadline));
    }

    /// Those that can take a task.
    pub fn living(&mut self) -> impl Iterator<Item = &mut Agent> {
        self.0.values_mut().filter(|agent| !agent.is_stopped && agent.volumes.is_some())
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
