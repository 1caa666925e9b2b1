//! Records each look and change before its call goes on, and saves what the call destroys.

mod keeper;
mod seals;
mod unsynced;

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ahash::{HashMap, HashSet};
use ftcore_files::contents::{self, Extent, LONGEST_EXTENT, LONGEST_HASHED};
use ftcore_files::places::{Name, Places};
use ftcore_files::record::{Batch, FIRST_MARK, FileEvent, JournalRecord, Look, START, WriteExtent};
use ftcore_files::status::{FileKind, FileStatus, Stamp, Volume};
use ftcore_proto::ids::{Rank, StepId};
use rangemap::RangeSet;
use rustix::fs::{AtFlags, CWD};

pub use self::keeper::ContentsSaver;
pub use self::seals::CallingThread;
use self::seals::Unsealed;
pub use self::unsynced::Unsynced;
use crate::change::{Change, DirectoryName, Existing, Write};
use crate::link::{Sink, Urgency};

/// The unit in which old bytes are saved.
const BLOCK: u64 = 4096;
/// In a set-up, a name's further looks are recorded only if they find something else.
const MOST_LOOKS: u32 = 16;

/// What the agent has recorded of a name in this step.
#[derive(Default)]
struct Looked {
    count: u32,
    is_read: bool,
    is_listed: bool,
    last: Option<(u64, Stamp)>,
}

/// A file that the agent has changed in this step.
#[derive(Default)]
struct Changed {
    inode: Option<u64>,
    /// Its length when the step began. A new file has 0.
    old_len: u64,
    is_new: bool,
    saved: RangeSet<u64>,
    /// How many of its copies have had to be synced.
    syncs: u32,
    /// Whether it is written at its end, wherever that is.
    is_log: bool,
    is_on_server: bool,
    /// Whether it has yet to have its final seal.
    awaits_seal: bool,
    /// Whether other ranks may have replaced the file since this one last wrote to it.
    is_handed_over: bool,
}

pub struct Recorder {
    places: Places,
    sink: Sink,
    pub rank: Rank,
    pub step: StepId,
    /// Whether the set-up may be rehearsed, which needs each of its looks.
    pub is_marked: bool,
    pub keeper: ContentsSaver,
    events: Vec<FileEvent>,
    urgency: Urgency,
    looked: HashMap<PathBuf, Looked>,
    changed: HashMap<PathBuf, Changed>,
    /// The files that may be mapped for writing.
    pub mapped: HashSet<PathBuf>,
    unsealed: Unsealed,
    pub unsynced: Unsynced,
    said: HashSet<String>,
}

impl Recorder {
    pub fn new(places: Places, sink: Sink, rank: Rank, keeper: ContentsSaver) -> Self {
        let (events, urgency, looked, changed, mapped, unsealed, unsynced, said) =
            Default::default();
        let (step, is_marked) = (START, true);
        Self {
            places,
            sink,
            rank,
            step,
            is_marked,
            keeper,
            events,
            urgency,
            looked,
            changed,
            mapped,
            unsealed,
            unsynced,
            said,
        }
    }

    pub fn record(&mut self, event: FileEvent, urgency: Urgency) {
        self.events.push(event);
        self.urgency = self.urgency.max(urgency);
    }

    /// Puts the records where they have to be before the call goes on.
    pub fn flush(&mut self) -> io::Result<()> {
        self.events.splice(..0, self.keeper.events.drain(..));
        if self.events.is_empty() {
            return Ok(());
        }
        let (events, urgency) =
            (std::mem::take(&mut self.events), std::mem::take(&mut self.urgency));
        let batch =
            Batch { rank: self.rank, step: self.step, is_late: self.sink.is_late(), events };
        self.sink.put(Some(&JournalRecord::Events(batch)), urgency)
    }

    /// Whether a checkpoint on disk may depend on this step's records.
    fn is_durable(&self) -> bool {
        self.step >= FIRST_MARK && self.places.has_checkpoints()
    }

    /// Whether a rehearsal may need this step's looks.
    pub fn is_rehearsable(&self) -> bool {
        self.step < FIRST_MARK && self.is_marked
    }

