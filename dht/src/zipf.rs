//! Zipf's distribution, sampled by Hörmann and Derflinger's rejection-inversion.

/// Draws `k` from `1..=count` with a probability proportional to `k^-exponent`.
#[derive(Clone, Copy, Debug)]
pub struct Zipf {
    count: f64,
    exponent: f64,
    /// The range of areas from which one is drawn.
    low: f64,
    high: f64,
}

impl Zipf {
    pub fn new(count: u64, exponent: f64) -> Self {
        let zipf = Self { count: count as f64, exponent, low: 0.0, high: 0.0 };
        Self { low: zipf.area(1.5) - 1.0, high: zipf.area(zipf.count + 0.5), ..zipf }
    }

    /// One draw, from a source of uniform 64-bit words.
    pub fn sample(&self, mut random: impl FnMut() -> u64) -> u64 {
        // The curve is convex, so the area over [k - 1/2, k + 1/2] is a little more than k's
        // weight. Only that excess is rejected, which is a few draws in a hundred at most.
        loop {
            let unit = (random() >> 11) as f64 / (1u64 << 53) as f64;
            let area = self.low + unit * (self.high - self.low);
            let x = self.inverse_area(area);
            let k = x.round().clamp(1.0, self.count);
            if x >= k || area >= self.area(k + 0.5) - k.powf(-self.exponent) {
                return k as u64;
            }
        }
    }

    /// The integral of `t^-exponent` from 1 to `x`.
    fn area(&self, x: f64) -> f64 {
        let power = 1.0 - self.exponent;
        if power == 0.0 { x.ln() } else { (power * x.ln()).exp_m1() / power }
    }

    fn inverse_area(&self, area: f64) -> f64 {
        let power = 1.0 - self.exponent;
        if power == 0.0 { area.exp() } else { ((power * area).ln_1p() / power).exp() }
    }
}

#[cfg(test)]
mod tests {
    use super::Zipf;

    #[test]
    fn frequencies_follow_the_power_law() {
        const DRAWS: usize = 200_000;
        let mut random = fastrand::Rng::with_seed(1);
        for exponent in [0.0, 0.5, 0.99, 1.0, 2.5] {
            let zipf = Zipf::new(20, exponent);
            let mut counts = [0.0; 20];
            for _ in 0..DRAWS {
                counts[zipf.sample(|| random.u64(..)) as usize - 1] += 1.0;
            }
            let weights = (1..=20).map(|k| f64::from(k).powf(-exponent));
            let total: f64 = weights.clone().sum();
            for (count, weight) in counts.iter().zip(weights) {
                let mean = DRAWS as f64 * weight / total;
                assert!((count - mean).abs() < 4.5 * mean.sqrt(), "{exponent}: {count} for {mean}");
            }
        }
    }
}
