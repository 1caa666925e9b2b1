//! Messages with tags, which MPI and OpenSHMEM are carried on.
//!
//! Pieces wait in the [`Inbox`], and nothing else here changes until one is *taken*. So the order of
//! takes is all that timing decides, and whatever a test, a probe or a wildcard finds follows from it.

mod inbox;
mod matching;
mod payload;

pub use inbox::Inbox;
pub use matching::{Destination, Matcher, Pattern, Progress, SavedMessage, Slot};

pub use crate::packet::{Envelope, Tag};
