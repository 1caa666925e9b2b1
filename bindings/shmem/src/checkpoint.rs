//! Checkpoints that the program takes and restores itself.
//!
//! A loss relaunches all PEs, so none ever runs on past a failure. Each comes back from the call that took
//! its image, with the news of the loss. Without images, what they do until the restore is one more set-up,
//! and the restore is their first mark. A checkpoint stays the job's until the next is committed, so a loss
//! at any moment leads to the same place.

use ftcore::Buffer;
use ftcore::messaging::ToSupervisor;

use crate::pe::Pe;
use crate::pointers::{self, Pointer};
use crate::restore_state::Setup;

impl Pe {
    /// False if the state has to be restored first.
    pub fn checkpoint(&self) -> bool {
        self.call(|| {
            self.barrier();
            if !self.checkpoints.is_restore_due() {
                let before = self.program.restorations();
                self.checkpoints.note_checkpoint();
                self.lend(|buffers| self.program.mark(buffers));
                if self.program.restorations() != before {
                    self.checkpoints.note_loss(self.program, true);
                }
            }
            !self.checkpoints.is_restore_due()
        })
    }

    pub fn restore(&self) {
        self.call(|| {
            self.barrier();
            let (blocks, saved) = self.lend(|buffers| {
                if self.checkpoints.note_restore() {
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
