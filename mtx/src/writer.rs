//! Dense matrices and vectors, written all or not at all.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{Error, Result};

const BUFFERED: usize = 1 << 16;

/// Writes an `array real general` file, gzipped if its name ends in `.gz`. Values read back bit for bit.
///
/// The text goes to `.NAME.partial` beside the destination, which only [`finish`](Self::finish) replaces.
/// That name is fixed so that the successor of a killed process clears up after it; hence one destination
/// takes one writer at a time.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    destination: PathBuf,
    partial: PathBuf,
    file: File,
    gzip: Option<GzEncoder<Vec<u8>>>,
    text: Vec<u8>,
    expected: u128,
    written: u128,
}

impl Writer {
    /// Starts a file of `rows` x `cols` values. Dropping the writer leaves nothing behind.
    pub fn create(path: impl AsRef<Path>, rows: usize, cols: usize) -> Result<Self> {
        let path = path.as_ref();
        let (destination, partial, file) = start(path).map_err(|error| unwritable(path, error))?;
        let gzip = path.extension().is_some_and(|extension| extension == "gz");
        Ok(Self {
            path: path.to_owned(),
            destination,
            partial,
            file,
            gzip: gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast())),
            text: format!("%%MatrixMarket matrix array real general\n{rows} {cols}\n").into_bytes(),
            expected: rows as u128 * cols as u128,
            written: 0,
        })
    }

    /// Finds out, before the work that would fill it, whether `path` can be written. It is left as it is.
    pub fn check(path: impl AsRef<Path>) -> Result<()> {
        Self::create(path, 0, 0).map(drop)
    }

    /// Refuses a `path` that is one of the `inputs`, which a job that recovers may have to read again.
    pub fn check_apart<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let destination = fs::canonicalize(path).ok();
        let is_it = |input| destination.is_some() && fs::canonicalize(input).ok() == destination;
        match inputs.into_iter().any(is_it) {
            true => Err(unwritable(path, "it is also an input, which a recovery reads again")),
            false => Ok(()),
        }
    }

    /// Appends values, in column-major order. They must be finite, as no reader would take them otherwise.
    pub fn write(&mut self, values: &[f64]) -> Result<()> {
        values
            .iter()
            .try_for_each(|&value| self.push(value))
            .map_err(|error| unwritable(&self.path, error))
    }

    /// Puts the complete file in the destination's place.
    pub fn finish(mut self) -> Result<()> {
        self.commit().map_err(|error| unwritable(&self.path, error))
    }

    fn push(&mut self, value: f64) -> io::Result<()> {
        if !value.is_finite() {
            return Err(io::Error::other(format!("value {} is {value}", self.written + 1)));
        }
        writeln!(self.text, "{value:e}")?;
        self.written += 1;
        if self.text.len() >= BUFFERED { self.drain() } else { Ok(()) }
    }

    fn drain(&mut self) -> io::Result<()> {
        if let Some(gzip) = &mut self.gzip {
            gzip.write_all(&self.text)?;
            self.text.clear();
            self.text.append(gzip.get_mut());
        }
        self.file.write_all(&self.text)?;
        self.text.clear();
        Ok(())
    }

    fn commit(&mut self) -> io::Result<()> {
        let Self { written, expected, .. } = *self;
        if written != expected {
            return Err(io::Error::other(format!(
                "{written} values were given for {expected} places"
            )));
        }
        self.drain()?;
        if let Some(gzip) = self.gzip.take() {
            self.file.write_all(&gzip.finish()?)?;
        }
        self.file.sync_all()?;
        fs::rename(&self.partial, &self.destination)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // After a successful rename there is nothing to remove.
        let _ = fs::remove_file(&self.partial);
    }
}

/// The file that `path` stands for, its temporary neighbour, and that neighbour opened.
fn start(path: &Path) -> io::Result<(PathBuf, PathBuf, File)> {
    // A rename would replace a device or a link itself, not write to it.
    let destination = match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => fs::canonicalize(path)?,
        Ok(_) => return Err(io::Error::other("it exists and is not a regular file")),
        Err(_) => path.to_owned(),
    };
    let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let name = destination.file_name().filter(|_| !names_directory);
    let mut partial = OsString::from(".");
    partial.push(name.ok_or_else(|| io::Error::other("it does not name a file"))?);
    partial.push(".partial");
    let partial = destination.with_file_name(partial);
    // Creating afresh follows no link that was left under the temporary name.
    let _ = fs::remove_file(&partial);
    let file = File::create_new(&partial)?;
    Ok((destination, partial, file))
}

fn unwritable(path: &Path, cause: impl Display) -> Error {
    Error::new(path, None, format!("cannot be written: {cause}"))
}
