//! Keeps a signal from interrupting a call that only waits for the agent.
//!
//! Until the agent has received a watched call, a signal takes it back. If the handler lacks
//! `SA_RESTART`, even a write to a plain file then fails with `EINTR`. So every handler is installed
//! with that flag, behind one of ours. Ours finds the call that the kernel is about to restart, and
//! makes it fail after all if it is one that would have been waiting anyway. It also tells the other
//! hooks that they are in a handler.

use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::{mem, ptr};

use libc::{SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN, sighandler_t, siginfo_t};

use crate::current::as_handler;

const SIGNALS: usize = 65;
/// The flags that our handler has.
const OURS: c_int = SA_RESTART | SA_SIGINFO;

/// The program's handler of each signal, and which of those flags it has asked for.
static HANDLERS: [(AtomicUsize, AtomicI32); SIGNALS] =
    [const { (AtomicUsize::new(SIG_DFL), AtomicI32::new(0)) }; SIGNALS];

unsafe extern "C" {
    /// The C library's own, under a name that needs no lookup, which a signal handler could not make.
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

/// A system call that a thread is about to make again.
struct RestartedSyscall {
    number: c_long,
    arguments: [u64; 4],
}

#[cfg(target_arch = "x86_64")]
impl RestartedSyscall {
    /// # Safety
    /// The context must be one that the kernel has given to a handler.
    unsafe fn of(context: &libc::ucontext_t) -> Option<Self> {
        let register = |index: c_int| context.uc_mcontext.gregs[index as usize] as u64;
        let next = register(libc::REG_RIP);
        // `syscall` leaves its own end in this register.
        // SAFETY: the thread has just run the instruction that ends there.
        let is_call = register(libc::REG_RCX) == next.wrapping_add(2)
            && unsafe { *(next as *const [u8; 2]) } == [0x0f, 0x05];
        let arguments = [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX, libc::REG_R10].map(register);
        is_call.then(|| Self { number: register(libc::REG_RAX) as c_long, arguments })
    }

    fn interrupt(context: &mut libc::ucontext_t) {
        context.uc_mcontext.gregs[libc::REG_RIP as usize] += 2;
        context.uc_mcontext.gregs[libc::REG_RAX as usize] = (-libc::EINTR).into();
    }
}

#[cfg(target_arch = "aarch64")]
impl RestartedSyscall {
    /// # Safety
    /// The context must be one that the kernel has given to a handler, and not for a fault.
    unsafe fn of(context: &libc::ucontext_t) -> Option<Self> {
        const SVC: u32 = 0xd400_0001;
        let libc::mcontext_t { pc, regs, .. } = context.uc_mcontext;
        // SAFETY: the thread is about to run the instruction there.
        let is_call = unsafe { *(pc as *const u32) } == SVC;
        is_call.then(|| Self {
            number: regs[8] as c_long,
            arguments: [regs[0], regs[1], regs[2], regs[3]],
        })
    }

    fn interrupt(context: &mut libc::ucontext_t) {
        context.uc_mcontext.pc += 4;
        context.uc_mcontext.regs[0] = -libc::EINTR as u64;
    }
}

/// Whether a call on this descriptor has to wait for these events.
fn blocks(descriptor: u64, events: i16) -> bool {
    let mut wanted = libc::pollfd { fd: descriptor as c_int, events, revents: 0 };
    // SAFETY: the pointer is to one live entry.
    unsafe {
        libc::poll(&mut wanted, 1, 0) == 0
            && libc::fcntl(wanted.fd, libc::F_GETFL) & libc::O_NONBLOCK == 0
    }
}

/// Whether opening this path waits for the other end of a pipe.
fn is_pipe(directory: c_int, path: u64) -> bool {
    // SAFETY: `stat` is plain data, and the kernel checks the path's address.
    unsafe {
        let mut found: libc::stat = mem::zeroed();
        // With this flag the agent does not stop the call.
        let is_found =
            libc::fstatat(directory, path as *const _, &mut found, libc::AT_EMPTY_PATH) == 0;
        is_found && found.st_mode & libc::S_IFMT == libc::S_IFIFO
    }
}

impl RestartedSyscall {
    /// These are the calls that signal(7) lists as restarted only under `SA_RESTART`.
    #[allow(non_upper_case_globals, reason = "the names are the C library's")]
    fn would_wait(&self) -> bool {
        use libc::*;
        const SENDFILE: c_long = if cfg!(target_arch = "x86_64") { 40 } else { 71 };
        let [first, second, third, _] = self.arguments;
        match self.number {
            SYS_read | SYS_readv | SYS_preadv2 | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg
            | SYS_accept | SYS_accept4 => blocks(first, POLLIN),
            SYS_write | SYS_writev | SYS_pwritev2 | SYS_sendto | SYS_sendmsg | SYS_sendmmsg
            | SENDFILE => blocks(first, POLLOUT),
            SYS_splice => blocks(first, POLLIN) || blocks(third, POLLOUT),
            SYS_tee => blocks(first, POLLIN) || blocks(second, POLLOUT),
            SYS_openat => third as c_int & O_NONBLOCK == 0 && is_pipe(first as c_int, second),
            SYS_wait4 => third as c_int & WNOHANG == 0,
            SYS_waitid => self.arguments[3] as c_int & WNOHANG == 0,
            SYS_flock => second as c_int & (LOCK_NB | LOCK_UN) == 0,
            SYS_fcntl => [F_SETLKW, F_OFD_SETLKW].contains(&(second as c_int)),
            SYS_futex => {
                [FUTEX_WAIT, FUTEX_WAIT_BITSET].contains(&(second as c_int & FUTEX_CMD_MASK))
            }
            SYS_ioctl => {
                ![ftcore_os::agent::COMMAND, FICLONE as u32, FICLONERANGE as u32]
                    .contains(&(second as u32))
                    && cfg!(target_arch = "x86_64")
            }
            SYS_connect | SYS_mq_timedreceive | SYS_mq_timedsend => true,
            _ => false,
        }
    }
}

unsafe extern "C-unwind" fn forward(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let is_fault = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL].contains(&signal);
    let (handler, flags) = &HANDLERS[signal as usize];
    let interrupts = !is_fault && flags.load(Acquire) & SA_RESTART == 0;
    // SAFETY: the kernel gives the context. The handler is one that the program has installed for this
    // signal, and may ignore the arguments that it does not take.
    unsafe {
        let (errno, registers) = (*libc::__errno_location(), context.cast::<libc::ucontext_t>());
        if interrupts
            && RestartedSyscall::of(&*registers).is_some_and(|restart| restart.would_wait())
        {
            RestartedSyscall::interrupt(&mut *registers);
        }
        *libc::__errno_location() = errno;
        type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);
        let handler = mem::transmute::<usize, Handler>(handler.load(Acquire));
        as_handler(|| handler(signal, info, context));
    }
}

