//! Reed-Solomon parity: who holds it, and its arithmetic. Nothing here communicates.

mod code;
mod group;
mod kernel;

pub use code::Coefficient;
pub use group::{Contribution, Holding, ParityGroup, Stripes, partition};
pub use kernel::{Multiplier, sum_products};
