//! The C library's clocks and random sources. A replay reads from them what the first run did.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{clock_t, clockid_t, rusage, time_t, timespec, timeval, tms};

use crate::current::if_program;
use crate::next;

const NANOSECONDS: u64 = 1_000_000_000;

pub(crate) static IS_LOGGING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// By clock: what is added so that it does not go back after a replay, on another host or with
    /// less processor time used.
    static OFFSETS: [Cell<u64>; 8] = const { [const { Cell::new(0) }; 8] };
}

/// Logs a clock's reading in nanoseconds, or replaces it.
fn logged(clock: clockid_t, now: u64) -> u64 {
    let is_steady = ![libc::CLOCK_REALTIME, libc::CLOCK_REALTIME_COARSE].contains(&clock);
    let log = |endpoint: &ftcore::messaging::Endpoint| {
        OFFSETS.with(|offsets| {
            let offset = offsets.get(clock as usize).filter(|_| is_steady);
            let fresh = now + offset.map_or(0, Cell::get);
            let given = endpoint.read_clock(clock.into(), fresh);
            offset.inspect(|offset| offset.set(offset.get() + given.saturating_sub(fresh)));
            given
        })
    };
    IS_LOGGING.load(Relaxed).then(|| if_program(log)).flatten().unwrap_or(now)
}

/// Logs memory that the C library has just filled, or replaces it. It must be valid.
unsafe fn log_memory(start: *mut c_void, len: usize) {
    if !IS_LOGGING.load(Relaxed) || start.is_null() {
        return;
    }
    if_program(|endpoint| {
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts_mut(start.cast::<u8>(), len) };
        let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(bytes);
        endpoint.read(&mut words);
        bytes.copy_from_slice(&bytemuck::cast_slice(&words)[..len]);
    });
}

fn read(clock: clockid_t) -> u64 {
    let mut time = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local.
    unsafe { clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * NANOSECONDS + time.tv_nsec as u64
}

pub fn monotonic_seconds() -> f64 {
    read(libc::CLOCK_MONOTONIC) as f64 * 1e-9
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let code = next!("clock_gettime", (clock: clockid_t, time: *mut timespec) -> c_int);
        if code == 0 {
            let now = logged(clock, (*time).tv_sec as u64 * NANOSECONDS + (*time).tv_nsec as u64);
            *time =
                timespec { tv_sec: (now / NANOSECONDS) as _, tv_nsec: (now % NANOSECONDS) as _ };
        }
        code
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gettimeofday(time: *mut timeval, zone: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let code = next!("gettimeofday", (time: *mut timeval, zone: *mut c_void) -> c_int);
        if let Some(time) = time.as_mut().filter(|_| code == 0) {
            let now = time.tv_sec as u64 * NANOSECONDS + time.tv_usec as u64 * 1000;
            let now = logged(libc::CLOCK_REALTIME, now);
            *time = timeval {
                tv_sec: (now / NANOSECONDS) as _,
                tv_usec: (now % NANOSECONDS / 1000) as _,
            };
        }
        code
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn time(out: *mut time_t) -> time_t {
    let seconds = (read(libc::CLOCK_REALTIME_COARSE) / NANOSECONDS) as time_t;
    // SAFETY: the caller's promise.
    unsafe { out.as_mut() }.into_iter().for_each(|out| *out = seconds);
    seconds
}

#[unsafe(no_mangle)]
extern "C" fn clock() -> clock_t {
    (read(libc::CLOCK_PROCESS_CPUTIME_ID) / 1000) as clock_t
}

#[unsafe(no_mangle)]
unsafe extern "C" fn times(used: *mut tms) -> clock_t {
    // SAFETY: the caller's promise.
    unsafe {
        let mut ticks = next!("times", (used: *mut tms) -> clock_t);
        log_memory(used.cast(), size_of::<tms>());
        log_memory((&raw mut ticks).cast(), size_of::<clock_t>());
        ticks
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrusage(who: c_int, usage: *mut rusage) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let code = next!("getrusage", (who: c_int, usage: *mut rusage) -> c_int);
        // Its times and its peak memory, which are what programs report.
        log_memory(usage.cast(), std::mem::offset_of!(rusage, ru_ixrss) * usize::from(code == 0));
        code
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(out: *mut c_void, len: usize, flags: c_uint) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let count = next!("getrandom", (out: *mut c_void, len: usize, flags: c_uint) -> isize);
        log_memory(out, count.max(0) as usize);
        count
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getentropy(out: *mut c_void, len: usize) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let code = next!("getentropy", (out: *mut c_void, len: usize) -> c_int);
        log_memory(out, len * usize::from(code == 0));
        code
    }
}
