//! What protection costs, and where each figure comes from.

use std::collections::BTreeMap;
use std::path::Path;

use ftcore::{Error, Protocol, Report, Result, Rung, Status};
use reliability::{Costs, Response};
use serde::Serialize;

use super::Flags;
use crate::{files, published};

/// With the published overheads that stand in for measured ones.
pub const PROTOCOLS: [(Protocol, Option<f64>); 5] = [
    (Protocol::None, None),
    (Protocol::Checkpoint, None),
    (Protocol::Log, Some(published::FFT_LOG.most)),
    (Protocol::Ml, Some(published::FFT_ML.most)),
    (Protocol::Abft, Some(published::PDGEMM_ABFT.most)),
];

#[derive(Clone, Copy, Serialize)]
pub struct Input {
    pub value: f64,
    /// `given`, `measured`, `published` or `assumed`.
    pub source: &'static str,
}

impl Input {
    pub fn first_of(given: Option<f64>, measured: Option<f64>, assumed: f64) -> Self {
        match (given, measured) {
            (Some(value), _) => Self { value, source: "given" },
            (None, Some(value)) => Self { value, source: "measured" },
            (None, None) => Self { value: assumed, source: "assumed" },
        }
    }
}

#[derive(Serialize)]
pub struct CostModel {
    pub checkpoint_seconds: Input,
    pub restart_seconds: Input,
    pub repair_seconds: Input,
    pub replay_speed: Input,
    pub state_bytes: Input,
    pub job_seconds: Input,
    pub overhead: BTreeMap<String, Input>,
}

impl CostModel {
    pub fn new(flags: &Flags) -> Result<Self> {
        let reports = flags.costs.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        // Under `abft` a checkpoint holds only constant data.
        let checkpoints = || {
            let full = reports.iter().filter(|report| report.protocol != Protocol::Abft);
            full.filter_map(|report| Some((report.checkpoint_cost?, report.ranks as f64)))
        };
        let recovery = |abft: bool| {
            let all = reports.iter().flat_map(|report| &report.recoveries);
            mean(all.filter(|r| (r.kind == Rung::Abft) == abft).map(|r| r.restart_seconds))
        };
        let stop = mean(checkpoints().map(|(cost, _)| cost.stop_seconds));
        let state = mean(checkpoints().map(|(cost, ranks)| cost.state_bytes as f64 / ranks));
        let restart = Input::first_of(flags.restart_time, recovery(false), 30.0);
        let given_state = flags.state.map(|size| size.as_u64() as f64);
        Ok(Self {
            checkpoint_seconds: Input::first_of(flags.checkpoint_time, stop, 5.0),
            restart_seconds: restart,
            repair_seconds: Input::first_of(flags.repair_time, recovery(true), restart.value),
            replay_speed: Input::first_of(flags.replay_speed, None, 1.5),
            state_bytes: Input::first_of(given_state, state, f64::from(1 << 30)),
            job_seconds: Input::first_of(flags.job_length, None, 86400.0),
            overhead: overheads(&flags.overhead, &reports)?,
        })
    }

    /// How long a job is short of its protection after a failure.
    pub fn exposed(&self) -> f64 {
        self.restart_seconds.value + self.checkpoint_seconds.value
    }

    pub fn of(&self, protocol: Protocol, catastrophic: f64) -> Costs {
        let (response, restart) = match protocol {
            Protocol::None => (Response::StartOver, self.restart_seconds),
            Protocol::Checkpoint => (Response::RollBack, self.restart_seconds),
            Protocol::Abft => (Response::Repair, self.repair_seconds),
            _ => (Response::Replay { speed: self.replay_speed.value }, self.restart_seconds),
        };
        Costs {
            response,
            overhead: self.overhead.get(&protocol.to_string()).map_or(0.0, |input| input.value),
            checkpoint: self.checkpoint_seconds.value,
            restart: restart.value,
            job_length: self.job_seconds.value,
            catastrophic,
        }
    }
}

fn read(path: &Path) -> Result<Report> {
    let report: Report = serde_json::from_str(&files::read(path)?)
        .map_err(|why| files::bad(path, format!("it is not a job's --json report: {why}")))?;
    if report.status != Status::Done {
        return Err(files::bad(path, "that job did not end well, so its costs say little"));
    }
    Ok(report)
}

/// Of the figures that can be a cost.
fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let values: Vec<_> = values.filter(|value| value.is_finite() && *value > 0.0).collect();
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

fn overheads(given: &[(String, f64)], reports: &[Report]) -> Result<BTreeMap<String, Input>> {
    let undisturbed = |protocol| {
        reports.iter().filter(move |r| r.protocol == protocol && r.recoveries.is_empty())
    };
    let machine_time = |report: &Report| report.seconds * report.processes as f64;
    let ratio = |report: &Report| {
        let twins = undisturbed(Protocol::None).filter(|none| {
            (&none.app, none.ranks) == (&report.app, report.ranks)
                // Checksums may round a result differently.
                && (none.digest == report.digest || report.protocol == Protocol::Abft)
        });
        Some(machine_time(report) / mean(twins.map(machine_time))?)
    };
    let mut overheads = BTreeMap::new();
    for (protocol, default) in PROTOCOLS {
        let Some(value) = default else { continue };
        let measured = mean(undisturbed(protocol).filter_map(ratio));
        let measured =
            measured.map(|ratio| Input { value: (ratio - 1.0).max(0.0), source: "measured" });
        overheads
            .insert(protocol.to_string(), measured.unwrap_or(Input { value, source: "published" }));
    }
    for (name, value) in given {
        let unknown = || Error::input(format!("--overhead {name}: expected log, ml or abft"));
        *overheads.get_mut(name).ok_or_else(unknown)? = Input { value: *value, source: "given" };
    }
    Ok(overheads)
}
