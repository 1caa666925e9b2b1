//! What an agent and the supervisor tell each other, over a connection of their own.
//!
//! Each message goes with the process that it is about: the agent's last, or its next.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::time::Duration;

use ftcore_files::places::Places;
use ftcore_files::record::SetAside;
use ftcore_files::status::Volume;
use ftcore_files::task::Task;
use ftcore_files::view::PastView;
use ftcore_proto::ids::{ProcessId, Rank, StepId};
use ftcore_proto::plan::Joining;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::invocation::RankPlacement;

/// An agent on another host lets a change go on for this long after it sent what was last answered.
pub const LEASE: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub enum AgentReport {
    /// The answer to [`Order::Introduce`], once the agent is ready for a command.
    Hello { volumes: Vec<Volume>, unwatched: Option<String> },
    /// A sign of life, also of its courier's.
    Beat,
    /// The command has been started, with this id.
    Started(u32),
    /// The command is starting the launcher's MPI, and gets no answer.
    Bypassed,
    /// Frames for the log. The supervisor answers with [`Order::Appended`] if `awaits_answer`.
    Frames { bytes: Vec<u8>, awaits_answer: bool, is_synced: bool },
    /// The rehearsing program has joined the job with this rank.
    WantsViews(Rank),
    /// The rehearsal cannot take the first run's course, for this reason.
    Departed(String),
    /// The journal cannot be written, for this reason.
    Failed(String),
    /// The command has ended or been stopped, and the log has all that it did.
    Stopped,
    /// The answer to a [`Task`].
    Done(Result<SetAside, String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// The first.
    Introduce(Introduction),
    /// Run the command.
    Start(Box<CommandStart>),
    /// For the rank's set-up, and for what came before it.
    Views(Box<[PastView; 2]>),
    /// The files are as the rank had them at this boundary.
    Role {
        from: StepId,
        streams: Option<Vec<u8>>,
    },
    Appended,
    /// The program looks after its own files, so let every call go on.
    Leave,
    /// Send this signal to the command's process group.
    Signal(i32),
    /// End the command and all its children.
    Stop,
    /// The same, and then die by `SIGKILL`.
    Die,
    /// The agent with this number is no more.
    Forget(ProcessId),
    /// It may precede the start.
    Task(Box<Places>, Task),
}

/// What holds for the whole launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Introduction {
    /// The job's directory in memory.
    pub workspace: OsString,
    pub launch: u32,
    pub agents: usize,
    pub joining: Joining,
    pub has_couriers: bool,
    pub spans_hosts: bool,
    pub is_crowded: bool,
    pub patience: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CommandStart {
    /// `None` for a parity holder or a logger, which runs nothing of the user's.
    pub place: Option<RankPlacement>,
    pub watch: Option<Watching>,
    pub images: ImageUse,
}

/// What a command does with images of its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageUse {
    None,
    Takes,
    /// It turns into one as it joins, and then takes others.
    Restores,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Watching {
    pub places: Places,
    /// The log, for an agent on the supervisor's host.
    pub log: Option<OsString>,
    /// Tells this process from all others that the job has had.
    pub label: String,
    pub rank: Rank,
    /// What a command that runs again finds, until it has joined. It rehearses.
    pub view: Option<PastView>,
}

pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
    let len = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&len.to_le_bytes());
    stream.write_all(&bytes)
}

pub fn receive<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let (mut len, mut bytes) = ([0; 8], Vec::new());
    stream.read_exact(&mut len)?;
    stream.take(u64::from_le_bytes(len)).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
