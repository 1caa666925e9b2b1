//! Reads a graph as one edge a line.

use std::path::Path;

use ftcore::{Error, Result};

/// What a spreadsheet writes for a cell that it could not compute. These are no comments.
const CELL_ERRORS: [&str; 7] = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"];

/// Each line has two vertex numbers, with blanks, a comma or a semicolon between them. `#` and `%`
/// start a comment, and the first line may name the two columns.
pub fn read(path: &Path) -> Result<Vec<[u64; 2]>> {
    let refuse = |why: String| Error::input(format!("{}: {why}", path.display()));
    let bytes = std::fs::read(path).map_err(|error| refuse(error.to_string()))?;
    let text = decode(&bytes).replace("\r\n", "\n");
    let (mut edges, mut is_first) = (Vec::new(), true);
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let is_broken = CELL_ERRORS.iter().any(|error| line.starts_with(error));
        let data = if is_broken { line } else { line.split(['#', '%']).next().unwrap_or_default() };
        let fields = data.split(|c: char| c.is_whitespace() || c == ',' || c == ';');
        let fields: Vec<_> =
            fields.map(|field| field.trim_matches('"')).filter(|field| !field.is_empty()).collect();
        let is_name = |field: &&str| field.starts_with(char::is_alphabetic);
        let numbers: Vec<_> = fields.iter().map(|field| field.parse().ok()).collect();
        match numbers[..] {
            [] => continue,
            [Some(a), Some(b)] => edges.push([a, b]),
            [None, None] if is_first && fields.iter().all(is_name) => {}
            _ => {
                let start: String = line.chars().take(60).collect();
                return Err(refuse(format!(
                    "line {number} is {start:?}, not two vertex numbers; a comment starts with #"
                )));
            }
        }
        is_first = false;
    }
    Ok(edges)
}

/// UTF-8, or UTF-16 as Windows writes it. Only comments and names can hold anything but ASCII.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}
