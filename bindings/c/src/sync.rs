//! Synchronisation. A call that completes accesses does so on all windows, which MPI allows.
//! Assertions are hints, and are not used.
//!
//! No access can be made before or after the loop, so there a fence or a flush has nothing to do.
//! A lock that is taken there is only recorded: it guards no access, or else it lasts for the whole
//! loop, and then a program in which another rank asked for a conflicting one would deadlock.

use std::ffi::c_int;

use ftcore::{Error, Group, Lock, Rank, Result, Step};

use crate::arguments::{self, named};
use crate::boundary::waiting_call;
use crate::constants::*;
use crate::context::Context;

impl Context {
    /// Completes the accesses to the targets that are `completed`, if the program is in its loop.
    fn complete(
        &mut self,
        win: ftcore_win,
        completed: impl Fn(Rank) -> bool,
        call: impl FnOnce(&mut Step) -> Result<()>,
    ) -> Result<()> {
        self.windows.get(win)?;
        if self.state.is_outside_loop() { Ok(()) } else { self.wait(completed, call) }
    }

    /// Records locks on `targets`, which `call` takes.
    fn lock(
        &mut self,
        win: ftcore_win,
        targets: impl IntoIterator<Item = Rank>,
        call: impl FnOnce(&mut Step) -> Result<()>,
    ) -> Result<()> {
        let (window, is_outside) = (self.windows.get(win)?, self.state.is_outside_loop());
        for rank in targets {
            if window.outer_locks.contains(&rank) || window.epochs.locks.contains(&rank) {
                return Err(Error::program(format!(
                    "rank {rank} is locked already in window {win}"
                )));
            }
            if is_outside { &mut window.outer_locks } else { &mut window.epochs.locks }
                .insert(rank);
        }
        self.complete(win, |_| false, call)
    }

    fn forget_lock(&mut self, win: ftcore_win, rank: Rank) -> Result<()> {
        let (window, is_outside) = (self.windows.get(win)?, self.state.is_outside_loop());
        let locks = if is_outside { &mut window.outer_locks } else { &mut window.epochs.locks };
        if locks.remove(&rank) {
            window.epochs.counter = None;
            return Ok(());
        }
        Err(Error::program(if window.outer_locks.contains(&rank) {
            format!("rank {rank} was locked before the loop, so it can only be unlocked after it")
        } else {
            format!("rank {rank} is not locked in window {win}")
        }))
    }
}

/// `MPI_Win_fence`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_fence(_assertion: c_int, win: ftcore_win) -> c_int {
    waiting_call("ftcore_win_fence", |context| context.complete(win, |_| true, |step| step.gsync()))
}

/// `MPI_Win_lock`. A lock is released in the step that takes it. One from before the loop may last
/// until after it.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_lock(
    lock_type: c_int,
    rank: c_int,
    _assertion: c_int,
    win: ftcore_win,
) -> c_int {
    waiting_call("ftcore_win_lock", |context| {
        let window = context.windows.get(win)?.handle;
        let kind = match lock_type {
            FTCORE_LOCK_EXCLUSIVE => Lock::Exclusive,
            FTCORE_LOCK_SHARED => Lock::Shared,
            _ => {
                let why = "lock_type is neither FTCORE_LOCK_EXCLUSIVE nor FTCORE_LOCK_SHARED";
                return Err(Error::program(why));
            }
        };
        let Some(rank) = arguments::peer(named!(rank), context.ranks)? else { return Ok(()) };
        let outcome = context.lock(win, [rank], |step| step.lock(&window, rank, kind));
        if outcome.as_ref().is_err_and(Error::is_hole) {
            context.forget_lock(win, rank)?;
        }
        outcome
    })
}

/// `MPI_Win_unlock`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_unlock(rank: c_int, win: ftcore_win) -> c_int {
    waiting_call("ftcore_win_unlock", |context| {
        let window = context.windows.get(win)?.handle;
        let Some(rank) = arguments::peer(named!(rank), context.ranks)? else { return Ok(()) };
        // A lock on a blank rank may have been refused, and the step says what that means.
        let is_hole = context.state.step().is_ok_and(|step| step.holes().contains(&rank));
        context
            .forget_lock(win, rank)
            .or_else(|error| if is_hole { Ok(()) } else { Err(error) })?;
        context.complete(win, |target| target == rank, |step| step.unlock(&window, rank))
    })
}

