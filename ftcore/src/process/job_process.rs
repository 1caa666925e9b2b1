//! How a process meets its supervisor, starts MPI, takes a rank and leaves.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use ftcore_launch::{Options, Signals};
use ftcore_os::biased_lock::Owner;
use ftcore_os::connection::{ADDRESS_VARIABLE, TOKEN_VARIABLE, process_number};
use ftcore_os::disk::stores_in;
use ftcore_os::shared_memory::{SharedMemory, shared_pool};
use ftcore_os::store::StoreDirectory;
use ftcore_proto::checkpoint::ImageInspector;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::{Error, Result, Status};
use ftcore_proto::ids::{Generation, Rank};
use ftcore_proto::plan::Joining;
use ftcore_proto::rank::RankState;
use ftcore_proto::settings::Engine;

use super::capabilities::Capabilities;
use super::clock::SystemClock;
use super::disk_writer::WriterThreads;
use super::pacing::{Pacer, ProgressThread};
use super::signals::{ignore_failed_writes, ignore_news_of_deaths};
use super::supervisor::SupervisorConnection;
use super::transport::HostTransport;
use super::windows::MpiWindows;
use super::{activity, exit, mpi, unsupervised};
use crate::driver::{Driver, RankIo};
use crate::engine::{self, DataPath};
use crate::lifecycle;
use crate::runtime::Runtime;

/// Set before it joins by a process that is to be restored. It sees an image from disk before the job changes anything.
pub static IMAGE_INSPECTOR: OnceLock<ImageInspector> = OnceLock::new();

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Keeps a preloaded layer from taking this library's MPI calls for the program's.
fn dismiss_layer() {
    // SAFETY: where the symbol exists it has this signature, and null becomes `None`.
    let stand_aside = unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"ftcore_layer_stand_aside".as_ptr());
        std::mem::transmute::<*mut std::ffi::c_void, Option<extern "C" fn()>>(symbol)
    };
    if let Some(stand_aside) = stand_aside {
        stand_aside();
    }
}

/// A process's stay in a job, from its start to its last word.
pub(super) struct JobProcess {
    pub supervisor: &'static SupervisorConnection,
    progress_thread: Option<ProgressThread>,
    /// Caught only where the supervisor is a thread of process 0.
    signals: Option<Signals>,
}

/// A process that has met its supervisor, and how MPI's start went. It has no world if its agent has.
type Joined = (JobProcess, Result<Option<mpi::World>>);

/// What a process runs its rank with.
type RankParts = (Runtime, Box<dyn DataPath>);

impl JobProcess {
    /// Joins the job and waits for a rank. `Err` is how to exit if none comes.
    pub fn begin(
        capabilities: Capabilities,
        options: impl FnOnce() -> Result<Options>,
    ) -> Result<(Self, RankParts), Status> {
        dismiss_layer();
        let joined = match variable(ADDRESS_VARIABLE).zip(variable(TOKEN_VARIABLE)) {
            Some((address, token)) => supervised(&address, token, capabilities).map(Ok),
            None => unsupervised::join(options(), capabilities).map(|joined| {
                let (supervisor, signals, world) = joined?;
                Ok((
                    Self { supervisor, progress_thread: None, signals: Some(signals) },
                    Ok(Some(world)),
                ))
            }),
        };
        let (mut process, world) = joined.unwrap_or_else(|error| {
            crate::say(&error);
            Err(error.status())
        })?;
        let with_rank =
            world.and_then(|world| take_rank(world, process.supervisor)).and_then(|parts| {
                let is_on_host_mpi = process.supervisor.welcome.plan.settings.own_mpi;
                if let Some((runtime, _)) = &parts
                    && capabilities.allows_progress_thread(is_on_host_mpi)
                {
                    let driver = runtime.driver.for_visitors();
                    process.progress_thread =
                        Some(ProgressThread::start(driver, process.supervisor)?);
                }
                Ok(parts)
            });
        match with_rank {
            Ok(Some(parts)) => Ok((process, parts)),
            idle => Err(process.end(idle.map(drop))),
        }
    }

    /// The job's status is the supervisor's, and any other would only make `mpirun` complain.
    pub fn end(self, outcome: Result<()>) -> Status {
        drop(self.progress_thread);
        leave(self.supervisor, outcome);
        // `MPI_Finalize` can hang after a death, so it is called only where the launcher needs it.
        if self.signals.is_some() {
            unsupervised::leave(self.supervisor);
        } else if self.supervisor.welcome.plan.must_finalize() && self.supervisor.has_ended() {
            mpi::finish();
        }
        Status::Done
    }
}

