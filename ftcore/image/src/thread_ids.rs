//! The ids of restored threads.
//!
//! The C library goes on knowing each by its old id, which the mutexes that it holds have too. So the few
//! functions that pass an id to the kernel have to be given the new one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, TryLockError};

use ftcore_os::locked;
use rustix::thread::gettid;

use crate::processor::thread_pointer;

/// Beyond any id that the kernel gives, and within what a mutex can hold.
const BEYOND_KERNEL: u32 = 1 << 22;

/// A thread that the C library knows by another id than the kernel does.
#[derive(Clone, Copy)]
struct Alias {
    pointer: usize,
    /// Where the C library has `kept`.
    address: usize,
    kept: u32,
    /// The kernel's, in the process that the image is of and in this one.
    old: u32,
    real: u32,
}

static ALIASES: Mutex<Vec<Alias>> = Mutex::new(Vec::new());
static HAS_ALIASES: AtomicBool = AtomicBool::new(false);

/// Makes room for this many revived threads. False if another thread has stopped with the list.
pub(crate) fn reserve(threads: usize) -> bool {
    match ALIASES.try_lock() {
        Ok(mut all) => all.reserve(threads),
        Err(TryLockError::Poisoned(all)) => all.into_inner().reserve(threads),
        Err(TryLockError::WouldBlock) => return false,
    }
    true
}

/// # Safety
/// The address is that of the id of a thread which has not been joined.
unsafe fn id_at(address: usize) -> &'static AtomicU32 {
    // SAFETY: it is aligned, and lasts as long as the thread's block.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }
}

fn note(alias: Alias) {
    let mut all = locked(&ALIASES);
    all.retain(|other| other.pointer != alias.pointer);
    all.push(alias);
    HAS_ALIASES.store(true, SeqCst);
}

pub(crate) fn note_revived(old: u32, address: usize) {
    if address != 0 {
        // SAFETY: it is this thread's.
        let kept = unsafe { id_at(address) }.load(Relaxed);
        note(Alias { pointer: thread_pointer(), address, kept, old, real: own_id() });
    }
}

/// Follows the revival of all threads.
pub(crate) fn forget_ended(is_revived: impl Fn(usize) -> bool) {
    locked(&ALIASES).retain(|alias| is_revived(alias.pointer));
}

/// Where the C library keeps this thread's id. `None` on a kernel that cannot restore processes.
pub(crate) fn id_address() -> Option<usize> {
    let mut address = 0_usize;
    // SAFETY: it writes one address.
    (unsafe { libc::prctl(libc::PR_GET_TID_ADDRESS, &mut address) } == 0).then_some(address)
}

pub(crate) fn own_id() -> u32 {
    gettid().as_raw_nonzero().get() as u32
}

/// The id that a thread of the image's process has in this one.
pub fn renamed(old: u32) -> Option<u32> {
    locked(&ALIASES).iter().find(|alias| alias.old == old).map(|alias| alias.real)
}

pub fn has_kept_ids() -> bool {
    HAS_ALIASES.load(Relaxed)
}

/// For a new thread, before it takes any lock. With an id that another has kept, it would pass for the
/// owner of that one's mutexes.
pub fn avoid_kept_ids() {
    let (real, all) = (own_id(), locked(&ALIASES));
    let is_kept = |id: &u32| all.iter().any(|alias| alias.kept == *id);
    let free = (real..).step_by(BEYOND_KERNEL as usize).find(|id| !is_kept(id));
    drop(all);
    if let Some((kept, address)) = free.filter(|&id| id != real).zip(id_address()) {
        // SAFETY: it is this thread's.
        unsafe { id_at(address) }.store(kept, SeqCst);
        note(Alias { pointer: thread_pointer(), address, kept, old: 0, real });
    }
}

/// # Safety
/// The thread has not been joined.
unsafe fn find(all: &[Alias], thread: libc::pthread_t) -> Option<Alias> {
    let alias = all.iter().find(|alias| alias.pointer == thread as usize)?;
    // SAFETY: it is that thread's. A later one with the same block, or in a forked child, has another id.
    (unsafe { id_at(alias.address) }.load(SeqCst) == alias.kept).then_some(*alias)
}

/// The kernel's id of a thread, if the C library has another.
///
/// # Safety
/// The thread has not been joined.
pub unsafe fn kernel_id(thread: libc::pthread_t) -> Option<u32> {
    // A signal handler may ask too, so none runs while the list is locked.
    // SAFETY: the same condition.
    let look = || unsafe { find(&locked(&ALIASES), thread) }.map(|alias| alias.real);
    has_kept_ids().then(|| ftcore_os::signals::without_signals(look))?
}

/// Lets the C library have the kernel's id of a thread while `call` runs.
///
/// # Safety
/// The thread has not been joined.
pub unsafe fn with_kernel_id<T>(thread: libc::pthread_t, call: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    if !has_kept_ids() {
        return call();
    }
    let _turn = locked(&TURN);
    // SAFETY: the same condition.
    let look = || unsafe { find(&locked(&ALIASES), thread) };
    let Some(Alias { address, kept, real, .. }) = ftcore_os::signals::without_signals(look) else {
        return call();
    };
    // SAFETY: as above.
    let id = unsafe { id_at(address) };
    // The exchanges fail if the thread has ended, and the kernel has cleared its id.
    let exchange = |from, to| _ = id.compare_exchange(from, to, SeqCst, SeqCst);
    exchange(kept, real);
    let value = call();
    exchange(real, kept);
    value
}