/// `MPI_Win_lock_all`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_lock_all(_assertion: c_int, win: ftcore_win) -> c_int {
    waiting_call("ftcore_win_lock_all", |context| {
        let window = context.windows.get(win)?.handle;
        context.lock(win, (0..context.ranks).map(Rank::new), |step| step.lock_all(&window))
    })
}

/// `MPI_Win_unlock_all`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_unlock_all(win: ftcore_win) -> c_int {
    waiting_call("ftcore_win_unlock_all", |context| {
        let window = context.windows.get(win)?.handle;
        (0..context.ranks).try_for_each(|rank| context.forget_lock(win, Rank::new(rank)))?;
        context.complete(win, |_| true, |step| step.unlock_all(&window))
    })
}

/// `MPI_Win_flush`. It needs no lock.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_flush(rank: c_int, win: ftcore_win) -> c_int {
    waiting_call("ftcore_win_flush", |context| {
        let rank = arguments::peer(named!(rank), context.ranks)?;
        let flush = |step: &mut Step| rank.map_or(Ok(()), |rank| step.flush(rank));
        context.complete(win, |target| Some(target) == rank, flush)
    })
}

/// `MPI_Win_flush_all`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_flush_all(win: ftcore_win) -> c_int {
    waiting_call("ftcore_win_flush_all", |context| {
        context.complete(win, |_| true, |step| step.flush_all())
    })
}

/// `MPI_Win_sync`: lets in the remote accesses that have arrived. Call it to poll this rank's
/// window, and in a long computation that others wait on.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_sync(win: ftcore_win) -> c_int {
    waiting_call("ftcore_win_sync", |context| context.complete(win, |_| false, |_| Ok(())))
}

/// `MPI_Win_post`, with a list of ranks for the group. `FTCORE_PROC_NULL` in it is skipped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_post(
    ranks: *const c_int,
    count: c_int,
    _assertion: c_int,
    win: ftcore_win,
) -> c_int {
    waiting_call("ftcore_win_post", |context| {
        // SAFETY: `ranks` has `count` numbers.
        let origins = Group::new(unsafe { arguments::group(ranks, count, context.ranks) }?);
        let window = context.windows.get(win)?;
        if std::mem::replace(&mut window.epochs.is_posted, true) {
            return Err(out_of_order(win, "ftcore_win_wait", "the last ftcore_win_post"));
        }
        let window = window.handle;
        context.wait(|_| false, |step| step.post_on(&window, &origins))
    })
}

/// `MPI_Win_start`, with a list of ranks for the group. It waits until they have posted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_win_start(
    ranks: *const c_int,
    count: c_int,
    _assertion: c_int,
    win: ftcore_win,
) -> c_int {
    waiting_call("ftcore_win_start", |context| {
        // SAFETY: `ranks` has `count` numbers.
        let targets = unsafe { arguments::group(ranks, count, context.ranks) }?;
        let window = context.windows.get(win)?;
        if window.epochs.started.replace(targets.clone()).is_some() {
            return Err(out_of_order(win, "ftcore_win_complete", "the last ftcore_win_start"));
        }
        let window = window.handle;
        context.wait(|_| false, |step| step.start_on(&window, &Group::new(targets)))
    })
}

/// `MPI_Win_complete`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_complete(win: ftcore_win) -> c_int {
    waiting_call("ftcore_win_complete", |context| {
        let window = context.windows.get(win)?;
        let why = || out_of_order(win, "ftcore_win_start", "it");
        let (targets, window) = (window.epochs.started.take().ok_or_else(why)?, window.handle);
        context.wait(|target| targets.contains(&target), |step| step.complete_on(&window))
    })
}

/// `MPI_Win_wait`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_win_wait(win: ftcore_win) -> c_int {
    waiting_call("ftcore_win_wait", |context| {
        let window = context.windows.get(win)?;
        if !std::mem::take(&mut window.epochs.is_posted) {
            return Err(out_of_order(win, "ftcore_win_post", "it"));
        }
        let window = window.handle;
        context.wait(|_| false, |step| step.wait_on(&window))
    })
}

fn out_of_order(win: ftcore_win, missing: &str, unmatched: &str) -> Error {
    Error::program(format!("window {win} has had no {missing} to match {unmatched}"))
}
