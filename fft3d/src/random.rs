//! The benchmark's random numbers: `s(k + 1) = 5^13 s(k) mod 2^46`.

use num_complex::Complex64;

const SEED: u64 = 314_159_265;
const MULTIPLIER: u64 = 1_220_703_125;
const MODULUS: u64 = 1 << 46;

/// Writes the starting field from point number `first` on. Point `p` takes draws `2p + 1` and
/// `2p + 2`, so the field is the same however it is cut.
pub fn starting_field(first: u64, points: &mut [Complex64]) {
    // Reduction can wait until a draw is taken, since 2^46 divides 2^64.
    let mut state = SEED.wrapping_mul(power(2 * first));
    let draw = |state: u64| (state % MODULUS) as i64 as f64 / MODULUS as f64;
    for point in points {
        let real = state.wrapping_mul(MULTIPLIER);
        state = state.wrapping_mul(MULTIPLIER * MULTIPLIER);
        *point = Complex64::new(draw(real), draw(state));
    }
}

/// `MULTIPLIER^exponent mod 2^64`. The standard library's exponents end at 2^32, and class E has
/// more draws.
fn power(exponent: u64) -> u64 {
    let high = MULTIPLIER.wrapping_pow((exponent >> 32) as u32);
    high.wrapping_pow(1 << 16)
        .wrapping_pow(1 << 16)
        .wrapping_mul(MULTIPLIER.wrapping_pow(exponent as u32))
}
