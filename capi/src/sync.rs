//! Synchronisation. Each call that completes accesses does so on all windows, and assertions are
//! hints that are not used.

use std::ffi::c_int;

use ftcore::{Error, Group, Lock, Result};

use crate::arguments;
use crate::boundary::waiting_call;
use crate::constants::*;
use crate::context::Context;
use crate::windows::{Elements, with_window};

fn on_window(
    name: &str,
    win: ftcore_win,
    work: impl FnOnce(&mut Context, Elements) -> Result<()>,
) -> c_int {
    waiting_call(name, |context| {
        let elements = context.windows.get(win)?.elements;
        work(context, elements)
    })
}

/// `MPI_Win_fence`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_fence(_assertion: c_int, win: ftcore_win) -> c_int {
    on_window("ftcore_win_fence", win, |context, _| context.wait(|_| true, |step| step.gsync()))
}

/// `MPI_Win_lock`. No lock may be held at the top of the loop.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_lock(
    lock_type: c_int,
    rank: c_int,
    _assertion: c_int,
    win: ftcore_win,
) -> c_int {
    on_window("ftcore_win_lock", win, |context, elements| {
        let kind = match lock_type {
            FTCORE_LOCK_EXCLUSIVE => Lock::Exclusive,
            FTCORE_LOCK_SHARED => Lock::Shared,
            _ => return Err(Error::program(format!("{lock_type} is not a type of lock"))),
        };
        let rank = arguments::rank(rank)?;
        with_window!(elements, window => {
            context.wait(|_| false, |step| step.lock(&window, rank, kind))
        })
    })
}

/// `MPI_Win_unlock`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_unlock(rank: c_int, win: ftcore_win) -> c_int {
    on_window("ftcore_win_unlock", win, |context, elements| {
        let rank = arguments::rank(rank)?;
        with_window!(elements, window => {
            context.wait(|target| target == rank, |step| step.unlock(&window, rank))
        })
    })
}

/// `MPI_Win_lock_all`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_lock_all(_assertion: c_int, win: ftcore_win) -> c_int {
    on_window(
        "ftcore_win_lock_all",
        win,
        |context, elements| with_window!(elements, window => context.wait(|_| false, |step| step.lock_all(&window))),
    )
}

/// `MPI_Win_unlock_all`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_unlock_all(win: ftcore_win) -> c_int {
    on_window(
        "ftcore_win_unlock_all",
        win,
        |context, elements| with_window!(elements, window => context.wait(|_| true, |step| step.unlock_all(&window))),
    )
}

/// `MPI_Win_flush`. It needs no lock.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_flush(rank: c_int, win: ftcore_win) -> c_int {
    on_window("ftcore_win_flush", win, |context, _| {
        let rank = arguments::rank(rank)?;
        context.wait(|target| target == rank, |step| step.flush(rank))
    })
}

/// `MPI_Win_flush_all`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_flush_all(win: ftcore_win) -> c_int {
    on_window("ftcore_win_flush_all", win, |context, _| {
        context.wait(|_| true, |step| step.flush_all())
    })
}

/// `MPI_Win_sync`: lets in the remote accesses that have arrived. Call it to poll this rank's
/// window, and in a long computation that others wait on.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_sync(win: ftcore_win) -> c_int {
    on_window("ftcore_win_sync", win, |context, _| context.wait(|_| false, |_| Ok(())))
}

/// `MPI_Win_post`, with a list of ranks for the group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_post(
    ranks: *const c_int,
    count: c_int,
    _assertion: c_int,
    win: ftcore_win,
) -> c_int {
    on_window("ftcore_win_post", win, |context, _| {
        // SAFETY: the caller's promise.
        let origins = Group::new(unsafe { arguments::ranks(ranks, count) }?);
        context.wait(|_| false, |step| step.post(&origins))
    })
}

/// `MPI_Win_start`, with a list of ranks for the group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_start(
    ranks: *const c_int,
    count: c_int,
    _assertion: c_int,
    win: ftcore_win,
) -> c_int {
    on_window("ftcore_win_start", win, |context, _| {
        // SAFETY: the caller's promise.
        context.windows.started = unsafe { arguments::ranks(ranks, count) }?;
        let targets = Group::new(context.windows.started.iter().copied());
        context.wait(|_| false, |step| step.start(&targets))
    })
}

/// `MPI_Win_complete`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_complete(win: ftcore_win) -> c_int {
    on_window("ftcore_win_complete", win, |context, _| {
        let targets = std::mem::take(&mut context.windows.started);
        context.wait(|target| targets.contains(&target), |step| step.complete())
    })
}

/// `MPI_Win_wait`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_wait(win: ftcore_win) -> c_int {
    on_window("ftcore_win_wait", win, |context, _| context.wait(|_| false, |step| step.wait()))
}
