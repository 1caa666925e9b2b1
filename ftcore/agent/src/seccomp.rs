//! The filter that stops watched calls, and the answers that let them go on.

use std::io;
use std::mem::{self, offset_of};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter,
};
use rustix::io::Errno;

use crate::calls::{self, Rule, Syscall, When};

/// `AUDIT_ARCH_X86_64` or `AUDIT_ARCH_AARCH64`.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: the agent runs on the core of the thread that waits for it.
const SYNC_WAKE_UP: u64 = 1;
/// The oldest kernel that can answer a call with a descriptor.
const OLDEST_KERNEL: (u8, u8) = (5, 14);

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

/// Skips so many instructions if the test holds, and so many if not.
fn jump(test: u32, k: u32, jt: usize, jf: usize) -> sock_filter {
    sock_filter { jt: jt as u8, jf: jf as u8, ..statement(BPF_JMP | test | BPF_K, k) }
}

fn filter() -> Vec<sock_filter> {
    let verdict = |action| statement(BPF_RET | BPF_K, action);
    let (allow, notify) = (verdict(libc::SECCOMP_RET_ALLOW), verdict(libc::SECCOMP_RET_USER_NOTIF));
    let refuse = verdict(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    let argument = |index| load(offset_of!(libc::seccomp_data, args) + 8 * index);
    let mut code = vec![
        load(offset_of!(libc::seccomp_data, arch)),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        notify,
        load(offset_of!(libc::seccomp_data, nr)),
        jump(BPF_JGT, calls::NEWEST, 0, 1),
        refuse,
    ];
    for (number, rule) in calls::table() {
        let body = match rule {
            Rule::Harmless => continue,
            Rule::Refused => vec![refuse],
            Rule::Watched(When::Always, _) => vec![notify],
            Rule::Watched(When::Has(index, bits), _) => {
                vec![argument(index), jump(BPF_JSET, bits, 0, 1), notify, allow]
            }
            Rule::Watched(When::Lacks(index, bits), _) => {
                vec![argument(index), jump(BPF_JSET, bits, 1, 0), notify, allow]
            }
            Rule::Watched(When::IsAmong(index, values), _) => {
                let tests = values.iter().flat_map(|&value| [jump(BPF_JEQ, value, 0, 1), notify]);
                [argument(index)].into_iter().chain(tests).chain([allow]).collect()
            }
        };
        code.push(jump(BPF_JEQ, number, 0, body.len()));
        code.extend(body);
    }
    code.push(allow);
    code
}

/// Gives the calling thread, and all that it starts, a filter.
fn install(code: &mut [sock_filter]) -> io::Result<SeccompListener> {
    rustix::thread::set_no_new_privs(true)?;
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    // Without the second flag, some kernels would slow the program down against speculation attacks.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let mut error = io::Error::from(Errno::INVAL);
    // From Linux 5.19, a signal does not interrupt a call that the agent has received.
    for flags in [flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, flags] {
        // SAFETY: the kernel only reads the program, whose code outlives the call.
        let listener = unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            )
        };
        if listener >= 0 {
            // SAFETY: the descriptor is new. The flag is passed by value, and is unknown before Linux 6.6.
            return Ok(SeccompListener(unsafe {
                libc::ioctl(listener as i32, libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP);
                OwnedFd::from_raw_fd(listener as i32)
            }));
        }
        error = io::Error::last_os_error();
    }
    Err(error)
}

/// Says why this host cannot watch a program's files, if it cannot.
pub fn probe() -> Result<(), String> {
    let kernel = procfs::KernelVersion::current()
        .map_err(|error| format!("/proc cannot be read: {error}"))?;
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return Err("file tracking does not support this processor".into());
    } else if (kernel.major, kernel.minor) < OLDEST_KERNEL {
        return Err(format!("the kernel is older than {}.{}", OLDEST_KERNEL.0, OLDEST_KERNEL.1));
    } else if scope.trim() == "3" || scope.trim() == "2" && !rustix::process::geteuid().is_root() {
        return Err(
            "kernel.yama.ptrace_scope keeps a parent from reading its child's memory".into()
        );
    }
    let trial = || install(&mut [statement(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW)]).map(drop);
    let outcome =
        std::thread::Builder::new().spawn(trial).and_then(|thread| thread.join().unwrap_or(Ok(())));
    outcome.map_err(|error| format!("no seccomp filter with a listener is allowed: {error}"))
}

