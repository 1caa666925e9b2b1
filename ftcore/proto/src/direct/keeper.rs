//! The target's side: its gate, and a journal for each origin that it has admitted.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use bytemuck::bytes_of;

use super::gate::{CLOSED, FIRST_TICKET, FREE, Gate, GateState, GateTables, TARGET, WINDOWS};
use super::journal::{Entries, FlushJournal, STORING, STORING_WORD, UNDOABLE, UNTOUCHED};
use super::offer::{Offer, OfferedWindow};
use crate::ids::Rank;
use crate::log::{DETERMINANT_BYTES, Key};
use crate::memory::{HostMemory, Identity, Pages};
use crate::rma::{RegionId, Regions};

/// Asking whether a process has exited costs system calls, so it follows this many vain tries.
const TRIES_PER_CHECK: u32 = 8;

/// What came of a try at the guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    Taken,
    Busy,
    /// Taken from an origin that died in a flush which cannot be undone.
    Torn,
    /// Taken from an origin that died among stores that the program may have seen and acted on, so that
    /// the flush can be neither undone nor counted.
    InDoubt(Rank),
}

struct Admitted {
    origin: Rank,
    identity: Identity,
    journal: FlushJournal,
}

pub struct Keeper {
    host: Arc<dyn HostMemory>,
    gate: Pages,
    /// In the order of their tickets.
    admitted: Vec<Admitted>,
    is_held: bool,
    vain_tries: u32,
    /// The number and the newest of the determinants that were last left in the gate.
    offered: Option<(usize, Key)>,
}

impl Keeper {
    /// A new gate, with its guard held.
    pub fn new(host: Arc<dyn HostMemory>) -> io::Result<Self> {
        let gate = host.allocate(Gate::BYTES)?;
        let keeper =
            Self { host, gate, admitted: Vec::new(), is_held: true, vain_tries: 0, offered: None };
        keeper.gate().hand_to(TARGET);
        Ok(keeper)
    }

