//! Which blocks of the coordinated image a checkpoint on disk has already.
//!
//! The answer comes from the store, where equal blocks were compared byte by byte, and never from
//! the hashes on disk. A process that has neither written nor read a checkpoint knows of no block
//! in it, and writes its next one whole.

use std::collections::BTreeMap;

use super::store::Table;

#[derive(Default)]
pub(super) struct Changes {
    /// Counts the coordinated images that this process has had.
    version: u64,
    /// For each block, the version in which it last changed.
    changed_in: Vec<u64>,
    /// The version that each checkpoint on disk is of, by its number.
    on_disk: BTreeMap<u64, u64>,
}

impl Changes {
    /// `new` takes the place of `old`. Both are in the store, so an equal place is the same block.
    pub fn commit(&mut self, old: &Table, new: &Table) {
        self.version += 1;
        self.changed_in.resize(new.len(), self.version);
        for (index, changed_in) in self.changed_in.iter_mut().enumerate() {
            if new.get(index) != old.get(index) {
                *changed_in = self.version;
            }
        }
    }

    /// The checkpoint of this number has, or is about to have, the present image.
    pub fn saved_as(&mut self, number: u64) {
        self.on_disk.insert(number, self.version);
    }

    /// For each block, whether the checkpoint `base` has it. Older ones are never asked for again.
    pub fn unchanged_since(&mut self, base: u64) -> Vec<bool> {
        self.on_disk = self.on_disk.split_off(&base);
        let version = self.on_disk.get(&base);
        self.changed_in.iter().map(|changed_in| Some(changed_in) <= version).collect()
    }
}
