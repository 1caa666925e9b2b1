//! The few MPI calls that the `messages` engine makes. None of them blocks after start-up.

use std::ffi::{CString, OsStr, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ftcore_os::environment;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::ProcessId;
use ftcore_proto::memory::{Pool, PooledBuffer, Span};
use mpi::ffi;

const SUCCESS: c_int = 0;

/// Whether the program started MPI itself, and so is the one to finalise it.
static IS_PROGRAMS: AtomicBool = AtomicBool::new(false);

/// Proof that MPI has started. Calls need `&mut`, which serialises them as MPI was promised.
pub(super) struct World {
    pub rank: ProcessId,
    pub size: usize,
    /// Carries the packets.
    comm: ffi::MPI_Comm,
}

// SAFETY: a communicator may be used from any thread, one at a time.
unsafe impl Send for World {}

/// How the variables begin by which an MPI finds its launcher, or learns of other processes.
const LAUNCHER_VARIABLES: [&str; 12] = [
    "OMPI_",
    "PMI_",
    "PMIX_",
    "ORTE_",
    "PRTE_",
    "HYDRA_",
    "HYDI_",
    "MPI_LOCAL",
    "SLURM_",
    "UCX_",
    "FI_",
    "MPIR_CVAR_",
];
/// Of those, the ones that are about local work.
const LOCAL_VARIABLES: [&str; 4] =
    ["OMPI_MCA_op", "OMPI_MCA_mca_", "PMIX_MCA_mca_", "PMIX_INSTALL"];
/// They keep an MPI of one process from starting a daemon, or opening a network.
const SETTINGS_ALONE: [&str; 9] = [
    "OMPI_MCA_ess_singleton_isolated=1",
    "OMPI_MCA_plm=isolated",
    "OMPI_MCA_pml=ob1",
    "OMPI_MCA_btl=self",
    "OMPI_MCA_osc=sm",
    "OMPI_MCA_shmem=mmap",
    "OMPI_MCA_coll=basic,self,libnbc",
    "UCX_TLS=self",
    "UCX_LOG_FILE=stderr",
];

/// Starts an MPI that has this process alone, for datatypes, operators and other local work. The
/// progress thread uses it too. Its files go in `directory`.
pub(super) fn start_alone(directory: &Path) -> Result<()> {
    let begins = |name: &OsStr, all: &[&str]| {
        all.iter().any(|it| name.as_bytes().starts_with(it.as_bytes()))
    };
    let kept = std::env::vars_os()
        .filter(|(name, _)| !begins(name, &LAUNCHER_VARIABLES) || begins(name, &LOCAL_VARIABLES));
    let places =
        ["OMPI_MCA_orte_tmpdir_base", "PMIX_SYSTEM_TMPDIR", "PMIX_SERVER_TMPDIR", "TMPDIR"];
    let places = places.map(|name| (name.into(), directory.into()));
    let entries =
        places.into_iter().chain(kept).map(|(name, value)| [name, value].join(OsStr::new("=")));
    let entries = entries.chain(SETTINGS_ALONE.map(Into::into));
    let entries = entries.filter_map(|entry| CString::new(entry.into_vec()).ok());
    // SAFETY: the constant is never written.
    let level = unsafe { ffi::RSMPI_THREAD_MULTIPLE };
    let world = environment::with_only(entries, || start(true, Some(level)))?;
    if world.size != 1 {
        return Err(Error::input(
            "this MPI has found its launcher in a way that ftcore does not know",
        ));
    }
    Ok(())
}

/// With `own_mpi`, the world and its error handler are left to the program.
pub(super) fn start(own_mpi: bool, thread_level: Option<c_int>) -> Result<World> {
    let (mut provided, mut rank, mut size, mut started) = (0, 0, 0, 0);
    // SAFETY: the pointers are valid or may be null, and the handles are MPI's own constants.
    let comm = unsafe {
        ffi::MPI_Initialized(&mut started);
        if started != 0 && !own_mpi {
            return Err(Error::program(
                "MPI has been started already: leave out MPI_Init, or join with ftcore_init_mpi \
                 or OwnMpi::init to keep the program's own MPI calls",
            ));
        }
        IS_PROGRAMS.store(started != 0, Relaxed);
        let wanted = thread_level.unwrap_or(ffi::RSMPI_THREAD_SERIALIZED);
        // With its own MPI calls a program has no progress thread, so any level serves.
        if started == 0 {
            let (argc, argv) = (ptr::null_mut(), ptr::null_mut());
            if ffi::MPI_Init_thread(argc, argv, wanted, &mut provided) != SUCCESS {
                return Err(Error::lost("MPI did not start"));
            } else if provided < wanted {
                let level =
                    if wanted > ffi::RSMPI_THREAD_SERIALIZED { "MULTIPLE" } else { "SERIALIZED" };
                return Err(Error::input(format!("this MPI lacks MPI_THREAD_{level}")));
            }
        }
        let mut comm = ffi::RSMPI_COMM_WORLD;
        if own_mpi {
            ffi::MPI_Comm_dup(ffi::RSMPI_COMM_WORLD, &mut comm);
        } else {
            ffi::MPI_Comm_set_errhandler(ffi::RSMPI_COMM_SELF, ffi::RSMPI_ERRORS_RETURN);
        }
        ffi::MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_RETURN);
        ffi::MPI_Comm_rank(ffi::RSMPI_COMM_WORLD, &mut rank);
        ffi::MPI_Comm_size(ffi::RSMPI_COMM_WORLD, &mut size);
        comm
    };
    Ok(World { rank: ProcessId(rank as u32), size: size as usize, comm })
}

