//! Starts `mpirun` so that the job outlives a death, and ends it.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, PoisonError};

use ftcore_agent::invocation::{self, THREAD_VARIABLES};
use ftcore_os::{hwloc, signals};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::plan::{Joining, Plan};

use super::executable::Executable;
use super::implementation::{self, Installed, MpiImplementation};
use super::labels::{Labels, Relabel, StandardStream, Tags};
use super::linkage::Linkage;
use super::output::{Listeners, Output, Streams};
use super::process::{Complaint, Mpirun};
use super::route::Route;
use super::{checks, complaint};
use crate::hosts::capacity::MpiMemory;
use crate::hosts::janitor::{self, JOB_VARIABLE, LAUNCH_VARIABLE};
use crate::options::Options;
use crate::options::mpirun::MpirunRequests;

/// By default, what UCX says of a death would be among the program's results.
pub(super) const UCX_LOG: &str = "UCX_LOG_FILE";

/// Runs a program that has no MPI of its own, with the library `$0` in it.
const PRELOADED: &str = r#"LD_PRELOAD="$0:$LD_PRELOAD" exec /bin/sh "$@""#;
const COMPLAINT_LINES: usize = 4;

pub(crate) struct Launcher {
    pub mpirun: Installed,
    /// The user's own options for it.
    pub options: Vec<String>,
    pub route: Route,
    /// The hosts that `ssh` reaches on another port than its usual one.
    pub ports: Vec<(String, u16)>,
    pub memory: MpiMemory,
    /// When the job began, for `sweep.sh`.
    pub since: String,
    /// Whether standard output is kept for the report.
    json: bool,
    /// Whether the user has asked for a protocol that logs.
    pub wants_logs: bool,
    pub program: Executable,
    /// This program, which is each process's agent too.
    agent: Executable,
    arguments: Vec<OsString>,
    /// What `mpirun`'s own flags have asked for.
    pub(super) asked: MpirunRequests,
    /// The programs of the contexts after the first.
    pub(super) others: Vec<Executable>,
    /// That of the first program which shows one.
    pub(super) linkage: Linkage,
    /// Whether an MPI program is bound though no flag says so.
    pub binds_unasked: bool,
    pub labels: Option<Arc<Labels>>,
}

impl Launcher {
    pub fn find(options: &Options, command: Vec<OsString>) -> Result<Self> {
        signals::keep_children();
        let (program, arguments) =
            command.split_first().ok_or_else(|| Error::input("there is no program to run"))?;
        let (program, others) = checks::find_programs(&options.mpirun, program)?;
        let mpirun = Installed::find(options.launcher.as_deref(), &program)?;
        checks::check(&options.mpirun, &mpirun)?;
        let ports = options.hosts.iter().filter_map(|host| Some((host.name.clone(), host.port?)));
        Ok(Self {
            binds_unasked: mpirun.binds_unasked(),
            mpirun,
            asked: options.mpirun.clone(),
            linkage: checks::linkage(&program, &others)?,
            others: others.into_iter().map(Executable::open).collect(),
            labels: None,
            options: options.launcher_args.clone(),
            route: Route::SharedMemory,
            ports: ports.filter(|&(_, port)| port != 22).collect(),
            memory: MpiMemory::default(),
            since: janitor::timestamp(),
            json: options.json,
            wants_logs: options.is_protocol_chosen && options.protocol.logs(),
            program: Executable::open(program),
            agent: Executable::open(std::env::current_exe()?),
            arguments: arguments.into(),
        })
    }

    pub fn mpi(&self) -> &str {
        &self.mpirun.name
    }

    /// Why the job cannot go on after a death, if it cannot.
    pub fn relaunch_reason(&self) -> Option<String> {
        let Installed { implementation, name, .. } = &self.mpirun;
        if self.mpirun.is_srun {
            return Some("srun ends all processes when one dies".into());
        }
        (!implementation.may_survive_death())
            .then(|| format!("ftcore cannot tell {name} to outlive a death"))
    }

    /// Whether native windows lie in memory that all ranks share, and so need no call by their target.
    pub fn shares_windows(&self) -> bool {
        self.mpirun.implementation.is_open_mpi() && matches!(self.route, Route::SharedMemory)
    }

    /// Whether MPI takes a peer's exit for a fatal error. Open MPI 5 does so over TCP, without ULFM.
    pub fn aborts_on_closed_socket(&self) -> bool {
        self.mpirun.implementation == MpiImplementation::OpenMpi5
            && !matches!(self.route, Route::SharedMemory)
    }

