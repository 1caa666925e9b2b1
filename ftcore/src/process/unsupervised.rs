//! A process that a bare `mpirun` or `srun` started, or no launcher at all.

use super::link::Link;
use super::{Arrival, Attendance, mpi};
use crate::control::Order;
use crate::supervisor::Signals;
use crate::supervisor::embedded::{self, Outcome};
use crate::{Options, Result, Status};

/// The inner `Err` is how to exit if the job has nothing to do, or cannot start.
pub(super) fn arrive(options: Result<Options>, own_mpi: bool) -> Result<Result<Arrival, Status>> {
    let mut world = mpi::start(own_mpi)?;
    // Launchers pass a request to stop on to every process, but it is for process 0 to act on.
    let signals = Signals::catch()?;
    let many_hosts = world.spans_hosts();
    let mut message = Vec::new();
    if world.rank.0 == 0 {
        let started = options.and_then(|options| embedded::start(options, world.size, many_hosts));
        let outcome: Outcome = started
            .inspect_err(|error| eprintln!("ftcore: {error}"))
            .unwrap_or_else(|error| Err(error.status()));
        message = serde_json::to_vec(&outcome).map_err(std::io::Error::from)?;
    }
    world.broadcast(&mut message);
    match serde_json::from_slice::<Outcome>(&message).map_err(std::io::Error::from)? {
        Err(status) => {
            mpi::finish();
            Ok(Err(status))
        }
        Ok((address, token)) => {
            // This supervisor has started no extra process, so it has nothing to change.
            let link = Link::connect(&address, token, world.rank, false, None)?;
            Ok(Ok((Attendance { link, helper: None, signals: Some(signals) }, Ok(world))))
        }
    }
}

pub(super) fn depart(link: &Link) {
    // Any status but success ends the process as soon as it arrives.
    while !matches!(link.await_order(), Order::Dismiss(_)) {}
    mpi::finish();
}
