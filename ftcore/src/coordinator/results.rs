//! Collects the ranks' output, each step's once, and makes the report.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::Ledger;
use crate::Status;
use crate::control::{Fact, Usage};
use crate::ids::{Rank, StepId};
use crate::options::Protocol;
use crate::plan::Plan;
use crate::report::{Event, Rate, Recovery, Report};

#[derive(Clone, Default)]
struct Record {
    /// The last step whose lines were printed.
    printed: StepId,
    /// The facts of each step's newest run.
    facts: BTreeMap<StepId, Vec<Fact>>,
    /// The step that the rank was in when the failure came, if it said so.
    position: Option<StepId>,
    repeated: u64,
}

#[derive(Default)]
pub(super) struct Results {
    pub steps: u64,
    pub recoveries: Vec<Recovery>,
    pub running_since: Option<Duration>,
    pub finished_at: Option<Duration>,
    ranks: Vec<Record>,
    /// The last step that any rank is known to have been in.
    latest: StepId,
    timer: (Option<Duration>, Option<Duration>),
    failure: Option<(Status, String)>,
    warnings: Vec<String>,
    usage: Usage,
    cpu: Duration,
    peak_memory: u64,
}

impl Results {
    pub fn new(plan: &Plan) -> Self {
        Self { ranks: vec![Record::default(); plan.steppers()], ..Self::default() }
    }

    pub fn fail(&mut self, status: Status, why: String) {
        self.failure.get_or_insert((status, why));
    }

    pub fn warn_once(&mut self, text: String) -> Option<Event> {
        (!self.warnings.contains(&text)).then(|| {
            self.warnings.push(text.clone());
            Event::Warning { text }
        })
    }

    pub fn take_output(&mut self, rank: Rank, step: StepId, facts: Vec<Fact>) -> Vec<Event> {
        let record = &mut self.ranks[rank.index()];
        let is_new = step > record.printed || step == StepId::REPAIR;
        record.printed = record.printed.max(step);
        let (mut events, mut kept) = (Vec::new(), Vec::new());
        for fact in facts {
            match fact {
                Fact::Print(text) => events.extend(is_new.then_some(Event::Output { text })),
                Fact::Warn(text) => events.extend(self.warn_once(text)),
                Fact::TimerStarted(at) => drop(self.timer.0.get_or_insert(at)),
                Fact::TimerStopped(at) => self.timer.1 = Some(at),
                fact => kept.push(fact),
            }
        }
        if !kept.is_empty() {
            self.ranks[rank.index()].facts.insert(step, kept);
        }
        events
    }

    pub fn note_position(&mut self, rank: Rank, step: StepId) {
        if let Some(record) = self.ranks.get_mut(rank.index()).filter(|_| step != StepId::REPAIR) {
            (record.position, self.latest) = (Some(step), step);
        }
    }

    /// Rank 0's regular word on where it is, which may be out of date by the next failure.
    pub fn note_progress(&mut self, step: StepId) {
        self.latest = step;
    }

    /// Positions are only good for the recovery that they were given in.
    pub fn forget_positions(&mut self) {
        self.ranks.iter_mut().for_each(|record| record.position = None);
    }

    /// A rank goes on at `from`. One that died without a word was about where the others are.
    pub fn note_return(&mut self, rank: Rank, from: StepId, protocol: Protocol) {
        let record = &mut self.ranks[rank.index()];
        record.facts.retain(|&step, _| step < from);
        let at = record.position.take().unwrap_or(self.latest);
        let count = |step: StepId| match step {
            StepId::FINISH => self.steps,
            _ => step.index().unwrap_or(0),
        };
        // A repair lets a rank take up the step that it was in, which is not repeating it.
        let begun = u64::from(at.index().is_some() && protocol != Protocol::Abft);
        record.repeated += (count(at) + begun).saturating_sub(count(from));
    }

    pub fn note_usage(&mut self, usage: Usage) {
        self.usage.log_peak = self.usage.log_peak.max(usage.log_peak);
        self.usage.log_budget = self.usage.log_budget.max(usage.log_budget);
        self.usage.events += usage.events;
        self.usage.determinants += usage.determinants;
    }

    pub fn note_exit(&mut self, cpu: Duration, peak_memory: u64) {
        self.cpu += cpu;
        self.peak_memory += peak_memory;
    }

    pub fn into_report(mut self, plan: &Plan, ledger: &Ledger) -> Report {
        let (start, stop) =
            (self.timer.0.or(self.running_since), self.timer.1.or(self.finished_at));
        let seconds =
            start.zip(stop).map_or(0.0, |(start, stop)| stop.saturating_sub(start).as_secs_f64());
        let (mut digest, mut verified, mut rate) = (None, None, None);
        let mut result = serde_json::Map::new();
        let facts = self
            .ranks
            .iter_mut()
            .flat_map(|record| std::mem::take(&mut record.facts).into_values());
        for fact in facts.flatten() {
            match fact {
                Fact::Digest(hash) => digest = Some(hash.wrapping_add(digest.unwrap_or(0))),
                Fact::Verified(true, _) => drop(verified.get_or_insert(true)),
                Fact::Verified(false, why) => {
                    verified = Some(false);
                    self.failure.get_or_insert((Status::Wrong, why));
                }
                Fact::Result(name, value) => drop(result.insert(name, value)),
                Fact::Work(amount, unit) if seconds > 0.0 => {
                    rate = Some(Rate { value: amount / seconds, unit })
                }
                _ => {}
            }
        }
        let (finished, logs) = (self.finished_at.is_some(), plan.protocol().logs());
        Report {
            app: String::new(),
            status: self.failure.as_ref().map_or(Status::Done, |(status, _)| *status),
            error: self.failure.map(|(_, why)| why),
            ranks: plan.options.ranks,
            processes: plan.seats(),
            protocol: plan.protocol(),
            engine: "messages".into(),
            transport: String::new(),
            // A job that did not finish has no result to vouch for.
            verified: verified.filter(|&ok| finished || !ok),
            digest: digest.filter(|_| finished).map(|digest: u128| format!("{digest:032x}")),
            seconds,
            wall_seconds: 0.0,
            cpu_seconds: self.cpu.as_secs_f64(),
            peak_memory_bytes: self.peak_memory,
            rate: rate.filter(|_| finished),
            checkpoints: ledger.counts,
            checkpoint_cost: ledger.cost,
            log_peak_bytes: self.usage.log_peak,
            log_budget_bytes: (logs && finished).then_some(self.usage.log_budget),
            nondeterministic_share: (logs && finished)
                .then(|| self.usage.determinants as f64 / self.usage.events.max(1) as f64),
            steps_repeated: self.ranks[..plan.options.ranks]
                .iter()
                .map(|record| record.repeated)
                .collect(),
            recoveries: self.recoveries,
            result,
            warnings: self.warnings,
            output: Vec::new(),
        }
    }
}
