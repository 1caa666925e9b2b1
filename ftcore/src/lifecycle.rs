//! Runs a process that has a rank to its end, the same way over MPI and in the simulator.

use ftcore_proto::checkpoint::{StoreBackend, StoreFactory};
use ftcore_proto::control::{ToSupervisor, ViewChange};
use ftcore_proto::error::{Error, Result, Status};
use ftcore_proto::plan::ProgramKind;
use ftcore_proto::rank::RankState;

use crate::api::Job;
use crate::driver::SharedDriver;
use crate::engine::DataPath;
use crate::panics::catch_panic;
use crate::runtime::{Awaited, Runtime};

/// Opens the store that a view change assigns, if the rank has one.
pub(crate) fn open_store(
    factory: &dyn StoreFactory,
    view: &ViewChange,
) -> Result<Option<Box<dyn StoreBackend>>> {
    let store = view.group.as_ref().map(|_| factory.open(view.store)).transpose();
    store.map_err(|error| {
        Error::lost(format!("cannot open the store: {error}; try another --store-dir"))
    })
}

/// Runs the program, or serves as a parity holder or logger. An error has been reported.
pub(crate) fn run(
    runtime: Runtime,
    data_path: Box<dyn DataPath>,
    program: impl FnOnce(&mut Job) -> Result<()>,
) -> Result<()> {
    let driver = runtime.driver.for_visitors();
    let is_app_rank = {
        let state = &runtime.lock().state;
        state.plan().is_app_rank(state.rank())
    };
    let outcome = if is_app_rank {
        run_program(Job::new(runtime, data_path), program)
    } else {
        runtime.serve_until(Awaited::Supervisor, |state| Ok(state.has_ended().then_some(())))
    };
    outcome.inspect_err(|error| report(&driver, error))
}

/// It is an error too if the program panics, or returns before its loop has ended.
pub(crate) fn run_program(
    mut job: Job,
    program: impl FnOnce(&mut Job) -> Result<()>,
) -> Result<()> {
    catch_panic(|| program(&mut job).and_then(|()| job.leave()))
}

/// Ends the job with a rank's error.
pub(crate) fn report(driver: &SharedDriver, error: &Error) {
    let mut driver = driver.lock();
    let failure = failure(&driver.state, error);
    driver.notify(failure);
}

pub(crate) fn failure(state: &RankState, error: &Error) -> ToSupervisor {
    let has_steps = !state.has_ended() && state.plan().program != ProgramKind::Unmarked;
    let (rank, step) = (state.rank(), state.last_step().map(|_| state.place()));
    let message = match (error.status(), step) {
        (Status::BadInput | Status::Lost, _) if state.plan().program.is_carried() => {
            error.to_string()
        }
        (Status::BadInput, _) => error.to_string(),
        (_, Some(step)) if has_steps => format!("rank {rank}, in {step}: {error}"),
        _ => format!("rank {rank}: {error}"),
    };
    ToSupervisor::Failed { status: error.status(), message }
}
