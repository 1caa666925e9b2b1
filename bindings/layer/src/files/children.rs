//! The C library's functions that start other processes. Their files are not watched, so the
//! supervisor warns when it repeats them.

use std::ffi::{CStr, c_char, c_int, c_void};

use ftcore::messaging::files::Access;

use super::watch::if_watched;
use crate::forward;

pub(super) fn note_child(command: &str) {
    let name = command.split_whitespace().next().unwrap_or_default();
    if_watched(|watch, endpoint| watch.note_once(endpoint, name, Access::Run));
}

macro_rules! spawns {
    ($($function:ident($($argument:ident: $type:ty),*) -> $result:ty, $command:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $function($($argument: $type),*) -> $result {
            // SAFETY: the caller's promise.
            unsafe {
                $command.as_ref().inspect(|&name| note_child(&CStr::from_ptr(name).to_string_lossy()));
                forward!(stringify!($function), ($($argument: $type),*) -> $result)
            }
        }
    )*};
}

type Name = *const c_char;
type Any = *mut c_void;

spawns! {
    system(command: Name) -> c_int, command;
    popen(command: Name, mode: Name) -> Any, command;
    posix_spawn(pid: Any, name: Name, actions: Any, how: Any, words: Any, variables: Any) -> c_int, name;
    posix_spawnp(pid: Any, name: Name, actions: Any, how: Any, words: Any, variables: Any) -> c_int, name;
}
