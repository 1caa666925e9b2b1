//! Hosts that a test makes of namespaces, with `bench-scripts/test-hosts.sh`.

// Each test file uses its own part of this.
#![allow(dead_code)]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::harness::{Running, await_some, signal};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../bench-scripts/test-hosts.sh");

/// Says that a test is skipped, where the test runner does not hide it.
pub fn skip(why: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(io::stderr(), "skipped {test}: {why}");
}

/// Hosts n1, n2, ... and a head, on which jobs are started. They end when this is dropped.
pub struct TestHosts {
    head: Child,
    files: TempDir,
}

impl TestHosts {
    /// `None`, with a message, where namespaces cannot be made. An empty `rate` sets no limit.
    pub fn new(hosts: usize, links: usize, rate: &str) -> Option<Self> {
        let mut trial = Command::new("unshare");
        trial.args(["--user", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"]);
        trial.args(["sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; ip link add type veth"]);
        if !trial.output().is_ok_and(|output| output.status.success()) {
            skip("network namespaces cannot be made here");
            return None;
        }
        let files = tempfile::tempdir().unwrap();
        let mut command = Command::new(SCRIPT);
        command.arg(files.path()).args([hosts.to_string(), links.to_string()]).env("RATE", rate);
        command.args(["sh", "-c", "echo ready; exec cat"]);
        let mut head = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(head.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n", "the test hosts did not come up");
        Some(Self { head, files })
    }

    /// Makes a command start on the head.
    pub fn enter(&self, command: &mut Command) {
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", self.head.id())).unwrap();
        let namespaces = ["user", "net", "uts"].map(open);
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
        let agents = ["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC"];
        command.envs(agents.map(|name| (name, self.files.path().join("agent"))));
        command.envs([("HYDRA_LAUNCHER", "rsh"), ("HYDRA_IFACE", "eth1")]);
        command.env("PATH", path).env("TMPDIR", self.files.path());
        // SAFETY: between fork and exec this makes only system calls, on open descriptors.
        unsafe {
            command.pre_exec(move || {
                let has_entered =
                    namespaces.iter().all(|file| libc::setns(file.as_raw_fd(), 0) == 0);
                has_entered.then_some(()).ok_or_else(io::Error::last_os_error)
            });
        }
    }

    /// As [`Running::start`].
    pub fn start(&self, arguments: &str) -> Running {
        self.start_with(arguments, |_| {})
    }

    /// As [`Running::start_with`].
    pub fn start_with(&self, arguments: &str, configure: impl FnOnce(&mut Command)) -> Running {
        Running::start_with(arguments, |command| {
            self.enter(command);
            configure(command);
        })
    }

    /// As [`Running::own`].
    pub fn own(&self, flags: &str) -> Running {
        self.own_with(flags, |_| {})
    }

    /// As [`Running::own_with`].
    pub fn own_with(&self, flags: &str, configure: impl FnOnce(&mut Command)) -> Running {
        Running::own_with(flags, |command| {
            self.enter(command.env("FTCORE_LAUNCHER_ARGS", "-x TEST_DIRECTORY"));
            configure(command);
        })
    }

    /// Runs a shell command on the head, and returns what it prints.
    pub fn on_head(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        self.enter(command.args(["-c", script]));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The same on a host.
    pub fn on(&self, host: &str, script: &str) -> String {
        self.on_head(&format!("'{}/agent' {host} '{script}'", self.files.path().display()))
    }

    /// Gives a host a further name, and has it call itself so.
    pub fn rename(&self, host: &str, name: &str) {
        let file = |host: &str| self.files.path().join(format!("{host}.pid"));
        fs::copy(file(host), file(name)).unwrap();
        self.on(host, &format!("echo {name} >/proc/sys/kernel/hostname"));
    }

    /// `state` is `up` or `down`.
    pub fn set_link(&self, host: &str, link: usize, state: &str) {
        self.on_head(&format!("ip link set {host}-{link} {state}"));
    }

    fn first_process(&self, host: &str) -> u32 {
        let pid = fs::read_to_string(self.files.path().join(format!("{host}.pid"))).unwrap();
        pid.trim().parse().unwrap()
    }

    /// A host's own view of an absolute path.
    pub fn path(&self, host: &str, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.first_process(host)).into()
    }

    /// Ends every process of a host, and its memory with them.
    pub fn switch_off(&self, host: &str) {
        signal(self.first_process(host), libc::SIGKILL);
    }

    /// Waits until these hosts have no process and no directory of a job.
    pub fn await_clean(&self, hosts: &[&str]) {
        let entries = |path| fs::read_dir(path).into_iter().flatten().flatten();
        for host in hosts {
            await_some(&format!("{host} to be clean"), || {
                let stores = entries(self.path(host, "/dev/shm")).flat_map(|e| entries(e.path()));
                let processes = entries(self.path(host, "/proc"))
                    .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok());
                // An idle host has its first process, and the one that this waits for.
                (stores.count() == 0 && processes.count() == 2).then_some(())
            });
        }
    }
}

impl Drop for TestHosts {
    fn drop(&mut self) {
        let _ = self.head.kill();
        let _ = self.head.wait();
    }
}
