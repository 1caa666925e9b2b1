//! A check of the table's contents that reads the raw windows.
//!
//! It is written from the format in `docs/internals/algorithms.md` and on purpose imports nothing
//! from the rest of this crate, so that a mistake in the table's code cannot vouch for itself.

use std::hint::black_box;

use ftcore::{Group, Op, Result, Step, Window};

/// The keys whose cells are fetched from memory at once.
const TOGETHER: usize = 256;

/// Checks that the table holds the expected keys, each exactly once and with its value, where a
/// lookup will find it, and nothing else.
///
/// All ranks make the same calls, while no rank changes the table.
pub struct Audit {
    window: Window<u64>,
    slots: usize,
    /// A bit for each cell of this rank's part, set if it holds an expected key. Bits stay in the cache.
    expected: Vec<u64>,
    missing: u64,
    wrong: u64,
}

/// What an [`Audit`] found, over all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Findings {
    /// Entries in the table.
    pub entries: u64,
    /// A hash of the entries that does not depend on where they lie.
    pub fingerprint: u64,
    /// Expected keys that could not be reached.
    pub missing: u64,
    /// Expected keys with another value.
    pub wrong: u64,
    /// Entries that were not expected, are second copies, or cannot be reached.
    pub stray: u64,
}

impl Findings {
    /// Whether the table was exactly as expected.
    pub fn is_sound(&self) -> bool {
        (self.missing, self.wrong, self.stray) == (0, 0, 0)
    }
}

impl Audit {
    pub(crate) fn new(window: Window<u64>, slots: usize, words: usize) -> Self {
        Self { window, slots, expected: vec![0; (words / 3).div_ceil(64)], missing: 0, wrong: 0 }
    }

    /// Adds keys that must be there with the value `value_of(key)`. Any rank may name any key,
    /// any number of times.
    pub fn expect(
        &mut self,
        step: &mut Step,
        keys: impl Iterator<Item = u64>,
        value_of: impl Fn(u64) -> u64,
    ) -> Result<()> {
        let ranks = step.ranks();
        let mut by_owner = vec![Vec::new(); ranks];
        for key in keys {
            by_owner[self.global_slot(key, ranks) / self.slots].push(key);
        }
        let mine = step.all_to_all(&Group::all(), &by_owner)?;
        let part = step.local(&self.window)?;
        let (cells, _) = part.as_chunks();
        for keys in mine.iter().flat_map(|keys| keys.chunks(TOGETHER)) {
            let homes: Vec<_> =
                keys.iter().map(|&key| 1 + self.global_slot(key, ranks) % self.slots).collect();
            warm(cells, &homes);
            for (&key, home) in keys.iter().zip(homes) {
                match reach(cells, key, home).and_then(|at| Some((at, entry(cells, at)?))) {
                    Some((at, (_, value))) => {
                        self.expected[at / 64] |= 1 << (at % 64);
                        self.wrong += u64::from(value != value_of(key));
                    }
                    None => self.missing += 1,
                }
            }
        }
        Ok(())
    }

    /// Scans every cell, and sums up over all ranks.
    pub fn finish(self, step: &mut Step) -> Result<Findings> {
        let (mut entries, mut fingerprint, mut stray) = (0, 0u64, 0);
        let part = step.local(&self.window)?;
        let (cells, _) = part.as_chunks();
        for at in 0..cells.len() {
            if let Some((key, value)) = entry(cells, at) {
                entries += 1;
                fingerprint = fingerprint.wrapping_add(hash(hash(!key).wrapping_add(value)));
                stray += !self.expected[at / 64] >> (at % 64) & 1;
            }
        }
        drop(part);
        let mut sums = [entries, fingerprint, self.missing, self.wrong, stray];
        step.all_reduce(&Group::all(), &mut sums, Op::Sum)?;
        let [entries, fingerprint, missing, wrong, stray] = sums;
        Ok(Findings { entries, fingerprint, missing, wrong, stray })
    }

    /// The key's slot, counting through all parts.
    fn global_slot(&self, key: u64, ranks: usize) -> usize {
        ((u128::from(hash(key)) * (ranks * self.slots) as u128) >> 64) as usize
    }
}

/// Reads each slot and the first cell of its chain. With no branch between them, the cache misses overlap.
fn warm(cells: &[[u64; 3]], homes: &[usize]) {
    let read = |at: usize| cells.get(at).map_or(0, |cell| cell[0] ^ cell[2]);
    black_box(homes.iter().fold(0, |sum, &home| sum ^ read(home)));
    black_box(homes.iter().fold(0, |sum, &home| sum ^ read(cells[home][0] as u32 as usize)));
}

/// The first cell with `key` on the path that a lookup takes from its slot.
fn reach(cells: &[[u64; 3]], key: u64, home: usize) -> Option<usize> {
    if key == 0 {
        return (cells[0][1] == 1).then_some(0);
    }
    let mut at = home;
    // The bound ends a walk round a damaged, circular chain.
    for _ in 0..cells.len() {
        let [link, owner, _] = *cells.get(at)?;
        if owner == key {
            return Some(at);
        }
        let admits = |shift: u32| (link >> 32 >> ((hash(key) >> shift) & 31)) & 1 == 1;
        if owner == 0 || !admits(0) || !admits(5) {
            return None;
        }
        at = (link & 0xffff_ffff) as usize;
    }
    None
}

/// The key and value in a cell, if it has a value.
fn entry(cells: &[[u64; 3]], at: usize) -> Option<(u64, u64)> {
    let [_, owner, word] = cells[at];
    let key = if at == 0 { 0 } else { owner };
    match word {
        0 => None,
        1..=0xffff_ffff => Some((key, cells.get(word as usize).map_or(word, |cell| cell[1]))),
        _ => Some((key, word ^ 0xd134_2543_de82_ef95u64.wrapping_mul(key ^ 0x6a09_e667_f3bc_c908))),
    }
}

fn hash(key: u64) -> u64 {
    [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)]
        .iter()
        .fold(key, |word, &(shift, factor)| (word ^ (word >> shift)).wrapping_mul(factor))
}
