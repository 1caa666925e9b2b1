//! Works out how each process of a launch has ended.
//!
//! There are three sources: the process says so if it ends by itself, its connection closes, and
//! the agent that is its parent prints its wait status. A process that leaves by itself may only be
//! answering a peer's death, so its end is judged a little later, after any such death.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ftcore_proto::control::Termination;
use ftcore_proto::ids::ProcessId;

/// How long the news of a death may take to follow its effects.
const GRACE: Duration = Duration::from_millis(250);
/// How long to wait for a wait status where the job's outcome depends on it, and for the other
/// processes of a program that has failed before joining, one of which may be printing why.
const LONG_GRACE: Duration = Duration::from_secs(3);

pub(crate) const KILLED: Termination = Termination::Signal(libc::SIGKILL);

/// With more departures than this open, they are gone through only once in [`SCAN_PERIOD`].
const FEW: usize = 64;
const SCAN_PERIOD: Duration = Duration::from_millis(20);

const MARK: &[u8] = ftcore_agent::EXIT_MARK.as_bytes();

/// If a line ends in a parent's report: what the program wrote before that, and the report.
pub(crate) fn split_report(line: &[u8]) -> Option<(&[u8], ProcessId, Termination)> {
    let start = line.windows(MARK.len()).rposition(|text| text == MARK)?;
    let report = str::from_utf8(&line[start + MARK.len()..]).ok()?;
    let (process, status) = report.trim_end().split_once(' ')?;
    let exit = match status.parse().ok()? {
        0 => Termination::Returned(0),
        status @ 129..=192 => Termination::Signal(status - 128),
        status => Termination::Aborted(status),
    };
    Some((&line[..start], ProcessId(process.parse().ok()?), exit))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// How it ended is unknown.
    Died,
    Exited(Termination),
    /// It exited with this status, and never joined the job.
    Early(i32),
}

#[derive(Default)]
struct Departure {
    closed: Option<Duration>,
    said: Option<Termination>,
    /// The wait status, and when it came.
    seen: Option<(Duration, Termination)>,
}

#[derive(Default)]
pub(crate) struct Exits {
    /// How many commands a launch starts, less those that have ended without joining.
    processes: usize,
    /// Whether an agent reports only once the children of its command have ended too.
    awaits_children: bool,
    /// Each process that has joined, and whether a script stands between it and its parent.
    is_wrapped: BTreeMap<ProcessId, bool>,
    pending: BTreeMap<ProcessId, Departure>,
    judged: VecDeque<(ProcessId, Verdict)>,
    /// The processes whose agents the launcher may have ended, and since when.
    orphans: VecDeque<(ProcessId, Duration)>,
    next_scan: Duration,
    /// When the launcher ended, and whether by itself.
    launcher: Option<(Duration, bool)>,
}

impl Exits {
    pub fn new(processes: usize, awaits_children: bool) -> Self {
        Self { processes, awaits_children, ..Self::default() }
    }

    pub fn joined(&mut self, process: ProcessId, is_wrapped: bool) {
        self.is_wrapped.insert(process, is_wrapped);
    }

    pub fn said(&mut self, process: ProcessId, exit: Termination) {
        self.pending.entry(process).or_default().said.get_or_insert(exit);
    }

    pub fn closed(&mut self, process: ProcessId, now: Duration) {
        self.pending.entry(process).or_default().closed = Some(now);
    }

    pub fn seen(&mut self, process: ProcessId, exit: Termination, now: Duration) {
        self.pending.entry(process).or_default().seen = Some((now, exit));
    }

    /// It counts as killed, unless word comes of another's failure that the launcher has answered.
    pub fn orphaned(&mut self, process: ProcessId, now: Duration) {
        self.orphans.push_back((process, now));
    }

    /// A dead process needs no verdict.
    pub fn forget(&mut self, process: ProcessId) {
        self.pending.remove(&process);
        self.judged.retain(|&(other, _)| other != process);
        self.orphans.retain(|&(other, _)| other != process);
    }

    pub fn has_departures(&self) -> bool {
        self.pending.values().any(|departure| departure.closed.is_some())
    }

    /// Whether a command that is about to be judged has failed by itself.
    pub fn has_failure(&self) -> bool {
        self.pending.values().any(|it| matches!(it.seen, Some((_, Termination::Aborted(_)))))
    }

    pub fn launcher_ended(&mut self, by_itself: bool, now: Duration) {
        self.launcher.get_or_insert((now, by_itself));
    }

    /// Whether the launcher has ended, and everything that its processes had to say has been judged.
    pub fn is_settled(&self, now: Duration) -> bool {
        self.has_no_more_reports(now) && !self.pending.keys().any(|process| self.has_gone(*process))
    }

