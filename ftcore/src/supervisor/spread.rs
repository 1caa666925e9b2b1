//! Has a launcher put each process on the host that was chosen for it.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use super::flavour::Flavour;
use super::launcher::{self, Launcher};
use super::pid::Pid;
use super::route::Route;
use super::workspace::random_hex;

impl Launcher {
    /// The launcher with its options, for a process on each of `hosts` in that order, or for all on
    /// this host if there are none. `list` is a file that it may write them to.
    pub(super) fn command_for(&self, hosts: &[&str], list: &Path) -> io::Result<Command> {
        let (mut command, flavour) = (Command::new(&self.mpirun.path), self.mpirun.flavour);
        if !hosts.is_empty() {
            fs::write(list, hosts.join("\n") + "\n")?;
        }
        let options: &[&str] = match (flavour, hosts.is_empty()) {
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
            (Flavour::OpenMpi4, true) => &["--oversubscribe", "--bind-to", "none"],
            (Flavour::OpenMpi4, false) => {
                &["--oversubscribe", "--bind-to", "none", "--map-by", "seq", "--hostfile"]
            }
            (Flavour::OpenMpi5, true) => &["--bind-to", "none", "--map-by", ":oversubscribe"],
            (Flavour::OpenMpi5, false) => {
                &["--bind-to", "none", "--map-by", "seq:oversubscribe", "--hostfile"]
            }
            (Flavour::Mpich, true) => &["-launcher", "fork"],
            (Flavour::Other, true) => &[],
            (Flavour::Mpich | Flavour::Other, false) => &["-machinefile"],
        };
        command.args(options);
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
                command.arg(if flavour.is_open_mpi() { "--mpi=pmix" } else { "--mpi=pmi2" });
            }
        } else if !hosts.is_empty() {
            // A daemon that starts others, or relays for them, would take them with it.
            command.arg(list).envs([
                ("OMPI_MCA_routed", "direct"),
                ("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
                ("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
            ]);
        }
        command
            .args(&self.options)
            .envs(
                ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"]
                    .map(|name| (name, "1")),
            )
            .stdin(Stdio::null())
            // Signals from the terminal are for the supervisor alone.
            .process_group(0);
        Ok(command)
    }

    /// Has Open MPI's `mpirun` pass the job's variables to other hosts, as other launchers do unasked.
    /// Only names go on its command line, which every user can read.
    pub(super) fn export(&self, command: &mut Command) {
        if let Route::Multipath(multipath) = &self.route {
            let mut libraries = multipath.library.clone().into_os_string();
            libraries.extend([":".into(), std::env::var_os("LD_PRELOAD").unwrap_or_default()]);
            command.env("LD_PRELOAD", libraries);
            // The daemons pass on the ranks' output, so their connections must outlive a link too.
            for (name, daemon) in [("OMPI_MCA_orte", "orted"), ("PRTE_MCA_prte", "prted")] {
                let agent = format!("env LD_PRELOAD={} {daemon}", multipath.library.display());
                let name = format!("{name}_launch_agent");
                command.env(&name, std::env::var_os(&name).unwrap_or(agent.into()));
            }
        }
        if !self.mpirun.flavour.is_open_mpi() || self.mpirun.is_srun {
            return;
        }
        let own = command.get_envs().filter_map(|(name, value)| value.and(Some(name.to_owned())));
        let inherited = std::env::vars_os().map(|(name, _)| name);
        let wanted = |name: &String| {
            name.starts_with("FTCORE_")
                || name.ends_with("_NUM_THREADS")
                || ["LD_LIBRARY_PATH", "LD_PRELOAD"].contains(&&**name)
        };
        let names = own.chain(inherited).filter_map(|name| name.into_string().ok()).filter(wanted);
        for name in names.collect::<std::collections::BTreeSet<_>>() {
            command.args(["-x", &name]);
        }
    }

    /// Runs a shell script once on each host, with the job's `directory` as its argument. Returns
    /// what it printed, or why it failed.
    pub(super) fn run_script(
        &self,
        hosts: &[&str],
        script: &str,
        directory: &Path,
        limit: Duration,
    ) -> Result<String, String> {
        let run = || {
            let name = random_hex::<6>()?;
            let path = |what: &str| directory.join(format!("visit-{name}.{what}"));
            let (mut output, mut errors) =
                (File::create_new(path("out"))?, File::create_new(path("err"))?);
            let mut command = self.command_for(hosts, &path("hosts"))?;
            command.args(["-n", &hosts.len().to_string(), "sh", "-c", script, "sh"]).arg(directory);
            let mut child =
                command.stdout(output.try_clone()?).stderr(errors.try_clone()?).spawn()?;
            let deadline = Instant::now() + limit;
            while child.try_wait()?.is_none() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(5));
            }
            let Some(status) = child.try_wait()? else {
                let agents: Vec<Pid> =
                    launcher::children_of(child.id()).into_iter().filter_map(Pid::hold).collect();
                child.kill()?;
                child.wait()?;
                agents.iter().for_each(Pid::kill);
                return Ok(Err(format!(
                    "it did not answer in {}",
                    humantime::format_duration(limit)
                )));
            };
            if status.success() {
                return read_back(&mut output).map(Ok);
            }
            let complaint = complaint(&read_back(&mut errors)?);
            Ok(Err(complaint.unwrap_or(format!("the launcher failed ({status})"))))
        };
        run().unwrap_or_else(|error: io::Error| Err(format!("cannot run the launcher: {error}")))
    }
}

/// The first line of a launcher's errors, and the paragraph that it announces if it ends in a colon.
fn complaint(errors: &str) -> Option<String> {
    let has_words = |line: &&str| line.contains(char::is_alphabetic);
    let mut lines = errors.lines().map(str::trim);
    let first = lines.find(has_words)?;
    let mut words = vec![first];
    if first.ends_with(':') {
        let details = lines.skip_while(|line| line.is_empty()).take_while(has_words);
        words.extend(details.flat_map(str::split_whitespace));
    }
    Some(words.join(" "))
}

fn read_back(file: &mut File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
