//! The windows of MPI and OpenSHMEM. Each is a region of bytes at every member, which is accessed and
//! locked as those of [`Step`](crate::Step) are. Targets are named by their positions.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use ftcore_proto::error::Result;
use ftcore_proto::hash;
use ftcore_proto::ids::Rank;
use ftcore_proto::message::Tag;
use ftcore_proto::rank::RankState;
use ftcore_proto::rma::{Access, Arithmetic, LockChange, Region, RegionId, Segment, Verb};

use super::accesses::NO_LOCK;
use super::comm::Comm;
use super::endpoint::Endpoint;
use super::origin::AccessBuffers;
use super::transfer::{Mode, Receive};

/// Bytes of a window, counted from the start of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub offset: i64,
    pub len: u64,
}

/// An access of a request, which is complete here once its target has been flushed.
#[derive(Clone, Copy)]
pub struct Completion(usize);

/// One member's part of a window, before the members have told each other of theirs.
pub struct WindowPart {
    region: RegionId,
    /// `None` if memory is attached to it later, and so positions are addresses.
    memory: Option<Segment>,
}

/// Prepares the memory that a window is going to grow by.
pub struct Growth {
    endpoint: Rc<Endpoint>,
    region: RegionId,
}

impl Growth {
    /// Puts it where the ranks of this host can map it.
    ///
    /// # Safety
    /// It is whole pages within the window's room, which have just been mapped.
    pub unsafe fn prepare(&self, memory: Segment) {
        // SAFETY: the conditions are the same.
        let shared = unsafe { self.endpoint.driver().state.share_growth(self.region, memory) };
        shared.unwrap_or_else(|error| self.endpoint.fail(&error));
    }
}

/// What an origin has to know of a member.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Member {
    region: RegionId,
    /// The bytes that one displacement stands for.
    unit: u32,
}

#[derive(Default)]
struct Epochs {
    /// By target: how the lock was taken, if it really was.
    locks: BTreeMap<usize, LockChange>,
    /// Whether the program holds a shared lock on its own part alone, under which it may poll.
    polls_under_lock: bool,
    started: Option<Vec<usize>>,
    /// The word from each origin that it has completed.
    posted: Option<Vec<Receive>>,
}

/// Its methods wait by themselves. All of them belong inside a call, unless they say otherwise.
pub struct Window {
    pub comm: Comm,
    members: Vec<Member>,
    is_dynamic: bool,
    is_withheld: Cell<bool>,
    /// Keeps allocated memory from the window's end until this is dropped.
    freed: Cell<Option<Region>>,
    epochs: RefCell<Epochs>,
}

/// Waits until a change of this rank's windows has been made.
fn change<T>(comm: &Comm, change: impl FnMut(&mut RankState) -> Option<Result<T>>) -> Result<T> {
    comm.endpoint.until(change)
}

/// The same for one that cannot fail, since a window has its region until it is freed.
fn expect_change<T>(comm: &Comm, work: impl FnMut(&mut RankState) -> Option<Result<T>>) -> T {
    change(comm, work).unwrap_or_else(|error| comm.endpoint.fail(&error))
}

impl WindowPart {
    /// Zeroed memory that the ranks of this host may access directly.
    pub fn allocate(comm: &Comm, len: usize) -> Result<Self> {
        let (region, memory) = change(comm, |state| state.open_window(len))?;
        Ok(Self { region, memory: Some(memory) })
    }

    /// Memory of the program's, which is accessed by message.
    ///
    /// # Safety
    /// It is initialised, and stays mapped until the window is freed. The program neither writes bytes
    /// that an access may be using, nor has a reference to any that one may be writing.
    pub unsafe fn over(comm: &Comm, memory: Segment) -> Self {
        let Self { region, .. } = Self::dynamic(comm);
        // SAFETY: the conditions are the same.
        expect_change(comm, |state| unsafe { state.place_window(region, memory) });
        Self { region, memory: Some(memory) }
    }

    /// It has no memory until some is attached.
    pub fn dynamic(comm: &Comm) -> Self {
        Self { region: expect_change(comm, |state| state.open_window(0)).0, memory: None }
    }

    pub fn address(&self) -> usize {
        self.memory.map_or(0, |memory| memory.address)
    }
}

