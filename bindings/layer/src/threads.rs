//! Tells the program's threads from those that this library and the host's MPI start.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use ftcore::messaging::is_inside;

use crate::next;

type Any = *mut c_void;
type Start = unsafe extern "C-unwind" fn(Any) -> Any;

thread_local! {
    static IS_PROGRAMS: Cell<bool> = const { Cell::new(true) };
}

pub(crate) fn is_programs() -> bool {
    IS_PROGRAMS.get()
}

unsafe extern "C-unwind" fn start_own(boxed: Any) -> Any {
    IS_PROGRAMS.set(false);
    // SAFETY: `pthread_create` has made the box for this thread.
    let (start, argument) = *unsafe { Box::from_raw(boxed.cast::<(Start, Any)>()) };
    // SAFETY: the promise of its caller.
    unsafe { start(argument) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: Any,
    how: Any,
    mut start: Start,
    mut argument: Any,
) -> c_int {
    if is_inside() || !is_programs() {
        (start, argument) = (start_own, Box::into_raw(Box::new((start, argument))).cast());
    }
    // SAFETY: the caller's promise.
    unsafe {
        next!("pthread_create", (thread: Any, how: Any, start: Start, argument: Any) -> c_int)
    }
}
