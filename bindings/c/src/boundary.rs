//! Where errors become return codes, and panics stop.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ftcore::{Error, Result};

use crate::constants::{FTCORE_FAILURE, FTCORE_HOLE, FTCORE_SUCCESS};
use crate::context::Context;

// Neither has a destructor, so both outlast the handlers of `exit`.
thread_local! {
    static CONTEXT: ManuallyDrop<RefCell<Option<Context>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
    static MESSAGE: ManuallyDrop<RefCell<Option<CString>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// The error of the first call that came before `ftcore_init`, or from another thread. It did
/// nothing, so the job must not go on.
static STRAY_CALL: OnceLock<Error> = OnceLock::new();

/// Whether any thread has a context.
static HAS_JOINED: AtomicBool = AtomicBool::new(false);

pub(crate) fn has_joined() -> bool {
    HAS_JOINED.load(Relaxed)
}

/// The message of the last call that failed on this thread, or "". It is valid until the next fails.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_error_message() -> *const c_char {
    MESSAGE.with(|message| message.borrow().as_deref().unwrap_or_default().as_ptr())
}

fn code_of(error: &Error) -> c_int {
    match error {
        _ if error.is_interruption() => FTCORE_FAILURE,
        _ if error.is_hole() => FTCORE_HOLE,
        _ => error.status().code().into(),
    }
}

fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref().copied()).unwrap_or_default();
        Err(Error::program(format!("ftcore panicked: {text}")))
    })
}

/// Runs `work` on this thread's context, which is `None` before `ftcore_init`. `Err` is the return code.
pub(crate) fn enter<T>(work: impl FnOnce(&mut Option<Context>) -> Result<T>) -> Result<T, c_int> {
    let outcome = CONTEXT.with(|slot| match slot.try_borrow_mut() {
        Ok(mut slot) => {
            let outcome = catch_panic(|| work(&mut slot));
            slot.iter().for_each(|_| HAS_JOINED.store(true, Relaxed));
            outcome
        }
        Err(_) => Err(Error::program("ftcore is called from inside one of its calls")),
    });
    outcome.map_err(|error| {
        let text = CString::new(error.to_string().replace('\0', " ")).ok();
        MESSAGE.with(|message| message.replace(text));
        code_of(&error)
    })
}

/// The context, which is first told of any call that was made without it.
fn initialised<'a>(name: &str, slot: &'a mut Option<Context>) -> Result<&'a mut Context> {
    let Some(context) = slot else {
        let error =
            Error::program(format!("{name}: ftcore_init has not been called on this thread"));
        if STRAY_CALL.set(error.clone()).is_ok() {
            ftcore::say(&error);
        }
        return Err(error);
    };
    if let Some(error) = STRAY_CALL.get() {
        context.record_error(error.clone());
    }
    Ok(context)
}

pub(crate) fn code(outcome: Result<(), c_int>) -> c_int {
    outcome.err().unwrap_or(FTCORE_SUCCESS)
}

/// An ordinary call. C programs often ignore return codes, so its error is recorded, and later
/// calls do nothing but return it.
pub(crate) fn call(name: &str, work: impl FnOnce(&mut Context) -> Result<()>) -> c_int {
    attempt(name, true, work)
}

/// A [`call`] that does not communicate, and whose effect the program needs after an error too.
pub(crate) fn call_even_after_error(
    name: &str,
    work: impl FnOnce(&mut Context) -> Result<()>,
) -> c_int {
    attempt(name, false, work)
}

fn attempt(
    name: &str,
    skip_after_error: bool,
    work: impl FnOnce(&mut Context) -> Result<()>,
) -> c_int {
    let outcome = enter(|slot| {
        let context = initialised(name, slot)?;
        if let Some(error) = context.pending_error.as_ref().filter(|_| skip_after_error) {
            return Ok(code_of(error));
        }
        catch_panic(|| work(context)).map(|()| FTCORE_SUCCESS).map_err(|error| {
            if error.is_hole() {
                return error;
            }
            let is_own = error.status() == ftcore::Status::Wrong;
            context.record_error(if is_own {
                Error::program(format!("{name}: {error}"))
            } else {
                error
            })
        })
    });
    outcome.unwrap_or_else(|code| code)
}

/// A [`call`] that waits for peers, and so may be what the program polls with.
pub(crate) fn waiting_call(name: &str, work: impl FnOnce(&mut Context) -> Result<()>) -> c_int {
    let returned = call(name, work);
    if ![FTCORE_SUCCESS, FTCORE_HOLE].contains(&returned) {
        // With no context there is no job to hold up.
        let _ = enter(|slot| {
            slot.iter_mut().for_each(Context::count_failed_wait);
            Ok(())
        });
    }
    returned
}

/// A call at the top of the loop. `work` is given the pending error, and any that it returns ends
/// the job.
pub(crate) fn loop_call<T>(
    work: impl FnOnce(&mut Context, Result<()>) -> Result<T>,
) -> Result<T, c_int> {
    enter(|slot| {
        let context = initialised("the loop or ftcore_finalize", slot)?;
        let so_far = context.pending_error.take().map_or(Ok(()), Err);
        context.failed_waits = None;
        catch_panic(|| work(context, so_far)).inspect_err(|error| context.fail(error))
    })
}
