//! Launches a job, watches its processes, and carries out the coordinator's decisions.

mod capacity;
mod description;
mod flavour;
mod launcher;
mod listener;
mod oversight;
mod pid;
mod watch;
mod workspace;

use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

pub use self::capacity::{Footprint, available_memory};
pub use self::flavour::mpi_survives_death;
use self::launcher::Launcher;
use self::oversight::Oversight;
use self::workspace::Workspace;
use crate::connection::ADDRESS_VARIABLE;
use crate::coordinator::Coordinator;
use crate::options::Network;
use crate::plan::{Plan, SMALL_CHUNK};
use crate::{Event, Options, Report, Result};

/// Whether a [`Supervisor`] started this process. A command can so be its own job's program.
pub fn is_supervised() -> bool {
    std::env::var_os(ADDRESS_VARIABLE).is_some()
}

/// Runs a program that calls `ftcore::main` as a job, and keeps it alive.
pub struct Supervisor {
    plan: Plan,
    launcher: Launcher,
    workspace: Workspace,
    name: String,
    started: Instant,
}

impl Supervisor {
    /// Checks that `command`, a program and its arguments, can run with these options and a
    /// `footprint` for each rank. Nothing is started yet.
    pub fn new(options: &Options, command: Vec<OsString>, footprint: Footprint) -> Result<Self> {
        let started = Instant::now();
        let mut plan = Plan::new(options)?;
        plan.touch = true;
        plan.threads = options.threads.unwrap_or((capacity::cores() / plan.steppers()).max(1));
        if options.network == Network::Tcp {
            plan.chunk = SMALL_CHUNK;
        }
        let name = command.first().and_then(|program| Path::new(program).file_name());
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let launcher = Launcher::find(options.launcher.as_deref(), command)?;
        if let Some(why) = launcher.frailty() {
            plan.recover_by_relaunch(why);
        }
        let workspace = Workspace::create(options.store_dir.as_deref())?;
        plan.log_room = capacity::check(&plan, footprint, workspace.path())?;
        Ok(Self { launcher, plan, workspace, name, started })
    }

    /// Runs the job to its end, and leaves no process or shared memory behind. It handles
    /// `SIGINT`, `SIGTERM`, `SIGHUP` and `SIGUSR1` meanwhile, by ending the job.
    pub fn run(self, mut observe: impl FnMut(&Event)) -> Report {
        observe(&Event::Protection { description: description::of(&self.plan) });
        let transport =
            if self.plan.options.network == Network::Tcp { "tcp" } else { "shared memory" };
        let report =
            match Oversight::new(self.plan, self.launcher, self.workspace.path(), &mut observe) {
                Ok(oversight) => oversight.run(),
                Err(error) => Coordinator::refusal(&error),
            };
        drop(self.workspace);
        observe(&Event::Finished { status: report.status.code() });
        let wall_seconds = self.started.elapsed().as_secs_f64();
        Report { app: self.name, transport: transport.into(), wall_seconds, ..report }
    }
}
