//! Logs what the program learns of its host and of its own use of it, which a replay would find changed.

use std::ffi::{c_char, c_int, c_long, c_uint, c_void};
use std::sync::atomic::Ordering::Relaxed;

use ftcore::messaging::without_traces;
use libc::{FILE, clock_t, rusage, tms};

use crate::clocks::IS_LOGGING;
use crate::current::{Caller, caller, for_program};
use crate::forward;

/// Logs memory that the C library has just filled, or replaces it.
///
/// # Safety
/// `start` is null, or valid for reading and writing `len` bytes that no other thread uses.
unsafe fn log_memory(start: *mut c_void, len: usize) {
    if !IS_LOGGING.load(Relaxed) || start.is_null() {
        return;
    }
    let Caller::Program(endpoint) = caller() else { return };
    for_program(|| {
        // SAFETY: `start` is not null, and so has `len` bytes that are this thread's alone.
        let bytes = unsafe { std::slice::from_raw_parts_mut(start.cast::<u8>(), len) };
        let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(bytes);
        endpoint.read(&mut words);
        bytes.copy_from_slice(&bytemuck::cast_slice(&words)[..len]);
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn times(used: *mut tms) -> clock_t {
    // SAFETY: `used` is null, or valid for writing. `ticks` is a live local.
    unsafe {
        let mut ticks = forward!("times", (used: *mut tms) -> clock_t);
        log_memory(used.cast(), size_of::<tms>());
        log_memory((&raw mut ticks).cast(), size_of::<clock_t>());
        ticks
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrusage(who: c_int, usage: *mut rusage) -> c_int {
    // SAFETY: `usage` is valid for writing, and is logged only if the call has filled it.
    unsafe {
        let code = forward!("getrusage", (who: c_int, usage: *mut rusage) -> c_int);
        // Its times and its peak memory, which are what programs report.
        log_memory(usage.cast(), std::mem::offset_of!(rusage, ru_ixrss) * usize::from(code == 0));
        code
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(out: *mut c_void, len: usize, flags: c_uint) -> isize {
    // SAFETY: `out` has room for `len` bytes, and only those that the call has written are logged.
    unsafe {
        let count = forward!("getrandom", (out: *mut c_void, len: usize, flags: c_uint) -> isize);
        log_memory(out, count.max(0) as usize);
        count
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getentropy(out: *mut c_void, len: usize) -> c_int {
    // SAFETY: `out` has room for `len` bytes, which are logged only if the call has written them.
    unsafe {
        let code = forward!("getentropy", (out: *mut c_void, len: usize) -> c_int);
        log_memory(out, len * usize::from(code == 0));
        code
    }
}

/// Each fills its last argument, and returns 0 if it has.
macro_rules! descriptions {
    ($([$($function:ident),+] $arguments:tt -> $type:ty;)*) => {$($(descriptions!(@one $function $arguments $type);)+)*};
    (@one $function:ident($($argument:ident: $given:ty)?) $type:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($($argument: $given,)? out: *mut $type) -> c_int {
            // SAFETY: `out` is valid for writing, and is logged only if the call has filled it.
            unsafe {
                let code = forward!(stringify!($function), ($($argument: $given,)? out: *mut $type) -> c_int);
                log_memory(out.cast(), size_of::<$type>() * usize::from(code == 0));
                code
            }
        }
    };
}

descriptions! {
    [statfs, statfs64](path: *const c_char) -> libc::statfs;
    [fstatfs, fstatfs64](descriptor: c_int) -> libc::statfs;
    [statvfs, statvfs64](path: *const c_char) -> libc::statvfs;
    [fstatvfs, fstatvfs64](descriptor: c_int) -> libc::statvfs;
    [sysinfo]() -> libc::sysinfo;
    [uname]() -> libc::utsname;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gethostname(name: *mut c_char, len: usize) -> c_int {
    // SAFETY: `name` has room for `len` bytes, which are logged only if the call has succeeded.
    unsafe {
        let code = forward!("gethostname", (name: *mut c_char, len: usize) -> c_int);
        log_memory(name.cast(), len.min(LONGEST_HOST_NAME + 1) * usize::from(code == 0));
        code
    }
}

const LONGEST_HOST_NAME: usize = 64;

/// Each takes no argument.
macro_rules! answers {
    ($($function:ident() -> $type:ty;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function() -> $type {
            // SAFETY: the answer is plain data, and a live local.
            unsafe {
                let mut answer = forward!(stringify!($function), () -> $type);
                log_memory((&raw mut answer).cast(), size_of::<$type>());
                answer
            }
        }
    )*};
}

answers! {
    mallinfo() -> libc::mallinfo;
    mallinfo2() -> libc::mallinfo2;
    get_avphys_pages() -> c_long;
}

/// To find a file's end, the C library puts its inode and its times on the stack.
macro_rules! seeks {
    ($($function:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $function(stream: *mut FILE, offset: c_long, from: c_int) -> c_int {
            // SAFETY: the arguments go unchanged to the C library's function.
            let seek = || unsafe {
                forward!(stringify!($function), (stream: *mut FILE, offset: c_long, from: c_int) -> c_int)
            };
            let leaves_traces = from == libc::SEEK_END && matches!(caller(), Caller::Program(_));
            if leaves_traces { without_traces(seek) } else { seek() }
        }
    )*};
}

seeks!(fseek, fseeko, fseeko64);
