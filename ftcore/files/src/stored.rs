//! The journal's two files: a snapshot of the history, and the log, which goes on from there.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use ftcore_os::disk::{self, create_private};
use ftcore_proto::format::JournalPosition;
use ftcore_proto::hash;
use serde::{Deserialize, Serialize};

use crate::history::History;
use crate::{log, version1};

pub(crate) const SNAPSHOT: &str = "journal";
pub(crate) const LOG: &str = "journal.log";
const MAGIC: &[u8] = b"ftcore journal ";
const FIRST_LINE: &[u8] = b"ftcore journal 2\n";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub job: String,
    pub problem: String,
    /// Of the supervisor's kernel.
    pub boot: u64,
    /// Whether the log was deleted under the job, so that agents appended to no file.
    pub is_detached: bool,
    /// How far the log has been read, in bytes and in records.
    pub offset: u64,
    pub records: u64,
    pub history: History,
}

pub(crate) enum Stored {
    Missing,
    Version1(Vec<u8>),
    /// With all of the log applied.
    Current(Box<Snapshot>),
}

impl Snapshot {
    /// Returns its length.
    pub fn write(&self, directory: &Path) -> io::Result<u64> {
        let bytes = postcard::to_allocvec(self).map_err(io::Error::other)?;
        let new = directory.join(SNAPSHOT).with_extension("new");
        let mut file = create_private(&new)?;
        for part in [FIRST_LINE, &hash::crc(&bytes).to_le_bytes(), &bytes] {
            file.write_all(part)?;
        }
        file.sync_all()?;
        fs::rename(new, directory.join(SNAPSHOT))?;
        disk::sync(directory).map(|()| bytes.len() as u64)
    }

    fn catch_up(&mut self, log: &File, end: u64) -> io::Result<()> {
        log::read(log, &mut self.offset, end, |record| {
            self.records += 1;
            self.history.apply(record);
        })
    }
}

/// Reads a journal whole, and changes nothing. It must reach the `position` that a checkpoint has of it.
pub(crate) fn read(directory: &Path, position: Option<&JournalPosition>) -> Result<Stored, String> {
    let damaged = |file: &str, why: &dyn std::fmt::Display| {
        format!("the journal of the program's files, {}, {why}", directory.join(file).display())
    };
    let bytes = match fs::read(directory.join(SNAPSHOT)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return Err(damaged(SNAPSHOT, &format_args!("cannot be read: {error}")));
        }
        Err(_) if position.is_some() => return Err(damaged(SNAPSHOT, &"is missing")),
        Err(_) => return Ok(Stored::Missing),
        Ok(bytes) => bytes,
    };
    let Some((crc, body)) = bytes.strip_prefix(FIRST_LINE).and_then(<[u8]>::split_first_chunk)
    else {
        return match version1::check(&bytes) {
            Ok(()) if position.is_none() => Ok(Stored::Version1(bytes)),
            _ if bytes.starts_with(MAGIC) && bytes.len() > FIRST_LINE.len() + 8 => {
                Err(damaged(SNAPSHOT, &"is of a newer release"))
            }
            _ => Err(damaged(SNAPSHOT, &"is damaged")),
        };
    };
    let snapshot =
        (hash::crc(body) == u64::from_le_bytes(*crc)).then(|| postcard::from_bytes(body).ok());
    let mut snapshot: Snapshot =
        snapshot.flatten().ok_or_else(|| damaged(SNAPSHOT, &"does not match its hash"))?;
    if position.is_some_and(|position| position.job != snapshot.job) {
        return Err(damaged(SNAPSHOT, &"is another job's"));
    } else if snapshot.is_detached && !snapshot.history.is_closed {
        return Err(damaged(LOG, &"was deleted while the job ran"));
    }
    let mut read_log = || {
        let log = File::open(directory.join(LOG))?;
        let len = log.metadata()?.len();
        if let Some(position) = position.filter(|position| position.records > snapshot.records) {
            snapshot.catch_up(&log, position.offset.min(len))?;
            if snapshot.records != position.records {
                return Err(io::Error::other("it lacks records that it had at the checkpoint"));
            }
        }
        snapshot.catch_up(&log, len)
    };
    read_log().map_err(|error| damaged(LOG, &format_args!("is damaged: {error}")))?;
    Ok(Stored::Current(snapshot.into()))
}
