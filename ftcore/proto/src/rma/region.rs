//! The memory of windows and protected values, and who has borrowed it.

use std::any::TypeId;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::at::{At, Shape};
use super::owned::Owned;
use super::segment::Segment;
use crate::error::{Error, Result};
use crate::hash;
use crate::memory::{Allocator, HostMemory, Pages};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct RegionId(pub u32);

impl RegionId {
    /// Its bit in a set of windows. Sharing a bit only makes a batch wait longer.
    pub fn bit(self) -> u64 {
        1 << (self.0 % 64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// Saved, and open to remote access.
    Window,
    /// Open to remote access, but not saved.
    Scratch,
    /// Saved only.
    Private,
    /// Open to remote access, and to the program's loads and stores with no borrow, as the windows
    /// of MPI and OpenSHMEM are. It is made inside a step, and its layer saves it.
    Unborrowed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Loan {
    Shared(u32),
    Exclusive,
}

const UNBORROWED: Loan = Loan::Shared(0);

/// How positions in a window are counted.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub element: usize,
    pub elements: usize,
    pub displacement_unit: Option<usize>,
}

impl Geometry {
    /// The first of the `bytes` that an access touches, if they are one run inside the window.
    pub fn start_of_run(&self, at: At, bytes: usize) -> Option<usize> {
        let start = match (at.0, self.displacement_unit) {
            (Shape::Run { offset }, None) => offset.checked_mul(self.element)?,
            (Shape::Displaced { displacement }, Some(unit)) => displacement.checked_mul(unit)?,
            _ => return None,
        };
        (start.checked_add(bytes)? <= self.elements * self.element).then_some(start)
    }
}

/// Where a region's pages come from.
#[derive(Clone)]
struct Source {
    private: Allocator,
    /// Tried first, for a window that the ranks of its host may access directly.
    shared: Option<Arc<dyn HostMemory>>,
    /// Whether they are part of an image of the process.
    is_programs: bool,
}

pub struct Region {
    pub name: String,
    pub element: usize,
    /// The bytes that one displacement stands for, if this is an untyped window.
    pub displacement_unit: Option<usize>,
    exposure: Exposure,
    source: Source,
    pages: Pages,
    len: usize,
    /// The length that the set-up code gave it.
    declared: usize,
    /// The same for the process that took the checkpoint which it was last restored from.
    declared_before: usize,
    /// Whether it has no memory yet, because the program's buffer that it stands for is restored
    /// straight from the store.
    is_deferred: bool,
    loan: Loan,
    /// The offset and the length of a counter that stays open to remote access during this loan.
    open_counter: Option<(usize, usize)>,
    /// Grows whenever the contents may have changed.
    version: u64,
    /// The value that stands in for the pages, if there is one.
    owned: Option<Box<dyn Owned>>,
    /// The memory of a window that has no pages, and whose positions are addresses.
    attached: Vec<Segment>,
    /// Whether the program polls it with plain loads, which rules out direct access.
    is_polled: bool,
    /// The offsets that it has in shared memory, if it is memory of the program's that grows in place.
    room: usize,
}

impl Region {
    fn new(
        source: Source,
        name: &str,
        exposure: Exposure,
        element: usize,
        len: usize,
    ) -> Result<Self> {
        let len = len.saturating_mul(element);
        let (name, pages) = (name.to_owned(), allocate(&source, name, len)?);
        let (declared, declared_before, loan) = (len, len, UNBORROWED);
        Ok(Self {
            name,
            element,
            exposure,
            source,
            pages,
            len,
            displacement_unit: None,
            declared,
            declared_before,
            is_deferred: false,
            loan,
            open_counter: None,
            version: 0,
            owned: None,
            attached: Vec::new(),
            is_polled: false,
            room: 0,
        })
    }

    fn encode(&mut self) -> Result<()> {
        assert!(self.owned.is_none() || !self.is_borrowed(), "{} is borrowed", self.name);
        if let Some(owned) = &mut self.owned
            && owned.encode().map_err(about(&self.name))?
        {
            (self.len, self.version) = (owned.bytes().len(), self.version + 1);
        }
        Ok(())
    }

    /// The length that the set-up code gave it, if it has another now.
    pub fn resized_from(&self) -> Option<usize> {
        (self.declared != self.len && !self.is_deferred).then_some(self.declared)
    }

    /// Declares an empty region to have this length, but leaves its memory to the next `resize`.
    pub fn defer(&mut self, len: usize) {
        (self.declared, self.is_deferred) = (len, true);
    }

    /// The length that it stands for, while it has no memory.
    pub fn deferred_len(&self) -> Option<usize> {
        self.is_deferred.then_some(self.declared)
    }

    /// It is being restored from a run whose set-up code gave it this length.
    pub fn was_declared_with(&mut self, len: usize) {
        self.declared_before = len;
    }

    /// Whether that run's set-up code gave it the same length as this one's.
    pub fn is_declared_as_before(&self) -> bool {
        self.declared == self.declared_before
    }

    pub fn is_saved(&self) -> bool {
        matches!(self.exposure, Exposure::Window | Exposure::Private)
    }

    /// Whether the program can see a store to it without taking the guard.
    pub fn is_unborrowed(&self) -> bool {
        self.exposure == Exposure::Unborrowed
    }

    /// Keeps it out of the next offers of direct access.
    pub fn note_polling(&mut self) {
        self.is_polled = true;
    }

    /// Makes this memory of the program's the window, whose positions count from its start.
    ///
    /// # Safety
    /// The memory is initialised, and stays mapped until the region has other memory or is dropped. The
    /// program neither writes bytes that an access is using, nor reads any that one is writing.
    pub unsafe fn place_at(&mut self, memory: Segment) {
        let start = NonNull::new(memory.address as *mut u8).unwrap_or(NonNull::dangling());
        self.len = memory.len;
        // SAFETY: it is initialised and outlives the pages, and is used only as bytes.
        self.move_to(unsafe { Pages::foreign(start) });
    }

    /// Lets an empty window grow in place to `room` bytes, in memory that the `host` can map.
    pub fn reserve(&mut self, host: Option<&dyn HostMemory>, room: usize) {
        self.room = room;
        if let Some(Ok(offset)) = host.map(|host| host.reserve(room)) {
            // SAFETY: the start is that of its memory, of which it has none yet.
            self.move_to(unsafe { Pages::foreign(self.pages.start()) }.shared_at(offset));
        }
    }

    /// Puts memory that such a window is about to grow by where the host can map it.
    ///
    /// # Safety
    /// As for [`HostMemory::place`]. The memory lies in the window's room.
    pub unsafe fn share(&mut self, host: &dyn HostMemory, memory: Segment) {
        let Some(first) = self.pages.shared_offset() else { return };
        let offset = first + (memory.address - self.address().addr()) as u64;
        // SAFETY: the same conditions.
        self.is_polled |= unsafe { host.place(offset, memory.bytes().into()) }.is_err();
    }

    /// Gives such a window this length.
    ///
    /// # Safety
    /// As for [`place_at`](Self::place_at).
    pub unsafe fn grow(&mut self, len: usize) {
        assert!(len <= self.room, "a window grows within its room");
        self.len = len;
    }

    /// Shares its memory again in a restored process. What it had of the old process is left alone.
    ///
    /// # Safety
    /// Its memory is mapped where it was.
    unsafe fn restore(&mut self, source: Source) -> Result<()> {
        std::mem::forget(std::mem::replace(&mut self.source, source));
        if self.pages.shared_offset().is_none() {
            return Ok(());
        }
        let (start, is_own) = (self.pages.start(), !self.pages.is_foreign());
        // SAFETY: the condition above.
        std::mem::forget(std::mem::replace(&mut self.pages, unsafe { Pages::foreign(start) }));
        let Some(host) = self.source.shared.clone() else { return Ok(()) };
        if self.len == 0 {
            self.reserve(Some(&*host), self.room);
            return Ok(());
        }
        let memory = NonNull::slice_from_raw_parts(start, self.len);
        // SAFETY: no origin has mapped it yet, and the program's other threads are stopped.
        let adopt = |offset| Ok((offset, unsafe { host.adopt(offset, memory) }?));
        let (offset, pages) =
            host.reserve(self.room.max(self.len)).and_then(adopt).map_err(|error| {
                Error::lost(format!("cannot share a window of {} bytes again: {error}", self.len))
            })?;
        if is_own {
            self.pages = pages;
        } else {
            std::mem::forget(pages);
            // SAFETY: as above.
            self.pages = unsafe { Pages::foreign(start) }.shared_at(offset);
        }
        Ok(())
    }

    /// Adds memory to an empty window, whose positions are then addresses.
    ///
    /// # Safety
    /// As for [`place_at`](Self::place_at), until it is detached.
    pub unsafe fn attach(&mut self, memory: Segment) {
        assert_eq!((self.len, self.element), (0, 1), "only an empty window has attached memory");
        self.attached.push(memory);
    }

    /// Its length, with all memory that is attached.
    pub(super) fn reachable_bytes(&self) -> usize {
        self.len + self.attached.iter().map(|memory| memory.len).sum::<usize>()
    }

    pub fn detach(&mut self, address: usize) {
        self.attached.retain(|memory| memory.address != address);
    }

    pub fn is_window(&self) -> bool {
        self.exposure != Exposure::Private
    }

    /// Takes `pages`, which hold a copy of the contents, for its memory.
    pub fn move_to(&mut self, pages: Pages) {
        assert!(!self.is_borrowed(), "{} is borrowed", self.name);
        self.pages = pages;
    }

    /// Leaves any memory that is not its own.
    pub fn own_memory(&mut self) -> Result<()> {
        if self.pages.is_foreign() {
            let pages = allocate(&self.source, &self.name, self.len)?;
            // SAFETY: both allocations have this length, and they are distinct.
            unsafe { pages.start().copy_from_nonoverlapping(self.pages.start(), self.len) };
            self.move_to(pages);
        }
        Ok(())
    }

    #[inline]
    pub fn is_borrowed(&self) -> bool {
        self.loan != UNBORROWED
    }

    pub fn is_being_written(&self) -> bool {
        self.loan == Loan::Exclusive
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub fn elements(&self) -> usize {
        // A division would be a tenth of a flush of one word.
        match self.element {
            1 => self.len,
            8 => self.len / 8,
            size => self.len / size,
        }
    }

    #[inline]
    pub fn geometry(&self) -> Geometry {
        let Self { element, displacement_unit, .. } = *self;
        Geometry { element, elements: self.elements(), displacement_unit }
    }

    /// Whether origins on this host may have mapped it.
    pub fn is_shareable(&self) -> bool {
        self.pages.shared_offset().is_some()
    }

    /// Where origins on this host can map it, if they may.
    pub fn shared_offset(&self) -> Option<u64> {
        self.pages.shared_offset().filter(|_| !self.is_polled && (self.room == 0 || self.len > 0))
    }

    /// For hints to the cache, and for the program to use a window that it need not borrow.
    pub fn address(&self) -> *const u8 {
        self.pages.start().as_ptr()
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        assert!(!self.is_being_written(), "{} is borrowed", self.name);
        if let Some(owned) = &self.owned {
            return owned.bytes();
        }
        // SAFETY: the pages hold `len` initialised bytes, and nobody may write them meanwhile.
        unsafe { std::slice::from_raw_parts(self.pages.start().as_ptr(), self.len) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(!self.is_borrowed(), "{} is borrowed", self.name);
        self.version += 1;
        if let Some(owned) = &mut self.owned {
            return owned.bytes_mut();
        }
        // SAFETY: the pages hold `len` initialised bytes, and there is no other reference to them.
        unsafe { std::slice::from_raw_parts_mut(self.pages.start().as_ptr(), self.len) }
    }

    pub fn assign(&mut self, bytes: &[u8]) -> Result<()> {
        self.resize(bytes.len())?;
        self.bytes_mut().copy_from_slice(bytes);
        Ok(())
    }

    /// Keeps the bytes that fit, and zeroes any new ones.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if self.is_borrowed() {
            return Err(Error::program(format!("{:?} is resized while borrowed", self.name)));
        }
        self.is_deferred = false;
        if let Some(owned) = &mut self.owned {
            owned.resize(len).map_err(about(&self.name))?;
            (self.len, self.version) = (len, self.version + 1);
        } else if len != self.len {
            let pages = allocate(&self.source, &self.name, len)?;
            // SAFETY: both allocations have at least the smaller length, and they are distinct.
            unsafe {
                pages.start().copy_from_nonoverlapping(self.pages.start(), len.min(self.len))
            };
            (self.pages, self.len) = (pages, len);
            self.version += 1;
        }
        Ok(())
    }

    /// Lends the memory, by the rules of a `RefCell`, until `give_back`.
    pub fn lend(&mut self, exclusive: bool) -> Result<NonNull<[u8]>> {
        self.loan = match (self.loan, exclusive) {
            (UNBORROWED, true) => Loan::Exclusive,
            (Loan::Shared(count), false) => Loan::Shared(count + 1),
            _ => return Err(Error::program(format!("{:?} is already borrowed", self.name))),
        };
        self.version += u64::from(exclusive);
        Ok(NonNull::slice_from_raw_parts(self.pages.start(), self.len))
    }

    /// As `lend`, for a handle that names a value of the type `owned`, or else plain bytes.
    pub fn lend_as(&mut self, owned: Option<TypeId>, exclusive: bool) -> Result<NonNull<[u8]>> {
        if self.owned.as_ref().map(|own| own.lends()) != owned {
            let why = format!("{:?} is borrowed through another job's handle", self.name);
            return Err(Error::program(why));
        }
        let bytes = self.lend(exclusive)?;
        match self.owned.as_mut().map(|own| own.lend()) {
            None => Ok(bytes),
            Some(Ok((address, may_change))) => {
                self.version += u64::from(may_change);
                Ok(NonNull::slice_from_raw_parts(address, 0))
            }
            Some(Err(error)) => {
                self.give_back();
                Err(about(&self.name)(error))
            }
        }
    }

    /// Lets flushes at the counter with this offset and length until the exclusive loan ends.
    ///
    /// # Safety
    /// The borrower makes no reference to the counter meanwhile.
    pub unsafe fn leave_open(&mut self, counter: (usize, usize)) {
        self.open_counter = Some(counter).filter(|_| self.is_being_written());
    }

    pub fn open_counter(&self) -> Option<(usize, usize)> {
        self.open_counter
    }

    /// Where the window as a whole cannot be had, the part with the `len` bytes at `position`, and its
    /// own position: that counter, or attached memory.
    #[inline]
    pub(super) fn part_with(&mut self, position: usize, len: usize) -> Option<(usize, &mut [u8])> {
        if self.open_counter == Some((position, len)) && position.saturating_add(len) <= self.len {
            // SAFETY: the counter is inside the pages, and by `leave_open` the borrower has no
            // reference to it.
            let counter = unsafe { self.pages.start().add(position) };
            // SAFETY: as above.
            return Some((position, unsafe {
                NonNull::slice_from_raw_parts(counter, len).as_mut()
            }));
        }
        self.attached.iter().find(|memory| memory.contains(position, len))?;
        // SAFETY: by `attach` the bytes are mapped, and the program leaves them to this access.
        Some((position, unsafe { Segment { address: position, len }.bytes() }))
    }

    pub fn give_back(&mut self) {
        self.open_counter = None;
        self.loan = match self.loan {
            Loan::Shared(count) => Loan::Shared(count - 1),
            Loan::Exclusive => UNBORROWED,
        };
        if let Some(owned) = &self.owned {
            self.len = owned.bytes().len();
        }
    }
}

fn no_such_window() -> Error {
    Error::program("an access names a window that this rank lacks")
}

fn about(name: &str) -> impl Fn(Error) -> Error {
    move |error| Error::program(format!("cannot protect {name:?}: {error}"))
}

fn allocate(source: &Source, name: &str, len: usize) -> Result<Pages> {
    let Source { private, shared, is_programs } = source;
    let shared = shared.as_ref().and_then(|host| match is_programs {
        true => host.allocate_for_program(len).ok(),
        false => host.allocate(len).ok(),
    });
    shared
        .map_or_else(
            || if *is_programs { (private.for_program)(len) } else { private.zeroed(len) },
            Ok,
        )
        .map_err(|error| Error::input(format!("cannot allocate {len} bytes for {name:?}: {error}")))
}

pub struct Regions {
    allocator: Allocator,
    host: Option<Arc<dyn HostMemory>>,
    /// What the set-up code has declared, which is all that a checkpoint knows of.
    all: Vec<Region>,
    /// The windows of a program on a layer. Their numbers follow those of `all`, and are used again.
    opened: Vec<Option<Region>>,
}

impl Regions {
    pub fn new(allocator: Allocator) -> Self {
        Self { allocator, host: None, all: Vec::new(), opened: Vec::new() }
    }

    /// Puts the windows that are declared from now on where the host's other ranks can map them.
    pub fn share_windows(&mut self, host: Option<Arc<dyn HostMemory>>) {
        self.host = host;
    }

    fn source(&self, exposure: Exposure) -> Source {
        let shared = self.host.clone().filter(|_| exposure != Exposure::Private);
        Source { private: self.allocator, shared, is_programs: exposure == Exposure::Unborrowed }
    }

    /// Adds a region of `len` zeroed elements.
    pub fn declare(
        &mut self,
        name: &str,
        exposure: Exposure,
        element: usize,
        len: usize,
    ) -> Result<RegionId> {
        self.add(Region::new(self.source(exposure), name, exposure, element, len)?)
    }

    /// Adds a region that is a value of the program's.
    pub fn adopt(&mut self, name: &str, element: usize, owned: Box<dyn Owned>) -> Result<RegionId> {
        let source = self.source(Exposure::Private);
        let mut region = Region::new(source, name, Exposure::Private, element, 0)?;
        (region.len, region.owned) = (owned.bytes().len(), Some(owned));
        region.encode()?;
        self.add(region)
    }

    /// Adds a window of `len` zeroed bytes that is [`Exposure::Unborrowed`].
    pub fn open(&mut self, name: &str, len: usize) -> Result<RegionId> {
        let mut source = self.source(Exposure::Unborrowed);
        source.shared.take_if(|_| len == 0);
        let region = Region::new(source, name, Exposure::Unborrowed, 1, len)?;
        let slot = self.opened.iter().position(Option::is_none).unwrap_or_else(|| {
            self.opened.push(None);
            self.opened.len() - 1
        });
        self.opened[slot] = Some(region);
        Ok(RegionId((self.all.len() + slot) as u32))
    }

    /// Removes such a window. Its memory lasts as long as the result.
    pub fn close(&mut self, id: RegionId) -> Result<Region> {
        let slot = (id.0 as usize).checked_sub(self.all.len());
        slot.and_then(|slot| self.opened.get_mut(slot)?.take()).ok_or_else(no_such_window)
    }

    /// Takes over the windows that a restored process had opened.
    ///
    /// # Safety
    /// Their memory is mapped where it was, and nothing else of `old` is used.
    pub unsafe fn take_over(&mut self, old: &mut Self) -> Result<()> {
        let source = self.source(Exposure::Unborrowed);
        std::mem::swap(&mut self.opened, &mut old.opened);
        // SAFETY: the same conditions.
        self.opened.iter_mut().flatten().try_for_each(|it| unsafe { it.restore(source.clone()) })
    }

    pub fn has_unborrowed_window(&self) -> bool {
        self.opened.iter().any(Option::is_some)
    }

    /// The offset and the length of each window that origins may map.
    pub fn shared_windows(&self) -> Vec<(u64, usize)> {
        let all = self.all.iter().chain(self.opened.iter().flatten());
        all.filter_map(|region| Some((region.shared_offset()?, region.len))).collect()
    }

    /// The windows may have been written with no borrow.
    pub fn touch_windows(&mut self) {
        self.iter_mut().filter(|region| region.is_window()).for_each(|region| region.version += 1);
    }

    /// Origins have written to this set of windows directly.
    #[inline]
    pub fn touch(&mut self, mut windows: u64) {
        while windows != 0 {
            if let Some(region) = self.all.get_mut(windows.trailing_zeros() as usize) {
                region.version += 1;
            }
            windows &= windows - 1;
        }
    }

    fn add(&mut self, region: Region) -> Result<RegionId> {
        assert!(self.opened.is_empty(), "state is declared before any window is opened");
        if self.iter().any(|other| other.name == region.name) {
            return Err(Error::program(format!("{:?} is declared twice", region.name)));
        }
        self.all.push(region);
        Ok(RegionId(self.all.len() as u32 - 1))
    }

    #[inline]
    pub fn get_mut(&mut self, id: RegionId) -> Result<&mut Region> {
        let region = match (id.0 as usize).checked_sub(self.all.len()) {
            None => self.all.get_mut(id.0 as usize),
            Some(slot) => self.opened.get_mut(slot).and_then(Option::as_mut),
        };
        region.ok_or_else(no_such_window)
    }

    pub fn get(&self, id: RegionId) -> Result<&Region> {
        let region = match (id.0 as usize).checked_sub(self.all.len()) {
            None => self.all.get(id.0 as usize),
            Some(slot) => self.opened.get(slot).and_then(Option::as_ref),
        };
        region.ok_or_else(no_such_window)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Region> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, Region> {
        self.all.iter_mut()
    }

    /// Brings every region's bytes up to date with its value, as a checkpoint needs them.
    pub fn encode(&mut self) -> Result<()> {
        self.iter_mut().try_for_each(Region::encode)
    }

    /// The set of windows that a local borrow keeps remote accesses out of.
    pub fn borrowed(&self) -> u64 {
        let lent = |(_, r): &(u32, &Region)| r.is_borrowed() && r.exposure != Exposure::Private;
        (0..).zip(&self.all).filter(lent).fold(0, |set, (id, _)| set | RegionId(id).bit())
    }

    /// The bytes that a checkpoint saves.
    pub fn state_bytes(&self) -> usize {
        self.iter().filter(|region| region.is_saved()).map(|region| region.len).sum()
    }

    pub fn total_bytes(&self) -> usize {
        self.iter().map(|region| region.len).sum()
    }

    /// The same on ranks that declared the same names and types in the same order.
    pub fn signature(&self) -> u64 {
        self.iter().fold(0, |so_far, r| {
            // As in MPI, an untyped window is known by its place in the order alone.
            let name = if r.displacement_unit.is_some() { "" } else { &r.name };
            let name = hash::of_bytes(name.as_bytes());
            hash::of_words(&[so_far, name, r.element as u64, r.exposure as u64])
        })
    }
}
