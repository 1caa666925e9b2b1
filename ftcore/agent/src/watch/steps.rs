//! What the watch does when the program joins its job, takes a checkpoint, or goes on from one.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ftcore_files::contents::{self, link_or_copy};
use ftcore_files::record::{FileEvent, Look, WriteExtent};
use ftcore_files::status::{FileKind, FileStatus, Stamp};
use ftcore_files::view::PastView;
use ftcore_os::agent::{AgentReply, FileMapping};
use ftcore_proto::ids::{Rank, StepId};

use super::{JoinedProcess, Leftovers, StoppedCall, Watch};
use crate::change::{DirectoryName, Existing, Write};
use crate::family;
use crate::link::Urgency;
use crate::recorder::CallingThread;
use crate::rehearsal::{Id, Placeholders};
use crate::thread::{FileDescription, Thread, without_deleted_mark};

const GZIP: &[u8] = b"\x1f\x8b";
/// How files begin whose libraries keep part of them in memory, where a set-up that runs again loses it.
const CACHED_FORMATS: [(&[u8], &str); 3] =
    [(b"\x89HDF", "HDF5"), (GZIP, "gzip"), (b"SQLite format", "SQLite")];

/// For a change that the agent makes itself.
const AGENT: CallingThread = CallingThread { thread: 0, number: 0 };

pub struct OpenFile {
    process: u32,
    file: Existing,
    description: FileDescription,
}

impl Watch {
    pub fn begin_joining(&mut self, thread: u32, inside_flag: u64) -> io::Result<()> {
        let process = family::process_of(thread)?;
        let threads = family::threads_of(process).into_iter().collect();
        self.program = Some(JoinedProcess {
            process,
            known_as: process,
            thread,
            inside_flag,
            threads,
            is_joining: true,
            first_members: None,
        });
        Ok(())
    }

    /// `views` are those of the set-up and of what came before it.
    pub fn finish_joining(&mut self, rank: Rank, is_marked: bool, views: Option<[PastView; 2]>) {
        if let Some(program) = &mut self.program {
            let threads = family::threads_of(program.process).into_iter();
            program.threads = threads.filter(|thread| !program.threads.contains(thread)).collect();
            program.is_joining = false;
        }
        if let Some((rehearsal, [setup, earlier])) = self.rehearsal.as_mut().zip(views) {
            rehearsal.know(&earlier);
            rehearsal.show(setup);
        } else {
            self.enter(StepId::SETUP);
        }
        (self.recorder.rank, self.recorder.is_marked) = (rank, is_marked);
    }

    pub fn note_threads(&mut self, inside_flag: u64, threads: Vec<u32>, known_as: u32) {
        if let Some(program) = &mut self.program {
            (program.inside_flag, program.threads) = (inside_flag, threads.into_iter().collect());
            program.known_as = known_as;
        }
    }

    /// The program's files that its processes have open.
    fn open_files(&self) -> Vec<OpenFile> {
        let mut files = Vec::new();
        // A process or a descriptor that goes meanwhile has nothing open.
        for mut thread in
            family::members().into_iter().filter_map(|process| Thread::open(process).ok())
        {
            for descriptor in family::descriptors_of(thread.id) {
                if let Ok(Some(path)) = thread.path_of(descriptor)
                    && self.scope.has(&path)
                    && without_deleted_mark(&path).is_none()
                    && let Ok(Some(status)) = thread.status_of(descriptor)
                    && let (true, Ok(description)) =
                        (status.is_file(), thread.description(descriptor))
                {
                    files.push(OpenFile {
                        process: thread.id,
                        file: Existing { path, status },
                        description,
                    });
                }
            }
        }
        files
    }

    fn has_written(&self, open: &Path) -> bool {
        self.recorder.has_written(open) || self.written.contains(open)
    }

