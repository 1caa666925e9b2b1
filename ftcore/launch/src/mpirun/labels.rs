//! Output by rank: `--tag-output`, `-prepend-rank` and `--output-filename`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use ftcore_proto::error::{Error, Result};
use ftcore_proto::event::Event;
use ftcore_proto::ids::{ProcessId, Rank};

use super::implementation::{Installed, MpiImplementation};
use crate::options::Options;
use crate::options::mpirun::OutputLabel;

/// The most files that are kept open.
const OPEN_FILES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StandardStream {
    Out,
    Err,
}

impl StandardStream {
    fn name(self) -> &'static str {
        if self == Self::Out { "stdout" } else { "stderr" }
    }
}

/// How a launcher is made to say which process has printed something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tags {
    /// Open MPI's `[1,7]<stdout>:`, which may also follow part of another's line.
    Brackets { has_space: bool },
    /// The same from Hydra.
    Pattern,
    /// `srun`'s ` 7: `.
    Numbers,
}

impl Tags {
    pub fn of(mpirun: &Installed) -> Self {
        match mpirun.implementation {
            _ if mpirun.is_srun => Self::Numbers,
            MpiImplementation::Mpich => Self::Pattern,
            other => Self::Brackets { has_space: other == MpiImplementation::OpenMpi5 },
        }
    }

    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Brackets { .. } => &["--tag-output"],
            Self::Pattern => &["-prepend-pattern", "[1,%r]<stdout>:"],
            Self::Numbers => &["--label"],
        }
    }

    /// The pieces of a line, each with its process, or none for the launcher's own.
    pub fn split(self, mut line: &[u8]) -> Vec<(Option<ProcessId>, &[u8])> {
        let (mut pieces, mut process) = (Vec::new(), None);
        while let Some((before, next, rest)) = self.find(line) {
            pieces.push((process, before));
            (process, line) = (Some(next), rest);
            if self == Self::Numbers {
                break;
            }
        }
        pieces.push((process, line));
        pieces
    }

    /// What precedes the first tag, its process, and what follows it.
    fn find(self, line: &[u8]) -> Option<(&[u8], ProcessId, &[u8])> {
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse().ok().map(ProcessId);
        if self == Self::Numbers {
            let end = memchr::memmem::find(line, b": ")?;
            return Some((&[], number(line[..end].trim_ascii_start())?, &line[end + 2..]));
        }
        memchr::memmem::find_iter(line, b"]<std").find_map(|end| {
            let rest = &line[end..];
            let rest = rest.strip_prefix(b"]<stdout>:").or(rest.strip_prefix(b"]<stderr>:"))?;
            let start = memchr::memrchr(b'[', &line[..end])?;
            let process = number(line[start..end].rsplit(|&byte| byte == b',').next()?)?;
            let spaced =
                rest.strip_prefix(b" ").filter(|_| self == Self::Brackets { has_space: true });
            Some((&line[..start], process, spaced.unwrap_or(rest)))
        })
    }
}

/// The rank that a process of a launch has now.
pub(crate) type RankOf = Arc<dyn Fn(ProcessId) -> Rank + Send + Sync>;

/// Turns a launcher's tags on one of its streams into the user's labels.
pub(crate) struct Relabel {
    pub tags: Tags,
    pub rank_of: RankOf,
    pub labels: Arc<Labels>,
    pub stream: StandardStream,
}

impl Relabel {
    pub fn apply(&self, process: ProcessId, bytes: &[u8]) -> Vec<u8> {
        self.labels.apply((self.rank_of)(process), self.stream, bytes)
    }
}

/// All of a job's output goes through this, in every launch.
pub(crate) struct Labels {
    /// For each stream, with `%r` for the rank.
    patterns: [String; 2],
    directory: Option<PathBuf>,
    /// The digits of a rank in its directory's name.
    digits: usize,
    is_hidden: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The streams that are in the middle of a line.
    begun: BTreeSet<(Rank, StandardStream)>,
    files: BTreeMap<(Rank, StandardStream), File>,
    failed: BTreeSet<(Rank, StandardStream)>,
}

