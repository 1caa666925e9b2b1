//! What to solve, and what can be known to be wrong with it before a job starts.

use std::path::Path;

use ftcore::{Error, Footprint, Options, Protocol, Result};

use crate::operator::Operator;
use crate::settings::{Preconditioner, Stop};
use crate::{input, poisson};

/// Where A comes from.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Matrix<'a> {
    /// The 7-point Laplacian on a cube with this many points an edge, stored like any other matrix.
    Poisson(usize),
    /// A Matrix Market file that every rank can read.
    File(&'a Path),
    /// A matrix that is applied, never stored.
    Operator(&'a dyn Operator),
}

/// Where b or the first x comes from.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Vector<'a> {
    /// A Matrix Market file of one column or one row.
    File(&'a Path),
    /// The value in each row, counted from 0.
    Values(&'a dyn Fn(usize) -> f64),
}

/// A linear system, how to solve it and where the answer goes.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Problem<'a> {
    /// A, which must be symmetric and positive definite.
    pub matrix: Matrix<'a>,
    /// b. The default is A·1.
    pub rhs: Option<Vector<'a>>,
    /// The first x. The default is 0.
    pub guess: Option<Vector<'a>>,
    /// The bound on ‖b − A·x‖/‖b‖. The default is 1e-8.
    pub tolerance: f64,
    /// When to give up. The default is ten times the number of rows, and at least 1,000.
    pub max_iterations: Option<u64>,
    /// The default is Jacobi.
    pub preconditioner: Preconditioner,
    /// A Matrix Market file for x, written whether or not it converged.
    pub out: Option<&'a Path>,
    /// A CSV file for ‖r‖/‖b‖ at every iteration.
    pub history: Option<&'a Path>,
}

impl<'a> Problem<'a> {
    /// The problem with every default.
    pub fn new(matrix: Matrix<'a>) -> Self {
        Self {
            matrix,
            rhs: None,
            guess: None,
            tolerance: 1e-8,
            max_iterations: None,
            preconditioner: Preconditioner::default(),
            out: None,
            history: None,
        }
    }

    /// Checks the settings, the input files' headers and that the output files can be written, for a job
    /// that has `memory` bytes in all. Returns roughly how many of them the unprotected solver needs.
    ///
    /// [`solve`](crate::solve) finds the same faults, memory apart, but only once the job is running.
    pub fn check(&self, memory: u64) -> Result<u64> {
        let (order, entries) = self.size()?;
        if let Matrix::File(path) = self.matrix {
            let needs = self.bytes(order, entries);
            input::open_matrix(path)?.check_memory(needs, memory).map_err(Error::input)?;
        }
        for (vector, member) in [(self.rhs, input::RHS), (self.guess, input::GUESS)] {
            if let Some(Vector::File(path)) = vector {
                input::open_vector(path, member, order)?;
            }
        }
        self.check_outputs()?;
        Ok(self.bytes(order, entries).try_into().unwrap_or(u64::MAX))
    }

    pub(crate) fn stop(&self) -> Stop {
        Stop { tolerance: self.tolerance, max_iterations: self.max_iterations }
    }

    pub(crate) fn check_settings(&self) -> Result<()> {
        self.stop().check()?;
        match self.matrix {
            Matrix::Poisson(edge) if !(1..=poisson::LONGEST_EDGE).contains(&edge) => {
                Err(Error::input(format!(
                    "the cube's edge must be from 1 to {}, not {edge}",
                    poisson::LONGEST_EDGE
                )))
            }
            Matrix::Operator(_) if self.preconditioner == Preconditioner::BlockCholesky => {
                Err(Error::input("incomplete Cholesky needs a stored matrix, not an operator"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_outputs(&self) -> Result<()> {
        if let Some(path) = self.out.filter(|_| self.out == self.history) {
            return Err(Error::input(format!(
                "x and the history cannot both go to {}",
                path.display()
            )));
        }
        // The guess may be replaced, since any guess leads to the answer.
        let matrix = if let Matrix::File(path) = self.matrix { Some(path) } else { None };
        let rhs = if let Some(Vector::File(path)) = self.rhs { Some(path) } else { None };
        let check = |path| mtx::NewFile::check(path, matrix.into_iter().chain(rhs));
        self.out.into_iter().chain(self.history).try_for_each(check).map_err(Error::input)
    }

    /// The state of all ranks together, without snapshots.
    fn bytes(&self, order: usize, entries: u64) -> u128 {
        // The cube's entries lie on diagonals and fit single precision. Others have an index each.
        let entry = if matches!(self.matrix, Matrix::Poisson(_)) { 5 } else { 12 };
        let row = 49 + 8 * u128::from(self.guess.is_some());
        // The factors are one triangle, with a start and a pivot for each row.
        let factors = u128::from(self.preconditioner == Preconditioner::BlockCholesky);
        (row + 12 * factors) * order as u128 + (entry + 6 * factors) * u128::from(entries)
    }

    /// The rows, and a bound on the entries that are stored.
    fn size(&self) -> Result<(usize, u64)> {
        self.check_settings()?;
        Ok(match self.matrix {
            Matrix::Poisson(edge) => (edge.pow(3), poisson::nonzeros(edge)),
            Matrix::Operator(operator) => (operator.order(), 0),
            Matrix::File(path) => {
                let header = *input::open_matrix(path)?.header();
                (header.rows, header.max_entries())
            }
        })
    }

    /// Roughly what a rank of a job with these options needs.
    pub fn footprint(&self, options: &Options) -> Result<Footprint> {
        let (order, entries) = self.size()?;
        let ranks = options.ranks.max(1) as u128;
        let (holders, snapshots) = match options.protocol {
            Protocol::Abft => (ranks + options.checksum_ranks as u128, 48 * order as u128 / ranks),
            _ => (ranks, 0),
        };
        // Checksum ranks hold snapshots alone, so a mean over all ranks gives the right sum.
        let state = self.bytes(order, entries) / holders + snapshots;
        // The set-up holds the entries as read, as assembled and as laid out.
        let entry = if matches!(self.matrix, Matrix::File(_)) { 48 } else { 25 };
        let other = (32 * order as u128 + entry * u128::from(entries)) / holders;
        let [state, other] = [state, other].map(|bytes| bytes.try_into().unwrap_or(u64::MAX));
        Ok(Footprint::new(state, other))
    }
}
