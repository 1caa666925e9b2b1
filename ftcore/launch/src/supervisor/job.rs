//! Prepares a job, runs it, and reports on it.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use ftcore_os::connection::{self, ADDRESS_VARIABLE};
use ftcore_os::disk::CheckpointDir;
use ftcore_proto::control::ToRank;
use ftcore_proto::error::{Error, Result, Status};
use ftcore_proto::event::Event;
use ftcore_proto::plan::{Joining, SMALL_CHUNK};
use ftcore_proto::report::Report;
use ftcore_proto::settings::{self, Engine, Network, Protocol};

use super::event_log::EventLog;
use super::event_loop::{EventLoop, PreparedJob};
use super::files::Files;
use super::inputs::{self, InputFiles};
use super::start::Start;
use super::{description, discovery};
use crate::detector::{Detector, Detectors, Kind, Response};
use crate::hosts::allocation::WalltimeDeadline;
use crate::hosts::capacity::Footprint;
use crate::hosts::limits::Limits;
use crate::hosts::workspace::Workspace;
use crate::mpirun::implementation;
use crate::mpirun::launcher::Launcher;
use crate::mpirun::layer;
use crate::mpirun::linkage::Linkage;
use crate::mpirun::route::Route;
use crate::options::{Options, refusal};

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

/// Runs an MPI program, or one that calls `ftcore::main`, as a job, and keeps it alive.
pub struct Supervisor {
    job: PreparedJob,
    workspace: Workspace,
    checkpoint_dir: Option<CheckpointDir>,
    events: Option<EventLog>,
    name: String,
    started: Instant,
}

impl Supervisor {
    /// Checks that `command`, a program and its arguments, can run with these options and a
    /// `footprint` for each rank. It asks other hosts what they have, but does not start the job.
    pub fn new(options: &Options, command: Vec<OsString>, footprint: Footprint) -> Result<Self> {
        let launcher = Launcher::find(options, command.clone())?;
        let linkage = Linkage::of(&launcher.program.path);
        let wants_layer = options.application.is_none()
            && match linkage {
                Linkage::Native | Linkage::OpenShmem(_) => false,
                Linkage::OwnMpi | Linkage::Mpi | Linkage::Unknown => true,
            };
        let layer = wants_layer.then(|| layer::find(launcher.mpirun.implementation, options.layer));
        let layer = layer.transpose()?.flatten();
        if linkage == Linkage::Mpi && layer.is_none() {
            return Err(Error::input(format!(
                "the interception library for {} is not installed: run `make install` with \
                 MPICC set to that MPI's mpicc",
                launcher.mpi()
            )));
        }
        let is_logged = layer.is_some() && launcher.wants_logs;
        let is_rerun = options.protocol == Protocol::Rerun;
        if is_rerun && (options.application.is_some() || linkage == Linkage::Native) {
            return Err(Error::input("--protocol rerun is for programs that do not use ftcore"));
        }
        let own_mpi = (options.own_mpi || linkage == Linkage::OwnMpi) && !is_logged || is_rerun;
        let is_carried = layer.is_some() || matches!(linkage, Linkage::OpenShmem(_));
        let by_agents = is_carried && !own_mpi && options.engine == Engine::Messages;
        let options = &Options { own_mpi, ..options.clone() };
        let mut supervisor = Self::prepare(
            options,
            &command,
            footprint,
            Start::Launcher(launcher.into()),
            by_agents,
        )?;
        let plan = &mut supervisor.job.plan;
        plan.layer = layer;
        plan.is_layer_aside = linkage == Linkage::OwnMpi && !is_logged || is_rerun;
        let watch = match linkage {
            _ if is_rerun => None,
            _ if plan.layer.is_some() => Some(ftcore_agent::probe()),
            Linkage::OpenShmem(_) => Some(ftcore_agent::probe()),
            Linkage::OwnMpi => {
                Some(Err("the interception library for this MPI is not installed".into()))
            }
            _ => None,
        };
        if matches!(watch, Some(Err(_)))
            && options.files == settings::Files::Undo
            && linkage != Linkage::Unknown
        {
            plan.recover_by_relaunch("the program's files cannot be tracked".into());
        }
        if linkage == Linkage::Mpi && !own_mpi && !plan.needs_layer() {
            *plan = plan.on_host_mpi("is not logged");
        } else if let Linkage::OpenShmem(program) = linkage {
            *plan = plan.for_openshmem(program)?;
        }
        if plan.has_linked_agents() {
            Limits::own().check_agents(plan.processes())?;
        }
        supervisor.open_files(options, watch).map(|()| supervisor)
    }

