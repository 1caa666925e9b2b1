//! Products of the caller's matrices, within the caller's steps.

use ftcore::{Job, Result, Step};
use ndarray::Ix2;
use slices::{Input, Output, refuse_checksum_ranks};

use crate::blas;
use crate::layout::{Layout, Line};
use crate::shape::{Grid, Shape};
use crate::summa::{Factors, Summa};

/// The part of a matrix that one rank holds: the elements at these rows and columns, in this order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// Rows of the whole matrix, from 0 and ascending.
    pub rows: Vec<usize>,
    /// Its columns, likewise.
    pub columns: Vec<usize>,
}

impl Part {
    /// The shape of the rank's array.
    pub fn shape(&self) -> [usize; 2] {
        [self.rows.len(), self.columns.len()]
    }
}

/// Computes C = αAB + βC for matrices of one shape, any number of times, within the caller's steps.
///
/// The matrices are block-cyclic over a grid of all ranks, as ScaLAPACK's are. A `Gemm` has no protected
/// state, and the job's protocol protects its calls like the rest of a step.
///
/// ```
/// use ftcore::ndarray::Array2;
/// use ftcore::{Options, sim::Sim};
/// use pdgemm::{Gemm, Grid, Shape};
///
/// Sim::new(Options::new(4)).check(|job| {
///     let gemm = Gemm::new(job, "gemm", Shape { m: 5, n: 5, k: 5 }, Grid::squarest(4), 2)?;
///     let ones = Array2::<f64>::ones(gemm.a().shape());
///     let sum = job.ndarray("sum", &Array2::<f64>::zeros(gemm.c().shape()))?;
///     job.steps(3, |step| {
///         gemm.multiply(step, 1.0, &ones, &ones, 1.0, &sum)?;
///         assert!(step.view(&sum)?.iter().all(|&x| x == 5.0 * (step.index() + 1) as f64));
///         Ok(())
///     })
/// })?;
/// # Ok::<(), ftcore::Error>(())
/// ```
pub struct Gemm(Summa);

impl Gemm {
    /// Plans the product in the job's set-up code, under a name of its own. `block` is the edge of a
    /// block; 256 suits large matrices.
    pub fn new(job: &mut Job, name: &str, shape: Shape, grid: Grid, block: usize) -> Result<Self> {
        refuse_checksum_ranks(job, "pdgemm::Gemm")?;
        grid.check(job.ranks())?;
        let layout = Layout::new(shape, grid, block)?;
        let place = layout.place_of(job.rank())?;
        blas::use_threads(job.threads());
        let mut arrivals = |factor: &str, line: Line| {
            let width = layout.outer(line.across()).count(line.across().member(place));
            let name = format!("{name}.{factor}");
            Summa::arrivals(&layout, (&name, line, width), |name, len| job.scratch(name, len))
        };
        let arrivals = [arrivals("a", Line::Row)?, arrivals("b", Line::Column)?];
        Ok(Self(Summa { layout, place, arrivals }))
    }

    /// This rank's part of A.
    pub fn a(&self) -> Part {
        let Summa { layout, place, .. } = &self.0;
        Part { columns: layout.inner(Line::Row).indices(place.column), ..self.c() }
    }

    /// This rank's part of B.
    pub fn b(&self) -> Part {
        let Summa { layout, place, .. } = &self.0;
        Part { rows: layout.inner(Line::Column).indices(place.row), ..self.c() }
    }

    /// This rank's part of C.
    pub fn c(&self) -> Part {
        let Summa { layout, place, .. } = &self.0;
        Part {
            rows: layout.outer(Line::Column).indices(place.row),
            columns: layout.outer(Line::Row).indices(place.column),
        }
    }

    /// C = αAB + βC, on each rank's parts. As in BLAS, C is not read if β is 0, nor A and B if α is,
    /// and C must be another array than those. Collective.
    pub fn multiply(
        &self,
        step: &mut Step,
        alpha: f64,
        a: impl Input<f64>,
        b: impl Input<f64>,
        beta: f64,
        mut c: impl Output<f64>,
    ) -> Result<()> {
        let [of_a, of_b, of_c] = [("A", self.a()), ("B", self.b()), ("C", self.c())]
            .map(|(name, part)| (name, Ix2(part.rows.len(), part.columns.len())));
        let with_factors = |step: &Step, work: &mut dyn FnMut(Factors) -> Result<()>| {
            a.read(step, of_a, |a| b.read(step, of_b, |b| work([a.t(), b.view()])))??
        };
        c.write(step, of_c, |mut c| match beta {
            0.0 => c.fill(0.0),
            1.0 => {}
            _ => c *= beta,
        })?;
        if alpha == 0.0 {
            return Ok(());
        }
        // Another rank may still be reading the last panel of the call before.
        step.gsync()?;
        with_factors(step, &mut |factors| self.0.send(step, factors, 0))?;
        for panel in 0..self.0.layout.panels() {
            step.gsync()?;
            with_factors(step, &mut |factors| {
                self.0.send(step, factors, panel + 1)?;
                c.write(step, of_c, |c| {
                    self.0.with_panel(step, factors, panel, |parts| {
                        blas::add_product(alpha, parts, c)
                    })
                })?
            })?;
        }
        Ok(())
    }
}
