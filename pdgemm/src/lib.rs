//! C = αAB + βC on a block-cyclic grid of processes that may be killed at any moment.
//!
//! [`Gemm`] multiplies your own matrices within your own steps, and [`run`] makes one product a
//! whole job. The algorithm is SUMMA.
//!
//! In such a job, under the protocol `abft`, further process rows and columns hold
//! weighted checksums which the multiplication itself keeps true, after Bosilca, Delmas, Dongarra
//! and Langou (JPDC 2009). They rebuild lost processes without a rollback, and find corrupted
//! elements. Under any other protocol, `ftcore` protects the same code.
//!
//! ```
//! use ftcore::{Options, Protocol, sim::Sim};
//! use pdgemm::{Grid, Problem};
//!
//! let problem = Problem::random("60x50x40".parse().unwrap());
//! let mut options = Options::new(4);
//! options.protocol = Protocol::Abft;
//! options.checksum_ranks = Grid::squarest(4).checksum_ranks(options.parity);
//! options.kills = vec!["1@3".parse().unwrap()];
//! // A real job calls `ftcore::main` with the same closure.
//! let report = Sim::new(options).run(|job| pdgemm::run(job, &problem));
//! assert_eq!(report.verified, Some(true));
//! ```

mod blas;
mod code;
mod corruption;
mod gemm;
mod job;
mod layout;
mod meter;
mod output;
mod problem;
mod process;
mod random;
mod repair;
mod residual;
mod scales;
mod shape;
mod source;
mod summa;

pub use gemm::{Gemm, Part};
pub use job::run;
pub use problem::Problem;
pub use shape::{Checksums, Grid, Shape};
pub use slices::{Input, Output};
pub use source::{MatrixFile, Source};
