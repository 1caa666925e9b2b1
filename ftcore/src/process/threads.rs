//! The library's threads. They keep out of the way of a program that does not know of them, and all end
//! while an image of the process is taken.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ftcore_os::signals::without_signals;
use ftcore_os::{apart, locked, pid};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::messaging::inside;

/// Those that MPI has started as the process joined.
static MPI_THREADS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

#[unsafe(link_section = "ftcore_apart")]
static SERVICES: Mutex<Vec<Service>> = Mutex::new(Vec::new());
/// Threads that end by themselves.
#[unsafe(link_section = "ftcore_apart")]
static ERRANDS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());
#[unsafe(link_section = "ftcore_apart")]
static OWN_THREADS: Mutex<Vec<u32>> = Mutex::new(Vec::new());
#[unsafe(link_section = "ftcore_apart")]
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
/// It can be read during a pause.
#[unsafe(link_section = "ftcore_apart")]
static PAUSE: OnceLock<OwnedFd> = OnceLock::new();

/// A thread that runs for long. Its work returns at a pause, and is then called again by a new thread.
struct Service {
    name: &'static str,
    work: Arc<dyn Fn() + Send + Sync>,
    thread: Option<JoinHandle<()>>,
}

fn own_id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

/// Returns once the thread is known to be the library's.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let (started, has_started) = std::sync::mpsc::sync_channel(0);
    let run = move || {
        locked(&OWN_THREADS).push(own_id());
        // The other end is waiting for it.
        let _ = started.send(());
        inside(work);
        locked(&OWN_THREADS).retain(|&thread| thread != own_id());
    };
    let thread = thread::Builder::new().name(name.into()).spawn(run)?;
    has_started.recv().map_err(io::Error::other).map(|()| thread)
}

impl Service {
    fn start(&mut self) -> io::Result<()> {
        let work = self.work.clone();
        spawn(self.name, move || work()).map(|thread| self.thread = Some(thread))
    }
}

/// `work` must return soon once [`is_paused`].
pub fn start_service(
    name: &'static str,
    work: impl Fn() + Send + Sync + 'static,
) -> io::Result<()> {
    if PAUSE.get().is_none() {
        let pause = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        PAUSE.get_or_init(|| apart::descriptor(pause));
    }
    let mut service = Service { name, work: Arc::new(work), thread: None };
    service.start().map(|()| locked(&SERVICES).push(service))
}

/// Waits for one whose work has been told to return for good.
pub(super) fn end_service(name: &str) {
    let ended = Vec::from_iter(locked(&SERVICES).extract_if(.., |service| service.name == name));
    // A panic has been reported.
    ended.into_iter().filter_map(|service| service.thread).for_each(|thread| _ = thread.join());
}

pub(super) fn start_errand(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = without_signals(|| spawn(name, work))?;
    let mut errands = locked(&ERRANDS);
    errands.retain(|errand| !errand.is_finished());
    errands.push(thread);
    Ok(())
}

/// Whether the services are to return, for an image.
pub fn is_paused() -> bool {
    IS_PAUSED.load(SeqCst)
}

/// For a service to wait on, beside its own descriptors.
pub fn pause_signal() -> BorrowedFd<'static> {
    PAUSE.get().expect("a service has been started").as_fd()
}

/// For a service. A pause ends it early.
pub(super) fn sleep(time: Duration) {
    let mut signal = [PollFd::from_borrowed_fd(pause_signal(), PollFlags::IN)];
    // Whatever ends it, the service looks again.
    let _ = poll(&mut signal, Timespec::try_from(time).ok().as_ref());
}

/// Returns once no thread of the library's is left. `wake` rouses those that wait for something else.
pub(super) fn pause(wake: impl FnOnce()) {
    let errands = std::mem::take(&mut *locked(&ERRANDS));
    // A panic has been reported.
    errands.into_iter().for_each(|errand| _ = errand.join());
    IS_PAUSED.store(true, SeqCst);
    rustix::io::write(pause_signal(), &1_u64.to_ne_bytes()).expect("the count has room for 1");
    wake();
    let threads = Vec::from_iter(locked(&SERVICES).iter_mut().filter_map(|it| it.thread.take()));
    threads.into_iter().for_each(|thread| _ = thread.join());
}

pub(super) fn resume() -> io::Result<()> {
    IS_PAUSED.store(false, SeqCst);
    rustix::io::read(pause_signal(), &mut [0; 8])?;
    without_signals(|| locked(&SERVICES).iter_mut().try_for_each(Service::start))?;
    // The C library keeps this one's stack, so a later errand takes none of the program's addresses.
    without_signals(|| spawn("ftcore", || ())).map(|thread| _ = thread.join())
}

/// Runs `join`. The threads that it starts take none of the program's signals, and do not keep the
/// process from ending.
pub fn with_hidden_threads<T>(join: impl FnOnce() -> T) -> T {
    let before = pid::threads_of(pid::own());
    let value = without_signals(join);
    let (mut started, own) = (pid::threads_of(pid::own()), locked(&OWN_THREADS).clone());
    started.retain(|thread| !before.contains(thread) && !own.contains(thread));
    locked(&MPI_THREADS).extend(started);
    value
}

/// The threads of a restored process have these new ids.
pub(super) fn rename(renamed: impl Fn(u32) -> Option<u32>) {
    let mut threads = locked(&MPI_THREADS);
    *threads = threads.iter().copied().filter_map(renamed).collect();
}

/// All that are not the program's.
pub(super) fn hidden() -> Vec<u32> {
    [locked(&MPI_THREADS).clone(), locked(&OWN_THREADS).clone()].concat()
}

pub(super) fn of_program() -> usize {
    let hidden = hidden();
    pid::threads_of(pid::own()).iter().filter(|thread| !hidden.contains(thread)).count()
}

/// Ends the process if the program's threads have all left by `pthread_exit`, as the C library would.
pub(super) fn follow_last_thread() {
    let (hidden, process) = (hidden(), pid::own());
    let is_ours = |thread: &u32| *thread == process || hidden.contains(thread);
    if pid::is_zombie(process) && pid::threads_of(process).iter().all(is_ours) {
        std::process::exit(0);
    }
}
