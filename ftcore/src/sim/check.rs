//! Kills every rank in every step, and compares each run with an undisturbed one.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use ftcore_proto::error::{Error, Result, Status};
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::report::Report;
use ftcore_proto::settings::{Kill, Moment, Victims};

use super::Sim;
use crate::api::{Job, Trace};

/// Undisturbed runs under other schedules, which tell a race from a failed recovery.
const OTHER_SCHEDULES: u64 = 3;

const VARIES: &str = "The program depends on timing, on random numbers, on the order of a \
    HashMap or on a variable that the simulated ranks share. If that is meant, use Sim::ignore.";
const FORGOTTEN: &str = "Is there a variable that lives from step to step, and is not protected?";

struct TracedRun {
    report: Report,
    trace: Trace,
}

impl Sim {
    /// Leaves out of [`check`](Self::check)'s comparison the protected state or the field of the
    /// result with this name, or the printed lines if it is `"print"`. This is for what may rightly
    /// differ, such as which rank drew which task.
    #[must_use]
    pub fn ignore(mut self, name: &str) -> Self {
        self.ignored.insert(name.to_owned());
        self
    }

    /// Runs `program` undisturbed, and then once for every rank and every step with that rank
    /// killed in that step, the set-up and the finish included. Returns the undisturbed report.
    ///
    /// It is an error if a run fails, or differs from the undisturbed one: in any rank's protected
    /// state after any step, or in the digest, the results or the printed lines. The message names
    /// the kill, and the first step, rank and state that differ.
    ///
    /// A checkpoint follows every step, except under `abft`, and other kills and the disk are left out. The time
    /// grows with the square of both steps and ranks, so give it a small problem.
    ///
    /// ```
    /// use ftcore::{Options, sim::Sim};
    ///
    /// let outcome = Sim::new(Options::new(2)).check(|job| {
    ///     let total = job.value("total", 0_u64)?;
    ///     let mut forgotten = 0;
    ///     job.steps(3, |step| {
    ///         forgotten += 1;
    ///         *step.local_mut(&total)? += forgotten;
    ///         Ok(())
    ///     })
    /// });
    /// assert!(outcome.unwrap_err().to_string().contains("\"total\" differs on rank 0 after step 1"));
    /// ```
    pub fn check(&self, program: impl Fn(&mut Job) -> Result<()>) -> Result<Report> {
        let clean = self.traced(0, None, &program);
        if let Some(why) = clean.failure() {
            return Err(Error::program(format!("with no kill, {why}")));
        }
        for schedule in 1..=OTHER_SCHEDULES {
            let other = self.traced(schedule, None, &program);
            if let Some(what) = other.failure().or_else(|| self.difference(&clean, &other)) {
                return Err(Error::program(format!("between runs with no kill, {what}. {VARIES}")));
            }
        }
        for &(step, rank) in clean.trace.keys() {
            let run = self.traced(0, Some(kill(rank, step)), &program);
            // Where timing decides the number of steps, a run can end before its kill.
            let is_shorter = run.trace.contains_key(&(StepId::FINISH, rank))
                && !run.trace.contains_key(&(step, rank))
                && run.report.status == Status::BadInput;
            let failure = run.failure().filter(|_| !is_shorter);
            let found = self.state_difference(&clean, &run).or(failure);
            if let Some(what) = found.or_else(|| self.report_difference(&clean, &run)) {
                return Err(Error::program(format!(
                    "with rank {rank} killed in {step}, {what}. {FORGOTTEN}"
                )));
            }
        }
        Ok(clean.report)
    }

    fn traced(
        &self,
        schedule: u64,
        kill: Option<Kill>,
        program: impl Fn(&mut Job) -> Result<()>,
    ) -> TracedRun {
        let mut sim = self.clone().seed(self.seed.wrapping_add(schedule)).random_kills(0);
        sim.options.kills = kill.into_iter().collect();
        (sim.options.checkpoint_dir, sim.options.disk_interval, sim.options.resume) =
            (None, None, false);
        sim.random_stop = false;
        let trace = Rc::new(RefCell::default());
        let report = sim.run(|job| {
            job.attach_probe(trace.clone());
            program(job)
        });
        TracedRun { report, trace: trace.take() }
    }

    fn difference(&self, clean: &TracedRun, run: &TracedRun) -> Option<String> {
        self.state_difference(clean, run).or_else(|| self.report_difference(clean, run))
    }

    fn state_difference(&self, clean: &TracedRun, run: &TracedRun) -> Option<String> {
        run.trace.iter().find_map(|(key @ (step, rank), found)| {
            let mut pairs = clean.trace.get(key)?.iter().zip(found);
            let ((name, _), _) = pairs.find(|(a, b)| a != b && !self.ignored.contains(&a.0))?;
            Some(format!("{name:?} differs on rank {rank} after {step}"))
        })
    }

    fn report_difference(&self, clean: &TracedRun, run: &TracedRun) -> Option<String> {
        let (expected, found) = (&clean.report, &run.report);
        let names: BTreeSet<_> = expected.result.keys().chain(found.result.keys()).collect();
        for name in names.into_iter().filter(|&name| !self.ignored.contains(name)) {
            let [was, is] = [expected, found].map(|report| {
                report.result.get(name).map_or("missing".to_owned(), ToString::to_string)
            });
            if was != is {
                return Some(format!("the result {name:?} is {is} instead of {was}"));
            }
        }
        if expected.digest != found.digest {
            return Some("the digest differs".into());
        }
        if expected.verified != found.verified {
            return Some("only one of the runs calls verify".into());
        }
        let unmatched = |these: &[String], those: &[String]| {
            let mut left: Vec<_> = these.to_vec();
            for line in those {
                left.iter().position(|other| other == line).map(|at| left.remove(at));
            }
            left.into_iter().next().filter(|_| !self.ignored.contains("print"))
        };
        let extra = unmatched(&found.output, &expected.output);
        extra.map(|line| format!("the printed line {line:?} is new")).or_else(|| {
            let lost = unmatched(&expected.output, &found.output)?;
            Some(format!("the printed line {lost:?} is missing"))
        })
    }
}

impl TracedRun {
    fn failure(&self) -> Option<String> {
        let why = self.report.error.as_deref().unwrap_or_default();
        (self.report.status != Status::Done).then(|| format!("the job fails: {why}"))
    }
}

fn kill(rank: Rank, step: StepId) -> Kill {
    let moment = Moment::within(step).unwrap_or(Moment::Start);
    Kill { victims: Victims::Ranks(vec![rank]), moment }
}
