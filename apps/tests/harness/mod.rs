//! Runs the real command, and checks that every job ends in time and leaves nothing behind.

// Each test file uses its own part of this.
#![allow(dead_code, unused_imports)]

mod program;
mod tree;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use self::program::Program;
pub use self::tree::{Tree, assert_same, tree};

/// A job that takes longer than this has hung.
const LIMIT: Duration = Duration::from_secs(180);

/// Runs `ftrma` with these space-separated arguments and `--json`.
pub fn ftrma(arguments: &str) -> Outcome {
    Running::start(arguments).finish()
}

/// Runs `ftrma` with exactly these arguments, for commands that are not jobs.
pub fn plain<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Outcome {
    Running::spawn(|command, _| {
        command.args(arguments);
    })
    .finish()
}

/// Makes the calling test the program of the jobs that it starts with [`own`]. Call it first.
pub fn be_program(program: impl FnOnce(&mut ftcore::Job) -> ftcore::Result<()>) {
    if ftcore::command::is_supervised() {
        ftcore::main(program);
        std::process::exit(0);
    }
}

/// Runs the calling test's program with these job flags.
pub fn own(flags: &str) -> Outcome {
    Running::own(flags).finish()
}

/// True in the first process of the job that asks with this name, and in no other.
pub fn first_time(name: &str) -> bool {
    File::create_new(job_file(name)).is_ok()
}

/// In a program: a path in the directory that it shares with its test.
pub fn job_file(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("TEST_DIRECTORY").expect("started by the harness")).join(name)
}

/// In a program: waits for [`Running::touch`] or [`first_time`], making no call to ftcore.
pub fn await_file(name: &str) {
    await_some(name, || job_file(name).exists().then_some(()));
}

/// In a program: waits for the file `go` in the step that the variable `HOLD` names.
pub fn hold(step: u64) {
    if std::env::var("HOLD").is_ok_and(|held| held == step.to_string()) {
        first_time("held");
        await_file("go");
    }
}

pub fn signal(pid: u32, signal: i32) {
    // SAFETY: no memory is involved, and `pid` belongs to a job that this test started.
    unsafe { libc::kill(pid as i32, signal) };
}

/// A real `SIGKILL` of the calling process, once a job.
pub fn die_once(name: &str) {
    if first_time(name) {
        signal(std::process::id(), libc::SIGKILL);
    }
}

/// Polls until `probe` gives a value.
pub fn await_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < LIMIT, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(3));
    }
}

pub fn is_running(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/stat"));
    status.is_ok_and(|status| !status.rsplit(')').next().is_some_and(|rest| rest.starts_with(" Z")))
}

pub fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

/// Whether any process is left of the job that had its stores here.
pub fn has_processes(stores: &Path) -> bool {
    let variable = format!("FTCORE_JOB={}", stores.display());
    let environments = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|it| fs::read(it.path().join("environ")).ok());
    environments.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains(&variable))
}

pub struct Running {
    child: Child,
    files: TempDir,
    stores: TempDir,
}

impl Running {
    /// `configure` gets the command, and the path for its `--events`.
    pub fn spawn(configure: impl FnOnce(&mut Command, &Path)) -> Self {
        Self::command(Command::new(env!("CARGO_BIN_EXE_ftrma")), configure)
    }

    /// The same for a command that runs `ftrma` in its turn.
    pub fn command(mut command: Command, configure: impl FnOnce(&mut Command, &Path)) -> Self {
        let files = tempfile::tempdir().unwrap();
        let stores = tempfile::tempdir_in("/dev/shm").unwrap();

        command
            .env("FTCORE_STORE_DIR", stores.path())
            .env("TEST_DIRECTORY", files.path())
            .stdin(Stdio::null())
            .stdout(File::create(files.path().join("stdout")).unwrap())
            .stderr(File::create(files.path().join("stderr")).unwrap());
        configure(&mut command, &files.path().join("events"));
        Self { child: command.spawn().unwrap(), files, stores }
    }

    pub fn start(arguments: &str) -> Self {
        Self::start_with(arguments, |_| {})
    }

    pub fn start_with(arguments: &str, configure: impl FnOnce(&mut Command)) -> Self {
        Self::spawn(|command, events| {
            configure(command);
            command.args(arguments.split_whitespace()).args(["--json", "--events"]).arg(events);
        })
    }

    pub fn own(flags: &str) -> Self {
        Self::own_with(flags, |_| {})
    }

    pub fn own_with(flags: &str, configure: impl FnOnce(&mut Command)) -> Self {
        let test = thread::current().name().expect("a test's thread has its name").to_owned();
        Self::spawn(|command, events| {
            command
                .arg("run")
                .args(flags.split_whitespace())
                .args(["--json", "--events"])
                .arg(events);
            command.arg("--").arg(std::env::current_exe().unwrap());
            command.args(["--exact", &test, "--include-ignored", "--nocapture", "--quiet"]);
            configure(command);
        })
    }

