//! Finds the failures that close no connection and silence nobody: a process stuck in MPI, a
//! stalled job, a start that never ends.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::connection::{PULSE_PERIOD, Pulse};
use crate::ids::Process;

/// How long a job must stand still, with every message delivered, to count as deadlocked.
const DEADLOCK: Duration = Duration::from_secs(2);
/// Start-up may take this many times the patience.
const START_UP: u32 = 3;

pub(super) enum Finding {
    Dead(Process, &'static str),
    /// With the call that each process waits in.
    Stalled {
        waits: Vec<(Process, String)>,
        all_delivered: bool,
    },
    NeverStarted,
}

/// Its clock runs only while the supervisor listens. Time for which the whole job was suspended, or
/// for which the supervisor was held up by its own output, is so held against nobody.
pub(super) struct Watch {
    patience: Duration,
    clock: Duration,

    pulses: BTreeMap<Process, (Duration, Pulse)>,
    /// The last time that a process connected, or did anything but wait.
    moved: Duration,
    has_deaths: bool,
}

impl Watch {
    pub fn new(patience: Duration) -> Self {
        let (clock, moved) = (Duration::ZERO, Duration::ZERO);
        let patience = patience.max(3 * PULSE_PERIOD);
        Self { patience, clock, pulses: BTreeMap::new(), moved, has_deaths: false }
    }

    /// A process has said something other than a pulse.
    pub fn heard(&mut self, process: Process) {
        self.pulses.entry(process).or_default().0 = self.clock;
        self.moved = self.clock;
    }

    /// `works` is false for a spare, and for a process that is still starting.
    pub fn pulse(&mut self, process: Process, pulse: Pulse, works: bool) {
        if works && !pulse.idle {
            self.moved = self.clock;
        }
        self.pulses.insert(process, (self.clock, pulse));
    }

    pub fn gone(&mut self, process: Process) {
        self.pulses.remove(&process);
        (self.moved, self.has_deaths) = (self.clock, true);
    }

    pub fn listened(&mut self, time: Duration) {
        self.clock += time.min(PULSE_PERIOD);
    }

    pub fn tick(&mut self, is_launching: bool) -> Option<Finding> {
        let mut oldest = self.clock;
        for (&process, (heard, pulse)) in &self.pulses {
            if pulse.stuck {
                return Some(Finding::Dead(process, "is stuck inside MPI"));
            }
            oldest = oldest.min(*heard);
        }
        if is_launching {
            return (self.clock - self.moved > START_UP * self.patience)
                .then_some(Finding::NeverStarted);
        }
        let total = |count: fn(&Pulse) -> u64| {
            self.pulses.values().map(|(_, pulse)| count(pulse)).sum::<u64>()
        };
        let all_delivered =
            !self.has_deaths && total(|pulse| pulse.sent) == total(|pulse| pulse.received);
        // Measured to the oldest pulse: a job that waits for a silent process has not stalled.
        if oldest.saturating_sub(self.moved) < if all_delivered { DEADLOCK } else { self.patience }
        {
            return None;
        }
        self.moved = self.clock;
        let waits = self
            .pulses
            .iter()
            .filter_map(|(&process, (_, pulse))| Some((process, pulse.call.clone()?)));
        Some(Finding::Stalled { waits: waits.collect(), all_delivered })
    }
}
