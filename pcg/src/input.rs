//! One rank's part of a matrix or vector file.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use ftcore::{Error, Result};
use mtx::{Entry, Header, Reader, Symmetry};

use crate::partition;
use crate::rows::Rows;

/// What the names of a matrix, its b and its x end in, within an archive of the SuiteSparse collection.
const MATRIX: &str = "";
pub(crate) const RHS: &str = "_b";
pub(crate) const GUESS: &str = "_x";

/// Non-zeros are counted in at most this many runs of rows, so that no rank needs a count for every row.
const BUCKETS: usize = 1 << 20;

/// Mirror images may differ by this much of their own size or of the diagonal's, as assembly rounds them apart.
const ASYMMETRY: f64 = 1e-13;

fn open(path: &Path, member: &str) -> Result<Reader> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        let path = path.display();
        return Err(Error::input(format!(
            "{path}: is not a regular file, so not every rank could read it"
        )));
    }
    Reader::open_member(path, member).map_err(Error::input)
}

pub(crate) fn open_matrix(path: &Path) -> Result<Reader> {
    let reader = open(path, MATRIX)?;
    let Header { rows, cols, .. } = *reader.header();
    if rows != cols {
        let cause = format!("the matrix is {rows} x {cols}, but pcg needs a square, symmetric one");
        return Err(Error::input(reader.refuse(cause)));
    }
    Ok(reader)
}

pub(crate) fn open_vector(path: &Path, member: &str, order: usize) -> Result<Reader> {
    let reader = open(path, member)?;
    let Header { rows, cols, .. } = *reader.header();
    if (rows, cols) != (order, 1) && (rows, cols) != (1, order) {
        let cause =
            format!("this is {rows} x {cols}, but the matrix needs a vector of {order} x 1");
        return Err(Error::input(reader.refuse(cause)));
    }
    Ok(reader)
}

/// Reads the whole file to share out its rows by their non-zeros.
pub(crate) fn balance(path: &Path, ranks: usize) -> Result<Vec<usize>> {
    let reader = open_matrix(path)?;
    let order = reader.header().rows;
    let width = order.div_ceil(BUCKETS).max(1);
    let mut before = vec![0u64; order.div_ceil(width) + 1];
    for entry in reader {
        let Entry { row, value, .. } = entry.map_err(Error::input)?;
        before[row / width + 1] += u64::from(value != 0.0);
    }
    (1..before.len()).for_each(|bucket| before[bucket] += before[bucket - 1]);
    Ok(partition::balance(order, ranks, |row| before[row.div_ceil(width)]))
}

/// The rows in `range`, checked against the columns in it.
pub(crate) fn rows(path: &Path, range: Range<usize>) -> Result<Rows> {
    if range.is_empty() {
        return Ok(Rows::with_capacity(range, 0));
    }
    let reader = open_matrix(path)?;
    let mirrored = reader.header().symmetry == Symmetry::Symmetric;
    let (mut terms, mut transposed) = (Vec::new(), Vec::new());
    for entry in reader {
        let Entry { row, col, value } = entry.map_err(Error::input)?;
        if value != 0.0 && range.contains(&row) {
            terms.push((row, col, value));
        }
        if value != 0.0 && !mirrored && range.contains(&col) {
            transposed.push((col, row, value));
        }
    }
    let rows = Rows::from_terms(range.clone(), terms);
    let columns = Rows::from_terms(range.clone(), transposed);
    for row in range {
        let diagonal = rows.get(row, row).abs();
        for &(col, value) in rows.row(row) {
            if !value.is_finite() {
                return Err(refuse_entry(
                    path,
                    row,
                    col,
                    "the duplicates of this entry add up to infinity",
                ));
            }
            let mirror = if mirrored { value } else { columns.get(row, col) };
            if (value - mirror).abs() > ASYMMETRY * value.abs().max(diagonal) {
                let (i, j) = (row + 1, col + 1);
                let cause = format!(
                    "the matrix is not symmetric: ({i}, {j}) is {value:?}, but ({j}, {i}) is {mirror:?}"
                );
                return Err(refuse_entry(path, row, col, cause));
            }
        }
    }
    Ok(rows)
}

/// Reads the file again to find the line that an entry came from.
fn refuse_entry(path: &Path, row: usize, col: usize, cause: impl Display) -> Error {
    open(path, MATRIX).map_or_else(
        |error| error,
        |mut reader| {
            reader.by_ref().flatten().find(|entry| (entry.row, entry.col) == (row, col));
            Error::input(reader.refuse(cause))
        },
    )
}

/// The elements in `range` of a vector that has `order` in all.
pub(crate) fn vector(
    path: &Path,
    member: &str,
    order: usize,
    range: Range<usize>,
) -> Result<Vec<f64>> {
    let mut values = vec![0.0; range.len()];
    if !range.is_empty() {
        for entry in open_vector(path, member, order)? {
            let Entry { row, col, value } = entry.map_err(Error::input)?;
            if range.contains(&(row + col)) {
                values[row + col - range.start] += value;
            }
        }
    }
    Ok(values)
}
