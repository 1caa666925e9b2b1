//! The best time between checkpoints.

/// Daly's higher-order estimate of the best computing time between checkpoints, from the cost of
/// one and the mean time between failures, all in one unit.
///
/// J. T. Daly, *A higher order estimate of the optimum checkpoint interval for restart dumps*,
/// Future Generation Computer Systems 22 (2006).
///
/// ```
/// # use ftcore_proto::daly::daly_interval;
/// // A 5-minute checkpoint on a machine that fails daily: every 117 minutes.
/// assert_eq!(daly_interval(5.0, 1440.0).round(), 117.0);
/// assert_eq!(daly_interval(30.0, 10.0), 10.0);
/// ```
pub fn daly_interval(cost: f64, mtbf: f64) -> f64 {
    if cost >= 2.0 * mtbf {
        return mtbf;
    }
    let ratio = cost / (2.0 * mtbf);
    (2.0 * cost * mtbf).sqrt() * (1.0 + ratio.sqrt() / 3.0 + ratio / 9.0) - cost
}
