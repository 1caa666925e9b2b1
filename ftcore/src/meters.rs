//! Measures what fault tolerance costs a rank: logging while all is well, and a recovery.

use std::time::Duration;

use ftcore_proto::control::ToSupervisor;
use ftcore_proto::log::LogWork;
use ftcore_proto::rank::RankState;

/// What logging may cost beyond its share, so that the first steps do not decide for a whole job.
const ALLOWANCE: Duration = Duration::from_millis(20);
/// The full packets that may pass between two reviews.
const REVIEW_PERIOD: u64 = 16;
/// A first checkpoint costs about as much as taking fresh memory for this many copies of the image
/// and its parity, since a store's pages are small.
const CHECKPOINT_COPIES: f64 = 3.0;

/// What a byte costs this process, in seconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct ByteCosts {
    /// Of memory that it has not used before.
    pub fresh: f64,
    /// Of a packet that is hashed, or is written to memory that has left the cache.
    pub handled: f64,
}

/// Asks to stop logging once that and its demand checkpoints would cost more than `--max-overhead`.
pub(crate) struct OverheadMeter {
    share: f64,
    start: Duration,
    /// The bytes handled at which to review next.
    due: u64,
    /// The most that the logs have held, and the seconds that taking so much memory has cost.
    memory: (u64, f64),
    /// What demand checkpoints have cost, and what the last one did.
    checkpoints: Duration,
    last_checkpoint: Option<Duration>,
}

impl OverheadMeter {
    pub fn new(share: f64, start: Duration) -> Self {
        Self {
            share,
            start,
            due: 0,
            memory: (0, 0.0),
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
        let (priced, seconds) = self.memory;
        self.memory =
            (peak.max(priced), seconds + peak.saturating_sub(priced) as f64 * costs.fresh);
        let spent = self.memory.1 + handled as f64 * costs.handled + self.checkpoints.as_secs_f64();
        // Demands begin at half of the budget, and one that is not affordable must not be made.
        let stored = (state.regions().state_bytes() * (1 + state.plan().settings.parity)) as f64;
        let first = CHECKPOINT_COPIES * stored * costs.fresh;
        let next = self.last_checkpoint.map_or(first, |last| last.as_secs_f64());
        let ahead = if held >= budget / 16 * 7 { next } else { 0.0 };
        let useful = now.saturating_sub(self.start).as_secs_f64() - spent;
        if spent + ahead > self.share * useful + ALLOWANCE.as_secs_f64() {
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
