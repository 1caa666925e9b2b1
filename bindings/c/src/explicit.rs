//! The calls of a program that owns its loop.

use std::ffi::c_int;

use ftcore::{Error, Explicit, Result, Standing};

use crate::arguments::{self, ProgramBytes, write_out};
use crate::boundary::{call, loop_call};
use crate::constants::*;
use crate::context::{Context, ProgramStage};

impl Context {
    fn explicit(&mut self) -> Result<&mut Explicit<'static>> {
        match &mut self.state {
            ProgramStage::Explicit(run) => Ok(run),
            _ => Err(Error::program("the program's loop is not one of ftcore_checkpoint_all")),
        }
    }

    fn checkpoint_all(&mut self, mut work: Result<()>) -> Result<Standing> {
        self.state = match self.state.take() {
            ProgramStage::Setup(job) => {
                job.protect(&self.buffers.lend()?)?;
                ProgramStage::Explicit(job.explicit()?)
            }
            state => state,
        };
        loop {
            if self.explicit()?.step().is_ok() {
                work = self.close_step(work);
            }
            let standing = self.explicit()?.checkpoint_all(work)?;
            if standing != Standing::Saved {
                self.guard_restored_windows();
                return Ok(standing);
            }
            // Without its borrows the program must not run: a restore would miss what it wrote.
            work = self.open_step();
            if work.is_ok() {
                return Ok(standing);
            }
        }
    }

    /// If the windows are restored already, keeps a copy, since the program may store into them
    /// before it calls `ftcore_restore_all`.
    fn guard_restored_windows(&mut self) {
        if let ProgramStage::Explicit(run) = &self.state
            && let Some(step) = run.restored_step()
        {
            // An error comes again in `open_step`, and leads to another restore.
            let _ = self.windows.borrow_all(step);
            self.windows.snapshot();
        }
    }

    /// Deals with any further failure itself, until the program can run.
    fn restore_all(&mut self) -> Result<()> {
        loop {
            self.explicit()?.restore_all()?;
            self.windows.revert_and_release();
            let Err(error) = self.open_step() else { return Ok(()) };
            if self.checkpoint_all(Err(error))? != Standing::Failed {
                return Ok(());
            }
            let run = self.explicit()?;
            let lost = run.query_fault().to_vec();
            run.restart_ranks(&lost)?;
        }
    }
}

/// Completes all accesses, and saves every window and protected buffer of every rank. It comes
/// before the first work too. It returns `FTCORE_FAILURE` if the state has to be restored, and
/// `FTCORE_FINISHED` once all ranks have called `ftcore_stop`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_checkpoint_all() -> c_int {
    match loop_call(Context::checkpoint_all) {
        Ok(Standing::Saved) => FTCORE_SUCCESS,
        Ok(Standing::Failed) => FTCORE_FAILURE,
        Ok(Standing::Finished) => FTCORE_FINISHED,
        Err(code) => code,
    }
}

/// The ranks whose failure `ftcore_checkpoint_all` has reported, and how many they are: none on a
/// resume from disk. `ranks` has room for `capacity`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_query_fault(
    ranks: *mut c_int,
    capacity: c_int,
    count: *mut c_int,
) -> c_int {
    call("ftcore_query_fault", |context| {
        let lost = context.explicit()?.query_fault().iter();
        let lost: Vec<_> = lost.map(|rank| rank.index() as c_int).collect();
        let len = lost.len() as c_int;
        if len > capacity {
            return Err(Error::program(format!("{len} ranks do not fit in a list of {capacity}")));
        }
        // SAFETY: `ranks` has room for `capacity` numbers, which is enough, and `count` for one.
        unsafe {
            ProgramBytes::new(("ranks", ranks.cast()), size_of_val(&*lost))?.fill(&lost);
            write_out(count, len)
        }
    })
}

/// Waits for the replacements of the ranks that `ftcore_query_fault` has named.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_restart_ranks(ranks: *const c_int, count: c_int) -> c_int {
    call("ftcore_restart_ranks", |context| {
        // SAFETY: `ranks` has `count` numbers.
        let ranks = unsafe { arguments::group(ranks, count, context.ranks) }?;
        context.explicit()?.restart_ranks(&ranks)
    })
}

/// Puts every window and protected buffer back as the last checkpoint has it.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_restore_all() -> c_int {
    call("ftcore_restore_all", Context::restore_all)
}
