//! The program's place in each file that it has open.
//!
//! The agent and the supervisor put the files themselves back. What only this process can do is to
//! flush its buffers, find each place behind them, and go there again when a checkpoint takes over.

pub mod mpi_files;
mod stdin;
mod streams;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString, c_int};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ftcore::Rank;
use ftcore::messaging::{OwnFiles, Plan, StepId, inside_flag, outside};
use ftcore_os::agent::{self, AgentReply, AgentRequest, FileMapping};
use ftcore_os::apart::Inode;
use ftcore_os::connection::RUN_VARIABLE;
use serde::{Deserialize, Serialize};

pub(crate) use self::stdin::settle as settle_stdin;
use self::streams::{LengthAndDate, OpenFile, OpenFileKey, OpenFileTable, TEMPORARY};
use crate::buffers::{self, StreamBuffers};

#[derive(Clone, Serialize, Deserialize)]
struct SavedStream {
    key: OpenFileKey,
    /// `None` if it is no longer to be found by a name.
    path: Option<Vec<u8>>,
    position: u64,
}

/// What a checkpoint has of the program's files. Its layout is part of the checkpoint's format.
///
/// A name that begins with `./` is under the run's directory.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedFiles {
    streams: Vec<SavedStream>,
    /// Those that were open at the first mark, and have been written since.
    written: BTreeSet<Vec<u8>>,
    /// Empty.
    reserved: Vec<(Vec<u8>, Vec<u8>)>,
    /// Why the checkpoint is of no use, if it is not.
    pub obstacle: Option<String>,
}

/// The streams as they were at the first mark.
struct First {
    stamps: BTreeMap<OpenFileKey, LengthAndDate>,
    writers: Vec<OpenFileKey>,
    stdin: Option<[u64; 3]>,
}

#[derive(Default)]
pub struct ProgramFiles {
    survey: OpenFileTable,
    /// Those that were open before the process joined.
    earlier: BTreeSet<Inode>,
    /// Under `--files leave`.
    are_left: bool,
    follows_stdin: bool,
    first: Option<First>,
    /// For the supervisor.
    warn: Option<Box<dyn Fn(String)>>,
}

pub(crate) fn ask(request: &AgentRequest) -> Result<AgentReply, String> {
    agent::ask(request).map_err(|error| format!("the agent does not answer: {error}"))
}

/// A restored process has the image's directory, and a run may have been moved.
pub(crate) fn run_directory() -> Result<&'static Path, String> {
    #[unsafe(link_section = "ftcore_apart")]
    static RUN: OnceLock<io::Result<PathBuf>> = OnceLock::new();
    let find =
        || std::env::var_os(RUN_VARIABLE).map_or_else(std::env::current_dir, |run| Ok(run.into()));
    RUN.get_or_init(find)
        .as_deref()
        .map_err(|error| format!("the working directory cannot be found: {error}"))
}

fn note_joined(rank: Rank, plan: &Plan) -> Result<(), String> {
    let is_marked = plan.program != ftcore::messaging::ProgramKind::Unmarked;
    ask(&AgentRequest::Joined { rank, is_marked }).map(drop)
}

/// For a process that is about to turn into an image. Returns once the files are as that has them.
pub(crate) fn end_rehearsal(rank: Rank, plan: &Plan) -> Result<(), String> {
    note_joined(rank, plan)?;
    ask(&AgentRequest::TakeOver { renamed: Vec::new() }).map(drop)
}

fn shown(name: &[u8]) -> impl std::fmt::Display {
    OsStr::from_bytes(name).display()
}

/// Puts the real file behind a mapping of its placeholder.
fn remap(FileMapping { start, len, offset, is_writable, path }: FileMapping) -> io::Result<()> {
    // The agent must take it for a file of the program's.
    let file = outside(|| File::options().read(true).write(is_writable).open(path))?;
    let rights = libc::PROT_READ | if is_writable { libc::PROT_WRITE } else { 0 };
    let flags = libc::MAP_SHARED | libc::MAP_FIXED;
    // SAFETY: it takes the place of a mapping of the same size and rights, inside a call of the program's.
    let start = unsafe {
        libc::mmap(start as _, len as usize, rights, flags, file.as_raw_fd(), offset as _)
    };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn run() -> &'static Path {
    run_directory().expect("it was found as the process joined")
}