/// # Memory
impl Window {
    /// All members call it. A displacement at this one stands for `unit` bytes.
    pub fn new(parent: &Comm, WindowPart { region, memory }: WindowPart, unit: u32) -> Self {
        let comm = parent.duplicate();
        comm.handle.is_window.set(true);
        comm.handle.memory.borrow_mut().extend(memory);
        let own = Member { region, unit };
        let all = comm.endpoint.block_on(comm.collective().all_gather(bytemuck::bytes_of(&own)));
        Self {
            members: bytemuck::pod_collect_to_vec(&all.concat()),
            is_dynamic: memory.is_none(),
            is_withheld: Cell::default(),
            freed: Cell::default(),
            epochs: RefCell::default(),
            comm,
        }
    }

    fn region(&self) -> RegionId {
        self.members[self.comm.position].region
    }

    /// Opens memory to accesses to a dynamic window, and makes it part of every checkpoint.
    ///
    /// # Safety
    /// As for [`WindowPart::over`], or until it is detached.
    pub unsafe fn attach(&self, memory: Segment) {
        self.comm.handle.memory.borrow_mut().push(memory);
        // SAFETY: the conditions are the same.
        expect_change(&self.comm, |state| unsafe { state.attach_memory(self.region(), memory) });
    }

    pub fn detach(&self, address: usize) {
        self.comm.handle.memory.borrow_mut().retain(|memory| memory.address != address);
        expect_change(&self.comm, |state| state.detach_memory(self.region(), address));
    }

    /// Lets a window that was made over no memory grow in place, to `room` bytes.
    pub fn make_room(&self, room: usize) -> Growth {
        let (endpoint, region) = (self.comm.endpoint.clone(), self.region());
        let reserved = endpoint.driver().state.reserve_window(region, room);
        reserved.unwrap_or_else(|error| endpoint.fail(&error));
        Growth { endpoint, region }
    }

    /// Makes this the memory of such a window. It begins where that did.
    ///
    /// # Safety
    /// As for [`WindowPart::over`]. All of it has been given to [`Growth::prepare`].
    pub unsafe fn grow(&self, memory: Segment) {
        self.comm.handle.memory.replace(vec![memory]);
        // SAFETY: the conditions are the same.
        expect_change(&self.comm, |state| unsafe { state.grow_window(self.region(), memory.len) });
    }

    /// The program may be polling its part with plain loads. So from now on that changes only inside
    /// its calls, where a replay changes it too.
    pub fn note_polling(&self) {
        if !self.is_withheld.replace(true) {
            expect_change(&self.comm, |state| state.withhold_window(self.region()));
        }
    }

    /// All members call it.
    pub fn free(&self) {
        self.fence();
        let held: Vec<_> = self.epochs.borrow().locks.keys().copied().collect();
        for target in held {
            self.forget_lock(target);
        }
        self.comm.handle.memory.take();
        self.freed.set(Some(expect_change(&self.comm, |state| state.close_window(self.region()))));
        self.comm.endpoint.stops.loans.update(|loans| loans + 1);
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let freed = usize::from(self.freed.take().is_some());
        self.comm.endpoint.stops.loans.update(|loans| loans - freed);
    }
}

/// # Accesses
///
/// Positions and lengths count bytes. Those of an atomic are whole numbers of its type.
impl Window {
    /// The position that a displacement stands for. It needs no call.
    #[inline]
    pub fn position(&self, target: usize, displacement: isize) -> usize {
        displacement.saturating_mul(self.members[target].unit as isize) as usize
    }

    #[inline(always)]
    fn address(&self, target: usize, (verb, arithmetic): (Verb, Arithmetic)) -> (Rank, Access) {
        let window = self.members[target].region;
        (self.comm.members[target], Access { verb, arithmetic, window, element: 1 })
    }

    /// Adds an access to one word, and needs no call. False if it has to be added as any other.
    #[inline(always)]
    pub fn try_word(
        &self,
        target: usize,
        what: (Verb, Arithmetic),
        (start, len): (usize, usize),
        buffers: &AccessBuffers,
    ) -> bool {
        self.comm.endpoint.issue_word(self.address(target, what), (start, len), buffers)
    }