    /// A step begins. What is open or mapped may be used in it with no call.
    pub fn enter(&mut self, step: StepId) {
        if self.rehearsal.is_some() || self.is_left {
            return;
        }
        let open = self.open_files();
        let paths = open.iter().map(|it| &it.file.path);
        self.written = paths.filter(|path| self.has_written(path)).cloned().collect();
        if step != self.recorder.step {
            let outcome = self.recorder.begin_step(step);
            self.survives(outcome);
        }
        if let Some(program) = self.program.as_mut().filter(|_| step > StepId::SETUP) {
            program.first_members.get_or_insert_with(family::members);
        }
        // A rehearsal would not repeat these looks.
        let was_marked = std::mem::replace(&mut self.recorder.is_marked, false);
        for OpenFile { file, description, .. } in open {
            self.note_look(
                &file.place(),
                if description.is_readable() { Look::Read } else { Look::Stat },
            );
        }
        self.recorder.is_marked = was_marked;
        let mapped = std::mem::take(&mut self.recorder.mapped);
        let members = if mapped.is_empty() { Vec::new() } else { family::members() };
        for mapping in members.into_iter().flat_map(family::shared_mappings) {
            if mapped.contains(&mapping.path) {
                self.note_mapping(mapping.path, mapping.offset);
            }
        }
        self.flush();
    }

    fn note_mapping(&mut self, path: PathBuf, offset: u64) {
        match FileStatus::of(&path) {
            Ok(Some(status)) => {
                let reach = WriteExtent::Range(offset.min(status.stamp.len)..status.stamp.len);
                let write = Write {
                    source: path.clone(),
                    file: Existing { path, status },
                    reach,
                    is_mapping: true,
                };
                self.recorder.write(write, AGENT);
            }
            Ok(None) => {}
            Err(error) => {
                self.recorder.give_up(format!("cannot put {} back: {error}", path.display()))
            }
        }
    }

    /// A checkpoint is being taken. Returns the files that are open for writing.
    pub fn mark(&mut self, streams: Option<Vec<u8>>) -> Vec<OpenFile> {
        if self.is_left {
            return Vec::new();
        }
        let mut open = self.open_files();
        open.retain(|it| it.description.is_writable());
        let mut paths = Vec::from_iter(open.iter().map(|it| it.file.path.clone()));
        paths.sort_unstable();
        paths.dedup();
        self.recorder.record_tails(&paths);
        if let Some(streams) = streams {
            self.recorder.record(FileEvent::Streams(streams), Urgency::Appended);
        }
        let outcome = self.recorder.seal_all();
        self.survives(outcome);
        open
    }

    /// Why a checkpoint of named buffers cannot serve, if it cannot.
    pub fn obstacle(&self, open: &[OpenFile]) -> Option<String> {
        let program = self.program.as_ref().filter(|_| !self.is_left)?;
        let lineage = family::lineage(program.process);
        let is_shared_with_lineage = |file: &Existing| {
            open.iter().any(|it| lineage.contains(&it.process) && it.file.path == file.path)
        };
        for helper in family::members().into_iter().filter(|member| !lineage.contains(member)) {
            let Some(name) = family::name_if_alive(helper).filter(|_| !family::is_relay(helper))
            else {
                continue;
            };
            let is_new =
                program.first_members.as_ref().is_some_and(|first| !first.contains(&helper));
            if let Some(open) =
                open.iter().find(|it| it.process == helper && !is_shared_with_lineage(&it.file))
            {
                return Some(format!(
                    "`{name}` is writing {} at a checkpoint",
                    open.file.path.display()
                ));
            } else if is_new && family::lineage(helper).contains(&program.process) {
                return Some(format!(
                    "the loop has started `{name}`, which still runs at a checkpoint"
                ));
            }
        }
        for OpenFile { file, .. } in open.iter().filter(|it| self.has_written(&it.file.path)) {
            let head = File::open(&file.path)
                .and_then(|it| contents::read_range(&it, 0..file.status.stamp.len.min(16)));
            // zlib writes its first bytes only once it has some thousands.
            let is_gzip =
                file.status.stamp.len == 0 && file.path.extension().is_some_and(|it| it == "gz");
            let head = if is_gzip { GZIP.into() } else { head.unwrap_or_default() };
            if let Some((_, format)) =
                CACHED_FORMATS.iter().find(|(magic, _)| head.starts_with(magic))
            {
                return Some(format!(
                    "the {format} file {} is open at a checkpoint",
                    file.path.display()
                ));
            }
        }
        let removed = self.recorder.mapped.iter().find(|path| !path.exists())?;
        let is_it = |it: &family::SharedMapping| without_deleted_mark(&it.path) == Some(removed);
        let is_mapped = family::shared_mappings(program.process).iter().any(is_it);
        is_mapped
            .then(|| format!("the program has removed {}, and keeps it mapped", removed.display()))
    }

