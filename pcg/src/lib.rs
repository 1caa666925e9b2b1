//! Fault-tolerant preconditioned conjugate gradients on ftcore.
//!
//! It finds x in A·x = b for a symmetric positive definite A whose rows are spread over a job's ranks.
//!
//! [`Solver`] and [`MatrixFree`] do so on your own vectors, within your own steps. [`solve`] makes one
//! solve a whole job, in which A is the Poisson problem, a Matrix Market file or your own [`Operator`]:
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

mod arrays;
mod audit;
mod cholesky;
mod groups;
mod halo;
mod input;
mod iteration;
mod job;
mod kernels;
mod operator;
mod outcome;
mod partition;
mod poisson;
mod problem;
mod repair;
mod report;
mod rows;
mod settings;
mod setup;
mod simd;
mod sliced;
mod snapshots;
mod solver;
mod state;

pub use groups::{checksum_groups, checksum_ranks, group_for_hosts};
pub use job::{Solution, solve};
pub use operator::{Operand, Operator};
pub use outcome::Outcome;
pub use problem::{Matrix, Problem, Vector};
pub use rows::Csr;
pub use settings::{Preconditioner, Stop};
pub use slices::{Input, Output};
pub use solver::{Error, MatrixFree, Solver};
