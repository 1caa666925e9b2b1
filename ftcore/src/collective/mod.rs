//! The algorithms of the collectives, for Rust, C, MPI and OpenSHMEM.
//!
//! Each is a future over a [`Link`], so the same code serves a blocking call and a request. A member
//! waits for one named peer at a time, so a blocking collective needs no determinant.
//!
//! Costs are for `p` members and `n` bytes, with `log p` rounded up. `docs/internals/collectives.md`
//! has them in one table.

mod call;
mod link;
mod movement;
mod reduction;
mod schedule;
mod scratch;

pub use call::{Collective, Fit, Parts};
pub use link::Link;
pub use reduction::Operator;
pub(crate) use schedule::{Tree, wrapping_sum};