    /// The supervisor's process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The processes that the supervisor has started itself.
    pub fn children(&self) -> Vec<u32> {
        let list = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid())).unwrap();
        list.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    pub fn stores(&self) -> &Path {
        self.stores.path()
    }

    /// Makes [`first_time`] false for this name, or lets a program that waits for the file go on.
    pub fn touch(&self, name: &str) {
        File::create(self.files.path().join(name)).unwrap();
    }

    /// Waits for the program to make its [`job_file`] of this name.
    pub fn await_file(&self, name: &str) {
        await_some(name, || self.files.path().join(name).exists().then_some(()));
    }

    /// Lets a program that holds go on, once the job is stopping.
    pub fn release_to_stop(&self) {
        self.await_event("stopping", 1);
        self.touch("go");
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub fn await_stderr(&self, words: &str) {
        await_some(words, || self.read("stderr").contains(words).then_some(()));
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.files.path().join(name)).unwrap_or_default()
    }

    pub fn events(&self) -> Vec<Value> {
        self.read("events").lines().map_while(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits for the `count`th event of a kind.
    pub fn await_event(&self, kind: &str, count: usize) -> Value {
        await_some(kind, || {
            let is_over = !is_running(self.pid());
            let events = self.events();
            let found = events.into_iter().filter(|event| event["event"] == kind).nth(count - 1);
            assert!(
                found.is_some() || !is_over,
                "the job ended before {kind}:\n{}",
                self.read("stderr")
            );
            found
        })
    }

    /// The process that has this rank now, or the newest spare.
    pub fn pid_of(&self, rank: Option<usize>) -> u32 {
        let is_it =
            |event: &Value| event["event"] == "started" && event["rank"] == Value::from(rank);
        self.events().into_iter().rfind(is_it).expect("it has started")["pid"].as_u64().unwrap()
            as u32
    }

    /// The job's processes, but for those on test hosts, which have ids of their own.
    pub fn pids(&self) -> Vec<u32> {
        let own = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let is_here = |event: &&Value| event["host"].as_str().is_none_or(|host| host == own.trim());
        self.events()
            .iter()
            .filter(is_here)
            .filter_map(|event| Some(event["pid"].as_u64()? as u32))
            .collect()
    }

    pub fn finish(mut self) -> Outcome {
        let status = await_some("the job to end", || self.child.try_wait().unwrap());
        let (stdout, stderr) = (self.read("stdout"), self.read("stderr"));
        // A supervisor that was itself killed leaves the clearing up to its processes.
        if status.code().is_some() {
            let left: Vec<_> = self.pids().into_iter().filter(|&pid| is_running(pid)).collect();
            assert!(left.is_empty(), "processes {left:?} outlived the job:\n{stderr}");
            assert_eq!(fs::read_dir(self.stores()).unwrap().count(), 0, "stores outlived the job");
        }
        let report = serde_json::from_str(&stdout).unwrap_or_default();
        Outcome {
            status: status.code().unwrap_or(-1),
            report,
            events: self.events(),
            stdout,
            stderr,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            eprintln!("the job was still running:\n{}", self.read("stderr"));
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    /// `Null` if standard output is not JSON.
    pub report: Value,
    pub events: Vec<Value>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts status 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{}{}", self.stderr, self.stdout);
        self
    }

    /// Asserts status 0 and a verified result.
    #[track_caller]
    pub fn verified(self) -> Self {
        assert_eq!(self.report["verified"], true, "{}{}", self.stderr, self.stdout);
        self.ok()
    }

    /// Asserts this status, and a message with these words.
    #[track_caller]
    pub fn fails(self, status: i32, words: &str) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stderr, self.stdout);
        assert!(self.stderr.contains(words), "no {words:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn digest(&self) -> &str {
        self.report["digest"].as_str().unwrap_or_else(|| panic!("no digest:\n{}", self.stderr))
    }

    /// The kind of each recovery.
    pub fn kinds(&self) -> Vec<&str> {
        let recoveries = self.report["recoveries"].as_array().into_iter().flatten();
        recoveries.filter_map(|recovery| recovery["kind"].as_str()).collect()
    }

    /// Asserts the clean run's digest, after recoveries of these kinds.
    #[track_caller]
    pub fn recovered(self, clean: &Self, kinds: &[&str]) -> Self {
        assert_eq!(
            (self.digest(), self.kinds()),
            (clean.digest(), kinds.to_vec()),
            "{}",
            self.stderr
        );
        self.ok()
    }
}
