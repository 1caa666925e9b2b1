//! Which ranks share checksums.

use ftcore::{Error, Rank, Result};

const MOST_CHECKSUMS: usize = 5;
const DEFAULT_GROUP: usize = 8;

/// How many checksum ranks a job of `ranks` compute ranks needs under `abft`: `parity` for each group of at
/// most `group` ranks (8 by default).
pub fn checksum_ranks(ranks: usize, group: Option<usize>, parity: usize) -> Result<usize> {
    if !(1..=MOST_CHECKSUMS).contains(&parity) {
        return Err(Error::input(format!(
            "under abft, pcg keeps 1 to {MOST_CHECKSUMS} checksums a group, so --parity cannot be {parity}"
        )));
    }
    Ok(ranks.div_ceil(group.unwrap_or(DEFAULT_GROUP).max(1)) * parity)
}

/// The ranks of each group, its `parity` checksum ranks last. Neighbouring ranks tend to share a
/// node and fail together, so they go to different groups.
pub fn checksum_groups(
    ranks: usize,
    checksum_ranks: usize,
    parity: usize,
) -> impl Iterator<Item = Vec<Rank>> {
    let count = checksum_ranks / parity.max(1);
    (0..count).map(move |first| {
        let checksums = (ranks + first..ranks + checksum_ranks).step_by(count);
        (first..ranks).step_by(count).chain(checksums).map(Rank::new).collect()
    })
}

/// The largest group that, with its checksum ranks, can have at most `parity` ranks on each of
/// `hosts`. `None` on one host, where no size helps.
pub fn group_for_hosts(hosts: usize, parity: usize) -> Option<usize> {
    (hosts > 1).then(|| (hosts - 1).saturating_mul(parity).min(DEFAULT_GROUP))
}
