//! The signals that a supervised process leaves to its supervisor.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};

use rustix::process::{Resource, getrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// A scheduler sends its signal to every process at once, and the ranks have to live to take the
/// checkpoint. So the signal is only noted, and the supervisor decides what it means.
pub(super) struct Deferred;

/// It is part of an image, as the handlers are that write it.
static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

impl Deferred {
    /// Leaves alone a signal that the program handles itself.
    pub fn catch() -> io::Result<Self> {
        LazyLock::force(&CAUGHT);
        for number in [SIGHUP, SIGINT, SIGTERM] {
            if ftcore_os::signals::disposition(number) == libc::SIG_DFL {
                signal_hook::flag::register_usize(number, CAUGHT.clone(), number as usize)?;
            }
        }
        Ok(Self)
    }

    pub fn take(&self) -> Option<i32> {
        Some(CAUGHT.swap(0, SeqCst) as i32).filter(|&number| number != 0)
    }
}

/// Hydra tells of a death by `SIGUSR1`, which would end every survivor. `MPI_Init` gives it a
/// handler that is no better: it has survivors ask Hydra who died, and Hydra dies of a reply that
/// it cannot deliver.
pub(super) fn ignore_news_of_deaths() {
    // SAFETY: no memory is involved.
    unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
}

/// Keeps a peer's death from ending this process too, and so a checkpoint that exceeds the limit on a
/// file's size. A program that `has_own_signals` loses only the second, and only under such a limit.
pub(super) fn ignore_failed_writes(has_own_signals: bool) {
    let is_limited = getrlimit(Resource::Fsize).current.is_some();
    for (number, is_needed) in [(libc::SIGPIPE, false), (libc::SIGXFSZ, is_limited)] {
        if !has_own_signals || is_needed && ftcore_os::signals::disposition(number) == libc::SIG_DFL
        {
            // SAFETY: no memory is involved.
            unsafe { libc::signal(number, libc::SIG_IGN) };
        }
    }
}