/// A call that waits for the agent.
#[derive(Clone, Copy)]
pub struct Stopped {
    id: u64,
    pub thread: u32,
    pub number: u32,
    pub call: Syscall,
}

pub enum SyscallAnswer {
    /// The kernel carries the call out.
    Continue,
    Return(Result<u64, Errno>),
    /// The call returns a new descriptor of this file, which may be closed on an `exec`.
    Descriptor(OwnedFd, bool),
    /// The call is answered elsewhere, or never.
    Later,
}

pub struct SeccompListener(OwnedFd);

impl SeccompListener {
    /// Watches the calling thread, and all that it starts.
    pub fn install() -> io::Result<Self> {
        install(&mut filter())
    }

    /// # Safety
    /// `T` is the structure that the kernel reads or writes for `command`.
    unsafe fn control<T>(&self, command: libc::Ioctl, argument: &mut T) -> Result<(), Errno> {
        loop {
            // SAFETY: the caller has matched the argument to the command.
            if unsafe { libc::ioctl(self.0.as_raw_fd(), command, &raw mut *argument) } >= 0 {
                return Ok(());
            }
            match Errno::from_io_error(&io::Error::last_os_error()) {
                Some(Errno::INTR) => {}
                error => return Err(error.unwrap_or(Errno::IO)),
            }
        }
    }

    pub fn receive(&self) -> io::Result<Stopped> {
        loop {
            // SAFETY: it is plain data, which this command wants cleared, and fills.
            let (outcome, notification) = unsafe {
                let mut notification: libc::seccomp_notif = mem::zeroed();
                (self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification), notification)
            };
            // A signal may have taken the call back.
            if outcome != Err(Errno::NOENT) {
                let libc::seccomp_notif { id, pid: thread, data, .. } =
                    outcome.map(|()| notification)?;
                let call = match data.arch {
                    ARCHITECTURE => calls::decode(data.nr as u32, data.args),
                    _ => Syscall::Opaque("a 32-bit program"),
                };
                return Ok(Stopped { id, thread, number: data.nr as u32, call });
            }
        }
    }

    /// Whether its thread is still there.
    pub fn is_waiting(&self, stopped: &Stopped) -> bool {
        // SAFETY: this command reads an id.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { stopped.id }) }.is_ok()
    }

    fn add(
        &self,
        stopped: &Stopped,
        file: BorrowedFd,
        flags: u64,
        number: i32,
        is_private: bool,
    ) -> Result<(), Errno> {
        let newfd_flags = if is_private { libc::O_CLOEXEC as u32 } else { 0 };
        let (flags, srcfd, newfd) = (flags as u32, file.as_raw_fd() as u32, number as u32);
        let mut request =
            libc::seccomp_notif_addfd { id: stopped.id, flags, srcfd, newfd, newfd_flags };
        // SAFETY: it is this command's argument.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }

    /// Puts a file in the place of one of the stopped thread's descriptors.
    pub fn replace(
        &self,
        stopped: &Stopped,
        number: i32,
        file: BorrowedFd,
        is_private: bool,
    ) -> io::Result<()> {
        Ok(self.add(stopped, file, libc::SECCOMP_ADDFD_FLAG_SETFD, number, is_private)?)
    }

    pub fn answer(&self, stopped: &Stopped, answer: SyscallAnswer) -> io::Result<()> {
        let (val, error, flags) = match answer {
            SyscallAnswer::Later => return Ok(()),
            SyscallAnswer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            SyscallAnswer::Return(Ok(value)) => (value as i64, 0, 0),
            SyscallAnswer::Return(Err(error)) => (0, -error.raw_os_error(), 0),
            SyscallAnswer::Descriptor(file, is_private) => {
                use std::os::fd::AsFd;
                match self.add(stopped, file.as_fd(), libc::SECCOMP_ADDFD_FLAG_SEND, 0, is_private)
                {
                    Ok(()) => return Ok(()),
                    Err(error) => (0, -error.raw_os_error(), 0),
                }
            }
        };
        let mut response = libc::seccomp_notif_resp { id: stopped.id, val, error, flags };
        // SAFETY: it is this command's argument.
        match unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) } {
            // The thread has been killed.
            Err(Errno::NOENT) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
