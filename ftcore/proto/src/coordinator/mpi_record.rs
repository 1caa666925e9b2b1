//! Whether the job's MPI goes on after a death, as far as the job has seen.
//!
//! Any stack may try, since a relaunch stands behind every attempt. But an attempt that fails can
//! cost twice the patience, so a job stops making them once they have failed as often as not.

#[derive(Default)]
pub(super) struct MpiRecord {
    survived: u32,
    failed: u32,
    /// Whether MPI has misbehaved since a death, with no recovery completed since.
    is_suspect: bool,
}

impl MpiRecord {
    /// After a death, traffic has stalled or been damaged, or a survivor has failed inside MPI.
    pub fn note_trouble(&mut self) {
        self.is_suspect = true;
    }

    /// A recovery has been completed inside the running job.
    pub fn note_survival(&mut self) {
        (self.survived, self.is_suspect) = (self.survived + 1, false);
    }

    /// The launch is given up. True if from now on every loss should mean a relaunch.
    pub fn note_relaunch(&mut self) -> bool {
        let is_to_blame = std::mem::take(&mut self.is_suspect);
        self.failed += u32::from(is_to_blame);
        is_to_blame && self.failed >= self.survived
    }
}
