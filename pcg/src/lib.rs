//! Fault-tolerant preconditioned conjugate gradients on ftcore.
//!
//! [`solve`] finds x in A·x = b for a symmetric positive definite A whose rows are spread over a job's ranks.
//! A is the Poisson problem, a Matrix Market file or your own [`Operator`].
//!
//! ```no_run
//! use pcg::{Matrix, Problem};
//!
//! fn program(job: &mut ftcore::Job) -> ftcore::Result<()> {
//!     let mut problem = Problem::new(Matrix::Poisson(40));
//!     problem.tolerance = 1e-10;
//!     let part = pcg::solve(job, &problem)?;
//!     println!("this rank has x for the rows {:?}", part.rows);
//!     Ok(())
//! }
//! ```
//!
//! Every protocol protects it. Under `abft` it needs [`checksum_ranks`] further ranks, which hold weighted
//! checksums of its vectors.

mod audit;
mod cholesky;
mod finish;
mod groups;
mod halo;
mod input;
mod iteration;
mod kernels;
mod operator;
mod partition;
mod poisson;
mod problem;
mod repair;
mod rows;
mod setup;
mod sliced;
mod snapshots;
mod solver;

pub use groups::{checksum_groups, checksum_ranks, group_for_hosts};
pub use operator::{Operand, Operator};
pub use problem::{Matrix, Preconditioner, Problem, Vector};
pub use solver::{Solution, solve};
