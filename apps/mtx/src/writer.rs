//! Dense matrices and vectors as text.

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{NewFile, Result};

const BUFFERED: usize = 1 << 16;

/// Writes an `array real general` file, gzipped if its name ends in `.gz`, as a [`NewFile`]. Values read
/// back bit for bit.
#[derive(Debug)]
pub struct Writer {
    file: NewFile,
    gzip: Option<GzEncoder<Vec<u8>>>,
    text: Vec<u8>,
    expected: u128,
    written: u128,
}

impl Writer {
    /// Starts a file of `rows` x `cols` values. Dropping the writer leaves nothing behind.
    pub fn create(path: impl AsRef<Path>, rows: usize, cols: usize) -> Result<Self> {
        let gzip = path.as_ref().extension().is_some_and(|extension| extension == "gz");
        Ok(Self {
            file: NewFile::create(path)?,
            gzip: gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast())),
            text: format!("%%MatrixMarket matrix array real general\n{rows} {cols}\n").into_bytes(),
            expected: rows as u128 * cols as u128,
            written: 0,
        })
    }

    /// Appends values, in column-major order. They must be finite, as no reader would take them otherwise.
    pub fn write(&mut self, values: &[f64]) -> Result<()> {
        values.iter().try_for_each(|&value| self.push(value))
    }

    /// Puts the complete file in the destination's place.
    pub fn finish(mut self) -> Result<()> {
        let Self { written, expected, .. } = self;
        if written != expected {
            return Err(self
                .file
                .error(format!("{written} values were given for {expected} places")));
        }
        self.drain()?;
        if let Some(gzip) = self.gzip {
            let rest = gzip.finish().map_err(|error| self.file.error(error))?;
            self.file.write(&rest)?;
        }
        self.file.finish()
    }

    fn push(&mut self, value: f64) -> Result<()> {
        if !value.is_finite() {
            return Err(self.file.error(format!("value {} is {value}", self.written + 1)));
        }
        writeln!(self.text, "{value:e}").map_err(|error| self.file.error(error))?;
        self.written += 1;
        if self.text.len() >= BUFFERED { self.drain() } else { Ok(()) }
    }

    fn drain(&mut self) -> Result<()> {
        if let Some(gzip) = &mut self.gzip {
            gzip.write_all(&self.text).map_err(|error| self.file.error(error))?;
            self.text.clear();
            self.text.append(gzip.get_mut());
        }
        self.file.write(&self.text)?;
        self.text.clear();
        Ok(())
    }
}
