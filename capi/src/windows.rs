//! Windows, whose memory C loads and stores directly.
//!
//! A replay is right only if remote accesses fall at the same points among those loads and stores.
//! So the program holds an exclusive borrow of every window whenever it runs, and gives them up
//! only inside calls that wait. ftcore logs the order of accesses and borrows.

use std::any::Any;
use std::ffi::{c_int, c_void};

use bytemuck::Pod;
use ftcore::{Error, Fetch, Job, LocalMut, Rank, Result, Step, Window};

use crate::arguments::{Span, non_negative, write_out};
use crate::boundary::{call, query};
use crate::constants::{FTCORE_WIN_NULL, ftcore_win};
use crate::context::LoopState;

/// The widest elements that divide the displacement unit.
#[derive(Clone, Copy)]
pub(crate) enum Elements {
    One(Window<u8>),
    Four(Window<u32>),
    Eight(Window<u64>),
}

/// Evaluates `$body` with `$window` as the typed handle.
macro_rules! with_window {
    ($elements:expr, $window:ident => $body:expr) => {
        match $elements {
            $crate::windows::Elements::One($window) => $body,
            $crate::windows::Elements::Four($window) => $body,
            $crate::windows::Elements::Eight($window) => $body,
        }
    };
}
pub(crate) use with_window;

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub elements: Elements,
    /// The displacement unit, in bytes.
    pub unit: usize,
    base: *mut c_void,
}

type Delivery = Box<dyn FnOnce(&Step) -> Result<()>>;

#[derive(Default)]
pub(crate) struct Windows {
    entries: Vec<Entry>,
    loans: Vec<Box<dyn Any>>,
    /// What is to be copied to the program once its target's accesses are complete.
    fetches: Vec<(Rank, Delivery)>,
    /// The targets of `ftcore_win_start`.
    pub started: Vec<Rank>,
}

impl Windows {
    pub fn get(&self, win: ftcore_win) -> Result<Entry> {
        let index = usize::try_from(win).ok().and_then(|number| number.checked_sub(1));
        let entry = index.and_then(|index| self.entries.get(index).copied());
        entry.ok_or_else(|| Error::program(format!("{win} is not a window")))
    }

    fn allocate(&mut self, job: &mut Job, bytes: usize, unit: usize) -> Result<Entry> {
        // The unit is part of the name, so that ranks which disagree on it are found out.
        let name = format!("window {} (unit {unit})", self.entries.len() + 1);
        let elements = match unit {
            0 => return Err(Error::program("the displacement unit is 0")),
            _ if unit.is_multiple_of(8) => Elements::Eight(job.window(&name, bytes.div_ceil(8))?),
            _ if unit.is_multiple_of(4) => Elements::Four(job.window(&name, bytes.div_ceil(4))?),
            _ => Elements::One(job.window(&name, bytes)?),
        };
        let base = with_window!(elements, window => job.local_mut(&window)?.as_mut_ptr().cast());
        let entry = Entry { elements, unit, base };
        self.entries.push(entry);
        Ok(entry)
    }

    /// Borrows every window until [`release`](Self::release), which must come before the step is
    /// next changed.
    pub fn hold(&mut self, step: &Step) -> Result<()> {
        for entry in &self.entries {
            let (loan, base) = with_window!(entry.elements, window => borrow(step, window)?);
            self.loans.push(loan);
            if base != entry.base {
                return Err(Error::input(
                    "a window has moved, which C's pointers cannot follow: use --engine messages, \
                     and resume only with windows of the same sizes",
                ));
            }
        }
        Ok(())
    }

    pub fn release(&mut self) {
        self.loans.clear();
    }

    pub fn discard_step(&mut self) {
        self.release();
        self.fetches.clear();
    }

    pub fn expect<T: Pod>(&mut self, target: Rank, fetch: Fetch<T>, mut into: Span) {
        let deliver = move |step: &Step| match bytemuck::try_cast_slice_mut(into.bytes_mut()) {
            Ok(aligned) => step.take_into(fetch, aligned),
            Err(_) => into.fill(&step.take(fetch)?),
        };
        self.fetches.push((target, Box::new(deliver)));
    }

    /// The windows must be held, since a result may go into one.
    pub fn deliver(&mut self, step: &Step, completed: impl Fn(Rank) -> bool) -> Result<()> {
        let mut due = self.fetches.extract_if(.., |(target, _)| completed(*target));
        due.try_for_each(|(_, deliver)| deliver(step))
    }
}

fn borrow<T: Pod>(step: &Step, window: Window<T>) -> Result<(Box<dyn Any>, *mut c_void)> {
    let mut loan = step.local_mut(&window)?;
    let base = loan.as_mut_ptr().cast();
    // SAFETY: the loan refers to the job, which is never freed, and is released before the job is
    // next borrowed mutably.
    let loan = unsafe { std::mem::transmute::<LocalMut<'_, [T]>, LocalMut<'static, [T]>>(loan) };
    Ok((Box::new(loan), base))
}

/// `MPI_Win_allocate`, before the loop: `size` zeroed bytes that are protected. `baseptr` is the
/// address of a pointer. `disp_unit` is the same on all ranks. Atomics need it to be the size of
/// their datatype or, for 8 bytes, a multiple.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_allocate(
    size: isize,
    disp_unit: c_int,
    baseptr: *mut c_void,
    win: *mut ftcore_win,
) -> c_int {
    call("ftcore_win_allocate", |context| {
        let LoopState::Setup(job) = &mut context.state else {
            return Err(Error::program("windows are made between ftcore_init and the loop"));
        };
        let (size, unit) =
            (non_negative("size", size)?, non_negative("displacement unit", disp_unit)?);
        let entry = context.windows.allocate(job, size, unit)?;
        // SAFETY: the caller's promise.
        unsafe {
            write_out(baseptr.cast(), entry.base)?;
            write_out(win, context.windows.entries.len() as ftcore_win)
        }
    })
}

/// `MPI_Win_free`. It clears the handle; the memory lasts as long as the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_free(win: *mut ftcore_win) -> c_int {
    query(|context| {
        // SAFETY: the caller's promise.
        unsafe {
            context.windows.get(win.as_ref().copied().unwrap_or(FTCORE_WIN_NULL))?;
            write_out(win, FTCORE_WIN_NULL)
        }
    })
}
