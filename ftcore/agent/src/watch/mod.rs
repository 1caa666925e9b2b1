//! Takes each stopped call to the recorder, or to the rehearsal.

mod descriptors;
mod names;
mod questions;
mod resolution;
mod steps;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use ftcore_files::record::{FileEvent, SystemV};
use ftcore_files::status::Volume;
use rustix::io::Errno;

use crate::calls::Syscall;
use crate::family;
use crate::link::SupervisorLink;
use crate::recorder::{CallingThread, Recorder};
use crate::rehearsal::{Placeholders, Rehearsal};
use crate::scope::WatchScope;
use crate::seccomp::{SeccompListener, Stopped, SyscallAnswer};
use crate::thread::{Thread, Threads};
use crate::wire::AgentReport;

/// The process that has joined the job.
struct JoinedProcess {
    process: u32,
    /// The id that the program knows it by, which is another once it has been restored.
    known_as: u32,
    thread: u32,
    inside_flag: u64,
    /// While it is joining, the threads that it had before. Afterwards, those that joining has started.
    threads: HashSet<u32>,
    is_joining: bool,
    /// The command's processes at the first mark.
    first_members: Option<Vec<u32>>,
}

/// A stopped call, and its thread.
pub struct StoppedCall<'c> {
    pub stopped: &'c Stopped,
    pub thread: &'c mut Thread,
}

impl StoppedCall<'_> {
    fn caller(&self) -> CallingThread {
        CallingThread { thread: self.stopped.thread, number: self.stopped.number }
    }
}

/// What is left of a rehearsal once the checkpoint has taken over.
struct Leftovers {
    placeholders: Placeholders,
    /// The names that files have been given since the set-up opened them.
    renamed: HashMap<PathBuf, PathBuf>,
}

pub struct Watch {
    listener: Arc<SeccompListener>,
    link: SupervisorLink,
    scope: WatchScope,
    pub recorder: Recorder,
    rehearsal: Option<Rehearsal>,
    leftovers: Option<Leftovers>,
    threads: Threads,
    /// The open files that earlier steps have written.
    written: HashSet<PathBuf>,
    program: Option<JoinedProcess>,
    /// Where a name was last found free, and the volume there.
    last_directory: Option<(OsString, Volume)>,
    /// Whether the program looks after its own files.
    pub is_left: bool,
    /// Whether a process may have other mounts than the agent.
    has_namespaces: bool,
    /// Whether the processes are being ended, so that no call may go on.
    pub is_stopped: bool,
    has_failed: bool,
}

impl Watch {
    pub fn new(
        listener: Arc<SeccompListener>,
        link: SupervisorLink,
        scope: WatchScope,
        recorder: Recorder,
        rehearsal: Option<Rehearsal>,
    ) -> Self {
        let (leftovers, threads, written, program, last_directory) = Default::default();
        let [is_left, has_namespaces, is_stopped, has_failed] = [false; 4];
        Self {
            listener,
            link,
            scope,
            recorder,
            rehearsal,
            leftovers,
            threads,
            written,
            program,
            last_directory,
            is_left,
            has_namespaces,
            is_stopped,
            has_failed,
        }
    }

    pub fn is_rehearsing(&self) -> bool {
        self.rehearsal.is_some()
    }

    /// Whether the call is ftcore's own, or the host MPI's.
    fn is_library(&self, thread: &Thread) -> bool {
        let Some(program) = &self.program else { return false };
        if thread.id == program.thread {
            // After an `exec` the address means nothing, and the program is forgotten.
            thread.read_value::<u8>(program.inside_flag).is_ok_and(|flag| flag == 1)
        } else if program.is_joining {
            !program.threads.contains(&thread.id)
                && family::process_of(thread.id).is_ok_and(|it| it == program.process)
        } else {
            program.threads.contains(&thread.id)
        }
    }

    pub fn handle(&mut self, stopped: &Stopped) -> SyscallAnswer {
        if self.is_stopped {
            return SyscallAnswer::Later;
        }
        self.recorder.note_return(stopped.thread);
        let outcome = self.threads.take(stopped.thread).and_then(|mut thread| {
            let outcome = self.dispatch(&mut StoppedCall { stopped, thread: &mut thread });
            self.threads.put(thread);
            outcome
        });
        self.recorder.seal_finished();
        let answer = outcome.unwrap_or_else(|error| self.handle_error(stopped, &error));
        if self.flush() { answer } else { SyscallAnswer::Later }
    }

    /// The agent cannot tell what a call does.
    fn handle_error(&mut self, stopped: &Stopped, error: &io::Error) -> SyscallAnswer {
        let errno = Errno::from_io_error(error);
        if !self.listener.is_waiting(stopped) {
            return SyscallAnswer::Later;
        } else if matches!(errno, Some(Errno::FAULT | Errno::NAMETOOLONG)) {
            // The kernel refuses it too.
            return SyscallAnswer::Continue;
        }
        let name = family::name_if_alive(stopped.thread).unwrap_or_default();
        let why = match errno {
            Some(_) => {
                format!("file tracking cannot follow what `{name}` does to its files: {error}")
            }
            None => error.to_string(),
        };
        if self.rehearsal.is_none() {
            self.recorder.give_up(why);
            SyscallAnswer::Continue
        } else {
            self.depart(why)
        }
    }

