//! A process's end of the control connection.

mod heartbeat;
mod hello;
mod orders;

use std::collections::VecDeque;
use std::fs;
use std::io::{self, BufReader};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use ftcore_launch::{EXIT_LIMIT, HostLock};
use ftcore_os::connection::{self, FromProcess, Hello, LONGEST_LINE, LinkFault, Welcome};
use ftcore_os::dial::{ControlReader, SupervisorAddresses};
use ftcore_os::doorbell::{DoorbellTable, Doorbells};
use ftcore_os::store::heap_path;
use ftcore_os::{apart, host_command, locked, transfer};
use ftcore_proto::control::{Termination, ToRank, ToSupervisor, ViewChange};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{Generation, ProcessId, StoreId};

use self::heartbeat::Beats;
use self::hello::hello;
use super::activity::Activity;
use super::capabilities::Capabilities;
use super::signals::Deferred;
use super::threads::start_service;
use crate::driver::Control;

const GREETING_LIMIT: Duration = Duration::from_secs(60);

/// A process joins one job in its life. A restored one finds its own here, where the image's was.
#[unsafe(link_section = "ftcore_apart")]
static CONNECTION: OnceLock<SupervisorConnection> = OnceLock::new();

pub(super) struct SupervisorConnection {
    /// A forked child has the connection too, but no place in the job.
    pid: u32,
    pub process: ProcessId,
    pub welcome: Welcome,
    pub doorbells: Arc<DoorbellTable>,
    /// Whether its last packet has gone or come by way of its courier.
    pub is_far: AtomicBool,
    pub activity: Activity,
    /// Processes that were sent a flush since the program last nudged them.
    pub to_nudge: Mutex<Vec<ProcessId>>,
    /// `None` in a job on one host.
    host_lock: Option<HostLock>,
    signals: Option<Deferred>,
    beats: Mutex<Beats>,
    /// The file whose absence shows that this process's store has been deleted.
    store: OnceLock<PathBuf>,
    has_ended: AtomicBool,
    stream: Mutex<TcpStream>,
    messages: Mutex<VecDeque<ToRank>>,
    has_messages: AtomicBool,
    /// What other threads have to say once the rank's determinants are safe, and how much that is.
    held: (Mutex<VecDeque<ToSupervisor>>, AtomicUsize),
}

