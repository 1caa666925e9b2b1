//! A process that a bare `mpirun` or `srun` started, or no launcher at all.

use ftcore_launch::{Invitation, Options, Signals, start_embedded};
use ftcore_proto::control::ToRank;
use ftcore_proto::error::{Result, Status};

use super::capabilities::Capabilities;
use super::mpi::{self, World};
use super::supervisor::SupervisorConnection;

type Connected = (&'static SupervisorConnection, Signals, World);

/// The inner `Err` is how to exit if the job has nothing to do, or cannot start.
pub(super) fn join(
    options: Result<Options>,
    capabilities: Capabilities,
) -> Result<Result<Connected, Status>> {
    super::signals::ignore_failed_writes(false);
    let mut world = mpi::start(capabilities.calls_mpi(), None)?;
    // Launchers pass a request to stop on to every process, but it is for process 0 to act on.
    let signals = Signals::catch()?;
    let many_hosts = world.spans_hosts();
    let mut message = Vec::new();
    if world.rank.0 == 0 {
        let started = options.and_then(|options| start_embedded(options, world.size, many_hosts));
        let invitation: Invitation = started
            .inspect_err(|error| crate::say(error))
            .unwrap_or_else(|error| Err(error.status()));
        message = serde_json::to_vec(&invitation).map_err(std::io::Error::from)?;
    }
    world.broadcast(&mut message);
    match serde_json::from_slice::<Invitation>(&message).map_err(std::io::Error::from)? {
        Err(status) => {
            mpi::finish();
            Ok(Err(status))
        }
        Ok((address, token)) => {
            let supervisor =
                SupervisorConnection::connect(&address, token, world.rank, capabilities, false)?;
            Ok(Ok((supervisor, signals, world)))
        }
    }
}

pub(super) fn leave(supervisor: &SupervisorConnection) {
    // Any status but success ends the process as soon as it arrives.
    while !matches!(supervisor.await_message(), ToRank::Dismiss(_)) {}
    mpi::finish();
}
