//! Keeps what is ftcore's own in a process apart from what is the program's.
//!
//! An image of the process leaves out all that is set apart, and a restore leaves it in place. That is
//! the memory in [`RANGE`], the descriptors that have been through [`descriptor`], and the statics in
//! the section `ftcore_apart`.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use crate::{HUGE_PAGE, locked};

const TIB: usize = 1 << 40;
/// Linux puts nothing here unasked, and neither do OpenSHMEM's heap and AddressSanitizer.
pub const RANGE: Range<usize> = 66 * TIB..79 * TIB;
/// The part of it for a heap.
pub const HEAP: Range<usize> = RANGE.start..RANGE.start + TIB;
/// Addresses that follow a mapping which may grow.
const ROOM_TO_GROW: usize = TIB / 4;
/// Programs that use `select` keep theirs below 1024, so this leaves ours room there too.
const FIRST_DESCRIPTOR: u64 = 900;

#[unsafe(link_section = "ftcore_apart")]
static IS_ENABLED: AtomicBool = AtomicBool::new(false);
#[unsafe(link_section = "ftcore_apart")]
static MAPPINGS: Addresses = Addresses::new(HEAP.end..RANGE.end);
#[unsafe(link_section = "ftcore_apart")]
static DESCRIPTORS: Mutex<Vec<(RawFd, Inode)>> = Mutex::new(Vec::new());

/// A device and a number.
pub type Inode = (u64, u64);

/// Gives out the addresses of a range in turn, and then from its start again.
pub struct Addresses {
    range: Range<usize>,
    used: AtomicUsize,
}

impl Addresses {
    pub const fn new(range: Range<usize>) -> Self {
        Self { range, used: AtomicUsize::new(0) }
    }

    /// Has `map` make a mapping at the next free multiple of `unit`, and leaves `room` bytes for it. It
    /// allocates nothing.
    fn place(
        &self,
        (room, unit): (usize, usize),
        map: impl Fn(*mut c_void, MapFlags) -> rustix::io::Result<*mut c_void>,
    ) -> rustix::io::Result<*mut c_void> {
        let padded = room.checked_next_multiple_of(page_size()).and_then(|it| it.checked_add(unit));
        let room = padded.ok_or(Errno::NOMEM)? - page_size();
        let last = self.range.len().checked_sub(room).ok_or(Errno::NOMEM)?;
        for skipped in (0..30).map(|power| page_size() << power) {
            let offset = (self.used.fetch_add(room, Relaxed) % self.range.len()).min(last);
            let address =
                ptr::without_provenance_mut(self.range.start + offset.next_multiple_of(unit));
            match map(address, MapFlags::FIXED_NOREPLACE) {
                Err(Errno::EXIST) => self.used.fetch_add(skipped, Relaxed),
                outcome => return outcome,
            };
        }
        Err(Errno::NOMEM)
    }

    /// Fresh private memory. It follows the last directly, so a heap can join their free blocks.
    pub fn map(&self, len: usize, rights: ProtFlags) -> rustix::io::Result<*mut c_void> {
        // SAFETY: it replaces no mapping.
        self.place((len, page_size()), |at, flags| unsafe {
            mm::mmap_anonymous(at, len, rights, flags | MapFlags::PRIVATE)
        })
    }
}

/// From now on, what this module makes is set apart. False if this host has no such addresses.
pub fn enable() -> bool {
    // SAFETY: the page has just been mapped.
    let probe = MAPPINGS.map(1, ProtFlags::empty()).and_then(|it| unsafe { mm::munmap(it, 1) });
    IS_ENABLED.store(probe.is_ok(), Relaxed);
    probe.is_ok()
}

fn place(
    room: usize,
    map: impl Fn(*mut c_void, MapFlags) -> rustix::io::Result<*mut c_void>,
) -> io::Result<NonNull<u8>> {
    // A file's huge page is mapped as one only at an address that is aligned to it.
    let unit = if room >= HUGE_PAGE { HUGE_PAGE } else { page_size() };
    let start = match IS_ENABLED.load(Relaxed) {
        true => MAPPINGS.place((room, unit), map),
        false => map(ptr::null_mut(), MapFlags::empty()),
    };
    NonNull::new(start?.cast()).ok_or(io::ErrorKind::OutOfMemory.into())
}

/// Whose memory a mapping is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Library,
    /// The program knows its address, and so it is part of an image.
    Program,
}

/// Fresh private memory, which its caller unmaps.
pub fn map(len: usize, rights: ProtFlags, holder: Holder) -> io::Result<NonNull<u8>> {
    // SAFETY: it replaces no mapping.
    let map = |at, flags| unsafe { mm::mmap_anonymous(at, len, rights, flags | MapFlags::PRIVATE) };
    match holder {
        Holder::Library => place(len, map),
        Holder::Program => NonNull::new(map(ptr::null_mut(), MapFlags::empty())?.cast())
            .ok_or(io::ErrorKind::OutOfMemory.into()),
    }
}

