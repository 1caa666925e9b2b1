//! Reads and writes the small files of a checkpoint directory, each sealed by its CRC.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use ftcore_proto::error::Error;
use ftcore_proto::format::{Manifest, RankFile};
use ftcore_proto::hash;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::layout::create_private;

const MAGIC: &str = "ftcore checkpoint ";
pub(super) const FORMAT: u32 = 1;
const LARGEST: u64 = 1 << 30;
/// The most state that a rank can have: it keeps sums of sizes far from overflow.
const LARGEST_STATE: u64 = 1 << 48;
/// No job gets this far: it would take nine years at a step a microsecond.
const LAST_STEP: u64 = 1 << 48;

pub(super) fn read_manifest(path: &Path, number: u64) -> Result<Manifest, Unreadable> {
    let manifest: Manifest = read(path)?;
    let is_sane = |file: &RankFile| {
        let bytes =
            file.descriptor.parts.iter().try_fold(0, |sum: u64, part| sum.checked_add(part.bytes));
        bytes.is_some_and(|bytes| bytes <= LARGEST_STATE) && file.blocks <= LARGEST_STATE
    };
    let Manifest { ranks, step, files, .. } = &manifest;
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

pub(super) enum Unreadable {
    Damaged(String),
    Newer(u32),
}

/// Writes and syncs three lines: the format, the JSON, and the hash of both.
pub(super) fn write(path: &Path, contents: &impl Serialize) -> io::Result<()> {
    let text = format!("{MAGIC}{FORMAT}\n{}\n", serde_json::to_string(contents)?);
    let mut file = create_private(path)?;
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

pub(super) fn too_new(directory: &Path, format: u32) -> Error {
    Error::input(format!(
        "{} has a checkpoint of format {format}, but this release reads formats up to {FORMAT}: use a newer one",
        directory.display()
    ))
}
