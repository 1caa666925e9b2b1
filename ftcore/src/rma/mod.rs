//! Remote memory access by messages: an origin packs accesses into batches, and their target
//! applies them.

mod access;
mod apply;
mod at;
mod mail;
mod number;
mod origin;
mod owned;
mod region;
mod target;

pub(crate) use access::{Access, Verb};
pub(crate) use apply::out_of_bounds;
pub use at::At;
pub(crate) use at::Shape;
pub(crate) use mail::{Letter, Mail};
pub(crate) use number::{Arithmetic, combine};
pub use number::{Number, Op, Scalar};
pub(crate) use origin::{Claim, Origin};
pub(crate) use owned::{Anchored, Owned};
pub(crate) use region::{Exposure, Region, RegionId, Regions};
pub(crate) use target::{LockChange, Target};
