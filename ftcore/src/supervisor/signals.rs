//! The signals that ask a job to stop.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{io, mem, ptr};

use signal_hook::SigId;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use signal_hook::low_level::signal_name;

use crate::ids::Process;

const STOP_SIGNALS: [c_int; 4] = [SIGHUP, SIGINT, SIGTERM, SIGUSR1];
/// A signal that is meant for the whole job reaches all of it within this time.
const AT_ONCE: Duration = Duration::from_secs(2);

/// Catches them until it is dropped.
pub(crate) struct Signals {
    caught: Arc<AtomicUsize>,
    handlers: Vec<SigId>,
    interrupts: u32,
    /// As under `nohup`.
    ignores_hangup: bool,
    /// The job's processes that were signalled themselves, with the signal and the time.
    signalled: BTreeMap<Process, (&'static str, Duration)>,
}

pub(super) enum Request {
    /// After a checkpoint.
    Stop(&'static str),
    /// A second Ctrl-C.
    Abort,
    /// The signal was for this process, and not for the job.
    End(Process, &'static str),
}

/// `SIG_DFL`, `SIG_IGN` or a handler.
pub(crate) fn disposition(number: c_int) -> libc::sighandler_t {
    // SAFETY: `sigaction` is plain data, and with no new action nothing is changed.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(number, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

/// Blocks or unblocks them in this thread. It allocates nothing, so it may follow a `fork`.
pub(crate) fn mask_stop_signals(how: c_int) {
    // SAFETY: the set is plain data, and is emptied before it is used.
    unsafe {
        let mut set: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&mut set);
        for number in STOP_SIGNALS {
            libc::sigaddset(&mut set, number);
        }
        libc::pthread_sigmask(how, &set, ptr::null_mut());
    }
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let caught = Arc::new(AtomicUsize::new(0));
        let ignores_hangup = disposition(SIGHUP) == libc::SIG_IGN;
        let register =
            |number| signal_hook::flag::register_usize(number, caught.clone(), number as usize);
        let wanted = STOP_SIGNALS.into_iter().filter(|&number| number != SIGHUP || !ignores_hangup);
        let handlers = wanted.map(register).collect::<io::Result<_>>()?;
        Ok(Self { caught, handlers, interrupts: 0, ignores_hangup, signalled: BTreeMap::new() })
    }

    pub(super) fn note(&mut self, process: Process, number: c_int, now: Duration) {
        if let Some(name) = signal_name(number).filter(|_| number != SIGHUP || !self.ignores_hangup)
        {
            self.signalled.entry(process).or_insert((name, now));
        }
    }

    pub(super) fn forget_processes(&mut self) {
        self.signalled.clear();
    }

    /// `working` is how many of the job's processes have a rank.
    pub(super) fn take(&mut self, now: Duration, working: usize) -> Option<Request> {
        let number = self.caught.swap(0, SeqCst) as i32;
        self.interrupts += u32::from(number == SIGINT);
        if let Some(name) = signal_name(number) {
            return Some(if self.interrupts > 1 { Request::Abort } else { Request::Stop(name) });
        }
        let (&process, &(name, at)) = self.signalled.first_key_value()?;
        if self.signalled.len() >= working {
            self.signalled.clear();
            return Some(Request::Stop(name));
        }
        (now.saturating_sub(at) > AT_ONCE).then(|| {
            self.signalled.remove(&process);
            Request::End(process, name)
        })
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for &handler in &self.handlers {
            signal_hook::low_level::unregister(handler);
        }
    }
}
