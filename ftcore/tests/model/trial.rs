//! One seed: a job, a program and kills, and the judgement of what came of them.

use std::cell::RefCell;
use std::collections::BTreeSet;

use fastrand::Rng;
use ftcore::sim::Sim;
use ftcore::{Interval, Options, Protocol, Redundancy, Report, Rung, Status};

use crate::program::Program;
use crate::races::{RECORDS, Record};
use crate::{checksums, generate, interpret, invariants, sequential};

/// Everything that a seed stands for.
#[derive(Debug)]
pub struct Trial {
    seed: u64,
    options: Options,
    chunk_bytes: usize,
    kills: usize,
}

impl Trial {
    pub fn new(seed: u64) -> Self {
        use Protocol::{Abft, Checkpoint, Log, LogGets, LogPuts, Ml};
        use Redundancy::{Dedicated, Partner, Spread};
        let mut random = Rng::with_seed(seed);
        let mut options = Options::new(pick(&mut random, &[1, 2, 2, 3, 3, 3, 4, 4, 5, 6]));
        let protocols = [
            Log,
            Log,
            Log,
            Log,
            Log,
            Log,
            Ml,
            Ml,
            LogPuts,
            LogGets,
            Checkpoint,
            Abft,
            Protocol::None,
        ];
        options.protocol = pick(&mut random, &protocols);
        if options.protocol == Abft {
            options.checksum_ranks = 1;
        } else {
            options.parity = pick(&mut random, &[1, 1, 2]);
        }
        options.redundancy = pick(&mut random, &[Spread, Spread, Spread, Dedicated, Partner]);
        let groups = options.parity + 1..options.ranks + 1;
        options.group = random.choice(groups).filter(|_| random.bool());
        if random.u32(..4) != 0 {
            options.interval = Interval::Steps(random.u64(1..4));
        }
        options.log_budget = (random.u32(..3) == 0).then(|| 1 << random.u32(9..17));
        let kills = pick(&mut random, &[0, 1, 1, 1, 1, 2, 2, 3]);
        options.spares = Some(if random.u32(..8) == 0 { random.usize(..=kills) } else { kills });
        let chunk_bytes = pick(&mut random, &[256, 512, 1024]);
        options.max_overhead = (random.u32(..5) == 0).then(|| random.f64());
        options.no_direct = random.u32(..5) == 0;
        Self { seed, options, chunk_bytes, kills }
    }

    /// Runs the trial and panics if it goes wrong. Returns the names of what it reached.
    pub fn run(&self) -> BTreeSet<String> {
        let sim = Sim::new(self.options.clone())
            .seed(self.seed)
            .chunk(self.chunk_bytes)
            .random_kills(self.kills);
        let (report, marks) = if self.options.protocol == Protocol::Abft {
            let (report, marks) = sim.run_marked(checksums::run);
            assert!(report.status != Status::Done || report.verified == Some(true), "{report:?}");
            (report, marks)
        } else {
            let mut random = Rng::with_seed(!self.seed);
            let program = generate::program(&mut random, self.options.ranks, self.chunk_bytes / 8);
            let starts = RefCell::new(vec![0; program.ranks]);
            let (report, marks) = sim.run_marked(|job| {
                interpret::run(job, &program, |rank| starts.borrow_mut()[rank] += 1)
            });
            if report.status == Status::Done {
                check_output(&program, &report);
                // MPI cannot outlive a death inside its start-up, so that one is always a relaunch.
                if !marks.contains("kill in start-up") {
                    self.check_locality(&program, &report, &starts.borrow());
                }
            }
            (report, marks)
        };
        self.check_status(&report);
        assert!(!marks.contains("stall"), "the job stalled: {:?}", report.recoveries);
        check_reasons(&report);
        let rungs = report.recoveries.iter().map(|recovery| format!("{:?}", recovery.kind));
        let marks = marks.into_iter();
        let stopped = report.logged_until_step.map(|_| "Stopped logging".to_owned());
        marks.chain(rungs).chain(stopped).chain([format!("{:?}", report.status)]).collect()
    }

    fn check_status(&self, report: &Report) {
        let bearable =
            if self.options.protocol == Protocol::None { 0 } else { self.options.parity };
        let may_be_lost = self.kills > bearable;
        match report.status {
            Status::Done => {}
            Status::Lost if may_be_lost => assert!(report.error.is_some(), "lost without a reason"),
            status => panic!("{status:?}: {:?} after {:?}", report.error, report.recoveries),
        }
        assert!(self.kills > 0 || report.recoveries.is_empty(), "recovered from nothing");
    }

    /// `starts` counts each rank's starts of a step, as seen from outside the library.
    fn check_locality(&self, program: &Program, report: &Report, starts: &[usize]) {
        let Options { protocol, log_budget, spares, .. } = self.options;
        let recoveries = &report.recoveries;
        let local = recoveries.iter().all(|recovery| recovery.kind == Rung::Local);
        if matches!(protocol, Protocol::Log | Protocol::Ml)
            && report.logged_until_step.is_none()
            && (self.kills, log_budget, spares) == (1, None, Some(1))
        {
            assert!(
                local,
                "one kill was not recovered locally: {recoveries:?} {:?}",
                report.warnings
            );
        }
        // The simulator rehearses a job before it kills at random.
        let runs = if self.kills > 0 { 2 } else { 1 };
        let lost: Vec<_> = recoveries.iter().flat_map(|recovery| &recovery.ranks).collect();
        for rank in (0..program.ranks)
            .filter(|&rank| local && !lost.iter().any(|lost| lost.index() == rank))
        {
            let repeats = (starts[rank] - runs * program.steps.len(), report.steps_repeated[rank]);
            assert_eq!(repeats, (0, 0), "survivor {rank} repeated steps: {recoveries:?}");
        }
    }
}

/// The ladder forgives a broken replay by rolling back, which must not hide it from this test.
fn check_reasons(report: &Report) {
    const FAIR: [&str; 8] = [
        "together",
        "one after the other",
        "has a gap",
        "no spare",
        "was starting",
        "one checksum",
        "set-up",
        "kept dying",
    ];
    for reason in report.recoveries.iter().filter_map(|recovery| recovery.reason.as_deref()) {
        let is_fair = FAIR.iter().any(|words| reason.contains(words));
        assert!(is_fair, "the job went down the ladder because {reason}");
    }
}

/// Every line must come exactly once, and be the model's.
fn check_output(program: &Program, report: &Report) {
    let mut lines: Vec<&str> = report.output.iter().map(|line| line.trim_end()).collect();
    lines.sort_unstable();
    let records =
        lines.first().and_then(|line| line.strip_prefix(RECORDS)).expect("the records are printed");
    let mut printed = lines[1..].iter();
    for (step, states) in sequential::states(program).into_iter().enumerate() {
        for (rank, state) in states.into_iter().enumerate() {
            let expected = interpret::state_line(step, rank, state);
            assert_eq!(printed.next(), Some(&expected.as_str()), "after {:?}", report.recoveries);
        }
    }
    assert_eq!(printed.next(), None);
    invariants::check(
        &serde_json::from_str::<Vec<Record>>(records).expect("the records are intact"),
    );
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
