//! A restored process keeps the id that the program knows it by. It may be in a file's name, a seed or a
//! message, and a library takes a change of it for a `fork`.
//!
//! The kernel has another id, so the functions that pass one on are given that. The agent does the same for `/proc`.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use ftcore_os::pid;
use libc::{id_t, pid_t};
use rustix::process::{Pid, WaitId, WaitIdOptions as Options, waitid};

use crate::forward;

type Pointer = *mut c_void;

/// The program's id, and the kernel's of the process that has it. Both are 0 until a restore.
static KEPT: AtomicI32 = AtomicI32::new(0);
static KERNELS: AtomicI32 = AtomicI32::new(0);

/// A forked child has an id of its own.
fn for_program(id: pid_t) -> pid_t {
    if id == KERNELS.load(SeqCst) { KEPT.load(SeqCst) } else { id }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn getpid() -> pid_t {
    for_program(pid::own() as pid_t)
}

#[unsafe(no_mangle)]
extern "C" fn getppid() -> pid_t {
    for_program(Pid::as_raw(rustix::process::getppid()))
}

#[unsafe(no_mangle)]
extern "C" fn getpgrp() -> pid_t {
    for_program(rustix::process::getpgrp().as_raw_nonzero().get())
}

/// For a process that has just been restored, with the id that its image had.
pub(crate) fn keep(id: pid_t) {
    KEPT.store(id, SeqCst);
    KERNELS.store(pid::own() as pid_t, SeqCst);
}

/// The kernel may have given the kept id to a child since.
fn is_child(id: pid_t) -> bool {
    let options = Options::EXITED | Options::NOHANG | Options::NOWAIT;
    Pid::from_raw(id).is_some_and(|id| waitid(WaitId::Pid(id), options).is_ok())
}

/// A negative id is that of a group.
fn for_kernel(id: pid_t) -> pid_t {
    let is_kept = id != 0 && id.wrapping_abs() == KEPT.load(SeqCst) && !is_child(id.wrapping_abs());
    if is_kept { id.signum() * KERNELS.load(SeqCst) } else { id }
}

macro_rules! by_kernel_id {
    ($(fn $function:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(id: pid_t $(, $argument: $type)*) -> $result {
            let id = for_kernel(id);
            // SAFETY: the other arguments go unchanged to the C library's function.
            unsafe { forward!(stringify!($function), (id: pid_t $(, $argument: $type)*) -> $result) }
        }
    )*};
}

by_kernel_id! {
    fn kill(signal: c_int) -> c_int;
    fn sigqueue(signal: c_int, value: Pointer) -> c_int;
    fn killpg(signal: c_int) -> c_int;
    fn getsid() -> pid_t;
    fn clock_getcpuclockid(clock: Pointer) -> c_int;
    fn pidfd_open(flags: c_uint) -> c_int;
    fn prlimit(resource: c_int, new: Pointer, old: Pointer) -> c_int;
    fn prlimit64(resource: c_int, new: Pointer, old: Pointer) -> c_int;
    fn sched_getaffinity(len: usize, cores: Pointer) -> c_int;
    fn sched_setaffinity(len: usize, cores: Pointer) -> c_int;
    fn sched_getparam(parameters: Pointer) -> c_int;
    fn sched_setparam(parameters: Pointer) -> c_int;
    fn sched_getscheduler() -> c_int;
    fn sched_setscheduler(policy: c_int, parameters: Pointer) -> c_int;
    fn process_vm_readv(own: Pointer, count: usize, other: Pointer, others: usize, flags: usize) -> isize;
    fn process_vm_writev(own: Pointer, count: usize, other: Pointer, others: usize, flags: usize) -> isize;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getpgid(id: pid_t) -> pid_t {
    let id = for_kernel(id);
    // SAFETY: no memory is involved.
    for_program(unsafe { forward!("getpgid", (id: pid_t) -> pid_t) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setpgid(id: pid_t, group: pid_t) -> c_int {
    let [id, group] = [id, group].map(for_kernel);
    // SAFETY: no memory is involved.
    unsafe { forward!("setpgid", (id: pid_t, group: pid_t) -> c_int) }
}

fn subject(kind: c_int, id: id_t) -> id_t {
    if kind == libc::PRIO_PROCESS as c_int { for_kernel(id as pid_t) as id_t } else { id }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getpriority(kind: c_int, id: id_t) -> c_int {
    let id = subject(kind, id);
    // SAFETY: no memory is involved.
    unsafe { forward!("getpriority", (kind: c_int, id: id_t) -> c_int) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setpriority(kind: c_int, id: id_t, value: c_int) -> c_int {
    let id = subject(kind, id);
    // SAFETY: no memory is involved.
    unsafe { forward!("setpriority", (kind: c_int, id: id_t, value: c_int) -> c_int) }
}
