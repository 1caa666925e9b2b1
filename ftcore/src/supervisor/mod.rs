//! Launches a job, watches its processes, and carries out the coordinator's decisions.

mod allocation;
mod capacity;
mod complaint;
mod description;
pub(crate) mod embedded;
mod event_log;
mod exits;
mod flavour;
mod inputs;
mod janitor;
mod launch;
mod launcher;
mod limits;
mod listener;
mod multipath;
mod noise;
mod output;
mod oversight;
mod pid;
mod program;
mod resources;
mod route;
mod signals;
mod spread;
mod stdin;
mod survey;
mod venue;
mod watch;
mod workspace;

use std::ffi::OsString;
use std::path::Path;
use std::sync::mpsc::Sender;
use std::time::Instant;

use self::allocation::Curfew;
pub use self::capacity::{Footprint, Needs};
use self::event_log::EventLog;
pub use self::flavour::mpi_survives_death;
use self::inputs::Inputs;
pub(crate) use self::launch::EXIT_LIMIT;
use self::launcher::Launcher;
pub use self::multipath::Multipath;
use self::oversight::{Orders, Oversight};
pub(crate) use self::pid::Pid;
pub use self::pid::reset_signals;
pub use self::resources::available_memory;
use self::route::Route;
pub(crate) use self::signals::{Signals, disposition, mask_stop_signals};
pub(crate) use self::workspace::Lodging;
use self::workspace::Workspace;
pub use self::workspace::store_parent;
use crate::connection::{self, ADDRESS_VARIABLE};
use crate::control::Order;
use crate::coordinator::Coordinator;
use crate::detector::{Detector, Kind, Panel, Response};
use crate::durable::Vault;
use crate::plan::{Plan, SMALL_CHUNK};
use crate::{Error, Event, OnFailure, Options, Report, Result, Status};

/// Whether a [`Supervisor`] started this process. A command can so be its own job's program.
pub fn is_supervised() -> bool {
    std::env::var_os(ADDRESS_VARIABLE).is_some()
}

/// Whether an MPI launcher started this process, with or without a [`Supervisor`].
pub fn is_launched() -> bool {
    // A Slurm batch script has SLURM_PROCID too, so that is no sign.
    is_supervised()
        || ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"]
            .iter()
            .any(|name| std::env::var_os(name).is_some())
}

/// Where a job's processes come from.
enum Start {
    Launcher(Box<Launcher>),
    /// They are running already, and this is process 0.
    Embedded {
        invite: Sender<embedded::Outcome>,
        many_hosts: bool,
    },
}

/// Runs a program that calls `ftcore::main` as a job, and keeps it alive.
pub struct Supervisor {
    orders: Orders,
    workspace: Workspace,
    vault: Option<Vault>,
    events: Option<EventLog>,
    name: String,
    started: Instant,
}

impl Supervisor {
    /// Checks that `command`, a program and its arguments, can run with these options and a
    /// `footprint` for each rank. It asks other hosts what they have, but does not start the job.
    pub fn new(options: &Options, command: Vec<OsString>, footprint: Footprint) -> Result<Self> {
        let launcher = Launcher::find(options, command.clone())?;
        let own_mpi = options.own_mpi || flavour::makes_own_mpi_calls(Path::new(&command[0]));
        let options = &Options { own_mpi, ..options.clone() };
        Self::prepare(options, &command, footprint, Start::Launcher(launcher.into()))
    }

