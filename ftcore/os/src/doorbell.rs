//! Doorbells between the processes of one host, so that a waiting thread can sleep.
//!
//! MPI has no way to wait without spinning. A doorbell carries no data and only shortens a sleep that
//! has a time limit anyway, so nothing depends on one being rung.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence, fence};
use std::time::Duration;

use ftcore_proto::ids::ProcessId;
use rustix::thread::futex;

use crate::apart::FileMap;
use crate::connection::host_name;

/// Longer than a processor keeps a store to itself.
pub const GRACE: Duration = Duration::from_micros(2);

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;
const RUNG: u32 = 2;

#[repr(transparent)]
pub struct Doorbell(AtomicU32);

/// The doorbells of an agent and its process, on a cache line of their own.
#[repr(C, align(64))]
pub struct Doorbells {
    pub program: Doorbell,
    pub progress_thread: Doorbell,
    pub courier: Doorbell,
    /// How many rings have been made for the process, and for its courier.
    pub offers: [AtomicU32; 2],
    is_here: AtomicU32,
}

impl Doorbells {
    /// Tells the others that their process is on this host.
    pub fn announce(&self) {
        self.is_here.store(1, SeqCst);
    }

    pub fn is_here(&self) -> bool {
        self.is_here.load(SeqCst) != 0
    }
}

pub struct DoorbellTable(FileMap);

impl DoorbellTable {
    /// `directory` is the launch's own. Hosts may share that, and then still share no doorbells.
    pub fn open(directory: &Path, processes: usize) -> io::Result<Self> {
        let path = directory.join(format!("doorbells-{}", host_name()));
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.set_len((processes * size_of::<Doorbells>()) as u64)?;
        FileMap::new(&file).map(Self)
    }

    #[inline]
    pub fn of(&self, process: ProcessId) -> &Doorbells {
        let count = self.0.size() / size_of::<Doorbells>();
        // SAFETY: the map is page-aligned and holds `count` doorbells, which are only ever used as atomics.
        let doorbells =
            unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast::<Doorbells>(), count) };
        doorbells.get(process.index()).unwrap_or_else(|| &doorbells[process.agent(count)])
    }
}

impl Doorbell {
    /// Ends the owner's sleep, or its next one.
    pub fn ring(&self) {
        if self.0.swap(RUNG, SeqCst) == ASLEEP {
            let _ = futex::wake(&self.0, futex::Flags::empty(), 1);
        }
    }

    pub fn is_asleep(&self) -> bool {
        self.0.load(SeqCst) == ASLEEP
    }

    /// The same as `ring` for an owner that looks once more before it sleeps. It spares a spinning owner's
    /// cache line.
    #[inline]
    pub fn ring_if_asleep(&self) {
        fence(SeqCst);
        if self.is_asleep() {
            self.ring();
        }
    }

    /// The same with no fence, for an owner that takes its last look only after [`GRACE`]. By then it
    /// can see whatever the caller stored before.
    #[inline]
    pub fn ring_if_long_asleep(&self) {
        compiler_fence(SeqCst);
        if self.0.load(Relaxed) == ASLEEP {
            self.ring();
        }
    }

    /// Counts as asleep while other threads have their turn on this core. That takes no timer, which
    /// costs more than the turn itself on a virtual machine.
    pub fn give_way(&self, last_look: impl FnOnce() -> bool) {
        if self.0.swap(ASLEEP, SeqCst) != RUNG && !last_look() {
            std::thread::yield_now();
        }
        self.0.store(AWAKE, SeqCst);
    }

    /// Sleeps unless the doorbell has been rung or `last_look` finds work. True if it was rung.
    pub fn sleep(&self, limit: Duration, last_look: impl FnOnce() -> bool) -> bool {
        if self.0.swap(ASLEEP, SeqCst) == RUNG {
            self.0.store(AWAKE, SeqCst);
            return true;
        }
        if !last_look() {
            // It ends early on a signal, or if the doorbell has been rung since.
            let limit = futex::Timespec::try_from(limit).ok();
            let _ = futex::wait(&self.0, futex::Flags::empty(), ASLEEP, limit.as_ref());
        }
        self.0.swap(AWAKE, SeqCst) == RUNG
    }
}
