//! One rank's rows as they are assembled, before they are laid out for speed.

use std::ops::Range;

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