/// Only for a job in which nobody has died: after a death it can hang.
pub(super) fn finish() {
    if !IS_PROGRAMS.load(Relaxed) {
        // SAFETY: MPI has started, and is not used again.
        unsafe { ffi::MPI_Finalize() };
    }
}

/// Whether MPI has been started, and not finalised.
pub(super) fn is_running() -> bool {
    let (mut started, mut finalized) = (0, 0);
    // SAFETY: the pointers are to live locals, and the calls are allowed at any time.
    unsafe { (ffi::MPI_Initialized(&mut started), ffi::MPI_Finalized(&mut finalized)) };
    started != 0 && finalized == 0
}

/// Whether the program has started MPI itself, and has yet to finalise it.
pub(super) fn awaits_program_finalize() -> bool {
    IS_PROGRAMS.load(Relaxed) && is_running()
}

/// Blocking collectives, for the start of a job that has no supervisor to connect to yet.
impl World {
    pub fn spans_hosts(&mut self) -> bool {
        let mut size = 0;
        // SAFETY: the pointers are to live locals, and the new communicator is freed here.
        unsafe {
            let (mut host, kind) = (ffi::RSMPI_COMM_NULL, ffi::RSMPI_COMM_TYPE_SHARED);
            ffi::MPI_Comm_split_type(
                ffi::RSMPI_COMM_WORLD,
                kind,
                0,
                ffi::RSMPI_INFO_NULL,
                &mut host,
            );
            ffi::MPI_Comm_size(host, &mut size);
            ffi::MPI_Comm_free(&mut host);
        }
        size as usize != self.size
    }

    /// Gives every process the bytes of process 0.
    pub fn broadcast(&mut self, bytes: &mut Vec<u8>) {
        // SAFETY: the pointer and the length are those of one live slice.
        let send = |bytes: &mut [u8]| unsafe {
            ffi::MPI_Bcast(
                bytes.as_mut_ptr().cast(),
                bytes.len() as c_int,
                ffi::RSMPI_UINT8_T,
                0,
                ffi::RSMPI_COMM_WORLD,
            );
        };
        let mut len = bytes.len().to_ne_bytes();
        send(&mut len);
        bytes.resize(usize::from_ne_bytes(len), 0);
        send(bytes);
    }
}

/// A send or a receive in progress. Dropping it leaks its memory, which MPI may yet use.
pub(super) struct MpiRequest<T> {
    request: ffi::MPI_Request,
    memory: ManuallyDrop<T>,
    state: RequestState,
}

/// Its memory is a buffer, with the length of the message in it.
pub(super) type ReceiveRequest = MpiRequest<(PooledBuffer, usize)>;

// SAFETY: a request may be used from any thread, one at a time.
unsafe impl<T: Send> Send for MpiRequest<T> {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestState {
    Pending,
    Complete,
    Failed,
}

impl<T> MpiRequest<T> {
    fn new(memory: T, begin: impl FnOnce(*mut ffi::MPI_Request) -> c_int) -> Self {
        // SAFETY: the constant is never written.
        let mut request = unsafe { ffi::RSMPI_REQUEST_NULL };
        let state = if begin(&mut request) == SUCCESS {
            RequestState::Pending
        } else {
            RequestState::Failed
        };
        Self { request, memory: ManuallyDrop::new(memory), state }
    }

