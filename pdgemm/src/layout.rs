//! Which process holds which elements.
//!
//! The P × Q compute ranks are bordered by M process rows and M process columns of checksums:
//!
//! ```text
//!              Q columns            M columns
//!   P rows     A, B, C              sums of B and C along each row
//!   M rows     sums of A and C      sums of the sums of C
//!              down each column
//! ```
//!
//! Without the M rows, the M columns hold sums of A along each row too.

use ftcore::{Error, Rank, Result};

use crate::shape::{Checksums, Grid, Shape};

/// One dimension of a matrix, dealt out to `owners` processes in blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cyclic {
    len: usize,
    block: usize,
    owners: usize,
}

impl Cyclic {
    pub fn owner(self, global: usize) -> usize {
        global / self.block % self.owners
    }

    pub fn local(self, global: usize) -> usize {
        global / self.block / self.owners * self.block + global % self.block
    }

    /// How many indices `owner` has. Owner 0 has the most, and a checksum has as many.
    pub fn count(self, owner: usize) -> usize {
        let owner = if owner < self.owners { owner } else { 0 };
        let whole = self.len / self.block;
        let rest = if owner == whole % self.owners { self.len % self.block } else { 0 };
        (whole / self.owners + usize::from(owner < whole % self.owners)) * self.block + rest
    }

    /// The global indices of `owner`, in local order. A checksum has none.
    pub fn indices(self, owner: usize) -> Vec<usize> {
        let count = if owner < self.owners { self.count(owner) } else { 0 };
        let first = |local| (local / self.block * self.owners + owner) * self.block;
        (0..count).map(|local| first(local) + local % self.block).collect()
    }
}

/// A position in the bordered grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub row: usize,
    pub column: usize,
}

/// A direction in the grid: the process row or the process column through a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    Row,
    Column,
}

impl Line {
    pub fn across(self) -> Self {
        match self {
            Self::Row => Self::Column,
            Self::Column => Self::Row,
        }
    }

    /// The position of `place` within its line.
    pub fn member(self, place: Place) -> usize {
        match self {
            Self::Row => place.column,
            Self::Column => place.row,
        }
    }

    /// The place of `member` in the line through `place`.
    pub fn place(self, place: Place, member: usize) -> Place {
        match self {
            Self::Row => Place { column: member, ..place },
            Self::Column => Place { row: member, ..place },
        }
    }
}

/// The distribution of a product over a bordered grid.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub shape: Shape,
    pub grid: Grid,
    pub block: usize,
    /// M, which is 0 unless the protocol is `abft`.
    pub parity: usize,
    pub checksums: Checksums,
}

impl Layout {
    /// With no checksums.
    pub fn new(shape: Shape, grid: Grid, block: usize) -> Result<Self> {
        if block == 0 {
            return Err(Error::input("the block size must be at least 1"));
        }
        Ok(Self { shape, grid, block, parity: 0, checksums: Checksums::Both })
    }

    /// Whether A and C have their checksums in the process rows, as B has, for want of any others.
    pub fn sums_rows_only(&self) -> bool {
        self.parity > 0 && self.checksums == Checksums::Columns
    }

    /// How many members of a line hold data.
    pub fn data(&self, line: Line) -> usize {
        match line {
            Line::Row => self.grid.columns,
            Line::Column => self.grid.rows,
        }
    }

    pub fn members(&self, line: Line) -> usize {
        self.data(line)
            + if line == Line::Row { self.parity } else { self.checksums.rows(self.parity) }
    }

    /// The dimension of C that is dealt out along a line: its columns along a process row.
    pub fn outer(&self, line: Line) -> Cyclic {
        let len = if line == Line::Row { self.shape.n } else { self.shape.m };
        Cyclic { len, block: self.block, owners: self.data(line) }
    }

    /// The inner dimension as it is dealt out along a line: A's along a process row.
    pub fn inner(&self, line: Line) -> Cyclic {
        Cyclic { len: self.shape.k, block: self.block, owners: self.data(line) }
    }

    /// The room that every process keeps for its share of [`Self::outer`]. The padding is zero,
    /// so that blocks of unequal size can be added.
    pub fn padded(&self, line: Line) -> usize {
        self.outer(line).count(0).max(1)
    }

    pub fn panels(&self) -> usize {
        self.shape.k.div_ceil(self.block)
    }

    /// How many inner indices a panel covers.
    pub fn depth(&self, panel: usize) -> usize {
        self.block.min(self.shape.k - panel * self.block)
    }

    pub fn rank(&self, Place { row, column }: Place) -> Rank {
        self.grid.rank_at(row, column, self.parity)
    }

    pub fn place_of(&self, rank: Rank) -> Result<Place> {
        let place = self.places().find(|&place| self.rank(place) == rank);
        place.ok_or_else(|| Error::program("this rank has no place in the grid"))
    }

    /// Every place, row by row.
    pub fn places(&self) -> impl Iterator<Item = Place> + use<> {
        let (rows, columns) = (self.members(Line::Column), self.members(Line::Row));
        (0..rows).flat_map(move |row| (0..columns).map(move |column| Place { row, column }))
    }

    pub fn is_compute(&self, place: Place) -> bool {
        place.row < self.grid.rows && place.column < self.grid.columns
    }
}
