//! What this process knows of the files that its program uses.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use ftcore::messaging::files::{Access, FileRepair, FileUse, Stamp};
use ftcore::messaging::printed::Text;
use ftcore::messaging::{Endpoint, StepId, ToSupervisor};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::repair::{self, cut_back, directory_of, stamp, stamp_of};

/// The longest file whose old contents the supervisor keeps, and the most of them in one step.
const KEPT_FILE: u64 = 1 << 20;
const KEPT_IN_STEP: u64 = 16 << 20;

thread_local! {
    // With no destructor it outlasts the handlers of `exit`.
    static WATCH: ManuallyDrop<RefCell<Watch>> = ManuallyDrop::default();
}

pub(crate) fn with_watch<T>(work: impl FnOnce(&mut Watch) -> T) -> T {
    WATCH.with(|watch| work(&mut watch.borrow_mut()))
}

/// What a checkpoint has of them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedFiles {
    /// Of each file that is added to.
    lengths: BTreeMap<String, u64>,
    /// Of each that is open for writing.
    offsets: BTreeMap<String, u64>,
    /// Those that the set-up has written.
    written: BTreeSet<String>,
    directories: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Watch {
    /// Where stand-ins go.
    pub scratch: PathBuf,
    step: StepId,
    /// Whether a marked program has yet to reach its first mark.
    pub is_setup: bool,
    /// The checkpoint that the first mark is going to restore, and whether only on this rank.
    restoring: Option<(SavedFiles, bool)>,
    /// What the supervisor has been told of in this step, and how many bytes it keeps.
    reported: BTreeSet<(String, Access, Option<(u64, u128)>)>,
    kept: u64,
    /// The reads of the run that is being repeated.
    inputs: Vec<FileUse>,
    /// By descriptor: what was opened for writing, its inode, and whether that is a stand-in's.
    writers: BTreeMap<c_int, (String, u64, bool)>,
    appended: BTreeSet<String>,
    /// What each file was like before the set-up opened it for writing.
    setup_writes: BTreeMap<String, Option<Stamp>>,
    directories: BTreeSet<String>,
}

/// A descriptor of the program's, if it is still open on this inode.
fn borrow(descriptor: c_int, inode: Option<u64>) -> Option<ManuallyDrop<File>> {
    // SAFETY: the file is never closed, and a descriptor that is not open only gives errors.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
    file.metadata().is_ok_and(|now| inode.is_none_or(|inode| now.ino() == inode)).then_some(file)
}

impl Watch {
    /// Undoes the writes of the run that is being repeated.
    pub fn begin(
        &mut self,
        step: StepId,
        saved: Option<(SavedFiles, bool)>,
        repairs: Vec<FileRepair>,
    ) -> Result<(), String> {
        if let Some((saved, _)) = &saved {
            self.appended = saved.lengths.keys().cloned().collect();
            self.setup_writes = saved.written.iter().map(|path| (path.clone(), None)).collect();
            self.directories.clone_from(&saved.directories);
        }
        (self.step, self.restoring) = (step, saved);
        for repair in repairs {
            match repair.file.access {
                Access::Read => self.inputs.push(repair.file),
                Access::MakeDirectory => drop(self.directories.insert(repair.file.path)),
                _ => repair::undo(&repair)?,
            }
        }
        Ok(())
    }

    pub fn check_inputs(&self) -> Result<(), String> {
        self.inputs.iter().try_for_each(repair::check)
    }

    /// Whether an earlier run of the program has made this directory, which is then told once.
    pub(super) fn has_made(&mut self, path: &str) -> bool {
        self.directories.contains(path)
            && self.reported.insert((path.into(), Access::MakeDirectory, None))
    }

    /// Whether a set-up that runs again is to leave this file alone.
    pub(super) fn is_off_limits(&self, path: &str) -> bool {
        self.restoring.as_ref().is_some_and(|(saved, _)| saved.written.contains(path))
            && stamp(path).is_some()
    }