    fn note_unsynced(&mut self, path: &Path) {
        if self.places.has_checkpoints() {
            self.unsynced.add(path);
        }
    }

    fn note_kept(&mut self) {
        for path in std::mem::take(&mut self.keeper.unsynced) {
            self.note_unsynced(&path);
        }
    }

    /// From here on the step cannot be undone.
    pub fn give_up(&mut self, why: String) {
        if self.said.insert(why.clone()) {
            self.record(FileEvent::Irreversible(why), Urgency::Synced);
        }
    }

    /// Records an event that is the same whenever it comes in a step.
    pub fn record_once(&mut self, event: FileEvent) {
        if self.said.insert(format!("{event:?}")) {
            self.record(event, Urgency::Appended);
        }
    }

    pub fn look(&mut self, place: &DirectoryName, how: Look) {
        let is_library = || {
            place.path.file_name().is_some_and(|it| it.as_bytes().windows(3).any(|it| it == b".so"))
        };
        let how =
            if how == Look::Read && is_library() && is_elf(&place.path) { Look::Stat } else { how };
        let is_rehearsable = self.is_rehearsable();
        if !is_rehearsable && how == Look::Stat && self.changed.contains_key(&place.path) {
            return;
        }
        let looked = self.looked.entry(place.path.clone()).or_default();
        let found = place
            .status
            .as_ref()
            .map(|it| (it.inode, if it.is_file() { it.stamp } else { Stamp::default() }));
        let is_first = match how {
            Look::Stat => looked.count == 0,
            Look::Read => !std::mem::replace(&mut looked.is_read, true),
            Look::List => !std::mem::replace(&mut looked.is_listed, true),
        };
        let is_news = how != Look::List
            && is_rehearsable
            && (looked.count < MOST_LOOKS || looked.last != found);
        if how != Look::List {
            (looked.count, looked.last) = (looked.count.saturating_add(1), found);
        }
        if is_first || is_news {
            let is_short = place
                .status
                .as_ref()
                .is_some_and(|it| it.is_file() && it.stamp.len <= LONGEST_HASHED);
            let is_hashed = is_first && how == Look::Read && is_short && is_rehearsable;
            // A file that cannot be read is known by its date, and the program cannot read it either.
            let hash = is_hashed.then(|| contents::hash_of_input(&place.path).ok()).flatten();
            let (name, mut found) =
                (self.places.name(&place.path, place.volume), place.status.clone());
            if how == Look::Read && found.as_ref().is_some_and(|it| it.stamp.modified.is_none()) {
                // An input on a server is known by its date too. The opening fails if this does.
                found = FileStatus::of(&place.path).unwrap_or(found);
            }
            // Nothing that precedes the start of MPI can depend on another rank.
            let urgency = if self.step == START { Urgency::None } else { Urgency::Appended };
            self.record(FileEvent::Look { name, how, found, hash }, urgency);
        }
    }

    pub fn before(&mut self, change: Change, caller: CallingThread) {
        match change {
            Change::Create(place, kind, _) => self.create(&place, kind, false, caller),
            Change::Remove(file) => self.remove(&file),
            Change::Link { from, to, is_move } => {
                if let Some(replaced) = to.existing() {
                    self.remove(&replaced);
                }
                if let Err(error) = self.link(&from, &to.path, is_move) {
                    self.give_up(format!("cannot put {} back: {error}", from.path.display()));
                }
                for path in [&from.path, &to.path].into_iter().filter_map(|path| path.parent()) {
                    self.note_unsynced(path);
                }
            }
            Change::Truncate(file, len) => {
                self.write_by_name(file, WriteExtent::Truncate(len), caller)
            }
            Change::Attributes(file, _) => {
                self.write_by_name(file, WriteExtent::Attributes, caller)
            }
        }
    }

    fn write_by_name(&mut self, file: Existing, reach: WriteExtent, caller: CallingThread) {
        self.write(Write { source: file.path.clone(), file, reach, is_mapping: false }, caller);
    }

