//! Takes records out of the history: those that are undone, and those that no run will go back to.

use ftcore_proto::ids::{Rank, StepId};

use super::{Expected, Garbage, History, NodeId, RecordTime};
use crate::places::Name;
use crate::record::FIRST_MARK;

impl History {
    /// Merges each step that begins at none of these boundaries into the one before.
    pub(super) fn settle(&mut self, boundaries: &[StepId]) {
        let Some(&newest) = boundaries.last().filter(|&&newest| newest > FIRST_MARK) else {
            return;
        };
        let floor = |step| {
            let earlier = boundaries.iter().copied().filter(|&boundary| boundary <= step);
            earlier.max().unwrap_or(FIRST_MARK).max(FIRST_MARK)
        };
        let steps =
            Vec::from_iter(self.touched.range(FIRST_MARK.next()..newest).map(|(&step, _)| step));
        for step in steps.into_iter().filter(|&step| floor(step) != step) {
            let (touched, into) = (self.touched.remove(&step).unwrap_or_default(), floor(step));
            for name in touched.names {
                if self.merge_name(&name, step, into) {
                    self.touched.entry(into).or_default().names.push(name);
                }
            }
            for id in touched.nodes {
                if self.merge_node(id, step, into) {
                    self.touched.entry(into).or_default().nodes.push(id);
                }
            }
        }
        // A boundary needs those of the last step before it.
        let mut later = None;
        let keys = Vec::from_iter(self.streams.keys().rev().copied());
        for (rank, step) in keys {
            let next = later.replace((rank, step)).filter(|&(other, _)| other == rank);
            if next.is_some_and(|(_, next)| next < newest && floor(next) <= step) {
                self.streams.remove(&(rank, step));
            }
        }
        self.sweep_copy_files(|moment| moment.step < newest);
    }

    /// Returns whether the name has had no record of `into`, and has one now.
    fn merge_name(&mut self, name: &Name, step: StepId, into: StepId) -> bool {
        let Some(entry) = self.names.get_mut(name) else { return false };
        entry.uses.retain(|it| it.step != step);
        let (mut is_new, mut dropped) = (false, None);
        if let Some(index) = entry.bindings.iter().position(|it| it.moment.step == step) {
            is_new = index == 0 || entry.bindings[index - 1].moment.step != into;
            if is_new {
                entry.bindings[index].moment.step = into;
            } else {
                let later = entry.bindings.remove(index);
                entry.bindings[index - 1].is_disturbed |= later.is_disturbed;
                dropped = later.node;
            }
        }
        let is_quiet = entry.last_change.is_none_or(|last| last.step <= step);
        let former = entry.former.take_if(|_| is_quiet);
        // A name that has come and gone leaves nothing to undo.
        if let [only] = &entry.bindings[..]
            && only.moment.step >= FIRST_MARK
            && (is_quiet && only.node.is_none() && entry.now.is_none() && !only.is_disturbed)
        {
            (entry.bindings, is_new) = (Vec::new(), false);
        }
        self.release(dropped, true);
        self.release(former, false);
        self.forget_if_unused(name);
        is_new
    }

    fn merge_node(&mut self, id: NodeId, step: StepId, into: StepId) -> bool {
        let Some(versions) = self.nodes.get_mut(&id).map(|node| &mut node.versions) else {
            return false;
        };
        let Some(index) = versions.iter().position(|it| it.moment.step == step) else {
            return false;
        };
        if index == 0 || versions[index - 1].moment.step != into {
            versions[index].moment.step = into;
            return true;
        }
        let later = versions.remove(index);
        let useless = versions[index - 1].absorb(later);
        self.discard(useless);
        false
    }

    fn forget_if_unused(&mut self, name: &Name) {
        let is_unused = |entry| !self.has_changed(entry) && entry.uses.is_empty();
        if self.names.get(name).is_some_and(is_unused)
            && let Some(entry) = self.names.remove(name)
        {
            self.release(entry.now, false);
            self.release(entry.former, false);
        }
    }

    /// `is_complete` says whether the agent that began a file at this moment has done with it.
    fn sweep_copy_files(&mut self, is_complete: impl Fn(RecordTime) -> bool) {
        self.copy_files.retain(|name, file| {
            let is_garbage = file.extents == 0 && is_complete(file.moment);
            self.garbage.extend(is_garbage.then(|| Garbage::File(name.clone())));
            !is_garbage
        });
    }

    /// The names and the nodes that have a record from this boundary on.
    pub fn touched_since(&self, from: StepId) -> (Vec<Name>, Vec<NodeId>) {
        let steps = || self.touched.range(from..).map(|(_, touched)| touched);
        let mut names = Vec::from_iter(steps().flat_map(|touched| &touched.names).cloned());
        let mut nodes = Vec::from_iter(steps().flat_map(|touched| &touched.nodes).copied());
        names.sort_unstable();
        names.dedup();
        names.retain(|name| self.names.contains_key(name));
        nodes.sort_unstable();
        nodes.dedup();
        nodes.retain(|id| self.nodes.contains_key(id));
        (names, nodes)
    }

    /// The files have been put back.
    pub(super) fn go_back(&mut self, ranks: Option<&[Rank]>, from: StepId) {
        let is_undone = |moment: RecordTime| moment.is_undone(ranks, from);
        let (names, nodes) = self.touched_since(from);
        for id in nodes {
            let node = self.node(id);
            let Some(first) = node.versions.iter().position(|it| is_undone(it.moment)) else {
                continue;
            };
            let undone = node.versions.split_off(first);
            (node.expected, node.mode) = (Expected::exactly(undone[0].stamp), undone[0].mode);
            self.discard(undone.into_iter().flat_map(|version| version.extents));
        }
        for name in &names {
            self.undo_name(name, ranks, from);
        }
        names.iter().for_each(|name| self.forget_if_unused(name));
        if ranks.is_none() {
            self.touched.split_off(&from);
        }
        self.irreversible.retain(|(moment, _)| !is_undone(*moment));
        self.system_v.retain(|it| !is_undone(it.moment));
        self.streams.retain(|&(rank, step), _| !is_undone(RecordTime { rank, step, order: 0 }));
        self.sweep_copy_files(is_undone);
        self.is_going_back = false;
    }

    fn undo_name(&mut self, name: &Name, ranks: Option<&[Rank]>, from: StepId) {
        let Some(entry) = self.names.get_mut(name) else { return };
        let is_undone = |rank, step| RecordTime { rank, step, order: 0 }.is_undone(ranks, from);
        let uses = Vec::from_iter(entry.uses.extract_if(.., |it| is_undone(it.rank, it.step)));
        entry.last_change.take_if(|last| last.is_undone(ranks, from));
        let first = entry.bindings.iter().position(|it| it.moment.is_undone(ranks, from));
        let undone = entry.bindings.split_off(first.unwrap_or(entry.bindings.len()));
        if let Some(wanted) = undone.first().map(|first| first.node) {
            self.point(name, wanted);
            let former = self.names.get_mut(name).and_then(|entry| entry.former.take());
            self.release(former, false);
            if let Some(node) = wanted.and_then(|id| self.nodes.get_mut(&id)) {
                // It may have come back as a copy, or as a new directory.
                if let Some(inode) = node.inode.take() {
                    self.aliases.remove(&inode);
                }
                self.garbage.extend(node.kept.take().map(Garbage::File));
            }
        }
        let looked_at = uses.iter().flat_map(|it| &it.looks).map(|look| look.node);
        for id in undone.iter().map(|binding| binding.node).chain(looked_at) {
            self.release(id, true);
        }
    }
}
