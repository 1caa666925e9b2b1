//! Tells the program's calls of the C library from everybody else's.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use ftcore::messaging::{Endpoint, Outlet, inside, is_inside};
use ftcore_os::turns::{self, Turn};

use crate::forward;

thread_local! {
    /// Only the thread that joined has it, until it finishes.
    static ENDPOINT: Cell<Option<&'static Endpoint>> = const { Cell::new(None) };
}

/// The thread that joined, and whether it is in a signal handler. A handler must not ask a thread's
/// own storage, which the loader may allocate.
static JOINED: AtomicUsize = AtomicUsize::new(0);
static IS_IN_HANDLER: AtomicBool = AtomicBool::new(false);

/// That of the job, once the process has joined it.
pub static OUTLET: OnceLock<Outlet> = OnceLock::new();

/// Runs `work` while no other thread of the program's uses the endpoint.
#[inline]
pub fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    let _turn = turns::are_taken().then(|| Turn::take(wake_caller));
    work()
}

/// Ends the sleep of the thread whose turn it is.
pub fn wake_caller() {
    OUTLET.get().into_iter().for_each(Outlet::wake_caller);
}

fn this_thread() -> usize {
    // SAFETY: no memory is involved.
    unsafe { libc::pthread_self() as usize }
}

pub(crate) fn set(endpoint: Option<&'static Endpoint>) {
    ENDPOINT.set(endpoint);
    JOINED.store(endpoint.map_or(0, |_| this_thread()), Relaxed);
}

pub(crate) enum Caller {
    /// On the thread that joined.
    Program(&'static Endpoint),
    /// A signal handler on that thread. It runs at other moments in a replay, and the code that it
    /// has interrupted may hold any lock.
    Handler,
    Other,
}

#[inline]
pub(crate) fn caller() -> Caller {
    if this_thread() != JOINED.load(Relaxed) {
        Caller::Other
    } else if IS_IN_HANDLER.load(Relaxed) {
        Caller::Handler
    } else {
        ENDPOINT.get().filter(|_| !is_inside()).map_or(Caller::Other, Caller::Program)
    }
}

/// Runs `work` for a [`Caller::Program`], which finds its `errno` as it was.
#[inline]
pub(crate) fn for_program<T>(work: impl FnOnce() -> T) -> T {
    in_turn(|| inside(work))
}

/// Runs its function also when an exception passes.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// This thread's endpoint, unless another thread or interrupted code may be using it.
pub(crate) fn own() -> Option<&'static Endpoint> {
    if matches!(caller(), Caller::Handler) {
        return None;
    }
    ENDPOINT.get().filter(|_| is_inside() || !turns::are_taken())
}

/// For calls of the host's MPI, which reads clocks as often as its timing makes it.
pub fn unlogged<T>(work: impl FnOnce() -> T) -> T {
    let endpoint = ENDPOINT.take();
    let _restore = Finally(|| ENDPOINT.set(endpoint));
    work()
}

/// Notes whether this thread is in a signal handler. Returns whether it was.
fn set_in_handler(is_in: bool) -> bool {
    this_thread() == JOINED.load(Relaxed) && IS_IN_HANDLER.swap(is_in, Relaxed)
}

pub(crate) fn as_handler(handler: impl FnOnce()) {
    let was_in = set_in_handler(true);
    let _restore = Finally(|| _ = set_in_handler(was_in));
    handler();
}

/// A handler may leave by a jump.
macro_rules! jumps {
    ($($function:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(place: *mut c_void, value: c_int) -> ! {
            set_in_handler(false);
            // SAFETY: the program gives a `jmp_buf` whose frame is live, as the C library's function needs.
            unsafe { forward!(stringify!($function), (place: *mut c_void, value: c_int) -> !) }
        }
    )*};
}

jumps!(longjmp, _longjmp, siglongjmp, __longjmp_chk);
