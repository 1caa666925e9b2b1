//! The origin's side of a window in the program's own memory. Accesses gather in a batch for each
//! target, which travels as one message. Targets are named by their positions.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};

use ftcore_proto::hash;
use ftcore_proto::message::{AccessHead, BatchHead, Block, Combine, Segment, Tag};
use ftcore_proto::rma::LockChange;

use super::comm::Comm;
use super::memory::Memory;
use super::transfer::{Mode, Receive};

const HEAD: usize = size_of::<BatchHead>();
/// A batch is sent once it carries or fetches this much.
const FULL: usize = 32 << 10;
/// An origin waits for its target after this many bytes, which bounds what that has to hold.
const UNCONFIRMED: usize = 64 << 20;

/// The traffic with one target.
#[derive(Default)]
struct Lane {
    /// Empty, or room for a head and then accesses.
    batch: Vec<u8>,
    /// Where its results go, and their bytes.
    results: Vec<Box<dyn Memory>>,
    fetching: usize,
    /// The bytes that have been sent since a reply was last asked for.
    unconfirmed: usize,
    replies: VecDeque<(Receive, Vec<Box<dyn Memory>>)>,
    /// How many replies have been received.
    received: u64,
    is_counted: bool,
}

/// When an access's result will be there.
#[derive(Clone, Copy)]
pub struct Completion {
    target: usize,
    replies: u64,
}

#[derive(Default)]
struct Epochs {
    /// By target: whether the lock was really taken.
    locks: BTreeMap<usize, bool>,
    started: Option<Vec<usize>>,
    /// The word from each origin that it has completed.
    posted: Option<Vec<Receive>>,
}

/// Its methods wait by themselves, and all of them belong inside a call.
pub struct Window {
    pub comm: Comm,
    lanes: RefCell<BTreeMap<usize, Lane>>,
    epochs: RefCell<Epochs>,
}

impl Window {
    /// All members call it, and must then synchronise before any access. Displacements count `unit`
    /// bytes from the address `base`. The window has no memory until some is attached.
    pub fn new(parent: &Comm, (base, unit): (usize, usize), combine: Combine) -> Self {
        let comm = parent.duplicate();
        comm.handle.is_window.set(true);
        comm.endpoint.driver().state.exposed_windows().expose(comm.context, (base, unit), combine);
        Self { comm, lanes: RefCell::default(), epochs: RefCell::default() }
    }

    /// Opens memory to accesses, and makes it part of every checkpoint.
    ///
    /// # Safety
    /// It stays valid until it is detached or the window is freed, and the program leaves alone any
    /// part that an access may be using.
    pub unsafe fn attach(&self, segment: Segment) {
        let mut driver = self.comm.endpoint.driver();
        // SAFETY: the caller's promise.
        unsafe { driver.state.exposed_windows().attach(self.comm.context, segment) };
    }

    pub fn detach(&self, address: usize) {
        self.comm.endpoint.driver().state.exposed_windows().detach(self.comm.context, address);
    }

    /// All members call it.
    pub fn free(&self) {
        self.fence();
        self.comm.endpoint.driver().state.exposed_windows().withdraw(self.comm.context);
    }

    fn with_lane<T>(&self, target: usize, work: impl FnOnce(&mut Lane) -> T) -> T {
        let mut lanes = self.lanes.borrow_mut();
        let lane = lanes.entry(target).or_default();
        let value = work(lane);
        let is_open = !lane.batch.is_empty() || lane.unconfirmed > 0 || !lane.replies.is_empty();
        let was_open = std::mem::replace(&mut lane.is_counted, is_open);
        self.comm.endpoint.add_unfinished(isize::from(is_open) - isize::from(was_open));
        value
    }

    /// Adds an access, whose operands may be reused at once. A compare-and-swap has the expected
    /// value first. `result` has the length of the blocks, and is given if the access fetches.
    pub fn access(
        &self,
        target: usize,
        (head, blocks): (AccessHead, &[Block]),
        operands: &[u8],
        result: Option<Box<dyn Memory>>,
    ) {
        let is_far_ahead = self.with_lane(target, |lane| {
            lane.batch.resize(lane.batch.len().max(HEAD), 0);
            lane.batch.extend_from_slice(bytemuck::bytes_of(&head));
            lane.batch.extend_from_slice(bytemuck::cast_slice(blocks));
            lane.fetching += result.as_ref().map_or(0, |result| result.size());
            lane.results.extend(result);
            if lane.batch.len() + operands.len() + lane.fetching < FULL {
                lane.batch.extend_from_slice(operands);
            } else {
                self.send(target, lane, operands, (LockChange::NONE, false));
            }
            lane.unconfirmed > UNCONFIRMED
        });
        if is_far_ahead {
            self.flush(&[target]);
        }
    }

