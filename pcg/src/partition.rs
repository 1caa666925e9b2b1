//! Which rank has which rows.

use std::ops::Range;

/// The first row of each rank, then `order`, such that the ranks have about equal work.
/// `work_before(row)` is the work in all earlier rows.
pub(crate) fn balance(
    order: usize,
    ranks: usize,
    work_before: impl Fn(usize) -> u64,
) -> Vec<usize> {
    let total = u128::from(work_before(order));
    let first_row = |rank: usize| {
        let share = (total * rank as u128 / ranks as u128) as u64;
        let (mut low, mut high) = (0, order);
        while low < high {
            let middle = low + (high - low) / 2;
            if work_before(middle) < share { low = middle + 1 } else { high = middle }
        }
        let earlier_is_nearer = low > 0 && share - work_before(low - 1) < work_before(low) - share;
        low - usize::from(earlier_is_nearer)
    };
    (0..ranks).map(first_row).chain([order]).collect()
}

/// A rank's rows. Checksum ranks, which come after those in `bounds`, have none.
pub(crate) fn rows_of(bounds: &[usize], rank: usize) -> Range<usize> {
    let last = bounds.len() - 1;
    bounds[rank.min(last)]..bounds[(rank + 1).min(last)]
}
