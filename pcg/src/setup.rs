//! The first step: shares out the rows and builds everything that stays constant.

use std::ops::Range;

use ftcore::{Error, Group, Op, Rank, Result, Step};

use crate::kernels::dot;
use crate::solver::{Solver, System, store};
use crate::{Matrix, Preconditioner, input, partition, poisson};

/// The bits of a float that give the power of two at or below it.
const EXPONENT: u64 = 0x7ff << 52;

/// A rank's part of A, as far as the rest of the set-up needs it.
struct Part {
    halo: Vec<usize>,
    diagonal: Vec<f64>,
    nonzeros: usize,
}

impl Solver<'_> {
    pub fn set_up(&self, step: &mut Step) -> Result<()> {
        let bounds = self.share_rows(step)?;
        store(step, &self.bounds, &bounds)?;
        let (order, rows) = (bounds[step.ranks()], self.rows(step)?);
        let part = self.assemble(step, order, rows.clone())?;
        self.halo.plan(step, &bounds, self.everyone, &part.halo)?;
        for (vector, halo) in [(&self.x, true), (&self.p, true), (&self.r, false), (&self.z, false)]
        {
            step.resize_array(vector, rows.len() + if halo { part.halo.len() } else { 0 })?;
        }
        let inverse: Vec<f64> = part.diagonal.iter().map(|&entry| usable(entry).recip()).collect();
        store(step, &self.inverse_diagonal, &inverse)?;

        let bad_row = part.diagonal.iter().position(|&entry| usable(entry) != entry);
        let mut bad_row = [bad_row.map_or(u64::MAX, |at| (rows.start + at) as u64)];
        step.all_reduce(&Group::all(), &mut bad_row, Op::Min)?;
        let mut nonzeros = [part.nonzeros as u64];
        step.all_reduce(&Group::all(), &mut nonzeros, Op::Sum)?;
        let (unit, b_norm) = self.load_vectors(step, order, rows)?;
        *step.local_mut(&self.system)? = System {
            order,
            nonzeros: nonzeros[0],
            unit,
            b_norm,
            bad_row: bad_row[0].wrapping_add(1),
        };

        self.start(step)?;
        if let Some(snapshots) = &self.snapshots {
            snapshots.make_room(step, &bounds)?;
            step.checkpoint();
        }
        Ok(())
    }

    fn share_rows(&self, step: &mut Step) -> Result<Vec<usize>> {
        let ranks = step.ranks();
        let mut bounds = vec![0; ranks + 1];
        if step.rank().index() == 0 {
            self.problem.check_outputs()?;
            bounds = match self.problem.matrix {
                Matrix::Poisson(edge) => partition::balance(edge.pow(3), ranks, |row| {
                    poisson::nonzeros_before(edge, row)
                }),
                Matrix::File(path) => input::balance(path, ranks)?,
                Matrix::Operator(operator) => {
                    partition::balance(operator.order(), ranks, |row| row as u64)
                }
            };
        }
        step.broadcast(&Group::all(), Rank::new(0), &mut bounds)?;
        Ok(bounds)
    }

    fn assemble(&self, step: &mut Step, order: usize, range: Range<usize>) -> Result<Part> {
        let rows = match self.problem.matrix {
            Matrix::Poisson(edge) => poisson::rows(edge, range.clone()),
            Matrix::File(path) => input::rows(path, range.clone())?,
            Matrix::Operator(operator) => {
                let columns =
                    if range.is_empty() { Vec::new() } else { operator.halo(range.clone()) };
                let halo = outside(&range, columns.into_iter());
                if let Some(column) = halo.last().filter(|&&column| column >= order) {
                    let cause = format!(
                        "the operator's halo has column {column}, but its order is {order}"
                    );
                    return Err(Error::program(cause));
                }
                let diagonal = range.map(|row| operator.diagonal(row)).collect();
                return Ok(Part { halo, diagonal, nonzeros: 0 });
            }
        };
        let halo = outside(&range, rows.columns());
        let diagonal: Vec<f64> = range.map(|row| rows.get(row, row)).collect();
        self.matrix.fill(step, &rows, &halo)?;
        if self.problem.preconditioner == Preconditioner::BlockCholesky {
            self.factors.fill(
                step,
                &rows,
                &diagonal.iter().copied().map(usable).collect::<Vec<_>>(),
            )?;
        }
        Ok(Part { halo, diagonal, nonzeros: rows.nonzeros() })
    }

    /// Stores b and the first x. Returns their unit and, in it, ‖b‖.
    fn load_vectors(
        &self,
        step: &mut Step,
        order: usize,
        rows: Range<usize>,
    ) -> Result<(f64, f64)> {
        let mut b = match self.problem.rhs {
            Some(rhs) => input::vector(rhs, "b", order, rows.clone())?,
            None => {
                step.local_mut(&self.x)?.fill(1.0);
                self.multiply(step, &self.x)?;
                let b = step.local(&self.z)?.to_vec();
                input::require_finite(&b, "b = A·1", rows.start)?;
                b
            }
        };
        let mut largest = [b.iter().fold(0.0, |largest: f64, b| largest.max(b.abs()))];
        step.all_reduce(&Group::all(), &mut largest, Op::Max)?;
        let unit = power_of_two(largest[0]);
        b.iter_mut().for_each(|b| *b /= unit);
        store(step, &self.b, &b)?;
        if let Some(guess) = self.problem.guess {
            let mut guess = input::vector(guess, "x0", order, rows)?;
            guess.iter_mut().for_each(|x| *x /= unit);
            // For b = 0 the answer is 0, and no other x has a relative residual.
            store(step, &self.guess, if largest[0] > 0.0 { &guess } else { &[] })?;
        }
        let mut squares = [dot(&b, &b)];
        step.all_reduce(&Group::all(), &mut squares, Op::Sum)?;
        Ok((unit, squares[0].sqrt()))
    }
}

/// The normal power of two at or just below a number. Scaling by it is exact.
pub(crate) fn power_of_two(number: f64) -> f64 {
    f64::from_bits(number.to_bits() & EXPONENT).max(f64::MIN_POSITIVE)
}

/// A diagonal entry that is not positive ends the job, but only after x and its residual have been reported.
fn usable(diagonal: f64) -> f64 {
    if diagonal > 0.0 { diagonal } else { 1.0 }
}

fn outside(rows: &Range<usize>, columns: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut halo: Vec<usize> = columns.filter(|column| !rows.contains(column)).collect();
    halo.sort_unstable();
    halo.dedup();
    halo
}
