//! A process's shared memory: one sparse `memfd`, which peers on its host open through `/proc`.
//!
//! It needs no room in `/dev/shm`, and goes with the last process that has it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use ftcore_proto::hash;
use ftcore_proto::memory::{HostMemory, Identity, Pages, Pool};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::mm::{self, MremapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use crate::apart::{self, Holder};
use crate::connection::host_name;
use crate::host_command::start_time_of;
use crate::huge_pages::{self, HUGE_PAGES};
use crate::pid::Pid;
use crate::{HUGE_PAGE, locked};

/// Linux has it from 6.1 on. It gives huge pages even where shared memory gets none by default.
const MADV_COLLAPSE: i32 = 25;
/// A program that asks for more at once may mean to use only a part of it.
const MOST_TOUCHED: usize = 1 << 30;

pub struct SharedMemory {
    sparse: Arc<SparseFile>,
    identity: Identity,
}

struct SparseFile {
    file: File,
    extents: Mutex<Extents>,
}

#[derive(Default)]
struct Extents {
    /// The ends of those in use, by their offsets.
    live: BTreeMap<u64, u64>,
    /// The file's length, which only grows.
    end: u64,
}

impl SparseFile {
    /// Lengthens the file, and returns where the new part starts.
    fn extend(&self, len: usize) -> io::Result<u64> {
        let mut extents = locked(&self.extents);
        let offset = extents.end.next_multiple_of(alignment(len) as u64);
        let end = offset.checked_add(len as u64).ok_or(io::ErrorKind::OutOfMemory)?;
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| end > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.set_len(end)?;
        extents.end = end;
        extents.live.insert(offset, end);
        Ok(offset)
    }

    /// Frees an extent, with the free ones around it: a peer that still maps one may have touched it since.
    fn free(&self, offset: u64) {
        let Extents { live, end } = &mut *locked(&self.extents);
        live.remove(&offset);
        let start = live.range(..offset).next_back().map_or(0, |(_, &end)| end);
        let end = live.range(offset..).next().map_or(*end, |(&start, _)| start);
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // If it fails, the memory goes with the process.
        let _ = fallocate(&self.file, flags, start, end - start);
    }
}

/// Whether `/proc` shows this for the shared memory of some process.
pub fn is_shared_memory(path: &[u8]) -> bool {
    path.starts_with(b"/memfd:ftcore-")
}

/// What `/proc` shows for the file. It tells it from any other that has the same descriptor.
fn name_of(pid: u32, start_time: u64) -> String {
    format!("ftcore-{pid}-{start_time}")
}

/// A process id means the same only under one kernel, and in one namespace.
pub(crate) fn this_host() -> io::Result<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let namespace = fs::metadata("/proc/self/ns/pid")?.ino();
    Ok(hash::of_bytes(format!("{boot} {namespace} {}", host_name()).as_bytes()))
}

pub(crate) fn open_file_of(owner: &Identity) -> io::Result<File> {
    let path = format!("/proc/{}/fd/{}", owner.pid, owner.file);
    let name = format!("/memfd:{} (deleted)", name_of(owner.pid, owner.start_time));
    let is_it = |path: &str| fs::read_link(path).is_ok_and(|link| link.as_os_str() == &*name);
    // Before, so that nothing else is opened, and after, so that nothing else is mapped.
    let file = is_it(&path).then(|| File::options().read(true).write(true).open(&path));
    let file = file.transpose()?.filter(|it| is_it(&format!("/proc/self/fd/{}", it.as_raw_fd())));
    file.ok_or(io::ErrorKind::NotFound.into())
}

/// A pool that the peers on this host can read, and where they find it.
///
/// Fresh shared memory in small pages costs ten times what private huge pages do, which is more than
/// the copy that it saves. So the pool is private for as long as the kernel gives it no huge ones.
pub fn shared_pool() -> (Pool, Option<Identity>) {
    let pool = Pool::new(HUGE_PAGES);
    let Ok(memory) = SharedMemory::new() else { return (pool, None) };
    let (identity, mut refusals) = (memory.identity, 0_u32);
    let arenas = move |len| {
        let is_worth_a_try = refusals == 0 || refusals.is_power_of_two();
        let arena = is_worth_a_try.then(|| memory.allocate_huge(len).ok()).flatten();
        refusals = if arena.is_some() { 0 } else { refusals.saturating_add(1) };
        arena
    };
    (pool.shared(Box::new(arenas)), Some(identity))
}