    /// Sends the batch, with `tail` at its end.
    fn send(
        &self,
        target: usize,
        lane: &mut Lane,
        tail: &[u8],
        (lock, confirms): (LockChange, bool),
    ) {
        let Comm { endpoint, context, members, .. } = &self.comm;
        let wants_reply = confirms || !lane.results.is_empty();
        let head = BatchHead { lock: lock.0.into(), wants_reply: wants_reply.into() };
        lane.batch.resize(lane.batch.len().max(HEAD), 0);
        lane.batch[..HEAD].copy_from_slice(bytemuck::bytes_of(&head));
        let to = members[target];
        let _ = endpoint.send(to, (*context, Tag::ACCESS), [&lane.batch, tail], Mode::Buffered);
        lane.unconfirmed += lane.batch.len() + tail.len();
        lane.batch.clear();
        if wants_reply {
            let reply = endpoint.post(*context, Some(to), Some(Tag::REPLY));
            lane.replies.push_back((reply, std::mem::take(&mut lane.results)));
            (lane.unconfirmed, lane.fetching) = (0, 0);
        }
    }

    /// Sends what has gathered for a target, and says when all that it fetches will be there. With
    /// `is_remote`, that is also when all of it has taken effect.
    pub fn start_completion(&self, target: usize, is_remote: bool) -> Completion {
        self.with_lane(target, |lane| {
            if !lane.batch.is_empty() || is_remote && lane.unconfirmed > 0 {
                self.send(target, lane, &[], (LockChange::NONE, is_remote));
            }
            Completion { target, replies: lane.received + lane.replies.len() as u64 }
        })
    }

    /// Poll it in a wait or a test.
    pub fn poll(&self, Completion { target, replies }: Completion) -> Option<()> {
        let endpoint = &self.comm.endpoint;
        self.with_lane(target, |lane| {
            while lane.received < replies {
                let (reply, results) = lane.replies.front_mut()?;
                scatter(&reply.poll_whole(endpoint)?.1, results);
                lane.replies.pop_front();
                lane.received += 1;
            }
            Some(())
        })
    }

    fn complete_all(&self, targets: &[usize], is_remote: bool) {
        if let &[target] = targets {
            let completion = self.start_completion(target, is_remote);
            return self.comm.endpoint.wait(|| self.poll(completion));
        }
        let all: Vec<_> = targets.iter().map(|&to| self.start_completion(to, is_remote)).collect();
        all.into_iter().for_each(|completion| self.comm.endpoint.wait(|| self.poll(completion)));
    }

    pub fn flush(&self, targets: &[usize]) {
        self.complete_all(targets, true);
    }

    pub fn flush_local(&self, targets: &[usize]) {
        self.complete_all(targets, false);
    }

    /// Those with accesses that are not complete.
    pub fn busy_targets(&self) -> Vec<usize> {
        let lanes = self.lanes.borrow();
        lanes.iter().filter(|(_, lane)| lane.is_counted).map(|(&target, _)| target).collect()
    }

    pub fn fence(&self) {
        self.flush(&self.busy_targets());
        self.comm.endpoint.block_on(self.comm.collective().barrier());
    }

    pub fn is_locked(&self, target: usize) -> bool {
        self.epochs.borrow().locks.contains_key(&target)
    }

    fn toggle_lock(&self, target: usize) {
        let locks = &self.comm.handle.locks;
        locks.set(locks.get() ^ hash::of_words(&[target as u64]));
    }

    fn change_lock(&self, target: usize, change: LockChange) {
        self.with_lane(target, |lane| self.send(target, lane, &[], (change, true)));
    }

    /// With `is_exclusive` of `None` no lock is taken, as the program knows of no conflict.
    pub fn lock(&self, target: usize, is_exclusive: Option<bool>) {
        self.epochs.borrow_mut().locks.insert(target, is_exclusive.is_some());
        self.toggle_lock(target);
        if let Some(is_exclusive) = is_exclusive {
            self.change_lock(
                target,
                if is_exclusive { LockChange::EXCLUDE } else { LockChange::SHARE },
            );
            self.flush(&[target]);
        }
    }

    pub fn unlock(&self, targets: &[usize]) {
        for &target in targets {
            self.toggle_lock(target);
            if self.epochs.borrow_mut().locks.remove(&target) == Some(true) {
                self.change_lock(target, LockChange::RELEASE);
            }
        }
        self.flush(targets);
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
        self.flush(&targets);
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

fn scatter(mut bytes: &[u8], results: &mut [Box<dyn Memory>]) {
    for result in results {
        let (own, rest) = bytes.split_at(result.size());
        result.unpack(own);
        bytes = rest;
    }
}