fn supervised(address: &str, token: String, capabilities: Capabilities) -> Result<Joined> {
    let has_own_signals = capabilities.has_own_signals();
    if !has_own_signals {
        ignore_news_of_deaths();
        // Some launchers hand their own mask down.
        ftcore_os::signals::mask_stop_signals(libc::SIG_UNBLOCK);
    }
    ignore_failed_writes(has_own_signals);
    let process =
        process_number().ok_or_else(|| Error::input("the launcher gave this process no rank"))?;
    // The connection comes first, so that the supervisor sees a death inside MPI's start-up.
    let supervisor = SupervisorConnection::connect(address, token, process, capabilities, true)?;
    exit::report_exits();
    let world = match supervisor.welcome.plan.joining {
        Joining::ByAgents if !capabilities.needs_local_mpi() => Ok(None),
        Joining::ByAgents => {
            let files = supervisor.files().join(format!("alone-{}", process.0));
            std::fs::create_dir(&files)?;
            mpi::start_alone(&files).map(|()| None)
        }
        _ => mpi::start(capabilities.calls_mpi(), capabilities.thread_level()).map(Some),
    };
    if !has_own_signals {
        ignore_news_of_deaths();
    }
    ftcore_os::hwloc::restore();
    match world {
        // A peer may have died meanwhile. To the supervisor this is one more death.
        Err(error) if error.status() == Status::Lost => Err(error),
        world => Ok((JobProcess { supervisor, progress_thread: None, signals: None }, world)),
    }
}

fn leave(supervisor: &SupervisorConnection, outcome: Result<()>) {
    if let Err(error) = outcome {
        supervisor.notify(
            Generation::default(),
            ToSupervisor::Failed { status: error.status(), message: error.to_string() },
        );
    }
    let _ = std::io::stdout().flush();
    supervisor.report_processor_time();
    let peak_memory = activity::peak_memory();
    supervisor.notify(Generation::default(), ToSupervisor::Leaving { peak_memory });
}

/// `None` for a spare that was never needed.
fn take_rank(
    world: Option<mpi::World>,
    supervisor: &'static SupervisorConnection,
) -> Result<Option<RankParts>> {
    let plan = Arc::new(supervisor.welcome.plan.clone());
    if let Some(world) = &world
        && (world.rank, world.size) != (supervisor.process, plan.processes())
    {
        return Err(Error::input(format!(
            "MPI sees {} of the {} processes that were started: the program was built with another \
             MPI than mpirun's",
            world.size,
            plan.processes()
        )));
    }
    supervisor.notify(Generation::default(), ToSupervisor::Up);
    let Some(view) = supervisor.await_rank() else { return Ok(None) };
    // The launcher gives standard input to process 0 alone.
    let lacks_stdin = world.is_some() && supervisor.process.0 != 0 && !plan.ends_with_loop;
    if view.rank == Rank::ROOT && lacks_stdin {
        supervisor.fetch_stdin()?;
    }
    let on_disk = plan.settings.checkpoint_dir.as_deref().map(stores_in);
    let stores = StoreDirectory { path: supervisor.welcome.directory.clone(), on_disk };
    let store = lifecycle::open_store(&stores, &view)?;
    if store.is_some() {
        supervisor.watch_store(view.store);
    }
    let is_native = plan.settings.engine == Engine::Windows;
    let native = is_native.then(|| MpiWindows::new(supervisor)).transpose()?;
    let (pool, shared) = shared_pool();
    let state = RankState::new(plan, pool.clone(), store, *view)
        .on_host(|| Some(Arc::new(SharedMemory::new().ok()?)));
    let data_path = engine::choose(&state, native.map(|native| Box::new(native) as _));
    let transport = Box::new(HostTransport::new(supervisor, world, (pool, shared))?);
    let io = RankIo {
        transport,
        control: Box::new(supervisor),
        disk: Box::new(WriterThreads(supervisor)),
        clock: Box::new(SystemClock(supervisor)),
    };
    let mut driver = Driver::new(state, io);
    driver.inspector = IMAGE_INSPECTOR.get().copied();
    let driver = Owner::new(driver);
    // MPI and the peers may still read some of the driver's buffers, so it is never dropped.
    std::mem::forget(driver.for_visitors());
    Ok(Some((Runtime { driver, scheduler: Box::new(Pacer::new(supervisor)) }, data_path)))
}
