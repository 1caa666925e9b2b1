//! Matrices that a user applies and the solver never sees.

use std::ops::Range;

/// A symmetric positive definite matrix, given by its product with a vector.
///
/// Each rank is given an equal share of consecutive rows, and the solver brings it the halo. The methods must
/// be deterministic and keep no state, as a rank's replacement calls them afresh.
///
/// ```
/// use std::ops::Range;
///
/// /// tridiag(-1, 2, -1)
/// struct Chain(usize);
///
/// impl pcg::Operator for Chain {
///     fn order(&self) -> usize {
///         self.0
///     }
///     fn diagonal(&self, _row: usize) -> f64 {
///         2.0
///     }
///     fn halo(&self, rows: Range<usize>) -> Vec<usize> {
///         rows.start.checked_sub(1).into_iter().chain((rows.end < self.0).then_some(rows.end)).collect()
///     }
///     fn apply(&self, rows: Range<usize>, x: &pcg::Operand, y: &mut [f64]) {
///         for (row, y) in rows.zip(y) {
///             let before = if row > 0 { x.at(row - 1) } else { 0.0 };
///             let after = if row + 1 < self.0 { x.at(row + 1) } else { 0.0 };
///             *y = 2.0 * x.at(row) - before - after;
///         }
///     }
/// }
///
/// let report = ftcore::sim::Sim::new(ftcore::Options::new(3))
///     .run(|job| pcg::solve(job, &pcg::Problem::new(pcg::Matrix::Operator(&Chain(20)))).map(drop));
/// assert_eq!(report.verified, Some(true));
/// ```
pub trait Operator {
    /// The number of rows, and of columns.
    fn order(&self) -> usize;

    /// The diagonal entry of a row. Jacobi divides by it, and the corruption check takes its scale from it.
    fn diagonal(&self, row: usize) -> f64;

    /// The columns outside `rows` that [`apply`](Self::apply) reads for them. Order, repeats and columns
    /// inside `rows` do not matter.
    fn halo(&self, rows: Range<usize>) -> Vec<usize>;

    /// Overwrites `y` with the given rows of A·x. `rows` is never empty.
    fn apply(&self, rows: Range<usize>, x: &Operand, y: &mut [f64]);
}

/// The part of a vector that one rank's rows need.
#[derive(Debug)]
pub struct Operand<'a> {
    pub(crate) first: usize,
    pub(crate) own: &'a [f64],
    pub(crate) halo: &'a [f64],
    pub(crate) halo_columns: &'a [usize],
}

impl Operand<'_> {
    /// The elements in this rank's own rows.
    pub fn own(&self) -> &[f64] {
        self.own
    }

    /// The elements in the halo, each once, by ascending column.
    pub fn halo(&self) -> &[f64] {
        self.halo
    }

    /// The element in `column` of the whole vector.
    ///
    /// # Panics
    /// If the column is neither among this rank's rows nor in their halo.
    #[inline]
    pub fn at(&self, column: usize) -> f64 {
        if let Some(&value) = self.own.get(column.wrapping_sub(self.first)) {
            return value;
        }
        match self.halo_columns.binary_search(&column) {
            Ok(at) => self.halo[at],
            Err(_) => panic!("the operator reads column {column}, which its halo does not list"),
        }
    }
}
