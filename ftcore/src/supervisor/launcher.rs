//! Starts `mpirun` so that the job outlives a death, and ends it.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::flavour::{self, Flavour, Installed};
use super::noise;
use crate::options::Network;
use crate::plan::Plan;
use crate::{Error, Result};

/// How long `mpirun` has to pass on the last of its processes' output.
const PARTING: Duration = Duration::from_millis(500);

pub(super) struct Launcher {
    mpirun: Installed,
    command: Vec<OsString>,
}

impl Launcher {
    /// `chosen` is the value of `--launcher`.
    pub fn find(chosen: Option<&Path>, mut command: Vec<OsString>) -> Result<Self> {
        let program =
            command.first_mut().ok_or_else(|| Error::input("there is no program to run"))?;
        let missing = || Error::input(format!("cannot run {}: no such program", program.display()));
        *program = flavour::find_program(Path::new(program)).ok_or_else(missing)?.into();
        Ok(Self { mpirun: Installed::find(chosen, Path::new(program))?, command })
    }

    pub fn mpi(&self) -> &str {
        &self.mpirun.name
    }

    /// Why the job cannot go on after a death, if it cannot.
    pub fn frailty(&self) -> Option<String> {
        let Installed { flavour, name, .. } = &self.mpirun;
        (!flavour.is_open_mpi()).then(|| format!("{name} cannot survive a death"))
    }

    /// Refuses a process whose `MPI_Get_library_version` is of another MPI than the launcher's.
    pub fn accept(&self, library: &str) -> Result<()> {
        let Installed { path, flavour, name } = &self.mpirun;
        if flavour.can_start(Flavour::of(library)) {
            return Ok(());
        }
        Err(Error::input(format!(
            "the program uses {}, but {} belongs to {name}: give the program's own mpirun with \
             --launcher, or build it again with this MPI's mpicc",
            flavour::name_of(library),
            path.display()
        )))
    }

