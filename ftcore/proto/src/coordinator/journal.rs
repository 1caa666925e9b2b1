//! Which files the ranks have used, and so what going back has to put right.

use std::collections::{BTreeMap, BTreeSet};

use crate::files::{Access, FileRepair, FileUse, JournalEntry as Entry, Kept, Stamp};
use crate::ids::{Rank, StepId};

#[derive(Default)]
pub(super) struct Journal {
    /// By path, each in the order of time.
    entries: BTreeMap<String, Vec<Entry>>,
    /// The files that a replay is writing again, and its rank.
    guarded: BTreeMap<String, Rank>,
    /// The ranks that are being replayed, and from where.
    replay: Option<(Vec<Rank>, StepId)>,
    /// Whether all ranks are undoing their writes.
    is_all_undone: bool,
}

impl Entry {
    /// Whether a run that goes on from this boundary does it again for real.
    fn is_after(&self, from: StepId) -> bool {
        from <= StepId::SETUP || self.step >= from && !self.file.is_setup
    }

    /// The set-up is run again before any checkpoint is restored.
    fn is_input(&self) -> bool {
        self.file.is_setup && !self.file.access.writes()
    }

    fn writes(&self) -> bool {
        self.file.access.writes()
    }

    /// Whether a later job needs the uses of its file. A missing directory may become a link to any.
    fn lasts(&self) -> bool {
        self.file.access.changes() || self.is_input() && self.file.directory.is_none()
    }
}

/// The writes that tell what a file held: the first, and the first that did more than add to it.
struct Undo<'e> {
    first: &'e Entry,
    decisive: &'e Entry,
}

impl<'e> Undo<'e> {
    fn of(entries: impl Iterator<Item = &'e Entry>) -> Option<Self> {
        let mut writes = entries.filter(|entry| entry.writes()).peekable();
        let first = *writes.peek()?;
        let destroys = |entry: &&Entry| entry.file.access != Access::Append;
        let decisive = first.file.before.and_then(|_| writes.find(destroys)).unwrap_or(first);
        Some(Self { first, decisive })
    }

    /// Of those that took away this version of the file.
    fn to(version: Option<Stamp>, entries: impl Iterator<Item = &'e Entry>) -> Option<Self> {
        Self::of(entries.skip_while(|entry| !entry.writes() || entry.file.before != version))
    }

    fn file(&self) -> FileUse {
        let FileUse { access, contents, .. } = self.decisive.file.clone();
        FileUse { access, contents, ..self.first.file.clone() }
    }

    fn is_whole(&self) -> bool {
        self.first.file.before.is_none() || self.decisive.file.contents.is_some()
    }
}

impl Journal {
    pub fn note(&mut self, entry: Entry) {
        let entries = self.entries.entry(entry.file.path.clone()).or_default();
        let place = entries.partition_point(|known| known.file.time <= entry.file.time);
        entries.insert(place, entry);
    }

    /// What a later job needs: the uses of every file that this one has changed. All other files are
    /// the user's to change in between.
    pub fn lasting(&self) -> Vec<Entry> {
        self.entries
            .values()
            .filter(|entries| entries.iter().any(Entry::lasts))
            .flatten()
            .cloned()
            .collect()
    }

    /// What noting this entry would add to that.
    pub fn lasting_with(&self, entry: &Entry) -> Vec<Entry> {
        let known = self.entries.get(&entry.file.path).map_or(&[][..], Vec::as_slice);
        match (known.iter().any(Entry::lasts), entry.lasts()) {
            (true, _) => vec![entry.clone()],
            (false, true) => known.iter().chain([entry]).cloned().collect(),
            (false, false) => Vec::new(),
        }
    }

    /// Whether a replay and a rank that has not gone back get in each other's way by this use.
    pub fn clashes(&self, rank: Rank, file: &FileUse) -> bool {
        let Some((replaying, from)) = &self.replay else { return false };
        let is_survivors =
            |e: &Entry| e.writes() && e.is_after(*from) && !replaying.contains(&e.rank);
        let changes = file.access.writes() && file.name.is_some() && replaying.contains(&rank);
        self.guarded.get(&file.path).is_some_and(|&writer| writer != rank)
            || changes && self.entries.get(&file.path).into_iter().flatten().any(is_survivors)
    }

    /// These ranks are replayed, and make these repairs.
    pub fn guard(
        &mut self,
        ranks: &[Rank],
        from: StepId,
        repairs: &BTreeMap<Rank, Vec<FileRepair>>,
    ) {
        let all =
            repairs.iter().flat_map(|(&rank, files)| files.iter().map(move |r| (rank, &r.file)));
        let written = all.filter(|(_, file)| file.access.writes());
        self.guarded = written.map(|(rank, file)| (file.path.clone(), rank)).collect();
        self.replay = Some((ranks.into(), from));
    }

    pub fn end_guard(&mut self) {
        (self.replay, self.guarded) = Default::default();
    }

