//! Direct access: an origin applies its own flush to the windows of a target on its host.
//!
//! It does all that the target would have done with the flush's packet, so a direct flush has the
//! numbers, the hashes and the determinant of one that went by message, and a replay knows no
//! difference. Whatever cannot be done at once goes by message. `README.md` has the argument.

mod gate;
mod journal;
mod keeper;
mod link;
mod offer;

pub use gate::GateState;
pub use journal::{Entries, FlushTally};
pub use keeper::{Guard, Keeper};
pub use link::{DirectLink, FlushRecord, Served};
