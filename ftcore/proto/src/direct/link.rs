//! The origin's side: one target's memory, and a flush carried out on it.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use bytemuck::pod_read_unaligned;

use super::gate::{CLOSED, FREE, Gate, GateState, GateTables, WINDOWS};
use super::journal::{
    Before, FlushJournal, FlushTally, STORING, STORING_WORD, TORN, UNDOABLE, UNTOUCHED,
};
use super::offer::{Offer, OfferedWindow};
use crate::ids::{Epoch, StepId};
use crate::log::{DETERMINANT_BYTES, Key, REPLY_OVERHEAD, write_reply};
use crate::memory::{HostMemory, Pages, Preemption, prefetch_at};
use crate::packet::Header;
use crate::rma::{
    Access, At, Decoded, Flush, FlushRefusal, Geometry, LockChange, RegionId, Word, WordAccess,
    copy_bytes, read_word,
};

/// A longer batch that writes goes by message if its target may be polling. A death among its stores
/// would rule out a local recovery, so the time that they take is kept short.
const LONGEST_POLLED: usize = (4 << 10) + 64;

/// What a flush writes down besides its count.
pub struct FlushRecord<'a> {
    /// The headers that its batch and its reply would have had.
    pub headers: [Header; 2],
    /// Whether it is logged, and whether that includes what it fetches.
    pub is_logged: bool,
    pub logs_fetched: bool,
    /// Whether the target may have to go on after the origin's death.
    pub is_undoable: bool,
    /// Whether the target's program may see a store at once, with a plain load. None is then undone.
    pub may_be_polled: bool,
    /// The origin's determinants that no other process is known to hold.
    pub unstable: &'a [u8],
    /// The newest of the target's that the origin holds.
    pub held: Key,
    /// Whether the target keeps its determinant too, to give it back to the origin's replacement.
    pub leaves_determinant: bool,
    /// Where a program on a layer shows its last edge, and the edge that this flush is.
    pub edge: Option<(&'a AtomicU64, u64)>,
}

/// What the origin has to keep of a flush.
pub struct Served<'a> {
    /// Its place among the target's determinants, and among the target's local accesses.
    pub index: u64,
    pub local_accesses: u64,
    /// The fingerprints of its batch and of its reply.
    pub hashes: [u64; 2],
    /// The target's determinants that no other process was known to hold.
    pub determinants: &'a [u8],
}

struct MappedWindow {
    pages: Pages,
    geometry: Geometry,
}

impl MappedWindow {
    #[inline]
    fn bytes(&self) -> *mut [u8] {
        let len = self.geometry.elements * self.geometry.element;
        std::ptr::slice_from_raw_parts_mut(self.pages.start().as_ptr(), len)
    }
}

pub struct DirectLink {
    gate: Pages,
    journal: FlushJournal,
    /// By their numbers.
    windows: Vec<Option<MappedWindow>>,
    ticket: u32,
    drain_at: u32,
    /// The determinants that the last flush copied from the gate.
    copied: Vec<u8>,
    preemption: Option<Preemption>,
}

impl DirectLink {
    /// Maps what [`Keeper::admit`](super::Keeper::admit) has offered.
    pub fn open(host: &dyn HostMemory, offer: &[u8]) -> io::Result<Self> {
        let (offer, offered) = offer.split_at(size_of::<Offer>());
        let Offer { target, gate, journal, capacity, drain_at, ticket } = pod_read_unaligned(offer);
        let mut windows = Vec::new();
        for bytes in offered.chunks_exact(size_of::<OfferedWindow>()) {
            let offered: OfferedWindow = pod_read_unaligned(bytes);
            let geometry = offered.geometry();
            let pages = host.map(&target, offered.offset, geometry.elements * geometry.element)?;
            windows.resize_with(offered.window.0 as usize, || None);
            windows.push(Some(MappedWindow { pages, geometry }));
        }
        let capacity = capacity as usize;
        let journal = host.map(&target, journal, FlushJournal::bytes(capacity))?;
        Ok(Self {
            gate: host.map(&target, gate, Gate::BYTES)?,
            // SAFETY: the target made these pages for this journal.
            journal: unsafe { FlushJournal::new(journal, capacity) },
            windows,
            ticket,
            drain_at,
            copied: Vec::new(),
            preemption: host.preemption(),
        })
    }

