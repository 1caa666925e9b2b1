//! Measures what fault tolerance costs a rank: logging while all is well, and a recovery.

use std::time::Duration;

use ftcore_proto::control::ToSupervisor;
use ftcore_proto::log::LogWork;
use ftcore_proto::rank::RankState;
use ftcore_proto::time::scaled;

/// What logging may cost beyond its share, so that the first steps do not decide for a whole job.
const ALLOWANCE: Duration = Duration::from_millis(20);
/// The full packets that may pass between two reviews.
const REVIEW_PERIOD: u64 = 16;
/// A first checkpoint costs about as much as taking fresh memory for this many copies of the image
/// and its parity, since a store's pages are small.
const CHECKPOINT_COPIES: u64 = 3;
const MILLION: u64 = 1_000_000;

/// What a MiB costs this process.
#[derive(Clone, Copy, Default)]
pub(crate) struct ByteCosts {
    /// Of memory that it has not used before.
    pub fresh: Duration,
    /// Of a packet that is hashed, or is written to memory that has left the cache.
    pub handled: Duration,
}

/// Asks to stop logging once that and its demand checkpoints would cost more than `--max-overhead`.
pub(crate) struct OverheadMeter {
    /// In millionths.
    share: u64,
    start: Duration,
    /// The bytes handled at which to review next.
    due: u64,
    /// The most that the logs have held, and the time that taking so much memory has cost.
    memory: (u64, Duration),
    /// What demand checkpoints have cost, and what the last one did.
    checkpoints: Duration,
    last_checkpoint: Option<Duration>,
}

impl OverheadMeter {
    pub fn new(share: f64, start: Duration) -> Self {
        Self {
            share: (share * MILLION as f64) as u64,
            start,
            due: 0,
            memory: (0, Duration::ZERO),
            checkpoints: Duration::ZERO,
            last_checkpoint: None,
        }
    }

    pub fn is_due(&self, state: &RankState) -> bool {
        state.log_work().is_some_and(|work| work.handled >= self.due)
    }

    /// A demand checkpoint has stopped the program for this long. Its parity takes about twice
    /// that again.
    pub fn note_checkpoint(&mut self, stop: Duration, parity: usize) {
        let cost = stop * (1 + 2 * parity as u32);
        (self.checkpoints, self.last_checkpoint) = (self.checkpoints + cost, Some(cost));
    }

    pub fn review(&mut self, state: &mut RankState, now: Duration, costs: ByteCosts) {
        let Some(LogWork { handled, held, peak, budget }) = state.log_work() else { return };
        self.due = handled + (REVIEW_PERIOD * state.plan().chunk as u64).min(budget / 16);
        let cost_of = |bytes: u64, per_mib| scaled(per_mib, bytes, 1 << 20);
        let (priced, time) = self.memory;
        self.memory = (peak.max(priced), time + cost_of(peak.saturating_sub(priced), costs.fresh));
        let spent = self.memory.1 + cost_of(handled, costs.handled) + self.checkpoints;
        // Demands begin at half of the budget, and one that is not affordable must not be made.
        let stored = (state.regions().state_bytes() * (1 + state.plan().settings.parity)) as u64;
        let next = self.last_checkpoint.unwrap_or(cost_of(CHECKPOINT_COPIES * stored, costs.fresh));
        let ahead = if held >= budget / 16 * 7 { next } else { Duration::ZERO };
        // The share is of the time that is not spent on logging.
        let share_of = |time| scaled(time, self.share, MILLION);
        if spent + share_of(spent) + ahead > share_of(now.saturating_sub(self.start)) + ALLOWANCE {
            self.due = u64::MAX;
            state.ask_to_stop_logging();
        }
    }
}

/// Tells the supervisor the processor time between a view change and the end of the work it repeats.
#[derive(Default)]
pub(crate) struct WasteMeter {
    /// The recovery that is being measured, and the processor time at its start.
    running: Option<(usize, Duration)>,
}

impl WasteMeter {
    /// Follows each view change, and each step.
    pub fn update(&mut self, state: &mut RankState, cpu: impl FnOnce() -> Duration) {
        let recovery = state.redo().map(|redo| redo.recovery);
        if recovery != self.running.map(|(recovery, _)| recovery) {
            let now = cpu();
            if let Some((old, start)) =
                std::mem::replace(&mut self.running, recovery.zip(Some(now)))
            {
                state.notify(ToSupervisor::Wasted(old, now.saturating_sub(start)));
            }
        }
    }
}
