//! How a call of the program's reaches its PE, from any thread that may make one.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Duration;

use ftcore::Status;
use ftcore::messaging::{Outlet, ToSupervisor, inside};
use ftcore_layer::in_turn;

use crate::pe::Pe;

pub const THREAD_FUNNELED: c_int = 1;
pub const THREAD_MULTIPLE: c_int = 3;

/// A thread that polls begins to nap after this many tries.
const YIELDS: u32 = 200;
const NAP: Duration = Duration::from_micros(100);

/// What any thread may ask, also after `shmem_finalize`.
pub struct PeIdentity {
    pub pe: c_int,
    pub pes: c_int,
    pub thread_level: c_int,
    pub outlet: Outlet,
}

pub static IDENTITY: OnceLock<PeIdentity> = OnceLock::new();
/// Null before the start and after the end.
static PE: AtomicPtr<Pe> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    static IS_ADMITTED: Cell<bool> = const { Cell::new(false) };
}

/// Defines a function of `shmem.h`, whose body may trust its pointers as far as OpenSHMEM lets it.
/// `$call` is its name, which is the parts in a row. The first two forms put `shmem` before that,
/// and `in any context` adds a twin that takes a context first.
macro_rules! export {
    (with no context [$($part:expr),*] $($rest:tt)*) => {
        export!(["shmem" $(, $part)*] $($rest)*);
    };
    (in any context [$($part:expr),*]($($argument:ident: $type:ty),*) $(-> $result:ty)?, |$call:ident| $body:expr) => {
        export!(["shmem" $(, $part)*]($($argument: $type),*) $(-> $result)?, |$call| $body);
        export!(["shmem_ctx" $(, $part)*](_context: usize $(, $argument: $type)*) $(-> $result)?, |$call| $body);
    };
    ([$($part:expr),*]($($argument:ident: $type:ty),*) $(-> $result:ty)?, |$call:ident| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!($($part),*))]
            unsafe extern "C" fn function($($argument: $type),*) $(-> $result)? {
                let $call: &'static str = concat!($($part),*);
                #[allow(unused_unsafe, reason = "not every body has a pointer")]
                // SAFETY: the program's arguments are valid by OpenSHMEM's standard.
                unsafe { $body }
            }
        };
    };
}

/// Ends a process that has no job to tell.
#[cold]
pub fn quit(why: &str) -> ! {
    ftcore::say(why);
    std::process::exit(1)
}

pub fn identity(call: &str) -> &'static PeIdentity {
    IDENTITY.get().unwrap_or_else(|| quit(&format!("{call} is called before shmem_init")))
}

pub fn open(pe: Pe) {
    IS_ADMITTED.set(true);
    PE.store(Box::leak(Box::new(pe)), Release);
}

pub fn close() {
    PE.store(ptr::null_mut(), Release);
}

pub fn is_open() -> bool {
    !PE.load(Acquire).is_null()
}

/// Gives `work` the PE to itself.
#[inline]
pub fn with<T>(call: &'static str, work: impl FnOnce(&'static Pe) -> T) -> T {
    let pe = PE.load(Acquire);
    if pe.is_null() || !IS_ADMITTED.get() {
        admit(call, !pe.is_null());
    }
    in_turn(|| {
        // SAFETY: it is never freed, and other threads are admitted only where all take turns.
        let pe = unsafe { &*pe };
        pe.call_name.set(call);
        work(pe)
    })
}

/// Returns only to a second thread of a program that may have one.
#[cold]
fn admit(call: &str, is_open: bool) {
    let PeIdentity { pe, thread_level, outlet, .. } = identity(call);
    if !is_open {
        quit(&format!("{call} is called after shmem_finalize"));
    }
    let deed = format!("PE {pe} calls {call} from a second thread");
    if *thread_level > THREAD_FUNNELED {
        let why = format!("{deed}, and no replay could keep the order of threads");
        // SAFETY: it is never freed, and this thread has its turn.
        in_turn(|| inside(|| unsafe { &*PE.load(Acquire) }.endpoint.forbid_replays(why)));
        return IS_ADMITTED.set(true);
    }
    let message = format!("{deed}, which needs SHMEM_THREAD_SERIALIZED of shmem_init_thread");
    inside(|| outlet.send(ToSupervisor::Failed { status: Status::Wrong, message }));
    // The supervisor ends this process.
    loop {
        thread::park();
    }
}

/// Waits until `ready`, which only loads from this PE's symmetric memory, gives a value.
pub fn wait<T>(call: &'static str, ready: impl Fn() -> Option<T>) -> T {
    wait_in_turns(call, |pe, may_block| pe.await_variable(may_block, &ready))
}

/// Waits for what only another PE's program brings about. That may in turn be waiting for another
/// thread of this one, which so has to get its turns: `attempt` is told whether it may block.
fn wait_in_turns<T>(call: &'static str, mut attempt: impl FnMut(&Pe, bool) -> Option<T>) -> T {
    let may_block = identity(call).thread_level < THREAD_MULTIPLE;
    let mut polls = 0_u32;
    loop {
        match with(call, |pe| attempt(pe, may_block)) {
            Some(value) => return value,
            None if polls < YIELDS => thread::yield_now(),
            None => thread::sleep(NAP),
        }
        polls = polls.saturating_add(1);
    }
}

/// Runs the collective operation that `start` gives.
pub fn complete<T: 'static, F: Future<Output = T> + 'static>(
    call: &'static str,
    start: impl FnOnce(&'static Pe) -> F,
) -> T {
    let mut outcome = with(call, |pe| pe.call(|| Some(pe.endpoint.spawn(start(pe)))));
    // Its count of references is not atomic, so it is dropped in this thread's turn.
    let mut ready = || outcome.as_ref()?.take().inspect(|_| outcome = None);
    wait_in_turns(call, |pe, may_block| pe.await_messages(may_block, &mut ready))
}
