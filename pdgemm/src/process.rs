//! What one process holds.

use bytemuck::{Pod, Zeroable};
use ftcore::{Array, Error, Job, Result, Step, Value, Window};
use ndarray::{ArrayView2, ArrayViewMut2, s};

use crate::blas;
use crate::layout::{Layout, Line, Place};
use crate::summa::{Factors, Summa};

/// The number of random vectors that verify the result.
pub(crate) const PROBES: usize = 2;

/// The most elements that one exchange of checksums or of output carries, so that it stays in
/// cache and needs little memory.
pub(crate) const STRIP: usize = 1 << 18;

/// A process's share of A or of B.
///
/// Both are stored with one row for each inner index, so A is transposed and a panel of either is
/// contiguous.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    /// The line along which its panels travel.
    pub line: Line,
    pub elements: Array<f64>,
    /// The length of a stored row.
    pub width: usize,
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
    summa: Summa,
    /// The given C, unless β is 0. It is added only at the end: its magnitudes have nothing to do
    /// with those of AB, and a checksum of their sum would lose the smaller.
    pub addend: Array<f64>,
    /// AB, as far as it has been computed.
    pub product: Array<f64>,
    /// The scales of the whole problem.
    pub scales: Array<f64>,
    /// What the whole result must give when it is multiplied by the probes.
    pub expected: Array<f64>,
    pub progress: Value<Progress>,
    /// Where a strip of a weighted sum is collected.
    pub sums: Window<f64>,
}

impl Process {
    pub fn declare(job: &mut Job, layout: Layout, alpha: f64, beta: f64) -> Result<Self> {
        let place = layout.place_of(job.rank())?;
        let (height, width) = (layout.padded(Line::Column), layout.padded(Line::Row));
        let has_addend =
            beta != 0.0 && (place.column < layout.grid.columns || layout.sums_rows_only());
        let inner_scales = if layout.sums_rows_only() { layout.shape.k } else { 0 };
        let longest = height.max(width);
        let strip = STRIP.min(longest * longest.max(layout.shape.k)).max(longest);
        let progress = Progress { panels: 0, corrected: 0, amplification: 1.0 };
        let (a, of_a) = Operand::declare(job, "a", &layout, place, Line::Row)?;
        let (b, of_b) = Operand::declare(job, "b", &layout, place, Line::Column)?;
        Ok(Self {
            layout,
            place,
            alpha,
            beta,
            a,
            b,
            summa: Summa { layout, place, arrivals: [of_a, of_b] },
            addend: job.array("c", if has_addend { height * width } else { 0 })?,
            product: job.array("product", height * width)?,
            scales: job.array("scales", 2 * layout.shape.m + layout.shape.n + inner_scales)?,
            expected: job.array("expected", PROBES * layout.shape.m)?,
            progress: job.value("progress", progress)?,
            sums: job.scratch("sums", if layout.parity > 0 { strip } else { 0 })?,
        })
    }

    /// Sends this process's parts of a panel, which are there after the next gsync.
    pub fn send_panel(&self, step: &Step, panel: usize) -> Result<()> {
        self.with_factors(step, |factors| self.summa.send(step, factors, panel))
    }

    /// Lends both parts of a panel that has arrived.
    pub fn with_panel(&self, step: &Step, panel: usize, read: impl FnOnce(Factors)) -> Result<()> {
        self.with_factors(step, |factors| self.summa.with_panel(step, factors, panel, read))
    }

    /// Adds a panel that has arrived to the product, unless it is there already.
    pub fn add_panel(&self, step: &Step, panel: usize) -> Result<()> {
        let [rows, columns] = [Line::Column, Line::Row]
            .map(|line| self.layout.outer(line).count(line.member(self.place)));
        // A failure elsewhere interrupts any call on `step`. With all borrows taken first, the product
        // and its count of panels change together or not at all.
        let mut product = step.local_mut(&self.product)?;
        let mut progress = step.local_mut(&self.progress)?;
        if progress.panels > panel as u64 {
            return Ok(());
        }
        let padded = ArrayViewMut2::from_shape((self.a.width, self.b.width), &mut product);
        let used = padded.map_err(Error::program)?.slice_move(s![..rows, ..columns]);
        self.with_panel(step, panel, |parts| {
            blas::add_product(1.0, parts, used);
            progress.panels += 1;
        })
    }

    fn with_factors(&self, step: &Step, work: impl FnOnce(Factors) -> Result<()>) -> Result<()> {
        let (a, b) = (step.local(&self.a.elements)?, step.local(&self.b.elements)?);
        let [a, b] = [(&a, self.a.width), (&b, self.b.width)].map(|(elements, width)| {
            ArrayView2::from_shape((elements.len() / width, width), elements)
                .map_err(Error::program)
        });
        work([a?, b?])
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
    /// Returns the arrivals of its panels too. They are saved, since a panel arrives a step ahead.
    fn declare(
        job: &mut Job,
        name: &str,
        layout: &Layout,
        at: Place,
        line: Line,
    ) -> Result<(Self, [Window<f64>; 2])> {
        let member = line.member(at);
        let has_part = member < layout.data(line) || layout.sums_rows_only();
        let height = if has_part { layout.inner(line).count(member) } else { 0 };
        let width = layout.padded(line.across());
        let elements = job.array(name, height * width)?;
        let arrivals =
            Summa::arrivals(layout, (name, line, width), |name, len| job.window(name, len))?;
        Ok((Self { line, elements, width }, arrivals))
    }
}
