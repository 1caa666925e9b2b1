//! UCX writes a jump over the first `mmap` that it finds, which is this library's. So it has to be
//! asked for the calls.

use std::ffi::{c_int, c_void};
use std::sync::Once;

use super::descriptor_hooks::before_mapping;

const EVENT_MMAP: c_int = 1;
/// The handler is called only if UCX has taken the function over anyway.
const NO_INSTALL: c_int = 1 << 24;
const BEFORE_THE_CALL: c_int = -1;

/// The `mmap` member of `ucm_event_t`, up to the descriptor.
#[repr(C)]
struct Event {
    result: *mut c_void,
    start: *mut c_void,
    len: usize,
    rights: c_int,
    flags: c_int,
    descriptor: c_int,
}

type Handler = extern "C" fn(c_int, &Event, *mut c_void);
type SetHandler = unsafe extern "C" fn(c_int, c_int, Handler, *mut c_void) -> i8;

extern "C" fn mapping(_: c_int, event: &Event, _: *mut c_void) {
    before_mapping(event.descriptor, event.flags);
}

/// Does nothing unless UCX is loaded.
pub(super) fn follow_mappings() {
    static FOLLOWING: Once = Once::new();
    // SAFETY: the library is never closed, and its function has this signature.
    unsafe {
        let library = libc::dlopen(c"libucm.so.0".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = library.as_mut().map(|it| libc::dlsym(it, c"ucm_set_event_handler".as_ptr()));
        if let Some(set) =
            symbol.and_then(|it| std::mem::transmute::<*mut c_void, Option<SetHandler>>(it))
        {
            FOLLOWING.call_once(|| {
                set(EVENT_MMAP | NO_INSTALL, BEFORE_THE_CALL, mapping, std::ptr::null_mut());
            });
        }
    }
}
