//! A rank's part in direct access, as a target and as an origin.
//!
//! An origin applies with its first flush in a generation, which goes by message. A target on the
//! same host admits it on serving that flush. From then on the target holds its own guard for each
//! local access and each flush that it serves, and every view change closes its gate again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{bytes_of, try_pod_read_unaligned};

use super::{RankState, Resume};
use crate::direct::{DirectLink, Entries, FlushRecord, Guard, Keeper};
use crate::error::Result;
use crate::ids::{Rank, StepId};
use crate::log::{DirectFlush, DirectReplies, Logs};
use crate::memory::{HostMemory, Identity, prefetch_at};
use crate::packet::{Header, Outbox, Packet, PacketBuilder, PacketKind};
use crate::rma::{
    Access, At, Flush, FlushRefusal, LockChange, RegionId, Word, WordAccess, copy_bytes, read_word,
};
use crate::settings::Protocol;

/// The journals of one target share about this much, and none has less than the second.
const JOURNALS: usize = 4 << 20;
const SMALLEST_JOURNAL: usize = 16 << 10;
/// The most flushes by message that an admission is put off for.
const LONGEST_DELAY: u32 = 1024;

enum Peer {
    Unasked,
    Asked,
    Linked(Box<DirectLink>),
}

#[derive(Default)]
pub(super) struct Direct {
    /// `None` in a job without direct access.
    pub host: Option<Arc<dyn HostMemory>>,
    /// By rank, as far as this rank has flushed to them.
    peers: Vec<Peer>,
    /// The origins on this host, and their flushes by message since the gate last closed.
    applicants: BTreeMap<Rank, (Identity, u32)>,
    /// It doubles each time that the gate closes for a change of windows, since mapping a window costs more than many messages do.
    delay: u32,
    pub keeper: Option<Keeper>,
    /// How many bytes of a journal make it time to drain.
    drain_at: usize,
    /// Whether origins know that flushes wait here, and so leave the locks as this rank has them.
    has_shown_queue: bool,
    is_guard_awaited: bool,
    /// How many reasons the program has to want all writes by message.
    pub write_bars: u32,
    /// An origin whose last store this rank's program may or may not have seen.
    in_doubt: Option<Rank>,
    /// Whether the target of the flush in progress may be polling with plain loads.
    pub may_be_polled: bool,
}

impl Direct {
    fn close_gate(&mut self) {
        if let Some(keeper) = self.keeper.take() {
            keeper.close();
        }
    }
}

impl RankState {
    /// Lets the ranks of this host access each other directly, if the job allows it. No window
    /// may have been declared yet.
    #[must_use]
    pub fn on_host(mut self, host: impl FnOnce() -> Option<Arc<dyn HostMemory>>) -> Self {
        let is_wanted = self.plan.has_direct_access() && self.plan.is_app_rank(self.rank());
        self.direct.host = is_wanted.then(host).flatten();
        self.regions.share_windows(self.direct.host.clone());
        self
    }

    /// Whether something waits for an origin to let go of this rank's guard. No packet tells of
    /// that, so the driver has to call [`serve`](Self::serve) again soon.
    pub fn is_guard_awaited(&self) -> bool {
        self.direct.is_guard_awaited
    }

    /// Whether that holds, or a journal is due to be drained.
    #[inline]
    pub fn needs_guard(&self) -> bool {
        self.direct
            .keeper
            .as_ref()
            .is_some_and(|it| self.direct.is_guard_awaited || it.wants_drain())
    }

    /// Whether origins may be accessing this rank directly.
    #[inline]
    pub fn has_gate(&self) -> bool {
        self.direct.keeper.is_some()
    }

