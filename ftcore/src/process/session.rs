//! A job as a pair of calls, for programs that cannot be a closure.

use std::sync::Arc;

use ftcore_launch::Options;
use ftcore_proto::error::{Error, Result, Status};

use super::job_process::{Entry, JobProcess};
use super::supervisor::SupervisorConnection;
use crate::api::Job;
use crate::driver::SharedDriver;
use crate::lifecycle;

/// [`main`](crate::main) taken apart: a process's place in a job. Dropping it before the loop has
/// ended ends the job with an error.
pub struct Session {
    process: Option<JobProcess>,
    driver: SharedDriver,
}

impl Session {
    /// Starts MPI, and returns once this process has a rank that runs the program. Every other
    /// process exits in here, as does one whose job cannot start, after saying why.
    pub fn join() -> (Self, &'static mut Job) {
        Self::join_as(Entry::Native)
    }

    pub(super) fn join_as(entry: Entry) -> (Self, &'static mut Job) {
        let (process, (runtime, data_path)) =
            JobProcess::begin(Options::from_env, entry).unwrap_or_else(|status| exit(status));
        let is_app_rank = {
            let state = &runtime.lock().state;
            state.plan().is_app_rank(state.rank())
        };
        if !is_app_rank {
            // An error has gone to the supervisor.
            let _ = lifecycle::run(runtime, data_path, |_| Ok(()));
            exit(process.end(Ok(())));
        }
        let session = Self { process: Some(process), driver: runtime.driver.clone() };
        (session, Box::leak(Box::new(Job::new(runtime, data_path))))
    }

    pub(super) fn supervisor(&self) -> Option<&Arc<SupervisorConnection>> {
        self.process.as_ref().map(|process| &process.supervisor)
    }

    /// Leaves the job, and ends it if `outcome` is an error or the loop has not ended. Once the
    /// process has left, this does nothing more.
    pub fn leave(&mut self, outcome: Result<()>) -> Result<()> {
        let has_ended = self.driver.lock().is_ok_and(|driver| driver.state.has_ended());
        let outcome = outcome.and_then(|()| match has_ended {
            true => Ok(()),
            false if std::thread::panicking() => Err(Error::program("panicked")),
            false => Err(Error::program("the program returned before its loop had ended")),
        });
        if let Some(process) = self.process.take() {
            outcome.as_ref().err().inspect(|error| lifecycle::report(&self.driver, error));
            process.end(Ok(()));
        }
        outcome
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // An error has gone to the supervisor.
        let _ = self.leave(Ok(()));
    }
}

fn exit(status: Status) -> ! {
    std::process::exit(status.code().into())
}
