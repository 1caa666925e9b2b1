//! The program's windows.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::rc::Rc;

use ahash::AHashMap;
use ftcore::messaging::Window;
use memmap2::MmapRaw;

use crate::data::Data;
use crate::flatten::named_twin;
use crate::host::*;
use crate::predefined::{is_predefined, kernel_of};
use crate::shape::Shape;

/// The memory of `MPI_Win_allocate_shared`, and each member's offset, size and unit in it.
pub struct Shared {
    pub map: MmapRaw,
    pub parts: Vec<[usize; 3]>,
}

pub struct Win {
    pub window: Window,
    pub base: *mut c_void,
    pub size: MPI_Aint,
    pub flavor: c_int,
    pub shared: Option<Shared>,
}

impl Win {
    /// The position that a call names, or `None` for `MPI_PROC_NULL`.
    pub fn target(&self, rank: c_int) -> Outcome<Option<usize>> {
        let is_member = (rank as usize) < self.window.comm.members.len();
        require(is_member || rank == PROC_NULL, ERR_RANK)
            .map(|()| is_member.then_some(rank as usize))
    }

    pub fn all(&self) -> Vec<usize> {
        (0..self.window.comm.members.len()).collect()
    }
}

#[derive(Default)]
pub struct Windows(RefCell<AHashMap<usize, Rc<Win>>>);

impl Windows {
    pub fn get(&self, handle: MPI_Win) -> Outcome<Rc<Win>> {
        self.0.borrow().get(&handle.key()).cloned().ok_or(ERR_WIN)
    }

    pub fn insert(&self, handle: MPI_Win, win: Win) {
        self.0.borrow_mut().insert(handle.key(), win.into());
    }

    pub fn remove(&self, handle: MPI_Win) {
        self.0.borrow_mut().remove(&handle.key());
    }
}

/// Names an operator and a predefined type by their numbers in Fortran, which are the same on every
/// process.
pub fn arithmetic(op: MPI_Op, mut basic: MPI_Datatype) -> Outcome<u64> {
    if op != REPLACE && op != NO_OP {
        require(is_predefined(op), ERR_OP)?;
        if !Shape::of(basic)?.is_named {
            basic = named_twin(basic)?;
        }
        kernel_of(op, basic)?;
    }
    // SAFETY: both are the host's.
    Ok(unsafe {
        u64::from(ffi::RSMPI_Op_c2f(op) as u32) << 32 | u64::from(ffi::RSMPI_Type_c2f(basic) as u32)
    })
}

/// What a target does for an accumulate.
pub fn combine(arithmetic: u64, new: &[u8], old: &mut [u8]) {
    // SAFETY: the numbers came from `arithmetic`, and the buffer of the `Data` is never used.
    unsafe {
        let (op, basic) =
            (ffi::RSMPI_Op_f2c((arithmetic >> 32) as _), ffi::RSMPI_Type_f2c(arithmetic as _));
        if op == REPLACE {
            old.copy_from_slice(new);
        } else {
            expected(Data::new(ptr::null(), 0, basic)).reduce(op, new, old);
        }
    }
}
