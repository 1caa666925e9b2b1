//! The C library's clocks. A replay reads from them what the first run did.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use ftcore::messaging::without_traces;
use libc::{clock_t, clockid_t, time_t, timespec, timeval};

use crate::current::{Caller, caller, for_program};
use crate::forward;

pub(crate) const NANOSECONDS: u64 = 1_000_000_000;

pub(crate) static IS_LOGGING: AtomicBool = AtomicBool::new(false);

/// How the program's time differs from the kernel's, in nanoseconds, for clocks that go together.
struct Skew {
    is_steady: bool,
    /// What is added so that a steady clock does not go back after a replay, on another host or with
    /// less processor time used.
    offset: AtomicU64,
    /// By how much the last reading was ahead. One that is replayed may be behind.
    lead: AtomicI64,
}

impl Skew {
    const fn new(is_steady: bool) -> Self {
        Self { is_steady, offset: AtomicU64::new(0), lead: AtomicI64::new(0) }
    }

    fn of(clock: clockid_t) -> Option<&'static Self> {
        use libc::*;
        static DATE: Skew = Skew::new(false);
        static STEADY: [Skew; 3] = [const { Skew::new(true) }; 3];
        match clock {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => {
                Some(&DATE)
            }
            CLOCK_MONOTONIC
            | CLOCK_MONOTONIC_COARSE
            | CLOCK_MONOTONIC_RAW
            | CLOCK_BOOTTIME
            | CLOCK_BOOTTIME_ALARM => Some(&STEADY[0]),
            CLOCK_PROCESS_CPUTIME_ID => Some(&STEADY[1]),
            CLOCK_THREAD_CPUTIME_ID => Some(&STEADY[2]),
            _ => None,
        }
    }
}

/// By how many nanoseconds this clock is ahead of the kernel's for the caller.
pub(crate) fn lead(clock: clockid_t) -> i64 {
    let lead = Skew::of(clock).map_or(0, |skew| skew.lead.load(Relaxed));
    if lead == 0 || matches!(caller(), Caller::Other) { 0 } else { lead }
}

const STEADY_CLOCKS: [clockid_t; 3] =
    [libc::CLOCK_MONOTONIC, libc::CLOCK_PROCESS_CPUTIME_ID, libc::CLOCK_THREAD_CPUTIME_ID];

/// What the program would read from those. It is for the library's own code.
pub(crate) fn steady_readings() -> [u64; 3] {
    STEADY_CLOCKS.map(|clock| read(clock) + Skew::of(clock).map_or(0, |it| it.offset.load(Relaxed)))
}

/// Keeps them from going back in a restored process.
pub(crate) fn go_on_from(readings: [u64; 3], is_logging: bool) {
    for (clock, reading) in STEADY_CLOCKS.into_iter().zip(readings) {
        let (skew, offset) =
            (Skew::of(clock).expect("it is steady"), reading.saturating_sub(read(clock)));
        skew.offset.store(offset, Relaxed);
        skew.lead.store(offset as i64, Relaxed);
    }
    IS_LOGGING.store(is_logging, Relaxed);
}

/// Has `ask` read a clock in nanoseconds, and logs the reading or replaces it.
fn logged(clock: clockid_t, ask: impl FnOnce() -> Option<u64>) -> Option<u64> {
    let Caller::Program(endpoint) = caller() else {
        return Some(ask()?.saturating_add_signed(lead(clock)));
    };
    // A replay must not find the kernel's own reading on its stack.
    without_traces(|| {
        let (now, skew) = (ask()?, Skew::of(clock));
        let fresh = now + skew.map_or(0, |skew| skew.offset.load(Relaxed));
        let read = || for_program(|| endpoint.read_clock(clock.into(), fresh));
        let given = if IS_LOGGING.load(Relaxed) { read() } else { fresh };
        if let Some(skew) = skew {
            if skew.is_steady && given > fresh {
                skew.offset.store(given - now, Relaxed);
            }
            skew.lead.store(given.wrapping_sub(now) as i64, Relaxed);
        }
        Some(given)
    })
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
    // SAFETY: `time` is valid for writing, and the C library has filled it if it succeeds.
    unsafe {
        let ask = || {
            let code = forward!("clock_gettime", (clock: clockid_t, time: *mut timespec) -> c_int);
            (code == 0).then(|| (*time).tv_sec as u64 * NANOSECONDS + (*time).tv_nsec as u64)
        };
        let Some(now) = logged(clock, ask) else { return -1 };
        *time = timespec { tv_sec: (now / NANOSECONDS) as _, tv_nsec: (now % NANOSECONDS) as _ };
        0
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gettimeofday(time: *mut timeval, zone: *mut c_void) -> c_int {
    // SAFETY: each pointer is null, or valid for writing.
    unsafe {
        let ask = || forward!("gettimeofday", (time: *mut timeval, zone: *mut c_void) -> c_int);
        if time.is_null() {
            return ask();
        }
        let nanoseconds = || (*time).tv_sec as u64 * NANOSECONDS + (*time).tv_usec as u64 * 1000;
        let Some(now) = logged(libc::CLOCK_REALTIME, || (ask() == 0).then(nanoseconds)) else {
            return -1;
        };
        *time =
            timeval { tv_sec: (now / NANOSECONDS) as _, tv_usec: (now % NANOSECONDS / 1000) as _ };
        0
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn time(out: *mut time_t) -> time_t {
    let seconds = (read(libc::CLOCK_REALTIME_COARSE) / NANOSECONDS) as time_t;
    // SAFETY: `out` is null, or valid for writing.
    if let Some(out) = unsafe { out.as_mut() } {
        *out = seconds;
    }
    seconds
}

#[unsafe(no_mangle)]
extern "C" fn clock() -> clock_t {
    (read(libc::CLOCK_PROCESS_CPUTIME_ID) / 1000) as clock_t
}
