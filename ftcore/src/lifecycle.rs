//! Runs a seated process to its end, the same way over MPI and in the simulator.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};

use crate::checkpoint::{Medium, Shelf};
use crate::control::{Decree, Notice};
use crate::runtime::{Awaited, Runtime, Shared};
use crate::{Error, Job, Result, Status};

/// Opens the store that a decree assigns, if the seat has one.
pub(crate) fn open_store(shelf: &dyn Shelf, decree: &Decree) -> Result<Option<Box<dyn Medium>>> {
    let store = decree.group.as_ref().map(|_| shelf.open(decree.store)).transpose();
    store.map_err(|error| {
        Error::lost(format!("cannot open the store: {error}; try another --store-dir"))
    })
}

/// Runs the program, or serves as a parity holder or logger. An error has been reported.
pub(crate) fn run(runtime: Runtime, program: impl FnOnce(&mut Job) -> Result<()>) -> Result<()> {
    let engine = runtime.engine.clone();
    let is_stepper = {
        let node = &runtime.lock().node;
        node.plan.is_stepper(node.rank())
    };
    let outcome = if is_stepper {
        let mut job = Job::new(runtime);
        catch_panic(|| program(&mut job).and_then(|()| job.leave()))
    } else {
        runtime.serve_until(Awaited::Supervisor, |node| Ok(node.ended.then_some(())))
    };
    outcome.inspect_err(|error| report(&engine, error))
}

/// Ends the job with a rank's error.
pub(crate) fn report(engine: &Shared, error: &Error) {
    let mut engine = engine.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let rank = engine.node.rank();
    let message = match (error.status(), engine.node.position.step) {
        (Status::BadInput, _) => error.to_string(),
        (_, Some(step)) if !engine.node.ended => format!("rank {rank}, in {step}: {error}"),
        _ => format!("rank {rank}: {error}"),
    };
    engine.notify(Notice::Failed { status: error.status(), message });
}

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
