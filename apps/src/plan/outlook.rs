//! What each protocol keeps of the time of a machine of some size.

use ftcore::Protocol;
use reliability::Future;
use serde::Serialize;

use super::costs::{CostModel, PROTOCOLS};
use super::site::Site;

const SIMULATED_FAILURES: usize = 50_000;
/// The noise of so many, as a part of the time that a protocol loses.
const NOISE: f64 = 0.005;

#[derive(Serialize)]
pub struct Outlook {
    pub protocol: Protocol,
    pub useful_share: f64,
    pub interval_seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct Size {
    pub ranks: usize,
    pub mtbf_seconds: f64,
    pub protocols: Vec<Outlook>,
    /// The overhead below which `log` keeps more than `checkpoint`.
    pub break_even_overhead: Option<f64>,
}

/// Simulates machines that are made of the site's parts.
pub struct Simulator<'a> {
    pub site: &'a Site,
    pub costs: &'a CostModel,
    /// The share of failures that defeat the parity.
    pub catastrophic: f64,
    pub seed: u64,
}

impl Simulator<'_> {
    pub fn size(&self, ranks: usize) -> Size {
        let future = self.future(ranks);
        let protocols = Vec::from(PROTOCOLS.map(|(protocol, _)| self.outlook(&future, protocol)));
        let of = |protocol| protocols.iter().find(|outlook| outlook.protocol == protocol);
        let pair = of(Protocol::Log).zip(of(Protocol::Checkpoint));
        let break_even_overhead = pair.and_then(|(log, checkpoint)| {
            let costs = self.costs.of(Protocol::Log, self.catastrophic);
            future.break_even_overhead(
                &costs,
                log.interval_seconds?,
                clearly_above(checkpoint.useful_share),
            )
        });
        Size { ranks, mtbf_seconds: future.mtbf(), protocols, break_even_overhead }
    }

    /// Whether `log`, at its overhead, keeps more than `checkpoint`.
    pub fn logging_pays(&self, ranks: usize) -> bool {
        let future = self.future(ranks);
        let share = |protocol| self.outlook(&future, protocol).useful_share;
        share(Protocol::Log) > clearly_above(share(Protocol::Checkpoint))
    }

    fn future(&self, ranks: usize) -> Future {
        Future::draw(self.site.arrivals(ranks), SIMULATED_FAILURES, self.seed)
    }

    fn outlook(&self, future: &Future, protocol: Protocol) -> Outlook {
        let costs = self.costs.of(protocol, self.catastrophic);
        let interval_seconds = future.best_interval(&costs);
        let useful_share =
            future.useful_share(&costs, interval_seconds.unwrap_or(costs.job_length));
        Outlook { protocol, useful_share, interval_seconds }
    }
}

/// The useful share that beats this one by more than luck could.
fn clearly_above(share: f64) -> f64 {
    share + NOISE * (1.0 - share)
}