    #[inline]
    fn gate(&self) -> &Gate {
        // SAFETY: the target made these pages for its gate.
        unsafe { Gate::of(&self.gate) }
    }

    #[inline]
    fn state(&mut self) -> &mut GateState {
        // SAFETY: it is used only under the guard, which keeps every other process out.
        unsafe { &mut *self.gate().state.get() }
    }

    #[inline]
    fn tables(&mut self) -> &mut GateTables {
        // SAFETY: as in `state`.
        unsafe { &mut *self.gate().tables.get() }
    }

    /// Even the test for the simulator would slow a real flush, so that has code of its own.
    #[inline(always)]
    fn may_be_preempted<const SIMULATED: bool>(&self) {
        if SIMULATED && let Some(preempt) = &self.preemption {
            preempt();
        }
    }

    /// Whether the target has given up this gate.
    pub fn is_closed(&self) -> bool {
        self.gate().holder() == CLOSED
    }

    /// Takes the guard, if the target is in this epoch and has borrowed none of these windows.
    #[inline(always)]
    fn enter<const SIMULATED: bool>(
        &mut self,
        now: (StepId, Epoch),
        windows: u64,
    ) -> Result<(), FlushRefusal> {
        self.journal.set_stage(UNTOUCHED);
        self.may_be_preempted::<SIMULATED>();
        match self.gate().take(self.ticket) {
            Ok(()) => self.may_be_preempted::<SIMULATED>(),
            Err(CLOSED) => return Err(FlushRefusal::Never),
            Err(_) => return Err(FlushRefusal::NotYet),
        }
        let GateState { step, epoch, .. } = *self.state();
        if (step, epoch) == now && self.gate().borrowed.load(Acquire) & windows == 0 {
            return Ok(());
        }
        self.gate().hand_to(FREE);
        Err(FlushRefusal::NotYet)
    }

