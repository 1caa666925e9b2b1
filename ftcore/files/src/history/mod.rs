//! What the records add up to: for each name and file that the job has used, what it was at each
//! boundary that a run may go back to. It does no I/O.

mod events;
mod node;
mod pruning;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ahash::HashMap;
use ftcore_proto::ids::{Rank, StepId};
use serde::{Deserialize, Serialize};

pub(crate) use self::node::{Expected, Node, Tail};
use crate::places::Name;
use crate::record::{JournalRecord, Look, SetAside, SystemV};
use crate::status::{FileStatus, Volume};

/// A file, a directory or a link, whatever names it has.
pub(crate) type NodeId = u64;

/// When something was recorded.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RecordTime {
    pub rank: Rank,
    pub step: StepId,
    /// Counts the events of the log, from 1.
    pub order: u64,
}

impl RecordTime {
    /// Whether it is undone when these ranks, or (`None`) all, go back to this boundary.
    pub fn is_undone(self, ranks: Option<&[Rank]>, from: StepId) -> bool {
        self.step >= from && ranks.is_none_or(|ranks| ranks.contains(&self.rank))
    }
}

/// What a name stood for before its first change in a step.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct EarlierName {
    pub moment: RecordTime,
    pub node: Option<NodeId>,
    /// Whether somebody else has put a file there since, which the job has then used.
    pub is_disturbed: bool,
}

/// What one rank has done with a name in one step. Each time is an event's order, or 0 for never.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Use {
    pub step: StepId,
    pub rank: Rank,
    pub last_change: u64,
    /// Of a name within it.
    pub last_change_within: u64,
    pub looks: Vec<Seen>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub order: u64,
    pub how: Look,
    pub found: Option<FileStatus>,
    pub hash: Option<u64>,
    /// In the set-up, the node that was found, if the job had changed it or its name.
    pub node: Option<NodeId>,
    /// Whether this rank, and no other, has changed the name in this step.
    pub is_own: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct NameEntry {
    pub now: Option<NodeId>,
    /// What it stood for before its last change, which may never have happened.
    pub former: Option<NodeId>,
    /// Oldest first.
    pub bindings: Vec<EarlierName>,
    /// In the order of step and rank.
    pub uses: Vec<Use>,
    pub last_change: Option<RecordTime>,
}

/// What nothing needs any more.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Garbage {
    File(Name),
    Bytes(Name, Range<u64>),
}

/// A file of saved bytes, which one agent adds to for one step.
#[derive(Debug, Serialize, Deserialize)]
struct CopyFileRecord {
    moment: RecordTime,
    extents: u64,
}

/// What has a record with one step's number.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Touched {
    names: Vec<Name>,
    nodes: Vec<NodeId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SystemVUse {
    pub moment: RecordTime,
    pub object: SystemV,
    pub key: i32,
    pub is_new: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub names: BTreeMap<Name, NameEntry>,
    pub nodes: HashMap<NodeId, Node>,
    pub irreversible: Vec<(RecordTime, String)>,
    pub system_v: Vec<SystemVUse>,
    pub keep_directories: BTreeSet<Name>,
    pub set_aside: SetAside,
    /// Each rank's latest at each boundary, by the step that ended there.
    pub streams: BTreeMap<(Rank, StepId), Vec<u8>>,
    /// Whether a supervisor has ended while it was putting files back.
    pub is_going_back: bool,
    pub is_closed: bool,
    /// The nodes that may be found under a name that the journal does not have for them.
    aliases: HashMap<u64, NodeId>,
    copy_files: BTreeMap<Name, CopyFileRecord>,
    touched: BTreeMap<StepId, Touched>,
    order: u64,
    next_node: NodeId,
    #[serde(skip)]
    pub garbage: Vec<Garbage>,
}

