//! Collects the ranks' output, each step's once, and makes the report.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::Ledger;
use super::transcript::{Transcript, Turn};
use crate::control::{Fact, Usage};
use crate::durable::Findings;
use crate::event::Event;
use crate::ids::{Rank, StepId};
use crate::options::Protocol;
use crate::plan::Plan;
use crate::report::{Rate, Recovery, Report};
use crate::{Status, hash};

#[derive(Clone, Default)]
struct Record {
    transcript: Transcript,
    /// The facts of each step's newest run.
    facts: BTreeMap<StepId, Vec<Fact>>,
    /// The step that the rank was in when the failure came, if it said so.
    position: Option<StepId>,
    repeated: u64,
}

#[derive(Default)]
pub(super) struct Results {
    /// The most that the loop can have, once a rank has said so.
    pub steps: Option<u64>,
    pub program_status: Option<i32>,
    /// The step after which a rank last went on to the finish.
    pub last_step: Option<StepId>,
    pub recoveries: Vec<Recovery>,
    pub running_since: Option<Duration>,
    pub finished_at: Option<Duration>,
    pub resumed_from: Option<u64>,
    earlier: Findings,
    ranks: Vec<Record>,
    work: Option<(f64, String)>,
    /// The last step that any rank is known to have been in.
    pub latest: StepId,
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

    /// The program has failed by itself, with this status.
    pub fn note_program_status(&mut self, status: i32) {
        if status != 0 && matches!(self.failure, Some((Status::Wrong, _))) {
            self.program_status.get_or_insert(status);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn warn_once(&mut self, text: String) -> Option<Event> {
        (!self.warnings.contains(&text)).then(|| {
            self.warnings.push(text.clone());
            Event::Warning { text }
        })
    }

    pub fn take_output(&mut self, rank: Rank, step: StepId, facts: Vec<Fact>) -> Vec<Event> {
        let (mut events, mut kept) = (Vec::new(), Vec::new());
        let lines = facts
            .iter()
            .filter_map(|fact| if let Fact::Print(text) = fact { Some(text) } else { None });
        let hash = lines
            .fold(0, |so_far, text| hash::of_words(&[so_far, hash::of_bytes(text.as_bytes())]));
        let turn = self.ranks[rank.index()].transcript.take(step, hash);
        let is_new = matches!(turn, Turn::First);
        if let Turn::Changed = turn {
            events.extend(self.warn_once(other_lines(rank)));
        }
        for fact in facts {
            match fact {
                Fact::Print(text) => events.extend(is_new.then_some(Event::Output { text })),
                Fact::Warn(text) => events.extend(self.warn_once(text)),
                Fact::TimerStarted(at) => drop(self.timer.0.get_or_insert(at)),
                Fact::TimerStopped(at) => self.timer.1 = Some(at),
                Fact::Work(amount, unit) => self.work = Some((amount, unit)),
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

    /// How many steps come before the finish.
    pub fn steps_taken(&self) -> u64 {
        let steps = self.steps.unwrap_or_default();
        self.last_step.map_or(steps, |last| last.index().map_or(0, |index| index + 1))
    }

    /// A rank goes on at `from`. One that died without a word was about where the others are.
    pub fn note_return(&mut self, rank: Rank, from: StepId, protocol: Protocol) {
        let steps = self.steps_taken();
        let record = &mut self.ranks[rank.index()];
        record.facts.retain(|&step, _| step < from);
        record.transcript.undo(from);
        let at = record.position.take().unwrap_or(self.latest);
        let count = |step: StepId| match step {
            StepId::FINISH => steps,
            _ => step.index().unwrap_or(0),
        };
        // A repair lets a rank take up the step that it was in, which is not repeating it.
        let begun = u64::from(at.index().is_some() && protocol != Protocol::Abft);
        let again = (count(at) + begun).saturating_sub(count(from));
        record.repeated = record.repeated.saturating_add(again);
    }

    /// A rank is left blank, and the others go back to `from`.
    pub fn note_hole(&mut self, rank: Rank, from: StepId) {
        self.ranks[rank.index()].facts.retain(|&step, _| step < from);
    }

    /// A warning for each rank that has come to `boundary` without repeating lines that were undone.
    pub fn undone_lines(&self, boundary: StepId) -> Vec<String> {
        let records = self.ranks.iter().enumerate();
        let undone = records.filter(|(_, record)| record.transcript.has_undone(boundary));
        undone.map(|(rank, _)| other_lines(Rank::new(rank))).collect()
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

    /// The sum of what the steps before `boundary` have reported.
    pub fn findings_before(&self, boundary: StepId) -> Findings {
        let mut sum = self.earlier.clone();
        for fact in self
            .ranks
            .iter()
            .flat_map(|record| record.facts.range(..boundary))
            .flat_map(|(_, facts)| facts)
        {
            match fact {
                Fact::Digest(hash) => sum.digest = Some(hash.wrapping_add(sum.digest.unwrap_or(0))),
                Fact::Verified(ok, why) => {
                    sum.verified = Some(*ok && sum.verified != Some(false));
                    sum.failure = sum.failure.or_else(|| (!ok).then(|| why.clone()));
                }
                Fact::Result(name, value) => drop(sum.result.insert(name.clone(), value.clone())),
                _ => {}
            }
        }
        sum
    }

    /// No step before `boundary` will run again, so their facts need not be kept apart.
    pub fn settle(&mut self, boundary: StepId) {
        self.earlier = self.findings_before(boundary);
        for record in &mut self.ranks {
            record.facts = record.facts.split_off(&boundary);
            record.transcript.settle(boundary);
        }
    }

    /// The job goes on with this many ranks, from its coordinated checkpoint. True if a rank that
    /// is no more has printed since.
    pub fn renumber(&mut self, ranks: usize) -> bool {
        let gone = self.ranks.split_off(ranks);
        self.ranks.iter_mut().for_each(|record| record.facts.clear());
        gone.iter().any(|record| record.transcript.has_unsettled_lines())
    }

    /// The job goes on from a checkpoint on disk, which has these findings.
    pub fn start_from(&mut self, findings: Findings) {
        self.earlier = findings;
        self.ranks.iter_mut().for_each(|record| record.facts.clear());
    }

    pub fn into_report(mut self, plan: &Plan, ledger: &Ledger) -> Report {
        let (start, stop) =
            (self.timer.0.or(self.running_since), self.timer.1.or(self.finished_at));
        let seconds =
            start.zip(stop).map_or(0.0, |(start, stop)| stop.saturating_sub(start).as_secs_f64());
        let Findings { digest, verified, failure, result } = self.findings_before(StepId::NEVER);
        self.failure = self.failure.take().or(failure.map(|why| (Status::Wrong, why)));
        // A resumed job has done only a part of the work.
        let work = self.work.take().filter(|_| seconds > 0.0 && self.resumed_from.is_none());
        let rate = work.map(|(amount, unit)| Rate { value: amount / seconds, unit });
        let (finished, logs) = (self.finished_at.is_some(), plan.protocol().logs());
        Report {
            app: String::new(),
            status: self.failure.as_ref().map_or(Status::Done, |(status, _)| *status),
            error: self.failure.map(|(_, why)| why),
            program_status: self.program_status,
            ranks: plan.options.ranks,
            processes: plan.seats(),
            protocol: plan.protocol(),
            engine: plan.options.engine,
            mpi: String::new(),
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
            resumed_from_step: self.resumed_from,
            result,
            warnings: self.warnings,
            output: Vec::new(),
        }
    }
}

fn other_lines(rank: Rank) -> String {
    format!("steps that rank {rank} repeated would have printed other lines than the first time")
}
