//! Numbered lines in bounded memory.

use std::io::{BufRead, ErrorKind};

use crate::source::Bytes;

/// The format allows 1,024 characters a line. Comments and indentation may be of any length.
const LONGEST: usize = 4096;

pub(crate) struct Lines {
    bytes: Bytes,
    /// The start of the current line, without its indentation.
    text: Vec<u8>,
    number: u64,
    after_carriage_return: bool,
}

impl Lines {
    pub fn new(bytes: Bytes) -> Self {
        Self { bytes, text: Vec::new(), number: 0, after_carriage_return: false }
    }

    /// The current line's number; at the end, the last line's.
    pub fn number(&self) -> u64 {
        self.number.max(1)
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The current line without its comment.
    pub fn data(&self) -> &[u8] {
        let end = self.text.iter().position(|&byte| byte == b'%');
        &self.text[..end.unwrap_or(self.text.len())]
    }

    /// Moves to the next line that is neither blank nor a comment. False at the end.
    pub fn advance_to_data(&mut self) -> Result<bool, String> {
        while self.advance()? {
            if self.text.first().is_some_and(|&byte| byte != b'%') {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moves to the next line, which ends in LF, CRLF, CR or the end of the file. False at the end.
    pub fn advance(&mut self) -> Result<bool, String> {
        self.text.clear();
        let mut started = false;
        loop {
            let buffer = match self.bytes.fill_buf() {
                Ok([]) => return Ok(started),
                Ok(buffer) => buffer,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(format!("the file is truncated or damaged: {error}")),
            };
            if std::mem::take(&mut self.after_carriage_return) && buffer[0] == b'\n' {
                self.bytes.consume(1);
                continue;
            }
            self.number += u64::from(!started);
            started = true;
            let end = buffer.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            let mut piece = &buffer[..end.unwrap_or(buffer.len())];
            if self.text.is_empty() {
                piece = piece.trim_ascii_start();
            }
            let (kept, dropped) = piece.split_at(piece.len().min(LONGEST - self.text.len()));
            self.text.extend_from_slice(kept);
            if !dropped.trim_ascii().is_empty() && !self.text.contains(&b'%') {
                return Err(format!("the line is longer than {LONGEST} characters"));
            }
            let Some(end) = end else {
                let all = buffer.len();
                self.bytes.consume(all);
                continue;
            };
            self.after_carriage_return = buffer[end] == b'\r';
            self.bytes.consume(end + 1);
            return Ok(true);
        }
    }
}

pub(crate) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The words of a line that must have exactly `N`, which `expected` describes.
pub(crate) fn exactly<'a, const N: usize>(
    text: &'a [u8],
    expected: &str,
) -> Result<[&'a [u8]; N], String> {
    let mut words = words(text);
    let found: [&[u8]; N] = std::array::from_fn(|_| words.next().unwrap_or_default());
    if found[N - 1].is_empty() || words.next().is_some() {
        return Err(format!("expected {expected}, found {}", quoted(text)));
    }
    Ok(found)
}

/// A file's text, made short and safe for a terminal.
pub(crate) fn quoted(text: &[u8]) -> String {
    const SHOWN: usize = 60;
    let text = text.trim_ascii();
    let more = if text.len() > SHOWN { "..." } else { "" };
    format!("`{}{more}`", text[..text.len().min(SHOWN)].escape_ascii())
}
