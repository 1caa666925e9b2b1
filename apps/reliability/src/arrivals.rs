//! When a job is hit.

use fastrand::Rng;

use crate::Trace;

/// A source of failure times for a whole job.
#[derive(Clone, Copy, Debug)]
pub enum Arrivals<'a> {
    /// Independent gaps with a Weibull distribution. Shape 1 is the exponential, and shapes below
    /// it come in bursts.
    Weibull {
        /// The mean gap.
        mtbf: f64,
        /// The shape.
        shape: f64,
    },
    /// A trace, replayed. A larger machine is several copies of the recorded one, each at a random
    /// point of its history; a smaller one is a random part of it.
    Recorded {
        /// The record.
        trace: &'a Trace,
        /// The job's nodes.
        nodes: usize,
        /// Failures a second of everything but nodes, which come at random on top.
        other_rate: f64,
    },
}

impl Arrivals<'_> {
    /// At least `count` gaps between failures.
    pub(crate) fn gaps(self, count: usize, rng: &mut Rng) -> Vec<f64> {
        match self {
            Self::Weibull { mtbf, shape } => {
                let scale = mtbf / libm::tgamma(1.0 + 1.0 / shape);
                (0..count).map(|_| scale * exponential(rng).powf(1.0 / shape)).collect()
            }
            Self::Recorded { trace, nodes, other_rate } => {
                let rate = nodes.max(1) as f64 / trace.node_mtbf() + other_rate;
                // No more of a huge machine's history is made than is needed.
                let length = trace.span().min(count as f64 / rate);
                let (mut gaps, mut last) = (Vec::new(), 0.0);
                while gaps.len() < count {
                    let mut times = replay(trace, nodes.max(1), length, rng);
                    let mut time = 0.0;
                    times.extend(std::iter::from_fn(|| {
                        time += exponential(rng) / other_rate;
                        (time < length).then_some(time)
                    }));
                    times.sort_by(f64::total_cmp);
                    gaps.extend(
                        times.iter().map(|&time| time - std::mem::replace(&mut last, time)),
                    );
                    last -= length;
                }
                gaps
            }
        }
    }
}

fn exponential(rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}

/// The failure times of `nodes` nodes, from 0 to `length`.
fn replay(trace: &Trace, nodes: usize, length: f64, rng: &mut Rng) -> Vec<f64> {
    let (span, recorded) = (trace.span(), trace.nodes());
    let mut times = Vec::new();
    for taken in (0..nodes).step_by(recorded) {
        let (start, first_node) = (rng.f64() * span, rng.usize(..recorded));
        let (past, coming) = trace.faults.split_at(trace.faults.partition_point(|f| f.0 < start));
        let again = past.iter().map(|&(time, node)| (time + span, node));
        let faults = coming.iter().copied().chain(again).take_while(|f| f.0 - start < length);
        let in_job = faults.filter(|f| (f.1 + first_node) % recorded < nodes - taken);
        times.extend(in_job.map(|(time, _)| time - start));
    }
    times
}
