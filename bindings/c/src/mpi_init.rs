//! Joins the job in the first call of a program that has only called `MPI_Init`.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use ftcore::{OwnMpi, Rank};
use mpi::ffi;

use crate::carrier::{CARRIER, MpiLayer};
use crate::context::{Context, ProgramStage};

static FINALIZE: OnceLock<extern "C" fn() -> c_int> = OnceLock::new();

pub(crate) fn carried(carrier: &'static dyn MpiLayer, owns_mpi: bool) -> Context {
    let (rank, ranks) = carrier.attach();
    Context::new(None, ProgramStage::Carried { carrier, owns_mpi }, Rank::new(rank), ranks)
}

pub(crate) fn on_host_mpi() -> Context {
    let run = OwnMpi::init_with(CARRIER.get().map(|carrier| carrier.files()));
    let (rank, ranks) = (run.rank(), run.ranks());
    Context::new(None, ProgramStage::OwnMpi(run), rank, ranks)
}

/// `None` unless MPI has been started. `MPI_Finalize` is then made to call `finalize`.
pub(crate) fn after_mpi_init(finalize: extern "C" fn() -> c_int) -> Option<Context> {
    FINALIZE.get_or_init(|| finalize);
    if let Some(&carrier) = CARRIER.get().filter(|carrier| carrier.is_active()) {
        return Some(carried(carrier, false));
    }
    let (mut is_started, mut key) = (0, 0);
    // SAFETY: the pointers are to live locals, and the callbacks have MPI's signatures.
    unsafe {
        ffi::MPI_Initialized(&mut is_started);
        (is_started != 0).then(|| {
            // `MPI_Finalize` begins by deleting this attribute.
            ffi::MPI_Comm_create_keyval(Some(no_copy), Some(finalizing), &mut key, ptr::null_mut());
            ffi::MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, ptr::null_mut());
            on_host_mpi()
        })
    }
}

type AttributePointer = *mut c_void;

unsafe extern "C" fn no_copy(
    _: ffi::MPI_Comm,
    _: c_int,
    _: AttributePointer,
    _: AttributePointer,
    _: AttributePointer,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI gives a place for the answer.
    unsafe { is_copied.write(0) };
    0
}

unsafe extern "C" fn finalizing(
    _: ffi::MPI_Comm,
    _: c_int,
    _: AttributePointer,
    _: AttributePointer,
) -> c_int {
    // An error has gone to the supervisor.
    FINALIZE.get().map(|finalize| finalize());
    0
}
