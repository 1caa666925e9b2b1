//! One row of a comparison: a job that is run several times.

use ftcore::{Event, Protocol, Report};
use serde::{Deserialize, Serialize};

use crate::child::{Timed, Workload, take};

pub const DEFAULT_ENGINE: &str = "messages";
/// In the place of an engine, for a program that makes its own MPI calls.
const OWN_MPI: &str = "own-mpi";

/// The share of the run, about the middle, over which the rounds spread their failures.
const FAILURE_SPAN: f64 = 0.2;
/// Multiples of this fill the unit interval evenly, however many are taken.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// What it computes.
    pub workload: Workload,
    /// Under weak scaling, the problem that `workload` was grown from.
    pub grown_from: Option<Workload>,
    pub ranks: usize,
    pub protocol: Protocol,
    /// In a case as it ran: the protocol that it began with, if logging was stopped for its cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began_as: Option<Protocol>,
    pub engine: String,
    /// The swept flags that matter to this protocol, with their values.
    pub settings: Vec<(String, String)>,
    pub failure: Option<Failure>,
    /// A program's lines that contain any of these are not compared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Failure {
    /// The last rank is killed near the middle of the run.
    Halfway,
    /// As `--kill` says.
    Kill(String),
}

impl Case {
    pub fn undisturbed(&self) -> Self {
        Self { failure: None, ..self.clone() }
    }

    /// The case that a job really was. It can have another protocol or engine than it was given.
    pub fn as_run(&self, report: &Report) -> Self {
        Self {
            protocol: report.protocol,
            began_as: report.logged_until_step.map(|_| self.protocol),
            engine: if report.own_mpi { OWN_MPI.into() } else { report.engine.to_string() },
            ..self.clone()
        }
    }

    /// Its job, with a failure at `moment` unless the user chose another.
    pub fn job(&self, moment: &str) -> Workload {
        let kill = self.failure.as_ref().map(|failure| match failure {
            Failure::Halfway => format!("{}@{moment}", self.ranks.saturating_sub(1)),
            Failure::Kill(kill) => kill.clone(),
        });
        let fixed = [
            ("ranks", Some(self.ranks.to_string())),
            ("protocol", Some(self.protocol.to_string())),
            ("engine", Some(self.engine.clone())),
        ];
        let swept = self.settings.iter().map(|(name, value)| (name.as_str(), Some(value.clone())));
        let flags = fixed.into_iter().chain(swept).chain([("kill", kill)]);
        let mut workload = self.workload.clone();
        if self.protocol == Protocol::None {
            // With these it would write checkpoints, and hide their cost in the other rows.
            for name in ["checkpoint-dir", "disk-interval"] {
                while take(&mut workload.flags, name).is_some() {}
            }
        }
        workload
            .with(flags.filter_map(|(name, value)| Some([format!("--{name}"), value?])).flatten())
    }

    /// What tells it from the other cases on as many ranks, but for its failure.
    pub fn variant(&self) -> String {
        let engine = (self.engine != DEFAULT_ENGINE).then(|| format!(" on {}", self.engine));
        let settings = self.settings.iter().map(|(name, value)| format!(", {name} {value}"));
        let first = self.began_as.map(|protocol| format!("{protocol} then "));
        first.into_iter().chain([self.protocol.to_string()]).chain(engine).chain(settings).collect()
    }

    pub fn label(&self) -> String {
        match &self.failure {
            None => self.variant(),
            Some(Failure::Halfway) => format!("{} + kill", self.variant()),
            Some(Failure::Kill(kill)) => format!("{} + kill {kill}", self.variant()),
        }
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().find(|setting| setting.0 == name).map(|setting| setting.1.as_str())
    }
}

/// When every case fails in a round, by its trial: in a step, or for a program with none, after a
/// time. One fixed step would favour the intervals that divide it, whose checkpoint is then always fresh.
pub fn kill_moment(report: &Report, events: &[Timed], repeat: u32) -> String {
    let offset = (0.5 + f64::from(repeat.saturating_sub(1)) * GOLDEN_RATIO).fract() - 0.5;
    let share = 0.5 + FAILURE_SPAN * offset;
    match steps(report, events) {
        0 => format!("{}us", (report.seconds * share * 1e6) as u64),
        steps => ((steps as f64 * share) as u64).to_string(),
    }
}

/// The steps that a job took. One that ends its loop early says so in `iterations`.
fn steps(report: &Report, events: &[Timed]) -> u64 {
    let declared = events.iter().rev().find_map(|timed| match timed.event {
        // An unmarked program's steps only count its checkpoints and its end, so they do not tell the time.
        Event::Progress { step, steps: u64::MAX, .. }
            if step <= report.checkpoints.coordinated + 1 =>
        {
            Some(0)
        }
        Event::Progress { step, steps: u64::MAX, .. } => Some(step),
        Event::Progress { steps, .. } => Some(steps),
        _ => None,
    });
    report.result.get("iterations").and_then(|count| count.as_u64()).or(declared).unwrap_or(0)
}
