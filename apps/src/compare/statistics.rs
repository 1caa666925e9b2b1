//! Medians, and whether two sets of times differ.

use serde::Serialize;

/// Which of a case's times stands for it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Statistic {
    Median,
    Best,
}

impl Statistic {
    /// Its place among the times, from 0 for the shortest to 1 for the longest.
    pub fn share(self) -> f64 {
        match self {
            Self::Median => 0.5,
            Self::Best => 0.0,
        }
    }
}

/// The two-sided 5% point of the normal distribution.
const CRITICAL: f64 = 1.96;

/// Interpolates between neighbours. `None` if there are no values.
pub fn quantile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    Some(below + place.fract() * (above - below))
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(&values.into_iter().collect::<Vec<_>>(), 0.5)
}

/// Mann and Whitney's test at 5%, which assumes nothing of the noise's shape. It takes four runs
/// on each side to find any difference.
pub fn differ(these: &[f64], those: &[f64]) -> bool {
    let score = |a: f64, b: f64| f64::from(a.total_cmp(&b) as i8) / 2.0;
    let lead: f64 = these.iter().flat_map(|&a| those.iter().map(move |&b| score(a, b))).sum();
    let (m, n) = (these.len() as f64, those.len() as f64);
    lead.abs() - 0.5 > CRITICAL * (m * n * (m + n + 1.0) / 12.0).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_follow_the_tables_of_the_test() {
        let five = [1.0, 2.0, 3.0, 4.0, 5.0];
        assert!(differ(&five, &[3.5, 6.0, 7.0, 8.0, 9.0]));
        assert!(!differ(&five, &[2.5, 6.0, 7.0, 8.0, 9.0]));
        assert!(differ(&[6.0, 7.0, 8.0, 9.0], &five[..4]));
        assert!(!differ(&five[..3], &[7.0, 8.0, 9.0]));
        assert!(!differ(&five, &five));
        assert_eq!(median([4.0, 1.0, 9.0, 2.0]), Some(3.0));
    }
}
