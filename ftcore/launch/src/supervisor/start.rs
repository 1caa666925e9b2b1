//! Where a job's processes come from.

use std::sync::mpsc::Sender;

use ftcore_proto::error::Status;

use crate::mpirun::launcher::Launcher;

/// The address and the token with which processes connect, or how they exit if there is no work.
pub type Invitation = std::result::Result<(String, String), Status>;

pub(super) enum Start {
    Launcher(Box<Launcher>),
    /// They are running already, and this is process 0.
    Embedded {
        invite: Sender<Invitation>,
        many_hosts: bool,
    },
}
