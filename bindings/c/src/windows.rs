//! Making and freeing windows.

use std::ffi::{c_int, c_void};

use ftcore::Error;

use crate::arguments::{non_negative, write_out};
use crate::boundary::{call, call_even_after_error};
use crate::constants::{FTCORE_SUCCESS, FTCORE_WIN_NULL, ftcore_win};
use crate::context::LoopState;

/// `MPI_Win_allocate`, before the loop: `size` zeroed bytes that are protected. `baseptr` is the
/// address of a pointer. `size` and `disp_unit` may differ from rank to rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_allocate(
    size: isize,
    disp_unit: c_int,
    baseptr: *mut c_void,
    win: *mut ftcore_win,
) -> c_int {
    let returned = call("ftcore_win_allocate", |context| {
        let LoopState::Setup(job) = &mut context.state else {
            return Err(Error::program("windows are made between ftcore_init and the loop"));
        };
        if disp_unit < 1 {
            return Err(Error::program(format!("disp_unit is {disp_unit}, but must be positive")));
        }
        let made =
            context.windows.allocate(job, non_negative("size", size)?, disp_unit as usize)?;
        // SAFETY: the caller's promise.
        unsafe {
            write_out(baseptr.cast(), context.windows.get(made)?.base)?;
            write_out(win, made)
        }
    });
    if returned != FTCORE_SUCCESS {
        // A program that ignores the code fills its window next, and a crash would bury the error.
        // SAFETY: the caller's promise. A null pointer gets nothing.
        unsafe {
            let _ = write_out(baseptr.cast(), libc::calloc(size.max(1) as usize, 1));
            let _ = write_out(win, FTCORE_WIN_NULL);
        }
    }
    returned
}

/// `MPI_Win_free`. It clears the handle; the memory lasts as long as the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_free(win: *mut ftcore_win) -> c_int {
    call_even_after_error("ftcore_win_free", |context| {
        // SAFETY: the caller's promise.
        unsafe {
            context.windows.get(win.as_ref().copied().unwrap_or(FTCORE_WIN_NULL))?;
            write_out(win, FTCORE_WIN_NULL)
        }
    })
}
