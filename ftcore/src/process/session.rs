//! A job as a pair of calls, for programs that cannot be a closure.

use super::Attendance;
use crate::runtime::Shared;
use crate::{Error, Job, Options, Result, Status, lifecycle};

/// [`main`](super::main) taken apart: a process's place in a job. Dropping it before the loop has
/// ended ends the job with an error.
pub struct Session {
    attendance: Option<Attendance>,
    engine: Shared,
}

impl Session {
    /// Starts MPI, and returns once this process has a rank that runs the program. Every other
    /// process exits in here, as does one whose job cannot start, after saying why.
    pub fn join() -> (Self, &'static mut Job) {
        Self::join_as(false)
    }

    pub(super) fn join_as(own_mpi: bool) -> (Self, &'static mut Job) {
        let (attendance, runtime) =
            Attendance::begin(Options::from_env, own_mpi).unwrap_or_else(|status| exit(status));
        let rank = runtime.lock().node.rank();
        if !attendance.link.welcome.plan.is_stepper(rank) {
            // An error has gone to the supervisor.
            let _ = lifecycle::run(runtime, |_| Ok(()));
            exit(attendance.end(Ok(())));
        }
        let session = Self { attendance: Some(attendance), engine: runtime.engine.clone() };
        (session, Box::leak(Box::new(Job::new(runtime))))
    }

    /// Leaves the job, and ends it if `outcome` is an error or the loop has not ended. Once the
    /// process has left, this does nothing more.
    pub fn leave(&mut self, outcome: Result<()>) -> Result<()> {
        let has_ended = self.engine.lock().is_ok_and(|engine| engine.node.ended);
        let outcome = outcome.and_then(|()| match has_ended {
            true => Ok(()),
            false if std::thread::panicking() => Err(Error::program("panicked")),
            false => Err(Error::program("the program returned before its loop had ended")),
        });
        if let Some(attendance) = self.attendance.take() {
            outcome.as_ref().err().inspect(|error| lifecycle::report(&self.engine, error));
            attendance.end(Ok(()));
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