    /// `watch` is as [`Files::open`] takes it.
    pub(super) fn open_files(
        &mut self,
        options: &Options,
        watch: Option<Result<(), String>>,
    ) -> Result<()> {
        self.job.files = Files::open(
            &self.job.plan,
            watch,
            self.checkpoint_dir.as_ref(),
            options.problem.is_empty(),
        )?;
        if let Some(litter) = self.job.files.litter() {
            self.workspace.janitor.add_command(Command::new("rm").arg("-rf").arg(litter))?;
        }
        Ok(())
    }

    pub(super) fn prepare(
        options: &Options,
        command: &[OsString],
        footprint: Footprint,
        mut start: Start,
        by_agents: bool,
    ) -> Result<Self> {
        let started = Instant::now();
        let program = command.first().and_then(|name| implementation::find_program(name.as_ref()));
        let program = program.unwrap_or_default();
        inputs::check_outputs(options, &program)?;
        let inputs = InputFiles::read(&options.inputs)?;
        let mut workspace = Workspace::create(options.store_dir.as_deref())?;
        let (options, mut warnings) = (&mut options.clone(), Vec::new());
        let hosts = match &mut start {
            Start::Launcher(launcher) => {
                discovery::settle(options, launcher, workspace.path(), &mut warnings)?
            }
            Start::Embedded { .. } => {
                (options.hosts, options.spare_nodes) = (Vec::new(), 0);
                Vec::new()
            }
        };
        let mut plan = options.plan()?;
        let (spans_hosts, uses_tcp) = match &start {
            Start::Launcher(launcher) => (!hosts.is_empty(), launcher.route.is_tcp()),
            Start::Embedded { many_hosts, .. } => {
                (*many_hosts, *many_hosts || options.network == Network::Tcp)
            }
        };
        plan.spans_hosts = spans_hosts;
        plan.shares_memory = match &start {
            Start::Launcher(launcher) => !matches!(launcher.route, Route::Tcp),
            Start::Embedded { .. } => options.network != Network::Tcp,
        };
        if by_agents {
            plan.joining = Joining::ByAgents;
            plan.has_couriers = spans_hosts || !plan.shares_memory;
        }
        if uses_tcp {
            plan.chunk = SMALL_CHUNK;
        }
        let shares_windows = matches!(&start, Start::Launcher(l) if l.shares_windows());
        plan.targets_poll = options.engine == Engine::Windows && !shares_windows;
        plan.on_site_network = matches!(&start, Start::Launcher(l) if l.route.is_site());
        if let Start::Launcher(launcher) = &start
            && let Some(why) = launcher.relaunch_reason()
        {
            match plan.joining {
                // Only the death of an agent is one that the launcher sees.
                Joining::ByAgents => plan.spares = 0,
                Joining::Direct => plan.recover_by_relaunch(why),
                Joining::Unseen => {}
            }
        }
        plan.mpi_needs_finalize =
            matches!(&start, Start::Launcher(l) if l.aborts_on_closed_socket());
        plan.launcher_needs_finalize = !plan.ends_with_loop
            && matches!(&start, Start::Launcher(launcher) if launcher.mpirun.is_srun);
        plan.settings.images &= plan.joining == Joining::ByAgents;
        plan.inputs = inputs.describe();
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let program = program.unwrap_or_default().to_string_lossy();
        let name = options.application.clone().unwrap_or(program.to_string());
        // An application's flags are mostly the job's, and its problem says all that matters.
        let arguments = command.iter().skip(1).filter(|_| options.application.is_none());
        let words =
            [name.as_str().into()].into_iter().chain(arguments.map(|word| word.to_string_lossy()));
        let command_line = words.collect::<Vec<_>>().join(" ") + &options.mpirun.later_commands();
        if options.problem.is_empty() {
            plan.settings.problem.clone_from(&command_line);
        }
        // The processes may start in another directory.
        plan.settings.checkpoint_dir = options
            .checkpoint_dir
            .as_ref()
            .map(std::path::absolute)
            .transpose()
            .map_err(Error::input)?;
        let launcher =
            if let Start::Launcher(launcher) = &mut start { Some(&mut **launcher) } else { None };
        warnings.extend(discovery::occupy(
            options,
            &mut plan,
            footprint,
            &hosts,
            launcher,
            &mut workspace,
        )?);
        let checkpoint_dir = plan
            .settings
            .checkpoint_dir
            .as_ref()
            .map(|path| CheckpointDir::open(path, &plan, command_line))
            .transpose()?;
        plan.directory = workspace.path().to_owned();
        plan.restart_source =
            checkpoint_dir.as_ref().and_then(|checkpoint_dir| checkpoint_dir.restart_source(&plan));
        let events = options.events.as_deref().map(EventLog::create).transpose()?;
        warnings
            .extend(description::survival(&plan).iter().flat_map(|survival| survival.warnings()));
        let state = footprint.state as f64 * plan.app_ranks() as f64;
        let walltime = (checkpoint_dir.is_some() && options.time_limit.is_none())
            .then(|| WalltimeDeadline::of_allocation(state));
        let job = PreparedJob {
            files: Files::new(&plan, true),
            plan,
            start,
            detectors: Detectors::new(options),
            walltime: walltime.flatten(),
            warnings,
            time_limit: options.time_limit,
            inputs,
        };
        Ok(Self { job, workspace, checkpoint_dir, events, name, started })
    }

