//! What a rehearsal finds: for each look of the rank's first run, what that look found.

use std::collections::{BTreeMap, VecDeque};

use ftcore_proto::ids::{Rank, StepId};
use serde::{Deserialize, Serialize};

use crate::contents::Contents;
use crate::history::{History, NameEntry, NodeId, Seen};
use crate::places::Name;
use crate::record::{FIRST_MARK, Look};
use crate::status::{FileKind, Stamp};

/// A file that other ranks fill while this one has it open is given to a rehearsal with their bytes,
/// if it is no longer than this.
const LONGEST_SHARED: u64 = 64 << 20;

/// What a name stood for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PastName {
    pub kind: FileKind,
    pub contents: Contents,
    pub source: ContentsSource,
}

/// Where a file's bytes are, but for the extents of its [`Contents`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ContentsSource {
    /// It had none.
    Empty,
    File(Name),
    /// They are gone, and only its length and date are known.
    Gone,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NameLookup {
    /// What the rehearsal itself has made of the name.
    Own,
    Found(Option<PastName>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answers {
    /// One for each look, in order.
    pub looks: VecDeque<NameLookup>,
    /// For when those are used up, and the rehearsal has not changed the name.
    pub rest: Option<PastName>,
}

/// It has only names that the job has changed.
pub type PastView = BTreeMap<Name, Answers>;

impl History {
    /// For what this rank has done in one step before the first mark.
    pub(crate) fn view(&self, rank: Rank, step: StepId) -> PastView {
        let (mut view, mut listings) = (PastView::new(), Vec::new());
        for (name, entry) in &self.names {
            let Ok(index) = entry.uses.binary_search_by_key(&(step, rank), |it| (it.step, it.rank))
            else {
                continue;
            };
            let (listed, looks): (Vec<_>, Vec<_>) =
                entry.uses[index].looks.iter().partition(|look| look.how == Look::List);
            listings.extend(listed.first().map(|look| (name, look.order)));
            if !self.has_changed(entry) {
                continue;
            }
            let mut answers = Answers::default();
            for look in looks {
                if look.is_own {
                    answers.looks.push_back(NameLookup::Own);
                } else {
                    answers.rest = self.found_by(look, entry, rank);
                    answers.looks.push_back(NameLookup::Found(answers.rest.clone()));
                }
            }
            if answers.looks.is_empty() {
                answers.rest = self.past_at(entry, |_, at| at >= step);
            }
            view.insert(name.clone(), answers);
        }
        for (directory, listing) in listings {
            for (name, entry) in self.children(directory).filter(|(_, it)| !it.bindings.is_empty())
            {
                view.entry(name.clone()).or_insert_with(|| Answers {
                    rest: self.past_at(entry, |order, _| order > listing),
                    ..Answers::default()
                });
            }
        }
        view
    }

    /// What the name stood for before the first record that `is_later`, by its order and its step.
    fn past_at(
        &self,
        entry: &NameEntry,
        is_later: impl Fn(u64, StepId) -> bool,
    ) -> Option<PastName> {
        let binding = entry.bindings.iter().find(|it| is_later(it.moment.order, it.moment.step));
        Some(self.past_of(binding.map_or(entry.now, |binding| binding.node)?, is_later))
    }

    fn past_of(&self, id: NodeId, is_later: impl Fn(u64, StepId) -> bool) -> PastName {
        let node = &self.nodes[&id];
        let first = node.versions.iter().position(|it| is_later(it.moment.order, it.moment.step));
        let versions = &node.versions[first.unwrap_or(node.versions.len())..];
        let is_named = self.names.get(&node.name).is_some_and(|entry| entry.now == Some(id));
        let place = if is_named { Some(&node.name) } else { node.kept.as_ref() };
        let source = match place {
            Some(place) if versions.iter().all(|it| !it.is_disturbed) => {
                ContentsSource::File(place.clone())
            }
            _ => ContentsSource::Gone,
        };
        PastName { kind: node.kind.clone(), contents: node.contents_before(versions), source }
    }

    fn found_by(&self, look: &Seen, entry: &NameEntry, rank: Rank) -> Option<PastName> {
        let found = look.found.as_ref()?;
        let contents = Contents { stamp: found.stamp, mode: found.mode, extents: Vec::new() };
        let source =
            if found.stamp.len == 0 { ContentsSource::Empty } else { ContentsSource::Gone };
        let bare = PastName { kind: found.kind.clone(), contents, source };
        let first_known = entry.bindings.first().map_or(entry.now, |first| first.node);
        let Some(id) = look.node.or(first_known).filter(|_| found.is_file()) else {
            return Some(bare);
        };
        let versions = &self.nodes[&id].versions;
        let mut past = self.past_of(id, |order, _| order > look.order);
        // The descriptor could read what another rank went on to write.
        let is_filled_later = |it: &crate::history::Use| {
            it.rank != rank && it.step < FIRST_MARK && it.last_change > look.order
        };
        if look.how == Look::Read && found.stamp.len == 0 && entry.uses.iter().any(is_filled_later)
        {
            past = self.past_of(id, |_, step| step >= FIRST_MARK);
            if past.contents.stamp.len > LONGEST_SHARED {
                past.source = ContentsSource::Gone;
            }
            return Some(past);
        }
        let under_way = versions.iter().rfind(|it| it.moment.order < look.order);
        let has_only_grown = under_way.is_some_and(|it| !it.is_rewritten && !it.is_disturbed);
        let Stamp { len, .. } = past.contents.stamp;
        if found.stamp.matches(past.contents.stamp) || has_only_grown && len >= found.stamp.len {
            past.contents.stamp = found.stamp;
            if found.stamp.len > 0 {
                return Some(past);
            }
        }
        Some(bare)
    }
}
