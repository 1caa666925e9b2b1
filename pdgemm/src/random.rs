//! Numbers that depend on a position in a matrix, and on nothing else.

/// A hash of a word and a position.
pub(crate) fn hash(word: u64, row: usize, column: usize) -> u64 {
    // The finaliser of SplitMix64.
    let mix = |x: u64| {
        let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    };
    mix(mix(mix(word ^ 0x9e37_79b9_7f4a_7c15) ^ row as u64) ^ column as u64)
}

/// Uniform in [−1, 1).
pub(crate) fn uniform(seed: u64, row: usize, column: usize) -> f64 {
    (hash(seed, row, column) as i64 >> 11) as f64 * f64::EPSILON
}