    /// The supervisor answers by ending the process.
    pub fn depart(&mut self, why: String) -> SyscallAnswer {
        // If it has gone, so will the process.
        let _ = self.link.send(&AgentReport::Departed(why));
        SyscallAnswer::Later
    }

    /// False if no call may go on any more.
    pub fn flush(&mut self) -> bool {
        if let Some(rehearsal) = &mut self.rehearsal {
            self.recorder.keeper.events.append(&mut rehearsal.placeholders.keeper.events);
        }
        let outcome = self.recorder.flush();
        self.survives(outcome)
    }

    /// A program does not stop for want of a journal. Its job can no longer go back, and says so.
    pub fn survives(&mut self, outcome: io::Result<()>) -> bool {
        match outcome {
            Ok(()) => true,
            Err(error) if error.kind() == io::ErrorKind::NotConnected => false,
            Err(_) if std::mem::replace(&mut self.has_failed, true) => true,
            Err(error) => self.link.send(&AgentReport::Failed(error.to_string())).is_ok(),
        }
    }

    fn dispatch(&mut self, context: &mut StoppedCall) -> io::Result<SyscallAnswer> {
        match context.stopped.call {
            Syscall::Write(descriptor, len, offset) => self.write(context, descriptor, len, offset),
            Syscall::Allocate { descriptor, mode, offset, len } => {
                self.allocate(context, descriptor, mode, offset..offset.saturating_add(len))
            }
            Syscall::Replace(descriptor) => self.replace(context, descriptor),
            Syscall::Map { descriptor, offset, len } => {
                self.map(context, descriptor, offset..offset.saturating_add(len))
            }
            Syscall::Truncate(path, len) if path.address == 0 => {
                self.truncate_open(context, path.directory, len)
            }
            Syscall::Request(_) => Ok(SyscallAnswer::Continue),
            _ if self.is_left => Ok(SyscallAnswer::Continue),
            call if self.is_library(context.thread) => self.note_library_call(context, call),
            Syscall::Open { path, flags, mode } => self.open(context, path, flags, mode),
            Syscall::OpenHow(path, how) => {
                let [flags, mode, resolve] = context.thread.read_value::<[u64; 3]>(how)?;
                if resolve & libc::RESOLVE_IN_ROOT != 0 {
                    return Err(io::Error::other(
                        "the program uses openat2 with RESOLVE_IN_ROOT, which file tracking cannot follow",
                    ));
                }
                self.open(context, path, flags as i32, mode as u32)
            }
            Syscall::Ask(path, question) => self.ask(context, path, question),
            Syscall::List { descriptor, buffer } => self.list(context, descriptor, buffer),
            Syscall::Make(path, mode) => self.make(context, path, mode),
            Syscall::Bind(address, len) => self.bind(context, address, len),
            Syscall::Symlink(path, target) => self.symlink(context, path, target),
            Syscall::Link(from, to) => self.link(context, from, to),
            Syscall::Rename(from, to, flags) => self.rename(context, from, to, flags),
            Syscall::Remove { path, is_directory } => self.remove(context, path, is_directory),
            Syscall::Truncate(path, len) => self.truncate(context, path, len),
            Syscall::SetMode(path, mode) => self.set_attributes(context, path, Some(mode & 0o7777)),
            Syscall::SetDate(path) => self.set_attributes(context, path, None),
            Syscall::Annotate(path) => self.annotate(context, path),
            // A segment with no key is memory like any other, until another process attaches it.
            Syscall::SystemV { object: SystemV::Memory, key: libc::IPC_PRIVATE, .. } => {
                Ok(SyscallAnswer::Continue)
            }
            Syscall::Attach(id)
                if SystemV::maker_of_segment(id)
                    == Some(family::process_of(context.thread.id)?) =>
            {
                Ok(SyscallAnswer::Continue)
            }
            Syscall::Attach(_) => self.share(SystemV::Memory, libc::IPC_PRIVATE, 0),
            Syscall::SystemV { object, key, flags } => self.share(object, key, flags),
            Syscall::ChangeNamespace => {
                self.has_namespaces = true;
                Ok(SyscallAnswer::Continue)
            }
            Syscall::Opaque(what) => {
                let why = format!("the program uses {what}, which file tracking cannot follow");
                Err(io::Error::other(why))
            }
        }
    }

    fn share(&mut self, object: SystemV, key: i32, flags: i32) -> io::Result<SyscallAnswer> {
        let exists = key != libc::IPC_PRIVATE && object.find(key).is_some();
        if self.rehearsal.is_some() && key != libc::IPC_PRIVATE {
            let why = format!("no checkpoint has the System V object with the key {key:#x}");
            return Err(io::Error::other(why));
        } else if self.rehearsal.is_none()
            && (exists || key == libc::IPC_PRIVATE || flags & libc::IPC_CREAT != 0)
        {
            self.recorder.record_once(FileEvent::SystemV { object, key, is_new: !exists });
        }
        Ok(SyscallAnswer::Continue)
    }
}
