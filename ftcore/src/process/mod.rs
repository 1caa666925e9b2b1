//! A real process of a job: MPI, the control connection and the threads around the program.

mod bell;
mod link;
mod mpi;
mod pacing;
mod vitals;
mod wire;

use std::io::Write;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use self::link::Link;
pub(crate) use self::mpi::library_version;
use self::pacing::{Helper, Pacer};
use self::wire::MpiWire;
use crate::checkpoint::Directory;
use crate::connection::{ADDRESS_VARIABLE, TOKEN_VARIABLE};
use crate::control::{Notice, Order};
use crate::ids::{Generation, Process};
use crate::memory::Pool;
use crate::node::Node;
use crate::runtime::{Engine, Runtime};
use crate::{Error, Job, Result, host};

/// Where launchers put a process's rank before MPI has started.
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

/// Runs `program` as one rank of a job. Return its result from your own `main`.
///
/// A process that the job keeps as a spare, a parity holder or a logger may never call `program`.
pub fn main(program: impl FnOnce(&mut Job) -> Result<()>) -> ExitCode {
    match supervised(program) {
        // The job's status is the supervisor's, and any other would only make `mpirun` complain.
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ftcore: {error}");
            error.status().into()
        }
    }
}

fn supervised(program: impl FnOnce(&mut Job) -> Result<()>) -> Result<()> {
    let variable = |name: &str| std::env::var(name).ok();
    let (Some(address), Some(token)) = (variable(ADDRESS_VARIABLE), variable(TOKEN_VARIABLE))
    else {
        return Err(Error::input("start this program with `ftrma run -- PROGRAM`"));
    };
    let number = RANK_VARIABLES.iter().find_map(|name| variable(name)?.parse().ok());
    let process =
        Process(number.ok_or_else(|| Error::input("the launcher gave this process no rank"))?);
    // The connection comes first, so that the supervisor sees a death inside MPI's start-up.
    let link = Link::connect(&address, token, process)?;
    if let Err(error) = mpi::start().and_then(|world| take_part(world, &link, program)) {
        link.notify(
            Generation::default(),
            Notice::Failed { status: error.status(), message: error.to_string() },
        );
    }
    let _ = std::io::stdout().flush();
    let (cpu, peak_memory) = vitals::usage();
    link.notify(Generation::default(), Notice::Leaving { cpu, peak_memory });
    // `MPI_Finalize` can hang after a death, so it is never called.
    Ok(())
}

fn take_part(
    world: mpi::World,
    link: &Arc<Link>,
    program: impl FnOnce(&mut Job) -> Result<()>,
) -> Result<()> {
    let plan = Arc::new(link.welcome.plan.clone());
    if (world.rank, world.size) != (link.process, plan.processes()) {
        return Err(Error::input(format!(
            "MPI sees {} of the {} processes that were started: the program was built with another \
             MPI than mpirun's",
            world.size,
            plan.processes()
        )));
    }
    link.notify(Generation::default(), Notice::Up);
    let Order::Decree(decree) = link.await_order() else { return Ok(()) };
    let store = host::open_store(&Directory(link.welcome.directory.clone()), &decree)?;
    let pool = Pool::default();
    let node = Node::new(plan, pool.clone(), store, *decree);
    let engine =
        Arc::new(Mutex::new(Engine::new(node, Box::new(MpiWire::new(world, link.clone(), pool)))));
    let _helper = Helper::start(engine.clone(), link.clone())?;
    // MPI may still own some of the engine's buffers, so it is never dropped.
    std::mem::forget(engine.clone());
    // An error has gone to the supervisor.
    let _ = host::run(Runtime { engine, scheduler: Box::new(Pacer::new(link.clone())) }, program);
    Ok(())
}