    /// The program is about to use a file.
    pub(super) fn note(&mut self, endpoint: &Endpoint, path: &str, access: Access) {
        let before = stamp(path);
        // Another rank may have changed it since the replay began.
        let next = self.reported.range((path.to_owned(), Access::Read, None)..).next();
        let is_first = next.is_none_or(|(known, ..)| known != path);
        if let Some(input) = self.inputs.iter().find(|input| is_first && input.path == path)
            && let Err(why) = repair::check(input)
            && endpoint.is_replaying()
        {
            endpoint.abandon_recovery(why);
        }
        let version =
            before.filter(|_| access == Access::Read).map(|s| (s.len, s.modified.as_nanos()));
        if !self.reported.insert((path.into(), access, version)) {
            return;
        }
        match access {
            Access::Read => {}
            Access::MakeDirectory => drop(self.directories.insert(path.into())),
            _ if self.is_setup => drop(self.setup_writes.entry(path.into()).or_insert(before)),
            _ => {}
        }
        self.appended.extend((access == Access::Append).then(|| path.to_owned()));
        let may_be_lost = matches!(access, Access::Rewrite | Access::Update);
        let len = before
            .map(|before| before.len)
            .filter(|&len| len <= KEPT_FILE && self.kept + len <= KEPT_IN_STEP);
        let contents = len.filter(|_| may_be_lost).and_then(|_| fs::read(path).ok());
        self.kept += contents.as_ref().map_or(0, |contents| contents.len() as u64);
        let file = FileUse {
            path: path.into(),
            directory: directory_of(path),
            access,
            is_setup: self.is_setup,
            time: UNIX_EPOCH.elapsed().unwrap_or_default(),
            before,
            contents: contents.map(Text::new),
        };
        endpoint.announce(ToSupervisor::Opened(self.step, file));
    }

    /// The program has opened a file for writing, or a stand-in for it.
    pub(super) fn note_writer(&mut self, descriptor: c_int, path: String, is_stand_in: bool) {
        let inode =
            borrow(descriptor, None).and_then(|file| file.metadata().ok()).map(|file| file.ino());
        self.writers.extend(inode.map(|inode| (descriptor, (path, inode, is_stand_in))));
    }

    fn open_writers(&mut self) -> Vec<(String, ManuallyDrop<File>, bool)> {
        let mut open = Vec::new();
        self.writers.retain(|&descriptor, (path, inode, is_stand_in)| {
            borrow(descriptor, Some(*inode))
                .map(|file| open.push((path.clone(), file, *is_stand_in)))
                .is_some()
        });
        open
    }

    /// The program's buffers have been flushed.
    pub fn save(&mut self) -> SavedFiles {
        let mut saved =
            SavedFiles { directories: self.directories.clone(), ..SavedFiles::default() };
        let is_written = |(path, before): &(&String, &Option<Stamp>)| stamp(path) != **before;
        saved.written =
            self.setup_writes.iter().filter(is_written).map(|(path, _)| path.clone()).collect();
        saved.lengths = self
            .appended
            .iter()
            .filter_map(|path| Some((path.clone(), stamp(path)?.len)))
            .collect();
        for (path, file, _) in self.open_writers() {
            saved
                .lengths
                .extend(file.metadata().ok().map(|file| (path.clone(), stamp_of(&file).len)));
            saved.offsets.extend((&*file).stream_position().ok().map(|offset| (path, offset)));
        }
        saved
    }

    /// Swaps the stand-ins that are still open for the files as the checkpoint has them.
    pub fn restore(&mut self) -> io::Result<()> {
        let Some((saved, is_alone)) = self.restoring.take() else { return Ok(()) };
        // Alone, it has undone its own writes, and must leave those of others.
        saved
            .lengths
            .iter()
            .filter(|_| !is_alone)
            .try_for_each(|(path, &len)| cut_back(path, len))?;
        for (path, stand_in, _) in
            self.open_writers().into_iter().filter(|&(.., is_stand_in)| is_stand_in)
        {
            let flags = rustix::fs::fcntl_getfl(&*stand_in)? & (OFlags::RWMODE | OFlags::APPEND);
            let mut real = File::from(rustix::fs::open(&path, flags, rustix::fs::Mode::empty())?);
            real.seek(
                saved
                    .offsets
                    .get(&path)
                    .map_or(SeekFrom::End(0), |&offset| SeekFrom::Start(offset)),
            )?;
            // SAFETY: both descriptors are open, and the program's stays so.
            if unsafe { libc::dup2(real.as_raw_fd(), stand_in.as_raw_fd()) } < 0 {
                return Err(io::Error::last_os_error());
            }
            self.note_writer(stand_in.as_raw_fd(), path, false);
        }
        Ok(())
    }

    /// A step of the loop begins, in which the files that are open may grow.
    pub fn enter(&mut self, endpoint: &Endpoint, step: StepId) {
        if std::mem::replace(&mut self.step, step) != step {
            self.inputs.clear();
        }
        (self.is_setup, self.kept) = (false, 0);
        self.reported.clear();
        self.open_writers().iter().for_each(|(path, ..)| self.note(endpoint, path, Access::Append));
    }
}
