//! What a layer gives a job, so that its checkpoints are images of the process.

use ftcore_proto::checkpoint::{ProcessImage, StoredProcess};
use ftcore_proto::ids::{Generation, StepId};

use crate::driver::SharedDriver;

/// What the process that is restored had joined the job with. It is set apart.
pub struct Handover(pub(crate) SharedDriver);

/// Which process has come back from taking an image.
pub enum Continuation<'c> {
    /// The one that has stored it.
    Original,
    /// One that has turned into it. It is given its generation again and again, until it says that it
    /// may go on.
    Restored(Handover, &'c mut dyn FnMut(Generation) -> Result<bool, String>),
}

/// Why a process cannot turn into an image.
pub enum RestoreFailure {
    /// A hash does not match.
    Damaged,
    /// No other process on this host would fare better.
    Refused(String),
}

/// Takes and restores images of a real process.
pub trait Imager {
    /// About how many bytes one would have now, or what is in its way.
    fn check(&self) -> Result<usize, String>;

    /// Shows `store` an image for the boundary before this step. `then` runs in whichever process
    /// comes back, before any other thread does.
    fn take(
        &self,
        boundary: StepId,
        store: &mut dyn FnMut(&dyn ProcessImage),
        then: &mut dyn FnMut(Continuation),
    ) -> Result<(), String>;

    /// Whether other ranks' images have parts of memory that this process maps.
    fn shares_memory(&self) -> bool;

    /// Whether this process has been started to be restored.
    fn is_to_restore(&self) -> bool;

    /// Makes the image ready, and returns what turns this process into it.
    fn stage(
        &self,
        image: &StoredProcess,
    ) -> Result<Box<dyn FnOnce(Handover) -> String>, RestoreFailure>;
}
