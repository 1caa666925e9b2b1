//! A process's end of the control connection, and the two threads that tend it.

use std::collections::VecDeque;
use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use super::bell::{Door, Doors};
use super::dial::{Directions, Lifeline, Whereabouts};
use super::signals::Deferred;
use super::vitals::{Chart, Vitals};
use crate::checkpoint::heap_path;
use crate::connection::{
    self, Hello, LONGEST_LINE, PARENT_VARIABLE, PULSE_PERIOD, Upward, Welcome,
};
use crate::control::{Decree, Exit, Notice, Order};
use crate::ids::{Generation, Process, StoreId};
use crate::interfaces::Interface;
use crate::supervisor::{EXIT_LIMIT, Lodging};
use crate::{Error, Result, Status, errand};

const GREETING_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct Link {
    pub process: Process,
    pub welcome: Welcome,
    pub doors: Doors,
    pub vitals: Vitals,
    /// Processes that were sent a flush since the program last nudged them.
    pub to_nudge: Mutex<Vec<Process>>,
    /// `None` in a job on one host.
    lodging: Option<Lodging>,
    hello: Hello,
    directions: Directions,
    signals: Option<Deferred>,
    /// The file whose absence shows that this process's store has been deleted.
    store: OnceLock<PathBuf>,
    has_ended: AtomicBool,
    stream: Mutex<TcpStream>,
    orders: Mutex<VecDeque<Order>>,
    has_orders: AtomicBool,
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    /// `signals` is `None` where the supervisor is a thread of process 0.
    pub fn connect(
        address: &str,
        token: String,
        process: Process,
        own_mpi: bool,
        signals: Option<Deferred>,
    ) -> Result<Arc<Self>> {
        let parent = std::os::unix::process::parent_id().to_string();
        let hello = Hello {
            token,
            version: env!("CARGO_PKG_VERSION").into(),
            library: super::library_version(),
            process,
            pid: std::process::id(),
            born: errand::birth_of(std::process::id()).unwrap_or_default(),
            host: connection::host_name(),
            own_mpi,
            is_wrapped: std::env::var(PARENT_VARIABLE).ok() != Some(parent),
            wants_stdin: false,
        };
        Self::try_connect(address, hello, signals).map_err(|error| {
            Error::lost(format!("cannot join the supervisor at {address}: {error}"))
        })
    }

    fn try_connect(
        address: &str,
        hello: Hello,
        signals: Option<Deferred>,
    ) -> io::Result<Arc<Self>> {
        let mut directions = Directions::new(address, &hello.token)?;
        let stream = directions.dial()?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(GREETING_LIMIT))?;
        connection::write_line(&stream, &hello)?;
        let mut reader = BufReader::new(Lifeline::new(stream.try_clone()?, directions.clone()));
        let welcome: Welcome = connection::read_line(&mut reader, LONGEST_LINE)?;
        reader.get_mut().wait_while_reachable(welcome.plan.options.patience.saturating_mul(2))?;
        let lodging =
            welcome.plan.spans_hosts.then(|| Lodging::take(&welcome.directory)).transpose()?;
        fs::create_dir_all(errand::mpi_files(&welcome.directory, welcome.launch))?;
        let bells = welcome.directory.join(format!("bells-{}", welcome.launch));
        let link = Arc::new(Self {
            process: hello.process,
            hello,
            directions,
            signals,
            store: OnceLock::new(),
            has_ended: AtomicBool::new(false),
            doors: Doors::open(&bells, welcome.plan.processes())?,
            welcome,
            vitals: Vitals::default(),
            to_nudge: Mutex::default(),
            lodging,
            stream: Mutex::new(stream),
            orders: Mutex::default(),
            has_orders: AtomicBool::new(false),
        });
        let (listener, beater) = (link.clone(), link.clone());
        thread::Builder::new()
            .name("ftcore-orders".into())
            .spawn(move || listener.listen(reader))?;
        thread::Builder::new().name("ftcore-pulse".into()).spawn(move || beater.beat())?;
        link.welcome
            .errands
            .iter()
            .for_each(|errand| errand.run(&link.welcome.directory, EXIT_LIMIT));
        Ok(link)
    }

    pub fn door(&self) -> &Door {
        self.doors.of(self.process)
    }

    fn write(&self, line: &Upward) {
        // If the supervisor has gone, the listening thread deals with it.
        let _ = connection::write_line(&*locked(&self.stream), line);
    }

    pub fn notify(&self, generation: Generation, notice: Notice) {
        self.write(&Upward::Notice(generation, notice));
    }

    pub fn report_exit(&self, exit: Exit) {
        self.write(&Upward::Exiting(exit));
    }

    /// Whether the supervisor has declared the end.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    pub fn watch_store(&self, store: StoreId) {
        self.store.get_or_init(|| heap_path(&self.welcome.directory, store));
    }

    /// Makes the job's standard input, from its beginning, this process's own.
    pub fn fetch_stdin(&self) -> io::Result<()> {
        let stream = self.directions.clone().dial()?;
        stream.set_read_timeout(None)?;
        connection::write_line(&stream, &Hello { wants_stdin: true, ..self.hello.clone() })?;
        Ok(rustix::stdio::dup2_stdin(stream)?)
    }

    pub fn order(&self) -> Option<Order> {
        if !self.has_orders.load(SeqCst) {
            return None;
        }
        let mut orders = locked(&self.orders);
        self.has_orders.store(orders.len() > 1, SeqCst);
        orders.pop_front()
    }

    /// Sleeps until there is an order, or the supervisor has gone and the process with it.
    pub fn await_order(&self) -> Order {
        loop {
            if let Some(order) = self.order() {
                return order;
            }
            self.door().program.sleep(Duration::from_secs(60), || false);
        }
    }

    /// The decree that gives this process a rank, unless the job ends first.
    pub fn await_seat(&self) -> Option<Box<Decree>> {
        match self.await_order() {
            Order::Decree(decree) => Some(decree),
            Order::Dismiss(status) => self.exit(status),
            _ => None,
        }
    }

    fn beat(&self) {
        let (mut chart, mut links) = (Chart::default(), Vec::new());
        loop {
            if let Some(lodging) = &self.lodging {
                lodging.renew();
                let up: Vec<String> = Interface::all_up().into_iter().map(|up| up.name).collect();
                if up != links {
                    links.clone_from(&up);
                    self.write(&Upward::Links(up));
                }
            }
            thread::sleep(PULSE_PERIOD);
            if let Some(number) = self.signals.as_ref().and_then(Deferred::take) {
                self.write(&Upward::Signalled(number));
            }
            if self.store.get().is_some_and(|heap| !heap.exists()) && !self.has_ended() {
                self.notify(Generation::default(), Notice::StoreDeleted);
            }
            self.write(&Upward::Pulse(self.vitals.pulse(&mut chart)));
        }
    }

    fn listen(&self, mut reader: BufReader<Lifeline>) {
        while let Ok(order) = connection::read_line(&mut reader, LONGEST_LINE) {
            match order {
                Order::Die(store) => self.die(store),
                Order::Dismiss(Status::Done) => self.clear(),
                Order::Dismiss(status) => self.exit(status),
                Order::End => self.has_ended.store(true, SeqCst),
                Order::Expel => quit(Status::Done),
                Order::Errand(errand) => {
                    errand.run(&self.welcome.directory, Duration::ZERO);
                    continue;
                }
                _ => {}
            }
            let is_last = matches!(order, Order::Dismiss(_));
            let mut orders = locked(&self.orders);
            orders.push_back(order);
            self.has_orders.store(true, SeqCst);
            drop(orders);
            self.door().program.ring();
            self.door().helper.ring();
            if is_last {
                return;
            }
        }
        self.abandon(reader.get_ref().directions.enquire());
    }

    /// An injected failure, as if the node had gone.
    fn die(&self, store: StoreId) {
        let _silence = locked(&self.stream);
        // The supervisor removes whatever this leaves.
        let _ = fs::remove_dir_all(self.welcome.directory.join(store.to_string()));
        // SAFETY: no memory is involved.
        unsafe { libc::kill(libc::getpid(), libc::SIGKILL) };
    }

    /// Without a supervisor nobody will use the stores again, or clear them away. While it may be
    /// there, they can be those of living ranks.
    fn abandon(&self, supervisor: Whereabouts) -> ! {
        let is_last = || self.lodging.as_ref().is_none_or(Lodging::is_last_to_leave);
        if supervisor == Whereabouts::Gone || supervisor == Whereabouts::OutOfReach && is_last() {
            self.clear();
        }
        let _ = writeln!(
            io::stderr(),
            "ftcore: process {} has lost its supervisor, and leaves",
            self.process.0
        );
        quit(Status::Lost)
    }

    fn clear(&self) {
        // Others are removing it too, or still writing to it.
        for _ in 0..10 {
            if fs::remove_dir_all(&self.welcome.directory).is_ok()
                || !self.welcome.directory.exists()
            {
                break;
            }
        }
    }

    fn exit(&self, status: Status) -> ! {
        self.clear();
        quit(status)
    }
}

fn quit(status: Status) -> ! {
    // SAFETY: `_exit` is safe at any point, and runs none of MPI's handlers.
    unsafe { libc::_exit(status.code().into()) }
}
