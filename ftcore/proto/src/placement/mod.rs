//! Puts ranks on hosts and into groups, so that the loss of a domain takes no more of any group
//! than its redundancy covers.
//!
//! Ranks stay in blocks of neighbours, as a launcher would place them, and it is the parity groups
//! that cut across the hosts. Only a program's own checksums, whose sets are given, move ranks.

mod checksums;
mod counts;
mod layout;
mod survival;

pub use counts::loads;
pub use layout::{counts_for_assignment, lay_out, lay_out_around};
pub use survival::Survival;