    /// A run that goes on from disk would add to a log that it does not know, so such a one `is_log`.
    pub fn create(
        &mut self,
        place: &DirectoryName,
        kind: FileKind,
        is_log: bool,
        caller: CallingThread,
    ) {
        let urgency = if is_log && self.is_durable() { Urgency::Synced } else { Urgency::Appended };
        self.record(
            FileEvent::Create { name: self.places.name(&place.path, place.volume), kind },
            urgency,
        );
        self.changed.insert(
            place.path.clone(),
            Changed { is_new: true, awaits_seal: true, ..Changed::default() },
        );
        if place.volume != Volume::SHARED {
            self.unsealed.add(caller, &place.path, Some(0..0));
        }
        self.note_unsynced(&place.path);
        self.note_unsynced(place.path.parent().unwrap_or(&place.path));
    }

    fn name(&self, file: &Existing) -> Name {
        if file.path.as_os_str().is_empty() {
            Name::default()
        } else {
            self.places.name(&file.path, file.status.volume)
        }
    }

    /// Seals a file whose name is about to change.
    fn seal_early(&mut self, file: &Existing) {
        if self.unsealed.has(&file.path) {
            self.seal_finished();
        }
    }

    fn remove(&mut self, file: &Existing) {
        self.seal_early(file);
        let changed = self.changed.remove(&file.path);
        let is_own = changed
            .is_some_and(|it| it.is_new && it.inode.is_none_or(|inode| inode == file.status.inode));
        // Another rank's rehearsal may read it.
        let is_needed = !is_own || self.step == StepId::SETUP && self.is_marked;
        let mut kept = None;
        if is_needed && matches!(file.status.kind, FileKind::File | FileKind::Special) {
            match self.keeper.keep(&self.places, &file.path, file.status.mount) {
                // Another rank has been first.
                Err(_) if file.path.symlink_metadata().is_err() => return,
                Err(error) => {
                    self.give_up(format!("cannot put {} back: {error}", file.path.display()))
                }
                Ok(name) => kept = Some(name),
            }
            self.note_kept();
        }
        let is_input = self.looked.get(&file.path).is_some_and(|it| it.is_read) && !is_own;
        let urgency =
            if is_input && self.is_durable() { Urgency::Synced } else { Urgency::Appended };
        self.record(
            FileEvent::Remove { name: self.name(file), found: file.status.clone(), kept },
            urgency,
        );
        self.note_unsynced(file.path.parent().unwrap_or(&file.path));
    }

    fn link(&mut self, from: &Existing, to: &Path, is_move: bool) -> io::Result<()> {
        self.seal_early(from);
        let (found, volume) = (from.status.clone(), from.status.volume);
        let event = FileEvent::Link {
            from: self.name(from),
            to: self.places.name(to, volume),
            found,
            is_move,
        };
        if from.status.is_directory() {
            self.look(&from.place(), Look::List);
        }
        self.record(event, Urgency::Appended);
        if self.unsynced.has(&from.path) {
            self.note_unsynced(to);
        }
        if !is_move {
            return Ok(());
        }
        self.unsealed.rename(&from.path, to);
        if let Some(changed) = self.changed.remove(&from.path) {
            self.changed.insert(to.into(), changed);
        }
        if self.mapped.remove(&from.path) {
            self.mapped.insert(to.into());
        }
        if from.status.is_directory() {
            for entry in fs::read_dir(&from.path)? {
                let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
                if let Some(status) = FileStatus::of(&path)? {
                    let child = Existing { path, status };
                    if self.is_rehearsable() {
                        self.look(&child.place(), Look::Stat);
                    }
                    self.link(&child, &to.join(name), true)?;
                }
            }
        }
        Ok(())
    }

    pub fn write(&mut self, mut write: Write, caller: CallingThread) {
        let Existing { path, status } = &mut write.file;
        if status.stamp.modified.is_none() && !self.changed.contains_key(path) {
            // Another host may have added to it since this one last asked the server.
            match FileStatus::at(CWD, &write.source, AtFlags::STATX_FORCE_SYNC) {
                Ok(found) => status.stamp = found.map_or(status.stamp, |found| found.stamp),
                Err(error) => self.give_up(format!("cannot put {} back: {error}", path.display())),
            }
        }
        let mut reach = write.reach.clone();
        if let WriteExtent::Range(range) = &mut reach {
            range.end = range.end.saturating_add(self.unsealed.bytes_under_way(path));
        }
        self.record_write(&write, reach, caller);
    }

