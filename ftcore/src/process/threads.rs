//! Keeps the library's threads out of the way of a program that does not know of them.

use std::sync::OnceLock;

use ftcore_os::pid;

/// Those that joining has started, MPI's among them.
static OWN_THREADS: OnceLock<Vec<u32>> = OnceLock::new();

/// Runs `join`. The threads that it starts take none of the program's signals, and do not keep the
/// process from ending.
pub fn with_hidden_threads<T>(join: impl FnOnce() -> T) -> T {
    let before = pid::threads_of(std::process::id());
    let value = ftcore_os::signals::without_signals(join);
    let mut started = pid::threads_of(std::process::id());
    started.retain(|thread| !before.contains(thread));
    OWN_THREADS.get_or_init(|| started);
    value
}

/// Ends the process if the program's threads have all left by `pthread_exit`, as the C library would.
pub(super) fn follow_last_thread() {
    let (Some(own), process) = (OWN_THREADS.get(), std::process::id()) else { return };
    let is_ours = |thread: &u32| *thread == process || own.contains(thread);
    if pid::is_zombie(process) && pid::threads_of(process).iter().all(is_ours) {
        std::process::exit(0);
    }
}
