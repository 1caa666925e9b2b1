//! Reed-Solomon parity: who holds it, and its arithmetic. Nothing here communicates.

mod code;
mod group;
mod kernel;

pub(crate) use code::Coefficient;
pub(crate) use group::{Group, Holding, Stripes, partition};
pub(crate) use kernel::Multiplier;
