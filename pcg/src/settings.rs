//! How to iterate, and for how long.

use ftcore::{Error, Result};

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

/// When a solve ends. All ranks give the same.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Stop {
    /// The bound on ‖b − A·x‖/‖b‖. With 0, x is as good as double precision can tell.
    pub tolerance: f64,
    /// When to give up. The default is ten times the number of rows, and at least 1,000.
    pub max_iterations: Option<u64>,
}

impl Stop {
    /// At this tolerance, or the default limit.
    pub fn at(tolerance: f64) -> Self {
        Self { tolerance, max_iterations: None }
    }

    pub(crate) fn limit(&self, order: usize) -> u64 {
        self.max_iterations.unwrap_or((order as u64).saturating_mul(10).max(1000))
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.tolerance {
            0.0..f64::INFINITY => Ok(()),
            other => Err(Error::input(format!("the tolerance must be 0 or more, not {other}"))),
        }
    }
}