    /// Does `work` with no origin in this rank's windows, or returns `None` if one is.
    #[inline]
    pub(super) fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.direct.keeper.is_some() && !self.take_guard() {
            return None;
        }
        let outcome = work(self);
        self.release_guard();
        Some(outcome)
    }

    /// Whether no origin can be making a determinant of this rank's.
    pub(super) fn is_guarded(&self) -> bool {
        self.direct.keeper.as_ref().is_none_or(Keeper::is_held)
    }

    /// Takes the guard, and with it what origins have done meanwhile.
    #[inline]
    fn take_guard(&mut self) -> bool {
        let Self { direct, regions, logs, out, target, .. } = self;
        let Some(keeper) = &mut direct.keeper else { return true };
        let guard = keeper.take(regions);
        direct.is_guard_awaited = guard == Guard::Busy;
        if let Guard::InDoubt(origin) = guard {
            direct.in_doubt = Some(origin);
        }
        if let Guard::Torn | Guard::InDoubt(_) = guard {
            // A rollback follows the origin's death: it did not log, or this rank will ask for one.
            regions.touch_windows();
            direct.close_gate();
            self.resume = Some(Resume::Wait);
        }
        let Some(keeper) = direct.keeper.as_mut().filter(|_| guard == Guard::Taken) else {
            return false;
        };
        let state = keeper.state();
        regions.touch(std::mem::take(&mut state.written));
        if state.index > 0 {
            logs.skip_to((state.step, state.index));
        }
        if std::mem::take(&mut state.has_new_locks) != 0 {
            target.locks.import(keeper.locks());
        }
        if let Some((origin, newest)) = keeper.copied_determinants() {
            logs.hand_over(origin, newest, out);
        }
        if keeper.wants_drain() {
            keeper.drain_all(direct.drain_at, |origin, entries| absorb(logs, origin, entries, out));
        }
        true
    }

    /// Tells origins where the program is, and lets them in.
    #[inline]
    fn release_guard(&mut self) {
        let place = self.position.local_accesses;
        let Self { direct, logs, target, position, .. } = self;
        let Some(keeper) = &mut direct.keeper else { return };
        // Origins take the later of the two, so an edge of the step before must go.
        if keeper.edge().load(Relaxed) > place {
            keeper.edge().store(0, Relaxed);
        }
        let state = keeper.state();
        state.step = position.step.filter(|_| position.is_open).unwrap_or(StepId::NEVER);
        (state.epoch, state.local_accesses) = (position.epoch, place);
        state.awaits_write = (direct.write_bars > 0).into();
        state.index = logs.newest_index(state.step);
        direct.has_shown_queue = target.has_flushes();
        state.has_queue = direct.has_shown_queue.into();
        if target.locks.take_change() {
            target.locks.export(keeper.locks());
        }
        keeper.offer_determinants(logs.unstable());
        keeper.release();
    }

    /// Tells origins where the program is, now or as soon as the guard is free.
    pub(super) fn show_position(&mut self) {
        self.guarded(|_| ());
    }

    /// Tells them which windows are borrowed. It needs the guard unless a borrow has ended.
    pub(super) fn show_borrows(&mut self) {
        if let Some(keeper) = &self.direct.keeper {
            keeper.set_borrowed(self.regions.borrowed());
        }
    }

    /// Whether this rank's idea of its locks is right even without the guard.
    pub(super) fn knows_locks(&self) -> bool {
        self.direct.keeper.is_none() || self.direct.has_shown_queue
    }

    /// Moves every journal into the log. The guard is held.
    pub(super) fn drain_journals(&mut self) {
        let Self { direct: Direct { keeper: Some(keeper), .. }, logs, out, .. } = self else {
            return;
        };
        keeper.drain_all(0, |origin, entries| absorb(logs, origin, entries, out));
    }

    /// Counts an origin's direct flushes before a packet that has to be counted after them.
    pub(super) fn drain_before(&mut self, header: &Header) {
        if (header.kind == PacketKind::BATCH || header.step > self.step())
            && let Some(keeper) = &mut self.direct.keeper
            && let Some(entries) = keeper.drain_idle(header.from)
        {
            absorb(&mut self.logs, header.from, entries, &mut self.out);
        }
    }

    /// The windows that origins may map are about to change, so they have to be admitted again. The guard
    /// is held.
    pub(super) fn close_gate(&mut self) {
        if self.has_gate() {
            self.drain_journals();
            self.direct.close_gate();
            self.direct.delay = (2 * self.direct.delay).clamp(1, LONGEST_DELAY);
        }
        self.direct.applicants.values_mut().for_each(|(_, flushes)| *flushes = 0);
    }

    /// Has all writes to this rank come by message, and so inside its calls, until the next method is
    /// called. `None` if that has to wait.
    pub fn bar_direct_writes(&mut self) -> Option<()> {
        self.guarded(|rank| rank.direct.write_bars += 1)
    }

    /// Origins learn of it when the guard is next released, as it is for the next write.
    pub fn allow_direct_writes(&mut self) {
        self.direct.write_bars -= 1;
    }

    /// Why this rank's windows are of no use to a local recovery, if they are not.
    pub(super) fn take_doubt(&mut self) -> Option<String> {
        let (origin, own) = (self.direct.in_doubt.take()?, self.rank());
        Some(format!("rank {origin} was lost in a store that rank {own} may have seen"))
    }

    /// Ends all direct access to this rank and by it, which must come before a view change is
    /// handled. False if an origin is in its windows.
    pub fn end_direct_access(&mut self) -> bool {
        self.guarded(|rank| {
            rank.drain_journals();
            rank.direct.close_gate();
        });
        if self.direct.keeper.is_none() {
            let Direct { host, write_bars, in_doubt, .. } = std::mem::take(&mut self.direct);
            self.direct = Direct { host, write_bars, in_doubt, ..Direct::default() };
        }
        self.direct.keeper.is_none()
    }

    pub(super) fn handle_application(&mut self, packet: &Packet) {
        let own = self.direct.host.as_ref().map(|host| host.identity().host);
        let identity = try_pod_read_unaligned::<Identity>(packet.body()).ok();
        if let Some(identity) = identity.filter(|identity| Some(identity.host) == own) {
            self.direct.applicants.entry(packet.header().from).or_insert((identity, 0));
        }
    }

    /// A flush from `origin` has been served afresh, under the guard. The supervisor hears that
    /// this rank makes determinants before the offer leaves, and so before any origin makes one.
    pub(super) fn consider_admitting(&mut self, origin: Rank) {
        let direct = &mut self.direct;
        let Some((host, (identity, flushes))) =
            direct.host.as_ref().zip(direct.applicants.get_mut(&origin))
        else {
            return;
        };
        *flushes = flushes.saturating_add(1);
        if *flushes != direct.delay + 1 || self.regions.shared_windows().is_empty() {
            return;
        }
        let capacity = (JOURNALS / self.plan.app_ranks()).max(SMALLEST_JOURNAL).min(self.out.chunk);
        if direct.keeper.is_none() {
            // Just short of a half, since a packet's memory is a power of two.
            direct.drain_at = (capacity / 16 * 7).min(self.logs.unaccounted_limit()).max(1);
            direct.keeper = Keeper::new(host.clone()).ok();
        }
        // Without the memory for it, the origin goes on by message.
        let Some(keeper) = &mut direct.keeper else { return };
        self.target.locks.export(keeper.locks());
        keeper.set_borrowed(self.regions.borrowed());
        let offer = keeper.admit((origin, *identity), (capacity, direct.drain_at), &self.regions);
        if let Ok(offer) = offer {
            let offer = PacketBuilder::with_body(&self.out.pool, PacketKind::ADMISSION, &offer);
            self.out.send(origin, offer);
        }
    }

    pub(super) fn handle_admission(&mut self, packet: &Packet) {
        let peer = self.direct.peers.get_mut(packet.header().from.index());
        if let Some((host, peer)) = self.direct.host.as_ref().zip(peer) {
            // A target that cannot be mapped is still reached by message.
            let link = DirectLink::open(&**host, packet.body());
            *peer = link.map_or(Peer::Asked, |link| Peer::Linked(Box::new(link)));
        }
    }

    /// Applies a flush with no packet: to this rank's own windows, or to those of a target on its
    /// host. The target has applied every earlier batch of this rank's.
    pub fn flush_directly(
        &mut self,
        target: Rank,
        flush: &mut Flush,
    ) -> Result<Result<(), FlushRefusal>> {
        if target == self.rank() { self.flush_own(flush) } else { Ok(self.flush_to(target, flush)) }
    }

    /// The same for a flush of one word. False if it has to be tried as any other.
    pub fn flush_word(&mut self, target: Rank, word: &WordAccess, fetched: &mut Word) -> bool {
        if target == self.rank() {
            return self.flush_own_word(word, &mut fetched[..word.fetched_bytes()]).is_some();
        }
        self.may_go_on() && self.flush_to(target, &mut Flush::of_word(word, fetched)).is_ok()
    }

    #[inline(always)]
    fn flush_to(&mut self, target: Rank, flush: &mut Flush) -> Result<(), FlushRefusal> {
        let (step, epoch, is_catching_up) =
            (self.step(), self.position.epoch, self.is_catching_up());
        let (is_on_layer, place) = (self.plan.program.is_carried(), self.position.local_accesses);
        let link = match self.direct.peers.get_mut(target.index()) {
            Some(Peer::Linked(link)) if !is_catching_up => link,
            _ => return Err(FlushRefusal::Never),
        };
        let ([batch_number, reply_number], held) = self.logs.next_flush(target, step);
        let mut batch = Header::numbered(PacketKind::BATCH, (step, epoch), batch_number);
        (batch.last, batch.tag, batch.writes) = (1, flush.windows, flush.writes);
        (batch.window, batch.lock) = (flush.lock.0.0, flush.lock.1.0);
        let (is_logged, protocol) = (self.logs.is_logging(), self.plan.protocol());
        let record = FlushRecord {
            headers: [batch, Header::numbered(PacketKind::REPLY, (step, epoch), reply_number)],
            is_logged,
            logs_fetched: protocol != Protocol::LogPuts,
            is_undoable: is_logged || protocol == Protocol::Abft,
            unstable: self.logs.unstable().map_or(&[], |(bytes, _)| bytes),
            held,
            may_be_polled: self.direct.may_be_polled,
            leaves_determinant: is_on_layer,
            edge: match &self.direct.keeper {
                Some(keeper) if is_on_layer && is_logged => Some((keeper.edge(), place)),
                _ => None,
            },
        };
        let served = link.flush(flush, &record)?;
        let made = DirectFlush {
            batch: &batch,
            body: flush.body,
            hashes: served.hashes,
            served: (served.index, served.local_accesses),
            determinants: served.determinants,
        };
        self.logs.record_direct(target, made, &mut self.out);
        Ok(())
    }

    fn flush_own_word(&mut self, word: &WordAccess, fetched: &mut [u8]) -> Option<()> {
        let region = self.regions.get_mut(word.window()).ok().filter(|r| !r.is_borrowed())?;
        let offset = word.offset_in(region.geometry())?;
        prefetch_at(region.address().wrapping_add(offset));
        self.has_made_due_choices().then_some(())?;
        let applied = self.guarded(|rank| {
            let region = rank.regions.get_mut(word.window()).ok()?;
            let bytes = offset..offset + word.width();
            let old = read_word(&region.bytes()[bytes.clone()]);
            copy_bytes(fetched, &old[..fetched.len()]);
            let new = word.applied_to(old);
            if new != old {
                copy_bytes(&mut region.bytes_mut()[bytes], &new[..word.width()]);
            }
            rank.count_own_access();
            Some(())
        });
        applied.flatten()
    }

    /// It is a local access, as it would be in [`serve_own`](Self::serve_own).
    fn flush_own(&mut self, flush: &mut Flush) -> Result<Result<(), FlushRefusal>> {
        if !self.has_made_due_choices() || flush.windows & self.regions.borrowed() != 0 {
            return Ok(Err(FlushRefusal::Never));
        }
        let ((window, change), own) = (flush.lock, self.rank());
        let is_shared = self.direct.keeper.is_some();
        if is_shared {
            flush.prefetch(&mut self.regions);
        }
        let applied = self.guarded(|rank| {
            rank.target.locks.change(window, change).then(|| {
                rank.count_own_access();
                flush.apply_own(own, &mut rank.regions)
            })
        });
        let Some(outcome) = applied.flatten() else {
            return Ok(Err(if is_shared { FlushRefusal::NotYet } else { FlushRefusal::Never }));
        };
        outcome?;
        if change == LockChange::RELEASE {
            self.serve();
        }
        Ok(Ok(()))
    }

    /// Writes a run of elements straight from the program's memory, which completes the put. The
    /// target has applied every earlier batch of this rank's.
    pub fn put_directly(
        &mut self,
        target: Rank,
        put: (Access, At),
        data: &[u8],
    ) -> Result<(), FlushRefusal> {
        let rolls_back = !self.logs.is_logging() && self.plan.protocol() != Protocol::Abft;
        let (now, is_allowed) = (self.now(), rolls_back && !self.is_catching_up());
        match self.direct.peers.get_mut(target.index()) {
            Some(Peer::Linked(link)) if is_allowed => link.put_unlogged(now, put, data),
            _ => Err(FlushRefusal::Never),
        }
    }

    /// A flush is about to go to `target` by message.
    pub(super) fn apply_for_direct_access(&mut self, target: Rank) {
        let Some(host) = &self.direct.host else { return };
        let peers = &mut self.direct.peers;
        peers.resize_with(peers.len().max(target.index() + 1), || Peer::Unasked);
        match &peers[target.index()] {
            Peer::Unasked => {
                let identity = host.identity();
                let (pool, body) = (&self.out.pool, bytes_of(&identity));
                self.out
                    .send(target, PacketBuilder::with_body(pool, PacketKind::APPLICATION, body));
            }
            Peer::Linked(link) if link.is_closed() => {}
            _ => return,
        }
        peers[target.index()] = Peer::Asked;
    }

    /// Lets accesses to a counter through the borrow of its window.
    ///
    /// # Safety
    /// As for [`Region::leave_open`](crate::rma::Region::leave_open).
    pub unsafe fn leave_counter_open(
        &mut self,
        window: RegionId,
        (displacement, bytes): (usize, usize),
    ) -> Result<()> {
        let region = self.regions.get_mut(window)?;
        let offset = displacement.saturating_mul(region.displacement_unit.unwrap_or(1));
        // SAFETY: the conditions are the same.
        unsafe { region.leave_open((offset, bytes)) };
        self.serve();
        Ok(())
    }

    /// Ends a borrow.
    pub fn give_back(&mut self, region: RegionId) {
        let Ok(region) = self.regions.get_mut(region) else { return };
        region.give_back();
        if region.is_window() {
            self.show_borrows();
        }
        self.serve();
    }
}

fn absorb(logs: &mut Logs, origin: Rank, entries: Entries, out: &mut Outbox) {
    let Entries { tally, replies, determinants } = entries;
    let reply = Header::numbered(PacketKind::REPLY, (tally.step, tally.epoch), tally.first[1]);
    let replies = DirectReplies {
        first: (reply, tally.first[0]),
        count: tally.flushes,
        hashes: tally.hashes,
        run: (tally.has_gap == 0).then_some(replies),
        determinants,
    };
    logs.absorb_direct(origin, replies, out);
}
