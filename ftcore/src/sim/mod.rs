//! Runs a whole job in one thread, with no MPI, under a seeded schedule.
//!
//! The protocol code and the supervisor's decisions are the real ones. The simulator delays
//! messages, serves ranks in the middle of their computing, stops them between the stores of a
//! direct flush, and kills them at any point. A seed always
//! gives the same run. A checkpoint directory is a real one, written at simulated moments.
//!
//! ```
//! use ftcore::{Options, Rung, sim::Sim};
//!
//! let mut options = Options::new(3);
//! options.set("kill", "1@4")?;
//! let report = Sim::new(options).seed(7).run(|job| {
//!     let total = job.value("total", 0_u64)?;
//!     job.steps(10, |step| {
//!         *step.local_mut(&total)? += step.index();
//!         step.result("total", *step.local(&total)?);
//!         Ok(())
//!     })
//! });
//! assert_eq!(report.result["total"], 45);
//! assert_eq!(report.recoveries[0].kind, Rung::Local);
//! # Ok::<(), ftcore::Error>(())
//! ```

mod check;
mod cluster;
#[cfg(test)]
mod exhaustive;
mod host;
mod network;
mod process;
#[cfg(test)]
mod scale;
mod stores;

use std::collections::BTreeSet;
use std::sync::Arc;

use ftcore_launch::{Options, refusal};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::plan::{Plan, ProgramKind, SMALL_CHUNK};
use ftcore_proto::report::Report;
use ftcore_proto::settings::OnFailure;

use self::cluster::{Cluster, RandomFaults, SimulatedOutcome};
use self::process::SimProgram;
use crate::api::Job;

/// A simulated job. [`check`](Self::check) tests a program with a kill at every step.
///
/// All ranks take turns on the calling thread, and change over inside ftcore's calls. So:
///
/// - **Holding a `std::sync::Mutex` across a call of [`Step`](crate::Step) hangs the simulation**
///   once another rank wants it, and a `RefCell` panics.
/// - The ranks share one address space. A `static`, a thread-local or whatever the program captures
///   from its test is common to all ranks and outlives a kill, as it would not in a real job.
/// - A killed rank's stack is unwound, so its destructors run. Each rank has 2 MiB of stack.
#[derive(Clone, Debug)]
pub struct Sim {
    options: Options,
    seed: u64,
    chunk: usize,
    random_kills: usize,
    random_stop: bool,
    program: ProgramKind,
    has_stops: bool,
    ignored: BTreeSet<String>,
}

impl Sim {
    /// A job with these options, and seed 0.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            seed: 0,
            chunk: SMALL_CHUNK,
            random_kills: 0,
            random_stop: false,
            program: ProgramKind::Native,
            has_stops: false,
            ignored: BTreeSet::new(),
        }
    }

    /// Chooses the schedule.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets the most that a packet carries, at least 128 bytes, so that small tests cut batches.
    #[must_use]
    #[doc(hidden)]
    pub fn chunk(self, bytes: usize) -> Self {
        Self { chunk: bytes.max(128), ..self }
    }

    /// For a program on [`messaging`](crate::messaging).
    #[must_use]
    #[doc(hidden)]
    pub fn carrying(self, program: ProgramKind) -> Self {
        Self { program, ..self }
    }

    /// For one with no marks that stops anywhere. No image is taken of it, so its steps end with no
    /// checkpoint.
    #[doc(hidden)]
    #[must_use]
    pub fn stopping(self) -> Self {
        Self { has_stops: true, ..self.carrying(ProgramKind::Unmarked) }
    }

    /// Also kills up to `count` processes at random moments, and destroys their stores. The job
    /// is first run without them, to learn how long it is.
    #[must_use]
    pub fn random_kills(self, count: usize) -> Self {
        Self { random_kills: count, ..self }
    }

    /// Also ends the whole job at a random moment, as a power cut or the end of an allocation does.
    /// A second run with [`Options::resume`] goes on from what is in the checkpoint directory.
    #[must_use]
    pub fn random_stop(self) -> Self {
        Self { random_stop: true, ..self }
    }

    /// Runs `program` on every rank.
    pub fn run(&self, program: impl Fn(&mut Job) -> Result<()>) -> Report {
        self.run_marked(program).0
    }

    /// As [`run`](Self::run), and names the rare paths that the run took: `stall`, `shuffled
    /// hosts`, `poisoned memory`, and `kill in` followed by `start-up`, `direct flush`, `checkpoint`, `trim`, `replay`, `repair`, `compute` or the name of
    /// the call that the victim waited in.
    #[doc(hidden)]
    pub fn run_marked(
        &self,
        program: impl Fn(&mut Job) -> Result<()>,
    ) -> (Report, BTreeSet<String>) {
        self.try_run(&program).map_or_else(
            |error| (refusal(&error), BTreeSet::new()),
            |outcome| (outcome.report, outcome.marks),
        )
    }

    fn try_run(&self, program: SimProgram) -> Result<SimulatedOutcome> {
        if self.options.on_failure == OnFailure::Shrink {
            return Err(Error::input("the simulator cannot shrink a job"));
        }
        let mut plan = Plan { chunk: self.chunk, ends_with_loop: true, ..self.options.plan()? };
        (plan.program, plan.settings.images) = (self.program, self.has_stops);
        // Simulated costs are made up, so they limit logging only where a test asks for it.
        plan.settings.max_overhead = self.options.max_overhead;
        let cluster = |plan, faults| Cluster::new(Arc::new(plan), self.seed, faults, program);
        let mut faults = RandomFaults { freezes: self.random_kills > 0, ..RandomFaults::default() };
        if self.random_kills > 0 || self.random_stop {
            let mut in_memory = plan.clone();
            (in_memory.settings.checkpoint_dir, in_memory.settings.resume) = (None, false);
            let length = cluster(in_memory, faults.clone())?.run().moves;
            faults.kills = self.moments(length);
            faults.stop =
                self.random_stop.then(|| fastrand::Rng::with_seed(self.seed).u64(..=length));
        }
        Ok(cluster(plan, faults)?.run())
    }

    /// When to kill, the last first. Half of the later kills follow closely on the one before, to
    /// strike its recovery.
    fn moments(&self, length: u64) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(!self.seed);
        let mut moments = Vec::from_iter((self.random_kills > 0).then(|| random.u64(..=length)));
        while moments.len() < self.random_kills {
            let spread = length >> random.u32(..6);
            let soon = moments[moments.len() - 1] + random.u64(..=spread);
            moments.push(if random.bool() { soon } else { random.u64(..=length) });
        }
        moments.sort_unstable_by(|a, b| b.cmp(a));
        moments
    }
}
