//! Builds what stays constant during a solve: first from A, then from b and the first x.

use std::ops::Range;

use ftcore::{Error, Group, Op, Result, Step};

use crate::arrays::{power_of_two, store};
use crate::kernels::dot;
use crate::operator::Operator;
use crate::rows::Rows;
use crate::settings::Preconditioner;
use crate::state::Cg;

/// All of these are collective, and need `bounds`.
impl Cg<'_> {
    pub fn set_rows(&self, step: &mut Step, rows: &Rows) -> Result<()> {
        let halo = outside(&rows.range(), rows.columns());
        let diagonal: Vec<f64> = rows.range().map(|row| rows.get(row, row)).collect();
        self.matrix.fill(step, rows, &halo)?;
        if self.preconditioner == Preconditioner::BlockCholesky {
            let positive: Vec<f64> = diagonal.iter().copied().map(usable).collect();
            self.factors.fill(step, rows, &positive)?;
        }
        self.set_halo(step, &halo)?;
        self.set_diagonal(step, &diagonal, rows.nonzeros())
    }

    pub fn set_operator(&self, step: &mut Step, operator: &dyn Operator) -> Result<()> {
        let rows = self.rows(step)?;
        let columns = if rows.is_empty() { Vec::new() } else { operator.halo(rows.clone()) };
        self.set_halo(step, &outside(&rows, columns.into_iter()))?;
        self.set_diagonal(step, &rows.map(|row| operator.diagonal(row)).collect::<Vec<_>>(), 0)
    }

    fn set_halo(&self, step: &mut Step, halo: &[usize]) -> Result<()> {
        let bounds = step.local(&self.bounds)?.to_vec();
        let order = bounds[step.ranks()];
        if let Some(column) = halo.last().filter(|&&column| column >= order) {
            let cause = format!("the matrix's halo has column {column}, but its order is {order}");
            return Err(Error::program(cause));
        }
        self.halo.plan(step, &bounds, self.everyone, halo)
    }

    pub fn set_diagonal(&self, step: &mut Step, diagonal: &[f64], nonzeros: usize) -> Result<()> {
        let inverse: Vec<f64> = diagonal.iter().map(|&entry| usable(entry).recip()).collect();
        store(step, &self.inverse_diagonal, &inverse)?;
        let (first, order) = (self.rows(step)?.start, step.local(&self.bounds)?[step.ranks()]);
        let bad_row = diagonal.iter().position(|&entry| usable(entry) != entry);
        let mut bad_row = [bad_row.map_or(u64::MAX, |at| (first + at) as u64)];
        step.all_reduce(&Group::all(), &mut bad_row, Op::Min)?;
        let mut nonzeros = [nonzeros as u64];
        step.all_reduce(&Group::all(), &mut nonzeros, Op::Sum)?;
        let mut system = step.local_mut(&self.system)?;
        (system.order, system.nonzeros) = (order, nonzeros[0]);
        system.bad_row = bad_row[0].wrapping_add(1);
        Ok(())
    }

    /// Sizes the vectors of the recurrence for A.
    pub fn allocate(&self, step: &mut Step) -> Result<()> {
        let (rows, halo) = (self.rows(step)?.len(), step.local(&self.halo.columns)?.len());
        let lengths =
            [(&self.x, rows + halo), (&self.p, rows + halo), (&self.r, rows), (&self.z, rows)];
        lengths.into_iter().try_for_each(|(vector, len)| step.resize_array(vector, len))
    }

    /// Stores this rank's rows of b and of the first x, which may be empty for 0.
    pub fn set_vectors(&self, step: &mut Step, mut b: Vec<f64>, mut guess: Vec<f64>) -> Result<()> {
        let mut largest = [b.iter().fold(0.0, |largest: f64, b| largest.max(b.abs()))];
        step.all_reduce(&Group::all(), &mut largest, Op::Max)?;
        let unit = power_of_two(largest[0]);
        b.iter_mut().chain(&mut guess).for_each(|value| *value /= unit);
        store(step, &self.b, &b)?;
        // For b = 0 the answer is 0, and no other x has a relative residual.
        store(step, &self.guess, if largest[0] > 0.0 { &guess } else { &[] })?;
        let mut squares = [dot(&b, &b)];
        step.all_reduce(&Group::all(), &mut squares, Op::Sum)?;
        let mut system = step.local_mut(&self.system)?;
        (system.unit, system.b_norm) = (unit, squares[0].sqrt());
        Ok(())
    }
}

/// A diagonal entry that is not positive ends the solve, but only after x and its residual are known.
fn usable(diagonal: f64) -> f64 {
    if diagonal > 0.0 { diagonal } else { 1.0 }
}

fn outside(rows: &Range<usize>, columns: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut halo: Vec<usize> = columns.filter(|column| !rows.contains(column)).collect();
    halo.sort_unstable();
    halo.dedup();
    halo
}
