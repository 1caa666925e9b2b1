//! What the kernel has of a process beside its memory, its descriptors and its threads.

use std::ffi::c_int;
use std::{array, fs, mem, ptr};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::Obstacle;

const SIGNALS: usize = 64;
const TIMERS: [c_int; 3] = [libc::ITIMER_REAL, libc::ITIMER_VIRTUAL, libc::ITIMER_PROF];
/// Those that programs raise for themselves.
const LIMITS: [Resource; 2] = [Resource::Nofile, Resource::Stack];

/// Gives this thread a mask, past the C library, and returns the one that it had.
pub(crate) fn set_mask(mask: u64) -> u64 {
    let mut old = 0_u64;
    // SAFETY: both are live locals of the kernel's size.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, &mut old, 8) };
    old
}

/// The kernel's own record.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct SignalAction {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

impl SignalAction {
    pub fn of(signal: c_int) -> Self {
        let mut action = Self::default();
        // SAFETY: it writes one live local of the kernel's layout.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, 0, &mut action, 8) };
        action
    }

    /// The handler runs on the thread's own stack, with all signals blocked.
    pub fn with_handler(self, handler: usize) -> Self {
        let flags =
            self.flags & !(libc::SA_ONSTACK as u64) | (libc::SA_SIGINFO | libc::SA_RESTART) as u64;
        Self { handler, flags, mask: u64::MAX, ..self }
    }

    /// The two signals that can have no handler refuse it.
    pub fn install(&self, signal: c_int) {
        // SAFETY: it is an action that the process has had, or has a handler of the right type.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, self, 0, 8) };
    }
}

/// What is put back once the memory is. It lies in the image's stack.
pub(crate) struct Attributes {
    actions: [SignalAction; SIGNALS],
    timers: [libc::itimerval; 3],
    umask: libc::mode_t,
}

impl Attributes {
    /// No other thread runs.
    pub fn of_this_process() -> Self {
        // SAFETY: a timer is plain data, and the mask is put back at once.
        unsafe {
            let timers = TIMERS.map(|which| {
                let mut timer = mem::zeroed();
                libc::syscall(libc::SYS_getitimer, which, &mut timer);
                timer
            });
            let umask = libc::umask(0);
            libc::umask(umask);
            Self { actions: array::from_fn(|it| SignalAction::of(it as c_int + 1)), timers, umask }
        }
    }

    pub fn apply(&self) {
        (1..).zip(&self.actions).for_each(|(signal, action)| action.install(signal));
        // SAFETY: each pointer is to a live timer, or null.
        unsafe {
            for (which, timer) in TIMERS.iter().zip(&self.timers) {
                libc::syscall(libc::SYS_setitimer, *which, timer, ptr::null::<u8>());
            }
            libc::umask(self.umask);
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Limits([Option<u64>; 2]);

impl Limits {
    pub fn of_this_process() -> Self {
        Self(LIMITS.map(|resource| getrlimit(resource).current))
    }

    /// Raises this process's own as far as it may.
    pub fn apply(&self) {
        for (resource, wanted) in LIMITS.into_iter().zip(self.0) {
            let Rlimit { current, maximum } = getrlimit(resource);
            let [wanted, now, most] = [wanted, current, maximum].map(|it| it.unwrap_or(u64::MAX));
            let current = Some(wanted.max(now).min(most)).filter(|&it| it != u64::MAX);
            // Up to the maximum it cannot fail.
            let _ = setrlimit(resource, Rlimit { current, maximum });
        }
    }
}

/// Where the kernel takes the code, the data, the heap, the stack, the arguments and the environment to be.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Layout {
    addresses: [u64; 11],
    /// No other auxiliary vector, and no other executable.
    vector: u64,
    rest: [u32; 2],
}

impl Layout {
    pub fn of_this_process() -> Result<Self, Obstacle> {
        let bytes = fs::read("/proc/self/stat").map_err(|it| format!("/proc/self/stat: {it}"))?;
        let text = String::from_utf8_lossy(&bytes);
        let fields =
            Vec::from_iter(text.rsplit(") ").next().unwrap_or_default().split_whitespace());
        // By their numbers in proc(5). None has the end of the heap.
        let addresses =
            [26, 27, 45, 46, 47, 0, 28, 48, 49, 50, 51].map(|number: usize| match number {
                // SAFETY: it changes nothing.
                0 => Some(unsafe { libc::syscall(libc::SYS_brk, 0) } as u64),
                _ => fields.get(number - 3)?.parse().ok(),
            });
        let addresses = Option::<Vec<_>>::from_iter(addresses).and_then(|it| it.try_into().ok());
        let addresses = addresses.ok_or("this kernel does not say where the process's heap is")?;
        Ok(Self { addresses, vector: 0, rest: [0, u32::MAX] })
    }
}

/// What keeps any image from being taken now, of the things in this file.
pub(crate) fn check() -> Result<(), Obstacle> {
    // SAFETY: the description is plain data, and no child is collected.
    let has_child = unsafe {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        libc::waitid(libc::P_ALL, 0, &mut mem::zeroed(), flags) == 0
    };
    if has_child {
        Err("the program has a child process".into())
    } else if fs::read("/proc/self/timers").is_ok_and(|list| !list.is_empty()) {
        Err("the program has a timer from timer_create".into())
    } else {
        Ok(())
    }
}
