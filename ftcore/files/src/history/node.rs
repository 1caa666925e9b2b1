//! One file's past, and whether all that is in it is the job's doing.

use ftcore_proto::ids::Rank;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::RecordTime;
use crate::contents::{Contents, Extent};
use crate::places::Name;
use crate::record::WriteExtent;
use crate::status::{FileKind, FileStatus, Stamp, Volume};

/// The stamps that the job's own calls can explain.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Expected {
    /// The newest that an agent has found.
    pub stamp: Stamp,
    /// The length that the recorded writes can reach.
    longest: u64,
    /// The ranks whose calls may have yet to return.
    unsealed: Vec<Rank>,
    /// Whether several ranks have written at once, so that no agent knows the final stamp.
    is_shared: bool,
    /// The ranks that may have made appends which the log does not have.
    unrecorded: Vec<Rank>,
}

impl Expected {
    pub fn exactly(stamp: Stamp) -> Self {
        Self { stamp, longest: stamp.len, ..Self::default() }
    }

    pub fn allows(&self, found: Stamp) -> bool {
        !self.unrecorded.is_empty() || self.explains(found)
    }

    /// Whether the records that there are explain it.
    fn explains(&self, found: Stamp) -> bool {
        let is_short = found.len <= self.longest;
        if self.stamp.matches(found) {
            true
        } else if !self.unsealed.is_empty() || found.modified.and(self.stamp.modified).is_none() {
            is_short
        } else {
            self.is_shared && is_short && found.modified <= self.stamp.modified
        }
    }

    /// Whether a file that it allows may all the same have somebody else's bytes.
    pub fn is_doubtful(&self, found: Stamp) -> bool {
        let is_sealed = self.unrecorded.is_empty() && self.unsealed.is_empty();
        !is_sealed && !self.stamp.matches(found)
    }

    pub fn leave_open(&mut self, rank: Rank) {
        if !self.unrecorded.contains(&rank) {
            self.unrecorded.push(rank);
        }
    }

    fn extend(&mut self, rank: Rank, reach: &WriteExtent, is_late: bool) {
        if is_late {
            self.leave_open(rank);
        }
        self.longest = match reach {
            WriteExtent::Append(len) => self.longest.saturating_add(*len),
            WriteExtent::Truncate(len) if self.unsealed.is_empty() => *len,
            WriteExtent::Truncate(end) | WriteExtent::Range(std::ops::Range { end, .. }) => {
                self.longest.max(*end)
            }
            WriteExtent::Attributes => self.longest,
        };
        if !self.unsealed.contains(&rank) {
            self.unsealed.push(rank);
        }
    }
}

/// The end of a log at a checkpoint.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tail {
    pub stamp: Stamp,
    pub hash: u64,
    pub is_open: bool,
}

/// What a file was before its first change in a step.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Version {
    pub moment: RecordTime,
    /// Whether the change was to make the file.
    pub is_birth: bool,
    pub stamp: Stamp,
    pub mode: u32,
    pub extents: Vec<Extent>,
    covered: RangeSet<u64>,
    /// Whether the step has done more than add to the file.
    pub is_rewritten: bool,
    /// Whether somebody else has changed the file since.
    pub is_disturbed: bool,
    /// As the step left it.
    pub tail: Option<Tail>,
}

impl Version {
    fn new(moment: RecordTime, stamp: Stamp, mode: u32) -> Self {
        let (extents, covered, tail) = Default::default();
        let (is_birth, is_rewritten, is_disturbed) = Default::default();
        Self { moment, is_birth, stamp, mode, extents, covered, is_rewritten, is_disturbed, tail }
    }

    /// Returns the extents that say nothing new.
    pub fn add(&mut self, extents: Vec<Extent>) -> Vec<Extent> {
        let mut useless = Vec::new();
        for extent in extents {
            let range = extent.range.start..extent.range.end.min(self.stamp.len);
            if range.is_empty() || self.covered.gaps(&range).next().is_none() {
                useless.push(extent);
            } else {
                self.covered.insert(range);
                self.extents.push(extent);
            }
        }
        useless
    }

