//! Doorbells between the processes of one host, so that a waiting thread can sleep.
//!
//! MPI has no way to wait without spinning. A bell carries no data and only shortens a sleep that
//! has a time limit anyway, so nothing depends on one being rung.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst, fence};
use std::time::Duration;

use memmap2::MmapRaw;

use crate::ids::Process;

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;
const RUNG: u32 = 2;

#[repr(transparent)]
pub(super) struct Bell(AtomicU32);

/// A process's bells, on a cache line of their own.
#[repr(C, align(64))]
pub(super) struct Door {
    pub program: Bell,
    pub helper: Bell,
}

pub(super) struct Doors(MmapRaw);

impl Doors {
    pub fn open(path: &Path, processes: usize) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.set_len((processes * size_of::<Door>()) as u64)?;
        MmapRaw::map_raw(&file).map(Self)
    }

    pub fn of(&self, process: Process) -> &Door {
        let count = self.0.len() / size_of::<Door>();
        // SAFETY: the map is page-aligned and holds `count` doors, which are only ever used as atomics.
        let doors = unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast::<Door>(), count) };
        &doors[process.index()]
    }
}

impl Bell {
    /// Ends the owner's sleep, or its next one.
    pub fn ring(&self) {
        if self.0.swap(RUNG, SeqCst) == ASLEEP {
            // SAFETY: the address is a live, aligned word.
            unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAKE, 1) };
        }
    }

    /// The same for an owner that looks once more before it sleeps. It spares a spinning owner's
    /// cache line.
    pub fn ring_if_asleep(&self) {
        fence(SeqCst);
        if self.0.load(SeqCst) == ASLEEP {
            self.ring();
        }
    }

    /// Sleeps unless the bell has been rung or `last_look` finds work. True if it was rung.
    pub fn sleep(&self, limit: Duration, last_look: impl FnOnce() -> bool) -> bool {
        if self.0.swap(ASLEEP, SeqCst) == RUNG {
            self.0.store(AWAKE, SeqCst);
            return true;
        }
        if !last_look() {
            let limit = libc::timespec {
                tv_sec: limit.as_secs() as _,
                tv_nsec: limit.subsec_nanos().into(),
            };
            // SAFETY: the address is a live, aligned word, and `limit` outlives the call.
            unsafe {
                libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAIT, ASLEEP, &limit)
            };
        }
        self.0.swap(AWAKE, SeqCst) == RUNG
    }
}