    /// `reach` is as far as the call may get, if others come between.
    fn record_write(&mut self, write: &Write, reach: WriteExtent, caller: CallingThread) {
        let Existing { path, status } = &write.file;
        let is_nameless = path.as_os_str().is_empty();
        let key = if is_nameless { &PathBuf::from(status.inode.to_string()) } else { path };
        let (is_durable, range) = (self.is_durable(), reach.range(status.stamp.len));
        let known = self
            .changed
            .get(key)
            .is_some_and(|it| it.inode.is_none_or(|inode| inode == status.inode));
        if !known {
            let old_len = if status.is_file() { status.stamp.len } else { 0 };
            self.changed.insert(key.clone(), Changed { old_len, ..Changed::default() });
        }
        let Some(changed) = self.changed.get_mut(key) else { return };
        let is_handed_over = std::mem::take(&mut changed.is_handed_over);
        (changed.inode, changed.awaits_seal) = (Some(status.inode), !is_nameless);
        changed.is_on_server = status.volume == Volume::SHARED;
        changed.is_log |= matches!(write.reach, WriteExtent::Append(_))
            || !known && range.start == changed.old_len && range.start > 0;
        // A file that is emptied unread is old output, which no checkpoint depends on.
        let is_input = || self.looked.get(key).is_some_and(|looked| looked.is_read);
        let is_synced = is_durable
            && !changed.is_new
            && (!matches!(write.reach, WriteExtent::Truncate(0)) || is_input());
        // Each sync takes long, so each saves more than the last.
        let unit = (BLOCK << changed.syncs.min(16)).min(LONGEST_EXTENT);
        let end = changed.old_len.min(status.stamp.len);
        let destroyed = range.start.min(end)..range.end.min(end);
        let mut ranges = Vec::new();
        if !destroyed.is_empty() && changed.saved.gaps(&destroyed).next().is_some() {
            let blocks =
                destroyed.start / unit * unit..destroyed.end.next_multiple_of(unit).min(end);
            ranges.extend(changed.saved.gaps(&blocks));
            changed.saved.insert(blocks);
            changed.syncs += u32::from(is_synced);
        }
        let saved = self.save(write, &ranges, is_synced);
        let urgency = match (known && ranges.is_empty() && !is_handed_over, &write.reach) {
            (false, _) if is_synced => Urgency::Synced,
            (false, _) | (_, WriteExtent::Truncate(_)) => Urgency::Appended,
            (true, _) => Urgency::Late,
        };
        let (name, found) = (self.name(&write.file), status.clone());
        self.record(FileEvent::Write { name, found, reach, saved }, urgency);
        if write.is_mapping {
            self.mapped.insert(path.clone());
        } else if !is_nameless {
            let range = (!matches!(write.reach, WriteExtent::Truncate(_)))
                .then(|| write.reach.range(status.stamp.len));
            self.unsealed.add(caller, path, range);
        }
        if !is_nameless {
            self.note_unsynced(path);
        }
    }

    fn save(&mut self, write: &Write, ranges: &[Range<u64>], is_synced: bool) -> Vec<Extent> {
        if ranges.is_empty() {
            return Vec::new();
        }
        let Existing { path, status } = &write.file;
        let near =
            if path.as_os_str().is_empty() { &self.places.run_directory().join("_") } else { path };
        // Another host's cache goes with it.
        let is_synced = is_synced || self.sink.is_late() && status.volume == Volume::SHARED;
        let save = |source: File| {
            self.keeper.save(&self.places, (near, status.mount), &source, ranges, is_synced)
        };
        let outcome = File::open(&write.source).and_then(save);
        self.note_kept();
        outcome.unwrap_or_else(|error| {
            self.give_up(format!(
                "cannot put {} back: its old bytes could not be saved: {error}",
                path.display()
            ));
            Vec::new()
        })
    }

    /// Whether the agent has written to a file in this step.
    pub fn has_written(&self, path: &Path) -> bool {
        self.changed.contains_key(path)
    }

