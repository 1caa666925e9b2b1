//! One row of a comparison: a job that is run several times.

use ftcore::{Event, Protocol, Report};
use serde::{Deserialize, Serialize};

use crate::child::{Timed, Workload};

pub const DEFAULT_ENGINE: &str = "messages";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// What it computes.
    pub workload: Workload,
    /// Under weak scaling, the problem that `workload` was grown from.
    pub grown_from: Option<Workload>,
    pub ranks: usize,
    pub protocol: Protocol,
    pub engine: String,
    /// The swept flags that matter to this protocol, with their values.
    pub settings: Vec<(String, String)>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Failure {
    /// The last rank is killed in the middle step.
    Halfway,
    /// As `--kill` says.
    Kill(String),
}

impl Case {
    pub fn undisturbed(&self) -> Self {
        Self { failure: None, ..self.clone() }
    }

    /// Its job, if that takes so many steps.
    pub fn job(&self, steps: u64) -> Workload {
        let kill = self.failure.as_ref().map(|failure| match failure {
            Failure::Halfway => format!("{}@{}", self.ranks.saturating_sub(1), steps / 2),
            Failure::Kill(kill) => kill.clone(),
        });
        let fixed = [
            ("ranks", Some(self.ranks.to_string())),
            ("protocol", Some(self.protocol.to_string())),
            ("engine", Some(self.engine.clone())),
        ];
        let swept = self.settings.iter().map(|(name, value)| (name.as_str(), Some(value.clone())));
        let flags = fixed.into_iter().chain(swept).chain([("kill", kill)]);
        self.workload
            .with(flags.filter_map(|(name, value)| Some([format!("--{name}"), value?])).flatten())
    }

    /// What tells it from the other cases on as many ranks, but for its failure.
    pub fn variant(&self) -> String {
        let engine = (self.engine != DEFAULT_ENGINE).then(|| format!(" on {}", self.engine));
        let settings = self.settings.iter().map(|(name, value)| format!(", {name} {value}"));
        [self.protocol.to_string()].into_iter().chain(engine).chain(settings).collect()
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

/// The steps that a job took. One that ends its loop early says so in `iterations`.
pub fn steps(report: &Report, events: &[Timed]) -> u64 {
    let declared = events.iter().rev().find_map(|timed| match timed.event {
        Event::Progress { step, steps: u64::MAX, .. } => Some(step),
        Event::Progress { steps, .. } => Some(steps),
        _ => None,
    });
    report.result.get("iterations").and_then(|count| count.as_u64()).or(declared).unwrap_or(0)
}
