//! What one process holds.

use bytemuck::{Pod, Zeroable};
use ftcore::{Array, Error, Job, Result, Value, Window};

use crate::layout::{Layout, Line, Place};
use crate::residual::PROBES;

/// The most elements that one exchange of checksums or of output carries, so that it stays in
/// cache and needs little memory.
pub(crate) const STRIP: usize = 1 << 18;

/// A process's share of A or of B.
///
/// Both are stored with one row for each inner index, so A is transposed and a panel of either is
/// contiguous.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    /// The line along which its panels travel. Its checksums lie across that line.
    pub line: Line,
    pub elements: Array<f64>,
    /// The length of a stored row.
    pub width: usize,
    /// Even and odd panels as they arrive: one is multiplied while the other travels.
    pub arrivals: [Window<f64>; 2],
}

/// How far a process has come.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Progress {
    /// The panels that have been added to `product`.
    pub panels: u64,
    /// The corrupted elements that this process has corrected.
    pub corrected: u64,
    /// By how much rebuilds may have magnified rounding errors. The same on all processes.
    pub amplification: f64,
}

/// The place and the protected state of one process.
pub(crate) struct Process {
    pub layout: Layout,
    pub place: Place,
    pub alpha: f64,
    pub beta: f64,
    pub a: Operand,
    pub b: Operand,
    /// The given C, unless β is 0. It is added only at the end: its magnitudes have nothing to do
    /// with those of AB, and a checksum of their sum would lose the smaller.
    pub addend: Array<f64>,
    /// AB, as far as it has been computed.
    pub product: Array<f64>,
    /// The [`crate::scales::Scales`] of the whole problem.
    pub scales: Array<f64>,
    /// What the whole result must give when it is multiplied by the probes.
    pub expected: Array<f64>,
    pub progress: Value<Progress>,
    /// Where a strip of a weighted sum is collected.
    pub sums: Window<f64>,
}

impl Process {
    pub fn declare(job: &mut Job, layout: Layout, alpha: f64, beta: f64) -> Result<Self> {
        let place = layout.places().find(|&place| layout.rank(place) == job.rank());
        let place = place.ok_or_else(|| Error::program("this rank has no place in the grid"))?;
        let (height, width) = (layout.padded(Line::Column), layout.padded(Line::Row));
        let has_addend = beta != 0.0 && place.column < layout.grid.columns;
        let longest = height.max(width);
        let strip = STRIP.min(longest * longest.max(layout.shape.k)).max(longest);
        let progress = Progress { panels: 0, corrected: 0, amplification: 1.0 };
        Ok(Self {
            layout,
            place,
            alpha,
            beta,
            a: Operand::declare(job, "a", &layout, place, Line::Row)?,
            b: Operand::declare(job, "b", &layout, place, Line::Column)?,
            addend: job.array("c", if has_addend { height * width } else { 0 })?,
            product: job.array("product", height * width)?,
            scales: job.array("scales", 2 * layout.shape.m + layout.shape.n)?,
            expected: job.array("expected", PROBES * layout.shape.m)?,
            progress: job.value("progress", progress)?,
            sums: job.scratch("sums", if layout.checksums > 0 { strip } else { 0 })?,
        })
    }

    /// The length of a stored row of `addend` and `product`.
    pub fn width(&self) -> usize {
        self.b.width
    }

    /// The global rows (along a process column) or columns of C that are stored here as they are.
    /// A checksum process has none.
    pub fn outer(&self, line: Line) -> Vec<usize> {
        self.if_compute(self.layout.outer(line).indices(line.member(self.place)))
    }

    /// The same for the inner indices of the operand whose panels travel along `line`.
    pub fn inner(&self, line: Line) -> Vec<usize> {
        self.if_compute(self.layout.inner(line).indices(line.member(self.place)))
    }

    fn if_compute(&self, indices: Vec<usize>) -> Vec<usize> {
        if self.layout.is_compute(self.place) { indices } else { Vec::new() }
    }
}

impl Operand {
    fn declare(job: &mut Job, name: &str, layout: &Layout, at: Place, line: Line) -> Result<Self> {
        let member = line.member(at);
        let height = if member < layout.data(line) { layout.inner(line).count(member) } else { 0 };
        let width = layout.padded(line.across());
        let panel = if layout.members(line) > 1 { layout.depth(0) * width } else { 0 };
        Ok(Self {
            line,
            elements: job.array(name, height * width)?,
            width,
            arrivals: [
                job.window(&format!("{name}-even"), panel)?,
                job.window(&format!("{name}-odd"), panel)?,
            ],
        })
    }
}
