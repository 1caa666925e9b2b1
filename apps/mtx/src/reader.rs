//! A file's entries, one at a time.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::header::Banner;
use crate::lines::{Lines, exactly};
use crate::numbers::{index, real};
use crate::{Error, Field, Format, Header, Result, Symmetry, source};

/// One term of a matrix. Entries at the same place add up.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Entry {
    /// The row, from 0 and below the header's `rows`.
    pub row: usize,
    /// The column, from 0 and below the header's `cols`.
    pub col: usize,
    /// A finite value, which may be zero.
    pub value: f64,
}

/// An iterator over the entries of the full matrix: those in the file, each followed by its mirror image
/// if symmetry implies one.
///
/// It ends after the first error. A file is known to be sound only once it has been read to the end.
pub struct Reader {
    path: PathBuf,
    lines: Lines,
    header: Header,
    taken: u64,
    /// The row and column of an array's next value.
    cursor: (usize, usize),
    mirror: Option<Entry>,
    /// Whether the first entry off the diagonal was below it, and that entry's line.
    triangle: Option<(bool, u64)>,
    ended: bool,
}

impl Reader {
    /// Opens a file, gzipped or not, and reads its header. Of a tar archive from the SuiteSparse
    /// collection, it opens the matrix.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_member(path, "")
    }

    /// As [`open`](Self::open), but of an archive it opens `NAME{suffix}.mtx`. The collection's
    /// right-hand sides have the suffix `_b`, and its solutions `_x`.
    pub fn open_member(path: impl AsRef<Path>, suffix: &str) -> Result<Self> {
        let path = path.as_ref();
        let (bytes, longest) = source::open(path, suffix)
            .map_err(|error| Error::new(path, None, format!("cannot be read: {error}")))?;
        let mut lines = Lines::new(bytes);
        let banner = Banner::find(&mut lines)
            .map_err(|(line, cause)| Error::new(path, Some(line), cause))?;
        let header = Header::read(banner, &mut lines, longest)
            .map_err(|cause| Error::new(path, Some(lines.number()), cause))?;
        Ok(Self {
            path: path.to_owned(),
            lines,
            header,
            taken: 0,
            cursor: (first_stored_row(header.symmetry, 0), 0),
            mirror: None,
            triangle: None,
            ended: false,
        })
    }

    /// What the file says of its matrix.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The caller's own objection to the line read last, which straight after [`open`](Self::open) is the
    /// size line: a shape that does not fit, say.
    pub fn refuse(&self, cause: impl Display) -> Error {
        Error::new(&self.path, Some(self.lines.number()), cause)
    }

    /// Refuses the header if the bytes that the caller `needs` for such a matrix are more than it `has`.
    /// A coordinate file of three lines can claim any shape, so call this before allocating by the header.
    pub fn check_memory(&self, needs: u128, has: u64) -> Result<()> {
        if needs <= u128::from(has) {
            return Ok(());
        }
        let Header { rows, cols, stored, .. } = self.header;
        Err(self.refuse(format!(
            "the header claims a {rows} x {cols} matrix with {stored} entries, more than the memory holds: \
             it needs {} MiB and there are {} MiB",
            needs.div_ceil(1 << 20),
            has >> 20
        )))
    }

    fn next_stored(&mut self) -> std::result::Result<Option<Entry>, String> {
        let stored = self.header.stored;
        match (self.lines.advance_to_data()?, self.taken < stored) {
            (true, true) => self.taken += 1,
            (false, false) => return Ok(None),
            (true, false) => {
                return Err(format!("more entries than the {stored} that the header claims"));
            }
            (false, true) => {
                let taken = self.taken;
                return Err(format!(
                    "the file is truncated: it ends after {taken} of {stored} entries"
                ));
            }
        }
        let entry = self.parse_entry()?;
        if self.header.field == Field::Integer && entry.value.fract() != 0.0 {
            return Err(format!("the banner says integer, but {} is not one", entry.value));
        }
        self.mirror = self.mirror_of(entry)?;
        Ok(Some(entry))
    }

    fn parse_entry(&mut self) -> std::result::Result<Entry, String> {
        let Header { rows, cols, format, field, symmetry, .. } = self.header;
        let text = self.lines.data();
        if format == Format::Array {
            let [value] = exactly(text, "one real value")?;
            let (row, col) = self.cursor;
            let column_ends = row + 1 == rows;
            self.cursor = if column_ends {
                (first_stored_row(symmetry, col + 1), col + 1)
            } else {
                (row + 1, col)
            };
            return Ok(Entry { row, col, value: real(value)? });
        }
        let [row, col, value] = if field == Field::Pattern {
            let [row, col] = exactly(text, "a row and a column, as the banner says pattern")?;
            [row, col, b"1"]
        } else {
            exactly(text, "a row, a column and one real value")?
        };
        let (row, col) = (index(row, "row index", rows)?, index(col, "column index", cols)?);
        Ok(Entry { row, col, value: real(value)? })
    }

    fn mirror_of(&mut self, entry: Entry) -> std::result::Result<Option<Entry>, String> {
        let Entry { row, col, value } = entry;
        let value = match self.header.symmetry {
            Symmetry::General => return Ok(None),
            Symmetry::SkewSymmetric if row == col && value != 0.0 => {
                return Err(format!(
                    "a skew-symmetric matrix has a zero diagonal, but this entry is {value}"
                ));
            }
            _ if row == col => return Ok(None),
            Symmetry::Symmetric => value,
            Symmetry::SkewSymmetric => -value,
        };
        // A file that lists both triangles would otherwise be read with each of them doubled.
        let (below, line) = *self.triangle.get_or_insert((row > col, self.lines.number()));
        if below != (row > col) {
            return Err(format!(
                "this entry and the one on line {line} lie on opposite sides of the diagonal: \
                 list one triangle only, or change the banner's symmetry to general"
            ));
        }
        Ok(Some(Entry { row: col, col: row, value }))
    }
}

fn first_stored_row(symmetry: Symmetry, col: usize) -> usize {
    match symmetry {
        Symmetry::General => 0,
        Symmetry::Symmetric => col,
        Symmetry::SkewSymmetric => col + 1,
    }
}

impl Iterator for Reader {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(mirror) = self.mirror.take() {
            return Some(Ok(mirror));
        }
        if self.ended {
            return None;
        }
        let next = self.next_stored().map_err(|cause| self.refuse(cause)).transpose();
        self.ended = !matches!(next, Some(Ok(_)));
        next
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader")
            .field("path", &self.path)
            .field("header", &self.header)
            .finish_non_exhaustive()
    }
}
