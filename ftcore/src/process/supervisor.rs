//! A process's end of the control connection, and the two threads that tend it.

use std::collections::VecDeque;
use std::io::{self, BufReader};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{fs, thread};

use ftcore_launch::{EXIT_LIMIT, HostLock, library_version};
use ftcore_os::connection::{
    self, FromProcess, HEARTBEAT_PERIOD, Hello, LONGEST_LINE, LinkFault, PARENT_VARIABLE, Purpose,
    Welcome,
};
use ftcore_os::dial::{ControlReader, Reachability, SupervisorAddresses};
use ftcore_os::doorbell::{DoorbellTable, Doorbells};
use ftcore_os::interfaces::Interface;
use ftcore_os::store::heap_path;
use ftcore_os::{host_command, locked, remote_store, transfer};
use ftcore_proto::control::{Termination, ToRank, ToSupervisor, ViewChange};
use ftcore_proto::error::{Error, Result, Status};
use ftcore_proto::ids::{Generation, ProcessId, StoreId};
use ftcore_proto::plan::ProgramKind;

use super::activity::{Activity, ActivitySample};
use super::job_process::Entry;
use super::signals::Deferred;
use crate::driver::Control;

const GREETING_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct SupervisorConnection {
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
    /// It is not `is_supervised` where the supervisor is a thread of process 0.
    pub fn connect(
        address: &str,
        token: String,
        process: ProcessId,
        entry: Entry,
        is_supervised: bool,
    ) -> Result<Arc<Self>> {
        let parent = std::os::unix::process::parent_id().to_string();
        let hello = Hello {
            token,
            version: env!("CARGO_PKG_VERSION").into(),
            library: library_version().unwrap_or_default(),
            process,
            pid: std::process::id(),
            start_time: host_command::start_time_of(std::process::id()).unwrap_or_default(),
            host: connection::host_name(),
            own_mpi: entry == Entry::OwnMpi,
            program: match entry {
                Entry::Layer(program, _) | Entry::OpenShmem(program) => program,
                Entry::Native | Entry::OwnMpi | Entry::Holder => ProgramKind::Native,
            },
            is_openshmem: matches!(entry, Entry::OpenShmem(_)),
            is_wrapped: std::env::var(PARENT_VARIABLE).ok() != Some(parent),
            is_followed: ftcore_os::agent::has_asked(),
            purpose: Purpose::Control,
        };
        Self::try_connect(address, hello, is_supervised).map_err(|error| {
            Error::lost(format!("cannot join the supervisor at {address}: {error}"))
        })
    }

    fn try_connect(address: &str, hello: Hello, is_supervised: bool) -> io::Result<Arc<Self>> {
        let mut addresses = SupervisorAddresses::new(address, &hello.token)?;
        let stream = addresses.dial()?;
        transfer::use_supervisor(&addresses, &hello.token);
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(GREETING_LIMIT))?;
        connection::write_line(&stream, &hello)?;
        let mut reader = BufReader::new(ControlReader::new(stream.try_clone()?, addresses));
        let welcome: Welcome = connection::read_line(&mut reader, LONGEST_LINE)?;
        reader.get_mut().wait_while_reachable(welcome.plan.settings.patience.saturating_mul(2))?;
        let host_lock =
            welcome.plan.spans_hosts.then(|| HostLock::take(&welcome.directory)).transpose()?;
        let files = host_command::mpi_files(&welcome.directory, welcome.launch);
        fs::create_dir_all(&files)?;
        // With no checkpoint to take, an MPI program has its signals to itself.
        let defers = welcome.plan.settings.checkpoint_dir.is_some() || !hello.program.is_carried();
        let signals = (is_supervised && defers).then(Deferred::catch).transpose()?;
        let supervisor = Arc::new(Self {
            process: hello.process,
            signals,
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
        });
        let (listener, beater) = (supervisor.clone(), supervisor.clone());
        thread::Builder::new()
            .name("ftcore-control".into())
            .spawn(move || listener.listen(reader))?;
        thread::Builder::new().name("ftcore-beat".into()).spawn(move || beater.beat())?;
        supervisor.welcome.host_commands.iter().for_each(|&command| {
            host_command::run(command, &supervisor.welcome.directory, EXIT_LIMIT)
        });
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

    fn beat(&self) {
        let (mut sample, mut links) = (ActivitySample::default(), Vec::new());
        loop {
            if let Some(host_lock) = &self.host_lock {
                host_lock.renew();
                let up: Vec<String> = Interface::all_up().into_iter().map(|up| up.name).collect();
                if up != links {
                    links.clone_from(&up);
                    self.write(&FromProcess::Links(up));
                }
            }
            thread::sleep(HEARTBEAT_PERIOD);
            if self.has_ended() {
                super::exit::follow_last_thread();
            }
            if let Some(number) = self.signals.as_ref().and_then(Deferred::take) {
                self.write(&FromProcess::Signalled(number));
            }
            if self.store.get().is_some_and(|heap| !heap.exists()) && !self.has_ended() {
                self.notify(Generation::default(), ToSupervisor::StoreDeleted);
            }
            self.write(&FromProcess::Heartbeat(self.activity.heartbeat(&mut sample)));
        }
    }

    fn listen(&self, mut reader: BufReader<ControlReader>) {
        while let Ok(message) = connection::read_line(&mut reader, LONGEST_LINE) {
            match message {
                ToRank::Die(store) => self.die(store),
                ToRank::Dismiss(Status::Done) => self.clear(),
                ToRank::Dismiss(status) => self.exit(status),
                ToRank::End => self.has_ended.store(true, SeqCst),
                ToRank::Expel => quit(Status::Done),
                ToRank::OnHost(command) => {
                    host_command::run(command, &self.welcome.directory, Duration::ZERO);
                    continue;
                }
                ToRank::AcknowledgeStop => {
                    self.notify(Generation::default(), ToSupervisor::StopAcknowledged);
                    continue;
                }
                ToRank::SendStore(store, request) => {
                    let directory = self.welcome.directory.clone();
                    let send = move || remote_store::send(&directory, store, request);
                    // Whoever wants the store asks again if this fails.
                    let _ = thread::Builder::new().name("ftcore-store".into()).spawn(send);
                    continue;
                }
                _ => {}
            }
            let is_last = matches!(message, ToRank::Dismiss(_));
            let mut messages = locked(&self.messages);
            messages.push_back(message);
            self.has_messages.store(true, SeqCst);
            drop(messages);
            self.own_doorbells().program.ring();
            self.own_doorbells().progress_thread.ring();
            if is_last {
                return;
            }
        }
        self.abandon(reader.get_ref().supervisor.probe());
    }

    /// An injected failure, as if the node had gone.
    fn die(&self, store: StoreId) {
        let _silence = locked(&self.stream);
        // The supervisor removes whatever this leaves.
        let _ = fs::remove_dir_all(self.welcome.directory.join(store.to_string()));
        // SAFETY: no memory is involved.
        unsafe { libc::kill(libc::getpid(), libc::SIGKILL) };
    }

    /// Without a supervisor nobody else will clear the stores away.
    fn abandon(&self, supervisor: Reachability) -> ! {
        let lock = self.host_lock.as_ref();
        if lock.map_or(supervisor != Reachability::There, |lock| lock.leaves_nobody(supervisor)) {
            self.clear();
        }
        crate::say(format_args!("process {} has lost its supervisor, and leaves", self.process.0));
        quit(Status::Lost)
    }

    fn clear(&self) {
        host_command::clear(&self.welcome.directory);
    }

    fn exit(&self, status: Status) -> ! {
        self.clear();
        quit(status)
    }
}

impl Control for Arc<SupervisorConnection> {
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
        held.drain(..count).for_each(|message| self.notify(Generation::default(), message));
        self.held.1.store(held.len(), SeqCst);
    }
}

fn quit(status: Status) -> ! {
    // SAFETY: `_exit` is safe at any point, and runs none of MPI's handlers.
    unsafe { libc::_exit(status.code().into()) }
}
