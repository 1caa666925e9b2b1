//! The ways to [`join`] for a program that communicates through ftcore.

use std::process::ExitCode;

use ftcore_launch::Options;
use ftcore_proto::error::{Result, Status};

use super::capabilities::{Capabilities, Communication};
use super::session::{Session, join};
use crate::api::Job;
use crate::lifecycle;

/// Runs `program` as one rank of a job. Return its result from your own `main`.
///
/// Under `ftrma run`, a process that the job keeps as a spare, a parity holder or a logger may never
/// call `program`. Started in any other way, the job takes its options from `FTCORE_*` variables,
/// and has only checkpoints on disk.
pub fn main(program: impl FnOnce(&mut Job) -> Result<()>) -> ExitCode {
    main_with(Options::from_env, program)
}

/// As [`main`], for a program with flags of its own. `options` is called only where there is no
/// supervisor to give them.
pub fn main_with(
    options: impl FnOnce() -> Result<Options>,
    program: impl FnOnce(&mut Job) -> Result<()>,
) -> ExitCode {
    run(Communication::Ftcore, options, program).into()
}

/// Is a parity holder or a logger for a program that knows nothing of those.
pub(crate) fn hold_or_log() -> ! {
    std::process::exit(run(Communication::Nothing, Options::from_env, |_| Ok(())).code().into())
}

fn run(
    communication: Communication,
    options: impl FnOnce() -> Result<Options>,
    program: impl FnOnce(&mut Job) -> Result<()>,
) -> Status {
    match join(Capabilities::native(communication), options) {
        Ok((mut session, job)) => {
            // An error has gone to the supervisor, whose status is the job's.
            let _ = session.leave(lifecycle::run_program(job, program));
            Status::Done
        }
        Err(status) => status,
    }
}

impl Session {
    /// Starts MPI, and returns once this process has a rank that runs the program. Every other
    /// process exits in here, as does one whose job cannot start, after saying why.
    pub fn join() -> (Self, &'static mut Job) {
        Self::join_or_exit(Capabilities::native(Communication::Ftcore))
    }
}
