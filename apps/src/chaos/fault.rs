//! The kinds of fault, and the blows that a seed makes of each.

use fastrand::Rng;
use ftcore::Event;
use serde::Serialize;

use crate::child::Ended;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Kill one compute rank inside the loop
    Kill,
    /// Kill a spare, or a parity, checksum or logger process
    Extra,
    /// Kill two or three processes at once
    Several,
    /// Kill a process during start-up
    StartUp,
    /// Kill a rank while a checkpoint is due to be under way
    Checkpoint,
    /// Kill a rank, and another process during its recovery
    Recovery,
    /// Kill a process as the job ends
    Shutdown,
    /// Stop a rank, and continue it a little later or when it has been given up
    Freeze,
    /// Kill a rank and delete its store
    Store,
    /// Kill mpirun
    Mpirun,
}

/// An event that a blow waits for.
#[derive(Clone, Copy)]
pub enum Cue {
    Started,
    Running,
    /// The checkpoint that has so many before it.
    Checkpoint(usize),
    Failure,
}

impl Cue {
    pub fn is(self, event: &Event) -> bool {
        matches!(
            (self, event),
            (Self::Started, Event::Started { .. })
                | (Self::Running, Event::Running)
                | (Self::Checkpoint(_), Event::Checkpoint { .. })
                | (Self::Failure, Event::Failure { .. })
        )
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    Compute,
    Extra,
    Any(usize),
    Launcher,
}

#[derive(Clone, Copy)]
pub enum Harm {
    Kill,
    KillWithStore,
    /// For so many seconds, or until the job reports a failure.
    Freeze(f64),
}

pub struct Blow {
    pub cue: Cue,
    /// Seconds after the cue.
    pub delay: f64,
    pub target: Target,
    pub harm: Harm,
}

/// How long the phases of a clean run took, in seconds.
pub struct Pace {
    start_up: f64,
    looping: f64,
    /// From the loop's end until the job's.
    ending: f64,
    checkpoint: f64,
    /// For each checkpoint, the cue before it and the time from that cue until it was complete.
    checkpoints: Vec<(Cue, f64)>,
}

impl Pace {
    pub fn of(clean: &Ended) -> Self {
        let end = clean.events.last().map_or(0.0, |timed| timed.time);
        let [started, running] = [Cue::Started, Cue::Running]
            .map(|cue| clean.time_of(|event| cue.is(event)).unwrap_or(end));
        let report = clean.report.as_ref();
        let looping = report.map_or(0.0, |report| report.seconds).min(end - running);
        let commits = clean.events.iter().filter(|timed| Cue::Checkpoint(0).is(&timed.event));
        let mut before = (Cue::Started, started);
        let checkpoints = commits.enumerate().map(|(index, timed)| {
            let (cue, time) = std::mem::replace(&mut before, (Cue::Checkpoint(index), timed.time));
            (cue, timed.time - time)
        });
        Self {
            checkpoints: checkpoints.collect(),
            start_up: running - started,
            looping,
            ending: end - running - looping,
            checkpoint: report.and_then(|r| r.checkpoint_cost).map_or(0.0, |c| c.complete_seconds),
        }
    }
}

impl Fault {
    /// Whether it may take more than the job's parity covers.
    pub fn is_multiple(self) -> bool {
        matches!(self, Self::Several | Self::Recovery)
    }

    /// Its blows, in order.
    pub fn script(self, seed: u64, pace: &Pace) -> Vec<Blow> {
        let mut rng = Rng::with_seed(seed);
        let (when, other) = (rng.f64(), rng.f64());
        let delay = 0.9 * when * pace.looping;
        let kill = Blow { cue: Cue::Running, delay, target: Target::Compute, harm: Harm::Kill };
        let anyone = Target::Any(1);
        vec![match self {
            Self::Kill => kill,
            Self::Extra => Blow { target: Target::Extra, ..kill },
            Self::Several => Blow { target: Target::Any(rng.usize(2..=3)), ..kill },
            Self::StartUp => {
                Blow { cue: Cue::Started, delay: when * pace.start_up, target: anyone, ..kill }
            }
            Self::Checkpoint => match rng.choice(&pace.checkpoints) {
                Some(&(cue, until)) => {
                    Blow { cue, delay: until - when * pace.checkpoint.min(until), ..kill }
                }
                None => kill,
            },
            Self::Recovery => {
                // A recovery takes up to a replay of the loop, and most of its phases come early.
                let delay = other.powi(3) * (delay + pace.checkpoint);
                return vec![
                    kill,
                    Blow { cue: Cue::Failure, delay, target: anyone, harm: Harm::Kill },
                ];
            }
            Self::Shutdown => {
                let delay = 0.9 * pace.looping + when * (0.1 * pace.looping + pace.ending);
                Blow { delay, target: anyone, ..kill }
            }
            Self::Freeze => {
                Blow { harm: Harm::Freeze(if rng.bool() { other } else { f64::INFINITY }), ..kill }
            }
            Self::Store => Blow { harm: Harm::KillWithStore, ..kill },
            Self::Mpirun => Blow { target: Target::Launcher, ..kill },
        }]
    }
}
