//! What a program's process asks of its agent.
//!
//! A request is an `ioctl` on no descriptor, which the agent's filter stops like any watched call.
//! So it is in order with the thread's other calls, and the process needs no descriptor for it.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ftcore_proto::ids::{Rank, StepId};
use serde::{Deserialize, Serialize};

/// The command of that `ioctl`. Its argument is an [`RequestAddresses`].
pub const COMMAND: u32 = 0x4654_4147;
const LONGEST_REPLY: usize = 1 << 20;

/// How the host's MPI names the memory that it shares at any time, also within the program's own calls.
const MPI_SEGMENTS: [&str; 7] =
    ["mpich_", "ucx_", "psm", "fi_shm", "sem.OMPIO", "osc_", "open_mpi"];

static IS_JOINING: AtomicBool = AtomicBool::new(false);

/// The addresses and lengths of a request and of the room for its reply.
pub type RequestAddresses = [u64; 4];

#[derive(Debug, Serialize, Deserialize)]
pub enum AgentRequest {
    /// This thread is about to start MPI. While the `bool` at this address is set, the files that the
    /// thread opens are not the program's. Nor are those of the threads that start before it has joined.
    Joining {
        inside_flag: u64,
    },
    /// The set-up begins. One that `is_marked` may be run again.
    Joined {
        rank: Rank,
        is_marked: bool,
    },
    /// The checkpoint takes the place of a rehearsal, once the files are as it has them. A file that
    /// was opened under the first name of a pair has had the second since.
    TakeOver {
        renamed: Vec<(OsString, OsString)>,
    },
    /// What the rank has sent with its mark at the checkpoint that it goes on from.
    Streams,
    /// A checkpoint is being taken, and the buffers are flushed.
    Mark {
        streams: Option<Vec<u8>>,
    },
    /// The same for an image, which has the buffers.
    MarkImage,
    /// The flag of `Joining` and the threads that are not the program's are these from now on.
    Threads {
        inside_flag: u64,
        threads: Vec<u32>,
        /// The id that the program knows its process by.
        known_as: u32,
    },
    Enter(StepId),
    /// Other ranks are about to learn that this one has written a file which they share.
    HandOver,
    /// Make the files that the rank has changed durable.
    Sync,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AgentReply {
    /// Why the checkpoint of a mark cannot serve, or why a sync has failed.
    pub problem: Option<String>,
    pub streams: Option<Vec<u8>>,
    /// The descriptors that have been given their real files, each with the name that it was opened by.
    pub reopened: Vec<(i32, OsString)>,
    /// The mappings of placeholders, which the process must replace itself.
    pub mappings: Vec<FileMapping>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FileMapping {
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    pub is_writable: bool,
    pub path: OsString,
}

pub fn is_mpi_segment(path: &Path) -> bool {
    let name = path.as_os_str().as_bytes().strip_prefix(b"/dev/shm/");
    // The C library makes each semaphore under such a name, and then links it to its own.
    let is_temporary =
        name.and_then(|name| name.strip_prefix(b"sem.")).is_some_and(|rest| rest.len() == 6);
    is_temporary
        || name
            .is_some_and(|name| MPI_SEGMENTS.iter().any(|start| name.starts_with(start.as_bytes())))
}

/// Between an agent's death and its command's, watched calls fail with `ENOSYS`. That is a loss, and no
/// error of the job's, so this ends the process as the kernel is about to.
pub fn die_with_agent() {
    if rustix::fs::access("/", rustix::fs::Access::EXISTS) == Err(rustix::io::Errno::NOSYS) {
        // SAFETY: no memory is involved.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

/// Whether this process has told its agent that it is joining.
pub fn has_asked() -> bool {
    IS_JOINING.load(Relaxed)
}

/// Gives an empty reply if no agent watches this process. So does each request of a process that
/// looks after its own files.
pub fn ask(request: &AgentRequest) -> io::Result<AgentReply> {
    IS_JOINING.fetch_or(matches!(request, AgentRequest::Joining { .. }), Relaxed);
    if !has_asked() {
        return Ok(AgentReply::default());
    }
    let request = postcard::to_allocvec(request).map_err(io::Error::other)?;
    let mut reply = Vec::<u8>::with_capacity(LONGEST_REPLY);
    let envelope: RequestAddresses = [
        request.as_ptr().expose_provenance(),
        request.len(),
        reply.as_mut_ptr().expose_provenance(),
        LONGEST_REPLY,
    ]
    .map(|word| word as u64);
    loop {
        // SAFETY: the agent reads the request, and writes at most the reply's capacity. With no agent
        // the kernel refuses the descriptor, and touches no memory.
        let len = unsafe { libc::syscall(libc::SYS_ioctl, -1, COMMAND, &raw const envelope) };
        let error = io::Error::last_os_error();
        match (usize::try_from(len), error.raw_os_error()) {
            (Ok(len), _) => {
                // SAFETY: the agent has written that many bytes.
                unsafe { reply.set_len(len) };
                return postcard::from_bytes(&reply).map_err(io::Error::other);
            }
            (_, Some(libc::EBADF)) => return Ok(AgentReply::default()),
            // The agent had yet to receive it.
            (_, Some(libc::EINTR)) => {}
            _ => return Err(error),
        }
    }
}