    /// Refuses a process whose `MPI_Get_library_version` is of another MPI than the launcher's.
    pub fn accept(&self, library: &str) -> Result<()> {
        let Installed { path, implementation, name, is_srun } = &self.mpirun;
        if *is_srun || implementation.can_start(MpiImplementation::of(library)) {
            return Ok(());
        }
        Err(Error::input(format!(
            "the program uses {}, but {} belongs to {name}: give the program's own mpirun with \
             --launcher, or build it again with this MPI's mpicc",
            implementation::name_of(library),
            path.display()
        )))
    }

    /// The variables that set MPI up. `docs/internals/mpi-settings.md` gives the reasons.
    fn variables(&self, plan: &Plan, directory: &Path) -> Vec<(String, OsString)> {
        match self.mpirun.implementation {
            MpiImplementation::OpenMpi4 | MpiImplementation::OpenMpi5 => {
                // A program's own calls block, and may make any kind of window.
                let suits = |(name, _): &(String, _)| {
                    !(plan.settings.own_mpi && ["osc", "mpi_yield_when_idle"].contains(&&**name))
                };
                let settings = self.settings(plan, directory).into_iter().filter(suits);
                settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)).collect()
            }
            MpiImplementation::Mpich => {
                let network: &[_] = match self.route {
                    Route::Site(_) => &[],
                    Route::Tcp if plan.spans_hosts => &[
                        ("MPIR_CVAR_NOLOCAL", "1"),
                        ("UCX_TLS", "tcp,self"),
                        ("FI_PROVIDER", "tcp"),
                    ],
                    Route::Tcp => &[
                        ("MPIR_CVAR_NOLOCAL", "1"),
                        ("UCX_TLS", "tcp,self"),
                        ("UCX_NET_DEVICES", "lo"),
                        ("FI_PROVIDER", "tcp"),
                        ("FI_TCP_IFACE", "lo"),
                    ],
                    // UCX's other ways to share memory abort a process that reads from a dead one.
                    _ => &[("UCX_TLS", "posix,self")],
                };
                network.iter().map(|&(name, value)| (name.into(), value.into())).collect()
            }
            MpiImplementation::Other => Vec::new(),
        }
    }

    /// Open MPI's settings for surviving deaths.
    fn settings(&self, plan: &Plan, directory: &Path) -> Vec<(String, OsString)> {
        let memory =
            if self.mpirun.implementation == MpiImplementation::OpenMpi4 { "vader" } else { "sm" };
        let mut settings: Vec<(String, OsString)> = [&format!("btl_{memory}"), "osc_sm"]
            .map(|part| (format!("{part}_backing_directory"), directory.into()))
            .into();
        let mut set = |name: &str, value: &str| settings.push((name.into(), value.into()));
        set("shmem", "mmap");
        let transports = match self.route {
            Route::Site(_) => return settings,
            Route::SharedMemory => format!("{memory},self"),
            Route::Tcp => "tcp,self".into(),
            Route::Mixed | Route::Multipath(_) => format!("{memory},tcp,self"),
        };
        set("pml", "ob1");
        let over_tcp = if memory == "vader" { "pt2pt" } else { "rdma" };
        set("osc", if self.route.is_tcp() { over_tcp } else { "sm" });
        set("btl", &transports);
        set("mpi_yield_when_idle", "0");
        set(&format!("btl_{memory}_free_list_max"), "-1");
        set(&format!("btl_{memory}_segment_size"), &self.memory.segment.to_string());
        if transports.contains("tcp") && self.mpirun.implementation == MpiImplementation::OpenMpi4 {
            set("opal_event_include", "epoll");
        }
        match &self.route {
            Route::Tcp if !plan.spans_hosts => set("btl_tcp_if_include", "lo"),
            // A connection can begin only on the first link, so all are made while that is up.
            Route::Multipath(multipath) => {
                set("btl_tcp_if_include", &multipath.subnet);
                set("mpi_preconnect_all", "1");
                // Data is given to a link as it enters the buffer, so a large one leaves the other
                // links idle at the end of each exchange.
                set("btl_tcp_sndbuf", "32768");
            }
            _ => {}
        }
        settings
    }

    /// `hosts` has the host of each process, unless all are on this one. `directory` is for MPI's
    /// own files.
    pub fn start(
        &self,
        plan: &Plan,
        hosts: &[&str],
        directory: &Path,
        variables: Vec<(&str, OsString)>,
        streams: Streams,
    ) -> io::Result<Mpirun> {
        fs::create_dir(directory)?;
        let mut command = self.command_for(hosts, &directory.join("hosts"))?;
        command.args(match self.mpirun.implementation {
            _ if self.mpirun.is_srun => &["--input=0"][..],
            // Only the launcher knows whether such a rank has left the others waiting.
            _ if plan.joining == Joining::Unseen => &[],
            MpiImplementation::OpenMpi4 => &["--enable-recovery"],
            // Under ULFM the first window brings a warning, and a relaunch needs no ULFM.
            MpiImplementation::OpenMpi5 if plan.relaunch_reason.is_some() => {
                &["--runtime-options", "recoverable"]
            }
            MpiImplementation::OpenMpi5 => &["--with-ft", "ulfm"],
            MpiImplementation::Mpich => &["-disable-auto-cleanup"],
            MpiImplementation::Other => &[],
        });
        let is_hydra =
            self.mpirun.implementation == MpiImplementation::Mpich && !self.mpirun.is_srun;
        let has_agents = !hosts.is_empty() || self.mpirun.is_srun;
        let threads = plan.settings.threads.map(|threads| threads.to_string());
        command
            .envs(self.yield_to_user(self.variables(plan, directory)))
            .envs((!self.route.is_site()).then(hwloc::without_devices).into_iter().flatten())
            .envs(variables)
            .env(JOB_VARIABLE, &plan.directory)
            .env(LAUNCH_VARIABLE, directory)
            .env(UCX_LOG, self.setting(UCX_LOG).unwrap_or("stderr".into()))
            // Each further arena takes 64 MiB of address space.
            .envs(self.memory.is_limited.then_some(("MALLOC_ARENA_MAX", "1")))
            .envs(threads.iter().flat_map(|threads| THREAD_VARIABLES.map(|name| (name, threads))))
            .envs(
                ["OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base"].map(|name| {
                    (name, self.asked.parameters.get(name).map_or(directory, Path::new))
                }),
            )
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let [blas, saved] = ftcore_agent::BLAS_VARIABLES;
        command.env(saved, threads.or(self.setting(blas)).unwrap_or_default()).env(blas, "1");
        self.use_every_link(&mut command);
        let description = self.describe(plan, &command, directory, !has_agents)?;
        command.env(invocation::VARIABLE, description.encode()?);
        if !hosts.is_empty() {
            self.export(&mut command);
        }
        let tags = Tags::of(&self.mpirun);
        command.args(self.labels.iter().flat_map(|_| tags.options()));
        command.args(["-n", &plan.processes().to_string()]);
        let is_own =
            MpiImplementation::own().is_some_and(|it| self.mpirun.implementation.can_start(it));
        match plan.layer.as_ref().filter(|_| plan.has_couriers && !is_own) {
            // The layer has an agent in it too, and is built with the launcher's MPI.
            Some(layer) => command.args(["sh", "-c", PRELOADED]).arg(layer),
            None => command.arg(self.agent.runnable(&directory.join("agent"), !has_agents)?),
        };
        command.arg(ftcore_agent::ARGUMENT);
        if streams.stdin.is_some() {
            command.stdin(Stdio::piped());
        }
        command
            .arg(self.program.runnable(&directory.join("program"), !has_agents)?)
            .args(&self.arguments);
        let mut child = command.spawn()?;
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (output, complaint) = (Output::new(), Complaint::default());
        let (directory, unmet) = (directory.to_owned(), plan.processes());
        let mut mpirun =
            Mpirun { child, output, complaint, has_proxy: is_hydra, has_agents, directory, unmet };
        if let Some((kept, pipe)) = streams.stdin.zip(stdin) {
            kept.feed(pipe, drop)?;
        }
        let to: Box<dyn Write + Send> =
            if self.json { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
        let relabel = |stream| {
            let labels = self.labels.clone()?;
            Some(Relabel { tags, rank_of: streams.rank_of.clone(), labels, stream })
        };
        match (stdout, relabel(StandardStream::Out)) {
            (Some(from), None) if !is_hydra => mpirun.output.copy(from, to)?,
            (Some(from), relabel) => {
                // Hydra reports a death on standard output.
                mpirun.output.filter(from, to, relabel, is_hydra.then(Listeners::none))?
            }
            (None, _) => {}
        }
        let complaint = mpirun.complaint.clone();
        let note = move |line: &[u8]| {
            let text = String::from_utf8_lossy(line);
            let mut lines = complaint.lock().unwrap_or_else(PoisonError::into_inner);
            if lines.len() < COMPLAINT_LINES && (!lines.is_empty() || complaint::is_fatal(&text)) {
                lines.push(text.into_owned());
            }
        };
        let listeners = Some(Listeners { exited: streams.exited, see: Box::new(note) });
        stderr
            .map(|from| {
                mpirun.output.filter(from, io::stderr(), relabel(StandardStream::Err), listeners)
            })
            .transpose()?;
        Ok(mpirun)
    }
}
