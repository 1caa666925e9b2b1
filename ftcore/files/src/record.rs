//! What agents and the supervisor append to the log. These types are the journal's format 2.

use std::collections::BTreeSet;
use std::ops::Range;

use ftcore_proto::ids::{Rank, StepId};
use serde::{Deserialize, Serialize};

use crate::contents::Extent;
use crate::places::Name;
use crate::status::{FileKind, FileStatus};
pub use crate::system_v::SystemV;

/// The step of all that a command does before its program joins the job.
pub const START: StepId = StepId(0);
/// The step that follows the first mark.
pub const FIRST_MARK: StepId = StepId(StepId::SETUP.0 + 1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JournalRecord {
    Events(Batch),
    /// No run will go back to another boundary than these, the last of which is the newest.
    Settled(Vec<StepId>),
    /// The files have passed their checks, and are about to be put back.
    GoingBack,
    SetAside(SetAside),
    /// They are as these ranks, or (`None`) all, had them at this boundary.
    WentBack(Option<Vec<Rank>>, StepId),
    /// The supervisor has ended in order, and the log has all that the job has done.
    Closed,
}

/// Where going back has put what it took out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SetAside {
    pub directories: BTreeSet<Name>,
    /// The files from which it may have taken somebody else's bytes.
    pub doubtful: Vec<Name>,
}

/// What one agent has seen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub rank: Rank,
    pub step: StepId,
    /// Whether the agent is on another host, and so records further appends after they have happened.
    pub is_late: bool,
    pub events: Vec<FileEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Look {
    /// At the name, the length or the date.
    Stat,
    /// The file is opened, and may be read from then on.
    Read,
    List,
}

/// What a call may do to a file's contents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WriteExtent {
    /// Adds so many bytes, wherever the end is by then.
    Append(u64),
    Range(Range<u64>),
    Truncate(u64),
    /// Changes only its mode or its date.
    Attributes,
}

impl WriteExtent {
    /// The part of a file of this length that the call may change.
    pub fn range(&self, len: u64) -> Range<u64> {
        match self {
            Self::Append(count) => len..len.saturating_add(*count),
            Self::Range(range) => range.clone(),
            Self::Truncate(end) => len.min(*end)..len,
            Self::Attributes => 0..0,
        }
    }
}

/// Each but a seal and a tail precedes the call that it is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FileEvent {
    /// `hash` is that of a short file which the set-up reads.
    Look {
        name: Name,
        how: Look,
        found: Option<FileStatus>,
        hash: Option<u64>,
    },
    Create {
        name: Name,
        kind: FileKind,
    },
    /// `kept` is a further link to the file.
    Remove {
        name: Name,
        found: FileStatus,
        kept: Option<Name>,
    },
    /// The file gets the free name `to`, and with `is_move` loses the other.
    Link {
        from: Name,
        to: Name,
        found: FileStatus,
        is_move: bool,
    },
    /// `saved` has the bytes that the call destroys, but for those saved earlier in the step.
    Write {
        name: Name,
        found: FileStatus,
        reach: WriteExtent,
        saved: Vec<Extent>,
    },
    /// The agent's calls on this file have returned. With `is_final`, it has recorded them all.
    Seal {
        name: Name,
        found: FileStatus,
        is_final: bool,
    },
    /// At a checkpoint: the end of a file that the program has open, or has been adding to.
    Tail {
        name: Name,
        found: FileStatus,
        hash: u64,
        is_open: bool,
    },
    /// This rank's step cannot be undone. The text names the file or the call, and says why.
    Irreversible(String),
    /// The program uses System V shared memory, or another object with this key. 0 is no key.
    SystemV {
        object: SystemV,
        key: i32,
        is_new: bool,
    },
    /// The agent has made this directory for old contents.
    KeepDirectory(Name),
    /// The places in its open files, of a program whose checkpoint has no room for them.
    Streams(Vec<u8>),
}
