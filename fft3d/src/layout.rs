//! Who holds what.
//!
//! Eight neighbours along x make a bundle, so a z-plane is a sequence of *strips*, each eight
//! points wide and `ny` bundles long. A bundle's place in that sequence is its *column*.
//!
//! - The **spectrum** is cut evenly by columns, whose `nz` bundles are contiguous. One that is the
//!   caller's array is cut into boxes.
//! - The **field** is cut into slabs of whole planes while there are enough of them.
//! - With more ranks than planes, each plane belongs to a *team*. Its members hold some strips
//!   each for the pass along y, and some rows of every strip for the pass along x.

use std::ops::Range;

use crate::Size;
use crate::blocks::{Block, Stores};
use crate::simd::{Bundle, LANES};

/// A tile should stay in the second-level cache between its transform and its puts.
const TILE_BYTES: usize = 256 << 10;
/// Narrower tiles would make the blocks of a put too short to copy at full speed.
const MIN_TILE_COLUMNS: usize = 16;
/// What a rank sends between two gsyncs. The target buffers as much, in the shared cache.
const ROUND_BYTES: usize = 4 << 20;
/// A share up to this size is likely to be still in a cache when it is next needed.
const CACHED_BYTES: usize = 2 << 20;

/// One rank's share of the field.
#[derive(Clone, Debug)]
pub struct Share {
    pub planes: Range<usize>,
    /// The ranks that hold these planes.
    pub team: Range<usize>,
    pub strips: Range<usize>,
    pub rows: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub size: Size,
    pub ranks: usize,
}

impl Layout {
    pub fn pencils(&self) -> bool {
        self.ranks > self.size.nz()
    }

    /// The strips of a plane. Lanes beyond `nx` hold zeros.
    pub fn strips(&self) -> usize {
        self.size.nx().div_ceil(LANES)
    }

    /// A rank's columns of the spectrum.
    pub fn columns(&self, rank: usize) -> Range<usize> {
        part(self.strips() * self.size.ny(), self.ranks, rank)
    }

    /// A rank's strips and rows of a spectrum in boxes: whole strips, or with more ranks than
    /// strips some rows of one.
    pub fn spectrum_box(&self, rank: usize) -> [Range<usize>; 2] {
        let [strips, team] = self.deal(self.strips(), rank);
        [strips, part(self.size.ny(), team.len(), rank - team.start)]
    }

    /// The most columns that any rank holds.
    pub fn most_columns(&self) -> usize {
        self.columns(0).len()
    }

    /// A rank's part of `len` items, and the team that shares it if ranks outnumber items.
    fn deal(&self, len: usize, rank: usize) -> [Range<usize>; 2] {
        if self.ranks <= len {
            return [part(len, self.ranks, rank), rank..rank + 1];
        }
        let item = part_of(self.ranks, len, rank);
        [item..item + 1, part(self.ranks, len, item)]
    }

    pub fn share(&self, rank: usize) -> Share {
        let [planes, team] = self.deal(self.size.nz(), rank);
        let among_team = |len| part(len, team.len(), rank - team.start);
        Share { planes, strips: among_team(self.strips()), rows: among_team(self.size.ny()), team }
    }

    /// The columns that a share's strips cover.
    pub fn strip_columns(&self, share: &Share) -> Range<usize> {
        share.strips.start * self.size.ny()..share.strips.end * self.size.ny()
    }

    /// The columns that are transformed along z and sent together.
    pub fn tile_columns(&self) -> usize {
        (TILE_BYTES / (self.size.nz() * size_of::<Bundle>())).max(MIN_TILE_COLUMNS)
    }

    /// How far apart a tile's lines are. It is odd, so that the bundles of one plane fall into
    /// different cache sets.
    pub fn tile_pitch(&self) -> usize {
        self.size.nz() | 1
    }

    /// The columns of each rank that travel between two gsyncs: a whole number of tiles.
    pub fn round_columns(&self) -> usize {
        let tile_bytes = self.tile_columns() * self.size.nz() * size_of::<Bundle>();
        (ROUND_BYTES / tile_bytes).max(1) * self.tile_columns()
    }

    /// The strips of each member that travel within a team between two gsyncs.
    pub fn round_strips(&self) -> usize {
        Self::round_items(self.size.ny())
    }

    /// How many items of so many bundles travel between two gsyncs.
    pub fn round_items(bundles: usize) -> usize {
        (ROUND_BYTES / (bundles * size_of::<Bundle>())).max(1)
    }

    /// The most strips that any rank holds. The last rank's team is a smallest one.
    pub fn most_strips(&self) -> usize {
        self.strips().div_ceil(self.share(self.ranks - 1).team.len())
    }

    /// The columns of a tile that a share's strips cover, counted from the tile's first, and where
    /// they are in those strips.
    pub fn tile_in_strips(&self, tile: &Range<usize>, share: &Share) -> (usize, Block) {
        let held = self.strip_columns(share);
        let first = tile.start.max(held.start);
        let width = tile.end.min(held.end).saturating_sub(first);
        let rows = share.planes.len();
        (first - tile.start, Block { start: first - held.start, pitch: held.len(), rows, width })
    }

    /// What two members of a team have in common in a round: where it is in the strips of the
    /// first, and in the field of the second.
    pub fn crossing(&self, first: &Share, second: &Share, round: usize) -> [Block; 2] {
        let (strips, ny) = (piece(&first.strips, self.round_strips(), round), self.size.ny());
        let (rows, width) = (strips.len(), second.rows.len());
        let start = (strips.start - first.strips.start) * ny + second.rows.start;
        [
            Block { start, pitch: ny, rows, width },
            Block { start: strips.start * width, pitch: width, rows, width },
        ]
    }

    pub fn stores(&self) -> Stores {
        let bytes = self.most_columns() * self.size.nz() * size_of::<Bundle>();
        if bytes > CACHED_BYTES { Stores::Streamed } else { Stores::Cached }
    }

    /// The bundles in a rank's spectrum, field and strips. A slab's strips are its field.
    pub fn window_lens(&self, rank: usize) -> [usize; 3] {
        let share = self.share(rank);
        let spectrum = self.columns(rank).len() * self.size.nz();
        let field = share.planes.len() * self.strips() * share.rows.len();
        [spectrum, field, if self.pencils() { self.strip_columns(&share).len() } else { 0 }]
    }
}

/// The `index`th of `parts` nearly equal parts of `0..len`, the longer ones first.
fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (len / parts) + index.min(len % parts);
    start(index)..start(index + 1)
}

/// The part that holds `item`, where no part is empty.
fn part_of(len: usize, parts: usize, item: usize) -> usize {
    let short = len / parts;
    (item / (short + 1)).max(item.saturating_sub(len % parts) / short)
}

/// The `index`th piece of `width` items, which is shorter or empty at the end of `range`.
pub fn piece(range: &Range<usize>, width: usize, index: usize) -> Range<usize> {
    let start = |index: usize| (range.start + index * width).min(range.end);
    start(index)..start(index + 1)
}

/// `range` in pieces of `width` items.
pub fn pieces(range: Range<usize>, width: usize) -> impl Iterator<Item = Range<usize>> {
    (0..range.len().div_ceil(width)).map(move |index| piece(&range, width, index))
}