impl SharedMemory {
    pub fn new() -> io::Result<Self> {
        let pid = crate::pid::own();
        let start_time = start_time_of(pid).ok_or(io::ErrorKind::Unsupported)?;
        let file = File::from(memfd_create(name_of(pid, start_time), MemfdFlags::CLOEXEC)?);
        let (file, host) = (apart::descriptor(file), this_host()?);
        let identity = Identity { host, pid, file: file.as_raw_fd() as u32, start_time };
        Ok(Self { sparse: Arc::new(SparseFile { file, extents: Mutex::default() }), identity })
    }

    fn new_mapping(&self, len: usize, holder: Holder) -> io::Result<(Mapping, u64)> {
        // The reservation comes first, since only private memory is refused for its size.
        let mut mapping = Mapping::reserve(len, ProtFlags::READ | ProtFlags::WRITE, holder)?;
        let offset = self.sparse.extend(mapping.len)?;
        mapping.extent = Some((self.sparse.clone(), offset));
        mapping.map(&self.sparse.file, offset)?;
        Ok((mapping, offset))
    }

    fn allocate_for(&self, len: usize, holder: Holder) -> io::Result<Pages> {
        let (mapping, offset) = self.new_mapping(len, holder)?;
        if len >= HUGE_PAGE {
            huge_pages::note_touching(len, || mapping.touch());
        }
        Ok(mapping.into_pages().shared_at(offset))
    }

    /// As `allocate`, in huge pages or not at all. A forked child does not get them.
    fn allocate_huge(&self, len: usize) -> io::Result<Pages> {
        let (mapping, offset) = self.new_mapping(len, Holder::Library)?;
        let mut outcome = Ok(());
        huge_pages::note_touching(len, || outcome = mapping.collapse());
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(mapping.start.as_ptr().cast(), mapping.len, libc::MADV_DONTFORK) };
        outcome.map(|()| mapping.into_pages().shared_at(offset))
    }
}

impl HostMemory for SharedMemory {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn allocate(&self, len: usize) -> io::Result<Pages> {
        self.allocate_for(len, Holder::Library)
    }

    fn allocate_for_program(&self, len: usize) -> io::Result<Pages> {
        self.allocate_for(len, Holder::Program)
    }

    fn reserve(&self, len: usize) -> io::Result<u64> {
        self.sparse.extend(len)
    }

    unsafe fn place(&self, offset: u64, memory: NonNull<[u8]>) -> io::Result<()> {
        let (start, len) = (memory.cast::<u8>(), memory.len());
        // The pages are the caller's to unmap.
        let reserved = (start.as_ptr().cast(), len);
        let mapping = ManuallyDrop::new(Mapping { reserved, start, len, extent: None });
        mapping.map(&self.sparse.file, offset)?;
        if len <= MOST_TOUCHED {
            // Where the kernel has no huge pages, the program takes its page faults as it goes.
            huge_pages::note_touching(len, || _ = mapping.collapse());
        }
        Ok(())
    }

    unsafe fn adopt(&self, offset: u64, memory: NonNull<[u8]>) -> io::Result<Pages> {
        let (start, len) = (memory.cast::<u8>(), memory.len().next_multiple_of(page_size()));
        let copy = Mapping::reserve(len, ProtFlags::empty(), Holder::Library)?;
        copy.map(&self.sparse.file, offset)?;
        if len <= MOST_TOUCHED {
            huge_pages::note_touching(len, || _ = copy.collapse());
        }
        for at in (0..len).step_by(page_size()) {
            // SAFETY: both have this page, and the caller has the one to itself.
            unsafe {
                let page = NonNull::slice_from_raw_parts(start.add(at), page_size()).as_ref();
                // A page that was never touched takes no memory in the copy either.
                if page.iter().fold(0, |any, byte| any | byte) != 0 {
                    copy.start.add(at).copy_from_nonoverlapping(start.add(at), page_size());
                }
            }
        }
        let (from, to) = (copy.start.as_ptr().cast(), start.as_ptr().cast());
        // SAFETY: the same contents take the place of the caller's.
        unsafe { mm::mremap_fixed(from, len, len, MremapFlags::MAYMOVE, to) }?;
        let extent = Some((self.sparse.clone(), offset));
        Ok(Mapping { reserved: (to, len), start, len, extent }.into_pages().shared_at(offset))
    }

    fn map(&self, owner: &Identity, offset: u64, len: usize) -> io::Result<Pages> {
        let mapping = Mapping::reserve(len, ProtFlags::empty(), Holder::Library)?;
        mapping.map(&open_file_of(owner)?, offset)?;
        Ok(mapping.into_pages())
    }

    fn has_exited(&self, process: &Identity) -> bool {
        Pid::is_gone(process.pid)
            || start_time_of(process.pid).is_some_and(|start| start != process.start_time)
    }
}

