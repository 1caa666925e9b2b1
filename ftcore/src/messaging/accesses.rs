//! When the accesses of a program on a layer leave, and how it waits for them.
//!
//! Each batch is a flush, so a target applies it without waiting for more, and answers it.

use ftcore_os::turns;
use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rank::{RankState, Take, Want};
use ftcore_proto::rma::{Access, At, LockChange, RegionId, WordAccess, copy_bytes};

use super::endpoint::Endpoint;
use super::origin::{AccessBuffers, Accesses};
use crate::engine::Flusher;

pub(super) const NO_LOCK: (RegionId, LockChange) = (RegionId(0), LockChange::NONE);

/// A batch is sent once it carries or fetches this much.
const FULL: usize = 32 << 10;
/// The most bytes of a longer access in one batch, so that a target's journal has room for several.
const PIECE: usize = 64 << 10;
/// An origin waits for its target after this many bytes, which bounds what either has to hold. A batch
/// counts for `BATCH` bytes more than it has.
const UNCONFIRMED: usize = 64 << 20;
const BATCH: usize = 256;
/// A program that uses its own windows may be polling, so it gives way to others after this many times.
const OWN_PER_POLL: u32 = 16;
/// How often a wait looks at a window for each try that a direct flush gets, before it may sleep.
const LOOKS_PER_TRY: u32 = 8;

/// # Accesses
impl Endpoint {
    /// Adds an access to one word, unless others to its target are yet to be sent. It needs no call.
    #[inline(always)]
    pub(super) fn issue_word(
        &self,
        (rank, access): (Rank, Access),
        (start, len): (usize, usize),
        buffers: &AccessBuffers,
    ) -> bool {
        let fill = |out: &mut [u8]| {
            if !out.is_empty() {
                copy_bytes(out, buffers.operands);
            }
        };
        let Some(word) = WordAccess::new(access, start.into(), len, fill) else { return false };
        let mut accesses = self.accesses.borrow_mut();
        let Some(claim) = accesses.flusher.origin.issue_word(rank, &word) else { return false };
        accesses.note(claim, buffers.result);
        true
    }

    /// Adds an access to `len` bytes at each of `starts`, in pieces that each fit in a batch.
    pub(super) fn issue(
        &self,
        (rank, access): (Rank, Access),
        (starts, len): (&[usize], usize),
        mut buffers: AccessBuffers,
    ) {
        let (verb, room) = (access.verb, self.accesses.borrow().flusher.origin.room());
        let number = if verb.is_atomic() { access.arithmetic.number_type().size() } else { 1 };
        assert!(len.is_multiple_of(number), "an atomic is on whole numbers");
        assert!(verb.operands() < 2 || len == number, "a compare-and-swap is on one number");
        let longest = room.min(PIECE) / number * number;
        if let blocks @ 2.. = longest / (len + size_of::<u64>()) {
            for starts in starts.chunks(blocks) {
                let own = buffers.split_off(verb, starts.len() * len);
                self.issue_piece((rank, access), (starts, len), own);
            }
            return;
        }
        for &start in starts {
            for done in (0..len).step_by(longest) {
                let (start, len) = (start.saturating_add(done), longest.min(len - done));
                self.issue_piece((rank, access), (&[start], len), buffers.split_off(verb, len));
            }
        }
    }

    fn issue_piece(
        &self,
        (rank, access): (Rank, Access),
        (starts, len): (&[usize], usize),
        AccessBuffers { operands, result }: AccessBuffers,
    ) {
        let (at, indices) = match starts {
            &[start] => (At::from(start), 0),
            _ => (At::indexed(starts, len), starts.len() * size_of::<u64>()),
        };
        let load = || self.accesses.borrow().flusher.origin.load(rank);
        let (room, (sending, fetching)) = (self.accesses.borrow().flusher.origin.room(), load());
        if sending + indices + operands.len() > room || fetching + result.len() > room {
            self.send_accesses(rank);
        }
        let mut accesses = self.accesses.borrow_mut();
        let fill = &mut |_, out: &mut [u8]| out.copy_from_slice(operands);
        let cut = &mut |_| unreachable!("the piece fits in its batch");
        let claim = accesses.flusher.origin.issue(rank, access, at, starts.len() * len, fill, cut);
        accesses.note(claim.expect("it is whole blocks"), result);
        drop(accesses);
        let (sending, fetching) = load();
        if sending + fetching >= FULL {
            self.send_accesses(rank);
        }
    }

    /// Sends what has gathered for `rank`, and waits only if that is far behind.
    #[inline]
    pub(super) fn send_accesses(&self, rank: Rank) {
        if self.accesses.borrow().flusher.origin.is_incomplete(rank) {
            self.send_gathered(rank);
        }
    }

