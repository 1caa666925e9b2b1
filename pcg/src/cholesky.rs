//! Incomplete Cholesky factors L·D·Lᵀ, without fill, of a rank's diagonal block.

use ftcore::{Array, Error, Job, Result, Step};

use crate::arrays::{narrow, store};
use crate::rows::Rows;

/// A pivot that has lost more of its diagonal entry than this would make the factors unstable.
const SMALLEST_PIVOT: f64 = 1e-8;

/// The first share of the diagonal that is added to it after a failure, and how often that may double.
const FIRST_SHIFT: f64 = 1e-3;
const DOUBLINGS: i32 = 50;

/// L, without its unit diagonal, in compressed rows, and D's inverse.
#[derive(Clone, Copy)]
pub(crate) struct Cholesky {
    starts: Array<u32>,
    columns: Array<u32>,
    values: Array<f64>,
    inverse_pivots: Array<f64>,
}

impl Cholesky {
    pub fn declare(job: &mut Job, prefix: &str) -> Result<Self> {
        Ok(Self {
            starts: job.array(&format!("{prefix}factor rows"), 0)?,
            columns: job.array(&format!("{prefix}factor columns"), 0)?,
            values: job.array(&format!("{prefix}factor values"), 0)?,
            inverse_pivots: job.array(&format!("{prefix}factor pivots"), 0)?,
        })
    }

    /// Factors the block of `rows`, with the positive `diagonal` in place of its own.
    ///
    /// Dropping the fill can make a pivot negative even in a positive definite matrix. The diagonal is then
    /// enlarged until none is (Manteuffel's shift), at the latest when it dominates the rows.
    pub fn fill(&self, step: &mut Step, rows: &Rows, diagonal: &[f64]) -> Result<()> {
        let first = rows.range().start;
        let mut lower = Lower { starts: vec![0], columns: Vec::new(), values: Vec::new() };
        for row in rows.range() {
            for &(column, value) in
                rows.row(row).iter().filter(|entry| (first..row).contains(&entry.0))
            {
                lower.columns.push(narrow(column - first)?);
                lower.values.push(value);
            }
            lower.starts.push(narrow(lower.columns.len())?);
        }
        let mut shifts =
            [0.0].into_iter().chain((0..DOUBLINGS).map(|n| FIRST_SHIFT * 2f64.powi(n)));
        let (values, inverse_pivots) =
            shifts.find_map(|shift| lower.factor(diagonal, shift)).ok_or_else(|| {
                Error::program(
                    "breakdown: the matrix is not positive definite, so it has no Cholesky factors",
                )
            })?;
        store(step, &self.starts, &lower.starts)?;
        store(step, &self.columns, &lower.columns)?;
        store(step, &self.values, &values)?;
        store(step, &self.inverse_pivots, &inverse_pivots)
    }

    /// Overwrites `z` with (L·D·Lᵀ)⁻¹·z.
    pub fn solve(&self, step: &Step, z: &mut [f64]) -> Result<()> {
        let (starts, columns) = (step.local(&self.starts)?, step.local(&self.columns)?);
        let (values, inverse_pivots) =
            (step.local(&self.values)?, step.local(&self.inverse_pivots)?);
        let (starts, columns, values) = (&*starts, &*columns, &*values);
        let entries = |row: usize| {
            let range = starts[row] as usize..starts[row + 1] as usize;
            columns[range.clone()].iter().map(|&column| column as usize).zip(&values[range])
        };
        for row in 0..z.len() {
            z[row] = entries(row).fold(z[row], |sum, (column, value)| sum - value * z[column]);
        }
        z.iter_mut().zip(inverse_pivots.iter()).for_each(|(z, inverse)| *z *= inverse);
        for row in (0..z.len()).rev() {
            let solved = z[row];
            entries(row).for_each(|(column, value)| z[column] -= value * solved);
        }
        Ok(())
    }
}

/// The block's strict lower triangle.
struct Lower {
    starts: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl Lower {
    /// L's values and the inverse pivots, unless a pivot is too small.
    fn factor(&self, diagonal: &[f64], shift: f64) -> Option<(Vec<f64>, Vec<f64>)> {
        let entries = |row: usize| {
            (self.starts[row] as usize..self.starts[row + 1] as usize)
                .map(|at| (at, self.columns[at] as usize))
        };
        let mut factors = vec![0.0; self.values.len()];
        let mut inverse_pivots = Vec::with_capacity(diagonal.len());
        // The current row of L·D, scattered; zero outside its pattern, which is what drops the fill.
        let mut scattered = vec![0.0; diagonal.len()];
        for (row, &diagonal) in diagonal.iter().enumerate() {
            let mut pivot = diagonal * (1.0 + shift);
            for (at, column) in entries(row) {
                let overlap: f64 =
                    entries(column).map(|(at, shared)| factors[at] * scattered[shared]).sum();
                scattered[column] = self.values[at] - overlap;
                factors[at] = scattered[column] * inverse_pivots[column];
                pivot -= factors[at] * scattered[column];
            }
            entries(row).for_each(|(_, column)| scattered[column] = 0.0);
            inverse_pivots.push((pivot > SMALLEST_PIVOT * diagonal).then(|| pivot.recip())?);
        }
        Some((factors, inverse_pivots))
    }
}
