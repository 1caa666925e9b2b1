//! The one error type, and the exit status that it leads to.

use std::fmt::Display;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

/// The result of a call to ftcore.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How a job ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// Done, and right.
    #[default]
    Done,
    /// A wrong result, or the program's own error.
    Wrong,
    /// Bad flags or input.
    BadInput,
    /// Lost beyond recovery.
    Lost,
    /// Stopped after a checkpoint, from which it can resume.
    Stopped,
}

impl Status {
    /// The exit status: 0, 1, 2, 3 or 75.
    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Wrong => 1,
            Self::BadInput => 2,
            Self::Lost => 3,
            Self::Stopped => 75,
        }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        status.code().into()
    }
}

/// Why a call failed. Pass it up with `?`: a rollback travels to the step loop this way, and
/// any other error ends the job with its message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(Cause, String)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Ends(Status),
    BeyondRepair,
    Interrupted,
    Hole,
}

impl Error {
    fn new(cause: Cause, message: impl Display) -> Self {
        Self(Box::new((cause, message.to_string())))
    }

    /// The program's own error: the job ends with status 1.
    pub fn program(message: impl Display) -> Self {
        Self::new(Cause::Ends(Status::Wrong), message)
    }

    /// Bad flags or input: the job ends with status 2.
    pub fn input(message: impl Display) -> Self {
        Self::new(Cause::Ends(Status::BadInput), message)
    }

    /// A repair cannot rebuild what was lost: the job rolls back instead.
    pub fn beyond_repair(message: impl Display) -> Self {
        Self::new(Cause::BeyondRepair, message)
    }

    #[doc(hidden)]
    pub fn lost(message: impl Display) -> Self {
        Self::new(Cause::Ends(Status::Lost), message)
    }

    #[doc(hidden)]
    pub fn interrupted() -> Self {
        Self::new(Cause::Interrupted, "the step was interrupted by a recovery")
    }

    #[doc(hidden)]
    pub fn hole(message: impl Display) -> Self {
        Self::new(Cause::Hole, message)
    }

    /// Whether the call named a blank rank under `--holes error`. It has done nothing, and the
    /// program may go on.
    pub fn is_hole(&self) -> bool {
        self.cause() == Cause::Hole
    }

    #[doc(hidden)]
    pub fn cause(&self) -> Cause {
        self.0.0
    }

    /// Whether a recovery cut the step short, so that it will be run again.
    pub fn is_interruption(&self) -> bool {
        self.cause() == Cause::Interrupted
    }

    /// The status with which this error ends a job.
    pub fn status(&self) -> Status {
        match self.cause() {
            Cause::Ends(status) => status,
            Cause::Hole => Status::Wrong,
            Cause::BeyondRepair | Cause::Interrupted => Status::Lost,
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::program(error)
    }
}
