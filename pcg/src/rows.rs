//! One rank's rows as they are assembled, before they are laid out for speed.

use std::ops::Range;

use ftcore::{Error, Result};

/// One rank's rows of a matrix, as compressed sparse rows.
#[derive(Clone, Copy, Debug)]
pub struct Csr<'a> {
    starts: &'a [usize],
    columns: &'a [usize],
    values: &'a [f64],
}

impl<'a> Csr<'a> {
    /// The rank's row `i` has the entries `starts[i]..starts[i + 1]`. Columns are those of the whole
    /// matrix, from 0 and in any order. Entries at one place add up.
    pub fn new(starts: &'a [usize], columns: &'a [usize], values: &'a [f64]) -> Self {
        Self { starts, columns, values }
    }

    pub(crate) fn rows(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }
}

/// Compressed rows. Each has its non-zero entries once, by ascending column of the whole matrix.
pub(crate) struct Rows {
    range: Range<usize>,
    starts: Vec<usize>,
    entries: Vec<(usize, f64)>,
}

impl Rows {
    /// Room for the rows in `range`, which must then be pushed in order.
    pub fn with_capacity(range: Range<usize>, entries: usize) -> Self {
        Self { range, starts: vec![0], entries: Vec::with_capacity(entries) }
    }

    /// Adds up (row, column, value) terms, those at one place in the order given.
    pub fn from_terms(range: Range<usize>, mut terms: Vec<(usize, usize, f64)>) -> Self {
        terms.sort_by_key(|&(row, column, _)| (row, column));
        let mut rows = Self::with_capacity(range.clone(), terms.len());
        let mut rest = &terms[..];
        for row in range {
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|term| term.0 == row).count());
            let places = own.chunk_by(|a, b| a.1 == b.1);
            let sums = places.map(|place| (place[0].1, place.iter().map(|term| term.2).sum()));
            rows.push(sums.filter(|&(_, value)| value != 0.0));
        }
        rows
    }

    /// The rows from `first` on.
    pub fn from_csr(first: usize, matrix: &Csr) -> Result<Self> {
        let Csr { starts, columns, values } = *matrix;
        let ends = (starts.first().map_or(0, |&at| at), starts.last().map_or(0, |&at| at));
        if !starts.is_sorted() || ends != (0, columns.len()) || columns.len() != values.len() {
            return Err(Error::program(
                "a matrix's row starts must rise from 0 to the number of its columns and of its values",
            ));
        }
        let terms = (first..).zip(starts.windows(2)).flat_map(|(row, span)| {
            (span[0]..span[1]).map(move |at| (row, columns[at], values[at]))
        });
        if let Some((row, column, value)) = terms.clone().find(|term| !term.2.is_finite()) {
            return Err(Error::input(format!("A[{row}, {column}] is {value}")));
        }
        Ok(Self::from_terms(first..first + matrix.rows(), terms.collect()))
    }

    pub fn push(&mut self, entries: impl Iterator<Item = (usize, f64)>) {
        self.entries.extend(entries);
        self.starts.push(self.entries.len());
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    pub fn nonzeros(&self) -> usize {
        self.entries.len()
    }

    pub fn row(&self, row: usize) -> &[(usize, f64)] {
        let at = row - self.range.start;
        &self.entries[self.starts[at]..self.starts[at + 1]]
    }

    pub fn get(&self, row: usize, column: usize) -> f64 {
        let entries = self.row(row);
        entries.binary_search_by_key(&column, |entry| entry.0).map_or(0.0, |at| entries[at].1)
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().map(|entry| entry.0)
    }
}
