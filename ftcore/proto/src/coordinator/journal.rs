//! Which files the ranks have used since their checkpoints, and so what going back has to put right.

use std::collections::BTreeMap;

use crate::files::{Access, FileRepair, FileUse};
use crate::ids::{Rank, StepId};

struct Entry {
    rank: Rank,
    step: StepId,
    file: FileUse,
}

#[derive(Default)]
pub(super) struct Journal {
    /// By path, each in the order of time.
    entries: BTreeMap<String, Vec<Entry>>,
    /// The files that a replay is writing again, and its rank.
    guarded: BTreeMap<String, Rank>,
}

impl Entry {
    /// Whether a run that goes on from this boundary does it again for real.
    fn is_after(&self, from: StepId) -> bool {
        from <= StepId::SETUP || self.step >= from && !self.file.is_setup
    }

    /// The set-up is run again before any checkpoint is restored.
    fn is_input(&self) -> bool {
        self.file.is_setup && self.file.access == Access::Read
    }
}

impl Journal {
    pub fn note(&mut self, rank: Rank, step: StepId, file: FileUse) {
        let entries = self.entries.entry(file.path.clone()).or_default();
        let place = entries.partition_point(|entry| entry.file.time <= file.time);
        entries.insert(place, Entry { rank, step, file });
    }

    /// Whether the file is not as this rank should find it, since another is writing it again.
    pub fn is_guarded(&self, rank: Rank, path: &str) -> bool {
        self.guarded.get(path).is_some_and(|&writer| writer != rank)
    }

    /// A replay makes these repairs, or with none is over.
    pub fn guard(&mut self, repairs: &BTreeMap<Rank, Vec<FileRepair>>) {
        let all =
            repairs.iter().flat_map(|(&rank, files)| files.iter().map(move |r| (rank, &r.file)));
        let is_written = |file: &FileUse| match file.access {
            Access::Append | Access::Rewrite => true,
            Access::Update => file.before.is_none(),
            Access::Read | Access::MakeDirectory => false,
        };
        let written = all.filter(|(_, file)| is_written(file));
        self.guarded = written.map(|(rank, file)| (file.path.clone(), rank)).collect();
    }

    fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.entries.values_mut().for_each(|entries| entries.retain(&keep));
        self.entries.retain(|_, entries| !entries.is_empty());
    }

    /// No run will go back further than this.
    pub fn settle(&mut self, boundary: StepId) {
        self.retain(|entry| entry.is_after(boundary) || entry.is_input());
    }

    /// The rank has undone its uses from this boundary on.
    pub fn note_repaired(&mut self, rank: Rank, from: StepId) {
        self.retain(|entry| entry.rank != rank || !entry.is_after(from));
    }

    /// What each rank that `goes_back` must do. A file's first write is undone, and every read before
    /// that must find what it did.
    pub fn repairs(
        &self,
        goes_back: impl Fn(Rank) -> bool,
        from: StepId,
    ) -> BTreeMap<Rank, Vec<FileRepair>> {
        let mut repairs = BTreeMap::<_, Vec<_>>::new();
        for entries in self.entries.values() {
            let is_shared = entries.iter().any(|e| !goes_back(e.rank) && e.is_after(from));
            let repeated = |e: &&Entry| goes_back(e.rank) && (e.is_after(from) || e.is_input());
            for Entry { rank, file, .. } in entries.iter().filter(repeated) {
                repairs
                    .entry(*rank)
                    .or_default()
                    .push(FileRepair { file: file.clone(), is_shared });
                if file.access != Access::Read {
                    break;
                }
            }
        }
        repairs
    }
}
