//! Memory that ranks of one host share, and how their images have it.
//!
//! Each member's image has a slice of it. No member copies its slice before all have stopped their threads,
//! and none goes on before all have copied. Restored members put their slices into a new file, and map that.
//! They meet by a word for each, which precedes the program's memory. If one is lost, the others are ended.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{io, ptr, thread};

use ftcore::Rank;
use ftcore::messaging::{Comm, Generation, Outlet, StepId, ToSupervisor};
use ftcore_os::locked;
use ftcore_os::store::allocate;
use rustix::mm::{self, MapFlags, ProtFlags};

const NAP: Duration = Duration::from_micros(100);

static ALL: Mutex<Vec<Layout>> = Mutex::new(Vec::new());

/// How far a member has come at a boundary.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Stopped = 1,
    Stored,
    Past,
}

#[derive(Clone, Copy)]
struct Layout {
    /// No other segment of the job has it.
    name: (u64, Rank),
    start: usize,
    len: usize,
    position: usize,
    members: usize,
}

fn level(boundary: StepId, phase: Phase) -> u64 {
    boundary.0.saturating_mul(4).saturating_add(phase as u64)
}

impl Layout {
    fn head(&self) -> usize {
        (self.members * size_of::<AtomicU64>()).next_multiple_of(page())
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the segment is mapped for as long as it is listed, and its head is used in no other way.
        unsafe { std::slice::from_raw_parts(self.start as *const AtomicU64, self.members) }
    }

    /// The offsets that this member answers for.
    fn slice(&self) -> Range<usize> {
        let pages = (self.len - self.head()) / page();
        let start = |position| self.head() + pages * position / self.members * page();
        start(self.position)..start(self.position + 1)
    }

    fn reach(&self, level: u64) {
        self.words()[self.position].store(level, SeqCst);
    }

    fn have_all_reached(&self, level: u64) -> bool {
        self.words().iter().all(|word| word.load(SeqCst) >= level)
    }

    fn path(&self, outlet: Outlet, edition: u64) -> PathBuf {
        let (context, first) = self.name;
        outlet.plan().directory.join(format!("shared-{context:x}-{first}-{edition:x}"))
    }

    /// A full file system is an error here, and no SIGBUS later.
    fn open(&self, path: &PathBuf) -> io::Result<File> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).mode(0o600).open(path)?;
        file.set_len(self.len as u64)?;
        allocate(&file, self.slice()).map(|()| file)
    }

    /// Maps it at `start`, or with 0 anywhere.
    fn map(&self, file: &File) -> io::Result<usize> {
        let flags = if self.start == 0 { MapFlags::empty() } else { MapFlags::FIXED };
        let (at, rights) = (self.start as *mut _, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: it replaces at most the segment's own memory, while no other thread runs.
        Ok(unsafe { mm::mmap(at, self.len, rights, flags | MapFlags::SHARED, file, 0) }?.addr())
    }
}

fn page() -> usize {
    rustix::param::page_size()
}

/// Every member tries, and one succeeds.
fn remove(path: PathBuf) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// A member's mapping of one.
pub struct SharedSegment(Layout);

impl SharedSegment {
    /// All members call it, inside a call, and they are on one host.
    pub fn new(comm: &Comm, len: usize, outlet: Outlet) -> io::Result<Self> {
        let (endpoint, members) = (&comm.endpoint, comm.members.len());
        if members > 1 {
            let why = "the program's ranks load and store in shared memory, which no log sees";
            endpoint.forbid_replays(why.into());
        }
        let name = (comm.derive_context(0), comm.members[0]);
        let mut layout = Layout { name, start: 0, len: 0, position: comm.position, members };
        layout.len = layout.head().saturating_add(len.max(1).next_multiple_of(page()));
        // An image is of all members with the segment, or of all without it.
        endpoint.without_stops(|| {
            // A run that was undone may have left a file of its own.
            let own = ftcore_os::pid::own().into();
            let path =
                layout.path(outlet, endpoint.block_on(comm.collective().largest::<u64>(own)) << 32);
            let mapped = layout.open(&path).and_then(|file| layout.map(&file));
            let segment = mapped.map(|start| Self(Layout { start, ..layout }));
            let has_failed =
                endpoint.block_on(comm.collective().largest(u8::from(segment.is_err())));
            let segment = remove(path).and(segment)?;
            locked(&ALL).push(segment.0);
            if has_failed == 0 { Ok(segment) } else { Err(io::ErrorKind::OutOfMemory.into()) }
        })
    }

    /// The program's memory, which is all zeros at first.
    pub fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0.start + self.0.head())
    }
}

impl Drop for SharedSegment {
    fn drop(&mut self) {
        locked(&ALL).retain(|it| it.start != self.0.start);
        // SAFETY: the program has freed its window.
        unsafe { mm::munmap(self.0.start as *mut _, self.0.len) }.expect("it has been mapped");
    }
}

pub(crate) fn ranges() -> Vec<Range<usize>> {
    locked(&ALL).iter().map(|it| it.start..it.start + it.len).collect()
}

pub(crate) fn own_slices() -> Vec<Range<usize>> {
    locked(&ALL).iter().map(|it| it.start + it.slice().start..it.start + it.slice().end).collect()
}

/// Waits until all members of all segments have come as far. The list stays unlocked, as the image has it.
pub(crate) fn meet(boundary: StepId, phase: Phase, outlet: Outlet) {
    let level = level(boundary, phase);
    locked(&ALL).iter().for_each(|it| it.reach(level));
    while !locked(&ALL).iter().all(|it| it.have_all_reached(level)) {
        outlet.beat_if_due();
        thread::sleep(NAP);
    }
}

/// A member that takes no image at a boundary keeps no other waiting.
pub(crate) fn pass(boundary: StepId) {
    locked(&ALL).iter().for_each(|it| it.reach(level(boundary, Phase::Past)));
}

/// Makes a restored process share its segments again.
pub(crate) struct Reunion {
    level: u64,
    outlet: Outlet,
    /// The new files, once they are mapped.
    paths: Option<Vec<PathBuf>>,
}

impl Reunion {
    pub fn new(boundary: StepId, outlet: Outlet) -> Self {
        Self { level: level(boundary, Phase::Stored), outlet, paths: None }
    }

    fn map_again(&self, layout: &Layout, generation: Generation) -> io::Result<PathBuf> {
        if layout.position > 0 {
            self.outlet.send(ToSupervisor::SharesMemory(layout.name.1));
        }
        let (path, slice) = (layout.path(self.outlet, generation.0.into()), layout.slice());
        let file = layout.open(&path)?;
        // SAFETY: the image has had these bytes, and no other thread runs.
        let bytes = unsafe {
            std::slice::from_raw_parts((layout.start + slice.start) as *const u8, slice.len())
        };
        file.write_all_at(bytes, slice.start as u64)?;
        layout.map(&file)?;
        layout.reach(self.level);
        Ok(path)
    }

    /// True once all members have put their slices in.
    pub fn poll(&mut self, generation: Generation) -> Result<bool, String> {
        let (all, failed) =
            (locked(&ALL), |error| format!("a shared window cannot be restored: {error}"));
        if self.paths.is_none() {
            let paths: io::Result<_> =
                all.iter().map(|it| self.map_again(it, generation)).collect();
            self.paths = Some(paths.map_err(failed)?);
        }
        self.outlet.beat_if_due();
        if !all.iter().all(|it| it.have_all_reached(self.level)) {
            return Ok(false);
        }
        self.paths.take().into_iter().flatten().try_for_each(remove).map_err(failed).map(|()| true)
    }
}
