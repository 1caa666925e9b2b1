//! Puts, gets and atomics. None of them waits.

use std::ffi::{c_int, c_void};

use bytemuck::Pod;
use ftcore::{Error, Number, Rank, Result, Step, Window};

use crate::arguments::{self, Span, non_negative, with_number};
use crate::boundary::call;
use crate::constants::*;
use crate::context::Context;
use crate::windows::{Elements, Windows, with_window};

/// The remote side of an access, in bytes.
#[derive(Clone, Copy)]
struct Target {
    rank: Rank,
    elements: Elements,
    offset: usize,
    len: usize,
}

impl Target {
    /// The access in the window's elements: its start, and its length.
    fn run<T>(&self, _: Window<T>, local: Span) -> Result<(usize, usize)> {
        let (size, Self { offset, len, .. }) = (size_of::<T>(), *self);
        if local.len != len {
            Err(Error::program(format!("it has {} bytes here, and {len} at the target", local.len)))
        } else if !len.is_multiple_of(size) {
            Err(Error::program(format!("this window's unit allows only multiples of {size} bytes")))
        } else {
            Ok((offset / size, len / size))
        }
    }

    fn numbers<T: Pod>(&self) -> Result<Window<T>> {
        let window = match self.elements {
            Elements::One(_) => None,
            Elements::Four(window) => window.cast(),
            Elements::Eight(window) => window.cast(),
        };
        window.ok_or_else(|| {
            let size = size_of::<T>();
            Error::program(format!("this datatype needs a window whose unit is {size} bytes"))
        })
    }
}

/// Runs `access` unless its target is `FTCORE_PROC_NULL`.
fn issue(
    name: &str,
    (rank, disp, count, datatype, win): (c_int, isize, c_int, ftcore_datatype, ftcore_win),
    access: impl FnOnce(&Step, &mut Windows, Target) -> Result<()>,
) -> c_int {
    call(name, |Context { state, windows, .. }| {
        let (step, entry) = (state.step()?, windows.get(win)?);
        if rank == FTCORE_PROC_NULL {
            return Ok(());
        }
        let target = Target {
            rank: arguments::rank(rank)?,
            elements: entry.elements,
            offset: non_negative("displacement", disp)?.saturating_mul(entry.unit),
            len: arguments::bytes(count, datatype)?,
        };
        access(step, windows, target)
    })
}

fn check_same(datatype: ftcore_datatype, target_datatype: ftcore_datatype) -> Result<()> {
    let why = || Error::program("an atomic has the same datatype on both sides");
    (datatype == target_datatype).then_some(()).ok_or_else(why)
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
    let target = (target_rank, target_disp, target_count, target_datatype, win);
    issue("ftcore_put", target, |step, _, target| {
        // SAFETY: the caller's promise.
        let origin = unsafe { Span::of(origin_addr, origin_count, origin_datatype) }?;
        with_window!(target.elements, window => {
            step.put(&window, target.rank, target.run(window, origin)?.0, &origin.elements())
        })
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
    let target = (target_rank, target_disp, target_count, target_datatype, win);
    issue("ftcore_get", target, |step, windows, target| {
        // SAFETY: the caller's promise.
        let origin = unsafe { Span::of(origin_addr, origin_count, origin_datatype) }?;
        with_window!(target.elements, window => {
            let (at, len) = target.run(window, origin)?;
            windows.expect(target.rank, step.get(&window, target.rank, at, len)?, origin);
        });
        Ok(())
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
    let target = (target_rank, target_disp, target_count, target_datatype, win);
    issue("ftcore_accumulate", target, |step, _, target| {
        check_same(origin_datatype, target_datatype)?;
        // SAFETY: the caller's promise.
        let origin = unsafe { Span::of(origin_addr, origin_count, origin_datatype) }?;
        with_number!(target_datatype, T => {
            let window = target.numbers::<T>()?;
            let (at, _) = target.run(window, origin)?;
            step.accumulate(&window, target.rank, at, &origin.elements(), arguments::op(op)?)
        })
    })
}

/// With no `origin`, it only reads.
fn get_accumulate<T: Number>(
    (step, windows, target): (&Step, &mut Windows, Target),
    origin: Option<Span>,
    result: Span,
    op: ftcore_op,
) -> Result<()> {
    let (window, op) = (target.numbers::<T>()?, arguments::op(op)?);
    let (at, len) = target.run(window, result)?;
    let fetch = match origin {
        None => step.get(&window, target.rank, at, len)?,
        Some(origin) => {
            target.run(window, origin)?;
            step.get_accumulate(&window, target.rank, at, &origin.elements(), op)?
        }
    };
    windows.expect(target.rank, fetch, result);
    Ok(())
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
    let target = (target_rank, target_disp, target_count, target_datatype, win);
    issue("ftcore_get_accumulate", target, |step, windows, target| {
        check_same(result_datatype, target_datatype)?;
        let origin = (op != FTCORE_NO_OP).then(|| {
            check_same(origin_datatype, target_datatype)?;
            // SAFETY: the caller's promise.
            unsafe { Span::of(origin_addr, origin_count, origin_datatype) }
        });
        // SAFETY: the caller's promise.
        let result = unsafe { Span::of(result_addr, result_count, result_datatype) }?;
        with_number!(target_datatype, T => {
            get_accumulate::<T>((step, windows, target), origin.transpose()?, result, op)
        })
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
    let target = (target_rank, target_disp, 1, datatype, win);
    issue("ftcore_fetch_and_op", target, |step, windows, target| {
        // SAFETY: the caller's promise.
        let one = |address| unsafe { Span::of(address, 1, datatype) };
        let origin = (op != FTCORE_NO_OP).then(|| one(origin_addr)).transpose()?;
        with_number!(datatype, T => {
            get_accumulate::<T>((step, windows, target), origin, one(result_addr)?, op)
        })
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
    let target = (target_rank, target_disp, 1, datatype, win);
    issue("ftcore_compare_and_swap", target, |step, windows, target| {
        // SAFETY: the caller's promise.
        let one = |address| unsafe { Span::of(address, 1, datatype) };
        let (new, expected, result) = (one(origin_addr)?, one(compare_addr)?, one(result_addr)?);
        with_number!(datatype, T => {
            let window = target.numbers::<T>()?;
            let (at, _) = target.run(window, new)?;
            let (expected, new) = (expected.elements(), new.elements());
            let fetch = step.compare_and_swap(&window, target.rank, at, &expected, &new)?;
            windows.expect(target.rank, fetch, result);
            Ok(())
        })
    })
}
