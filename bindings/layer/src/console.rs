//! The program's standard output. It goes through a pipe to a thread of this library, and from there
//! to the supervisor, which lets each line through once.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;
use std::{mem, ptr, thread};

use ftcore::messaging::printed::{OutputPosition, Printed, Text};
use ftcore::messaging::{Outlet, ToSupervisor, inside, is_paused, pause_signal, start_service};
use ftcore_os::connection::PARENT_VARIABLE;
use ftcore_os::{apart, locked, pid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, OFlags};
use rustix::pipe::PipeFlags;

use crate::buffers;

/// How long part of a line waits for the rest.
const PATIENCE: Duration = Duration::from_millis(50);
const PIECE: usize = 64 << 10;
/// The pieces that may wait for the supervisor before the program has to.
const BACKLOG: usize = 64;
const CRASHES: [c_int; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

#[unsafe(link_section = "ftcore_apart")]
static CONSOLE: OnceLock<Console> = OnceLock::new();
/// While this process keeps quiet: standard output, and what stands in its place.
static MUTED: Mutex<Option<[OwnedFd; 2]>> = Mutex::new(None);
static IS_CRASHING: AtomicBool = AtomicBool::new(false);
static CRASH_ACTIONS: OnceLock<[libc::sigaction; CRASHES.len()]> = OnceLock::new();

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

#[derive(Clone, Copy)]
pub(crate) enum ConsoleState {
    /// With whether the program has yet to reach a first mark.
    At(OutputPosition, bool),
    /// In a set-up that all ranks run again.
    Repeating,
    /// Before the process turns into an image.
    Hidden,
}

struct ConsoleStream {
    position: ConsoleState,
    unsent: Vec<u8>,
}

struct Console {
    pipe: File,
    launcher: OwnedFd,
    outlet: Outlet,
    stream: Mutex<ConsoleStream>,
    pid: u32,
}

/// False if a script has sent standard output somewhere else.
fn goes_to_launcher() -> bool {
    let identity =
        |pid: &str| fs::metadata(format!("/proc/{pid}/fd/1")).ok().map(|m| (m.dev(), m.ino()));
    let parent = std::env::var(PARENT_VARIABLE).ok().and_then(|pid| identity(&pid));
    parent.is_some() && parent == identity("self")
}

/// Drops what the process prints before it joins, since another has printed that.
pub(crate) fn mute() -> io::Result<()> {
    if goes_to_launcher() {
        let sink = rustix::fs::memfd_create("ftcore-quiet", MemfdFlags::CLOEXEC)?;
        let launcher = io::stdout().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdout(&sink)?;
        *locked(&MUTED) = Some([launcher, sink]);
    }
    Ok(())
}

pub(crate) fn unmute() -> io::Result<()> {
    let Some([launcher, sink]) = locked(&MUTED).take() else { return Ok(()) };
    buffers::flush();
    redirect(sink.as_fd(), launcher.as_fd())
}

/// Leads the program's descriptors that go where `old` does to `new`. It may have sent its output
/// somewhere else, or have opened it again as `/dev/stdout`.
fn redirect(old: BorrowedFd, new: BorrowedFd) -> io::Result<()> {
    let identity = |path: String| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let of = |number: c_int| identity(format!("/proc/self/fd/{number}"));
    let numbers = pid::descriptors_of(pid::own());
    let wanted = of(old.as_raw_fd());
    for number in numbers.into_iter().filter(|&it| it != old.as_raw_fd() && of(it) == wanted) {
        // SAFETY: no memory is involved, and the descriptor keeps its number and its flag.
        unsafe {
            let is_writer = libc::fcntl(number, libc::F_GETFL) & libc::O_ACCMODE != libc::O_RDONLY;
            let flag = libc::O_CLOEXEC * (libc::fcntl(number, libc::F_GETFD) & libc::FD_CLOEXEC);
            if is_writer && libc::dup3(new.as_raw_fd(), number, flag) < 0 {
                return Err(io::Error::last_os_error());
            }
        }
    }
    Ok(())
}

pub(crate) fn capture(outlet: Outlet, position: ConsoleState) -> io::Result<()> {
    unmute()?;
    if !goes_to_launcher() {
        return Ok(());
    }
    buffers::flush();
    let (pipe, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    rustix::fs::fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
    let [pipe, launcher] =
        [pipe, io::stdout().as_fd().try_clone_to_owned()?].map(apart::descriptor);
    redirect(launcher.as_fd(), writer.as_fd())?;
    ftcore_image::note_role(ftcore_image::CONSOLE, writer.as_raw_fd());
    // SAFETY: the stream has just been flushed. Lines then appear as they do on a launcher's terminal.
    unsafe { libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, 0) };
    let (stream, pid) = (Mutex::new(ConsoleStream { position, unsent: Vec::new() }), pid::own());
    let console =
        CONSOLE.get_or_init(|| Console { pipe: pipe.into(), launcher, outlet, stream, pid });
    start_service("ftcore-output", || console.forward())?;
    CRASH_ACTIONS.get_or_init(|| CRASHES.map(catch));
    Ok(())
}

impl Console {
    fn forward(&self) {
        let patience = Timespec::try_from(PATIENCE).ok();
        while !is_paused() {
            let mut pipe = [self.pipe.as_fd(), pause_signal()]
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            let is_idle = poll(&mut pipe, patience.as_ref()) == Ok(0);
            let is_crashing = IS_CRASHING.load(SeqCst);
            let has_moved = self.pump(&mut locked(&self.stream), is_idle || is_crashing);
            if is_crashing && !has_moved {
                self.outlet.flush();
                IS_CRASHING.store(false, SeqCst);
            } else if !has_moved && pipe[0].revents().contains(PollFlags::HUP) {
                self.pump(&mut locked(&self.stream), true);
                return;
            }
            while self.outlet.waiting() > BACKLOG && !IS_CRASHING.load(SeqCst) && !is_paused() {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// Sends a piece's whole lines, or with `is_all` any part of one too. False if the pipe was empty.
    fn pump(&self, stream: &mut ConsoleStream, is_all: bool) -> bool {
        let before = stream.unsent.len();
        // It ends with an error once the pipe is empty.
        let _ = (&self.pipe).take(PIECE as u64).read_to_end(&mut stream.unsent);
        let (len, last_line) = (stream.unsent.len(), memchr::memrchr(b'\n', &stream.unsent));
        let whole = last_line.map_or(if len >= PIECE { len } else { 0 }, |last| last + 1);
        let bytes: Vec<u8> = stream.unsent.drain(..if is_all { len } else { whole }).collect();
        let (place, is_setup) = match &mut stream.position {
            ConsoleState::At(place, is_setup) => {
                (Some(mem::replace(place, place.after(&bytes))), *is_setup)
            }
            ConsoleState::Repeating => (None, true),
            ConsoleState::Hidden => return len > before,
        };
        if !bytes.is_empty() {
            let printed = Printed { place, is_setup, text: Text::new(bytes) };
            self.outlet.send_after_determinants(ToSupervisor::Printed(printed));
        }
        len > before
    }

    /// Sends all that has been written.
    fn drain(&self) -> MutexGuard<'_, ConsoleStream> {
        let mut stream = locked(&self.stream);
        while self.pump(&mut stream, false) {}
        self.pump(&mut stream, true);
        self.outlet.flush();
        stream
    }
}

/// Where the next byte will be, once all before it have reached the supervisor.
pub(crate) fn place() -> OutputPosition {
    match CONSOLE.get().map(|console| console.drain().position) {
        Some(ConsoleState::At(place, _)) => place,
        _ => OutputPosition::default(),
    }
}

pub(crate) fn move_to(position: ConsoleState) {
    CONSOLE.get().into_iter().for_each(|console| console.drain().position = position);
}

/// The process is ending by itself. Whatever it prints from here on goes the launcher's way.
pub(crate) fn close() {
    let Some(console) = CONSOLE.get().filter(|console| console.pid == pid::own()) else {
        return;
    };
    inside(|| {
        // SAFETY: it is the C library's own stream. Fortran's may be locked by the failing statement.
        unsafe { libc::fflush(stdout) };
        drop(console.drain());
        // Otherwise only what is printed after this is lost.
        let _ = redirect(console.pipe.as_fd(), console.launcher.as_fd());
    });
}

/// Returns the action that there was.
fn catch(signal: c_int) -> libc::sigaction {
    // SAFETY: `sigaction` is plain data, and the handler has the signature that the flags name.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        (new.sa_sigaction, new.sa_flags) =
            (crashing as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        libc::sigaction(signal, &new, &mut old);
        old
    }
}

/// Gives the last lines, which may well say why, a moment to get out. Then the signal comes again.
unsafe extern "C" fn crashing(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    IS_CRASHING.store(true, SeqCst);
    (0..40).take_while(|_| IS_CRASHING.load(SeqCst)).for_each(|_| thread::sleep(PATIENCE / 10));
    let index = CRASHES.iter().position(|&crash| crash == signal);
    // SAFETY: the action is one that the signal has had, and the kernel gives its description.
    unsafe {
        CRASH_ACTIONS
            .get()
            .zip(index)
            .map(|(old, index)| libc::sigaction(signal, &old[index], ptr::null_mut()));
        if (*info).si_code <= 0 {
            libc::raise(signal);
        }
    }
}
