//! Messages with tags, and windows in the program's own memory: what MPI and OpenSHMEM are carried on.
//!
//! Pieces wait in the [`Inbox`], and nothing else here changes until one is *taken*. So the order of
//! takes is all that timing decides, and whatever a test, a probe or a wildcard finds follows from it.

mod access;
mod inbox;
mod matching;
mod payload;
mod record;
mod update;
mod windows;

pub use access::{AccessHead, BatchHead, Block, Combine};
pub use inbox::Inbox;
pub use matching::{Destination, Matcher, Pattern, Progress, SavedMessage, Slot};
pub use payload::Payload;
pub use record::{Playback, Recorder};
pub use update::{Update, WordOp};
pub use windows::{ExposedWindows, Segment};

pub use crate::packet::{Envelope, Tag};
