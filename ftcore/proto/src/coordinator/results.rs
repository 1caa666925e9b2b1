//! Collects the ranks' output, each step's once, and makes the report.

use std::collections::BTreeMap;
use std::time::Duration;

use super::catalog::CheckpointCatalog;
use super::command::Commands;
use super::printed::{PrintedLines, Repetition};
use super::stream::OutputStream;
use crate::control::{LogUsage, StepOutput};
use crate::error::Status;
use crate::event::Event;
use crate::format::ResultSummary;
use crate::hash;
use crate::ids::{ProcessId, Rank, StepId};
use crate::plan::Plan;
use crate::printed::Printed;
use crate::report::{Rate, Recovery, Report};
use crate::settings::Protocol;

#[derive(Clone, Default)]
struct RankResults {
    printed: PrintedLines,
    /// The outputs of each step's newest run.
    outputs: BTreeMap<StepId, Vec<StepOutput>>,
    /// The step that the rank was in when the failure came, if it said so.
    position: Option<StepId>,
    repeated: u64,
}

#[derive(Default)]
pub(super) struct Results {
    /// The most that the loop can have, once a rank has said so.
    steps: Option<u64>,
    /// The step after which a rank last went on to the finish.
    last_step: Option<StepId>,
    /// The last step that any rank is known to have been in.
    latest: StepId,
    logged_until: Option<StepId>,
    running_since: Option<Duration>,
    finished_at: Option<Duration>,
    resumed_from: Option<u64>,
    /// What the steps before the coordinated checkpoint have reported.
    earlier: ResultSummary,
    ranks: Vec<RankResults>,
    streams: Vec<OutputStream>,
    work: Option<(f64, String)>,
    timer: (Option<Duration>, Option<Duration>),
    failure: Option<(Status, String)>,
    culprit: Option<ProcessId>,
    program_status: Option<i32>,
    usage: LogUsage,
    /// What each process of each launch has last said of its processor time. The dead stay in it.
    cpu: BTreeMap<(u32, ProcessId), Duration>,
    peak_memory: u64,
}

impl Results {
    pub fn new(plan: &Plan) -> Self {
        Self {
            ranks: vec![RankResults::default(); plan.app_ranks()],
            streams: vec![OutputStream::default(); plan.app_ranks()],
            ..Self::default()
        }
    }