    fn prepare(
        options: &Options,
        command: &[OsString],
        footprint: Footprint,
        mut start: Start,
    ) -> Result<Self> {
        let started = Instant::now();
        let program = command.first().and_then(|name| flavour::find_program(name.as_ref()));
        let program = program.unwrap_or_default();
        inputs::check_outputs(options, &program)?;
        let inputs = Inputs::read(&options.inputs)?;
        let mut workspace = Workspace::create(options)?;
        let (options, mut warnings) = (&mut options.clone(), Vec::new());
        let hosts = match &mut start {
            Start::Launcher(launcher) => {
                venue::settle(options, launcher, workspace.path(), &mut warnings)?
            }
            Start::Embedded { .. } => {
                (options.hosts, options.spare_nodes) = (Vec::new(), 0);
                Vec::new()
            }
        };
        let mut plan = Plan::new(options)?;
        plan.touch = true;
        let (spans_hosts, uses_tcp) = match &start {
            Start::Launcher(launcher) => (!hosts.is_empty(), launcher.route.is_tcp()),
            Start::Embedded { many_hosts, .. } => {
                (*many_hosts, *many_hosts || options.network == crate::Network::Tcp)
            }
        };
        plan.spans_hosts = spans_hosts;
        if uses_tcp {
            plan.chunk = SMALL_CHUNK;
        }
        let shares_windows = matches!(&start, Start::Launcher(l) if l.frailty().is_none());
        plan.targets_poll = options.engine == crate::Engine::Windows
            && (!shares_windows || plan.chunk == SMALL_CHUNK);
        if let Start::Launcher(launcher) = &start
            && let Some(why) = launcher.frailty()
        {
            plan.recover_by_relaunch(why);
        }
        plan.must_finalize = !plan.ends_with_loop
            && matches!(&start, Start::Launcher(launcher) if launcher.mpirun.is_srun);
        plan.inputs = inputs.describe();
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let program = program.unwrap_or_default().to_string_lossy();
        let name = options.application.clone().unwrap_or(program.to_string());
        // An application's flags are mostly the job's, and its problem says all that matters.
        let arguments = command.iter().skip(1).filter(|_| options.application.is_none());
        let words =
            [name.as_str().into()].into_iter().chain(arguments.map(|word| word.to_string_lossy()));
        let command_line = words.collect::<Vec<_>>().join(" ");
        if options.problem.is_empty() {
            plan.options.problem.clone_from(&command_line);
        }
        // The processes may start in another directory.
        plan.options.checkpoint_dir = options
            .checkpoint_dir
            .as_ref()
            .map(std::path::absolute)
            .transpose()
            .map_err(Error::input)?;
        let launcher =
            if let Start::Launcher(launcher) = &mut start { Some(&mut **launcher) } else { None };
        warnings.extend(venue::occupy(&mut plan, footprint, &hosts, launcher, &mut workspace)?);
        let vault = plan
            .options
            .checkpoint_dir
            .as_ref()
            .map(|path| Vault::open(path, &plan, command_line))
            .transpose()?;
        plan.directory = workspace.path().to_owned();
        plan.heritage = vault.as_ref().and_then(|vault| vault.heritage(&plan));
        if spans_hosts && matches!(options.on_failure, OnFailure::Shrink | OnFailure::Blank) {
            return Err(Error::input(format!(
                "--on-failure {} works on one host only",
                options.on_failure
            )));
        }
        let events = options.events.as_deref().map(EventLog::create).transpose()?;
        warnings
            .extend(description::survival(&plan).iter().flat_map(|survival| survival.warnings()));
        let state = footprint.state as f64 * plan.steppers() as f64;
        let curfew =
            (vault.is_some() && options.time_limit.is_none()).then(|| Curfew::of_allocation(state));
        let orders = Orders {
            plan,
            start,
            panel: Panel::new(options),
            curfew: curfew.flatten(),
            warnings,
            inputs,
        };
        Ok(Self { orders, workspace, vault, events, name, started })
    }

    /// Adds a fault detector.
    #[must_use]
    pub fn detect(mut self, detector: impl Detector + 'static) -> Self {
        self.orders.panel.detectors.push(Box::new(detector));
        self
    }

    /// Sets the response to a kind of fault.
    #[must_use]
    pub fn respond(mut self, kind: Kind, response: Response) -> Self {
        self.orders.panel.responses.insert(kind, response);
        self
    }

    /// Runs the job to its end, and leaves no process or shared memory behind. Meanwhile `SIGINT`,
    /// `SIGTERM`, `SIGHUP` and `SIGUSR1` stop the job, after a checkpoint if it has a directory.
    pub fn run(self, observe: impl FnMut(&Event)) -> Report {
        self.run_then(observe, |_| {})
    }

    /// `conclude` gets the report while the processes of an embedded supervisor are still there.
    fn run_then(mut self, mut show: impl FnMut(&Event), conclude: impl FnOnce(&Report)) -> Report {
        let mut observe = |event: &Event| {
            show(event);
            self.events.iter_mut().for_each(|log| log.append(event));
        };
        let transport = match &self.orders.start {
            Start::Launcher(launcher) => launcher.route.name(),
            Start::Embedded { .. } => Route::Site(None).name(),
        };
        let mpi = match &self.orders.start {
            Start::Launcher(launcher) => launcher.mpi().to_owned(),
            Start::Embedded { .. } => flavour::own_name(),
        };
        let vault = self.vault.as_mut();
        let (report, guests) =
            match Oversight::new(self.orders, &mut self.workspace, vault, &mut observe) {
                Ok(oversight) => oversight.run(),
                Err(error) => (Coordinator::refusal(&error), Vec::new()),
            };
        drop(self.workspace);
        let wall_seconds = self.started.elapsed().as_secs_f64();
        let report = Report { app: self.name, mpi, transport, wall_seconds, ..report };
        let vault =
            self.vault.filter(|vault| report.status == Status::Done && vault.finished.is_none());
        if let Some(Err(error)) = vault.map(|vault| vault.finish(&report)) {
            observe(&Event::Warning {
                text: format!("the job's end could not be recorded on disk: {error}"),
            });
        }
        observe(&Event::Finished { status: report.status, exit_status: report.status.code() });
        conclude(&report);
        for guest in guests.iter().rev() {
            // One that does not hear this leaves when the connection closes.
            let _ = connection::write_line(&**guest, &Order::Dismiss(report.status));
        }
        report
    }
}