    /// Moves a placeholder to its name, or with none records what is there already.
    fn make_real(
        &mut self,
        placeholders: &mut Placeholders,
        path: PathBuf,
        id: Option<Id>,
    ) -> io::Result<()> {
        id.map_or(Ok(()), |id| placeholders.fill(id))?;
        let source = id.map_or(&*path, |id| placeholders.backing(id));
        let directory = path.parent().map(FileStatus::of).transpose()?.flatten();
        let Some((status, directory)) = FileStatus::of(source)?.zip(directory) else {
            return Ok(());
        };
        let place = DirectoryName {
            path: path.clone(),
            status: None,
            volume: directory.volume,
            is_virtual: false,
        };
        self.recorder.create(&place, status.kind.clone(), false, AGENT);
        if status.is_file() {
            let empty = Existing {
                path: path.clone(),
                status: FileStatus { stamp: Stamp::default(), ..status.clone() },
            };
            let reach = WriteExtent::Range(0..status.stamp.len);
            self.recorder.write(
                Write { file: empty, source: source.into(), reach, is_mapping: false },
                AGENT,
            );
        }
        if !self.flush() {
            return Err(io::ErrorKind::NotConnected.into());
        }
        match &status.kind {
            _ if id.is_none() => Ok(()),
            FileKind::Directory => {
                fs::create_dir(&path).and_then(|()| contents::set_mode(&path, status.mode))
            }
            FileKind::Symlink(target) => std::os::unix::fs::symlink(target, &path),
            FileKind::File | FileKind::Special => link_or_copy(source, &path),
        }
    }

    /// Ends a rehearsal. Its descriptors get their real files when they are next used.
    pub fn end_rehearsal(
        &mut self,
        from: StepId,
        renamed: Vec<(OsString, OsString)>,
    ) -> io::Result<()> {
        self.flush();
        let Some(rehearsal) = self.rehearsal.take() else { return Ok(()) };
        self.recorder.step = from;
        // The lost process cannot sync its files any more.
        self.recorder.unsynced.add_file_system(self.scope.places.run_directory());
        let (names, mut placeholders) = (rehearsal.new_names(), rehearsal.placeholders);
        for (path, id) in names {
            self.make_real(&mut placeholders, path.clone(), id).map_err(|error| {
                io::Error::other(format!("cannot make {}: {error}", path.display()))
            })?;
        }
        placeholders.remove_all()?;
        let renamed = renamed.into_iter().map(|(old, new)| (old.into(), new.into())).collect();
        self.leftovers = Some(Leftovers { placeholders, renamed });
        let outcome = self.recorder.seal_all();
        self.survives(outcome);
        Ok(())
    }

    /// The same for the program, which gets its real files at once.
    pub fn take_over(
        &mut self,
        context: &mut StoppedCall,
        from: StepId,
        renamed: Vec<(OsString, OsString)>,
    ) -> io::Result<AgentReply> {
        let (mut reply, process) = (AgentReply::default(), family::process_of(context.thread.id)?);
        if self
            .shown_path(context, libc::AT_FDCWD)?
            .is_some_and(|(_, is_placeholder)| is_placeholder)
        {
            return Err(io::Error::other(
                "the set-up ends in a directory that the loop has removed",
            ));
        }
        self.end_rehearsal(from, renamed)?;
        for descriptor in family::descriptors_of(process) {
            reply.reopened.extend(
                self.reopen_leftover(context, descriptor)?.map(|name| (descriptor, name.into())),
            );
        }
        if let Some(Leftovers { placeholders, renamed }) = &self.leftovers {
            for family::SharedMapping { path, start, len, offset, is_writable } in
                family::shared_mappings(process)
            {
                let name = placeholders.behind(&path).and_then(|id| placeholders.path(id));
                let path = name
                    .map(|name| renamed.get(name).map_or(name, |real| real))
                    .filter(|real| real.exists());
                reply.mappings.extend(path.map(|path| FileMapping {
                    start,
                    len,
                    offset,
                    is_writable,
                    path: path.into(),
                }));
            }
        }
        self.written.extend(reply.reopened.iter().map(|(_, name)| PathBuf::from(name)));
        self.enter(from);
        Ok(reply)
    }

    /// The command has ended, or been killed.
    pub fn finish(&mut self) {
        self.is_stopped = true;
        self.flush();
        let removed = self.rehearsal.as_mut().map_or(Ok(()), |it| it.clear_away());
        let outcome = self.recorder.seal_all().and(removed);
        self.survives(outcome);
    }
}
