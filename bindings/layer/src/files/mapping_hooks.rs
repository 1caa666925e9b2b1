//! The C library's functions that map a file, whose pages can then change with no call.

use std::arch::asm;
use std::ffi::{c_int, c_long, c_void};

use libc::off_t;

use super::descriptor_hooks::before_mapping;

type Data = *const c_void;

macro_rules! maps {
    ($($function:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(
            start: Data, len: usize, rights: c_int, flags: c_int, fd: c_int, at: off_t,
        ) -> Data {
            before_mapping(fd, flags);
            // SAFETY: the caller's promise.
            unsafe {
                // An allocator that is starting must not be called again by the loader.
                if fd < 0 && flags & libc::MAP_FIXED == 0 {
                    let [rights, flags, fd] = [rights, flags, fd].map(c_long::from);
                    return libc::syscall(libc::SYS_mmap, start, len, rights, flags, fd, at) as Data;
                }
                crate::next!(
                    stringify!($function),
                    (start: Data, len: usize, rights: c_int, flags: c_int, fd: c_int, at: off_t) -> Data
                )
            }
        }
    )*};
}

maps!(mmap mmap64);

/// UCX and Open MPI write a jump over the first `mmap` that they find, which is the one above, and then
/// call this. Variadic arguments are passed as named ones are, on every processor that this builds for.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    if number == libc::SYS_mmap {
        before_mapping(e as c_int, d as c_int);
    }
    let result: c_long;
    // SAFETY: the caller's promise. The library's own function is not looked up, since an allocator
    // that is starting comes here too.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall", inlateout("rax") number => result, lateout("rcx") _, lateout("r11") _,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0", in("x8") number, inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
        );
        if (-4095..0).contains(&result) {
            *libc::__errno_location() = -result as c_int;
            return -1;
        }
    }
    result
}
