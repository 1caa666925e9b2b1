//! A file's text, whatever its compression, archive and byte-order mark.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;

use crate::error::damaged;
use crate::{archive, foreign};

pub(crate) type Bytes = Box<dyn BufRead + Send>;

/// Deflate spends at least two bits on a run of 258 bytes.
const BEST_GZIP_RATIO: u64 = 1032;

/// Enough of a file to tell its format: a tar header, or three punched cards.
const START: u64 = 512;

/// An uncompressed stream.
struct Stream {
    /// A copy of its first bytes.
    start: Vec<u8>,
    bytes: Bytes,
    /// An upper bound on its length, unless it comes from a pipe.
    longest: Option<u64>,
}

/// Returns the text and, for a regular file, an upper bound on its length. Of an archive, that is
/// the member that [`archive::find`] picks for `suffix`.
pub(crate) fn open(path: &Path, suffix: &str) -> io::Result<(Bytes, Option<u64>)> {
    let mut stream = open_file(path)?;
    if archive::is_tar(&stream.start) {
        if stream.longest.is_none() {
            return Err(io::Error::other("an archive must be a regular file"));
        }
        let member = archive::find(stream.bytes, suffix)?;
        let longest = Some(member.size);
        stream = uncompress(buffered(member.open(open_file(path)?.bytes)?), longest)?;
    }
    match foreign::format_of(&stream.start) {
        Some(complaint) => Err(io::Error::other(complaint)),
        None => Ok((buffered(DecodeReaderBytes::new(stream.bytes)), stream.longest)),
    }
}

fn open_file(path: &Path) -> io::Result<Stream> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    uncompress(buffered(file), metadata.is_file().then_some(metadata.len()))
}

fn uncompress(bytes: Bytes, longest: Option<u64>) -> io::Result<Stream> {
    let stream = peek(bytes, longest)?;
    if !stream.start.starts_with(b"\x1f\x8b") {
        return Ok(stream);
    }
    let longest = longest.map(|len| len.saturating_mul(BEST_GZIP_RATIO));
    peek(buffered(MultiGzDecoder::new(stream.bytes)), longest)
}

fn peek(mut bytes: Bytes, longest: Option<u64>) -> io::Result<Stream> {
    let mut start = Vec::new();
    bytes.by_ref().take(START).read_to_end(&mut start).map_err(damaged)?;
    Ok(Stream { start: start.clone(), bytes: Box::new(Cursor::new(start).chain(bytes)), longest })
}

fn buffered(source: impl Read + Send + 'static) -> Bytes {
    Box::new(BufReader::with_capacity(1 << 16, source))
}
