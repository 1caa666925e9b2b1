//! A real process of a job: MPI, the control connection and the threads around the program.

mod bell;
mod dial;
mod exit;
mod link;
mod mpi;
mod own_mpi;
mod pacing;
mod session;
mod signals;
mod unsupervised;
mod vitals;
mod windows;
mod wire;

use std::io::Write;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use self::link::Link;
pub(crate) use self::mpi::library_version;
pub use self::own_mpi::OwnMpi;
use self::pacing::{Helper, Pacer};
pub use self::session::Session;
use self::signals::{Deferred, ignore_news_of_deaths};
use self::wire::MpiWire;
use crate::checkpoint::Directory;
use crate::connection::{ADDRESS_VARIABLE, TOKEN_VARIABLE};
use crate::control::Notice;
use crate::ids::{Generation, Process, Rank};
use crate::memory::Pool;
use crate::node::Node;
use crate::runtime::{Engine, Runtime};
use crate::supervisor::Signals;
use crate::{Error, Job, Options, Result, Status, lifecycle};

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
    let status = Attendance::begin(options, false).map(|(attendance, runtime)| {
        // An error has gone to the supervisor.
        let _ = lifecycle::run(runtime, program);
        attendance.end(Ok(()))
    });
    status.unwrap_or_else(|status| status).into()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// A process's stay in a job, from its start to its last word.
struct Attendance {
    link: Arc<Link>,
    helper: Option<Helper>,
    /// Caught only where the supervisor is a thread of process 0.
    signals: Option<Signals>,
}

/// A process that has met its supervisor, and how MPI's start went.
type Arrival = (Attendance, Result<mpi::World>);

impl Attendance {
    /// Joins the job and waits for a rank. `Err` is how to exit if none comes.
    fn begin(
        options: impl FnOnce() -> Result<Options>,
        own_mpi: bool,
    ) -> Result<(Self, Runtime), Status> {
        let arrival = match variable(ADDRESS_VARIABLE).zip(variable(TOKEN_VARIABLE)) {
            Some((address, token)) => supervised(&address, token, own_mpi).map(Ok),
            None => unsupervised::arrive(options(), own_mpi),
        };
        let (mut attendance, world) = arrival.unwrap_or_else(|error| {
            eprintln!("ftcore: {error}");
            Err(error.status())
        })?;
        let seated = world.and_then(|world| take_seat(world, &attendance.link)).and_then(|seat| {
            // A second thread would call MPI while the program does.
            if let Some(runtime) = seat.as_ref().filter(|_| !own_mpi) {
                let link = attendance.link.clone();
                attendance.helper = Some(Helper::start(runtime.engine.clone(), link)?);
            }
            Ok(seat)
        });
        match seated {
            Ok(Some(runtime)) => Ok((attendance, runtime)),
            unseated => Err(attendance.end(unseated.map(drop))),
        }
    }

    /// The job's status is the supervisor's, and any other would only make `mpirun` complain.
    fn end(self, outcome: Result<()>) -> Status {
        drop(self.helper);
        leave(&self.link, outcome);
        // `MPI_Finalize` can hang after a death, so it is called only where the launcher needs it.
        if self.signals.is_some() {
            unsupervised::depart(&self.link);
        } else if self.link.welcome.plan.must_finalize && self.link.has_ended() {
            mpi::finish();
        }
        Status::Done
    }
}

fn supervised(address: &str, token: String, own_mpi: bool) -> Result<Arrival> {
    ignore_news_of_deaths();
    let number = RANK_VARIABLES.iter().find_map(|name| variable(name)?.parse().ok());
    let process =
        Process(number.ok_or_else(|| Error::input("the launcher gave this process no rank"))?);
    // The connection comes first, so that the supervisor sees a death inside MPI's start-up.
    let link = Link::connect(address, token, process, own_mpi, Some(Deferred::catch()?))?;
    exit::report_through(link.clone());
    let world = mpi::start(own_mpi);
    ignore_news_of_deaths();
    match world {
        // A peer may have died meanwhile. To the supervisor this is one more death.
        Err(error) if error.status() == Status::Lost => Err(error),
        world => Ok((Attendance { link, helper: None, signals: None }, world)),
    }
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

/// `None` for a spare that was never needed.
fn take_seat(world: mpi::World, link: &Arc<Link>) -> Result<Option<Runtime>> {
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
    let Some(decree) = link.await_seat() else { return Ok(None) };
    // The launcher gives standard input to process 0 alone.
    if decree.seat == Rank::ROOT && link.process.0 != 0 && plan.options.application.is_none() {
        link.fetch_stdin()?;
    }
    let store = lifecycle::open_store(&Directory(link.welcome.directory.clone()), &decree)?;
    if store.is_some() {
        link.watch_store(decree.store);
    }
    let pool = Pool::default();
    let node = Node::new(plan, pool.clone(), store, *decree);
    let engine =
        Arc::new(Mutex::new(Engine::new(node, Box::new(MpiWire::new(world, link.clone(), pool)?))));
    // MPI may still own some of the engine's buffers, so it is never dropped.
    std::mem::forget(engine.clone());
    Ok(Some(Runtime { engine, scheduler: Box::new(Pacer::new(link.clone())) }))
}
