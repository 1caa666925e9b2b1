//! The host's MPI: its types, its constants, and its functions.
//!
//! Inside the layer every function of [`ffi`] goes to the host, also those that the layer defines. The
//! layer calls them by their `PMPI_` names, so that no profiler takes its calls for the program's.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ftcore_os::environment;
pub use mpi::ffi::{
    self, MPI_Comm, MPI_Count, MPI_Datatype, MPI_Errhandler, MPI_File, MPI_Group, MPI_Info,
    MPI_Message, MPI_Offset, MPI_Op, MPI_Request, MPI_Status, MPI_Win,
};

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// MPICH has it as a `long`, which is the same to the processor.
#[allow(non_camel_case_types, reason = "the name is MPI's")]
pub type MPI_Aint = isize;

/// What a function's form with large counts has wider.
pub type Count = c_int;
pub type Displacement = c_int;

/// One of those, in either form.
pub trait Number: Copy {
    fn get(self) -> isize;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn get(self) -> isize {
                self as isize
            }
        }
    )*};
}

numbers!(i32, i64, isize);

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

handles!(MPI_Comm, MPI_Datatype, MPI_Group, MPI_Op, MPI_Request, MPI_Message, MPI_Win);

impl Handle for MPI_File {
    fn key(self) -> usize {
        self.addr()
    }
}

/// The result that `call` writes through its pointer.
///
/// # Safety
/// All zeros are a valid `T`, and so is whatever `call` writes.
#[inline]
pub unsafe fn out<T>(call: impl FnOnce(*mut T) -> c_int) -> Outcome<T> {
    let mut value = MaybeUninit::zeroed();
    // SAFETY: the value is zeroed or has been written, and either is a valid `T`.
    checked(call(value.as_mut_ptr())).map(|()| unsafe { value.assume_init() })
}

pub fn checked(code: c_int) -> Outcome {
    if code == 0 { Ok(()) } else { Err(code) }
}

/// For a call whose error the host has given to the program's handler. A negative code says so.
pub fn handled(code: c_int) -> Outcome {
    checked(code).map_err(|code| -code.saturating_abs())
}

/// For a call whose arguments have been checked, at a place where its error has nobody to go to.
#[track_caller]
pub fn expected<T>(outcome: Outcome<T>) -> T {
    outcome.unwrap_or_else(|code| panic!("the system MPI has failed with the error {code}"))
}

#[track_caller]
pub fn expect_success(code: c_int) {
    expected(checked(code));
}

/// A communicator of this process alone, with no attributes, whose errors return. Its first use comes
/// before the program can give `MPI_COMM_SELF` an attribute.
pub fn blank() -> MPI_Comm {
    struct Blank(MPI_Comm);
    // SAFETY: a handle is the same to all threads.
    unsafe impl Send for Blank {}
    // SAFETY: sharing a handle shares only its value.
    unsafe impl Sync for Blank {}
    // SAFETY: the pointer is to a live local.
    static BLANK: LazyLock<Blank> = LazyLock::new(|| unsafe {
        let blank = expected(out(|blank| ffi::PMPI_Comm_dup(COMM_SELF, blank)));
        expect_success(ffi::PMPI_Comm_set_errhandler(blank, ERRORS_RETURN));
        Blank(blank)
    });
    BLANK.0
}

/// A file of this process alone, for its error handler and its number in Fortran.
pub fn stand_in_file() -> Outcome<MPI_File> {
    static HAS_OPENED: AtomicBool = AtomicBool::new(false);
    // SAFETY: the name ends in a NUL, and the pointer is to a live local.
    let open = || unsafe {
        out(|file| {
            ffi::PMPI_File_open(blank(), c"/dev/null".as_ptr(), MODE_RDONLY, INFO_NULL, file)
        })
    };
    match HAS_OPENED.swap(true, Relaxed) {
        true => open(),
        // Open MPI reads this at its first file. Its other ways to share a pointer make more files.
        false => environment::with(c"OMPI_MCA_sharedfp=individual", open),
    }
}

/// For a call that may fail, and that has no communicator of ours. The host would tell the handler of
/// the world or of this process, by its version.
pub fn quietly<T>(call: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    // SAFETY: the handles are the host's, and the pointers are to live locals.
    unsafe {
        let handlers = [COMM_WORLD, COMM_SELF].map(|comm| {
            let handler = expected(out(|handler| ffi::PMPI_Comm_get_errhandler(comm, handler)));
            expect_success(ffi::PMPI_Comm_set_errhandler(comm, ERRORS_RETURN));
            (comm, handler)
        });
        let outcome = call();
        for (comm, mut handler) in handlers {
            expect_success(ffi::PMPI_Comm_set_errhandler(comm, handler));
            expect_success(ffi::PMPI_Errhandler_free(&mut handler));
        }
        outcome
    }
}

pub fn require(holds: bool, error: c_int) -> Outcome {
    if holds { Ok(()) } else { Err(error) }
}

#[inline(always)]
pub fn count_of(count: impl Number) -> Outcome<usize> {
    usize::try_from(count.get()).map_err(|_| ERR_COUNT)
}

/// An array of the program's.
///
/// # Safety
/// Unless `len` is 0, `start` is aligned and has `len` elements, which nothing writes during `'a`.
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: `start` has `len` elements that stay as they are.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// # Safety
/// Unless `len` is 0, `start` is aligned and has `len` elements, which nothing else uses during `'a`.
pub unsafe fn array_mut<'a, T>(start: *mut T, len: usize) -> &'a mut [T] {
    // SAFETY: `start` has `len` elements that are the caller's alone.
    if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start, len) } }
}

/// Writes as many `values` as an array of the program's has `room` for.
///
/// # Safety
/// `start` is aligned, and valid for writing `room` numbers.
pub unsafe fn fill(start: *mut c_int, room: c_int, values: impl IntoIterator<Item = c_int>) {
    for (index, value) in (0..room.max(0) as usize).zip(values) {
        // SAFETY: the index is below `room`.
        unsafe { start.add(index).write(value) };
    }
}

/// The value of a hint.
pub fn hint(info: MPI_Info, key: &CStr) -> Outcome<Option<CString>> {
    let (mut value, mut is_set) = (vec![0_u8; MAX_INFO_VAL as usize + 1], 0);
    if info != INFO_NULL {
        let room = value.as_mut_ptr().cast();
        // SAFETY: the key ends in a NUL, and the value has the length that MPI asks for.
        handled(unsafe {
            ffi::PMPI_Info_get(info, key.as_ptr(), MAX_INFO_VAL - 1, room, &mut is_set)
        })?;
    }
    Ok(CStr::from_bytes_until_nul(&value).ok().filter(|_| is_set != 0).map(CString::from))
}

pub fn is_in_place(buffer: *const c_void) -> bool {
    buffer == IN_PLACE.cast_const()
}
