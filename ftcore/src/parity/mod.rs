//! Reed-Solomon parity: who holds it, and its arithmetic. Nothing here communicates.

mod code;
mod group;

pub(crate) use code::{Coefficient, add_multiple, xor_of};
pub(crate) use group::{Group, Holding, Stripes, partition};
