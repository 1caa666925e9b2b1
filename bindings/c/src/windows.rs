//! Making and freeing windows.

use std::ffi::{c_int, c_void};

use ftcore::{Error, Job, Result};

use crate::arguments::{ProgramBytes, non_negative, write_out};
use crate::boundary::{call, call_even_after_error};
use crate::constants::{FTCORE_SUCCESS, FTCORE_WIN_NULL, ftcore_win};
use crate::context::ProgramStage;

fn before_loop(state: &mut ProgramStage, disp_unit: c_int) -> Result<(&mut Job, usize)> {
    match state {
        ProgramStage::Setup(job) if disp_unit > 0 => Ok((job, disp_unit as usize)),
        ProgramStage::Setup(_) => {
            Err(Error::program(format!("disp_unit is {disp_unit}, but must be positive")))
        }
        _ => Err(Error::program("windows are made between ftcore_init and the loop")),
    }
}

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
        let (job, unit) = before_loop(&mut context.state, disp_unit)?;
        let made = context.windows.allocate(job, non_negative("size", size)?, unit)?;
        // SAFETY: `baseptr` is null or has room for a pointer, and `win` for a handle.
        unsafe {
            write_out(baseptr.cast(), context.windows.get(made)?.base)?;
            write_out(win, made)
        }
    });
    if returned != FTCORE_SUCCESS {
        // A program that ignores the code fills its window next, and a crash would bury the error.
        // SAFETY: each pointer is valid for writing, or is null and gets nothing.
        unsafe {
            let _ = write_out(baseptr.cast(), libc::calloc(size.max(1) as usize, 1));
            let _ = write_out(win, FTCORE_WIN_NULL);
        }
    }
    returned
}

/// `MPI_Win_create`, before the loop: a protected window in `size` bytes of the program's own, which
/// must stay valid until the loop has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_create(
    base: *mut c_void,
    size: isize,
    disp_unit: c_int,
    win: *mut ftcore_win,
) -> c_int {
    // SAFETY: `base` has `size` writable bytes until the loop has ended, and `win` room for a
    // handle.
    call("ftcore_win_create", |context| unsafe {
        write_out(win, FTCORE_WIN_NULL)?;
        let (job, unit) = before_loop(&mut context.state, disp_unit)?;
        let memory = ProgramBytes::new(("base", base), non_negative("size", size)?)?;
        write_out(win, context.windows.create(job, memory, unit)?)
    })
}

/// `MPI_Win_free`. It clears the handle; the memory lasts as long as the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_free(win: *mut ftcore_win) -> c_int {
    call_even_after_error("ftcore_win_free", |context| {
        // SAFETY: `win` is null, or valid for reading and writing.
        unsafe {
            context.windows.get(win.as_ref().copied().unwrap_or(FTCORE_WIN_NULL))?;
            write_out(win, FTCORE_WIN_NULL)
        }
    })
}