    /// Applies a flush in one move. The target has applied every earlier batch of this origin's.
    #[inline(always)]
    pub fn flush(
        &mut self,
        flush: &mut Flush,
        record: &FlushRecord,
    ) -> Result<Served<'_>, FlushRefusal> {
        match self.preemption {
            None => self.flush_as::<false>(flush, record),
            Some(_) => self.flush_as::<true>(flush, record),
        }
    }

    #[inline(always)]
    fn flush_as<const SIMULATED: bool>(
        &mut self,
        flush: &mut Flush,
        record: &FlushRecord,
    ) -> Result<Served<'_>, FlushRefusal> {
        let word = match flush.word {
            Some(word) => Some(self.find_word(word).ok_or(FlushRefusal::Never)?),
            None => self.check(flush, record).map(|()| None)?,
        };
        if record.leaves_determinant {
            prefetch_at(self.gate().edge.value.as_ptr().cast());
        }
        let [batch, _] = &record.headers;
        let batch_hash = if record.is_logged { batch.fingerprint(flush.body) } else { 0 };
        self.enter::<SIMULATED>((batch.step, batch.epoch), batch.tag)?;
        let lock = self.check_turn(flush, record).inspect_err(|_| self.gate().hand_to(FREE))?;
        // Before the guard is taken, this store's cache miss would hold that up.
        if let Some((shown, edge)) = record.edge {
            shown.store(edge, Release);
            self.may_be_preempted::<SIMULATED>();
        }
        // A target that sees a store may pass its next edge at once, so this comes before any.
        let edge = if record.leaves_determinant { self.gate().edge.value.load(Acquire) } else { 0 };
        self.begin::<SIMULATED>(record, batch.window);
        let mut change = None;
        match flush.word.zip(word) {
            Some((access, (offset, bytes))) => {
                // SAFETY: the word is in a mapped window, and under the guard no other access uses it.
                let old = read_word(unsafe { &*bytes });
                if !flush.fetched.is_empty() {
                    copy_bytes(flush.fetched, &old[..access.width()]);
                }
                let new = access.applied_to(old);
                if new != old {
                    change = Some((access.window(), offset, bytes, [old, new]));
                }
            }
            None => self.apply::<SIMULATED>(flush, record),
        }
        let (index, local_accesses, hashes) =
            self.finish::<SIMULATED>(flush, record, (lock, edge), batch_hash);
        if let Some(change) = change {
            self.store_word::<SIMULATED>(change, record);
        }
        // This one store commits any other flush.
        self.gate().hand_to(FREE);
        self.may_be_preempted::<SIMULATED>();
        Ok(Served { index, local_accesses, hashes, determinants: &self.copied })
    }

    /// What needs no guard. An access that is out of bounds is left for the target to report.
    #[inline(always)]
    fn check(&self, flush: &Flush, record: &FlushRecord) -> Result<(), FlushRefusal> {
        if record.may_be_polled && flush.writes != 0 && flush.body.len() > LONGEST_POLLED {
            return Err(FlushRefusal::Never);
        }
        let (mut rest, mut to_save) = (flush.body, 0);
        while !rest.is_empty() {
            let window = self.windows.get(Decoded::next_window(rest).0 as usize);
            let window = window.and_then(Option::as_ref).ok_or(FlushRefusal::Never)?;
            let access = Decoded::take(&mut rest, window.geometry);
            // The cache miss overlaps with that on the guard.
            prefetch_at(window.pages.start().as_ptr().wrapping_add(access.first_byte()));
            if !access.is_in_bounds() {
                return Err(FlushRefusal::Never);
            }
            if record.is_undoable && !record.may_be_polled && access.writes() {
                to_save += FlushJournal::room_to_save(&access);
            }
        }
        let fits = to_save <= self.journal.capacity && (flush.lock.0.0 as usize) < WINDOWS;
        fits.then_some(()).ok_or(FlushRefusal::Never)
    }

    /// The offset and the address of an access's word, if it is in bounds.
    #[inline(always)]
    fn find_word(&self, access: &WordAccess) -> Option<(usize, *mut [u8])> {
        let window = self.windows.get(access.window().0 as usize)?.as_ref()?;
        let offset = access.offset_in(window.geometry)?;
        let start = window.pages.start().as_ptr().wrapping_add(offset);
        // The cache miss overlaps with that on the guard.
        prefetch_at(start);
        Some((offset, std::ptr::slice_from_raw_parts_mut(start, access.width())))
    }

    /// Whether the flush can be applied and written down now. Returns the lock's new state.
    #[inline(always)]
    fn check_turn(
        &mut self,
        flush: &Flush,
        record: &FlushRecord,
    ) -> Result<Option<u32>, FlushRefusal> {
        if self.journal.tally().flushes == u32::MAX || self.state().awaits_write & flush.writes != 0
        {
            return Err(FlushRefusal::Never);
        }
        if record.is_logged {
            let FlushTally { reply_bytes, determinant_bytes, .. } = *self.journal.tally();
            let reply = REPLY_OVERHEAD + if record.logs_fetched { flush.fetched.len() } else { 0 };
            let unstable = self.state().unstable as usize * DETERMINANT_BYTES;
            let can_hold =
                unstable <= self.tables().determinants.len() || self.tables().newest <= record.held;
            if reply_bytes as usize + reply > self.journal.capacity
                || determinant_bytes as usize + record.unstable.len()
                    > self.journal.determinants().len()
                || !can_hold
            {
                return Err(FlushRefusal::Never);
            }
        }
        match flush.lock {
            (_, LockChange::NONE) => Ok(None),
            _ if self.state().has_queue != 0 => Err(FlushRefusal::Never),
            (window, change) => {
                let lock = change.applied_to(self.tables().locks[window.0 as usize]);
                lock.map(Some).ok_or(FlushRefusal::NotYet)
            }
        }
    }

    /// From here until the guard is free again, a death is the target's to clear up.
    #[inline(always)]
    fn begin<const SIMULATED: bool>(&mut self, record: &FlushRecord, window: u32) {
        if !record.is_undoable {
            self.journal.set_stage(TORN);
            return self.may_be_preempted::<SIMULATED>();
        }
        let lock = [window, self.tables().locks[window as usize]];
        *self.journal.before() =
            Before { state: *self.state(), tally: *self.journal.tally(), lock };
        self.may_be_preempted::<SIMULATED>();
        self.journal.set_saved(0);
        self.may_be_preempted::<SIMULATED>();
        self.journal.set_stage(UNDOABLE);
        self.may_be_preempted::<SIMULATED>();
    }

    /// Commits a flush of one word, all of whose bookkeeping is done. The target's program may be
    /// polling the word with plain loads, so once it is stored it is never undone.
    #[inline(always)]
    fn store_word<const SIMULATED: bool>(
        &mut self,
        (window, offset, bytes, [old, new]): (RegionId, usize, *mut [u8], [Word; 2]),
        record: &FlushRecord,
    ) {
        if record.is_undoable {
            let saved = self.journal.save_word(window, offset, old, bytes.len());
            self.may_be_preempted::<SIMULATED>();
            self.journal.set_saved(saved);
            self.may_be_preempted::<SIMULATED>();
            if record.may_be_polled {
                self.journal.set_stage(STORING_WORD);
                self.may_be_preempted::<SIMULATED>();
            }
        }
        // SAFETY: the word is in a mapped window, and under the guard no other access uses it.
        copy_bytes(unsafe { &mut *bytes }, &new[..bytes.len()]);
        self.may_be_preempted::<SIMULATED>();
        self.journal.set_stage(UNTOUCHED);
        self.may_be_preempted::<SIMULATED>();
    }

    #[inline(always)]
    fn apply<const SIMULATED: bool>(&mut self, flush: &mut Flush, record: &FlushRecord) {
        let (mut rest, mut fetched, mut saved) = (flush.body, &mut *flush.fetched, 0);
        while !rest.is_empty() {
            let Some(window) = &self.windows[Decoded::next_window(rest).0 as usize] else { return };
            let (access, bytes) = (Decoded::take(&mut rest, window.geometry), window.bytes());
            if record.is_undoable && record.may_be_polled && access.writes() {
                self.journal.set_stage(STORING);
                self.may_be_preempted::<SIMULATED>();
            } else if record.is_undoable && access.writes() {
                // SAFETY: the window is mapped, and under the guard nobody else uses it.
                self.journal.save(saved, &access, unsafe { &*bytes });
                self.may_be_preempted::<SIMULATED>();
                saved += FlushJournal::room_to_save(&access);
                self.journal.set_saved(saved);
                self.may_be_preempted::<SIMULATED>();
            }
            let out = fetched.split_off_mut(..access.fetched_bytes()).unwrap_or_default();
            // A program that polls for this access must then find those before it.
            fence(Release);
            // SAFETY: as above.
            let applied = access.apply(unsafe { &mut *bytes }, out);
            assert!(applied.is_ok(), "its bounds were checked");
            self.may_be_preempted::<SIMULATED>();
        }
    }

    /// Does the target's bookkeeping.
    #[inline(always)]
    fn finish<const SIMULATED: bool>(
        &mut self,
        flush: &Flush,
        record: &FlushRecord,
        (lock, edge): (Option<u32>, u64),
        batch_hash: u64,
    ) -> (u64, u64, [u64; 2]) {
        let [batch, reply] = &record.headers;
        if let Some(lock) = lock {
            self.tables().locks[batch.window as usize] = lock;
            self.may_be_preempted::<SIMULATED>();
            self.state().has_new_locks = 1;
        }
        let served = [self.state().index + 1, self.state().local_accesses.max(edge)];
        let tally = self.journal.tally();
        if tally.flushes == 0 {
            (tally.step, tally.epoch) = (batch.step, batch.epoch);
            tally.first = [batch.number, reply.number];
        }
        tally.flushes += 1;
        let mut hashes = [0; 2];
        if record.is_logged {
            hashes = [batch_hash, reply.fingerprint(flush.fetched)];
            tally.hashes[0] = tally.hashes[0].wrapping_add(hashes[0]);
            tally.hashes[1] = tally.hashes[1].wrapping_add(hashes[1]);
            self.may_be_preempted::<SIMULATED>();
            self.log::<SIMULATED>(flush.fetched, record, served);
        } else {
            tally.has_gap = 1;
        }
        let FlushTally { reply_bytes, determinant_bytes, .. } = *self.journal.tally();
        if reply_bytes.max(4 * determinant_bytes) >= self.drain_at {
            self.gate().wants_drain.value.store(true, Relaxed);
        }
        let state = self.state();
        state.written |= if batch.writes == 0 { 0 } else { batch.tag };
        state.index = served[0];
        self.may_be_preempted::<SIMULATED>();
        (served[0], served[1], hashes)
    }

    /// Writes down the reply, and exchanges the determinants that have no second copy yet.
    #[inline(always)]
    fn log<const SIMULATED: bool>(
        &mut self,
        fetched: &[u8],
        record: &FlushRecord,
        served: [u64; 2],
    ) {
        let kept = if record.logs_fetched { fetched } else { &[] };
        let FlushTally { reply_bytes, determinant_bytes, last, .. } = *self.journal.tally();
        let out = &mut self.journal.replies()[reply_bytes as usize..];
        let written = write_reply(out, kept, record.leaves_determinant.then_some([last, served]));
        let tally = self.journal.tally();
        tally.last = served;
        tally.reply_bytes += written as u32;
        tally.has_gap |= u64::from(kept.len() != fetched.len());
        self.may_be_preempted::<SIMULATED>();
        if !record.unstable.is_empty() {
            let room = &mut self.journal.determinants()[determinant_bytes as usize..];
            room[..record.unstable.len()].copy_from_slice(record.unstable);
            self.journal.tally().determinant_bytes += record.unstable.len() as u32;
        }
        self.copied.clear();
        let unstable = std::mem::take(&mut self.state().unstable) as usize * DETERMINANT_BYTES;
        if unstable > 0 {
            self.state().copier = self.ticket;
            // If they do not fit in the gate, this origin has had them by message.
            self.copied = self.tables().determinants.get(..unstable).unwrap_or_default().to_vec();
        }
        self.may_be_preempted::<SIMULATED>();
    }

    /// A put of a run of elements that is written from the program's own memory. It has no number
    /// and cannot be undone, so it is only for jobs in which any loss means a rollback.
    pub fn put_unlogged(
        &mut self,
        now: (StepId, Epoch),
        (access, at): (Access, At),
        data: &[u8],
    ) -> Result<(), FlushRefusal> {
        let window = self.windows.get(access.window.0 as usize).and_then(Option::as_ref);
        let window = window.ok_or(FlushRefusal::Never)?;
        let start = window.geometry.start_of_run(at, data.len()).ok_or(FlushRefusal::Never)?;
        let bytes = window.bytes();
        self.enter::<true>(now, access.window.bit())?;
        self.journal.set_stage(TORN);
        self.may_be_preempted::<true>();
        // SAFETY: the window is mapped, and under the guard nobody else uses it.
        let window = unsafe { &mut *bytes };
        window[start..][..data.len()].copy_from_slice(data);
        self.may_be_preempted::<true>();
        self.state().written |= access.window.bit();
        self.gate().hand_to(FREE);
        Ok(())
    }
}
