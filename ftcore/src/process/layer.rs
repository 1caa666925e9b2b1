//! A process whose program runs on a layer, and knows nothing of the job.

use std::sync::Arc;

use ftcore_proto::control::ToSupervisor;
use ftcore_proto::ids::Generation;
use ftcore_proto::plan::{Plan, ProgramKind};

use super::exit;
use super::job_process::Entry;
use super::session::Session;
use super::supervisor::SupervisorConnection;
use crate::api::Job;
use crate::driver::Control;

/// How a layer joins a job.
pub struct Layer {
    /// Whether it has marks.
    pub program: ProgramKind,
    /// The thread level that the program needs of the host's MPI, if its calls go there. `None` for
    /// OpenSHMEM, whose calls never do.
    pub thread_level: Option<i32>,
    /// Called before the process ends in `MPI_Abort`.
    pub before_abort: fn(),
}

impl Layer {
    /// As [`Session::join`].
    pub fn join(self) -> (Session, &'static mut Job, Outlet) {
        exit::call_before_abort(self.before_abort);
        let (session, job) = Session::join_as(match self.thread_level {
            Some(level) => Entry::Layer(self.program, level),
            None => Entry::OpenShmem(self.program),
        });
        let outlet = Outlet(session.supervisor().expect("it has just joined").clone());
        (session, job, outlet)
    }
}

/// Lets any thread speak to the supervisor.
#[derive(Clone)]
pub struct Outlet(Arc<SupervisorConnection>);

impl Outlet {
    /// The plan of this launch.
    pub fn plan(&self) -> &Plan {
        &self.0.welcome.plan
    }

    /// How many messages wait for determinants.
    pub fn waiting(&self) -> usize {
        self.0.held()
    }

    /// Sends it at once.
    pub fn send(&self, message: ToSupervisor) {
        self.0.notify(Generation::default(), message);
    }

    /// Sends it once the determinants that it may depend on are safe.
    pub fn send_after_determinants(&self, message: ToSupervisor) {
        self.0.hold(message);
        if !self.plan().protocol().logs() || self.0.has_ended() {
            self.flush();
        }
    }

    /// Sends all that waits. The process is about to end by itself, so it will not be replayed.
    pub fn flush(&self) {
        self.0.release(usize::MAX);
    }
}
