//! The four calls of fault-tolerant OpenSHMEM.

use std::ffi::c_int;

use ftcore::messaging::ProgramKind;

use crate::entry::with;
use crate::pe::Pe;

const SUCCESS: c_int = 0;
const FAILURE: c_int = 1;
const PE_LOST: c_int = 1;

/// A copy that the program frees.
fn list(pe: &Pe, values: &[c_int]) -> *mut c_int {
    // SAFETY: the block has room for the values.
    unsafe {
        let copy = libc::malloc(size_of_val(values).max(1)).cast::<c_int>();
        if copy.is_null() {
            pe.fail("there is no memory for a list");
        }
        copy.copy_from_nonoverlapping(values.as_ptr(), values.len());
        copy
    }
}

export!(["shmem_checkpoint_all"]() -> c_int, |call| with(call, |pe| {
    if pe.program.outlet.plan().program != ProgramKind::Explicit {
        pe.fail("the code that calls it was loaded only after shmem_init");
    }
    if pe.checkpoint() { SUCCESS } else { FAILURE }
}));

export!(["shmem_query_fault"](pes: Option<&mut *mut c_int>, status: Option<&mut *mut c_int>, count: Option<&mut usize>) -> c_int, |call| with(call, |pe| {
    let lost = pe.checkpoints.lost();
    pes.into_iter().for_each(|pes| *pes = list(pe, &lost));
    status.into_iter().for_each(|status| *status = list(pe, &vec![PE_LOST; lost.len()]));
    count.into_iter().for_each(|count| *count = lost.len());
    SUCCESS
}));

// A failure is reported only once the supervisor has started them all again.
export!(["shmem_restart_pes"](pes: *const c_int, count: usize) -> c_int, |call| with(call, |pe| {
    let lost = pe.checkpoints.lost();
    if let Some(living) = (0..count).map(|index| *pes.add(index)).find(|pe| !lost.contains(pe)) {
        pe.fail(format_args!("PE {living} has not been lost"));
    }
    SUCCESS
}));

export!(["shmem_restore_all"]() -> c_int, |call| {
    with(call, Pe::restore);
    SUCCESS
});