impl History {
    pub fn apply(&mut self, record: JournalRecord) {
        self.is_closed = false;
        match record {
            JournalRecord::Events(batch) => {
                for event in batch.events {
                    self.order += 1;
                    let moment =
                        RecordTime { rank: batch.rank, step: batch.step, order: self.order };
                    self.apply_event(event, moment, batch.is_late);
                }
            }
            JournalRecord::Settled(boundaries) => self.settle(&boundaries),
            JournalRecord::GoingBack => self.is_going_back = true,
            JournalRecord::SetAside(SetAside { directories, doubtful }) => {
                self.set_aside.directories.extend(directories);
                self.set_aside.doubtful.extend(doubtful);
            }
            JournalRecord::WentBack(ranks, from) => self.go_back(ranks.as_deref(), from),
            JournalRecord::Closed => self.is_closed = true,
        }
    }

    /// Whether the job has changed any file.
    pub fn has_changes(&self) -> bool {
        !self.nodes.is_empty() || !self.irreversible.is_empty() || !self.system_v.is_empty()
    }

    /// Whether the job has changed the name, or the file that it stands for.
    pub fn has_changed(&self, entry: &NameEntry) -> bool {
        let has_versions = |id| !self.nodes[&id].versions.is_empty();
        !entry.bindings.is_empty() || entry.now.is_some_and(has_versions)
    }

    /// The names that are directly within a directory.
    pub fn children<'h>(
        &'h self,
        directory: &'h Name,
    ) -> impl Iterator<Item = (&'h Name, &'h NameEntry)> {
        let prefix = directory.prefix();
        let within = self.names.range(prefix.clone()..);
        within
            .take_while(move |(name, _)| name.starts_with(&prefix))
            .filter(move |(name, _)| name.parent().as_ref() == Some(directory))
    }

    /// Another job goes on from here, perhaps in a copy of the directory or on other hosts. After a
    /// crash of the supervisor's host, the log may lack the last appends.
    pub fn resume(&mut self, has_crashed: bool) {
        self.aliases.clear();
        let last_step = self.touched.keys().next_back().copied();
        for node in self.nodes.values_mut() {
            (node.inode, node.volume) = (None, node.name.volume());
            let is_recent = node.versions.last().map(|version| version.moment.step) == last_step;
            if let Some((rank, _)) = node.writer.filter(|_| has_crashed && is_recent) {
                node.expected.leave_open(rank);
            }
        }
    }

    /// The volume that has a node, if not every host sees it.
    pub fn local_volume(&self, id: NodeId) -> Option<Volume> {
        Some(self.nodes[&id].volume).filter(|&volume| volume != Volume::SHARED)
    }

    /// Counts a reference to a node. `needs_contents` if a run may want the node back through it.
    fn hold(&mut self, id: Option<NodeId>, needs_contents: bool) {
        if let Some(node) = id.and_then(|id| self.nodes.get_mut(&id)) {
            node.references += 1;
            node.needed += u32::from(needs_contents);
        }
    }

    fn release(&mut self, id: Option<NodeId>, needs_contents: bool) {
        let Some((id, node)) = id.and_then(|id| Some((id, self.nodes.get_mut(&id)?))) else {
            return;
        };
        node.references -= 1;
        node.needed -= u32::from(needs_contents);
        if node.needed == 0 {
            self.garbage.extend(node.kept.take().map(Garbage::File));
        }
        if node.references == 0
            && let Some(node) = self.nodes.remove(&id)
        {
            if let Some(inode) = node.inode.filter(|inode| self.aliases.get(inode) == Some(&id)) {
                self.aliases.remove(&inode);
            }
            self.discard(node.versions.into_iter().flat_map(|version| version.extents));
        }
    }

    fn discard(&mut self, extents: impl IntoIterator<Item = crate::contents::Extent>) {
        for extent in extents {
            let Some(copy) = extent.copy else { continue };
            if let Some(file) = self.copy_files.get_mut(&copy.file) {
                file.extents -= 1;
            }
            let end = copy.offset + (extent.range.end - extent.range.start);
            self.garbage.push(Garbage::Bytes(copy.file, copy.offset..end));
        }
    }
}
