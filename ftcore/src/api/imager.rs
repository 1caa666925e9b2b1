//! What a layer gives a job, so that its checkpoints are images of the process.

use ftcore_proto::checkpoint::{ProcessImage, StoredProcess};
use ftcore_proto::ids::StepId;

use crate::driver::SharedDriver;

/// What the process that is restored had joined the job with. It is set apart.
pub struct Handover(pub(crate) SharedDriver);

/// Which process has come back from taking an image.
pub enum Continuation {
    /// The one that has stored it.
    Original,
    /// One that has turned into it.
    Restored(Handover),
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

    /// Whether this process has been started to be restored.
    fn is_to_restore(&self) -> bool;

    /// Makes the image ready, and returns what turns this process into it.
    fn stage(
        &self,
        image: &StoredProcess,
    ) -> Result<Box<dyn FnOnce(Handover) -> String>, RestoreFailure>;
}
