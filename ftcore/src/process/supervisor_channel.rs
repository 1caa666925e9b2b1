//! How any thread of a program speaks to the supervisor.

use std::io;
use std::path::PathBuf;

use ftcore_proto::control::ToSupervisor;
use ftcore_proto::ids::Generation;
use ftcore_proto::plan::Plan;

use super::supervisor::SupervisorConnection;
use super::threads;
use crate::driver::Control;

/// Lets any thread speak to the supervisor.
#[derive(Clone, Copy)]
pub struct Outlet(pub(super) &'static SupervisorConnection);

impl Outlet {
    /// The plan of this launch.
    pub fn plan(&self) -> &Plan {
        &self.0.welcome.plan
    }

    /// False in a forked child.
    pub fn is_of_this_process(&self) -> bool {
        SupervisorConnection::own().is_some()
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

    /// The directory that this launch has on this host.
    pub fn files(&self) -> PathBuf {
        self.0.files()
    }

    /// Ends the library's threads, so that this one can take or restore an image.
    pub fn pause_threads(&self) {
        threads::pause(|| self.0.own_doorbells().progress_thread.ring());
    }

    /// Ends the sleep of the thread that waits in a call.
    pub fn wake_caller(&self) {
        self.0.own_doorbells().program.ring();
    }

    /// Shows the supervisor meanwhile that the process lives.
    pub fn beat_if_due(&self) {
        self.0.beat_if_due();
    }

    /// Starts them again. After a restore, `renamed` gives the new id of each other thread. Returns all that
    /// are not the program's.
    pub fn resume_threads(&self, renamed: Option<fn(u32) -> Option<u32>>) -> io::Result<Vec<u32>> {
        renamed.into_iter().for_each(threads::rename);
        threads::resume().map(|()| threads::hidden())
    }

    /// Sends all that waits. The process is about to end by itself, so it will not be replayed.
    pub fn flush(&self) {
        self.0.release(usize::MAX);
    }
}
