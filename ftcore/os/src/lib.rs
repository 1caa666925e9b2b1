//! What ftcore needs of the operating system, in a rank and in the supervisor alike.
//!
//! Programs use the `ftcore` crate, which re-exports what they need. Nothing else here is stable.

#![allow(missing_docs, reason = "what users see is documented, and the rest where it needs it")]

pub mod agent;
pub mod apart;
pub mod biased_lock;
pub mod connection;
pub mod cpu_time;
pub mod dial;
pub mod directory;
pub mod disk;
pub mod doorbell;
pub mod environment;
pub mod headroom;
pub mod host_command;
pub mod huge_pages;
pub mod hwloc;
pub mod interfaces;
pub mod mail;
mod peer_pool;
pub mod pid;
pub mod remote_store;
pub mod restart_source;
pub mod rings;
pub mod shared_memory;
pub mod signals;
pub mod store;
pub mod transfer;
pub mod turns;

pub const HUGE_PAGE: usize = 2 << 20;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock even after a panic of its last holder, which ends the job anyway.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
