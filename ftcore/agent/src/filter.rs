//! The threads that keep the watch: one under the filter, which starts each watched command, one that
//! answers the stopped calls, and one for each command that seals its changes.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use ftcore_files::status::volumes;
use ftcore_os::locked;

use crate::calls::Syscall;
use crate::link::{Sink, SupervisorLink};
use crate::recorder::{ContentsSaver, Recorder};
use crate::rehearsal::Rehearsal;
use crate::requests::{SharedNews, WatchedCommand};
use crate::scope::WatchScope;
use crate::seccomp::{SeccompListener, Stopped, SyscallAnswer};
use crate::watch::Watch;
use crate::wire::{Introduction, Watching};

/// How long a call is left to return, before the agent looks whether it has.
const SEAL_DELAY: Duration = Duration::from_millis(2);

type Work = Box<dyn FnOnce() + Send>;

/// It lasts as long as the agent: with no thread left under a filter, its listener would not block.
pub struct SeccompFilter {
    listener: Arc<SeccompListener>,
    work: Sender<Work>,
    /// Of the newest command.
    current: Arc<Mutex<Option<Arc<WatchedCommand>>>>,
}

impl SeccompFilter {
    pub fn install(on_failure: impl FnOnce(io::Error) + Send + 'static) -> io::Result<Self> {
        let ((installed, listener), (work, to_do)) = (mpsc::channel(), mpsc::channel::<Work>());
        thread::Builder::new().spawn(move || {
            // The caller waits for this.
            let _ = installed.send(SeccompListener::install());
            to_do.into_iter().for_each(|work| work());
        })?;
        let listener = Arc::new(listener.recv().map_err(io::Error::other)??);
        let current = Arc::<Mutex<Option<Arc<WatchedCommand>>>>::default();
        let (own_listener, own_current) = (listener.clone(), current.clone());
        thread::Builder::new().spawn(move || {
            let serve = || {
                let stopped = own_listener.receive()?;
                let shared = locked(&own_current).clone();
                match shared {
                    Some(shared) => answer(&shared, stopped),
                    None => own_listener.answer(&stopped, SyscallAnswer::Continue),
                }
            };
            std::iter::repeat_with(serve).find_map(Result::err).map(on_failure)
        })?;
        Ok(Self { listener, work, current })
    }

    /// Begins the watch on a command. `answers` tells that the supervisor has appended its records.
    pub fn begin(
        &self,
        (link, answers, news): (SupervisorLink, Receiver<()>, SharedNews),
        introduction: &Introduction,
        Watching { places, log, label, rank, view }: Watching,
    ) -> io::Result<Arc<WatchedCommand>> {
        let sink = match log {
            Some(path) => Sink::Log(ftcore_files::log::open(path.as_ref(), false)?),
            None => Sink::remote(link.clone(), answers),
        };
        let mut rehearsal = None;
        if let Some(view) = view {
            let keeper = ContentsSaver::new(format!("placeholder-{label}"));
            rehearsal.insert(Rehearsal::new(places.clone(), volumes()?, keeper)).show(view);
        }
        let recorder = Recorder::new(places.clone(), sink, rank, ContentsSaver::new(label));
        let (listener, scope) =
            (self.listener.clone(), WatchScope::new(places, introduction.workspace.clone().into()));
        let watch = Watch::new(listener.clone(), link.clone(), scope, recorder, rehearsal).into();
        let shared =
            Arc::new(WatchedCommand { listener, link, watch, is_busy: Default::default(), news });
        let sealer = shared.clone();
        thread::Builder::new().spawn(move || seal(&sealer))?;
        *locked(&self.current) = Some(shared.clone());
        Ok(shared)
    }

    /// Does `work` under the filter, once the work before is done.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.work.send(Box::new(work)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

fn answer(shared: &Arc<WatchedCommand>, stopped: Stopped) -> io::Result<()> {
    let mut watch = locked(&shared.watch);
    // The filter's own thread may still make a call between two commands.
    if watch.is_stopped
        && crate::family::process_of(stopped.thread).ok() == Some(std::process::id())
    {
        return shared.listener.answer(&stopped, SyscallAnswer::Continue);
    }
    let was_busy = watch.recorder.is_busy();
    let answer = watch.handle(&stopped);
    if !was_busy && watch.recorder.is_busy() {
        shared.is_busy.notify_one();
    }
    if let (Syscall::Request(address), SyscallAnswer::Continue) = (stopped.call, &answer) {
        drop(watch);
        let failed = |error| {
            SyscallAnswer::Return(Err(
                rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::IO)
            ))
        };
        shared
            .listener
            .answer(&stopped, shared.handle_request(stopped, address).unwrap_or_else(failed))
    } else {
        // With the lock, so that no call goes on after the agent has stopped the command.
        shared.listener.answer(&stopped, answer)
    }
}

/// Seals the changes of threads that make no further call.
fn seal(shared: &WatchedCommand) {
    loop {
        let is_idle = |watch: &mut Watch| !watch.recorder.is_busy() && !watch.is_stopped;
        let idle = shared.is_busy.wait_while(locked(&shared.watch), is_idle);
        if idle.unwrap_or_else(PoisonError::into_inner).is_stopped {
            return;
        }
        thread::sleep(SEAL_DELAY);
        let mut watch = locked(&shared.watch);
        if !watch.is_stopped {
            let outcome = watch.recorder.tick();
            watch.is_stopped = !watch.survives(outcome);
        }
    }
}
