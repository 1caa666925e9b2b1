//! How often more members of a group are lost than its parity can rebuild.
//!
//! Failures come in *incidents*: after each, another of the same level follows with some
//! probability before the job is protected again. An incident's size is therefore geometric.

use crate::Layout;
use crate::layout::LARGEST_INCIDENT;

const DAY: f64 = 86400.0;
/// Incidents that are rarer than this share are not told apart.
const NEGLIGIBLE: f64 = 1e-40;

/// How the elements of one level fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hazard {
    /// The level.
    pub level: usize,
    /// The mean time between the failures of one element.
    pub mtbf: f64,
    /// The probability that a failure takes a further element with it, by a common cause.
    pub together: f64,
}

/// Catastrophic failures in a second: over all levels and sizes x, the rate of incidents of x
/// elements times the probability that x are fatal. A job stays `exposed` so long after a failure.
pub fn catastrophe_rate(layout: &Layout, hazards: &[Hazard], exposed: f64) -> f64 {
    let of_level = |hazard: &Hazard| {
        let rate = layout.machine().count(hazard.level) as f64 / hazard.mtbf;
        let by_chance = -(-rate * exposed).exp_m1();
        let more = hazard.together + (1.0 - hazard.together) * by_chance;
        let most = if more < 1.0 { (NEGLIGIBLE.ln() / more.ln()) as usize } else { usize::MAX };
        let given = layout.catastrophic_given(hazard.level, most.clamp(1, LARGEST_INCIDENT));
        let of_size = |x: usize| (1.0 - more) * more.powi(x as i32 - 1) * given[x];
        // Larger incidents count as fatal.
        let larger = more.powi(given.len() as i32 - 1);
        // A failure that comes by chance still counts as a start, which errs towards more risk.
        rate * (1.0 - hazard.together) * ((1..given.len()).map(of_size).sum::<f64>() + larger)
    };
    hazards.iter().map(of_level).sum()
}

/// The probability of at least one catastrophic failure in a day.
pub fn daily_risk(layout: &Layout, hazards: &[Hazard], exposed: f64) -> f64 {
    -(-DAY * catastrophe_rate(layout, hazards, exposed)).exp_m1()
}
