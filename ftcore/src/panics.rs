//! Turns a program's panic into an error.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};

use ftcore_proto::error::{Error, Result};

pub(crate) fn catch_panic(code: impl FnOnce() -> Result<()>) -> Result<()> {
    panic::catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|payload| Err(panic_error(payload)))
}

fn panic_error(payload: Box<dyn Any + Send>) -> Error {
    let text =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    match text {
        Some(text) => Error::program(format!("panicked: {text}")),
        // Not the program's own: the simulator ends a process by unwinding it.
        None => panic::resume_unwind(payload),
    }
}
