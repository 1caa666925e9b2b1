//! The log's bytes.
//!
//! Several processes append to one file, and a kill can cut a write short. So a frame stands between
//! two NULs and has none within (COBS). It holds the record's length, its CRC and the record.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use ftcore_proto::hash;

use crate::record::JournalRecord;

const HEAD: usize = 8;
const PIECE: usize = 1 << 20;

pub fn open(path: &Path, creates: bool) -> io::Result<File> {
    File::options().read(true).append(true).create(creates).mode(0o600).open(path)
}

pub fn frame(record: &JournalRecord) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(record, vec![0; HEAD]).map_err(io::Error::other)?;
    let (head, body) = bytes.split_at_mut(HEAD);
    head[..4].copy_from_slice(&u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes());
    head[4..].copy_from_slice(&(hash::crc(body) as u32).to_le_bytes());
    let mut frame = vec![0; cobs::max_encoding_length(bytes.len()) + 2];
    let len = cobs::encode(&bytes, &mut frame[1..]);
    frame.truncate(len + 2);
    Ok(frame)
}

/// In one call, so that no other process's frame gets into it.
pub fn append(mut log: &File, frame: &[u8]) -> io::Result<()> {
    match log.write(frame)? == frame.len() {
        true => Ok(()),
        false => Err(io::ErrorKind::StorageFull.into()),
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a record does not match its hash")
}

/// `None` for a frame that was cut short: its call was never allowed to go on.
fn parse(frame: &[u8]) -> io::Result<Option<JournalRecord>> {
    let mut bytes = vec![0; frame.len()];
    let len = match cobs::decode(frame, &mut bytes) {
        Ok(len) if len >= HEAD => len,
        _ => return Ok(None),
    };
    let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|index| bytes[at + index]));
    let body = &bytes[HEAD..len];
    if body.len() < word(0) as usize && !body.is_empty() {
        return Ok(None);
    } else if hash::crc(body) as u32 != word(4) {
        return if body.is_empty() { Ok(None) } else { Err(damaged()) };
    }
    postcard::from_bytes(body).map(Some).map_err(|_| damaged())
}

/// Passes on every whole record from `offset` to `end`, and moves `offset` past them.
pub(crate) fn read(
    log: &File,
    offset: &mut u64,
    end: u64,
    mut take: impl FnMut(JournalRecord),
) -> io::Result<()> {
    let mut bytes = Vec::new();
    while *offset + (bytes.len() as u64) < end {
        let (old, at) = (bytes.len(), *offset + bytes.len() as u64);
        bytes.resize(old + PIECE.min((end - at) as usize), 0);
        log.read_exact_at(&mut bytes[old..], at)?;
        let whole = bytes.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1);
        for frame in bytes[..whole].split(|&byte| byte == 0).filter(|frame| !frame.is_empty()) {
            parse(frame)?.into_iter().for_each(&mut take);
        }
        bytes.drain(..whole);
        *offset += whole as u64;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use ftcore_proto::ids::StepId;

    use super::*;

    #[test]
    fn a_frame_that_is_cut_anywhere_hides_no_other() {
        let record =
            |step| frame(&JournalRecord::Settled(vec![StepId(0), StepId(step), StepId(0)]));
        let torn = record(2).unwrap();
        for cut in 0..torn.len() - 1 {
            let log = tempfile::tempfile().unwrap();
            for bytes in [&record(1).unwrap()[..], &torn[..cut], &record(3).unwrap()] {
                append(&log, bytes).unwrap();
            }
            let mut steps = Vec::new();
            let take = |record| match record {
                JournalRecord::Settled(all) => steps.push(all[1].0),
                other => panic!("{other:?}"),
            };
            read(&log, &mut 0, log.metadata().unwrap().len(), take).unwrap();
            assert_eq!(steps, [1, 3], "cut at {cut}");
        }
    }
}
