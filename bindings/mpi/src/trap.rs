//! Stops what the layer cannot carry: a call that it lacks, or an exception in the middle of one.

use std::cell::Cell;
use std::time::Duration;

use ftcore::messaging::{Replan, ToSupervisor, inside, outside};
use ftcore_layer::{OUTLET, unlogged};

thread_local! {
    /// The layer's `is_amid_call`, on the thread that has the layer.
    pub static AMID_CALL: Cell<Option<&'static Cell<bool>>> = const { Cell::new(None) };
}

/// The program does something that the layer cannot carry, and must not reach the host's MPI here.
#[cold]
pub fn trap(deed: String) -> ! {
    replan(Replan::Trapped(deed))
}

/// The supervisor answers by ending this launch.
pub fn replan(replan: Replan) -> ! {
    if let Some(outlet) = OUTLET.get() {
        inside(|| outlet.send(ToSupervisor::Replan(replan)));
    }
    loop {
        std::thread::sleep(Duration::from_secs(60));
    }
}

/// Runs its function if what it guards is unwound.
struct Unwound<F: Fn()>(F);

impl<F: Fn()> Drop for Unwound<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Lets an exception of the program's pass, and no panic of ours.
#[inline]
pub fn without_panics<T>(work: impl FnOnce() -> T) -> T {
    let guard = Unwound(|| _ = std::thread::panicking().then(std::process::abort));
    let value = work();
    std::mem::forget(guard);
    value
}

/// For a function of the program's, such as an operator, that runs in the middle of a call. It may ask
/// MPI about things. But the call can neither start another nor be left half done.
pub fn amid_call<T>(work: impl FnOnce() -> T) -> T {
    let set = |is_amid| AMID_CALL.get().is_some_and(|flag| flag.replace(is_amid));
    let guard = Unwound(|| {
        _ = (!std::thread::panicking()).then(|| trap("throws an exception from an operator".into()))
    });
    let (was_amid, value) = (set(true), unlogged(|| outside(work)));
    set(was_amid);
    std::mem::forget(guard);
    value
}