    /// Only the first failure counts.
    pub fn fail(&mut self, status: Status, why: String) {
        self.failure.get_or_insert((status, why));
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn blame(&mut self, process: ProcessId) {
        self.culprit = Some(process);
    }

    pub fn culprit(&self) -> Option<ProcessId> {
        self.culprit
    }

    /// The program has failed by itself, with this status.
    pub fn note_program_status(&mut self, status: i32) {
        if status != 0 && matches!(self.failure, Some((Status::Wrong, _))) {
            self.program_status.get_or_insert(status);
        }
    }

    pub fn steps(&self) -> Option<u64> {
        self.steps
    }

    pub fn note_steps(&mut self, steps: u64) {
        self.steps = Some(steps);
    }

    pub fn note_last_step(&mut self, step: StepId) {
        self.last_step = Some(step);
    }

    /// The users' number for a step, or for the nearest one.
    pub fn index_of(&self, step: StepId) -> u64 {
        let after = |last: StepId| last.index().map_or(0, |index| index + 1);
        match step {
            StepId::FINISH => self.last_step.map_or(self.steps.unwrap_or_default(), after),
            _ => step.index().unwrap_or(0),
        }
    }

    pub fn latest(&self) -> StepId {
        self.latest
    }

    /// Rank 0's regular word on where it is, which may be out of date by the next failure. True
    /// the first time.
    pub fn note_running(&mut self, step: StepId, now: Duration) -> bool {
        let is_first = !self.has_run();
        self.latest = step;
        self.running_since.get_or_insert(now);
        is_first
    }

    pub fn running_since(&self) -> Option<Duration> {
        self.running_since
    }

    pub fn handle_printed(&mut self, rank: Rank, printed: &Printed, commands: &mut Commands) {
        self.streams[rank.index()].handle(rank, printed, commands);
    }

    pub fn note_rollback(&mut self) {
        self.streams.iter_mut().for_each(OutputStream::roll_back);
    }

    pub fn has_run(&self) -> bool {
        self.running_since.is_some()
    }

    /// When every rank had finished its loop, or `None` if they have to again.
    pub fn note_finish(&mut self, time: Option<Duration>) {
        self.finished_at = time;
    }

    pub fn has_finished(&self) -> bool {
        self.finished_at.is_some()
    }

    pub fn note_resume(&mut self, step: u64) {
        self.resumed_from = Some(step);
    }

    pub fn forget_resume(&mut self) {
        self.resumed_from = None;
    }

    pub fn handle_output(
        &mut self,
        rank: Rank,
        step: StepId,
        outputs: Vec<StepOutput>,
        commands: &mut Commands,
    ) {
        let hash = outputs.iter().fold(0, |so_far, output| match output {
            StepOutput::Print(text) => hash::of_words(&[so_far, hash::of_bytes(text.as_bytes())]),
            _ => so_far,
        });
        let repetition = self.ranks[rank.index()].printed.note(step, hash);
        if repetition == Repetition::Changed {
            commands.warn(other_lines(rank));
        }
        let mut kept = Vec::new();
        for output in outputs {
            match output {
                StepOutput::Print(text) if repetition == Repetition::First => {
                    commands.announce(Event::Output { text, rank });
                }
                StepOutput::Print(_) => {}
                StepOutput::Warn(text) => commands.warn(text),
                StepOutput::TimerStarted(at) => drop(self.timer.0.get_or_insert(at)),
                StepOutput::TimerStopped(at) => self.timer.1 = Some(at),
                StepOutput::Work(amount, unit) => self.work = Some((amount, unit)),
                output => kept.push(output),
            }
        }
        if !kept.is_empty() {
            self.ranks[rank.index()].outputs.insert(step, kept);
        }
    }

    pub fn note_position(&mut self, rank: Rank, step: StepId) {
        if let Some(results) = self.ranks.get_mut(rank.index()).filter(|_| step != StepId::REPAIR) {
            (results.position, self.latest) = (Some(step), step);
        }
    }

    /// Positions are only good for the recovery that they were given in.
    pub fn forget_positions(&mut self) {
        self.ranks.iter_mut().for_each(|results| results.position = None);
    }

    /// True the first time.
    pub fn note_logging_stopped(&mut self, step: StepId) -> bool {
        let is_first = !self.is_logging_stopped();
        self.logged_until.get_or_insert(step);
        is_first
    }

    pub fn is_logging_stopped(&self) -> bool {
        self.logged_until.is_some()
    }

    /// A rank goes on at `from`. One that died without a word was about where the others are.
    pub fn note_return(&mut self, rank: Rank, from: StepId, protocol: Protocol) {
        let at = self.ranks[rank.index()].position.take().unwrap_or(self.latest);
        // A repair lets a rank take up the step that it was in, which is not repeating it.
        let begun = u64::from(at.index().is_some() && protocol != Protocol::Abft);
        let again = (self.index_of(at) + begun).saturating_sub(self.index_of(from));
        let results = &mut self.ranks[rank.index()];
        results.outputs.retain(|&step, _| step < from);
        results.printed.undo(from);
        results.repeated = results.repeated.saturating_add(again);
    }

    /// A rank is left blank, and the others go back to `from`.
    pub fn note_hole(&mut self, rank: Rank, from: StepId) {
        self.ranks[rank.index()].outputs.retain(|&step, _| step < from);
    }

    /// Warns of each rank that has come to `boundary` without repeating lines that were undone.
    pub fn warn_of_undone_lines(&self, boundary: StepId, commands: &mut Commands) {
        for (rank, results) in self.ranks.iter().enumerate() {
            if results.printed.has_undone(boundary) {
                commands.warn(other_lines(Rank::new(rank)));
            }
        }
    }

    pub fn note_usage(&mut self, usage: LogUsage) {
        self.usage.log_peak = self.usage.log_peak.max(usage.log_peak);
        self.usage.log_budget = self.usage.log_budget.max(usage.log_budget);
        self.usage.events += usage.events;
        self.usage.determinants += usage.determinants;
    }

    pub fn note_cpu(&mut self, launch: u32, process: ProcessId, cpu: Duration) {
        let known = self.cpu.entry((launch, process)).or_default();
        *known = cpu.max(*known);
    }

    pub fn note_exit(&mut self, peak_memory: u64) {
        self.peak_memory += peak_memory;
    }

    /// The sum of what the steps before `boundary` have reported.
    pub fn summary_before(&self, boundary: StepId) -> ResultSummary {
        let mut sum = self.earlier.clone();
        let steps = self.ranks.iter().flat_map(|results| results.outputs.range(..boundary));
        for output in steps.flat_map(|(_, outputs)| outputs) {
            match output {
                StepOutput::Digest(hash) => {
                    sum.digest = Some(hash.wrapping_add(sum.digest.unwrap_or(0)));
                }
                StepOutput::Verified(ok, why) => {
                    sum.verified = Some(*ok && sum.verified != Some(false));
                    sum.failure = sum.failure.or_else(|| (!ok).then(|| why.clone()));
                }
                StepOutput::Result(name, value) => {
                    drop(sum.result.insert(name.clone(), value.clone()))
                }
                _ => {}
            }
        }
        sum
    }

    /// No step before `boundary` will run again, so their outputs need not be kept apart.
    pub fn settle(&mut self, boundary: StepId, commands: &mut Commands) {
        self.warn_of_undone_lines(boundary, commands);
        self.earlier = self.summary_before(boundary);
        for results in &mut self.ranks {
            results.outputs = results.outputs.split_off(&boundary);
            results.printed.settle(boundary);
        }
    }

    /// The job goes on with this many ranks, from its coordinated checkpoint. True if a rank that
    /// is no more has printed since.
    pub fn renumber(&mut self, ranks: usize) -> bool {
        let gone = self.ranks.split_off(ranks);
        self.streams.truncate(ranks);
        self.ranks.iter_mut().for_each(|results| results.outputs.clear());
        gone.iter().any(|results| results.printed.has_unsettled_lines())
    }

    /// The job goes on from a checkpoint on disk, which has this summary.
    pub fn start_from(&mut self, summary: ResultSummary) {
        self.earlier = summary;
        self.ranks.iter_mut().for_each(|results| results.outputs.clear());
    }

    pub fn into_report(
        self,
        plan: &Plan,
        catalog: &CheckpointCatalog,
        recoveries: Vec<Recovery>,
        warnings: Vec<String>,
    ) -> Report {
        let logged_until_step = self.logged_until.map(|step| self.index_of(step));
        let protocol = logged_until_step.map_or(plan.protocol(), |_| Protocol::Checkpoint);
        let (start, stop) =
            (self.timer.0.or(self.running_since), self.timer.1.or(self.finished_at));
        let seconds =
            start.zip(stop).map_or(0.0, |(start, stop)| stop.saturating_sub(start).as_secs_f64());
        let ResultSummary { digest, verified, failure, result } =
            self.summary_before(StepId::NEVER);
        let failure = self.failure.or(failure.map(|why| (Status::Wrong, why)));
        // A resumed job has done only a part of the work.
        let work = self.work.filter(|_| seconds > 0.0 && self.resumed_from.is_none());
        let rate = work.map(|(amount, unit)| Rate { value: amount / seconds, unit });
        let (finished, logs) = (self.finished_at.is_some(), protocol.logs());
        let compute_ranks = &self.ranks[..plan.settings.ranks];
        Report {
            app: String::new(),
            status: failure.as_ref().map_or(Status::Done, |(status, _)| *status),
            error: failure.map(|(_, why)| why),
            program_status: self.program_status,
            ranks: plan.settings.ranks,
            processes: plan.all_ranks(),
            threads: Some(plan.threads),
            protocol: if plan.is_rerun { Protocol::Rerun } else { protocol },
            logged_until_step,
            engine: plan.settings.engine,
            own_mpi: plan.settings.own_mpi,
            mpi: String::new(),
            transport: String::new(),
            // A job that did not finish has no result to vouch for.
            verified: verified.filter(|&ok| finished || !ok),
            digest: digest.filter(|_| finished).map(|digest: u128| format!("{digest:032x}")),
            seconds,
            wall_seconds: 0.0,
            cpu_seconds: self.cpu.values().map(Duration::as_secs_f64).fold(0.0, |a, b| a + b),
            peak_memory_bytes: self.peak_memory,
            rate: rate.filter(|_| finished),
            checkpoints: catalog.counts(),
            checkpoint_kind: catalog.kind(),
            checkpoint_cost: catalog.cost(),
            log_peak_bytes: self.usage.log_peak,
            log_budget_bytes: (logs && finished).then_some(self.usage.log_budget),
            nondeterministic_share: (logs && finished)
                .then(|| self.usage.determinants as f64 / self.usage.events.max(1) as f64),
            steps_repeated: compute_ranks.iter().map(|results| results.repeated).collect(),
            recoveries,
            resumed_from_step: self.resumed_from,
            set_aside: None,
            result,
            warnings,
            output: Vec::new(),
        }
    }
}

fn other_lines(rank: Rank) -> String {
    format!("steps that rank {rank} repeated would have printed other lines than the first time")
}
