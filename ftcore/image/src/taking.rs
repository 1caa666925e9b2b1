//! Takes an image.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ftcore_os::apart;
use ftcore_proto::checkpoint::{ProcessImage, Slot};
use ftcore_proto::format::BLOCK;
use serde::{Deserialize, Serialize};

use crate::attributes::{self, Attributes, Layout, Limits};
use crate::descriptors::{self, Descriptor, Surroundings};
use crate::files::{Name, removed};
use crate::mappings::{self, Backing, Listed, Mapping};
use crate::pages::Pages;
use crate::threads::{self, KernelState, StoppedThreads};
use crate::{Obstacle, heap, processor, thread_ids};

/// Begins a description. Only the code that has written one reads the rest.
pub(crate) const VERSION: u32 = 1;

/// Whether this process can take images at all.
static ABILITY: OnceLock<Result<(), Obstacle>> = OnceLock::new();

/// All that a restore needs before it has the memory.
#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    pub features: Vec<String>,
    /// The address of the routine that swaps memory.
    pub own_code: usize,
    pub executable: Name,
    pub mappings: Vec<Mapping>,
    pub vdso: Vdso,
    pub descriptors: Vec<Descriptor>,
    pub directory: Name,
    pub limits: Limits,
    pub layout: Layout,
    /// The context and the pointer of the first thread.
    pub first_thread: [usize; 2],
}

/// The kernel's code for clocks, whose address the C library has.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Vdso {
    pub start: usize,
    pub code: Vec<u8>,
    /// Its own addresses, and those of its data.
    pub ranges: Vec<Range<usize>>,
}

impl Vdso {
    pub fn of(listed: &[Listed]) -> Self {
        let Some(own) = listed.iter().find(|it| it.path == Path::new("[vdso]")) else {
            return Self::default();
        };
        // SAFETY: the kernel has mapped it for reading, for good.
        let code =
            unsafe { std::slice::from_raw_parts(own.range.start as *const u8, own.range.len()) };
        let ranges = listed.iter().filter(|it| it.is_kernels()).map(|it| it.range.clone());
        Self { start: own.range.start, code: code.into(), ranges: ranges.collect() }
    }
}

pub(crate) fn own_code() -> usize {
    processor::swap as *const () as usize
}

pub(crate) fn executable() -> Result<PathBuf, Obstacle> {
    std::env::current_exe().map_err(|error| format!("/proc/self/exe: {error}"))
}

/// For the thread that joins, before the library opens or maps anything.
pub fn prepare() {
    let why = match () {
        () if !processor::IS_SUPPORTED => "images need an x86-64 processor",
        () if !apart::enable() => "the addresses that ftcore needs are in use",
        () if thread_ids::id_address().is_none() => "this kernel lacks CONFIG_CHECKPOINT_RESTORE",
        () if thread_ids::own_id() != ftcore_os::pid::own() => {
            "the program joins on a second thread"
        }
        () => "",
    };
    threads::prepare();
    ABILITY.get_or_init(|| if why.is_empty() { Ok(()) } else { Err(why.into()) });
}

pub(crate) fn ability() -> Result<(), Obstacle> {
    ABILITY.get().cloned().expect("the process has been prepared")
}

fn directory(surroundings: &Surroundings) -> Result<Name, Obstacle> {
    let path = fs::read_link("/proc/self/cwd").ok().filter(|path| removed(path).is_none());
    let path = path.ok_or("the program's working directory has been removed")?;
    Ok(Name::new(&path, &surroundings.run))
}

/// Looks for obstacles while the other threads run. Returns about how many bytes an image would have.
pub fn check(surroundings: &Surroundings) -> Result<u64, Obstacle> {
    ability().and_then(|()| attributes::check())?;
    directory(surroundings)?;
    descriptors::describe(surroundings, false)?;
    let mappings = mappings::describe(&mappings::list()?, surroundings)?;
    if mappings.iter().any(|it| it.range.contains(&own_code()) && it.backing == Backing::Whole) {
        return Err("ftrma's library has been replaced".into());
    }
    drop(StoppedThreads::stop()?);
    let status = fs::read("/proc/self/status").unwrap_or_default();
    let kib = |line: &str| {
        let value = line.strip_prefix("RssAnon:").or(line.strip_prefix("VmSwap:"))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    let whole = mappings.iter().filter(|it| it.backing == Backing::Whole);
    let touched: u64 = String::from_utf8_lossy(&status).lines().filter_map(kib).sum();
    Ok((touched << 10) + whole.map(|it| it.range.len() as u64).sum::<u64>())
}

/// The process as its one running thread sees it.
struct Live<'l> {
    description: Vec<u8>,
    slots: &'l [Slot],
    /// What this thread writes as it stores the image. A page there is copied first, so that it keeps
    /// still between its hash and its store.
    changing: Vec<Range<usize>>,
}

