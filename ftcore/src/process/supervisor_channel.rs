//! How any thread of a program speaks to the supervisor.

use std::sync::Arc;

use ftcore_proto::control::ToSupervisor;
use ftcore_proto::ids::Generation;
use ftcore_proto::plan::Plan;

use super::supervisor::SupervisorConnection;
use crate::driver::Control;

/// Lets any thread speak to the supervisor.
#[derive(Clone)]
pub struct Outlet(pub(super) Arc<SupervisorConnection>);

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