/// The program finds its own handler and flags when it asks.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    let ours = forward as *const () as usize;
    // SAFETY: each pointer is null or to a `sigaction`, as the C library's function requires.
    unsafe {
        let Some((handler, flags)) = HANDLERS.get(signal as usize) else {
            return __sigaction(signal, new, old);
        };
        let (previous, mut action) =
            ((handler.load(Acquire), flags.load(Acquire)), new.as_ref().copied());
        if let Some(action) = &mut action
            && ![SIG_DFL, SIG_IGN, ours].contains(&action.sa_sigaction)
        {
            handler.store(action.sa_sigaction, Release);
            flags.store(action.sa_flags & OURS, Release);
            (action.sa_sigaction, action.sa_flags) = (ours, action.sa_flags | OURS);
        }
        let result = __sigaction(signal, action.as_ref().map_or(ptr::null(), ptr::from_ref), old);
        if let Some(old) = old.as_mut().filter(|old| result == 0 && old.sa_sigaction == ours) {
            old.sa_sigaction = previous.0;
            old.sa_flags = old.sa_flags & !OURS | previous.1;
        }
        result
    }
}

/// Returns the handler that there was.
///
/// # Safety
/// `handler` is `SIG_DFL`, `SIG_IGN`, or a function that takes the number of a signal.
unsafe fn install(signal: c_int, handler: sighandler_t, flags: c_int) -> sighandler_t {
    // SAFETY: `sigaction` is plain data.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        (new.sa_sigaction, new.sa_flags) = (handler, flags);
        if sigaction(signal, &new, &mut old) == 0 { old.sa_sigaction } else { libc::SIG_ERR }
    }
}

/// The signals for which the program has called `siginterrupt`.
static INTERRUPTS: [AtomicBool; SIGNALS] = [const { AtomicBool::new(false) }; SIGNALS];

// The C library's other ways to install a handler do not go through the function above.
#[unsafe(no_mangle)]
unsafe extern "C" fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    let interrupts = INTERRUPTS.get(signal as usize).is_some_and(|it| it.load(Acquire));
    // SAFETY: the program gives a handler.
    unsafe { install(signal, handler, if interrupts { 0 } else { SA_RESTART }) }
}

/// What `signal` is compiled to in strict ISO C.
#[unsafe(no_mangle)]
unsafe extern "C" fn __sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: the program gives a handler.
    unsafe { install(signal, handler, libc::SA_RESETHAND | libc::SA_NODEFER) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: the program gives a handler.
    unsafe { __sysv_signal(signal, handler) }
}

#[unsafe(no_mangle)]
extern "C" fn siginterrupt(signal: c_int, interrupts: c_int) -> c_int {
    // SAFETY: `sigaction` is plain data, and the handler that is installed is the one that was.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if sigaction(signal, ptr::null(), &mut action) != 0 {
            return -1;
        }
        INTERRUPTS[signal as usize].store(interrupts != 0, Release);
        action.sa_flags =
            action.sa_flags & !SA_RESTART | if interrupts == 0 { SA_RESTART } else { 0 };
        sigaction(signal, &action, ptr::null_mut())
    }
}
