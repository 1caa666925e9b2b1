//! What an agent and the supervisor tell each other, over a connection of their own.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use ftcore_proto::ids::{Rank, StepId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::history::Garbage;
use crate::places::{Name, Places};
use crate::record::{SetAside, SystemV};
use crate::status::Volume;
use crate::undo::Plan;
use crate::view::View;

/// An agent on another host lets a change go on for this long after it sent what was last answered.
pub const LEASE: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The answer to [`Order::Introduce`].
    Hello { volumes: Vec<Volume>, unwatched: Option<String> },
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
    Introduce,
    /// Run the command.
    Start(Box<Start>),
    /// For the rank's set-up, and for what came before it.
    Views(Box<[View; 2]>),
    /// The files are as the rank had them at this boundary.
    Role {
        from: StepId,
        streams: Option<Vec<u8>>,
    },
    Appended,
    /// The program looks after its own files, so let every call go on.
    Leave,
    /// End the command and all its children.
    Stop,
    /// It may precede the start.
    Task(Box<Places>, Task),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub places: Places,
    /// The job's directory in memory.
    pub workspace: OsString,
    /// The log, for an agent on the supervisor's host.
    pub log: Option<OsString>,
    /// Tells this agent from all others that the job has had.
    pub label: String,
    /// The rank that the process is going to have, if it runs the program from its start. Any other
    /// process rehearses.
    pub rank: Option<Rank>,
    /// Whether it may never run the program.
    pub is_spare: bool,
    pub view: View,
}

/// What only a host that sees certain files can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Check(Arc<Plan>),
    Apply(Arc<Plan>, String),
    Discard(Vec<Garbage>),
    /// Remove these directories of the job's own, with all that is in them.
    Clear(Vec<Name>),
    RemoveSystemV(Vec<(SystemV, i32)>),
}

impl Task {
    pub fn run(&self, places: &Places) -> Result<SetAside, String> {
        let outcome = match self {
            Self::Check(plan) => plan.check(places),
            Self::Apply(plan, label) => return plan.apply(places, label),
            Self::Discard(garbage) => garbage
                .iter()
                .try_for_each(|it| discard(it, places))
                .map_err(|error| error.to_string()),
            Self::Clear(directories) => directories.iter().try_for_each(|name| {
                let path = places.path(name);
                crate::contents::unless_gone(std::fs::remove_dir_all(&path))
                    .map_err(|error| format!("cannot remove {}: {error}", path.display()))
            }),
            Self::RemoveSystemV(objects) => {
                objects.iter().try_for_each(|&(object, key)| object.remove(key)).map_err(|error| {
                    format!("cannot remove a System V object that the program has made: {error}")
                })
            }
        };
        outcome.map(|()| SetAside::default())
    }
}

fn discard(garbage: &Garbage, places: &Places) -> io::Result<()> {
    use rustix::fs::FallocateFlags;
    crate::contents::unless_gone(match garbage {
        Garbage::File(name) => std::fs::remove_file(places.path(name)),
        Garbage::Bytes(name, range) => {
            std::fs::File::options().write(true).open(places.path(name)).and_then(|file| {
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                match rustix::fs::fallocate(file, flags, range.start, range.end - range.start) {
                    // The room then comes back with the whole file.
                    Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
                    outcome => Ok(outcome?),
                }
            })
        }
    })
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
