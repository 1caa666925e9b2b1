//! A distributed three-dimensional FFT on `ftcore`, and the FT benchmark of the NAS Parallel
//! Benchmarks 3.4.
//!
//! [`Fft`] transforms your own arrays within your own steps. [`run`] is the benchmark, as a whole
//! job. Both take any grid on any number of ranks.
//!
//! ```
//! use ftcore::{Options, sim::Sim};
//!
//! let problem = fft3d::Class::S.problem();
//! let report = Sim::new(Options::new(3)).run(|job| fft3d::run(job, problem));
//! assert_eq!(report.verified, Some(true));
//! ```

mod benchmark;
mod blocks;
mod dispatch;
mod edges;
mod fft;
mod layout;
mod line;
mod memory;
mod passes;
mod problem;
mod published;
mod radix;
mod random;
mod simd;
mod transform;
mod workers;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use benchmark::run;
pub use fft::{Fft, Part};
pub use num_complex::Complex64;
pub use problem::{Class, Problem, ProblemError, Size};
pub use random::starting_field;
pub use slices::{Input, Output};
pub use transform::Transform;