    #[inline(never)]
    fn send_gathered(&self, rank: Rank) {
        let mut accesses = self.accesses.borrow_mut();
        let (sending, fetching) = accesses.flusher.origin.load(rank);
        accesses.targets[rank.index()].unconfirmed += BATCH + sending + fetching;
        self.start_with(&mut accesses, rank, NO_LOCK);
        if accesses.targets[rank.index()].unconfirmed > UNCONFIRMED {
            self.finish_with(&mut accesses, rank);
        } else if !accesses.flusher.origin.awaits_reply(rank) {
            accesses.deliver(rank).unwrap_or_else(|error| self.fail(&error));
        }
    }

    /// Starts the flush of what has gathered for `rank`, which does not ask for a lock.
    pub(super) fn start_flush(&self, rank: Rank, lock: (RegionId, LockChange)) {
        self.start_with(&mut self.accesses.borrow_mut(), rank, lock);
    }

    /// A flush of this rank's own windows is complete on return, unless it asks for a lock.
    #[inline(always)]
    fn start_with(&self, accesses: &mut Accesses, rank: Rank, lock: (RegionId, LockChange)) {
        let is_plain = lock.1 == LockChange::NONE;
        if is_plain && !accesses.flusher.origin.is_incomplete(rank) {
            return;
        }
        let mut driver = self.driver();
        if rank != self.rank() {
            driver.state.begin_flush(accesses.polled_epochs > 0);
        }
        let is_done = is_plain
            && accesses.flusher.origin.has_word(rank)
            && accesses.flusher.complete_word(&mut driver, rank).is_some();
        drop(driver);
        if !is_done {
            self.start_any(accesses, rank, lock);
        }
        if rank == self.rank() {
            self.note_own_use(accesses);
        }
    }

    #[inline(never)]
    fn start_any(&self, accesses: &mut Accesses, rank: Rank, lock: (RegionId, LockChange)) {
        accesses.open(rank);
        let mut driver = self.driver();
        // A flush can go directly only once all earlier ones are answered.
        if accesses.flusher.origin.awaits_reply(rank) {
            driver.progress();
            accesses.collect(rank, &mut driver.state);
        }
        // It drains the journals that are due, so that they have room for the flushes of others.
        driver.state.serve();
        let started = accesses.flusher.start((&mut driver, self.scheduler()), &[rank], lock);
        driver.flush();
        drop(driver);
        started.unwrap_or_else(|error| self.fail(&error));
        if accesses.flusher.has_own_flush() && !lock.1.is_request() {
            self.serve(self.awaited(), RankState::serve_own);
        }
    }

    fn note_own_use(&self, accesses: &mut Accesses) {
        accesses.own_uses = accesses.own_uses.wrapping_add(1);
        if accesses.own_uses.is_multiple_of(OWN_PER_POLL) {
            self.driver().progress();
            self.scheduler().relax();
        }
    }

    /// Waits for the replies that `rank` owes. No message is taken meanwhile, since a target answers
    /// whatever its program does.
    #[inline(always)]
    fn finish_with(&self, accesses: &mut Accesses, rank: Rank) {
        if accesses.flusher.origin.awaits_reply(rank) {
            self.await_replies(accesses, rank);
        }
        let target = &accesses.targets[rank.index()];
        if target.fetches && target.unconfirmed > 0 && rank != self.rank() {
            self.driver().state.hear_results();
        }
        accesses.deliver(rank).unwrap_or_else(|error| self.fail(&error));
        accesses.close(rank);
    }

    #[inline(never)]
    fn await_replies(&self, accesses: &mut Accesses, rank: Rank) {
        self.until(|state| {
            state.serve();
            accesses.collect(rank, state).then_some(())
        });
    }

    /// Completes all accesses to `rank`, and gives up any lock of a window there.
    #[inline(always)]
    pub(super) fn flush(&self, rank: Rank, lock: (RegionId, LockChange)) {
        let accesses = &mut *self.accesses.borrow_mut();
        self.start_with(accesses, rank, lock);
        self.finish_with(accesses, rank);
    }

    /// Returns once this rank has the lock.
    pub(super) fn take_lock(&self, rank: Rank, lock: (RegionId, LockChange)) {
        // The lock's holder may be waiting for an earlier access.
        self.send_accesses(rank);
        let accesses = &mut *self.accesses.borrow_mut();
        self.start_with(accesses, rank, lock);
        let mut is_queued_here = accesses.flusher.has_own_flush();
        // Other threads may make calls meanwhile, but none of those may stop or use a window.
        self.threads.is_locking.set(true);
        // The lock's holder may be waiting for a message of its own to be taken.
        let is_granted = |state: &mut RankState| {
            if is_queued_here {
                is_queued_here = state.serve_own()?.is_none();
            }
            state.serve();
            let is_granted = !is_queued_here && accesses.collect(rank, state);
            Ok(is_granted.then(|| state.end_wait()).flatten())
        };
        self.without_stops(|| self.wait_and_take(false, is_granted));
        self.threads.is_locking.set(false);
        self.finish_with(accesses, rank);
    }

