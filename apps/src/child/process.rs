//! One child job, from its start to its report.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use ftcore::{Event, Report, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use tempfile::TempDir;

use super::{Workload, take};
use crate::files;

/// How long a job has to end once it is told to.
const GRACE: Duration = Duration::from_secs(10);
const KEPT_LINES: usize = 40;

/// A line of `--events`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timed {
    #[serde(flatten)]
    pub event: Event,
    /// Seconds since the Unix epoch.
    pub time: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub timed_out: bool,
    pub report: Option<Report>,
    pub events: Vec<Timed>,
    /// The last lines of its standard error.
    pub messages: Vec<String>,
}

impl Ended {
    /// The report of a job that ended well.
    pub fn success(&self) -> Option<&Report> {
        self.report.as_ref().filter(|_| self.status == Some(0) && !self.timed_out)
    }

    /// Why it did not.
    pub fn why(&self) -> String {
        let error = self.report.as_ref().and_then(|report| report.error.as_deref());
        let said = self.messages.last().map(|line| line.trim_start_matches("ftrma: error: "));
        match self.status {
            _ if self.timed_out => "it was still running after --timeout".into(),
            Some(status) => format!("status {status}: {}", error.or(said).unwrap_or("no message")),
            None => "its supervisor was killed".into(),
        }
    }

    /// The time of the first event of a kind.
    pub fn time_of(&self, is_it: impl Fn(&Event) -> bool) -> Option<f64> {
        self.events.iter().find(|timed| is_it(&timed.event)).map(|timed| timed.time)
    }
}

pub struct Runner {
    pub timeout: Duration,
    poll: Duration,
    interrupted: Arc<AtomicBool>,
}

/// Ends the job if the runner leaves early. Its processes leave when they lose it.
struct Supervisor(Child);

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Runner {
    /// Takes over the signals that ask for an end, so that they end the current job in good order.
    pub fn new(timeout: Duration, poll: Duration) -> Result<Self> {
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGUSR1] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        Ok(Self { timeout, poll, interrupted })
    }

    /// Runs a job, and shows `watch` its events so far at every poll. `None` if interrupted.
    pub fn run(&self, job: &Workload, mut watch: impl FnMut(&[Timed])) -> Result<Option<Ended>> {
        let is_interrupted = || self.interrupted.load(Ordering::Relaxed);
        if is_interrupted() {
            return Ok(None);
        }
        let scratch = tempfile::tempdir()?;
        let path = |name| scratch.path().join(name);
        File::create(path("events"))?;
        let mut log =
            Follower { file: File::open(path("events"))?, rest: Vec::new(), events: Vec::new() };
        let mut job = job.with(["--json".into(), format!("--events={}", path("events").display())]);
        let _checkpoints = own_checkpoint_directory(&mut job)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(job.arguments()).stdin(Stdio::null()).process_group(0);
        command.stdout(File::create(path("report"))?).stderr(File::create(path("messages"))?);
        let (mut child, start) = (Supervisor(command.spawn()?), Instant::now());
        let mut told = None::<Instant>;
        let status = loop {
            let status = child.0.try_wait()?;
            log.catch_up()?;
            // Before its first event the signal would end it at once, with its directory still there.
            let can_end = !log.events.is_empty() || start.elapsed() > GRACE;
            match (status, told) {
                (Some(status), _) => break status,
                (None, Some(told)) if told.elapsed() > GRACE => child.0.kill()?,
                (None, None) if is_interrupted() && can_end || start.elapsed() > self.timeout => {
                    kill_process(Pid::from_child(&child.0), Signal::TERM)
                        .map_err(io::Error::from)?;
                    told = Some(Instant::now());
                }
                (None, _) => watch(&log.events),
            }
            thread::sleep(self.poll);
        };
        let messages = fs::read(path("messages"))?;
        let mut messages: Vec<_> =
            String::from_utf8_lossy(&messages).lines().map(String::from).collect();
        let ended = Ended {
            status: status.code(),
            timed_out: told.is_some(),
            report: serde_json::from_slice(&fs::read(path("report"))?).ok(),
            events: log.events,
            messages: messages.split_off(messages.len().saturating_sub(KEPT_LINES)),
        };
        Ok((!is_interrupted()).then_some(ended))
    }
}

/// Keeps a run from meeting the checkpoints of another.
fn own_checkpoint_directory(job: &mut Workload) -> Result<Option<TempDir>> {
    let given = take(&mut job.flags, "checkpoint-dir");
    let given = given.or(std::env::var("FTCORE_CHECKPOINT_DIR").ok().filter(|dir| !dir.is_empty()));
    let Some(parent) = given else { return Ok(None) };
    let made = fs::create_dir_all(&parent).and_then(|()| TempDir::with_prefix_in("run-", &parent));
    let directory = made.map_err(|why| files::bad(Path::new(&parent), why))?;
    job.flags.push(format!("--checkpoint-dir={}", directory.path().display()));
    Ok(Some(directory))
}

/// Reads a file of events as it grows.
struct Follower {
    file: File,
    /// A line that is not yet whole.
    rest: Vec<u8>,
    events: Vec<Timed>,
}

impl Follower {
    fn catch_up(&mut self) -> io::Result<()> {
        self.file.read_to_end(&mut self.rest)?;
        let whole = self.rest.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let lines = self.rest.drain(..whole);
        let events = serde_json::Deserializer::from_slice(lines.as_slice()).into_iter();
        self.events.extend(events.collect::<serde_json::Result<Vec<Timed>>>()?);
        Ok(())
    }
}