impl SupervisorConnection {
    /// That of this process, if it has joined a job.
    pub fn own() -> Option<&'static Self> {
        CONNECTION.get().filter(|connection| connection.pid == ftcore_os::pid::own())
    }

    /// It is not `is_supervised` where the supervisor is a thread of process 0.
    pub fn connect(
        address: &str,
        token: String,
        process: ProcessId,
        capabilities: Capabilities,
        is_supervised: bool,
    ) -> Result<&'static Self> {
        let hello = hello(token, process, capabilities, is_supervised);
        Self::try_connect(address, hello, is_supervised).map_err(|error| {
            Error::lost(format!("cannot join the supervisor at {address}: {error}"))
        })
    }

    fn try_connect(address: &str, hello: Hello, is_supervised: bool) -> io::Result<&'static Self> {
        let mut addresses = SupervisorAddresses::new(address, &hello.token)?;
        let stream = apart::descriptor(addresses.dial()?);
        transfer::use_supervisor(&addresses, &hello.token);
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(GREETING_LIMIT))?;
        connection::write_line(&stream, &hello)?;
        let copy = apart::descriptor(stream.try_clone()?);
        let mut reader = BufReader::new(ControlReader::new(copy, addresses));
        let welcome: Welcome = connection::read_line(&mut reader, LONGEST_LINE)?;
        reader.get_mut().wait_while_reachable(welcome.plan.settings.patience.saturating_mul(2))?;
        let host_lock =
            welcome.plan.spans_hosts.then(|| HostLock::take(&welcome.directory)).transpose()?;
        let files = host_command::mpi_files(&welcome.directory, welcome.launch);
        fs::create_dir_all(&files)?;
        // With no checkpoint to take, an MPI program has its signals to itself.
        let defers = welcome.plan.settings.checkpoint_dir.is_some() || !hello.program.is_carried();
        let signals = (is_supervised && defers).then(Deferred::catch).transpose()?;
        let connection = Self {
            pid: ftcore_os::pid::own(),
            process: hello.process,
            signals,
            beats: Beats::new().into(),
            store: OnceLock::new(),
            has_ended: AtomicBool::new(false),
            doorbells: DoorbellTable::open(&files, welcome.plan.processes())?.into(),
            is_far: AtomicBool::new(false),
            welcome,
            activity: Activity::default(),
            to_nudge: Mutex::default(),
            host_lock,
            stream: Mutex::new(stream),
            messages: Mutex::default(),
            has_messages: AtomicBool::new(false),
            held: Default::default(),
        };
        CONNECTION
            .set(connection)
            .map_err(|_| io::Error::other("the process has joined before"))?;
        let (supervisor, reader) = (CONNECTION.wait(), Mutex::new(reader));
        supervisor.own_doorbells().announce();
        start_service("ftcore-control", move || supervisor.listen(&mut locked(&reader)))?;
        start_service("ftcore-beat", || supervisor.beat())?;
        for &command in &supervisor.welcome.host_commands {
            host_command::run(command, &supervisor.welcome.directory, EXIT_LIMIT);
        }
        Ok(supervisor)
    }

    #[inline]
    pub fn own_doorbells(&self) -> &Doorbells {
        self.doorbells.of(self.process)
    }

    fn write(&self, line: &FromProcess) {
        // If the supervisor has gone, the listening thread deals with it.
        let _ = connection::write_line(&*locked(&self.stream), line);
    }

    pub fn notify(&self, generation: Generation, message: ToSupervisor) {
        if matches!(message, ToSupervisor::Failed { .. }) {
            ftcore_os::agent::die_with_agent();
        }
        self.write(&FromProcess::ToSupervisor(generation, message));
    }

    pub fn hold(&self, message: ToSupervisor) {
        let mut held = locked(&self.held.0);
        held.push_back(message);
        self.held.1.store(held.len(), SeqCst);
        self.own_doorbells().program.ring_if_asleep();
        self.own_doorbells().progress_thread.ring();
    }

    pub fn report_exit(&self, exit: Termination) {
        self.write(&FromProcess::Exiting(exit));
    }

    pub fn report_broken_link(&self, peer: ProcessId, fault: LinkFault) {
        self.write(&FromProcess::BrokenLink(peer, fault));
    }

    /// Whether the supervisor has declared the end.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    pub fn watch_store(&self, store: StoreId) {
        self.store.get_or_init(|| heap_path(&self.welcome.directory, store));
    }

    /// The directory that this launch has on this host.
    pub fn files(&self) -> PathBuf {
        host_command::mpi_files(&self.welcome.directory, self.welcome.launch)
    }

    /// Makes the job's standard input, from its beginning, this process's own.
    pub fn fetch_stdin(&self) -> io::Result<()> {
        Ok(rustix::stdio::dup2_stdin(transfer::stdin()?)?)
    }

    #[inline]
    pub fn message(&self) -> Option<ToRank> {
        if !self.has_messages.load(SeqCst) {
            return None;
        }
        let mut messages = locked(&self.messages);
        self.has_messages.store(messages.len() > 1, SeqCst);
        messages.pop_front()
    }

    /// Sleeps until there is a message, or the supervisor has gone and the process with it.
    pub fn await_message(&self) -> ToRank {
        loop {
            if let Some(message) = self.message() {
                return message;
            }
            self.own_doorbells().program.sleep(Duration::from_secs(60), || false);
        }
    }

    /// The view change that gives this process a rank, unless the job ends first.
    pub fn await_rank(&self) -> Option<Box<ViewChange>> {
        match self.await_message() {
            ToRank::ViewChange(view) => Some(view),
            ToRank::Dismiss(status) => self.exit(status),
            _ => None,
        }
    }
}

impl Control for &'static SupervisorConnection {
    fn send(&self, generation: Generation, message: ToSupervisor) {
        self.notify(generation, message);
    }

    fn receive(&self) -> Option<ToRank> {
        self.message()
    }

    fn held(&self) -> usize {
        self.held.1.load(SeqCst)
    }

    fn release(&self, count: usize) {
        let mut held = locked(&self.held.0);
        let count = count.min(held.len());
        for message in held.drain(..count) {
            self.notify(Generation::default(), message);
        }
        self.held.1.store(held.len(), SeqCst);
    }
}
