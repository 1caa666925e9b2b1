//! How often more members of a group are lost than its parity can rebuild.
//!
//! Failures come in *incidents*: after each, another of the same level follows with some
//! probability before the job is protected again. An incident's size is therefore geometric.

use crate::layout::{LARGEST_INCIDENT, Layout};
use crate::times::DAY;
use crate::trace::Trace;

/// An incident that takes this share of the watched nodes, and at least four, is a mass outage.
const MASS_OUTAGE: f64 = 0.1;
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

/// The catastrophic failures in a second that a trace itself shows, with the elements of `level`
/// for its nodes. A geometric size fits most incidents, but makes far too little of the largest.
///
/// Each incident counts with the probability that as many nodes at random are fatal, or by whether
/// its own nodes are, whichever gives more in all. On a machine of another size, incidents come
/// more or less often, except that a mass outage takes the same share of it.
pub fn recorded_rate(layout: &Layout, level: usize, trace: &Trace, exposed: f64) -> f64 {
    let (nodes, watched) = (layout.machine().count(level), trace.nodes());
    let scale = nodes as f64 / watched as f64;
    let given = layout.catastrophic_given(level, LARGEST_INCIDENT);
    let fatal = |size: usize| given.get(size.min(nodes)).copied().unwrap_or(1.0);
    let positions = trace.positions();
    let (mut at_random, mut as_recorded) = (0.0, 0.0);
    for incident in trace.incidents(exposed) {
        let size = incident.len();
        let mut rate = scale * fatal(size);
        if size >= 4 && size as f64 >= MASS_OUTAGE * watched as f64 {
            rate = rate.max(fatal((size as f64 * scale).ceil() as usize));
        }
        at_random += rate;
        if let Some(positions) = positions.as_ref().filter(|_| size > 1) {
            let failed = incident.iter().map(|&node| positions[node] % nodes).collect();
            as_recorded += scale * f64::from(layout.is_catastrophic(level, &failed));
        }
    }
    f64::max(at_random, as_recorded) / trace.span()
}

/// The probability of at least one catastrophic failure in a day, at this rate a second.
pub fn daily_risk(rate: f64) -> f64 {
    -(-DAY * rate).exp_m1()
}
