//! Tells the layer of each library that the program loads while it runs.
//!
//! The loader searches by the paths of the library that calls it. So this `dlopen` leaves no frame, and jumps.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int, c_void};

use ftcore_layer::Next;

/// Returns the C library's function.
unsafe extern "C" fn note(path: *const c_char) -> *mut c_void {
    static NEXT: Next = Next::new("dlopen\0");
    if !path.is_null() {
        // SAFETY: the program gives a text that ends in a NUL.
        crate::entry::before_loading(unsafe { CStr::from_ptr(path) });
    }
    NEXT.address()
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rdi; push rsi; push rax; call {}; pop rsi; pop rsi; pop rdi; jmp rax", sym note);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, -32]!; stp x0, x1, [sp, 16]; bl {}; mov x16, x0",
        "ldp x0, x1, [sp, 16]; ldp x29, x30, [sp], 32; br x16",
        sym note
    );
}
