//! One recovery, from a failure until the job is protected again. Within one, the job only goes
//! down the ladder, and each decision starts afresh with all the ranks lost so far.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::ids::{Rank, StepId};
use crate::report::{Recovery, Rung};

pub(super) struct ActiveRecovery {
    started: Duration,
    decide_at: Option<Duration>,
    /// Whether the ranks have been told anything about it.
    is_under_way: bool,
    rung: Rung,
    reason: Option<String>,
    lost: BTreeSet<Rank>,
    /// Those of them whose state the program has yet to rebuild, under `abft`.
    unrepaired: BTreeSet<Rank>,
    /// How many ranks have yet to acknowledge the view change.
    unacknowledged: usize,
    /// For each rank that goes back, those that have said so far that they hold a log for it.
    log_holders: BTreeMap<Rank, Vec<Rank>>,
    /// The ranks that have yet to go on computing.
    stopped: BTreeSet<Rank>,
    restarted: Option<Duration>,
    from: Option<StepId>,
    /// The ranks compute again, but the image that would end it cannot be taken.
    pub lacks_only_image: bool,
}

impl ActiveRecovery {
    pub fn new(now: Duration) -> Self {
        Self {
            started: now,
            decide_at: None,
            is_under_way: false,
            rung: Rung::Abft,
            reason: None,
            lost: BTreeSet::new(),
            unrepaired: BTreeSet::new(),
            unacknowledged: 0,
            log_holders: BTreeMap::new(),
            stopped: BTreeSet::new(),
            restarted: None,
            from: None,
            lacks_only_image: false,
        }
    }

    pub fn rung(&self) -> Rung {
        self.rung
    }

    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Whether all have acknowledged a view change in which none went back.
    pub fn had_no_rank_to_restart(&self) -> bool {
        self.is_under_way
            && self.unacknowledged == 0
            && self.from.is_none()
            && !self.is_restarting()
    }

    /// Goes down to this rung, unless the job is there or below already.
    pub fn descend(&mut self, rung: Rung, why: Option<String>) {
        if self.rung < rung {
            (self.rung, self.reason) = (rung, why.or(self.reason.take()));
        }
    }

    /// `needs_repair` if the rank had live state.
    pub fn note_loss(&mut self, rank: Rank, needs_repair: bool) {
        self.lost.insert(rank);
        self.lacks_only_image = false;
        self.unrepaired.extend(needs_repair.then_some(rank));
    }

    pub fn lost(&self) -> Vec<Rank> {
        self.lost.iter().copied().collect()
    }

    pub fn unrepaired(&self) -> Vec<Rank> {
        self.unrepaired.iter().copied().collect()
    }

    /// The rung is to be chosen then, unless that is due already.
    pub fn decide_by(&mut self, time: Duration) {
        self.decide_at.get_or_insert(time);
    }

    pub fn cancel_decision(&mut self) {
        self.decide_at = None;
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.decide_at
    }

    /// Whether the rung is to be chosen now.
    pub fn poll_decision(&mut self, now: Duration) -> bool {
        self.decide_at.take_if(|at| *at <= now).is_some()
    }

    pub fn is_under_way(&self) -> bool {
        self.is_under_way
    }

    /// Whether a rank has yet to go on computing.
    pub fn is_restarting(&self) -> bool {
        !self.stopped.is_empty()
    }

    /// These ranks are about to go back, in a view change that `all` ranks will acknowledge.
    pub fn restart(&mut self, ranks: &[Rank], all: usize) {
        (self.unacknowledged, self.restarted, self.from) = (all, None, None);
        self.log_holders = ranks.iter().map(|&rank| (rank, Vec::new())).collect();
        self.stopped = ranks.iter().copied().collect();
        self.is_under_way = true;
    }

    /// A rank has acknowledged the view change, and holds logs for these ranks.
    pub fn handle_acknowledgement(&mut self, rank: Rank, holds_for: &[Rank]) {
        for &lost in holds_for {
            self.log_holders.entry(lost).and_modify(|holders| holders.push(rank));
        }
        self.unacknowledged = self.unacknowledged.saturating_sub(1);
    }

    /// The log holders of each replacement, once, after all ranks have acknowledged.
    pub fn take_log_holders(&mut self) -> BTreeMap<Rank, Vec<Rank>> {
        if self.unacknowledged > 0 {
            BTreeMap::new()
        } else {
            std::mem::take(&mut self.log_holders)
        }
    }

    /// A rank has its state back. False if it had not gone back: word of a rank's first start can
    /// arrive after a failure.
    pub fn handle_resumed(&mut self, rank: Rank, step: StepId) -> bool {
        let had_stopped = self.stopped.remove(&rank);
        if had_stopped {
            self.from = Some(step);
        }
        had_stopped
    }

    /// Every rank computes again.
    pub fn note_restarted(&mut self, now: Duration) {
        self.restarted = Some(now);
        self.unrepaired.clear();
    }

    /// The step at which work was taken up again, if any rank went back.
    pub fn resumed_at(&self) -> Option<StepId> {
        self.from
    }

    pub fn finish(self, from_step: u64, now: Duration) -> Recovery {
        let since = |then: Duration| then.saturating_sub(self.started).as_secs_f64();
        Recovery {
            kind: self.rung,
            from_step,
            seconds: since(now),
            restart_seconds: since(self.restarted.unwrap_or(self.started)),
            lost_seconds: None,
            wasted_cpu_seconds: None,
            ranks: self.lost(),
            reason: self.reason,
        }
    }
}