    /// Adds an access to `len` bytes from `start` on.
    #[inline]
    pub fn access(
        &self,
        target: usize,
        what: (Verb, Arithmetic),
        (start, len): (usize, usize),
        buffers: AccessBuffers,
    ) {
        if !self.try_word(target, what, (start, len), &buffers) {
            self.comm.endpoint.issue(self.address(target, what), (&[start], len), buffers);
        }
    }

    /// Adds an access to `len` bytes at each of `starts`.
    pub fn access_each(
        &self,
        target: usize,
        what: (Verb, Arithmetic),
        (starts, len): (&[usize], usize),
        mut buffers: AccessBuffers,
    ) {
        // The blocks of one access lie in one piece of attached memory.
        if self.is_dynamic || starts.len() == 1 {
            for &start in starts {
                self.access(target, what, (start, len), buffers.split_off(what.0, len));
            }
        } else {
            self.comm.endpoint.issue(self.address(target, what), (starts, len), buffers);
        }
    }

    /// Adds an access to blocks of any lengths.
    pub fn access_blocks(
        &self,
        target: usize,
        what: (Verb, Arithmetic),
        (start, blocks): (usize, &[Block]),
        mut buffers: AccessBuffers,
    ) {
        let mut starts = Vec::new();
        for alike in blocks.chunk_by(|a, b| a.len == b.len) {
            starts.clear();
            starts.extend(alike.iter().map(|it| start.wrapping_add_signed(it.offset as isize)));
            let len = alike[0].len as usize;
            let own = buffers.split_off(what.0, alike.len() * len);
            self.access_each(target, what, (&starts, len), own);
        }
    }

    /// Runs `work` once all that has been asked of `target` so far is fetched.
    pub fn after_fetching(&self, target: usize, work: impl FnOnce() + 'static) {
        let rank = self.comm.members[target];
        self.comm.endpoint.accesses.borrow_mut().after_fetching(rank, Box::new(work));
    }

    /// Sends what has gathered for a target, and does not wait.
    #[inline]
    pub fn start_completion(&self, target: usize) -> Completion {
        self.comm.endpoint.send_accesses(self.comm.members[target]);
        Completion(target)
    }

    /// It waits for the results, since a test that could fail would need a determinant.
    pub fn poll(&self, Completion(target): Completion) -> Option<()> {
        (!self.comm.endpoint.threads.is_locking.get()).then(|| self.flush_local(target))
    }
}

/// # Synchronisation
///
/// Accesses to one rank keep their order across all windows, so a flush completes those of the others too.
impl Window {
    #[inline(always)]
    pub fn flush(&self, target: usize) {
        self.comm.endpoint.flush(self.comm.members[target], NO_LOCK);
    }

    #[inline]
    pub fn flush_local(&self, target: usize) {
        self.comm.endpoint.flush_local(self.comm.members[target]);
    }

    pub fn flush_all(&self) {
        self.comm.endpoint.flush_all(true);
    }

    pub fn flush_local_all(&self) {
        self.comm.endpoint.flush_all(false);
    }

    pub fn fence(&self) {
        self.flush_all();
        self.comm.endpoint.block_on(self.comm.collective().barrier());
    }

    pub fn is_locked(&self, target: usize) -> bool {
        self.epochs.borrow().locks.contains_key(&target)
    }

    pub fn has_locks(&self) -> bool {
        !self.epochs.borrow().locks.is_empty()
    }

    fn toggle_lock(&self, target: usize) {
        let locks = &self.comm.handle.locks;
        locks.set(locks.get() ^ hash::of_words(&[target as u64]));
    }

    /// With [`LockChange::NONE`] no lock is taken, as the program knows of no conflict.
    pub fn lock(&self, target: usize, change: LockChange) {
        // Others may write under their shared locks while the program loads under its own.
        if target == self.comm.position && change == LockChange::SHARE {
            self.comm.endpoint.until(RankState::bar_direct_writes);
            self.epochs.borrow_mut().polls_under_lock = true;
        }
        self.take_lock(target, change);
    }

    pub fn lock_all(&self, change: LockChange) {
        for target in 0..self.members.len() {
            self.take_lock(target, change);
        }
    }