impl ProcessImage for Live<'_> {
    fn description(&self) -> &[u8] {
        &self.description
    }

    fn slots(&self) -> &[Slot] {
        self.slots
    }

    fn page<'p>(&self, address: usize, copy: &'p mut [u8; BLOCK]) -> &'p [u8] {
        let page = address as *const [u8; BLOCK];
        // SAFETY: it is a page of the slots, which can be read, and which no other thread writes.
        unsafe {
            if !self.changing.iter().any(|range| range.contains(&address)) {
                return &*page;
            }
            std::ptr::copy(page, copy, 1);
        }
        copy
    }
}

/// Which process a call of [`take`] returns in.
pub enum Taken {
    Stored,
    /// With the word that [`Staged::become_it`](crate::Staged::become_it) was given.
    Restored(usize),
}

/// What a restored process finds.
#[unsafe(link_section = "ftcore_apart")]
pub(crate) static WORD: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);

fn show(
    stopped: &StoppedThreads,
    (surroundings, wanted): (&Surroundings, &[Range<usize>]),
    store: &mut dyn FnMut(&dyn ProcessImage),
) -> Result<(), Obstacle> {
    attributes::check()?;
    let first = stopped.first().ok_or("the program's first thread has ended")?;
    let (descriptors, listed) =
        (descriptors::describe(surroundings, true)?, mappings::list_with_flags()?);
    let description = Description {
        features: processor::features(),
        own_code: own_code(),
        executable: Name::new(&executable()?, &surroundings.run),
        mappings: mappings::describe(&listed, surroundings)?,
        vdso: Vdso::of(&listed),
        descriptors,
        directory: directory(surroundings)?,
        limits: Limits::of_this_process(),
        layout: Layout::of_this_process()?,
        first_thread: [first.context, first.pointer],
    };
    let pages = Pages::find(&description.mappings, wanted)?;
    let statics = apart::statics();
    let written =
        [(&raw const listed).addr(), processor::thread_pointer(), statics.start, statics.end];
    let is_written = |range: &Range<usize>| written.iter().any(|address| range.contains(address));
    let changing = listed.iter().map(|it| it.range.clone()).filter(is_written).chain([heap::SAVED]);
    let bytes = postcard::to_allocvec(&(VERSION, &description)).map_err(|it| it.to_string())?;
    store(&Live { description: bytes, slots: &pages.slots, changing: changing.collect() });
    Ok(())
}

/// Shows `store` an image of this process, with all pages of the `wanted` ranges. What `store` allocates is
/// set apart, and what it writes may or may not be in the image.
pub fn take(
    stopped: &StoppedThreads,
    (surroundings, wanted): (&Surroundings, &[Range<usize>]),
    store: &mut dyn FnMut(&dyn ProcessImage),
) -> Result<Taken, Obstacle> {
    let (attributes, state) = (Attributes::of_this_process(), KernelState::of_this_thread());
    let (id, mut outcome) = (thread_ids::own_id(), Ok(()));
    heap::freeze();
    let is_restored = processor::with_context(&mut |context| {
        stopped.join_them(context);
        outcome = show(stopped, (surroundings, wanted), store);
    });
    if is_restored {
        threads::revive(&state, id);
        stopped.await_revival();
        attributes.apply();
    }
    heap::thaw();
    match is_restored {
        true => Ok(Taken::Restored(WORD.load(std::sync::atomic::Ordering::SeqCst))),
        // The text is set apart, and may be kept for long.
        false => outcome.map(|()| Taken::Stored).map_err(|why| why.as_str().into()),
    }
}
