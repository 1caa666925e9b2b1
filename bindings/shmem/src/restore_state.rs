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
    has_image: Cell<bool>,
    /// The PEs whose loss has made it so.
    lost: RefCell<Vec<c_int>>,
    pub setup: OnceCell<Setup>,
}

impl RestoreState {
    pub fn new(program: &Program) -> Self {
        let (is_restore_due, has_image, lost, setup) = Default::default();
        let state = Self { is_restore_due, has_image, lost, setup };
        if program.is_restarted() {
            state.note_loss(program, false);
        }
        state
    }

    /// The process goes on from a checkpoint, and has all of it already if it `has_image`.
    pub fn note_loss(&self, program: &Program, has_image: bool) {
        let failed = program.endpoint.failed_ranks().into_iter().map(|rank| rank.index());
        let pes = failed.filter(|&rank| rank < program.endpoint.ranks());
        self.lost.replace(pes.map(|pe| pe as c_int).collect());
        self.is_restore_due.set(true);
        self.has_image.set(has_image);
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

    /// True if it ends a set-up that has run again.
    pub fn note_restore(&self) -> bool {
        self.is_restore_due.take() & !self.has_image.take()
    }
}
