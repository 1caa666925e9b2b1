//! What a process's heartbeat is made of.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use ftcore_os::connection::Heartbeat;
use ftcore_os::turns;

/// The heartbeats for which one MPI call may last. Counting them, and not the time, excuses a process
/// that was merely suspended.
const HEARTBEATS_IN_MPI: u32 = 15;

/// A count with one writer at a time, so it needs no atomic addition.
#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn bump(&self) {
        self.0.store(self.get() + 1, Relaxed);
    }

    pub fn take_back(&self, count: u64) {
        self.0.store(self.get() - count, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(super) struct Activity {
    pub sent: Counter,
    pub received: Counter,
    /// The program's calls that have returned, and the times that it has slept in one.
    pub calls: Counter,
    sleeps: Counter,
    /// Odd inside MPI.
    pub mpi: Counter,
    /// Threads that are writing to disk.
    pub writers: AtomicU64,
    call: Mutex<Option<&'static str>>,
}

/// The counts at the last heartbeat.
#[derive(Default)]
pub(super) struct ActivitySample {
    activity: [u64; 3],
    sleeps: u64,
    mpi: u64,
    heartbeats_in_mpi: u32,
}

impl Activity {
    pub fn sleeps_in(&self, call: Option<&'static str>) {
        self.sleeps.bump();
        *self.call.lock().unwrap_or_else(PoisonError::into_inner) = call;
    }

    pub fn heartbeat(&self, sample: &mut ActivitySample) -> Heartbeat {
        let activity = [self.sent.get(), self.received.get(), self.calls.get()];
        let (sleeps, mpi) = (self.sleeps.get(), self.mpi.get());
        let idle = activity == sample.activity
            && sleeps != sample.sleeps
            && self.writers.load(Relaxed) == 0;
        let heartbeats_in_mpi =
            if mpi % 2 == 1 && mpi == sample.mpi { sample.heartbeats_in_mpi + 1 } else { 0 };
        *sample = ActivitySample { activity, sleeps, mpi, heartbeats_in_mpi };
        let call = self.call.lock().unwrap_or_else(PoisonError::into_inner).filter(|_| idle);
        let [sent, received, _] = activity;
        Heartbeat {
            idle,
            call: call.map(str::to_owned),
            sent,
            received,
            has_free_threads: idle
                && turns::blocked_threads()
                    .is_some_and(|blocked| super::threads::of_program() > blocked),
            stuck: heartbeats_in_mpi >= HEARTBEATS_IN_MPI,
        }
    }
}

/// This process's peak resident memory in bytes.
pub(super) fn peak_memory() -> u64 {
    // SAFETY: `rusage` is plain data, and the pointer is to a live one.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_maxrss as u64 * 1024
}
