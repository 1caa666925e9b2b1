//! The program's windows, whose memory C loads and stores directly.
//!
//! A replay is right only if remote accesses fall at the same points among those loads and stores.
//! So the program holds an exclusive borrow of every window whenever it runs, and gives them up
//! only inside calls that wait. ftcore logs the order of accesses and borrows.
//!
//! The exception is a counter that the program itself draws from under `lock_all`, as in a pool of
//! tasks. Other ranks must not have to wait for the end of its task.

use std::collections::BTreeSet;
use std::ffi::c_void;

use bytemuck::Pod;
use ftcore::{Error, Fetch, Job, LocalMut, Rank, Result, Step, UntypedWindow};

use crate::arguments::ProgramBytes;
use crate::constants::{FTCORE_WIN_NULL, ftcore_win};

pub(crate) struct WindowState {
    pub handle: UntypedWindow,
    pub base: *mut c_void,
    pub epochs: StepEpochs,
    /// The ranks that were locked before or after the loop.
    pub outer_locks: BTreeSet<Rank>,
}

/// The epochs that this step has opened on a window, and not yet closed.
#[derive(Default)]
pub(crate) struct StepEpochs {
    pub locks: BTreeSet<Rank>,
    /// The targets of `ftcore_win_start`.
    pub started: Option<Vec<Rank>>,
    pub is_posted: bool,
    /// The displacement and the size of the counter in this rank's part.
    pub counter: Option<(usize, usize)>,
}

/// Copies a fetch's result to the program's buffer.
type CopyOut = Box<dyn FnOnce(&Step) -> Result<()>>;

#[derive(Default)]
pub(crate) struct WindowTable {
    windows: Vec<WindowState>,
    borrows: Vec<LocalMut<'static, [u8]>>,
    /// The gets and atomics that wait for their target's accesses to complete.
    fetches: Vec<(Rank, CopyOut)>,
    /// The contents of each window, from [`snapshot`](Self::snapshot).
    snapshot: Vec<Vec<u8>>,
}

impl WindowTable {
    pub fn get(&mut self, win: ftcore_win) -> Result<&mut WindowState> {
        let index = usize::try_from(win).ok().and_then(|number| number.checked_sub(1));
        index.and_then(|index| self.windows.get_mut(index)).ok_or_else(|| match win {
            FTCORE_WIN_NULL => Error::program("win is FTCORE_WIN_NULL"),
            _ => Error::program(format!("win is {win}, which ftcore_win_allocate did not return")),
        })
    }

    pub fn allocate(&mut self, job: &mut Job, bytes: usize, unit: usize) -> Result<ftcore_win> {
        let win = self.windows.len() + 1;
        // The name and the size in whole words are part of the format of checkpoints.
        let name = format!("window {win} (unit {unit})");
        let word = [8, 4].into_iter().find(|&word| unit.is_multiple_of(word)).unwrap_or(1);
        let handle = job.untyped_window(&name, bytes.next_multiple_of(word), unit)?;
        self.add(job, handle)
    }

    /// # Safety
    /// `memory` is writable and stays valid until the loop has ended. The program uses it only
    /// between calls of ftcore.
    pub unsafe fn create(
        &mut self,
        job: &mut Job,
        memory: ProgramBytes,
        unit: usize,
    ) -> Result<ftcore_win> {
        let name = format!("window {} (unit {unit})", self.windows.len() + 1);
        // SAFETY: the memory outlasts the loop, and the program runs only while it has borrowed every window.
        let handle = unsafe { job.untyped_window_in(&name, memory.address(), unit) }?;
        self.add(job, handle)
    }

    fn add(&mut self, job: &mut Job, handle: UntypedWindow) -> Result<ftcore_win> {
        let base = job.local_mut(&handle)?.as_mut_ptr().cast();
        let (epochs, outer_locks) = Default::default();
        self.windows.push(WindowState { handle, base, epochs, outer_locks });
        Ok(self.windows.len() as ftcore_win)
    }

