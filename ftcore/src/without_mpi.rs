//! Lets a program compile unchanged where it is only to be tested in the simulator.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use ftcore_agent::wire::Introduction;
use ftcore_proto::ids::ProcessId;
use rustix::thread::CpuSet;

use ftcore_proto::error::{Result, Status};

use crate::api::Job;

/// Says that this build, without the feature `mpi`, cannot run a job, and gives status 2.
pub fn main(_program: impl FnOnce(&mut Job) -> Result<()>) -> ExitCode {
    crate::say("this program was built without ftcore's feature \"mpi\", which a job needs");
    Status::BadInput.into()
}

/// It takes MPI to carry packets between hosts.
pub(crate) enum Courier {}

impl Courier {
    pub fn start(_: ProcessId, _: &Introduction, _: &Path) -> io::Result<Self> {
        Err(io::Error::other("this supervisor was built without MPI, so its jobs stay on one host"))
    }

    pub fn has_come_round(&self) -> bool {
        match *self {}
    }

    pub fn move_to(&self, _: CpuSet) {}

    pub fn forget(&self, _: ProcessId) {}

    pub fn renew(&self, _: ProcessId) {}
}

pub(crate) fn hold_or_log() -> ! {
    crate::say("this supervisor was built without MPI, so it has no parity holders or loggers");
    std::process::exit(crate::Status::BadInput.code().into())
}
