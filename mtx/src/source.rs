//! A file as ASCII-compatible bytes, whatever its compression and byte-order mark.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

pub(crate) type Bytes = Box<dyn BufRead + Send>;

/// Deflate spends at least two bits on a run of 258 bytes.
const BEST_GZIP_RATIO: u64 = 1032;

/// Returns the text and, for a regular file, an upper bound on its length.
pub(crate) fn open(path: &Path) -> io::Result<(Bytes, Option<u64>)> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let mut longest = metadata.is_file().then_some(metadata.len());
    let (mut start, mut bytes) = peek(buffered(file))?;
    if start.starts_with(b"\x1f\x8b") {
        longest = longest.map(|n| n.saturating_mul(BEST_GZIP_RATIO));
        (start, bytes) = peek(buffered(MultiGzDecoder::new(bytes)))?;
    }
    match start[..] {
        [0xef, 0xbb, 0xbf] => bytes.read_exact(&mut [0; 3])?,
        [first @ 0xff, 0xfe, ..] | [first @ 0xfe, 0xff, ..] => {
            bytes.read_exact(&mut [0; 2])?;
            bytes = buffered(Utf16 { bytes, big_endian: first == 0xfe });
        }
        _ => {}
    }
    Ok((bytes, longest))
}

fn buffered(source: impl Read + Send + 'static) -> Bytes {
    Box::new(BufReader::with_capacity(1 << 16, source))
}

/// The first three bytes, and the stream with them put back.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    bytes.by_ref().take(3).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

/// UTF-16, as Windows shells write it. Only comments can hold anything but ASCII, so the rest becomes `?`.
struct Utf16 {
    bytes: Bytes,
    big_endian: bool,
}

impl Read for Utf16 {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        for (done, byte) in out.iter_mut().enumerate() {
            if self.bytes.fill_buf()?.is_empty() {
                return Ok(done);
            }
            let mut unit = [0; 2];
            self.bytes.read_exact(&mut unit)?;
            let unit =
                if self.big_endian { u16::from_be_bytes(unit) } else { u16::from_le_bytes(unit) };
            *byte = if unit < 0x80 { unit as u8 } else { b'?' };
        }
        Ok(out.len())
    }
}
