//! A process that a bare `mpirun` or `srun` started, or no launcher at all.

use std::process::ExitCode;

use super::link::Link;
use super::{leave, mpi, take_part};
use crate::control::Order;
use crate::supervisor::Signals;
use crate::supervisor::embedded::{self, Outcome};
use crate::{Job, Options, Result, Status};

pub(super) fn run(
    options: Result<Options>,
    program: impl FnOnce(&mut Job) -> Result<()>,
) -> Result<ExitCode> {
    let mut world = mpi::start()?;
    // Launchers pass a request to stop on to every process, but it is for process 0 to act on.
    let _signals = Signals::catch()?;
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
    let status = match serde_json::from_slice::<Outcome>(&message).map_err(std::io::Error::from)? {
        Err(status) => status,
        Ok((address, token)) => {
            let link = Link::connect(&address, token, world.rank)?;
            leave(&link, take_part(world, &link, program));
            // Any other status ends the process as soon as it arrives.
            while !matches!(link.await_order(), Order::Dismiss(_)) {}
            Status::Done
        }
    };
    mpi::finish();
    Ok(status.into())
}