    /// Whether a process that is about to be judged has gone as a killed one does.
    pub fn may_have_a_kill(&self) -> bool {
        self.pending.values().any(|Departure { closed, said, seen }| {
            closed.is_some() && said.is_none() && seen.is_none_or(|(_, exit)| exit == KILLED)
        })
    }

    fn has_no_more_reports(&self, now: Duration) -> bool {
        self.launcher.is_some_and(|(at, _)| now.saturating_sub(at) >= GRACE)
    }

    fn has_gone(&self, process: ProcessId) -> bool {
        self.pending[&process].closed.is_some() || !self.is_wrapped.contains_key(&process)
    }

    /// The next process whose end can be judged. `is_ending` says that its loop is over.
    pub fn poll(&mut self, now: Duration, is_ending: bool) -> Option<(ProcessId, Verdict)> {
        if let Some(&(process, since)) = self.orphans.front()
            && now.saturating_sub(since) >= GRACE
        {
            self.orphans.pop_front();
            if !self.has_failure() {
                return Some((process, Verdict::Exited(KILLED)));
            }
        }
        if self.judged.is_empty() && (self.pending.len() <= FEW || now >= self.next_scan) {
            (self.judged, self.next_scan) = (self.scan(now, is_ending), now + SCAN_PERIOD);
        }
        let (process, verdict) = self.judged.pop_front()?;
        self.pending.remove(&process);
        self.processes = self.processes.saturating_sub(matches!(verdict, Verdict::Early(_)).into());
        Some((process, verdict))
    }

    /// The deaths, or if there can be none, the other ends that are clear by now.
    fn scan(&self, now: Duration, is_ending: bool) -> VecDeque<(ProcessId, Verdict)> {
        let (mut deaths, mut others, mut has_suspect) = (VecDeque::new(), VecDeque::new(), false);
        let statuses = self.pending.values().filter_map(|other| Some(other.seen?.1.status()));
        let worst = statuses.max().unwrap_or(0);
        for (&process, departure) in &self.pending {
            let verdict = match (self.is_wrapped.get(&process), departure.closed) {
                (None, _) => self.judge_stranger(departure, worst, now),
                (Some(_), None) => continue,
                (Some(&is_wrapped), Some(at)) if is_ending => {
                    self.judge_after_loop(departure, is_wrapped, now, now.saturating_sub(at))
                }
                (Some(&is_wrapped), Some(at)) => {
                    let verdict = judge_in_loop(departure, is_wrapped, now.saturating_sub(at));
                    has_suspect |= verdict.is_none() && departure.said.is_none();
                    verdict
                }
            };
            match verdict {
                Some(death @ (Verdict::Died | Verdict::Exited(Termination::Signal(_)))) => {
                    deaths.push_back((process, death))
                }
                other => others.extend(other.map(|verdict| (process, verdict))),
            }
        }
        if deaths.is_empty() && !has_suspect { others } else { deaths }
    }

    fn judge_stranger(&self, departure: &Departure, worst: i32, now: Duration) -> Option<Verdict> {
        let (at, exit) = departure.seen?;
        if matches!(exit, Termination::Signal(_)) {
            return Some(Verdict::Exited(exit));
        }
        let is_time = self.pending.len() >= self.processes || now.saturating_sub(at) >= LONG_GRACE;
        is_time.then_some(Verdict::Early(worst))
    }

    /// As for `mpirun`, the status is that of the command that was given, which a script may take
    /// any time to reach.
    fn judge_after_loop(
        &self,
        departure: &Departure,
        is_wrapped: bool,
        now: Duration,
        waited: Duration,
    ) -> Option<Verdict> {
        let exit = match (departure.said, departure.seen) {
            (Some(aborted @ Termination::Aborted(_)), _) => aborted,
            (Some(said), Some((_, seen))) if said.status() == seen.status() => said,
            (Some(_), Some((_, Termination::Aborted(status)))) => Termination::Returned(status),
            (_, Some((_, seen))) => seen,
            _ if !self.has_no_more_reports(now)
                && (is_wrapped || self.awaits_children || waited < LONG_GRACE) =>
            {
                return None;
            }
            // The launcher's options have sent standard error elsewhere.
            (Some(said), None) if self.launcher.is_none_or(|(_, by_itself)| by_itself) => said,
            _ => return Some(Verdict::Died),
        };
        Some(Verdict::Exited(exit))
    }
}

fn judge_in_loop(departure: &Departure, is_wrapped: bool, waited: Duration) -> Option<Verdict> {
    match (departure.said, departure.seen.map(|(_, exit)| exit)) {
        // A script can make any status of its child's death.
        (None, _) if is_wrapped => Some(Verdict::Died),
        (None, Some(signal @ Termination::Signal(_))) => Some(Verdict::Exited(signal)),
        _ if waited < GRACE => None,
        (said, seen) => Some(said.or(seen).map_or(Verdict::Died, Verdict::Exited)),
    }
}
