//! What the readers of host and topology files share.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ftcore_proto::error::{Error, Result};

/// The longest file that is read, and the most names that it may stand for.
const LONGEST_FILE: u64 = 16 << 20;
pub(super) const MOST_NAMES: usize = 1 << 20;
/// A small text file, without the marks that some editors add.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::input(format!("cannot read it: {error}")))?;
    if bytes.len() as u64 > LONGEST_FILE {
        return Err(Error::input(format!("it is longer than {} MiB", LONGEST_FILE >> 20)));
    }
    if bytes.contains(&0) {
        return Err(Error::input("it is not UTF-8 text: save it as that"));
    }
    // Names are ASCII, so other encodings can differ only in comments.
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) fn at_line(number: usize, why: impl std::fmt::Display) -> Error {
    Error::input(format!("line {number}: {why}"))
}
