//! The one way to join a job, and a process's place in it.

use ftcore_launch::{NOTE, Note, Options};
use ftcore_proto::error::{Error, Result, Status};

use super::capabilities::Capabilities;
use super::job_process::JobProcess;
use super::supervisor_channel::Outlet;
use crate::api::Job;
use crate::driver::SharedDriver;
use crate::lifecycle;

/// Tells a launcher, which reads the program's file, that the program joins by itself.
#[used]
#[unsafe(link_section = ".note.ftcore")]
static DECLARATION: Note = NOTE;

/// [`main`](crate::main) taken apart: a process's place in a job. Dropping it before the loop has
/// ended ends the job with an error.
pub struct Session {
    process: Option<JobProcess>,
    driver: SharedDriver,
    supervisor: Outlet,
}

/// Joins the job, and returns once this process has a rank that runs the program. A parity holder, a
/// logger or an unused spare stays in here until the job ends. `Err` is how such a process is to exit,
/// or one whose job cannot start.
///
/// `options` is called only where there is no supervisor to give them.
pub(super) fn join(
    capabilities: Capabilities,
    options: impl FnOnce() -> Result<Options>,
) -> Result<(Session, Job), Status> {
    // A linker takes from a static library only what is referred to.
    std::hint::black_box(&DECLARATION);
    let (process, (runtime, data_path)) = JobProcess::begin(capabilities, options)?;
    let is_app_rank = {
        let state = &runtime.lock().state;
        state.plan().is_app_rank(state.rank())
    };
    if !is_app_rank {
        // An error has gone to the supervisor.
        let _ = lifecycle::run(runtime, data_path, |_| Ok(()));
        return Err(process.end(Ok(())));
    }
    let supervisor = Outlet(process.supervisor);
    let session =
        Session { process: Some(process), driver: runtime.driver.for_visitors(), supervisor };
    Ok((session, Job::new(runtime, data_path)))
}

impl Session {
    /// As [`Session::join`], for any kind of program.
    #[doc(hidden)]
    pub fn join_or_exit(capabilities: Capabilities) -> (Self, &'static mut Job) {
        match join(capabilities, Options::from_env) {
            Ok((session, job)) => (session, Box::leak(Box::new(job))),
            Err(status) => std::process::exit(status.code().into()),
        }
    }

    #[doc(hidden)]
    pub fn supervisor(&self) -> &Outlet {
        &self.supervisor
    }

    /// Leaves the job, and ends it if `outcome` is an error or the loop has not ended. Once the
    /// process has left, this does nothing more.
    pub fn leave(&mut self, outcome: Result<()>) -> Result<()> {
        let has_ended = self.driver.lock().state.has_ended();
        let outcome = outcome.and_then(|()| match has_ended {
            true => Ok(()),
            false if std::thread::panicking() => Err(Error::program("panicked")),
            false => Err(Error::program("the program returned before its loop had ended")),
        });
        if let Some(process) = self.process.take() {
            if let Err(error) = &outcome {
                lifecycle::report(&self.driver, error);
            }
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
