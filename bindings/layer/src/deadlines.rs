//! Waits until a moment. The program has it from its own clock, which a replay moves, and the kernel
//! needs it on the host's.

use std::ffi::{c_int, c_long, c_uint, c_void};
use std::ptr;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, TIMER_ABSTIME, clockid_t, itimerspec, timespec};

use crate::clocks::{NANOSECONDS, lead};
use crate::forward;

type Object = *mut c_void;

/// `None` if the moment needs no change.
///
/// Where the call names no clock, the moment tells: no host has been up for as long as dates count.
///
/// # Safety
/// `moment` is null, or valid for reading.
unsafe fn on_host(clock: Option<clockid_t>, moment: *const timespec) -> Option<timespec> {
    const LONGEST_UPTIME: i64 = 1_000_000_000;
    const SECOND: i128 = NANOSECONDS as i128;
    // SAFETY: `moment` is null, or valid for reading.
    let timespec { tv_sec, tv_nsec } = *unsafe { moment.as_ref() }?;
    let guess = if tv_sec < LONGEST_UPTIME { CLOCK_MONOTONIC } else { CLOCK_REALTIME };
    let (lead, own) =
        (lead(clock.unwrap_or(guess)), i128::from(tv_sec) * SECOND + i128::from(tv_nsec));
    // An invalid moment stays so, and 0 stops a timer.
    if lead == 0 || own <= 0 || !(0..SECOND).contains(&tv_nsec.into()) {
        return None;
    }
    let moved = (own - i128::from(lead)).max(1);
    Some(timespec { tv_sec: (moved / SECOND).try_into().ok()?, tv_nsec: (moved % SECOND) as _ })
}

/// The last argument of each is the moment.
macro_rules! waits {
    ($(fn $function:ident($($argument:ident: $type:ty),*) -> $result:ty, $clock:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $function($($argument: $type,)* moment: *const timespec) -> $result {
            // SAFETY: `moment` is null or readable, and its copy outlives the call. The other
            // arguments go unchanged to the C library's function.
            unsafe {
                let moved = on_host($clock, moment);
                let moment = moved.as_ref().map_or(moment, ptr::from_ref);
                forward!(stringify!($function), ($($argument: $type,)* moment: *const timespec) -> $result)
            }
        }
    )*};
}

waits! {
    fn pthread_cond_timedwait(condition: Object, mutex: Object) -> c_int, None;
    fn pthread_cond_clockwait(condition: Object, mutex: Object, clock: clockid_t) -> c_int, Some(clock);
    fn pthread_mutex_timedlock(mutex: Object) -> c_int, None;
    fn pthread_mutex_clocklock(mutex: Object, clock: clockid_t) -> c_int, Some(clock);
    fn pthread_rwlock_timedrdlock(lock: Object) -> c_int, None;
    fn pthread_rwlock_timedwrlock(lock: Object) -> c_int, None;
    fn pthread_rwlock_clockrdlock(lock: Object, clock: clockid_t) -> c_int, Some(clock);
    fn pthread_rwlock_clockwrlock(lock: Object, clock: clockid_t) -> c_int, Some(clock);
    fn pthread_timedjoin_np(thread: libc::pthread_t, result: Object) -> c_int, None;
    fn pthread_clockjoin_np(thread: libc::pthread_t, result: Object, clock: clockid_t) -> c_int, Some(clock);
    fn sem_timedwait(semaphore: Object) -> c_int, None;
    fn sem_clockwait(semaphore: Object, clock: clockid_t) -> c_int, Some(clock);
    fn cnd_timedwait(condition: Object, mutex: Object) -> c_int, None;
    fn mtx_timedlock(mutex: Object) -> c_int, None;
    fn mq_timedsend(queue: c_int, message: Object, len: usize, priority: c_uint) -> c_int, None;
    fn mq_timedreceive(queue: c_int, message: Object, len: usize, priority: Object) -> isize, None;
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> c_int {
    // SAFETY: `time` is null or readable, and its copy outlives the call. The other arguments go
    // unchanged to the C library's function.
    unsafe {
        let moved = on_host(Some(clock), time).filter(|_| flags & TIMER_ABSTIME != 0);
        let time = moved.as_ref().map_or(time, ptr::from_ref);
        forward!("clock_nanosleep", (clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec) -> c_int)
    }
}

/// `TFD_TIMER_ABSTIME` is the same flag.
macro_rules! timers {
    ($(fn $function:ident($type:ty);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(timer: $type, flags: c_int, new: *const itimerspec, old: *mut itimerspec) -> c_int {
            // SAFETY: `new` is null or readable, and its copy outlives the call. The other
            // arguments go unchanged to the C library's function.
            unsafe {
                let absolute = new.as_ref().filter(|_| flags & TIMER_ABSTIME != 0);
                let moved = absolute.and_then(|new| Some(itimerspec { it_value: on_host(None, &new.it_value)?, ..*new }));
                let new = moved.as_ref().map_or(new, ptr::from_ref);
                forward!(stringify!($function), (timer: $type, flags: c_int, new: *const itimerspec, old: *mut itimerspec) -> c_int)
            }
        }
    )*};
}

timers! {
    fn timer_settime(libc::timer_t);
    fn timerfd_settime(c_int);
}

/// The futures and semaphores of C++ wait on a futex through this. On Linux, a variable number of
/// words is passed as a fixed one is.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: *const timespec,
    e: usize,
    f: usize,
) -> c_long {
    let is_absolute =
        number == libc::SYS_futex && b as c_int & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET;
    // SAFETY: for this operation of a futex, `d` is null or a readable time, and its copy outlives
    // the call. The other arguments go unchanged to the C library's function.
    unsafe {
        let moved = if is_absolute { on_host(None, d) } else { None };
        let d = moved.as_ref().map_or(d, ptr::from_ref);
        forward!("syscall", (number: c_long, a: usize, b: usize, c: usize, d: *const timespec, e: usize, f: usize) -> c_long)
    }
}
