//! The signals that ask a job to stop.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ftcore_os::signals::STOP_SIGNALS;
use ftcore_os::signals::disposition;
use ftcore_proto::ids::ProcessId;
use signal_hook::SigId;
use signal_hook::consts::{SIGHUP, SIGINT};
use signal_hook::low_level::signal_name;

/// A signal that is meant for the whole job reaches all of it within this time.
const AT_ONCE: Duration = Duration::from_secs(2);

/// Catches them until it is dropped.
pub struct Signals {
    caught: Arc<AtomicUsize>,
    handlers: Vec<SigId>,
    interrupts: u32,
    /// As under `nohup`.
    ignores_hangup: bool,
    /// The job's processes that were signalled themselves, with the signal and the time.
    signalled: BTreeMap<ProcessId, (&'static str, Duration)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Caught {
    pub number: c_int,
    pub name: &'static str,
}

pub(crate) enum SignalRequest {
    /// It has come to the supervisor.
    Caught(Caught),
    /// It has come to all of the job's processes.
    Stop(&'static str),
    /// A second Ctrl-C.
    Abort,
    /// The signal was for this process, and not for the job.
    End(ProcessId, &'static str),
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

    /// Catches one more, which means something only to a program.
    pub(crate) fn catch_too(&mut self, number: c_int) -> io::Result<()> {
        let caught = self.caught.clone();
        self.handlers.push(signal_hook::flag::register_usize(number, caught, number as usize)?);
        Ok(())
    }

    pub(crate) fn note(&mut self, process: ProcessId, number: c_int, now: Duration) {
        if let Some(name) = signal_name(number).filter(|_| number != SIGHUP || !self.ignores_hangup)
        {
            self.signalled.entry(process).or_insert((name, now));
        }
    }

    pub(crate) fn forget_processes(&mut self) {
        self.signalled.clear();
    }

    /// `working` is how many of the job's processes have a rank.
    pub(crate) fn take(&mut self, now: Duration, working: usize) -> Option<SignalRequest> {
        let number = self.caught.swap(0, SeqCst) as i32;
        self.interrupts += u32::from(number == SIGINT);
        if let Some(name) = signal_name(number) {
            return Some(if self.interrupts > 1 {
                SignalRequest::Abort
            } else {
                SignalRequest::Caught(Caught { number, name })
            });
        }
        let (&process, &(name, at)) = self.signalled.first_key_value()?;
        if self.signalled.len() >= working {
            self.signalled.clear();
            return Some(SignalRequest::Stop(name));
        }
        (now.saturating_sub(at) > AT_ONCE).then(|| {
            self.signalled.remove(&process);
            SignalRequest::End(process, name)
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