    fn take_lock(&self, target: usize, change: LockChange) {
        let endpoint = &self.comm.endpoint;
        self.epochs.borrow_mut().locks.insert(target, change);
        self.toggle_lock(target);
        endpoint.accesses.borrow_mut().polled_epochs += 1;
        endpoint.stops.exclusive_locks.update(|it| it + usize::from(change == LockChange::EXCLUDE));
        if change != LockChange::NONE {
            endpoint.take_lock(self.comm.members[target], (self.members[target].region, change));
        }
    }

    /// What the flush that ends the epoch on a target does to its lock.
    fn release_of(&self, target: usize) -> (RegionId, LockChange) {
        match self.epochs.borrow().locks.get(&target) {
            None | Some(&LockChange::NONE) => NO_LOCK,
            Some(_) => (self.members[target].region, LockChange::RELEASE),
        }
    }

    fn forget_lock(&self, target: usize) {
        let (endpoint, epochs) = (&self.comm.endpoint, &mut *self.epochs.borrow_mut());
        let Some(change) = epochs.locks.remove(&target) else { return };
        endpoint.stops.exclusive_locks.update(|it| it - usize::from(change == LockChange::EXCLUDE));
        self.toggle_lock(target);
        endpoint.accesses.borrow_mut().polled_epochs -= 1;
        if target == self.comm.position && std::mem::take(&mut epochs.polls_under_lock) {
            endpoint.driver().state.allow_direct_writes();
        }
    }

    pub fn unlock(&self, target: usize) {
        self.comm.endpoint.flush(self.comm.members[target], self.release_of(target));
        self.forget_lock(target);
    }

    pub fn unlock_all(&self) {
        for (target, &rank) in self.comm.members.iter().enumerate() {
            self.comm.endpoint.start_flush(rank, self.release_of(target));
        }
        self.flush_all();
        for target in 0..self.members.len() {
            self.forget_lock(target);
        }
    }

    fn signal(&self, positions: &[usize], tag: Tag) {
        let Comm { endpoint, context, members, .. } = &self.comm;
        for &position in positions {
            let _ = endpoint.send(members[position], (*context, tag), [&[], &[]], Mode::Buffered);
        }
    }

    fn expect(&self, positions: &[usize], tag: Tag) -> Vec<Receive> {
        let Comm { endpoint, context, members, .. } = &self.comm;
        positions.iter().map(|&at| endpoint.post(*context, Some(members[at]), Some(tag))).collect()
    }

    /// This and the next three are false if they are out of turn.
    pub fn post(&self, origins: &[usize]) -> bool {
        let posted = &mut self.epochs.borrow_mut().posted;
        let is_in_turn = posted.is_none();
        if is_in_turn {
            self.signal(origins, Tag::POSTED);
            *posted = Some(self.expect(origins, Tag::COMPLETED));
            self.comm.endpoint.add_unfinished(1);
        }
        is_in_turn
    }

    pub fn start(&self, targets: Vec<usize>) -> bool {
        let (endpoint, is_in_turn) = (&self.comm.endpoint, self.epochs.borrow().started.is_none());
        if is_in_turn {
            for mut posted in self.expect(&targets, Tag::POSTED) {
                endpoint.wait(|| posted.poll(endpoint));
            }
            self.epochs.borrow_mut().started = Some(targets);
            endpoint.add_unfinished(1);
        }
        is_in_turn
    }

    pub fn complete(&self) -> bool {
        let Some(targets) = self.epochs.borrow_mut().started.take() else { return false };
        self.flush_all();
        self.signal(&targets, Tag::COMPLETED);
        self.comm.endpoint.add_unfinished(-1);
        true
    }

    /// Whether the origins of the post have completed. Poll it in a wait or a test.
    pub fn poll_exposure(&self) -> Option<bool> {
        let (endpoint, posted) = (&self.comm.endpoint, &mut self.epochs.borrow_mut().posted);
        let Some(waiting) = posted else { return Some(false) };
        while let Some(last) = waiting.last_mut() {
            last.poll(endpoint)?;
            waiting.pop();
        }
        *posted = None;
        endpoint.add_unfinished(-1);
        Some(true)
    }
}