impl Labels {
    /// `None` if output is to be passed on as it is. A job that resumes adds to its files.
    pub fn open(options: &Options, mpi: MpiImplementation) -> Result<Option<Self>> {
        let asked = &options.mpirun;
        let space = if mpi == MpiImplementation::OpenMpi5 { " " } else { "" };
        let streams = [StandardStream::Out, StandardStream::Err];
        let labels = Self {
            patterns: streams.map(|stream| match &asked.label {
                Some(OutputLabel::Tag) => format!("[1,%r]<{}>:{space}", stream.name()),
                Some(OutputLabel::Pattern(pattern)) => pattern.clone(),
                None => String::new(),
            }),
            directory: asked.output_directory.clone(),
            digits: options.ranks.to_string().len(),
            is_hidden: asked.hides_output,
            state: Mutex::default(),
        };
        if let Some(directory) = &labels.directory {
            let create = |(rank, stream)| {
                let file = labels.file(rank, stream)?;
                file.filter(|_| !options.resume).map_or(Ok(()), |file| file.set_len(0))
            };
            let mut all = (0..options.ranks).flat_map(|r| streams.map(|it| (Rank::new(r), it)));
            all.try_for_each(create).map_err(|why: io::Error| {
                Error::input(format!("--output-filename {}: {why}", directory.display()))
            })?;
        }
        Ok((asked.label.is_some() || labels.directory.is_some()).then_some(labels))
    }

    fn file(&self, rank: Rank, stream: StandardStream) -> io::Result<Option<File>> {
        let Some(directory) = &self.directory else { return Ok(None) };
        let directory = directory.join(format!("1/rank.{:01$}", rank.index(), self.digits));
        fs::create_dir_all(&directory)?;
        File::options().create(true).append(true).open(directory.join(stream.name())).map(Some)
    }

    fn write(
        &self,
        state: &mut State,
        key: (Rank, StandardStream),
        bytes: &[u8],
    ) -> io::Result<()> {
        let open =
            state.files.remove(&key).map_or_else(|| self.file(key.0, key.1), |it| Ok(Some(it)));
        let Some(mut file) = open? else { return Ok(()) };
        file.write_all(bytes)?;
        if state.files.len() >= OPEN_FILES {
            state.files.pop_last();
        }
        state.files.insert(key, file);
        Ok(())
    }

    /// Writes to the rank's file, and returns what to print. That has all which the file could not take.
    fn apply(&self, rank: Rank, stream: StandardStream, bytes: &[u8]) -> Vec<u8> {
        if bytes.is_empty() {
            return Vec::new();
        }
        let (key, mut labelled) = ((rank, stream), Vec::new());
        let label = self.patterns[stream as usize].replace("%r", &rank.index().to_string());
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if state.begun.insert(key) {
                labelled.extend(label.bytes());
            }
            labelled.extend(line);
            if line.ends_with(b"\n") {
                state.begun.remove(&key);
            }
        }
        match self.write(&mut state, key, &labelled) {
            Ok(()) if self.is_hidden => labelled.clear(),
            Err(why) if state.failed.insert(key) => {
                let (rank, stream) = (rank.index(), stream.name());
                // If that is closed too, nobody can be told.
                let _ = writeln!(
                    io::stderr(),
                    "ftcore: warning: --output-filename: the {stream} of rank {rank} is incomplete: {why}"
                );
            }
            _ => {}
        }
        labelled
    }

    /// What to show in the place of an event, if that is a rank's output.
    pub fn of_event(&self, event: &Event) -> Option<Event> {
        let (rank, bytes) = match event {
            Event::Output { text, rank, .. } => (*rank, format!("{text}\n").into_bytes()),
            Event::Bytes { bytes, rank, .. } => (*rank, bytes.clone()),
            _ => return None,
        };
        Some(Event::bytes(self.apply(rank, StandardStream::Out, &bytes), rank))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_launchers_tags_are_taken_off() {
        for (tags, line, process, text) in [
            (Tags::Brackets { has_space: false }, "[1,12]<stdout>: a\n", Some(12), " a\n"),
            (Tags::Brackets { has_space: true }, "[1,12]<stderr>:  a\n", Some(12), " a\n"),
            (Tags::Pattern, "[x]<stdout>:\n", None, "[x]<stdout>:\n"),
            (Tags::Numbers, " 3: 4: a\n", Some(3), "4: a\n"),
            (Tags::Numbers, "srun: error\n", None, "srun: error\n"),
        ] {
            let right = (process.map(ProcessId), text.as_bytes());
            assert_eq!(tags.split(line.as_bytes()).last(), Some(&right), "{line}");
        }
    }
}