    /// Adds a fault detector.
    #[must_use]
    pub fn detect(mut self, detector: impl Detector + 'static) -> Self {
        self.job.detectors.detectors.push(Box::new(detector));
        self
    }

    /// Sets the response to a kind of fault.
    #[must_use]
    pub fn respond(mut self, kind: Kind, response: Response) -> Self {
        self.job.detectors.responses.insert(kind, response);
        self
    }

    /// Runs the job to its end, and leaves no process or shared memory behind. Meanwhile `SIGINT`,
    /// `SIGTERM`, `SIGHUP` and `SIGUSR1` stop the job, after a checkpoint if it has a directory.
    pub fn run(self, observe: impl FnMut(&Event)) -> Report {
        self.run_then(observe, |_| {})
    }

    /// `conclude` gets the report while the processes of an embedded supervisor are still there.
    pub(super) fn run_then(
        mut self,
        mut show: impl FnMut(&Event),
        conclude: impl FnOnce(&Report),
    ) -> Report {
        let labels =
            if let Start::Launcher(it) = &self.job.start { it.labels.clone() } else { None };
        let mut observe = |event: &Event| {
            show(
                labels.as_ref().and_then(|labels| labels.of_event(event)).as_ref().unwrap_or(event),
            );
            self.events.iter_mut().for_each(|log| log.append(event));
        };
        let transport = match &self.job.start {
            Start::Launcher(launcher) => launcher.route.name(),
            Start::Embedded { .. } => Route::Site(None).name(),
        };
        let mpi = match &self.job.start {
            Start::Launcher(launcher) => launcher.mpi().to_owned(),
            Start::Embedded { .. } => implementation::own_name(),
        };
        let checkpoint_dir = self.checkpoint_dir.as_mut();
        let (mut report, embedded_processes) =
            match EventLoop::new(self.job, &mut self.workspace, checkpoint_dir, &mut observe) {
                Ok(event_loop) => event_loop.run(),
                Err(error) => (refusal(&error), Default::default()),
            };
        drop(self.workspace);
        if let Some(Err(error)) = self.checkpoint_dir.as_ref().map(|it| it.remove_stores(None)) {
            observe(&Event::warning(format!("the stores on disk cannot be removed: {error}")));
        }
        (report.app, report.mpi, report.transport) = (self.name, mpi, transport);
        report.wall_seconds = self.started.elapsed().as_secs_f64();
        let checkpoint_dir = self.checkpoint_dir.filter(|checkpoint_dir| {
            report.status == Status::Done && checkpoint_dir.finished.is_none()
        });
        if let Some(Err(error)) =
            checkpoint_dir.map(|checkpoint_dir| checkpoint_dir.finish(&report))
        {
            observe(&Event::warning(format!(
                "the job's end could not be recorded on disk: {error}"
            )));
        }
        observe(&Event::finished(report.status));
        conclude(&report);
        // Process 0 is the last, since this thread ends with it.
        for stream in embedded_processes.values().rev() {
            // One that does not hear this leaves when the connection closes.
            let _ = connection::write_line(&**stream, &ToRank::Dismiss(report.status));
        }
        report
    }
}
