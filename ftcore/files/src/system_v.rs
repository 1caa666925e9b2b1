//! System V's shared memory, semaphores and queues, which have keys for names.

use std::io;
use std::ptr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SystemV {
    Memory,
    Semaphores,
    Queue,
}

impl SystemV {
    /// The id of the object with this key, if there is one.
    pub fn find(self, key: i32) -> Option<i32> {
        // SAFETY: no memory is involved, and with no flags nothing is made.
        let id = unsafe {
            match self {
                Self::Memory => libc::shmget(key, 0, 0),
                Self::Semaphores => libc::semget(key, 0, 0),
                Self::Queue => libc::msgget(key, 0),
            }
        };
        (id >= 0).then_some(id)
    }

    /// The process that has made a segment, unless it cannot be told.
    pub fn maker_of_segment(id: i32) -> Option<u32> {
        // SAFETY: it is plain data, which this command fills.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            (libc::shmctl(id, libc::IPC_STAT, &mut status) == 0).then_some(status.shm_cpid as u32)
        }
    }

    pub(crate) fn remove(self, key: i32) -> io::Result<()> {
        let Some(id) = self.find(key) else { return Ok(()) };
        // SAFETY: this command takes no buffer.
        let result = unsafe {
            match self {
                Self::Memory => libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()),
                Self::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
                Self::Queue => libc::msgctl(id, libc::IPC_RMID, ptr::null_mut()),
            }
        };
        // Another agent of this host may have been first.
        if result == 0 || self.find(key).is_none() {
            Ok(())
        } else {
            Err(io::Error::last_os_error())
        }
    }
}