    /// The variables that set MPI up. `docs/mpi.md` gives the reasons.
    fn variables(&self, plan: &Plan, directory: &Path) -> Vec<(String, OsString)> {
        match self.mpirun.flavour {
            Flavour::OpenMpi4 | Flavour::OpenMpi5 => {
                let settings = self.settings(plan, directory).into_iter();
                settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)).collect()
            }
            Flavour::Mpich => {
                let network: &[_] = match plan.options.network {
                    Network::Tcp => &[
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
            Flavour::Other => Vec::new(),
        }
    }

    /// Open MPI's settings for surviving deaths.
    fn settings(&self, plan: &Plan, directory: &Path) -> Vec<(String, OsString)> {
        let memory = if self.mpirun.flavour == Flavour::OpenMpi4 { "vader" } else { "sm" };
        let mut settings: Vec<(String, OsString)> =
            vec![("pml".into(), "ob1".into()), ("mpi_yield_when_idle".into(), "0".into())];
        if plan.options.network == Network::Tcp {
            let windows = if memory == "vader" { "pt2pt" } else { "rdma" };
            settings.push(("osc".into(), windows.into()));
            settings.push(("btl".into(), "tcp,self".into()));
            settings.push(("btl_tcp_if_include".into(), "lo".into()));
            if self.mpirun.flavour == Flavour::OpenMpi4 {
                settings.push(("opal_event_include".into(), "epoll".into()));
            }
        } else {
            settings.push(("osc".into(), "sm".into()));
            settings.push(("osc_sm_backing_directory".into(), directory.into()));
            settings.push(("btl".into(), format!("{memory},self").into()));
            settings.push((format!("btl_{memory}_free_list_max"), "-1".into()));
            settings.push((format!("btl_{memory}_segment_size"), "268435456".into()));
            settings.push((format!("btl_{memory}_backing_directory"), directory.into()));
        }
        settings
    }

    /// `directory` is for MPI's own files, which it leaves behind when it is not finalised.
    pub fn start(
        &self,
        plan: &Plan,
        directory: &Path,
        variables: &[(&str, &str)],
    ) -> io::Result<Mpirun> {
        fs::create_dir(directory)?;
        let mut command = Command::new(&self.mpirun.path);
        command.args(match self.mpirun.flavour {
            Flavour::OpenMpi4 => &["--enable-recovery", "--oversubscribe", "--bind-to", "none"][..],
            // Under ULFM the first window brings a warning, and a relaunch needs no ULFM.
            Flavour::OpenMpi5 if plan.frailty.is_some() => &[
                "--runtime-options",
                "recoverable",
                "--map-by",
                ":oversubscribe",
                "--bind-to",
                "none",
            ],
            Flavour::OpenMpi5 => {
                &["--with-ft", "ulfm", "--map-by", ":oversubscribe", "--bind-to", "none"]
            }
            // The supervisor ends the survivors itself, and so knows who died first.
            Flavour::Mpich => &["-disable-auto-cleanup", "-launcher", "fork"],
            Flavour::Other => &[],
        });
        command.args(["-n", &plan.processes().to_string()]).args(&self.command);
        let is_hydra = self.mpirun.flavour == Flavour::Mpich;
        let threads = plan.threads.to_string();
        command
            .envs(self.variables(plan, directory))
            .envs(variables.iter().copied())
            .envs(
                ["RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"]
                    .map(|name| (name, &threads)),
            )
            .envs(
                ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"]
                    .map(|name| (name, "1")),
            )
            .envs(
                ["OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base"]
                    .map(|name| (name, directory)),
            )
            .stdin(Stdio::null())
            .stdout(match plan.options.quiet {
                // Hydra reports a death on standard output.
                _ if is_hydra => Stdio::piped(),
                true => io::stderr().into(),
                false => Stdio::inherit(),
            })
            .stderr(Stdio::piped())
            // Signals from the terminal are for the supervisor alone.
            .process_group(0);
        let mut child = command.spawn()?;
        let (open, drained) = mpsc::channel();
        if plan.options.quiet {
            forward(child.stdout.take(), io::stderr(), open.clone())?;
        } else {
            forward(child.stdout.take(), io::stdout(), open.clone())?;
        }
        forward(child.stderr.take(), io::stderr(), open)?;
        Ok(Mpirun { child, drained, has_proxy: is_hydra })
    }
}

/// Copies all lines but the noise, and drops `open` after the last.
fn forward(
    from: Option<impl Read + Send + 'static>,
    mut to: impl Write + Send + 'static,
    open: Sender<()>,
) -> io::Result<()> {
    let Some(from) = from else { return Ok(()) };
    let copy = move || {
        let mut filter = noise::Filter::default();
        for line in BufReader::new(from).split(b'\n').map_while(io::Result::ok) {
            let _ = to.write_all(&filter.pass(&line));
        }
        let _ = to.write_all(&filter.rest());
        drop(open);
    };
    thread::Builder::new().name("ftcore-output".into()).spawn(copy).map(drop)
}

fn children_of(pid: u32) -> Vec<u32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// A running `mpirun`. Dropping it ends it.
pub(super) struct Mpirun {
    child: Child,
    /// Disconnects when all its output has been passed on.
    drained: Receiver<()>,
    /// Whether the job's processes are its grandchildren.
    has_proxy: bool,
}

impl Mpirun {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its status, once it has ended. That says nothing about the job's.
    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Its processes, including any that have yet to connect.
    pub fn children(&mut self) -> Vec<u32> {
        match self.exit() {
            Some(_) => Vec::new(),
            None if self.has_proxy => {
                children_of(self.pid()).into_iter().flat_map(children_of).collect()
            }
            None => children_of(self.pid()),
        }
    }
}

impl Drop for Mpirun {
    fn drop(&mut self) {
        let deadline = Instant::now() + PARTING;
        let _ = self.drained.recv_timeout(PARTING);
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = self.drained.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}
