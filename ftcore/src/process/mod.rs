//! A real process of a job: MPI, the control connection and the threads around the program.

mod bell;
mod dial;
mod link;
mod mpi;
mod pacing;
mod unsupervised;
mod vitals;
mod windows;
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
use crate::control::Notice;
use crate::ids::{Generation, Process};
use crate::memory::Pool;
use crate::node::Node;
use crate::runtime::{Engine, Runtime};
use crate::{Error, Job, Options, Result, Status, host};

/// Where launchers put a process's rank before MPI has started.
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

/// Runs `program` as one rank of a job. Return its result from your own `main`.
///
/// Under `ftrma run`, a process that the job keeps as a spare, a parity holder or a logger may never
/// call `program`. Started in any other way, the job takes its options from `FTCORE_*` variables,
/// and has only checkpoints on disk.
pub fn main(program: impl FnOnce(&mut Job) -> Result<()>) -> ExitCode {
    main_with(Options::from_env, program)
}

/// As [`main`], for a program with flags of its own. `options` is called only where there is no
/// supervisor to give them.
pub fn main_with(
    options: impl FnOnce() -> Result<Options>,
    program: impl FnOnce(&mut Job) -> Result<()>,
) -> ExitCode {
    let outcome = match variable(ADDRESS_VARIABLE).zip(variable(TOKEN_VARIABLE)) {
        // The job's status is the supervisor's, and any other would only make `mpirun` complain.
        Some((address, token)) => supervised(&address, token, program).map(|()| ExitCode::SUCCESS),
        None => unsupervised::run(options(), program),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("ftcore: {error}");
        error.status().into()
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn supervised(
    address: &str,
    token: String,
    program: impl FnOnce(&mut Job) -> Result<()>,
) -> Result<()> {
    // Hydra tells of a death by this signal, which would end every survivor.
    // SAFETY: no memory is involved.
    unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
    let number = RANK_VARIABLES.iter().find_map(|name| variable(name)?.parse().ok());
    let process =
        Process(number.ok_or_else(|| Error::input("the launcher gave this process no rank"))?);
    // The connection comes first, so that the supervisor sees a death inside MPI's start-up.
    let link = Link::connect(address, token, process)?;
    match mpi::start() {
        // A peer may have died meanwhile. To the supervisor this is one more death.
        Err(error) if error.status() == Status::Lost => return Err(error),
        world => leave(&link, world.and_then(|world| take_part(world, &link, program))),
    }
    // `MPI_Finalize` can hang after a death, so it is not called.
    Ok(())
}

fn leave(link: &Link, outcome: Result<()>) {
    if let Err(error) = outcome {
        link.notify(
            Generation::default(),
            Notice::Failed { status: error.status(), message: error.to_string() },
        );
    }
    let _ = std::io::stdout().flush();
    let (cpu, peak_memory) = vitals::usage();
    link.notify(Generation::default(), Notice::Leaving { cpu, peak_memory });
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
    let Some(decree) = link.await_seat() else { return Ok(()) };
    let store = host::open_store(&Directory(link.welcome.directory.clone()), &decree)?;
    let pool = Pool::default();
    let node = Node::new(plan, pool.clone(), store, *decree);
    let engine =
        Arc::new(Mutex::new(Engine::new(node, Box::new(MpiWire::new(world, link.clone(), pool)?))));
    let _helper = Helper::start(engine.clone(), link.clone())?;
    // MPI may still own some of the engine's buffers, so it is never dropped.
    std::mem::forget(engine.clone());
    // An error has gone to the supervisor.
    let _ = host::run(Runtime { engine, scheduler: Box::new(Pacer::new(link.clone())) }, program);
    Ok(())
}
