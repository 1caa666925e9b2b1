//! Puts, gets and atomics. None of them waits.

use std::ffi::{c_int, c_void};

use ftcore::{Error, Op, Rank, Result, Scalar, Step, UntypedWindow};

use crate::arguments::{self, Named, ProgramBytes, bytes, named, non_negative, with_datatype};
use crate::boundary::call;
use crate::constants::*;
use crate::context::Context;
use crate::window_table::WindowTable;

/// An access whose window, rank and displacement have been checked.
struct CheckedAccess<'a> {
    step: &'a Step<'static>,
    windows: &'a mut WindowTable,
    window: UntypedWindow,
    target: Rank,
    displacement: usize,
}

impl CheckedAccess<'_> {
    fn get(&mut self, result: ProgramBytes) -> Result<()> {
        let fetch =
            self.step.get_untyped(&self.window, self.target, self.displacement, result.len)?;
        self.windows.queue_fetch(self.target, fetch, result);
        Ok(())
    }

    fn accumulate<T: Scalar>(&self, origin: ProgramBytes, op: Op) -> Result<()> {
        // SAFETY: issuing an access writes none of the program's memory.
        let data = unsafe { origin.elements::<T>() };
        self.step.accumulate_untyped(&self.window, self.target, self.displacement, &data, op)
    }

    /// `origin` may be shorter than `result`, and is empty for `FTCORE_NO_OP`.
    fn get_accumulate<T: Scalar>(
        &mut self,
        origin: ProgramBytes,
        result: ProgramBytes,
        op: Op,
    ) -> Result<()> {
        if origin.len < result.len {
            // No other access comes between the two, since one flush or fence applies both.
            self.get(result)?;
            return self.accumulate::<T>(origin, op);
        }
        let Self { step, window, target, displacement, .. } = *self;
        // SAFETY: issuing an access writes none of the program's memory.
        let data = unsafe { origin.elements::<T>() };
        let fetch = step.get_accumulate_untyped(&window, target, displacement, &data, op)?;
        self.windows.queue_fetch(target, fetch, result);
        Ok(())
    }
}

/// Runs `work` unless the target is `FTCORE_PROC_NULL`.
fn issue(
    name: &str,
    (target_rank, target_disp, win): (c_int, isize, ftcore_win),
    work: impl FnOnce(CheckedAccess) -> Result<()>,
) -> c_int {
    call(name, |Context { state, windows, ranks, .. }| {
        let window = windows.get(win)?.handle;
        let Some(target) = arguments::peer(named!(target_rank), *ranks)? else { return Ok(()) };
        let displacement = non_negative("target_disp", target_disp)?;
        work(CheckedAccess { step: state.step()?, windows, window, target, displacement })
    })
}

/// As in a send and its receive, the side that is written may be the larger.
fn check_fits((from, sent): Named<usize>, (to, room): Named<usize>) -> Result<()> {
    let why = || Error::program(format!("{from} makes {sent} bytes, but {to} only {room}"));
    (sent <= room).then_some(()).ok_or_else(why)
}

fn check_same((name, datatype): Named<ftcore_datatype>, target: ftcore_datatype) -> Result<()> {
    let why = || Error::program(format!("{name} differs from target_datatype"));
    (datatype == target).then_some(()).ok_or_else(why)
}

/// `MPI_Put`. The origin's buffer may be reused at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_put(
    origin_addr: *const c_void,
    origin_count: c_int,
    origin_datatype: ftcore_datatype,
    target_rank: c_int,
    target_disp: isize,
    target_count: c_int,
    target_datatype: ftcore_datatype,
    win: ftcore_win,
) -> c_int {
    issue("ftcore_put", (target_rank, target_disp, win), |access| {
        let sent = bytes(named!(origin_count), named!(origin_datatype))?;
        let room = bytes(named!(target_count), named!(target_datatype))?;
        check_fits(("origin_count", sent), ("target_count", room))?;
        // SAFETY: `origin_addr` has `origin_count` elements, which are only read, and only during
        // this call.
        let origin = unsafe { ProgramBytes::new(named!(origin_addr), sent) }?;
        // SAFETY: issuing an access writes none of the program's memory.
        let data = unsafe { origin.bytes() };
        access.step.put_untyped(&access.window, access.target, access.displacement, data)
    })
}

/// `MPI_Get`. The origin's buffer is written by the call that closes the epoch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_get(
    origin_addr: *mut c_void,
    origin_count: c_int,
    origin_datatype: ftcore_datatype,
    target_rank: c_int,
    target_disp: isize,
    target_count: c_int,
    target_datatype: ftcore_datatype,
    win: ftcore_win,
) -> c_int {
    issue("ftcore_get", (target_rank, target_disp, win), |mut access| {
        let room = bytes(named!(origin_count), named!(origin_datatype))?;
        let fetched = bytes(named!(target_count), named!(target_datatype))?;
        check_fits(("target_count", fetched), ("origin_count", room))?;
        // SAFETY: `origin_addr` has `origin_count` elements, which the program leaves alone until
        // the epoch is closed.
        access.get(unsafe { ProgramBytes::new(("origin_addr", origin_addr), fetched) }?)
    })
}

