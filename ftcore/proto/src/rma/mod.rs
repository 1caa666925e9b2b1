//! Remote memory access, for Rust, C, MPI and OpenSHMEM alike: an origin packs accesses into batches,
//! and their target applies them.

mod access;
mod apply;
mod at;
mod element;
mod flush;
mod kernel;
mod lock;
mod mailbox;
mod number;
mod origin;
mod owned;
mod region;
mod segment;
mod target;
mod wide_float;
mod word;

pub use access::{Access, Verb};
pub use apply::{Decoded, out_of_bounds};
pub use at::At;
pub use at::Shape;
pub use flush::{Flush, FlushRefusal};
pub use kernel::Kernel;
pub use lock::LockChange;
pub use mailbox::{Mailbox, Message};
pub use number::{Arithmetic, NumberType, combine};
pub use number::{Number, Op, Scalar};
pub use origin::{Claim, Origin};
pub use owned::{Anchored, Owned};
pub use region::{Exposure, Geometry, Region, RegionId, Regions};
pub use segment::Segment;
pub use target::Target;
pub use word::{WORD, Word, WordAccess, copy_bytes, read_word};
