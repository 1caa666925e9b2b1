//! The control connection between a process and its supervisor: lines of JSON over TCP.

use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use ftcore_proto::control::{HostCommand, Termination, ToSupervisor};
use ftcore_proto::ids::{Generation, ProcessId, Rank, StoreId};
use ftcore_proto::plan::{Plan, ProgramKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Where the supervisor listens, and the secret that it asks for. They are in the environment,
/// which unlike a command line other users cannot read.
pub const ADDRESS_VARIABLE: &str = "FTCORE_SUPERVISOR";
pub const TOKEN_VARIABLE: &str = "FTCORE_TOKEN";
/// The id of the agent that reports how its child has ended.
pub const PARENT_VARIABLE: &str = "FTCORE_PARENT";
/// The number of a process whose agent takes orders.
pub const PROCESS_VARIABLE: &str = "FTCORE_PROCESS";
/// Set for a program that starts the launcher's MPI, and never joins the job.
pub const UNSEEN_VARIABLE: &str = "FTCORE_UNSEEN";
/// Where launchers put a process's number before MPI has started.
pub const RANK_VARIABLES: [&str; 4] =
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
/// The layer that the agent preloads. The first process to start MPI takes it up.
pub const LAYER_VARIABLE: &str = "FTCORE_LAYER";
/// Set if the user has asked for logs, so that the layer takes `ftcore_init_mpi` too.
pub const LOGS_VARIABLE: &str = "FTCORE_LAYER_LOGS";
/// The processes from this number on are spares, or start a program again.
pub const QUIET_VARIABLE: &str = "FTCORE_LAYER_QUIET";
/// Set if the program calls `ftcore_init_mpi`, so that the layer takes none of its MPI calls.
pub const ASIDE_VARIABLE: &str = "FTCORE_LAYER_ASIDE";
/// The directory that the job was started in.
pub const RUN_VARIABLE: &str = "FTCORE_RUN_DIRECTORY";
/// Set if the agents are to connect to the supervisor, and take its orders.
pub const LINK_VARIABLE: &str = "FTCORE_LINK";
/// Set if the job's standard input is a file, and so can be read to its end at once.
pub const STDIN_FILE_VARIABLE: &str = "FTCORE_LAYER_STDIN_FILE";
/// Set if the process takes images of itself. It is [`RESTORES`] in one that is to turn into one.
pub const IMAGES_VARIABLE: &str = "FTCORE_LAYER_IMAGES";
pub const RESTORES: &str = "restore";

/// The longest line from a stranger, and from a process that has shown the token.
pub const LONGEST_HELLO: usize = 4 << 10;
pub const LONGEST_LINE: u64 = 256 << 20;

pub const HEARTBEAT_PERIOD: Duration = Duration::from_millis(200);

fn number_in(variable: &str) -> Option<ProcessId> {
    std::env::var(variable).ok()?.parse().ok().map(ProcessId)
}

/// The number that the launcher has given.
pub fn launcher_number() -> Option<ProcessId> {
    RANK_VARIABLES.into_iter().find_map(number_in)
}

/// This process's number in its launch.
pub fn process_number() -> Option<ProcessId> {
    number_in(PROCESS_VARIABLE).or_else(launcher_number)
}

/// What the supervisor says to every caller: the job's name, which is the token's first part.
pub fn banner(token: &str) -> String {
    format!("ftcore {}\n", token.split('-').next().unwrap_or_default())
}

/// A process's first line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hello {
    /// New for each launch, so that a straggler from an old one is a stranger.
    pub token: String,
    pub version: String,
    /// What `MPI_Get_library_version` begins with.
    #[serde(default)]
    pub library: String,
    pub process: ProcessId,
    pub pid: u32,
    /// When it started, which tells it from a later process with that id.
    #[serde(default)]
    pub start_time: u64,
    pub host: String,
    /// Whether the program makes MPI calls of its own.
    #[serde(default)]
    pub own_mpi: bool,
    #[serde(default)]
    pub program: ProgramKind,
    #[serde(default)]
    pub is_openshmem: bool,
    /// Whether a script stands between it and the launcher, whose exit status is then the script's.
    #[serde(default)]
    pub is_wrapped: bool,
    /// Whether it tells its agent of its steps, so that its files can be put back.
    #[serde(default)]
    pub is_followed: bool,
    #[serde(default)]
    pub purpose: Purpose,
}

/// What a connection is for. All but the first two kinds carry one transfer, in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    #[default]
    Control,
    /// An agent takes its orders.
    Agent,
    /// A replacement of rank 0 gets standard input.
    Stdin,
    /// The process gets one line, which says where this old rank's image is.
    LocateImage(Rank),
    /// The process gets a store from another host.
    FetchStore(StoreId),
    /// The process answers the `SendStore` with this number.
    SendStore(u64),
}

/// The supervisor's answer. Messages to the rank follow.
#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub plan: Plan,
    pub launch: u32,
    /// The job's node-local directory.
    pub directory: PathBuf,
    /// What is to be done on this host before MPI starts.
    pub host_commands: Vec<HostCommand>,
    /// In a job with couriers, the agents whose processes are reached through shared memory.
    pub neighbours: Vec<usize>,
}

/// A process's other lines.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromProcess {
    ToSupervisor(Generation, ToSupervisor),
    Heartbeat(Heartbeat),
    /// The host's links that are up, whenever they change.
    Links(Vec<String>),
    /// The process has been sent this signal, and has put off its end.
    Signalled(i32),
    /// The process is about to end by itself.
    Exiting(Termination),
    /// Nothing more passes between the process and this peer.
    BrokenLink(ProcessId, LinkFault),
}

/// What has gone wrong between two processes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LinkFault {
    /// MPI has returned an error.
    Failed,
    Damaged,
    Misordered,
}

impl LinkFault {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Failed => "MPI could not deliver a packet",
            Self::Damaged => "MPI delivered a damaged packet",
            Self::Misordered => "MPI delivered a packet out of order",
        }
    }
}

/// A sign of life, from a thread that never touches MPI.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Since the last heartbeat the program has only waited, and nothing has happened.
    pub idle: bool,
    /// The call that it last waited in, if that was for peers.
    pub call: Option<String>,
    /// Packets to and from dead peers are left out.
    pub sent: u64,
    pub received: u64,
    /// Whether a thread of the program's that does not wait may yet make a call.
    pub has_free_threads: bool,
    /// One MPI call, none of which should block, has lasted for seconds.
    pub stuck: bool,
}

pub fn write_line(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

/// Fails at the end of the stream too, and on a line longer than `limit`.
pub fn read_line<T: DeserializeOwned>(stream: &mut impl BufRead, limit: u64) -> io::Result<T> {
    let mut line = Vec::new();
    stream.take(limit).read_until(b'\n', &mut line)?;
    if line.last() != Some(&b'\n') {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(serde_json::from_slice(&line)?)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
