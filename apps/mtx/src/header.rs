//! The banner and the size line.

use crate::lines::{Lines, exactly, quoted, words};
use crate::numbers::whole;

const EXAMPLE: &str = "`%%MatrixMarket matrix coordinate real general`";

/// How a file lists its entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Each with its row and column, in any order.
    Coordinate,
    /// Every value, column by column.
    Array,
}

/// What a file's values are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// Finite floating-point numbers.
    Real,
    /// Whole numbers.
    Integer,
    /// Absent: each entry is 1.
    Pattern,
}

/// Which entries a file leaves out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Symmetry {
    /// None.
    General,
    /// One triangle, the mirror image of the other. A real hermitian matrix is this too.
    Symmetric,
    /// The diagonal, which is zero, and one triangle, the negated mirror image of the other.
    SkewSymmetric,
}

/// What a file says of its matrix before the first entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub cols: usize,
    /// The number of entries in the file itself.
    pub stored: u64,
    /// How the entries are listed.
    pub format: Format,
    /// What the values are.
    pub field: Field,
    /// Which entries are implied.
    pub symmetry: Symmetry,
}

impl Header {
    /// An upper bound on the entries that a reader yields, mirror images included.
    pub fn max_entries(&self) -> u64 {
        self.stored.saturating_mul(if self.symmetry == Symmetry::General { 1 } else { 2 })
    }

    /// Leaves `lines` on the size line. `longest` bounds the length of the whole text.
    pub(crate) fn read(
        Banner(format, field, symmetry): Banner,
        lines: &mut Lines,
        longest: Option<u64>,
    ) -> Result<Self, String> {
        if !lines.advance_to_data()? {
            return Err("the file is truncated: it ends before the line that gives the size".into());
        }
        let (rows, cols, listed) = if format == Format::Array {
            let [rows, cols] = exactly(lines.data(), "the numbers of rows and columns")?;
            (rows, cols, None)
        } else {
            let [rows, cols, listed] =
                exactly(lines.data(), "the numbers of rows, columns and entries")?;
            (rows, cols, Some(whole(listed, "number of entries")?))
        };
        let (rows, cols) = (whole(rows, "number of rows")?, whole(cols, "number of columns")?);
        if symmetry != Symmetry::General && rows != cols {
            return Err(format!(
                "a matrix with symmetry must be square, but this is {rows} x {cols}"
            ));
        }
        let all = rows as u128 * cols as u128;
        let stored = match (listed, symmetry) {
            (Some(listed), _) => listed as u128,
            (None, Symmetry::General) => all,
            (None, Symmetry::Symmetric) => (all + rows as u128) / 2,
            (None, Symmetry::SkewSymmetric) => (all - rows as u128) / 2,
        };
        // An entry takes a digit and a line end at the very least.
        if stored > u128::from(longest.unwrap_or(u64::MAX) / 2) {
            return Err(format!(
                "the header claims {stored} entries, more than the file holds: it is truncated or the header is wrong"
            ));
        }
        Ok(Self { rows, cols, stored: stored as u64, format, field, symmetry })
    }
}

/// What the first line says.
pub(crate) struct Banner(Format, Field, Symmetry);

impl Banner {
    /// Passes over comments. An error has its line, which for a misspelt banner is not the last read.
    pub fn find(lines: &mut Lines) -> Result<Self, (u64, String)> {
        let mut misspelt = None;
        while lines.advance().map_err(|cause| (lines.number(), cause))? {
            let text = lines.text().to_ascii_lowercase();
            let marks = text.iter().take_while(|&&byte| byte == b'%').count();
            let missing = || {
                let found = quoted(lines.text());
                let cause = format!("the banner is missing: expected {EXAMPLE}, found {found}");
                (lines.number(), cause)
            };
            if marks == 0 && !text.is_empty() {
                return Err(misspelt.unwrap_or_else(missing));
            }
            let body = text[marks..].split(|&byte| byte == b'%').next().unwrap_or_default();
            // "% MatrixMarket file written by ..." is a comment.
            if let Some(rest) = body.trim_ascii_start().strip_prefix(b"matrixmarket")
                && (body.starts_with(b"matrixmarket") || words(rest).next() == Some(b"matrix"))
            {
                return parse_banner(rest).map_err(|cause| (lines.number(), cause));
            }
            let names_format = words(body).any(|word| word == b"coordinate" || word == b"array");
            if misspelt.is_none() && (names_format || marks == 2 && !body.is_empty()) {
                misspelt = Some(missing());
            }
        }
        let cause = format!("the file holds no matrix: expected a banner like {EXAMPLE}");
        Err(misspelt.unwrap_or((lines.number(), cause)))
    }
}

fn parse_banner(text: &[u8]) -> Result<Banner, String> {
    let [object, format, field, symmetry] =
        exactly(text, "a banner with `matrix`, a format, a field and a symmetry")?;
    let unknown =
        |what, word, known| format!("the banner's {what} is {}, not {known}", quoted(word));
    if object != b"matrix" {
        return Err(unknown("object", object, "matrix"));
    }
    let format = match format {
        b"coordinate" => Format::Coordinate,
        b"array" => Format::Array,
        _ => return Err(unknown("format", format, "coordinate or array")),
    };
    let field = match field {
        b"real" | b"double" => Field::Real,
        b"integer" | b"unsigned-integer" => Field::Integer,
        b"pattern" if format == Format::Array => {
            return Err("an array has values, so its field cannot be pattern".into());
        }
        b"pattern" => Field::Pattern,
        b"complex" => return Err("complex values are not supported".into()),
        _ => return Err(unknown("field", field, "real, integer or pattern")),
    };
    let symmetry = match symmetry {
        b"general" => Symmetry::General,
        b"symmetric" | b"hermitian" => Symmetry::Symmetric,
        b"skew-symmetric" => Symmetry::SkewSymmetric,
        _ => {
            return Err(unknown(
                "symmetry",
                symmetry,
                "general, symmetric, skew-symmetric or hermitian",
            ));
        }
    };
    Ok(Banner(format, field, symmetry))
}
