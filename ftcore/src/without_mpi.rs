//! Lets a program compile unchanged where it is only to be tested in the simulator.

use std::process::ExitCode;

use ftcore_proto::error::{Result, Status};

use crate::api::Job;

/// Says that this build, without the feature `mpi`, cannot run a job, and gives status 2.
pub fn main(_program: impl FnOnce(&mut Job) -> Result<()>) -> ExitCode {
    crate::say("this program was built without ftcore's feature \"mpi\", which a job needs");
    Status::BadInput.into()
}