impl ProgramFiles {
    fn stored(name: &[u8]) -> Vec<u8> {
        let within = Path::new(OsStr::from_bytes(name)).strip_prefix(run());
        within.map_or(name.into(), |within| [b"./", within.as_os_str().as_bytes()].concat())
    }

    fn loaded(name: &[u8]) -> Vec<u8> {
        let within = name.strip_prefix(b"./").map(|within| run().join(OsStr::from_bytes(within)));
        within.map_or(name.into(), |path| path.into_os_string().into_vec())
    }

    /// Lets a marked program's place in standard input be saved, if it can be.
    pub(crate) fn adopt_stdin(&mut self, rank: Rank, plan: &Plan) -> io::Result<()> {
        if rank.index() == 0 && !streams::is_file(0) {
            self.follows_stdin = !stdin::is_from_file() || stdin::has_been_read();
            (!self.follows_stdin).then(|| stdin::spool(plan)).transpose()?;
            self.follows_stdin.then(stdin::follow);
        }
        Ok(())
    }

    /// The program's buffers have been flushed. With `is_in_journal`, the agent records the result. An
    /// obstacle matters little to a checkpoint that `has_image`.
    pub(crate) fn mark(&mut self, is_in_journal: bool, has_image: bool) -> SavedFiles {
        let (mut saved, mut buffers) = (SavedFiles::default(), StreamBuffers::default());
        if self
            .first
            .as_ref()
            .and_then(|first| first.stdin)
            .is_some_and(|first| first != stdin::progress())
        {
            saved.obstacle = Some("the loop reads standard input, which is no file".to_owned());
        }
        saved.obstacle = saved.obstacle.or(self.first.as_ref().and(mpi_files::obstacle()));
        let streams = self.survey.streams();
        let is_open = |key: &OpenFileKey| streams.iter().any(|stream| stream.key == *key);
        let has_closed_one =
            self.first.as_ref().is_some_and(|first| !first.writers.iter().all(is_open));
        for stream in &streams {
            let (holders, name) = (buffers.of(stream.descriptor()), shown(&stream.key.0));
            let position = holders.tell().unwrap_or(stream.offset);
            let first = self.first.as_ref().map(|first| first.stamps.get(&stream.key));
            let has_changed =
                stream.is_writable() && first.flatten().is_some_and(|&first| first != stream.stamp);
            // A log that is opened on first use comes back, unless it has replaced another file.
            let comes_back = stream.appends() && !has_closed_one;
            if holders.are_hidden && (stream.is_writable() || stream.offset > 0) {
                saved.obstacle = Some(format!(
                    "the program has {name} open, with a buffer that ftrma cannot flush"
                ));
            } else if has_changed && (stream.path.is_none() || stream.key.0 == TEMPORARY) {
                saved.obstacle =
                    Some(format!("the loop writes to {name}, which a restore would not find"));
            } else if first == Some(None) && !comes_back && (stream.is_writable() || position > 0) {
                saved.obstacle = Some(format!("the loop has opened {name}, and keeps it open"));
            }
            let (key, path) = ((Self::stored(&stream.key.0), stream.key.1), stream.path.as_ref());
            saved.written.extend(has_changed.then(|| key.0.clone()));
            saved.streams.push(SavedStream {
                key,
                path: path.map(|path| Self::stored(path)),
                position,
            });
        }
        let problem =
            |streams| ask(&AgentRequest::Mark { streams }).map_or_else(Some, |reply| reply.problem);
        saved.obstacle = saved.obstacle.or(problem(None));
        if is_in_journal {
            let bytes = postcard::to_allocvec(&saved).map_err(|error| error.to_string());
            saved.obstacle =
                saved.obstacle.or(bytes.map_or_else(Some, |bytes| problem(Some(bytes))));
        }
        if let Some((why, warn)) =
            saved.obstacle.as_ref().zip(self.warn.as_ref()).filter(|_| !has_image)
        {
            warn(format!("{why}, so a loss or a resume starts the job again"));
        }
        saved
    }

