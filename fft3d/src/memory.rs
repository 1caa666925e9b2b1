//! How much memory a run takes, worked out without allocating any.

use ftcore::Footprint;

use crate::Problem;
use crate::layout::Layout;
use crate::simd::Bundle;

/// Tables, plans and a thread's line take no more than this for each point along an axis. The
/// worst case is a prime length, whose plan holds transforms several times as long.
const BYTES_PER_AXIS_POINT: u64 = 512;

impl Problem {
    /// The memory of one of `ranks` ranks with `threads` threads each.
    pub fn footprint(&self, ranks: usize, threads: usize) -> Footprint {
        let (size, threads) = (self.size, threads.max(1) as u64);
        let layout = Layout { size, ranks: ranks.clamp(1, u32::MAX as usize) };
        let bytes = |bundles: usize| bundles as u64 * size_of::<Bundle>() as u64;
        // Rank 0 has the most planes and columns; the first of the smallest team, the most rows.
        let candidates = [0, layout.share(layout.ranks - 1).team.start];
        let [first, last] = candidates.map(|rank| layout.window_lens(rank));
        let [spectrum, field, strips] = [0, 1, 2].map(|i| bytes(first[i].max(last[i])));
        // A round's columns are held as tiles, as puts that leave and as puts that arrive.
        let rounds = 3 * bytes(layout.round_columns() * layout.tile_pitch()).min(spectrum);
        let axes = (size.nx() + size.ny() + size.nz()) as u64 * BYTES_PER_AXIS_POINT;
        Footprint::new(
            spectrum + 16 * u64::from(self.iterations),
            axes.saturating_mul(threads).saturating_add(field + strips + rounds),
        )
    }
}
