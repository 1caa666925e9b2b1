//! Tells the program's calls of the C library from everybody else's.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use ftcore::messaging::{Endpoint, inside, is_inside};

thread_local! {
    /// Only the thread that joined has it, until it finishes.
    static ENDPOINT: Cell<Option<&'static Endpoint>> = const { Cell::new(None) };
}

static TAKES_TURNS: AtomicBool = AtomicBool::new(false);
static TURN: Mutex<()> = Mutex::new(());

/// From now on other threads may use the endpoint too, each [`in_turn`].
pub fn take_turns() {
    TAKES_TURNS.store(true, Relaxed);
}

/// Runs `work` while no other thread of the program's uses the endpoint.
#[inline]
pub fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    let lock = || TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let _turn = TAKES_TURNS.load(Relaxed).then(lock);
    work()
}

pub(crate) fn set(endpoint: Option<&'static Endpoint>) {
    ENDPOINT.set(endpoint);
}

/// Runs `work` if it is the program that is calling.
#[inline]
pub(crate) fn if_program<T>(work: impl FnOnce(&Endpoint) -> T) -> Option<T> {
    let endpoint = ENDPOINT.get().filter(|_| !is_inside())?;
    // SAFETY: the pointer is to this thread's `errno`.
    let errno = unsafe { &mut *libc::__errno_location() };
    let (before, value) = (*errno, in_turn(|| inside(|| work(endpoint))));
    *errno = before;
    Some(value)
}

/// This thread's endpoint, unless another thread may be using it.
pub(crate) fn own() -> Option<&'static Endpoint> {
    ENDPOINT.get().filter(|_| is_inside() || !TAKES_TURNS.load(Relaxed))
}

/// For calls of the host's MPI, which reads clocks as often as its timing makes it.
pub fn unlogged<T>(work: impl FnOnce() -> T) -> T {
    let endpoint = ENDPOINT.take();
    let value = work();
    ENDPOINT.set(endpoint);
    value
}
