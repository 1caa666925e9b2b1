//! Output that counts once, and readings that a replay repeats.

use std::ffi::{c_char, c_int, c_void};
use std::time::UNIX_EPOCH;

use crate::arguments::{ProgramBytes, named, text, write_out};
use crate::boundary::call;
use crate::context::ProgramStage;
use crate::job::join_after_mpi_init;

/// Prints a line when the step completes, once however often the step is run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_print(line: *const c_char) -> c_int {
    join_after_mpi_init();
    call("ftcore_print", |context| {
        // SAFETY: `line` is null, or ends in a NUL.
        let line = unsafe { text(line) }?;
        if let ProgramStage::Carried { carrier, .. } = context.state {
            carrier.print(&line);
            return Ok(());
        }
        context.state.output(|step| step.print(&line))
    })
}

/// Adds part of the result, under a `key` of its own, to the report's digest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_digest(key: u64, data: *const c_void, bytes: usize) -> c_int {
    join_after_mpi_init();
    call("ftcore_digest", |context| {
        // SAFETY: `data` has `bytes` bytes.
        let data = unsafe { ProgramBytes::new(named!(data), bytes) }?;
        // SAFETY: a digest only reads.
        let data = unsafe { data.bytes() };
        context.state.output(|step| step.digest(key, data))
    })
}

/// Reports a check of the result. If `ok` is 0, the job ends with status 1 and that `reason`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_verify(ok: c_int, reason: *const c_char) -> c_int {
    join_after_mpi_init();
    call("ftcore_verify", |context| {
        // SAFETY: `reason` is null, or ends in a NUL.
        let reason = unsafe { text(reason) }?;
        context.state.output(|step| step.verify(ok != 0, &reason))
    })
}

/// `MPI_Wtime`. Inside the loop it is logged, so a replay reads the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_wtime(seconds: *mut f64) -> c_int {
    call("ftcore_wtime", |context| {
        let is_logged = !context.state.is_outside_loop()
            && !matches!(context.state, ProgramStage::OwnMpi(_) | ProgramStage::Carried { .. });
        let now = match is_logged {
            true => context.wait(|_| false, |step| step.now())?,
            false => UNIX_EPOCH.elapsed().unwrap_or_default(),
        };
        // SAFETY: `seconds` is null, or valid for writing.
        unsafe { write_out(seconds, now.as_secs_f64()) }
    })
}

/// A random number. A replay draws the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_random(number: *mut u64) -> c_int {
    call("ftcore_random", |context| {
        let drawn = context.wait(|_| false, |step| step.random())?;
        // SAFETY: `number` is null, or valid for writing.
        unsafe { write_out(number, drawn) }
    })
}
