//! Registers the program's own memory for checkpoints.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;

use crate::buffers::{Allocation, ProtectedMemory};
use ftcore::Error;

use crate::arguments::{self, ProgramBytes};
use crate::boundary::call_even_after_error;
use crate::job::join_after_mpi_init;

/// Protects `bytes` of the program's own memory, which must stay valid. Only the top of the loop
/// reads and overwrites it. Every name is given before the loop, in the same order on all ranks;
/// giving it again says that the data has moved. If its size changes, a failure means starting
/// again: see `ftcore_protect_resizable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_protect(
    name: *const c_char,
    buffer: *mut c_void,
    bytes: usize,
) -> c_int {
    join_after_mpi_init();
    call_even_after_error("ftcore_protect", |context| {
        // SAFETY: `name` ends in a NUL. `buffer` has `bytes` writable bytes until the job ends or
        // the name is given again.
        let (name, span) =
            unsafe { (arguments::text(name)?, ProgramBytes::new(("buffer", buffer), bytes)?) };
        context.buffers.set(name, ProtectedMemory::Fixed(span))
    })
}

/// Protects memory from `malloc` that grows or shrinks. `pointer` is the address of the program's
/// pointer to it, and `bytes` that of its size. Both are read at the top of the loop. A restore
/// calls `realloc` for exactly the size that was saved, and sets both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_protect_resizable(
    name: *const c_char,
    pointer: *mut c_void,
    bytes: *mut usize,
) -> c_int {
    join_after_mpi_init();
    call_even_after_error("ftcore_protect_resizable", |context| {
        let addresses = NonNull::new(pointer.cast()).zip(NonNull::new(bytes));
        let (pointer, bytes) =
            addresses.ok_or_else(|| Error::program("pointer or bytes is null"))?;
        // SAFETY: `name` is null, or ends in a NUL.
        let name = unsafe { arguments::text(name)? };
        context.buffers.set(name, ProtectedMemory::Resizable(Allocation { pointer, bytes }))
    })
}
