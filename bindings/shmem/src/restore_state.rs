//! What a PE knows of the loss that it has been relaunched for, and of its set-up.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_int;

use ftcore_layer::Program;

use crate::pointers::Pointer;

/// What holds for a process once its set-up has ended.
pub struct Setup {
    /// Names the variables in a checkpoint, so that another build refuses them.
    pub build: String,
    pub pointers: Vec<Pointer>,
}

pub struct RestoreState {
    is_restore_due: Cell<bool>,
    /// The PEs whose loss has made it so.
    lost: RefCell<Vec<c_int>>,
    pub setup: OnceCell<Setup>,
}

impl RestoreState {
    pub fn new(program: &Program) -> Self {
        let failed = program.endpoint.failed_ranks().into_iter().map(|rank| rank.index());
        let pes = failed.filter(|&rank| rank < program.endpoint.ranks() && program.is_restarted());
        Self {
            is_restore_due: program.is_restarted().into(),
            lost: RefCell::new(pes.map(|pe| pe as c_int).collect()),
            setup: OnceCell::new(),
        }
    }

    pub fn is_restore_due(&self) -> bool {
        self.is_restore_due.get()
    }

    /// Until the next checkpoint.
    pub fn lost(&self) -> Vec<c_int> {
        self.lost.borrow().clone()
    }

    pub fn note_checkpoint(&self) {
        self.lost.take();
    }

    /// True if it was due.
    pub fn note_restore(&self) -> bool {
        self.is_restore_due.take()
    }
}
