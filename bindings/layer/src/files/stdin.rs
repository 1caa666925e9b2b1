//! A program's place in its standard input.
//!
//! If the job's is a file, rank 0 gets a copy that it can seek in, like any other input. In a pipe or
//! a terminal no place can be restored, so it is only noticed whether the loop has read from it.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ftcore::Rank;
use ftcore::messaging::Plan;
use ftcore_os::connection::STDIN_FILE_VARIABLE;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::io::Errno;

use crate::buffers::c::{CStream, OpenStreams};
use crate::buffers::{cpp, fortran};
use crate::{forward, loaded};

/// What gfortran asks for when it needs one more character.
const FORTRAN_READ_AHEAD: usize = 80;

static BYTES_READ: AtomicU64 = AtomicU64::new(0);
static HAS_NO_READ_AHEAD: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn read(fd: c_int, data: *mut c_void, mut len: usize) -> isize {
    if fd == 0 && len == FORTRAN_READ_AHEAD && HAS_NO_READ_AHEAD.load(Relaxed) {
        len = 1;
    }
    // SAFETY: the program gives room for at least `len` bytes at `data`.
    let count = unsafe { forward!("read", (fd: c_int, data: *mut c_void, len: usize) -> isize) };
    if fd == 0 && count > 0 {
        BYTES_READ.fetch_add(count as u64, Relaxed);
    }
    count
}

/// Whether the job's is a file, so that it is sure to end.
pub(super) fn is_from_file() -> bool {
    std::env::var_os(STDIN_FILE_VARIABLE).is_some()
}

pub(super) fn has_been_read() -> bool {
    // Python sets the stream's buffer as it starts, and reads past it.
    let is_used = if loaded::has_python() { CStream::has_input } else { CStream::has_buffer };
    BYTES_READ.load(Relaxed) > 0 || OpenStreams::lock().stdin().is_some_and(is_used)
}

/// Lets an image have the rest of it, or else all of it once more. The error is why it can have neither.
pub(crate) fn settle(rank: Rank, plan: &Plan) -> Result<(), String> {
    let stdin = rustix::stdio::stdin();
    let kind = rustix::fs::fstat(stdin).map(|it| FileType::from_raw_mode(it.st_mode));
    let mut end = [PollFd::new(&stdin, PollFlags::RDHUP)];
    let has_ended = poll(&mut end, Some(&Timespec::default())) == Ok(1);
    // Hydra gives the other ranks a pipe that never ends.
    let is_given_file = rank.index() == 0 && is_from_file();
    match kind {
        _ if !ftcore_image::is_inherited(0) => Ok(()),
        Ok(FileType::Fifo) if has_ended => Ok(()),
        Ok(FileType::Fifo | FileType::Socket) if has_ended || is_given_file => spool(plan)
            .map_err(|error| format!("standard input cannot be read to its end: {error}")),
        Ok(FileType::Fifo | FileType::Socket) if has_been_read() => {
            Err("the program reads standard input, which has not ended and is no file".into())
        }
        _ => Ok(()),
    }
}

/// Replaces standard input by a file with the rest of it.
pub(super) fn spool(plan: &Plan) -> io::Result<()> {
    let (path, patience) =
        (plan.directory.join(format!("stdin-{}", ftcore_os::pid::own())), plan.settings.patience);
    let mut file = File::create(&path)?;
    let mut copy = File::open(&path)?;
    fs::remove_file(path)?;
    let (stdin, patience) = (rustix::stdio::stdin(), Timespec::try_from(patience).ok());
    let mut piece = vec![0; 1 << 16];
    loop {
        let is_ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], patience.as_ref());
        match is_ready.and_then(|ready| match ready {
            0 => Err(Errno::TIMEDOUT),
            _ => rustix::io::read(stdin, &mut piece[..]),
        }) {
            Ok(0) => break,
            Ok(len) => file.write_all(&piece[..len])?,
            Err(Errno::INTR | Errno::AGAIN) => {}
            Err(error) => return Err(error.into()),
        }
    }
    copy.rewind()?;
    Ok(rustix::stdio::dup2_stdin(copy)?)
}

/// From now on [`progress`] sees every read of gfortran's, whose buffer it cannot look into.
pub(super) fn follow() {
    HAS_NO_READ_AHEAD.store(fortran::is_loaded(), Relaxed);
}

/// Changes whenever the program takes something from it.
pub(super) fn progress() -> [u64; 3] {
    let streams = OpenStreams::lock();
    let Some(stdin) = streams.stdin() else { return [BYTES_READ.load(Relaxed), 0, 0] };
    let buffers = cpp::all().into_iter().filter(|buffer| buffer.is_on(stdin));
    [BYTES_READ.load(Relaxed), stdin.progress(), buffers.map(|it| it.unread() as u64).sum()]
}