    /// This thread has made another call.
    pub fn note_return(&mut self, thread: u32) {
        self.unsealed.note_return(thread);
    }

    /// Seals the files whose calls have returned.
    pub fn seal_finished(&mut self) {
        for path in self.unsealed.take_finished() {
            // Asking a server for the date would flush the file, so there only the final seal is made.
            let is_on_server = self.changed.get(&path).is_some_and(|changed| changed.is_on_server);
            if !self.mapped.contains(&path) && !is_on_server {
                self.seal(&path, false);
            }
        }
    }

    /// It `is_quiet` if no call is under way, and none will be before the next step.
    fn seal(&mut self, path: &Path, is_quiet: bool) {
        // A file that cannot be found stays unsealed, and going back says what is wrong with it.
        let Ok(Some(found)) = FileStatus::of(path) else { return };
        // A call or a mapping may be changing it under another name.
        if found.is_file()
            && found.links > 1
            && !is_quiet
            && !(self.unsealed.is_empty() && self.mapped.is_empty())
        {
            return;
        }
        let is_final = is_quiet || !self.sink.is_late();
        if let Some(changed) = self.changed.get_mut(path) {
            changed.inode.get_or_insert(found.inode);
            changed.awaits_seal &= !is_final;
        }
        let name = self.places.name(path, found.volume);
        self.record(FileEvent::Seal { name, found, is_final }, Urgency::None);
    }

    /// Whether [`tick`](Self::tick) has something to do.
    pub fn is_busy(&self) -> bool {
        !self.unsealed.is_empty() || self.sink.has_backlog()
    }

    pub fn has_calls_under_way(&self) -> bool {
        self.changed.values().any(|changed| changed.awaits_seal)
    }

    pub fn tick(&mut self) -> io::Result<()> {
        self.unsealed.look_at_threads();
        self.seal_finished();
        self.flush()?;
        self.sink.put(None, Urgency::None)
    }

    /// Other ranks may act on what this one has written, so its records have to be ahead of theirs.
    pub fn hand_over(&mut self) -> io::Result<()> {
        self.changed.values_mut().for_each(|changed| changed.is_handed_over = true);
        self.flush()?;
        self.sink.put(None, Urgency::Appended)
    }

    /// No call is under way, and none will be before the next step.
    pub fn seal_all(&mut self) -> io::Result<()> {
        self.unsealed.clear();
        let unsealed = self.changed.iter().filter(|(_, changed)| changed.awaits_seal);
        for path in Vec::from_iter(unsealed.map(|(path, _)| path.clone())) {
            self.seal(&path, true);
        }
        self.flush()?;
        self.sink.put(None, Urgency::Appended)
    }

    /// At a checkpoint: records the ends of the logs, and of these files, which are open for writing.
    pub fn record_tails(&mut self, open: &[PathBuf]) {
        let logs = self
            .changed
            .iter()
            .filter(|(path, it)| it.is_log && path.has_root() && !open.contains(path));
        let logs = Vec::from_iter(logs.map(|(path, _)| (path.clone(), false)));
        for (path, is_open) in open.iter().map(|path| (path.clone(), true)).chain(logs) {
            // A file that its owner cannot read has no tail, and is known by its stamp alone.
            if let Ok(Some(found)) = FileStatus::of(&path)
                && let Ok(hash) =
                    File::open(&path).and_then(|it| contents::hash_of_tail(&it, found.stamp.len))
            {
                let name = self.places.name(&path, found.volume);
                self.record(FileEvent::Tail { name, found, hash, is_open }, Urgency::Appended);
            }
        }
    }

    pub fn begin_step(&mut self, step: StepId) -> io::Result<()> {
        let outcome = self.seal_all();
        self.step = step;
        (self.looked, self.changed, self.said) = Default::default();
        self.keeper.begin_step();
        outcome
    }
}

/// A library is code, which may be rebuilt between two runs of a problem.
fn is_elf(path: &Path) -> bool {
    let magic = path.is_file().then(|| contents::read_range(&File::open(path)?, 0..4));
    magic.is_some_and(|magic| magic.is_ok_and(|magic| magic == b"\x7fELF"))
}