    /// The memory, if MPI is done with it.
    pub fn finish(self) -> Option<T> {
        (self.state == RequestState::Complete).then(|| ManuallyDrop::into_inner(self.memory))
    }
}

/// Counts the packets from one process to another. It travels as the message's tag, since the
/// packet's own bytes are shared with the log and with other receivers.
#[derive(Clone, Copy, Default)]
pub(super) struct Sequence(pub u32);

impl Sequence {
    /// As much of it as every MPI's tags have room for.
    pub fn tag(self) -> c_int {
        (self.0 & 32767) as c_int
    }

    /// Gives out this number, and moves on to the next.
    pub fn advance(&mut self) -> Self {
        std::mem::replace(self, Self(self.0.wrapping_add(1)))
    }
}

impl World {
    pub fn send(&mut self, to: ProcessId, number: Sequence, frame: Span) -> MpiRequest<Span> {
        let (start, len) = (frame.as_ptr().cast(), frame.len() as c_int);
        // SAFETY: the transfer keeps the bytes alive and unchanged until MPI has completed it.
        MpiRequest::new(frame, |request| unsafe {
            ffi::MPI_Isend(
                start,
                len,
                ffi::RSMPI_UINT8_T,
                to.0 as c_int,
                number.tag(),
                self.comm,
                request,
            )
        })
    }

    /// Starts to receive the next message, if there is one. One from a process that is not
    /// `wanted` is left where it is, since its data may have gone with its sender.
    pub fn receive(
        &mut self,
        pool: &Pool,
        wanted: impl FnOnce(ProcessId) -> bool,
    ) -> Option<(ProcessId, Sequence, ReceiveRequest)> {
        let (mut found, mut len) = (0, 0);
        let mut status = MaybeUninit::zeroed();
        // SAFETY: all pointers are to live locals, a zeroed status is a valid one, and the transfer
        // keeps the buffer to itself until MPI has completed it.
        unsafe {
            let (mut message, world) = (ffi::RSMPI_MESSAGE_NULL, self.comm);
            if ffi::MPI_Improbe(
                ffi::RSMPI_ANY_SOURCE,
                ffi::RSMPI_ANY_TAG,
                world,
                &mut found,
                &mut message,
                status.as_mut_ptr(),
            ) != SUCCESS
            {
                self.acknowledge_failures();
                return None;
            }
            let status: ffi::MPI_Status = status.assume_init();
            let from = ProcessId(status.MPI_SOURCE as u32);
            if found == 0 || !wanted(from) {
                return None;
            }
            ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut len);
            let mut arrival = (pool.take(len as usize), len as usize);
            // The buffer's last frame would pass its check again if MPI wrote nothing.
            arrival.0[..16].fill(0);
            let start = arrival.0.as_mut_ptr().cast();
            let begin =
                |request| ffi::MPI_Imrecv(start, len, ffi::RSMPI_UINT8_T, &mut message, request);
            Some((from, Sequence(status.MPI_TAG as u32), MpiRequest::new(arrival, begin)))
        }
    }

    pub fn test<T>(&mut self, transfer: &mut MpiRequest<T>) -> RequestState {
        if transfer.state == RequestState::Pending {
            let mut complete = 0;
            // SAFETY: the request is active.
            let code = unsafe {
                ffi::MPI_Test(&mut transfer.request, &mut complete, ffi::RSMPI_STATUS_IGNORE)
            };
            transfer.state = match (code, complete) {
                (SUCCESS, 0) => RequestState::Pending,
                (SUCCESS, _) => RequestState::Complete,
                _ => RequestState::Failed,
            };
        }
        transfer.state
    }

    /// Under ULFM, a probe for any source fails until each death has been acknowledged. The call
    /// is looked up at run time, so that one binary serves Open MPI 4.1 and 5.
    fn acknowledge_failures(&mut self) {
        type Acknowledge = unsafe extern "C" fn(ffi::MPI_Comm, c_int, *mut c_int) -> c_int;
        // SAFETY: where the symbol exists it has this signature, and null becomes `None`.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"MPIX_Comm_ack_failed".as_ptr());
            if let Some(acknowledge) =
                std::mem::transmute::<*mut c_void, Option<Acknowledge>>(symbol)
            {
                acknowledge(self.comm, self.size as c_int, &mut 0);
            }
        }
    }
}
