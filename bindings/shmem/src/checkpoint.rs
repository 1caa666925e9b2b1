//! Checkpoints that the program takes and restores itself.
//!
//! A loss relaunches all PEs, so none ever runs on past a failure. What they do until the restore is
//! one more set-up, and the restore is their first mark. Its checkpoint stays the job's until the
//! next is committed, so a loss at any moment leads to the same place.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_int;

use ftcore::Buffer;
use ftcore::messaging::ToSupervisor;
use ftcore_layer::Program;

use crate::pe::Pe;
use crate::pointers::{self, Pointer};

/// What holds for a process once its set-up has ended.
struct Setup {
    /// Names the variables in a checkpoint, so that another build refuses them.
    build: String,
    pointers: Vec<Pointer>,
}

pub struct Checkpoints {
    is_restore_due: Cell<bool>,
    /// The PEs whose loss has made it so.
    lost: RefCell<Vec<c_int>>,
    setup: OnceCell<Setup>,
}

impl Checkpoints {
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
}

impl Pe {
    /// False if the state has to be restored first.
    pub fn checkpoint(&self) -> bool {
        self.call(|| {
            self.barrier();
            let may_save = !self.checkpoints.is_restore_due();
            if may_save {
                self.checkpoints.lost.take();
                self.lend(|buffers| self.program.mark(buffers));
            }
            may_save
        })
    }

    pub fn restore(&self) {
        self.call(|| {
            self.barrier();
            let (blocks, saved) = self.lend(|buffers| {
                if self.checkpoints.is_restore_due.take() {
                    return self.program.mark(buffers);
                }
                if !self.program.revert(buffers).unwrap_or_else(|error| self.fail(error)) {
                    self.fail("there is no checkpoint to go back to");
                }
            });
            self.heap.borrow_mut().set_blocks(&blocks);
            self.expose_heap();
            if let Err(place) =
                pointers::translate(&self.executable, &saved, &self.setup().pointers)
            {
                self.endpoint.await_end(ToSupervisor::Unrestorable(format!(
                    "the variable at {place:#x} points into private memory that the set-up has not \
                     made, which no checkpoint holds"
                )));
            }
            self.barrier();
        });
    }

    fn setup(&self) -> &Setup {
        self.checkpoints.setup.get_or_init(|| Setup {
            build: format!("the variables of build {:016x}", self.executable.build()),
            pointers: pointers::find(&self.executable)
                .unwrap_or_else(|error| self.fail(format_args!("/proc/self/maps: {error}"))),
        })
    }

    /// Gives `work` all that a checkpoint has. Returns the heap's blocks and the pointers as it
    /// leaves them.
    fn lend(&self, work: impl FnOnce(&mut [Buffer])) -> (Vec<[usize; 2]>, Vec<Pointer>) {
        let (setup, mut heap) = (self.setup(), self.heap.borrow_mut());
        let (mut blocks, mut pointers) = (heap.blocks(), setup.pointers.clone());
        let mut buffers = Vec::new();
        for (index, segment) in self.executable.variables.iter().enumerate() {
            let name = if index == 0 { &setup.build } else { "more variables" };
            // SAFETY: the program is in a call, and no PE has an access under way.
            buffers.push(Buffer::new(name, unsafe { segment.bytes() }));
        }
        buffers.extend([
            Buffer::resizable("the symmetric heap", &mut *heap),
            Buffer::resizable("its blocks", &mut blocks),
            Buffer::resizable("pointers", &mut pointers),
        ]);
        work(&mut buffers);
        (blocks, pointers)
    }
}
