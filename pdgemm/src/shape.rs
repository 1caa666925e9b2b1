//! The extents of a product and of its process grid, as users write them.

use std::fmt;
use std::str::FromStr;

use ftcore::{Error, Rank};

/// The extents of a product: A is `m` × `k`, B is `k` × `n` and C is `m` × `n`.
///
/// Parses from `N` or `MxNxK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The rows of A and C.
    pub m: usize,
    /// The columns of B and C.
    pub n: usize,
    /// The columns of A and the rows of B.
    pub k: usize,
}

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match extents(text).as_deref() {
            Some(&[n]) => Ok(Self { m: n, n, k: n }),
            Some(&[m, n, k]) => Ok(Self { m, n, k }),
            _ => Err("expected N or MxNxK in positive whole numbers, such as 2048 or 300x200x100"),
        }
    }
}

/// The grid of compute ranks, numbered row by row. Parses from `PxQ`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// P, the number of process rows.
    pub rows: usize,
    /// Q, the number of process columns.
    pub columns: usize,
}

impl Grid {
    /// The grid of `ranks` ranks that is closest to a square, and so needs the fewest checksums.
    pub fn squarest(ranks: usize) -> Self {
        let rows = (1..=ranks.isqrt()).rfind(|&rows| ranks.is_multiple_of(rows)).unwrap_or(1);
        Self { rows, columns: ranks / rows }
    }

    /// P·Q.
    pub fn ranks(self) -> usize {
        self.rows.saturating_mul(self.columns)
    }

    /// The ranks that `parity` further process rows and columns add: (P+M)(Q+M) − PQ.
    pub fn checksum_ranks(self, parity: usize) -> usize {
        Checksums::Both.ranks(self, parity)
    }

    /// The ranks of each process row and each process column, which share `parity` checksums.
    pub fn checksum_lines(self, parity: usize) -> impl Iterator<Item = Vec<Rank>> {
        Checksums::Both.lines(self, parity)
    }

    /// Refuses a job with another number of compute ranks.
    pub(crate) fn check(self, ranks: usize) -> ftcore::Result<()> {
        match self.ranks() {
            own if own == ranks && own > 0 => Ok(()),
            own => Err(Error::input(format!(
                "a {self} grid has {own} ranks, but the job has {ranks}: give -n {own}"
            ))),
        }
    }

    /// Compute ranks come first, then the checksum columns beside them, then the checksum rows.
    pub(crate) fn rank_at(self, row: usize, column: usize, parity: usize) -> Rank {
        let Self { rows, columns } = self;
        Rank::new(if row >= rows {
            row * (columns + parity) + column
        } else if column >= columns {
            rows * columns + row * parity + column - columns
        } else {
            row * columns + column
        })
    }
}

/// Where the checksum ranks of the protocol `abft` stand. With M for the parity, either kind rebuilds
/// M lost ranks and corrects corrupted elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checksums {
    /// M further process rows, and M further process columns.
    #[default]
    Both,
    /// M further process columns alone.
    Columns,
}

impl Checksums {
    /// The further process rows.
    pub(crate) fn rows(self, parity: usize) -> usize {
        if self == Self::Both { parity } else { 0 }
    }

    /// The ranks that they add to a grid.
    pub fn ranks(self, grid: Grid, parity: usize) -> usize {
        let below = self.rows(parity).saturating_mul(grid.columns.saturating_add(parity));
        grid.rows.saturating_mul(parity).saturating_add(below)
    }

    /// The ranks of each line that shares `parity` checksums.
    pub fn lines(self, grid: Grid, parity: usize) -> impl Iterator<Item = Vec<Rank>> {
        let rows = grid.rows.saturating_add(self.rows(parity));
        let columns = grid.columns.saturating_add(parity);
        let row = move |row| (0..columns).map(|column| grid.rank_at(row, column, parity)).collect();
        let column = move |column| (0..rows).map(|row| grid.rank_at(row, column, parity)).collect();
        (0..rows).map(row).chain((0..if self == Self::Both { columns } else { 0 }).map(column))
    }
}

impl FromStr for Grid {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match extents(text).as_deref() {
            Some(&[rows, columns]) => Ok(Self { rows, columns }),
            _ => Err("expected PxQ in positive whole numbers, such as 2x3"),
        }
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.rows, self.columns)
    }
}

fn extents(text: &str) -> Option<Vec<usize>> {
    text.split(['x', 'X']).map(|part| part.parse().ok().filter(|&extent| extent > 0)).collect()
}