/// `MPI_Accumulate`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_accumulate(
    origin_addr: *const c_void,
    origin_count: c_int,
    origin_datatype: ftcore_datatype,
    target_rank: c_int,
    target_disp: isize,
    target_count: c_int,
    target_datatype: ftcore_datatype,
    op: ftcore_op,
    win: ftcore_win,
) -> c_int {
    issue("ftcore_accumulate", (target_rank, target_disp, win), |access| {
        let sent = bytes(named!(origin_count), named!(origin_datatype))?;
        let room = bytes(named!(target_count), named!(target_datatype))?;
        check_same(named!(origin_datatype), target_datatype)?;
        check_fits(("origin_count", sent), ("target_count", room))?;
        let op = arguments::op(op, target_datatype)?;
        // SAFETY: `origin_addr` has `origin_count` elements, which are read during this call.
        let origin = unsafe { ProgramBytes::new(named!(origin_addr), sent) }?;
        with_datatype!(named!(target_datatype), T => access.accumulate::<T>(origin, op))
    })
}

/// `MPI_Get_accumulate`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_get_accumulate(
    origin_addr: *const c_void,
    origin_count: c_int,
    origin_datatype: ftcore_datatype,
    result_addr: *mut c_void,
    result_count: c_int,
    result_datatype: ftcore_datatype,
    target_rank: c_int,
    target_disp: isize,
    target_count: c_int,
    target_datatype: ftcore_datatype,
    op: ftcore_op,
    win: ftcore_win,
) -> c_int {
    issue("ftcore_get_accumulate", (target_rank, target_disp, win), |mut access| {
        let room = bytes(named!(result_count), named!(result_datatype))?;
        let fetched = bytes(named!(target_count), named!(target_datatype))?;
        check_same(named!(result_datatype), target_datatype)?;
        check_fits(("target_count", fetched), ("result_count", room))?;
        let (op, mut sent) = (arguments::op(op, target_datatype)?, 0);
        if op != Op::Keep {
            sent = bytes(named!(origin_count), named!(origin_datatype))?;
            check_same(named!(origin_datatype), target_datatype)?;
            check_fits(("origin_count", sent), ("target_count", fetched))?;
        }
        // SAFETY: each buffer has as many elements as its count says. The program leaves the result
        // alone until the epoch is closed.
        let (origin, result) = unsafe {
            (
                ProgramBytes::new(named!(origin_addr), sent)?,
                ProgramBytes::new(("result_addr", result_addr), fetched)?,
            )
        };
        with_datatype!(named!(target_datatype), T => access.get_accumulate::<T>(origin, result, op))
    })
}

/// `MPI_Fetch_and_op`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_fetch_and_op(
    origin_addr: *const c_void,
    result_addr: *mut c_void,
    datatype: ftcore_datatype,
    target_rank: c_int,
    target_disp: isize,
    op: ftcore_op,
    win: ftcore_win,
) -> c_int {
    issue("ftcore_fetch_and_op", (target_rank, target_disp, win), |mut access| {
        let (size, op) = (bytes(("", 1), named!(datatype))?, arguments::op(op, datatype)?);
        let sent = if op == Op::Keep { 0 } else { size };
        if op == Op::Sum && access.target == access.step.rank() {
            access.windows.note_counter(win, (access.displacement, size), access.step.ranks())?;
        }
        // SAFETY: each buffer has one element. The program leaves the result alone until the epoch
        // is closed.
        let (origin, result) = unsafe {
            (
                ProgramBytes::new(named!(origin_addr), sent)?,
                ProgramBytes::new(("result_addr", result_addr), size)?,
            )
        };
        with_datatype!(named!(datatype), T => access.get_accumulate::<T>(origin, result, op))
    })
}

/// `MPI_Compare_and_swap`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_compare_and_swap(
    origin_addr: *const c_void,
    compare_addr: *const c_void,
    result_addr: *mut c_void,
    datatype: ftcore_datatype,
    target_rank: c_int,
    target_disp: isize,
    win: ftcore_win,
) -> c_int {
    issue("ftcore_compare_and_swap", (target_rank, target_disp, win), |access| {
        let CheckedAccess { step, windows, window, target, displacement } = access;
        let size = bytes(("", 1), named!(datatype))?;
        // SAFETY: each buffer has one element. The program leaves the result alone until the epoch
        // is closed.
        let one = |address| unsafe { ProgramBytes::new(address, size) };
        let (new, expected) = (one(named!(origin_addr))?, one(named!(compare_addr))?);
        let result = one(("result_addr", result_addr))?;
        with_datatype!(named!(datatype), T => {
            // SAFETY: issuing an access writes none of the program's memory.
            let (expected, new) = unsafe { (expected.elements::<T>(), new.elements()) };
            let fetch = step.compare_and_swap_untyped(&window, target, displacement, &expected, &new)?;
            windows.queue_fetch(target, fetch, result);
            Ok(())
        })
    })
}
