//! The host's MPI: its types, its constants, and its functions.
//!
//! Inside the layer every function of [`ffi`] goes to the host, also those that the layer defines.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

pub use mpi::ffi::{
    self, MPI_Comm, MPI_Count, MPI_Datatype, MPI_Errhandler, MPI_Group, MPI_Info, MPI_Message,
    MPI_Op, MPI_Request, MPI_Status, MPI_Win,
};

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// MPICH has it as a `long`, which is the same to the processor.
#[allow(non_camel_case_types, reason = "the name is MPI's")]
pub type MPI_Aint = isize;

pub type Outcome<T = ()> = Result<T, c_int>;

/// A handle is a pointer in one MPI, and a number in another.
pub trait Handle: Copy {
    fn key(self) -> usize;
}

macro_rules! handles {
    ($($type:ty),*) => {$(
        impl Handle for $type {
            #[inline]
            fn key(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

handles!(MPI_Comm, MPI_Datatype, MPI_Group, MPI_Request, MPI_Message, MPI_Win);

/// The result that `call` writes through its pointer. That must be plain data.
#[inline]
pub unsafe fn out<T>(call: impl FnOnce(*mut T) -> c_int) -> T {
    let mut value = MaybeUninit::zeroed();
    call(value.as_mut_ptr());
    // SAFETY: the caller's promise.
    unsafe { value.assume_init() }
}

pub fn checked(code: c_int) -> Outcome {
    if code == 0 { Ok(()) } else { Err(code) }
}

/// For a call whose arguments have been checked, at a place where its error has nobody to go to.
#[track_caller]
pub fn expect_success(code: c_int) {
    assert!(code == 0, "the host's MPI has failed with the error {code}");
}

pub fn require(holds: bool, error: c_int) -> Outcome {
    if holds { Ok(()) } else { Err(error) }
}

pub fn count_of(count: c_int) -> Outcome<usize> {
    usize::try_from(count).map_err(|_| ERR_COUNT)
}

/// An array of the program's, which must have this many elements.
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

pub unsafe fn array_mut<'a, T>(start: *mut T, len: usize) -> &'a mut [T] {
    // SAFETY: as above.
    if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start, len) } }
}

/// Writes as many `values` as an array of the program's has `room` for.
pub unsafe fn fill(start: *mut c_int, room: c_int, values: impl IntoIterator<Item = c_int>) {
    for (index, value) in (0..room.max(0) as usize).zip(values) {
        // SAFETY: as above.
        unsafe { start.add(index).write(value) };
    }
}

pub fn is_in_place(buffer: *const c_void) -> bool {
    buffer == IN_PLACE.cast_const()
}
