//! Starts `mpirun` so that the job outlives a death, and ends it.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::options::Network;
use crate::plan::Plan;
use crate::{Error, Result};

/// How long `mpirun` has to pass on the last of its processes' output.
const PARTING: Duration = Duration::from_millis(500);

/// What MPI prints about a death that the supervisor reports anyway.
const NOISE: [&str; 7] = [
    "PMIX ERROR",
    "Read -1, expected",
    "mca_btl_tcp_",
    "btl_tcp_frag.c",
    "btl_tcp_endpoint.c",
    "ORTE_ERROR_LOG",
    "PRTE ERROR",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flavour {
    OpenMpi4,
    OpenMpi5,
}

pub(super) struct Launcher {
    mpirun: PathBuf,
    flavour: Flavour,
    command: Vec<OsString>,
}

fn find_program(name: &Path) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        fs::metadata(path)
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found = match name.components().count() {
        1 => std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|dir| dir.join(name))
            .find(is_executable),
        _ => None,
    };
    std::path::absolute(found.or(Some(name.to_owned()).filter(is_executable))?).ok()
}

impl Launcher {
    pub fn find(mut command: Vec<OsString>) -> Result<Self> {
        let program =
            command.first_mut().ok_or_else(|| Error::input("there is no program to run"))?;
        let missing = || Error::input(format!("cannot run {}: no such program", program.display()));
        *program = find_program(Path::new(program)).ok_or_else(missing)?.into();
        let mpirun = find_program(Path::new("mpirun"))
            .ok_or_else(|| Error::input("mpirun is not on the PATH: install or load Open MPI"))?;
        let version = Command::new(&mpirun).arg("--version").stdin(Stdio::null()).output()?;
        let version = String::from_utf8_lossy(&version.stdout);
        let version = version.lines().next().unwrap_or_default();
        let number = version.split_once("(Open MPI) ").or(version.split_once("(OpenRTE) "));
        let flavour = match number
            .and_then(|(_, number)| number.split('.').next()?.parse::<u32>().ok())
        {
            Some(4) => Flavour::OpenMpi4,
            Some(5..) => Flavour::OpenMpi5,
            _ => {
                let why = format!("{} is {version:?}, not Open MPI 4.1 or later", mpirun.display());
                return Err(Error::input(why));
            }
        };
        Ok(Self { mpirun, flavour, command })
    }

    /// Open MPI's settings for surviving deaths. `docs/architecture.md` gives the reasons.
    fn settings(&self, plan: &Plan, directory: &Path) -> Vec<(String, OsString)> {
        let memory = if self.flavour == Flavour::OpenMpi4 { "vader" } else { "sm" };
        let mut settings: Vec<(String, OsString)> = vec![
            ("pml".into(), "ob1".into()),
            ("osc".into(), "sm".into()),
            ("mpi_yield_when_idle".into(), "0".into()),
        ];
        if plan.options.network == Network::Tcp {
            settings.push(("btl".into(), "tcp,self".into()));
            settings.push(("btl_tcp_if_include".into(), "lo".into()));
            if self.flavour == Flavour::OpenMpi4 {
                settings.push(("opal_event_include".into(), "epoll".into()));
            }
        } else {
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
        let mut command = Command::new(&self.mpirun);
        command.args(match self.flavour {
            Flavour::OpenMpi4 => &["--enable-recovery", "--oversubscribe"][..],
            Flavour::OpenMpi5 => &["--with-ft", "ulfm", "--map-by", ":oversubscribe"],
        });
        command
            .args(["--bind-to", "none", "-n", &plan.processes().to_string()])
            .args(&self.command);
        let settings = self.settings(plan, directory).into_iter();
        let threads = plan.threads.to_string();
        command
            .envs(settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)))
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
            .stdout(if plan.options.quiet { io::stderr().into() } else { Stdio::inherit() })
            .stderr(Stdio::piped())
            // Signals from the terminal are for the supervisor alone.
            .process_group(0);
        let mut child = command.spawn()?;
        let (finished, drained) = mpsc::channel();
        let lines = child.stderr.take().map(|stderr| BufReader::new(stderr).split(b'\n'));
        thread::Builder::new().name("ftcore-stderr".into()).spawn(move || {
            for line in lines.into_iter().flatten().map_while(io::Result::ok) {
                let text = String::from_utf8_lossy(&line);
                if !NOISE.iter().any(|noise| text.contains(noise)) {
                    let _ = writeln!(io::stderr(), "{text}");
                }
            }
            let _ = finished.send(());
        })?;
        Ok(Mpirun { child, drained })
    }
}

/// A running `mpirun`. Dropping it ends it.
pub(super) struct Mpirun {
    child: Child,
    drained: Receiver<()>,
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
        let tasks = fs::read_dir(format!("/proc/{}/task", self.pid()))
            .ok()
            .filter(|_| self.exit().is_none());
        let lists = tasks
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
        lists.collect::<String>().split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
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
