//! Registers the program's own memory for checkpoints.

use std::ffi::{c_char, c_int, c_void};

use crate::arguments::{self, Span};
use crate::boundary::call_even_after_error;

/// Protects `bytes` of the program's own memory, which must stay valid. Only the top of the loop
/// reads and overwrites it. Every name is given before the loop, in the same order on all ranks;
/// giving it again says that the data has moved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_protect(
    name: *const c_char,
    buffer: *mut c_void,
    bytes: usize,
) -> c_int {
    call_even_after_error("ftcore_protect", |context| {
        // SAFETY: the caller's promise.
        let (name, span) =
            unsafe { (arguments::text(name)?, Span::new(("buffer", buffer), bytes)?) };
        context.buffers.set(name, span)
    })
}
