//! What to solve, and what can be known to be wrong with it before a job starts.

use std::path::Path;

use ftcore::{Error, Result};

use crate::{Operator, input, poisson};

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

/// The approximation of A whose inverse is applied to each residual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preconditioner {
    /// The identity.
    None,
    /// A's diagonal.
    #[default]
    Jacobi,
    /// Incomplete Cholesky factors, without fill, of each rank's diagonal block. Needs a stored matrix.
    BlockCholesky,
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
    /// The bound on ‖r‖/‖b‖, for the unpreconditioned residual r. The default is 1e-8.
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
        self.check_settings()?;
        let (order, needs) = match self.matrix {
            Matrix::Poisson(edge) => {
                (edge.pow(3), self.bytes(edge.pow(3), poisson::nonzeros(edge)))
            }
            Matrix::Operator(operator) => (operator.order(), self.bytes(operator.order(), 0)),
            Matrix::File(path) => {
                let reader = input::open_matrix(path)?;
                let header = reader.header();
                let needs = self.bytes(header.rows, header.max_entries());
                reader.check_memory(needs, memory).map_err(Error::input)?;
                (header.rows, needs)
            }
        };
        for vector in [self.rhs, self.guess] {
            if let Some(Vector::File(path)) = vector {
                input::open_vector(path, order)?;
            }
        }
        self.check_outputs()?;
        Ok(needs.try_into().unwrap_or(u64::MAX))
    }

    pub(crate) fn check_settings(&self) -> Result<()> {
        if !(self.tolerance > 0.0 && self.tolerance.is_finite()) {
            return Err(Error::input(format!(
                "the tolerance must be a positive number, not {}",
                self.tolerance
            )));
        }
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

    /// The protected state: seven vectors and the layout of a row, then a value and an index an entry.
    fn bytes(&self, order: usize, entries: u64) -> u128 {
        let entry = if self.preconditioner == Preconditioner::BlockCholesky { 18 } else { 12 };
        64 * order as u128 + entry * u128::from(entries)
    }
}
