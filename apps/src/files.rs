//! The text that commands read and write, with errors that name the file.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ftcore::{Error, Result};
use serde::Serialize;

const LARGEST: u64 = 256 << 20;

/// An error in the contents of a file.
pub fn bad(path: &Path, why: impl Display) -> Error {
    Error::input(format!("{}: {why}", path.display()))
}

/// Reads UTF-8, or UTF-16 with its mark. Other bytes become replacement characters.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
    if read.map_err(|why| bad(path, why))? as u64 > LARGEST {
        return Err(bad(path, "it is larger than 256 MiB"));
    }
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&b| unit(b)).collect::<Vec<_>>())
    };
    Ok(match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    })
}

pub fn write(path: &Path, text: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, text)
        .map_err(|why| Error::input(format!("cannot write {}: {why}", path.display())))
}

/// Refuses an `output` that is one of the `inputs`, under any name.
pub fn check_apart<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let identity = |path: &Path| {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((file.dev(), file.ino()))
    };
    let written = identity(output);
    match inputs.into_iter().find(|input| written.is_some() && identity(input) == written) {
        Some(input) => {
            Err(bad(output, format!("it would overwrite the input {}", input.display())))
        }
        None => Ok(()),
    }
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
pub fn print(text: impl Display) -> Result<()> {
    match write!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// One line of JSON.
pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value).map_err(io::Error::from)? + "\n")
}