/// Gives huge pages to as much of a new part of a file in memory as has room for them.
pub(crate) fn grow_in_huge_pages(file: &File, bytes: Range<usize>) -> io::Result<()> {
    let whole = bytes.start.next_multiple_of(HUGE_PAGE)..bytes.end / HUGE_PAGE * HUGE_PAGE;
    if whole.is_empty() {
        return Ok(());
    }
    // A range with no page in it is not collapsed. A write fails where a store would raise SIGBUS.
    let mut ends = whole.clone().step_by(HUGE_PAGE).map(|start| (start + HUGE_PAGE - 1) as u64);
    ends.try_for_each(|end| file.write_all_at(&[0], end))?;
    let mapping = Mapping::reserve(whole.len(), ProtFlags::empty(), Holder::Library)?;
    mapping.map(file, whole.start as u64)?;
    // SAFETY: the advice changes no contents. Where it is refused, the file gets small pages.
    unsafe { libc::madvise(mapping.start.as_ptr().cast(), mapping.len, MADV_COLLAPSE) };
    Ok(())
}

/// A huge page is mapped as one only where the address and the offset are both aligned to it.
fn alignment(len: usize) -> usize {
    if len >= HUGE_PAGE { HUGE_PAGE } else { page_size() }
}

struct Mapping {
    /// The addresses that it has, among which `start` is the first that is aligned.
    reserved: (*mut libc::c_void, usize),
    start: NonNull<u8>,
    len: usize,
    /// The file and the offset whose memory is freed with it, if it is this process's own.
    extent: Option<(Arc<SparseFile>, u64)>,
}

// SAFETY: a mapping belongs to the process, and not to a thread.
unsafe impl Send for Mapping {}

impl Mapping {
    fn reserve(len: usize, rights: ProtFlags, holder: Holder) -> io::Result<Self> {
        let too_large = || io::ErrorKind::OutOfMemory;
        let len = len.max(1).checked_next_multiple_of(page_size()).ok_or_else(too_large)?;
        let padded = len.checked_add(alignment(len) - page_size()).ok_or_else(too_large)?;
        let base = apart::map(padded, rights, holder)?;
        // SAFETY: the padding has room for the alignment.
        let start = unsafe { base.add(base.align_offset(alignment(len))) };
        Ok(Self { reserved: (base.as_ptr().cast(), padded), start, len, extent: None })
    }

    fn map(&self, file: &File, offset: u64) -> io::Result<()> {
        let (start, offset) = (self.start.as_ptr().cast(), offset as libc::off_t);
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: it replaces only addresses that were reserved for this.
        match unsafe { libc::mmap(start, self.len, protection, flags, file.as_raw_fd(), offset) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// Takes the page faults now, in huge pages if the kernel has them.
    fn touch(&self) {
        if self.collapse().is_err() || !self.len.is_multiple_of(HUGE_PAGE) {
            self.touch_every(page_size());
        }
    }

    fn collapse(&self) -> io::Result<()> {
        // A range with no page in it is not collapsed.
        self.touch_every(HUGE_PAGE);
        // SAFETY: the advice changes no contents.
        if unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, MADV_COLLAPSE) } != 0 {
            return Err(io::Error::last_os_error());
        }
        self.touch_every(HUGE_PAGE);
        Ok(())
    }

    fn touch_every(&self, stride: usize) {
        for offset in (0..self.len).step_by(stride) {
            // SAFETY: the offset is in the mapping, which is new and so all zeros.
            unsafe { self.start.add(offset).write_volatile(0) };
        }
    }

    fn into_pages(self) -> Pages {
        // SAFETY: a file's bytes are initialised, and stay mapped until `self` is dropped.
        unsafe { Pages::owned_by(self.start, Box::new(self)) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the memory any more.
        unsafe { libc::munmap(self.reserved.0, self.reserved.1) };
        if let Some((file, offset)) = &self.extent {
            file.free(*offset);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_that_a_peer_touches_after_they_were_freed_do_not_add_up() {
        let memory = SharedMemory::new().unwrap();
        let touched = |pages: Pages| {
            // SAFETY: the page is mapped, and no reference to it exists.
            unsafe { pages.start().write_volatile(7) };
            pages
        };
        let kept = touched(memory.allocate(100).unwrap());
        for _ in 0..100 {
            let own = memory.allocate(100).unwrap();
            let peers = memory.map(&memory.identity, own.shared_offset().unwrap(), 100).unwrap();
            drop(own);
            touched(peers);
        }
        assert_eq!(memory.sparse.file.metadata().unwrap().blocks() * 512, 2 * page_size() as u64);
        // SAFETY: as above.
        assert_eq!(unsafe { kept.start().read_volatile() }, 7);
    }
}
