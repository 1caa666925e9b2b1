//! What describes a checkpoint on disk. These types are the format: add to them only fields that
//! have a default.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::control::Label;
use crate::hash;
use crate::ids::StepId;

const MAGIC: &str = "ftcore checkpoint ";
pub(super) const FORMAT: u32 = 1;
const LARGEST: u64 = 1 << 30;
/// The most state that a rank can have: it keeps sums of sizes far from overflow.
const LARGEST_STATE: u64 = 1 << 48;
/// No job gets this far: it would take nine years at a step a microsecond.
const LAST_STEP: u64 = 1 << 48;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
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
    /// When it was taken, in seconds since the Unix epoch.
    pub time: u64,
    pub findings: Findings,
    pub files: Vec<RankFile>,
}

impl Manifest {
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

    pub(super) fn read(path: &Path, number: u64) -> Result<Self, Unreadable> {
        let manifest: Self = read(path)?;
        let is_sane = |file: &RankFile| {
            let bytes =
                file.label.parts.iter().try_fold(0, |sum: u64, part| sum.checked_add(part.bytes));
            bytes.is_some_and(|bytes| bytes <= LARGEST_STATE) && file.blocks <= LARGEST_STATE
        };
        let Self { ranks, step, files, .. } = &manifest;
        let last = manifest.steps.unwrap_or(u64::MAX).min(LAST_STEP);
        let why = if *step > last {
            format!("its step, {step}, is past the end")
        } else if manifest.number != number
            || !(1..=files.len()).contains(ranks)
            || !files.iter().all(is_sane)
        {
            "its manifest does not describe it".into()
        } else {
            return Ok(manifest);
        };
        Err(Unreadable::Damaged(why))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RankFile {
    pub label: Label,
    /// The blocks in this file, before its index.
    pub blocks: u64,
    pub index_hash: u64,
    /// The earlier checkpoints whose file for this rank has further blocks.
    pub uses: Vec<u64>,
}

/// A file that is part of the problem.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InputFile {
    /// For messages only: the file may move.
    pub name: String,
    /// XXH3-128 of its contents, in hexadecimal.
    pub hash: String,
}

/// The sum of what steps have reported.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub digest: Option<u128>,
    pub verified: Option<bool>,
    /// Why the first check that failed did.
    pub failure: Option<String>,
    pub result: serde_json::Map<String, serde_json::Value>,
}

pub(super) enum Unreadable {
    Damaged(String),
    Newer(u32),
}

/// Writes and syncs three lines: the format, the JSON, and the hash of both.
pub(super) fn write(path: &Path, contents: &impl Serialize) -> io::Result<()> {
    let text = format!("{MAGIC}{FORMAT}\n{}\n", serde_json::to_string(contents)?);
    let mut file = File::create(path)?;
    file.write_all(format!("{text}{:016x}\n", hash::crc(text.as_bytes())).as_bytes())?;
    file.sync_all()
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Unreadable> {
    let damaged =
        |why: &dyn std::fmt::Display| Unreadable::Damaged(format!("{}: {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST).read_to_end(&mut bytes))
        .map_err(|e| damaged(&e))?;
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let [first, json, sum] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let format = str::from_utf8(first)
        .ok()
        .and_then(|line| line.strip_prefix(MAGIC)?.trim_end().parse().ok());
    if let Some(newer) = format.filter(|&format| format > FORMAT) {
        return Err(Unreadable::Newer(newer));
    }
    let expected = format!("{:016x}\n", hash::crc(&bytes[..first.len() + json.len()]));
    if format != Some(FORMAT) || sum != expected.as_bytes() || lines.next().is_some() {
        return Err(damaged(&"it does not match its hash"));
    }
    serde_json::from_slice(json).map_err(|error| damaged(&error))
}
