//! What an endpoint keeps for the stops of a program with no marks.

use std::cell::Cell;
use std::ptr::NonNull;

/// What ends an iteration at a stop.
pub trait Stopper {
    /// Whether an image could be taken now. If not, the supervisor has been told.
    fn can_stop(&self) -> bool;
    /// True if the step has ended.
    fn stop(&self) -> bool;
}

#[derive(Default)]
pub(super) struct Stops {
    pub stopper: Cell<Option<NonNull<dyn Stopper>>>,
    /// The things that the program's side has of the rank's, and which a restore would not find.
    pub loans: Cell<usize>,
    pub exclusive_locks: Cell<usize>,
    /// The calls that have begun since a stop was wanted, and how many may.
    pub passed: Cell<u32>,
    pub respite: Cell<u32>,
}