    /// Borrows every window until [`release`](Self::release), which must come before the step is
    /// next changed.
    pub fn borrow_all(&mut self, step: &Step) -> Result<()> {
        for (window, win) in self.windows.iter().zip(1..) {
            let mut borrow = step.local_mut(&window.handle)?;
            // A restore moves a window only to change its size, which C's pointer cannot follow.
            if borrow.as_mut_ptr().cast() != window.base {
                return Err(Error::input(format!(
                    "window {win} has {} bytes on rank {} in the checkpoint, but \
                     ftcore_win_allocate was given another size",
                    borrow.len(),
                    step.rank()
                )));
            }
            // SAFETY: the borrow refers to the job, which is never freed, and is released before
            // the job is next borrowed mutably.
            self.borrows.push(unsafe {
                std::mem::transmute::<LocalMut<'_, [u8]>, LocalMut<'static, [u8]>>(borrow)
            });
            if let Some((displacement, bytes)) = window.epochs.counter {
                // SAFETY: only C uses the memory while an epoch is open, and by MPI's rule it does
                // not load or store what other ranks' atomics may be changing.
                unsafe { step.leave_counter_open(&window.handle, displacement, bytes)? };
            }
        }
        Ok(())
    }

    /// The program has added to this number in its own part of a window of `ranks` parts.
    pub fn note_counter(
        &mut self,
        win: ftcore_win,
        counter: (usize, usize),
        ranks: usize,
    ) -> Result<()> {
        let window = self.get(win)?;
        let has_locked_all = window.epochs.locks.len() + window.outer_locks.len() == ranks;
        window.epochs.counter = has_locked_all.then_some(counter);
        Ok(())
    }

    pub fn release(&mut self) {
        self.borrows.clear();
    }

    /// Copies the windows that are borrowed.
    pub fn snapshot(&mut self) {
        self.snapshot = self.borrows.iter().map(|borrow| borrow.to_vec()).collect();
    }

    /// Undoes what the program has stored since any [`snapshot`](Self::snapshot).
    pub fn revert_and_release(&mut self) {
        let copies = std::mem::take(&mut self.snapshot);
        for (borrow, copy) in self.borrows.iter_mut().zip(copies) {
            borrow.copy_from_slice(&copy);
        }
        self.release();
    }

    pub fn check_epochs_closed(&self) -> Result<()> {
        for (WindowState { epochs, .. }, win) in self.windows.iter().zip(1..) {
            let missing = match epochs.locks.first() {
                Some(rank) => format!("ftcore_win_unlock of rank {rank}"),
                None if epochs.started.is_some() => "ftcore_win_complete".into(),
                None if epochs.is_posted => "ftcore_win_wait".into(),
                None => continue,
            };
            return Err(Error::program(format!(
                "the step ends without the {missing} on window {win}: an epoch that a step opens \
                 cannot last across the top of the loop"
            )));
        }
        Ok(())
    }

    pub fn discard_step(&mut self) {
        self.release();
        self.fetches.clear();
        self.windows.iter_mut().for_each(|window| window.epochs = StepEpochs::default());
    }

    /// `into` has the size of what is fetched.
    pub fn queue_fetch<T: Pod>(&mut self, target: Rank, fetch: Fetch<T>, mut into: ProgramBytes) {
        // SAFETY: the program has given the buffer for this result, and results are copied out one at a
        // time while it waits. A window that the buffer lies in is borrowed, so no access is applied to it.
        let copy_out =
            move |step: &Step| match bytemuck::try_cast_slice_mut(unsafe { into.bytes_mut() }) {
                Ok(aligned) => step.take_into(fetch, aligned),
                Err(_) => step.take(fetch).map(|values| into.fill(&values)),
            };
        self.fetches.push((target, Box::new(copy_out)));
    }

    /// The windows must be borrowed, since a result may go into one.
    pub fn deliver_fetches(&mut self, step: &Step, completed: impl Fn(Rank) -> bool) -> Result<()> {
        let mut due = self.fetches.extract_if(.., |(target, _)| completed(*target));
        due.try_for_each(|(_, copy_out)| copy_out(step))
    }
}