    /// The boundary between the two is given up. Returns the extents that nothing needs.
    pub fn absorb(&mut self, later: Self) -> Vec<Extent> {
        self.is_rewritten |= later.is_rewritten;
        self.is_disturbed |= later.is_disturbed;
        self.tail = later.tail;
        self.add(later.extents)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Node {
    pub kind: FileKind,
    /// The last that it was given, or has had.
    pub name: Name,
    /// Its further hard links that the journal knows.
    pub other_names: Vec<Name>,
    /// `None` until an agent has found it.
    pub inode: Option<u64>,
    pub volume: Volume,
    pub mode: u32,
    /// A link that keeps it, since the program has removed a name of it.
    pub kept: Option<Name>,
    pub expected: Expected,
    /// Oldest first.
    pub versions: Vec<Version>,
    /// The last rank to change it, and whether that one's records are late.
    pub writer: Option<(Rank, bool)>,
    pub(super) references: u32,
    /// How many of those are of its past.
    pub(super) needed: u32,
}

impl Node {
    fn new(name: Name, kind: FileKind) -> Self {
        let (other_names, inode, mode, kept, expected, versions, writer, references, needed) =
            Default::default();
        let volume = name.volume();
        Self {
            kind,
            name,
            other_names,
            inode,
            volume,
            mode,
            kept,
            expected,
            versions,
            writer,
            references,
            needed,
        }
    }

    /// One that the job has not made.
    pub fn found(name: Name, found: &FileStatus) -> Self {
        let mut node = Self::new(name, found.kind.clone());
        node.identify(found);
        Self { expected: Expected::exactly(found.stamp), ..node }
    }

    pub fn created(name: Name, kind: FileKind, moment: RecordTime, is_late: bool) -> Self {
        let mut node = Self::new(name, kind);
        node.versions =
            vec![Version { is_birth: true, ..Version::new(moment, Stamp::default(), 0) }];
        node.writer = Some((moment.rank, is_late));
        node.expected.extend(moment.rank, &WriteExtent::Attributes, is_late);
        node
    }

    /// Another rank has set out to make it too, and so takes it for its own.
    pub fn share(&mut self, rank: Rank, is_late: bool) {
        self.expected.is_shared = true;
        self.expected.extend(rank, &WriteExtent::Attributes, is_late);
    }

    pub fn may_be(&self, found: &FileStatus) -> bool {
        self.kind == found.kind && self.inode.is_none_or(|inode| inode == found.inode)
    }

    pub fn identify(&mut self, found: &FileStatus) {
        (self.inode, self.volume, self.mode) = (Some(found.inode), found.volume, found.mode);
    }

    /// A rank has found the file so, just before it changes the file or its name.
    pub fn observe(&mut self, found: Stamp, moment: RecordTime, is_late: bool) {
        let is_new_step = self.versions.last().is_none_or(|last| last.moment.step < moment.step);
        let other = self.writer.filter(|&(rank, _)| rank != moment.rank && !is_new_step);
        let expected = &mut self.expected;
        expected.is_shared |= other.is_some();
        // One of several late agents may find what another has yet to record.
        let is_late_pair = expected.is_shared && (is_late || other.is_some_and(|(_, late)| late));
        // Or it may have looked before another rank's change, whose record has overtaken its own.
        let is_stale = other.is_some()
            && found.modified.is_some()
            && found.modified <= expected.stamp.modified;
        let is_out_of_order = is_late_pair || is_stale;
        // An agent's own records are in order, so none of them is missing here.
        let is_open = expected
            .unrecorded
            .iter()
            .any(|&rank| rank != moment.rank || self.inode.is_none() && !is_late);
        let is_foreign = self.kind == FileKind::File
            && !is_out_of_order
            && !is_open
            && !expected.explains(found);
        if is_foreign || is_new_step && expected.unsealed.is_empty() {
            *expected = Expected::exactly(found);
        } else if !expected.is_shared {
            expected.stamp = found;
        }
        if let Some(last) = self.versions.last_mut() {
            last.is_disturbed |= is_foreign;
        }
    }

    /// Returns the version that the change belongs to, and whether that is new.
    pub fn write(
        &mut self,
        found: &FileStatus,
        reach: &WriteExtent,
        moment: RecordTime,
        is_late: bool,
    ) -> (&mut Version, bool) {
        self.expected.extend(moment.rank, reach, is_late);
        self.writer = Some((moment.rank, is_late));
        let is_new = self.versions.last().is_none_or(|last| last.moment.step < moment.step);
        if is_new {
            self.versions.reserve_exact(1);
            self.versions.push(Version::new(moment, found.stamp, found.mode));
        }
        let version = self.versions.last_mut().expect("one has just been added if there was none");
        version.is_rewritten |= match reach {
            WriteExtent::Range(std::ops::Range { start, .. }) | WriteExtent::Truncate(start) => {
                *start < found.stamp.len
            }
            WriteExtent::Append(_) | WriteExtent::Attributes => false,
        };
        (version, is_new)
    }

    pub fn is_unsealed_by(&self, rank: Rank) -> bool {
        self.expected.unsealed.contains(&rank)
    }

    pub fn seal(&mut self, found: &FileStatus, rank: Rank, is_final: bool) {
        let was_unsealed = self.is_unsealed_by(rank);
        let expected = &mut self.expected;
        expected.unrecorded.retain(|&other| other != rank || !is_final);
        if !was_unsealed {
            return;
        }
        let is_unexplained =
            found.stamp.len > expected.longest && !expected.stamp.matches(found.stamp);
        expected.unsealed.retain(|&other| other != rank);
        expected.unsealed.shrink_to_fit();
        if !expected.is_shared {
            (expected.stamp, expected.longest) = (found.stamp, found.stamp.len);
            if let Some(last) = self.versions.last_mut().filter(|_| found.is_file()) {
                last.is_disturbed |= is_unexplained;
            }
        } else if found.stamp.modified >= expected.stamp.modified {
            // Its length may have an outsider's bytes, so only `longest` is relied on.
            expected.stamp = Stamp { len: found.stamp.len.min(expected.longest), ..found.stamp };
        }
        self.identify(found);
    }

    /// The file as it was before these versions, which are its last.
    pub fn contents_before(&self, versions: &[Version]) -> Contents {
        let first = versions.first().map(|first| (first.stamp, first.mode));
        let (stamp, mode) = first.unwrap_or((self.expected.stamp, self.mode));
        let extents = versions.iter().flat_map(|version| &version.extents).cloned().collect();
        Contents { stamp, mode, extents }
    }
}
