//! Finds the failures that close no connection and silence nobody: a process stuck in MPI, a
//! broken link between living processes, a stalled job, a start that never ends.

use std::collections::BTreeMap;
use std::time::Duration;

use ftcore_os::connection::{HEARTBEAT_PERIOD, Heartbeat, LinkFault};
use ftcore_proto::ids::ProcessId;

/// How long a job must stand still, with every message delivered, to count as deadlocked.
const DEADLOCK: Duration = Duration::from_secs(2);
/// Start-up may take this many times the patience.
const START_UP: u32 = 3;

pub(crate) enum Stall {
    /// A process is stuck inside MPI.
    Stuck(ProcessId),
    /// Between the process that found the fault and its peer, both of which live.
    BrokenLink([ProcessId; 2], LinkFault),
    /// With the call that each process waits in.
    Stalled {
        waits: Vec<(ProcessId, String)>,
        all_delivered: bool,
    },
    NeverStarted,
}

/// Its clock runs only while the supervisor listens. Time for which the whole job was suspended, or
/// for which the supervisor was held up by its own output, is so held against nobody.
pub(crate) struct StallDetector {
    patience: Duration,
    clock: Duration,

    heartbeats: BTreeMap<ProcessId, (Duration, Heartbeat)>,
    /// The last time that a process connected, or did anything but wait.
    moved: Duration,
    /// The links that have broken, with the time of each report.
    broken: Vec<([ProcessId; 2], LinkFault, Duration)>,
}

impl StallDetector {
    pub fn new(patience: Duration) -> Self {
        let (clock, moved) = (Duration::ZERO, Duration::ZERO);
        let patience = patience.max(3 * HEARTBEAT_PERIOD);
        Self { patience, clock, heartbeats: BTreeMap::new(), moved, broken: Vec::new() }
    }

    /// Most links break because one end is dying, which is then all that has happened.
    pub fn broken_link(&mut self, ends: [ProcessId; 2], fault: LinkFault) {
        self.broken.push((ends, fault, self.clock));
    }

    /// A link whose ends have both been heard well after it broke.
    fn poll_broken_link(&mut self) -> Option<Stall> {
        let heard = |process| self.heartbeats.get(&process).map(|(heard, _)| *heard);
        self.broken.retain(|(ends, ..)| ends.iter().all(|&end| heard(end).is_some()));
        let index = self.broken.iter().position(|(ends, _, reported)| {
            ends.iter().all(|&end| heard(end) > Some(*reported + HEARTBEAT_PERIOD))
        })?;
        let (ends, fault, _) = self.broken.remove(index);
        Some(Stall::BrokenLink(ends, fault))
    }

    /// A process has said something other than a heartbeat.
    pub fn heard(&mut self, process: ProcessId) {
        self.heartbeats.entry(process).or_default().0 = self.clock;
        self.moved = self.clock;
    }

    /// `works` is false for a spare, and for a process that is still starting.
    pub fn heartbeat(&mut self, process: ProcessId, heartbeat: Heartbeat, works: bool) {
        if works && !heartbeat.idle {
            self.moved = self.clock;
        }
        self.heartbeats.insert(process, (self.clock, heartbeat));
    }

    pub fn gone(&mut self, process: ProcessId) {
        self.heartbeats.remove(&process);
        self.note_movement();
    }

    pub fn note_movement(&mut self) {
        self.moved = self.clock;
    }

    pub fn clock(&self) -> Duration {
        self.clock
    }

    pub fn listened(&mut self, time: Duration) {
        self.clock += time.min(HEARTBEAT_PERIOD);
    }

    /// The job `is_whole` if no death is being judged or recovered from.
    pub fn tick(&mut self, is_launching: bool, is_whole: bool) -> Option<Stall> {
        let mut oldest = self.clock;
        for (&process, (heard, heartbeat)) in &self.heartbeats {
            if heartbeat.stuck {
                return Some(Stall::Stuck(process));
            }
            oldest = oldest.min(*heard);
        }
        if let Some(broken) = self.poll_broken_link() {
            return Some(broken);
        } else if is_launching {
            return (self.clock - self.moved > START_UP * self.patience)
                .then_some(Stall::NeverStarted);
        }
        let total = |count: fn(&Heartbeat) -> u64| {
            self.heartbeats.values().map(|(_, heartbeat)| count(heartbeat)).sum::<u64>()
        };
        let all_delivered = is_whole
            && self.broken.is_empty()
            && total(|heartbeat| heartbeat.sent) == total(|heartbeat| heartbeat.received);
        if all_delivered && self.heartbeats.values().any(|(_, it)| it.has_free_threads) {
            self.moved = self.clock;
        }
        // Measured to the oldest heartbeat: a job that waits for a silent process has not stalled.
        if oldest.saturating_sub(self.moved) < if all_delivered { DEADLOCK } else { self.patience }
        {
            return None;
        }
        self.moved = self.clock;
        let waits = self
            .heartbeats
            .iter()
            .filter_map(|(&process, (_, heartbeat))| Some((process, heartbeat.call.clone()?)));
        Some(Stall::Stalled { waits: waits.collect(), all_delivered })
    }
}
