//! The C library's functions that pass a thread's id to the kernel, which has another for a restored thread.

use std::ffi::{c_char, c_int, c_void};

use libc::pthread_t;

use crate::forward;

type Pointer = *mut c_void;

macro_rules! by_kernel_id {
    ($(fn $function:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $function(thread: pthread_t $(, $argument: $type)*) -> c_int {
            // SAFETY: the program gives a thread that has not been joined. The arguments go unchanged to
            // the C library's function.
            unsafe {
                ftcore_image::with_kernel_id(thread, || {
                    forward!(stringify!($function), (thread: pthread_t $(, $argument: $type)*) -> c_int)
                })
            }
        }
    )*};
}

by_kernel_id! {
    fn pthread_cancel();
    fn pthread_getaffinity_np(len: usize, cores: Pointer);
    fn pthread_setaffinity_np(len: usize, cores: Pointer);
    fn pthread_getattr_np(attributes: Pointer);
    fn pthread_getcpuclockid(clock: Pointer);
    fn pthread_getname_np(name: *mut c_char, len: usize);
    fn pthread_setname_np(name: *const c_char);
    fn pthread_getschedparam(policy: Pointer, parameters: Pointer);
    fn pthread_setschedparam(policy: c_int, parameters: Pointer);
    fn pthread_setschedprio(priority: c_int);
    fn pthread_sigqueue(signal: c_int, value: Pointer);
}

/// A signal handler may call it.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pthread_kill(thread: pthread_t, signal: c_int) -> c_int {
    // SAFETY: the program gives a thread that has not been joined. The pointer is to this thread's `errno`.
    unsafe {
        let Some(id) = ftcore_image::kernel_id(thread) else {
            return forward!("pthread_kill", (thread: pthread_t, signal: c_int) -> c_int);
        };
        let errno = *libc::__errno_location();
        let has_failed = libc::syscall(libc::SYS_tgkill, ftcore_os::pid::own(), id, signal) != 0;
        std::mem::replace(&mut *libc::__errno_location(), errno) * c_int::from(has_failed)
    }
}

type Start = unsafe extern "C-unwind" fn(Pointer) -> Pointer;

unsafe extern "C-unwind" fn begin(given: Pointer) -> Pointer {
    ftcore_image::avoid_kept_ids();
    // SAFETY: it is the box that is made below, with the program's function and its argument.
    unsafe {
        let (start, argument) = *Box::from_raw(given.cast::<(Start, Pointer)>());
        start(argument)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: Pointer,
    start: Start,
    argument: Pointer,
) -> c_int {
    // SAFETY: the arguments go to the C library's function, or else ones that lead to the same call.
    let create = |start: Start, argument: Pointer| unsafe {
        forward!("pthread_create", (thread: *mut pthread_t, attributes: Pointer, start: Start, argument: Pointer) -> c_int)
    };
    if !ftcore_image::has_kept_ids() {
        return create(start, argument);
    }
    let given = Box::into_raw(Box::new((start, argument)));
    let code = create(begin, given.cast());
    if code != 0 {
        // SAFETY: no thread has it.
        drop(unsafe { Box::from_raw(given) });
    }
    code
}