    #[inline]
    fn gate(&self) -> &Gate {
        // SAFETY: the pages were allocated for it.
        unsafe { Gate::of(&self.gate) }
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// The origin that has the guard, if one has.
    pub fn holder(&self) -> Option<Rank> {
        Some(self.admitted[self.gate().holder().checked_sub(FIRST_TICKET)? as usize].origin)
    }

    #[inline]
    pub fn state(&mut self) -> &mut GateState {
        assert!(self.is_held, "the gate is used only under its guard");
        // SAFETY: the guard keeps every other process out.
        unsafe { &mut *self.gate().state.get() }
    }

    fn tables(&mut self) -> &mut GateTables {
        assert!(self.is_held, "the gate is used only under its guard");
        // SAFETY: as in `state`.
        unsafe { &mut *self.gate().tables.get() }
    }

    /// The locks of the first windows.
    pub fn locks(&mut self) -> &mut [u32] {
        &mut self.tables().locks
    }

    /// Tries to take the guard. If its holder has exited, that one's flush is undone.
    #[inline]
    pub fn take(&mut self, regions: &mut Regions) -> Guard {
        assert!(!self.is_held, "the guard is taken twice");
        match self.gate().take(TARGET) {
            Ok(()) => {
                self.is_held = true;
                Guard::Taken
            }
            Err(holder) => self.take_if_abandoned(holder, regions),
        }
    }

    #[cold]
    fn take_if_abandoned(&mut self, holder: u32, regions: &mut Regions) -> Guard {
        self.vain_tries = self.vain_tries.wrapping_add(1);
        let index = (holder - FIRST_TICKET) as usize;
        // The holder may have let go before it exited, so the guard is read again afterwards.
        if !self.vain_tries.is_multiple_of(TRIES_PER_CHECK)
            || !self.host.has_exited(&self.admitted[index].identity)
            || self.gate().holder() != holder
        {
            return Guard::Busy;
        }
        fence(Acquire);
        self.gate().hand_to(TARGET);
        self.is_held = true;
        let Admitted { origin, journal, .. } = &mut self.admitted[index];
        let stage = match journal.stage() {
            UNTOUCHED => return Guard::Taken,
            stage @ (UNDOABLE | STORING_WORD) => stage,
            STORING => return Guard::InDoubt(*origin),
            _ => return Guard::Torn,
        };
        for (window, offset, old) in journal.saved_blocks().into_iter().rev() {
            let Ok(region) = regions.get_mut(window) else { return Guard::Torn };
            if stage == UNDOABLE {
                region.bytes_mut()[offset..][..old.len()].copy_from_slice(old);
            } else if region.bytes()[offset..][..old.len()] != *old {
                return Guard::Taken;
            } else {
                // The program may have seen the new value, and put the old one back.
                return Guard::InDoubt(*origin);
            }
        }
        let before = *journal.before();
        *journal.tally() = before.tally;
        *self.state() = before.state;
        if let Some(lock) = self.locks().get_mut(before.lock[0] as usize) {
            *lock = before.lock[1];
        }
        Guard::Taken
    }

    #[inline]
    pub fn release(&mut self) {
        assert!(std::mem::take(&mut self.is_held), "the guard is released twice");
        self.gate().hand_to(FREE);
    }

    /// No origin gets the guard ever again. It is held, and the journals are drained.
    pub fn close(self) {
        assert!(self.is_held, "a gate closes only under its guard");
        self.gate().hand_to(CLOSED);
    }

    /// Needs the guard only if it adds a window.
    #[inline]
    pub fn set_borrowed(&self, windows: u64) {
        self.gate().borrowed.store(windows, Release);
    }

    /// Where a program on a layer shows its last edge. It needs no guard.
    #[inline]
    pub fn edge(&self) -> &AtomicU64 {
        &self.gate().edge.value
    }

    /// Whether a journal should be drained. It needs no guard.
    #[inline]
    pub fn wants_drain(&self) -> bool {
        self.gate().wants_drain.value.load(Relaxed)
    }

    /// Leaves the target's unstable determinants for the next origin to copy.
    #[inline]
    pub fn offer_determinants(&mut self, unstable: Option<(&[u8], Key)>) {
        let offered = unstable.map(|(bytes, newest)| (bytes.len() / DETERMINANT_BYTES, newest));
        if std::mem::replace(&mut self.offered, offered) == offered {
            return;
        }
        self.state().unstable = offered.map_or(0, |(count, _)| count.min(1 << 30) as u32);
        if let Some((bytes, newest)) = unstable {
            let tables = self.tables();
            tables.newest = newest;
            if let Some(room) = tables.determinants.get_mut(..bytes.len()) {
                room.copy_from_slice(bytes);
            }
        }
    }

    /// The origin that holds them all, once one does, and the newest of them.
    #[inline]
    pub fn copied_determinants(&mut self) -> Option<(Rank, Key)> {
        let GateState { unstable, copier, .. } = *self.state();
        let (_, newest) = self.offered.take_if(|_| unstable == 0)?;
        Some((self.admitted[(copier - FIRST_TICKET) as usize].origin, newest))
    }

    /// Gives an origin a journal, and returns what it needs to make its [`DirectLink`](super::DirectLink).
    pub fn admit(
        &mut self,
        (origin, identity): (Rank, Identity),
        (capacity, drain_at): (usize, usize),
        regions: &Regions,
    ) -> io::Result<Vec<u8>> {
        // SAFETY: the pages are new, and have that length.
        let journal = unsafe {
            FlushJournal::new(self.host.allocate(FlushJournal::bytes(capacity))?, capacity)
        };
        let offsets = self.gate.shared_offset().zip(journal.offset());
        let (gate, journal_offset) = offsets.ok_or(io::ErrorKind::Unsupported)?;
        let offer = Offer {
            target: self.host.identity(),
            gate,
            journal: journal_offset,
            capacity: capacity as u64,
            drain_at: drain_at as u32,
            ticket: FIRST_TICKET + self.admitted.len() as u32,
        };
        self.admitted.push(Admitted { origin, identity, journal });
        let mut bytes = bytes_of(&offer).to_vec();
        for window in (0..WINDOWS as u32).map(RegionId) {
            if let Some(offered) =
                regions.get(window).ok().and_then(|it| OfferedWindow::of(window, it))
            {
                bytes.extend(bytes_of(&offered));
            }
        }
        Ok(bytes)
    }

    /// Empties every journal, or those that ask for it.
    pub fn drain_all(&mut self, least_bytes: usize, mut take: impl FnMut(Rank, Entries)) {
        assert!(self.is_held, "journals are drained under the guard");
        self.gate().wants_drain.value.store(false, Relaxed);
        for Admitted { origin, journal, .. } in &mut self.admitted {
            let tally = journal.tally();
            if tally.reply_bytes.max(4 * tally.determinant_bytes) as usize >= least_bytes
                && let Some(entries) = journal.drain()
            {
                take(*origin, entries);
            }
        }
    }

    /// Empties one journal without the guard. Its origin must be unable to flush directly: it waits
    /// for this target to apply a batch, or to reach its step.
    pub fn drain_idle(&mut self, origin: Rank) -> Option<Entries<'_>> {
        self.admitted.iter_mut().find(|admitted| admitted.origin == origin)?.journal.drain()
    }
}
