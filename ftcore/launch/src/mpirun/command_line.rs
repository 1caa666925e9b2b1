//! Has a launcher put each process on the host that was chosen for it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use ftcore_os::pid::{Pid, children_of};
use ftcore_os::{hwloc, signals};

use super::implementation::{MpiImplementation, find_program};
use super::launcher::{Launcher, UCX_LOG};
use super::route::Route;
use super::{complaint, default_hosts};
use crate::hosts::janitor::JOB_VARIABLE;
use crate::hosts::workspace::random_hex;

/// How long a launcher that has complained is given to end by itself.
const GRACE: Duration = Duration::from_secs(2);

/// A shell script to run on other hosts.
pub(crate) struct Script<'a> {
    pub text: &'a str,
    pub arguments: Vec<&'a OsStr>,
    /// Whether to show what the launcher says while it keeps the user waiting.
    pub is_loud: bool,
}

impl Launcher {
    /// The launcher with its options, for a process on each of `hosts` in that order, or for all on
    /// this host if there are none. `list` is a file that it may write them to.
    pub(crate) fn command_for(&self, hosts: &[&str], list: &Path) -> io::Result<Command> {
        let (mut command, implementation) =
            (Command::new(&self.mpirun.path), self.mpirun.implementation);
        if !hosts.is_empty() {
            fs::write(list, hosts.join("\n") + "\n")?;
        }
        let options: &[&str] = match (implementation, hosts.is_empty()) {
            _ if self.mpirun.is_srun => &[
                "--no-kill",
                "--kill-on-bad-exit=0",
                "--wait=0",
                "--overcommit",
                "--overlap",
                "--cpu-bind=none",
                "--export=ALL",
                "--quiet",
            ],
            (MpiImplementation::OpenMpi4, true) => &["--oversubscribe", "--bind-to", "none"],
            (MpiImplementation::OpenMpi4, false) => {
                &["--oversubscribe", "--bind-to", "none", "--map-by", "seq", "--hostfile"]
            }
            (MpiImplementation::OpenMpi5, true) => {
                &["--bind-to", "none", "--map-by", ":oversubscribe"]
            }
            (MpiImplementation::OpenMpi5, false) => {
                &["--bind-to", "none", "--map-by", "seq:oversubscribe", "--hostfile"]
            }
            (MpiImplementation::Mpich, true) => &["-launcher", "fork"],
            (MpiImplementation::Other, true) => &[],
            (MpiImplementation::Mpich | MpiImplementation::Other, false) => &["-machinefile"],
        };
        command.args(options);
        // Called by a whole path, Open MPI's puts its own directories first on the ranks' PATH. Only
        // other hosts may need that.
        let name = Path::new(self.mpirun.path.file_name().unwrap_or_default());
        let is_first = || find_program(name).as_ref() == Some(&self.mpirun.path);
        if implementation.is_open_mpi() && hosts.is_empty() && is_first() {
            command.arg0(name);
        }
        if self.mpirun.is_srun {
            let mut distinct = hosts.to_vec();
            distinct.sort_unstable();
            distinct.dedup();
            command.arg(format!("--nodes={}", distinct.len().max(1)));
            // The allocation's own layout of tasks would contradict this one.
            command.env_remove("SLURM_NTASKS_PER_NODE").env_remove("SLURM_DISTRIBUTION");
            if !hosts.is_empty() {
                command.arg("--distribution=arbitrary").env("SLURM_HOSTFILE", list);
            }
            if std::env::var_os("SLURM_MPI_TYPE").is_none() {
                command.arg(if implementation.is_open_mpi() { "--mpi=pmix" } else { "--mpi=pmi2" });
            }
        } else if !hosts.is_empty() {
            // A daemon that starts others, or relays for them, would take them with it.
            command.arg(list).envs([
                ("OMPI_MCA_routed", "direct"),
                ("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
                ("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
            ]);
            self.keep_names(&mut command, hosts);
        }
        command.envs(&self.asked.parameters);
        // The job's hosts are settled, with those of a default file if it has no others.
        command.envs(default_hosts::OPEN_MPI.map(|name| (name, "none")));
        command.env_remove(default_hosts::HYDRA);
        if !hosts.is_empty() && !self.mpirun.is_srun {
            self.set_ports(&mut command, &list.with_extension("ssh"))?;
        }
        command
            .envs(hwloc::without_displays())
            .args(&self.options)
            .envs(
                ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"]
                    .map(|name| (name, "1")),
            )
            .stdin(Stdio::null())
            // Signals from the terminal are for the supervisor alone.
            .process_group(0);
        let set_mask = || {
            signals::unblock_signals();
            // A launcher that took a scheduler's signal would end the ranks before their checkpoint.
            signals::mask_stop_signals(libc::SIG_BLOCK);
            Ok(())
        };
        // SAFETY: it makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(set_mask) };
        Ok(command)
    }

    /// Has Open MPI take the hosts' names as they are.
    fn keep_names(&self, command: &mut Command, hosts: &[&str]) {
        // The default packs names into a pattern, and fails on many, such as those with a `_`.
        command.env("OMPI_MCA_regx", "naive");
        if hosts.iter().any(|host| host.contains('.')) {
            let prefixes = ["OMPI_MCA_orte", "PRTE_MCA_prte"];
            command.envs(prefixes.map(|prefix| (format!("{prefix}_keep_fqdn_hostnames"), "1")));
        }
    }

    /// Gives `ssh` the hosts' ports, in a `file` that then includes its usual ones.
    fn set_ports(&self, command: &mut Command, file: &Path) -> io::Result<()> {
        if self.ports.is_empty() {
            return Ok(());
        }
        let mut file_text = Vec::new();
        for (host, port) in &self.ports {
            writeln!(file_text, "Host {}\n Port {port}", host.rsplit('@').next().unwrap_or(host))?;
        }
        writeln!(file_text, "Host *\n Include ~/.ssh/config /etc/ssh/ssh_config")?;
        fs::write(file, file_text)?;
        for name in ["OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args", "HYDRA_LAUNCHER_EXTRA_ARGS"]
        {
            let given = self.setting(name).unwrap_or_default();
            command.env(name, format!("-F{} {given}", file.display()).trim_end());
        }
        Ok(())
    }

    pub(super) fn use_every_link(&self, command: &mut Command) {
        if let Route::Multipath(multipath) = &self.route {
            let mut libraries = multipath.library.clone().into_os_string();
            libraries.extend([":".into(), std::env::var_os("LD_PRELOAD").unwrap_or_default()]);
            command.env("LD_PRELOAD", libraries);
            // The daemons pass on the ranks' output, so their connections must outlive a link too.
            for (name, daemon) in [("OMPI_MCA_orte", "orted"), ("PRTE_MCA_prte", "prted")] {
                let agent = format!("env LD_PRELOAD={} {daemon}", multipath.library.display());
                let name = format!("{name}_launch_agent");
                command.env(&name, self.setting(&name).unwrap_or(agent));
            }
        }
    }

    /// Has Open MPI's `mpirun` pass the job's variables to other hosts, as other launchers do unasked.
    /// Only names go on its command line, which every user can read.
    pub(super) fn export(&self, command: &mut Command) {
        if !self.mpirun.implementation.is_open_mpi() || self.mpirun.is_srun {
            return;
        }
        let own = command.get_envs().filter_map(|(name, value)| value.and(Some(name.to_owned())));
        let inherited = std::env::vars_os().map(|(name, _)| name);
        let wanted = |name: &String| {
            // It passes on its own settings, and sets `PWD`, by itself.
            let is_own = name.starts_with("OMPI_") || name.starts_with("PRTE_") || name == "PWD";
            !is_own && (self.asked.exports_all || self.asked.parameters.contains_key(name))
                || name.starts_with("FTCORE_")
                || name.starts_with("PYTHON")
                || name.ends_with("_NUM_THREADS")
                || ["LD_LIBRARY_PATH", "LD_PRELOAD", "MALLOC_ARENA_MAX", UCX_LOG].contains(&&**name)
        };
        let names = own.chain(inherited).filter_map(|name| name.into_string().ok()).filter(wanted);
        for name in names.collect::<std::collections::BTreeSet<_>>() {
            command.args(["-x", &name]);
        }
    }

    /// The command that runs `script` once on each host. Its files go in the job's `directory`.
    pub(crate) fn script_command(
        &self,
        hosts: &[&str],
        script: &Script,
        directory: &Path,
    ) -> io::Result<Command> {
        let list = directory.join(format!("visit-{}.hosts", random_hex::<6>()?));
        let mut command = self.command_for(hosts, &list)?;
        command.args(["-n", &hosts.len().to_string(), "sh", "-c", script.text, "sh"]);
        // A launcher that is killed leaves its session directory.
        command.args(&script.arguments).env("TMPDIR", directory);
        Ok(command)
    }

    /// Runs that command. Returns what it printed, or why it failed.
    pub(crate) fn run_script(
        &self,
        hosts: &[&str],
        script: &Script,
        directory: &Path,
        limit: Duration,
    ) -> Result<String, String> {
        let run = || {
            let name = random_hex::<6>()?;
            let [output, errors] =
                ["out", "err"].map(|what| directory.join(format!("visit-{name}.{what}")));
            let mut command = self.script_command(hosts, script, directory)?;
            command.stdout(File::create_new(&output)?).stderr(File::create_new(&errors)?);
            let mut child = command.env(JOB_VARIABLE, directory).spawn()?;
            let (start, mut deadline, mut shown) = (Instant::now(), limit, 0);
            while child.try_wait()?.is_none() && start.elapsed() < deadline {
                thread::sleep(Duration::from_millis(5));
                let said = read_text(&errors);
                if complaint::has_error(&said) {
                    deadline = deadline.min(start.elapsed() + GRACE);
                } else if script.is_loud && start.elapsed() > GRACE {
                    let _ = write!(io::stderr(), "{}", said.get(shown..).unwrap_or_default());
                    shown = said.len();
                }
            }
            let status = child.try_wait()?;
            if status.is_none() {
                let agents: Vec<Pid> =
                    children_of(child.id()).into_iter().filter_map(Pid::hold).collect();
                child.kill()?;
                child.wait()?;
                agents.iter().for_each(Pid::kill);
            }
            let silence = format!("it did not answer in {}", humantime::format_duration(limit));
            Ok(match (status, complaint::summary(&read_text(&errors))) {
                (Some(status), _) if status.success() => Ok(read_text(&output)),
                (Some(status), None) => Err(format!("the launcher failed ({status})")),
                (None, None) => Err(silence),
                (None, Some(said)) if deadline == limit => Err(format!("{silence}: {said}")),
                (_, Some(said)) => Err(said),
            })
        };
        run().unwrap_or_else(|error: io::Error| Err(format!("cannot run the launcher: {error}")))
    }
}

/// A sweep removes its own files where hosts share the job's directory.
fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
