//! The signals that ask a job to stop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use signal_hook::SigId;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

/// Catches them until it is dropped.
pub(crate) struct Signals {
    caught: Arc<AtomicUsize>,
    handlers: Vec<SigId>,
    interrupts: u32,
}

pub(super) enum Request {
    /// After a checkpoint.
    Stop(&'static str),
    /// A second Ctrl-C.
    Abort,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let caught = Arc::new(AtomicUsize::new(0));
        let register =
            |number| signal_hook::flag::register_usize(number, caught.clone(), number as usize);
        let handlers = [SIGHUP, SIGINT, SIGTERM, SIGUSR1]
            .into_iter()
            .map(register)
            .collect::<io::Result<_>>()?;
        Ok(Self { caught, handlers, interrupts: 0 })
    }

    pub(super) fn take(&mut self) -> Option<Request> {
        let number = self.caught.swap(0, SeqCst) as i32;
        self.interrupts += u32::from(number == SIGINT);
        let name = signal_hook::low_level::signal_name(number)?;
        Some(if self.interrupts > 1 { Request::Abort } else { Request::Stop(name) })
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for &handler in &self.handlers {
            signal_hook::low_level::unregister(handler);
        }
    }
}