    /// Comes before any use of a window. It waits while another thread waits for a lock.
    #[inline(always)]
    pub fn await_windows(&self) {
        if self.threads.is_locking.get() {
            self.await_lock();
        }
    }

    #[cold]
    fn await_lock(&self) {
        turns::note_change();
        while self.threads.is_locking.get() {
            self.give_way(false);
        }
    }

    /// Sends all accesses to `rank`, and waits for what they fetch.
    #[inline]
    pub(super) fn flush_local(&self, rank: Rank) {
        let fetches = self.accesses.borrow().targets[rank.index()].fetches;
        if fetches { self.flush(rank, NO_LOCK) } else { self.send_accesses(rank) }
    }

    /// Does that for all ranks, or with `is_remote` completes all accesses.
    pub(super) fn flush_all(&self, is_remote: bool) {
        let mut open = self.accesses.borrow_mut().open_targets();
        // No target is everybody's first.
        open.sort_unstable_by_key(|&rank| (rank <= self.rank(), rank));
        for &rank in &open {
            self.send_accesses(rank);
        }
        let accesses = &mut *self.accesses.borrow_mut();
        for rank in open {
            if is_remote || accesses.targets[rank.index()].fetches {
                self.finish_with(accesses, rank);
            }
        }
    }

    /// Waits until `ready` gives a value. It takes urgent messages, and keeps operations in the background
    /// going. Timing decides when it ends, so each take has a determinant.
    fn wait_and_take<T>(
        &self,
        may_stop: bool,
        mut ready: impl FnMut(&mut RankState) -> Result<Option<T>>,
    ) -> T {
        loop {
            self.poll_background();
            self.tell_threads();
            let takes_all = self.has_background_work() || self.threads.are_several.get();
            let want = if takes_all { Want::Any } else { Want::Urgent };
            let outcome = self.serve(self.awaited(), |state| match ready(state)? {
                Some(value) => Ok(Some(Ok(value))),
                None => Ok(match state.take_packet(want) {
                    Take::Taken => Some(Err(Take::Taken)),
                    Take::Stop if may_stop => Some(Err(Take::Stop)),
                    Take::Nothing if may_stop && self.wants_stop(state) => Some(Err(Take::Stop)),
                    Take::Nothing if !may_stop && turns::is_wanted() => Some(Err(Take::Nothing)),
                    _ => None,
                }),
            });
            match outcome {
                Ok(value) => return value,
                Err(Take::Stop) => self.stop(),
                Err(Take::Nothing) => self.give_way(true),
                Err(_) => {}
            }
        }
    }

    /// Completes all accesses, and forgets all that has a part in the rank's memory for packets.
    pub(super) fn settle_accesses(&self) {
        self.flush_all(true);
        self.accesses.borrow_mut().flusher.origin.reset();
    }

    /// Follows that in a restored process, whose packets have other memory.
    pub(super) fn renew_accesses(&self) {
        let flusher = Flusher::new(&self.driver().state);
        std::mem::forget(std::mem::replace(&mut self.accesses.borrow_mut().flusher, flusher));
    }
}

/// # The program's own windows
impl Endpoint {
    /// Lets `work` load and store them, in one order with the accesses of other ranks.
    #[inline]
    pub fn look<T>(&self, mut work: impl FnMut() -> T) -> T {
        self.note_own_use(&mut self.accesses.borrow_mut());
        let seen = self.driver().state.look(|| Some(work()));
        seen.unwrap_or_else(|| self.until(|state| state.look(|| Some(work()))))
    }

    /// Waits until `ready`, which only loads from them, gives a value.
    pub fn wait_for_window<T>(&self, ready: impl Fn() -> Option<T>) -> T {
        // The first call takes no guard, which an origin may need.
        let look = |state: &mut RankState| {
            state.serve();
            ready().and_then(|_| state.look(&ready))
        };
        self.poll_background();
        if self.driver().state.has_gate() {
            for _ in 0..LOOKS_PER_TRY * self.scheduler().direct_tries() {
                let mut driver = self.driver();
                if let Some(value) = look(&mut driver.state) {
                    return value;
                }
                driver.progress();
            }
        }
        // A direct write would not wake this process.
        self.until(RankState::bar_direct_writes);
        let value = self.wait_and_take(true, |state| Ok(look(state)));
        self.driver().state.allow_direct_writes();
        value
    }
}