    /// `choose` says which of a file's entries to keep. Returns the other ones that are writes.
    fn retain(&mut self, choose: impl Fn(&[Entry]) -> Vec<bool>) -> Vec<Entry> {
        let mut dropped = Vec::new();
        for entries in self.entries.values_mut() {
            let mut kept = choose(entries).into_iter();
            let others = entries.extract_if(.., |_| kept.next() == Some(false));
            dropped.extend(others.filter(Entry::writes));
        }
        self.entries.retain(|_, entries| !entries.is_empty());
        dropped
    }

    /// No run will go back further than `boundary`, except to one of the `older` ones or to the start.
    /// Returns the writes that no longer matter.
    pub fn settle(&mut self, boundary: StepId, older: &[StepId]) -> Vec<Entry> {
        self.retain(|entries| {
            let mut needed: Vec<&Entry> = Vec::new();
            let mut undos = Vec::new();
            for &from in older.iter().chain(&[StepId::SETUP]) {
                let after = || entries.iter().filter(|entry| entry.is_after(from));
                needed.extend(after().find(|entry| entry.file.access != Access::Look));
                undos.extend(Undo::of(after()));
            }
            let mut versions = Vec::new();
            for input in entries.iter().filter(|entry| entry.is_input()) {
                if !versions.contains(&input.file.before) {
                    versions.push(input.file.before);
                    undos.extend(Undo::to(input.file.before, entries.iter()));
                }
            }
            needed.extend(undos.iter().flat_map(|undo| [undo.first, undo.decisive]));
            let is_needed = |entry: &Entry| needed.iter().any(|&it| std::ptr::eq(it, entry));
            entries.iter().map(|e| e.is_after(boundary) || e.is_input() || is_needed(e)).collect()
        })
    }

    /// Ranks go back: all of them, or only some.
    pub fn begin_repairs(&mut self, is_for_all: bool) {
        self.is_all_undone = is_for_all;
    }

    /// The rank has undone its uses from this boundary on. If all go back, it says so only once all
    /// have. Returns the writes among those uses.
    pub fn note_repaired(&mut self, rank: Rank, from: StepId) -> Vec<Entry> {
        let is_for_all = std::mem::take(&mut self.is_all_undone);
        let is_undone = |entry: &Entry| (is_for_all || entry.rank == rank) && entry.is_after(from);
        // A directory that has been made stays, so the next run to go back has to know of it too.
        let stays = |entry: &Entry| !is_undone(entry) || entry.file.access.is_of_directory();
        self.retain(|entries| entries.iter().map(stays).collect())
    }

    fn has_lost_its_directory(&self, path: &str) -> bool {
        let entries = path.rsplit_once('/').and_then(|(directory, _)| self.entries.get(directory));
        entries.into_iter().flatten().any(|entry| entry.file.access == Access::RemoveDirectory)
    }

    /// What each rank that `goes_back` must do. A file's first write is undone, and every read before
    /// that must find what it did. A set-up that precedes a checkpoint is given what it read.
    pub fn repairs(
        &self,
        goes_back: impl Fn(Rank) -> bool,
        from: StepId,
    ) -> BTreeMap<Rank, Vec<FileRepair>> {
        let mut repairs = BTreeMap::<_, Vec<_>>::new();
        let is_undone = |e: &&Entry| goes_back(e.rank) && e.is_after(from);
        for (path, entries) in &self.entries {
            let is_in_place = !self.has_lost_its_directory(path);
            let mut others = entries.iter().filter(|e| !goes_back(e.rank) && e.is_after(from));
            let is_shared = others.clone().next().is_some();
            let is_taken = others.any(|e| e.writes() && e.file.name.is_some());
            let has_original = Undo::of(entries.iter()).is_some_and(|undo| undo.is_whole());
            let mut add = |rank, mut file: FileUse| {
                file.directory = file.directory.filter(|_| is_in_place);
                let repair = FileRepair { file, is_shared, is_taken, has_original };
                repairs.entry(rank).or_default().push(repair);
            };
            let is_input = |e: &&Entry| goes_back(e.rank) && e.is_input() && !e.is_after(from);
            for Entry { rank, file, .. } in entries.iter().filter(is_input) {
                let undo = Undo::to(file.before, entries.iter().filter(|e| !is_undone(e)));
                let contents = undo.and_then(|undo| undo.decisive.file.contents.clone());
                add(*rank, FileUse { contents, ..file.clone() });
            }
            let reads = entries.iter().filter(is_undone).take_while(|entry| !entry.writes());
            let is_of_directory = |entry: &&Entry| entry.file.access.is_of_directory();
            let of_directory = entries.iter().filter(is_undone).filter(is_of_directory);
            let others = reads.filter(|entry| !is_of_directory(entry)).chain(of_directory);
            others.for_each(|entry| add(entry.rank, entry.file.clone()));
            if let Some(undo) = Undo::of(entries.iter().filter(is_undone)) {
                add(undo.first.rank, undo.file());
            }
        }
        repairs
    }
}

/// The copies that these entries name, each with the rank that made it.
pub(super) fn copies(entries: Vec<Entry>) -> BTreeSet<(Rank, String)> {
    let copy = |entry: Entry| match entry.file.contents {
        Some(Kept::Copy(path)) => Some((entry.rank, path)),
        _ => None,
    };
    entries.into_iter().filter_map(copy).collect()
}
