//! What describes a checkpoint. These types are the disk format, which every later release must
//! read: add to them only fields that have a default.

use serde::{Deserialize, Serialize};

use crate::ids::StepId;

/// The unit in which checkpoints are compared, stored and coded.
pub const BLOCK: usize = 4096;

/// The names of the parts that an image of a process adds to the regions.
pub const PROCESS_PARTS: [&str; 3] = ["(pages)", "(slots)", "(process)"];

/// Identifies a rank's checkpoint, so that a rebuilt one can be read and checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageDescriptor {
    pub hash: u64,
    pub parts: Vec<RegionDescriptor>,
}

impl ImageDescriptor {
    pub fn has_process(&self) -> bool {
        self.parts.iter().any(|part| part.name == PROCESS_PARTS[0])
    }

    pub fn state_bytes(&self) -> u64 {
        self.parts.iter().filter(|part| part.saved).map(|part| part.bytes).sum()
    }
}

/// A window or protected value in a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionDescriptor {
    pub name: String,
    pub bytes: u64,
    /// False for scratch, of which only the size is kept.
    pub saved: bool,
    /// The size that the set-up code gave it, if that was another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declared: Option<u64>,
}

pub fn blocks_of(part: &RegionDescriptor) -> usize {
    if part.saved { (part.bytes as usize).div_ceil(BLOCK) } else { 0 }
}

pub fn blocks_in(descriptor: &ImageDescriptor) -> usize {
    descriptor.parts.iter().map(blocks_of).sum()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub number: u64,
    pub problem: String,
    /// Compute ranks. Any further files are checksum ranks'.
    pub ranks: usize,
    /// The step that it precedes.
    pub step: u64,
    /// Whether only the finish is left.
    pub at_finish: bool,
    /// The most steps that the loop could have had.
    #[serde(default)]
    pub steps: Option<u64>,
    /// `None` in a checkpoint whose writer kept no record of them.
    #[serde(default)]
    pub inputs: Option<Vec<InputFile>>,
    /// `None` if the program looks after its own files, or the journal is of version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journal: Option<JournalState>,
    /// When it was taken, in seconds since the Unix epoch.
    pub time: u64,
    #[serde(rename = "findings")]
    pub summary: ResultSummary,
    pub files: Vec<RankFile>,
}

/// What can put the program's files back as they were at a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JournalState {
    /// Nothing, since they were not watched.
    Unwatched,
    Synced(JournalPosition),
}

/// A job's journal, and how much of its log was on disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalPosition {
    pub job: String,
    pub offset: u64,
    pub records: u64,
}

impl Manifest {
    pub fn journal_position(&self) -> Option<&JournalPosition> {
        match &self.journal {
            Some(JournalState::Synced(position)) => Some(position),
            _ => None,
        }
    }

    pub fn boundary(&self) -> StepId {
        if self.at_finish { StepId::FINISH } else { StepId::numbered(self.step) }
    }

    /// Where a loop of `steps` goes on, which may be longer than the one that wrote this.
    pub fn boundary_in(&self, steps: u64) -> Result<StepId, String> {
        let was_stopped = self.at_finish && self.steps != Some(self.step);
        match self.step {
            step if step > steps => {
                Err(format!("it is of step {step}, and the program has only {steps}"))
            }
            step if step == steps || was_stopped => Ok(StepId::FINISH),
            step => Ok(StepId::numbered(step)),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankFile {
    #[serde(rename = "label")]
    pub descriptor: ImageDescriptor,
    /// The blocks in this file, before its index.
    pub blocks: u64,
    pub index_hash: u64,
    /// The earlier checkpoints whose file for this rank has further blocks.
    pub uses: Vec<u64>,
}

/// A file that is part of the problem.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputFile {
    /// For messages only: the file may move.
    pub name: String,
    /// XXH3-128 of its contents, in hexadecimal.
    pub hash: String,
}

/// The sum of what steps have reported.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ResultSummary {
    pub digest: Option<u128>,
    pub verified: Option<bool>,
    /// Why the first check that failed did.
    pub failure: Option<String>,
    pub result: serde_json::Map<String, serde_json::Value>,
}
