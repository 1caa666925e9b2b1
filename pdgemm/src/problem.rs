//! What to multiply, and the checks that need no job.

use std::path::PathBuf;

use ftcore::{Error, Footprint, Job, Options, Protocol, Result};

use crate::layout::{Layout, Line};
use crate::process::STRIP;
use crate::shape::{Checksums, Grid, Shape};
use crate::source::{Described, MatrixFile, Source, bad_file, open};

/// A product to compute: C = αAB + βC.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// The extents of the matrices.
    pub shape: Shape,
    /// The left factor.
    pub a: Source,
    /// The right factor.
    pub b: Source,
    /// The given C. As in BLAS, it is not read when `beta` is 0.
    pub c: Source,
    /// α, by default 1.
    pub alpha: f64,
    /// β, by default 0.
    pub beta: f64,
    /// The process grid, by default [`Grid::squarest`].
    pub grid: Option<Grid>,
    /// The edge of a block, which is also the depth of a panel. By default 256, or less where that
    /// would leave few panels or idle ranks.
    pub block: Option<usize>,
    /// Where the checksum ranks stand, under `abft`.
    pub checksums: Checksums,
    /// Where to write the result as a Matrix Market file, if it verifies.
    pub out: Option<PathBuf>,
}

impl Problem {
    /// The product of random matrices.
    pub fn random(shape: Shape) -> Self {
        let [a, b, c] = [1, 2, 3].map(Source::Random);
        Self {
            shape,
            a,
            b,
            c,
            alpha: 1.0,
            beta: 0.0,
            grid: None,
            block: None,
            checksums: Checksums::Both,
            out: None,
        }
    }

    /// The product of two Matrix Market files.
    pub fn from_files(a: &MatrixFile, b: &MatrixFile) -> Self {
        let shape = Shape { m: a.rows, n: b.columns, k: a.columns };
        let (a, b) = (Source::File(a.path.clone()), Source::File(b.path.clone()));
        Self { a, b, ..Self::random(shape) }
    }

    /// The grid that a job of `ranks` compute ranks uses.
    pub fn grid_for(&self, ranks: usize) -> Result<Grid> {
        let grid = self.grid.unwrap_or_else(|| Grid::squarest(ranks));
        grid.check(ranks).map(|()| grid)
    }

    /// Finds out, before a job of `ranks` compute ranks is started, whether the numbers make sense,
    /// the files' headers fit together and the output can be written. Returns what a rank needs
    /// under a protocol that takes checkpoints.
    pub fn check(&self, ranks: usize) -> Result<Footprint> {
        let footprint = footprint(&self.layout(ranks, 0)?, self.beta != 0.0);
        let mut files = Vec::new();
        for (name, source, extents) in self.inputs() {
            if let (Source::File(path), true) = (source, name != "C" || self.beta != 0.0) {
                files.push(open(name, path, extents)?);
            }
        }
        let elements = |file: &&mtx::Reader| file.header().rows.saturating_mul(file.header().cols);
        if let Some(largest) = files.iter().rev().max_by_key(elements) {
            let available = ftcore::available_memory().unwrap_or(u64::MAX);
            largest.check_memory(footprint.state.into(), available).map_err(bad_file)?;
        }
        if let Some(path) = &self.out {
            let inputs = self.inputs().into_iter().filter_map(|(_, source, _)| match source {
                Source::File(input) => Some(input.as_path()),
                _ => None,
            });
            mtx::NewFile::check(path, inputs).map_err(bad_file)?;
        }
        Ok(footprint)
    }

    /// What a rank of a job with these options needs.
    pub fn footprint(&self, options: &Options) -> Result<Footprint> {
        let whole = footprint(&self.layout(options.ranks, 0)?, self.beta != 0.0);
        // Under `abft` the checksum ranks take the place of checkpoints, but for those on disk.
        Ok(match (options.protocol, &options.checkpoint_dir) {
            (Protocol::Abft, None) => Footprint::new(0, whole.state.saturating_add(whole.other)),
            _ => whole,
        })
    }

    /// A, B and C.
    pub(crate) fn inputs(&self) -> [Described<'_>; 3] {
        let Shape { m, n, k } = self.shape;
        [("A", &self.a, [m, k]), ("B", &self.b, [k, n]), ("C", &self.c, [m, n])]
    }

    pub(crate) fn layout_in(&self, job: &Job) -> Result<Layout> {
        let parity = if job.protocol() == Protocol::Abft { job.parity() } else { 0 };
        let layout = self.layout(job.ranks(), parity)?;
        // This also keeps every product of extents from overflowing.
        if footprint(&layout, true).state > isize::MAX as u64 {
            return Err(Error::input("the matrices do not fit into any memory"));
        }
        let (grid, found) = (layout.grid, job.checksum_ranks());
        match self.checksums.ranks(grid, parity) {
            needed if needed == found => Ok(layout),
            needed => Err(Error::input(format!(
                "a {grid} grid with {parity} checksums needs {needed} checksum ranks, not {found}"
            ))),
        }
    }

    fn layout(&self, ranks: usize, parity: usize) -> Result<Layout> {
        if !(self.alpha.is_finite() && self.beta.is_finite()) {
            return Err(Error::input("alpha and beta must be finite"));
        }
        let grid = self.grid_for(ranks)?;
        let block = self.block.unwrap_or_else(|| default_block(self.shape, grid));
        Ok(Layout { parity, checksums: self.checksums, ..Layout::new(self.shape, grid, block)? })
    }
}

fn default_block(Shape { m, n, k }: Shape, grid: Grid) -> usize {
    // A shallow panel slows the local product, which matters only once C outgrows the cache.
    let least = if m.saturating_mul(n) > 1 << 18 { 64 } else { 4 };
    let most = (k / 8).min(m / grid.rows).min(n / grid.columns);
    1 << most.clamp(least, 256).ilog2()
}

/// In floating point, as a header can claim any extents.
fn footprint(layout: &Layout, has_addend: bool) -> Footprint {
    let Shape { m, n, k } = layout.shape;
    let [height, width] = [Line::Column, Line::Row].map(|line| layout.padded(line) as f64);
    let [inner_a, inner_b] = [Line::Row, Line::Column].map(|at| layout.inner(at).count(0) as f64);
    let results = if has_addend { 2.0 } else { 1.0 } * height * width;
    let panel = layout.depth(0) as f64 * (height + width);
    let vectors = 4.0 * m as f64 + n as f64;
    let state = height * inner_a + inner_b * width + results + 2.0 * panel + vectors;
    let other = panel + 2.0 * vectors + 2.0 * k as f64 + 4.0 * STRIP as f64;
    Footprint::new((8.0 * state) as u64, (8.0 * other) as u64)
}
