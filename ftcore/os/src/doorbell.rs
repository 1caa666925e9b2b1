//! Doorbells between the processes of one host, so that a waiting thread can sleep.
//!
//! MPI has no way to wait without spinning. A doorbell carries no data and only shortens a sleep that
//! has a time limit anyway, so nothing depends on one being rung.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use ftcore_proto::ids::ProcessId;
use memmap2::MmapRaw;
use rustix::thread::futex;

use crate::rings::RingAddress;

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;
const RUNG: u32 = 2;

#[repr(transparent)]
pub struct Doorbell(AtomicU32);

/// A process's doorbells, on a cache line of their own.
#[repr(C, align(64))]
pub struct Doorbells {
    pub program: Doorbell,
    pub progress_thread: Doorbell,
    /// In a job with rings: the packets that have been sent to it through MPI all the same.
    pub posted: AtomicU64,
    has_rings: AtomicU32,
    rings: [AtomicU64; 4],
}

impl Doorbells {
    pub fn publish_rings(&self, address: RingAddress) {
        let words: [u64; 4] = bytemuck::cast(address);
        self.rings.iter().zip(words).for_each(|(place, word)| place.store(word, SeqCst));
        self.has_rings.store(1, SeqCst);
    }

    pub fn rings(&self) -> Option<RingAddress> {
        let address = || bytemuck::cast(self.rings.each_ref().map(|word| word.load(SeqCst)));
        (self.has_rings.load(SeqCst) == 1).then(address)
    }
}

pub struct DoorbellTable(MmapRaw);

impl DoorbellTable {
    pub fn open(path: &Path, processes: usize) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.set_len((processes * size_of::<Doorbells>()) as u64)?;
        MmapRaw::map_raw(&file).map(Self)
    }

    #[inline]
    pub fn of(&self, process: ProcessId) -> &Doorbells {
        let count = self.0.len() / size_of::<Doorbells>();
        // SAFETY: the map is page-aligned and holds `count` doorbells, which are only ever used as atomics.
        let doorbells =
            unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast::<Doorbells>(), count) };
        &doorbells[process.index()]
    }
}

impl Doorbell {
    /// Ends the owner's sleep, or its next one.
    pub fn ring(&self) {
        if self.0.swap(RUNG, SeqCst) == ASLEEP {
            let _ = futex::wake(&self.0, futex::Flags::empty(), 1);
        }
    }

    /// The same for an owner that looks once more before it sleeps. It spares a spinning owner's
    /// cache line.
    #[inline]
    pub fn ring_if_asleep(&self) {
        fence(SeqCst);
        if self.0.load(SeqCst) == ASLEEP {
            self.ring();
        }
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