    /// Ends a rehearsal, and goes to the checkpoint's place in each file. The error is why the
    /// checkpoint cannot serve.
    pub(crate) fn take_over(&mut self, saved: &SavedFiles) -> Result<(), String> {
        let os_string = |name: &[u8]| OsString::from_vec(Self::loaded(name));
        let renamed = saved
            .streams
            .iter()
            .filter_map(|it| Some((os_string(&it.key.0), os_string(it.path.as_ref()?))));
        let AgentReply { reopened, mappings, .. } =
            ask(&AgentRequest::TakeOver { renamed: renamed.collect() })?;
        mappings
            .into_iter()
            .try_for_each(remap)
            .map_err(|error| format!("a file cannot be mapped again: {error}"))?;
        self.survey.forget_names();
        for (descriptor, name) in reopened {
            self.survey.name(descriptor as c_int, name.into_vec());
        }
        let (streams, mut buffers) = (self.survey.streams(), StreamBuffers::default());
        let is_pair = |saved: &SavedStream, stream: &OpenFile| {
            (Self::loaded(&saved.key.0), saved.key.1) == stream.key
        };
        for stream in &streams {
            let name = shown(&stream.key.0);
            if let Some(saved) = saved.streams.iter().find(|saved| is_pair(saved, stream)) {
                // Under `--files leave` the set-up may have emptied it.
                let position = if self.are_left && stream.is_writable() {
                    saved.position.min(stream.stamp.0)
                } else {
                    saved.position
                };
                let holders = buffers.of(stream.descriptor());
                holders
                    .seek(&stream.file, position)
                    .map_err(|error| format!("cannot seek in {name}: {error}"))?;
                continue;
            }
            let is_lost = |it: &&SavedStream| {
                saved.written.contains(&it.key.0)
                    && !streams.iter().any(|stream| is_pair(it, stream))
            };
            if let Some(lost) = saved.streams.iter().find(is_lost).filter(|_| stream.is_writable())
            {
                return Err(format!(
                    "the set-up opens {name} in the place of {}",
                    shown(&lost.key.0)
                ));
            }
        }
        Ok(())
    }
}

impl OwnFiles for ProgramFiles {
    fn begin_joining(&mut self) -> Result<(), String> {
        buffers::flush();
        self.earlier = streams::open_inodes();
        ask(&AgentRequest::Joining { inside_flag: inside_flag().addr() as u64 }).map(drop)
    }

    fn finish_joining(
        &mut self,
        rank: Rank,
        plan: &Plan,
        warn: Box<dyn Fn(String)>,
    ) -> Result<(), String> {
        let own = &streams::open_inodes() - &self.earlier;
        run_directory()?;
        (self.survey, self.warn) = (OpenFileTable::new(own, plan), Some(warn));
        self.are_left = plan.settings.files == ftcore::Files::Leave;
        note_joined(rank, plan)
    }

    fn save(&mut self) {
        buffers::flush();
        self.mark(true, false);
    }

    fn restore(&mut self) -> Result<(), String> {
        buffers::flush();
        let bytes = ask(&AgentRequest::Streams)?.streams;
        let saved = bytes.map(|bytes| postcard::from_bytes::<SavedFiles>(&bytes)).transpose();
        let saved = saved.map_err(|error| error.to_string())?.unwrap_or_default();
        saved.obstacle.clone().map_or_else(|| self.take_over(&saved), Err)
    }

    fn enter(&mut self, step: StepId) -> Result<(), String> {
        if self.first.is_none() {
            mpi_files::note_first_mark();
            let streams = self.survey.streams();
            self.first = Some(First {
                stamps: streams.iter().map(|stream| (stream.key.clone(), stream.stamp)).collect(),
                writers: streams
                    .iter()
                    .filter(|it| it.is_writable())
                    .map(|it| it.key.clone())
                    .collect(),
                stdin: self.follows_stdin.then(stdin::progress),
            });
        }
        ask(&AgentRequest::Enter(step)).map(drop)
    }
}