/// Has `map` make a mapping of this length at an address that huge pages can be mapped at.
pub(crate) fn at_huge_page(
    len: usize,
    map: impl FnOnce(*mut c_void) -> *mut c_void,
) -> io::Result<*mut c_void> {
    let base = self::map(len + HUGE_PAGE, ProtFlags::empty(), Holder::Library)?;
    let base = base.as_ptr().cast::<c_void>();
    // SAFETY: only addresses that have just been reserved are given back.
    unsafe {
        let head = HUGE_PAGE - base.addr() % HUGE_PAGE;
        let start = base.byte_add(head);
        if map(start) != start {
            let error = io::Error::last_os_error();
            libc::munmap(base, len + HUGE_PAGE);
            return Err(error);
        }
        libc::munmap(base, head);
        libc::munmap(start.byte_add(len), HUGE_PAGE - head);
        Ok(start)
    }
}

/// Moves a mapping to such an address, and makes it `len` bytes long.
///
/// # Safety
/// Nothing refers to the old addresses afterwards.
pub(crate) unsafe fn move_to_huge_page(
    (start, old_len): (*mut c_void, usize),
    len: usize,
) -> io::Result<*mut c_void> {
    let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
    // UCX puts a hook of its own on the C library's `mremap`, and that drops the new address.
    // SAFETY: the new place has been reserved for this.
    at_huge_page(len, |at| unsafe {
        libc::syscall(libc::SYS_mremap, start, old_len, len, flags, at) as *mut c_void
    })
}

/// All of a file, shared, to read and to write.
pub struct FileMap {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and this gives out only raw pointers.
unsafe impl Send for FileMap {}
// SAFETY: as above.
unsafe impl Sync for FileMap {}

impl FileMap {
    pub fn new(file: &File) -> io::Result<Self> {
        Self::with_room(file, 0)
    }

    fn with_room(file: &File, room: usize) -> io::Result<Self> {
        let (len, rights) = (file.metadata()?.len() as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: it replaces no mapping.
        let map =
            |at, flags| unsafe { mm::mmap(at, len, rights, flags | MapFlags::SHARED, file, 0) };
        Ok(Self { start: place(len + room, map)?, len })
    }

    /// The file has grown to `len`. The mapping may move.
    pub fn grow(&mut self, file: &File, len: usize) -> io::Result<()> {
        let old = (self.start.as_ptr().cast(), self.len);
        let wants_huge_pages = len >= HUGE_PAGE && getrlimit(Resource::As).current.is_none();
        // SAFETY: the mapping is this value's own, and `&mut self` rules out any borrow.
        let start = unsafe {
            match IS_ENABLED.load(Relaxed) {
                true if mm::mremap(old.0, old.1, len, MremapFlags::empty()).is_ok() => old.0,
                true => return Self::with_room(file, ROOM_TO_GROW).map(|map| *self = map),
                // That takes both ranges of addresses for a moment.
                false if wants_huge_pages => move_to_huge_page(old, len)?,
                false => mm::mremap(old.0, old.1, len, MremapFlags::MAYMOVE)?,
            }
        };
        (self.start, self.len) = (NonNull::new(start.cast()).expect("it is mapped"), len);
        Ok(())
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Takes the page faults from this offset on now, in huge pages if the file can have them.
    pub fn populate(&self, from: usize) {
        for (from, advice) in [(0, Advice::LinuxHugepage), (from, Advice::LinuxPopulateWrite)] {
            // SAFETY: the advice changes no contents. It is a hint, which old kernels refuse.
            let _ = unsafe { mm::madvise(self.as_ptr().add(from).cast(), self.len - from, advice) };
        }
    }
}

impl Drop for FileMap {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the memory any more.
        unsafe { libc::munmap(self.as_ptr().cast(), self.len) };
    }
}

pub fn inode_of(descriptor: RawFd) -> Option<Inode> {
    // SAFETY: one that is not open only gives an error.
    let status = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(descriptor) }).ok()?;
    Some((status.st_dev, status.st_ino))
}

/// Ours have the numbers from this one on.
pub fn first_descriptor() -> RawFd {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    FIRST_DESCRIPTOR.min(limit / 4 * 3) as RawFd
}

/// Moves a descriptor that stays open out of the way of the program's numbers.
pub fn descriptor<T: Into<OwnedFd> + From<OwnedFd>>(file: T) -> T {
    if !IS_ENABLED.load(Relaxed) {
        return file;
    }
    let old = file.into();
    // With no number left up there, it stays where it is.
    let new = rustix::io::fcntl_dupfd_cloexec(&old, first_descriptor()).unwrap_or(old);
    let (mut all, number) = (locked(&DESCRIPTORS), new.as_raw_fd());
    all.retain(|&(other, _)| other != number);
    all.extend(inode_of(number).map(|inode| (number, inode)));
    new.into()
}

pub fn is_own(descriptor: RawFd) -> bool {
    let is_it = |&(number, inode): &(_, _)| number == descriptor && inode_of(number) == Some(inode);
    locked(&DESCRIPTORS).iter().any(is_it)
}

/// The addresses of the statics that are set apart.
pub fn statics() -> Range<usize> {
    unsafe extern "C" {
        static __start_ftcore_apart: u8;
        static __stop_ftcore_apart: u8;
    }
    (&raw const __start_ftcore_apart).addr()..(&raw const __stop_ftcore_apart).addr()
}
