//! The target's side of windows in the program's own memory. A batch is applied when it is taken.

use std::collections::{BTreeMap, VecDeque};

use super::access::{AccessHead, BatchHead, Block, Combine};
use super::payload::Payload;
use super::update::Update;
use crate::error::{Error, Result};
use crate::ids::Rank;
use crate::rma::{LockChange, Verb};

/// Memory of the program's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub address: usize,
    pub len: usize,
}

impl Segment {
    #[inline]
    pub fn contains(&self, address: usize, len: usize) -> bool {
        address.checked_sub(self.address).is_some_and(|at| at.saturating_add(len) <= self.len)
    }

    /// # Safety
    /// The memory is valid, and nothing else uses it meanwhile.
    #[inline]
    pub unsafe fn bytes<'a>(self) -> &'a mut [u8] {
        match self.len {
            0 => &mut [],
            // SAFETY: the caller's promise.
            len => unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, len) },
        }
    }
}

struct Window {
    /// The address of displacement 0, and the bytes that each further one stands for.
    base: usize,
    unit: usize,
    segments: Vec<Segment>,
    combine: Combine,
    holders: usize,
    is_exclusive: bool,
    /// Batches that wait for the lock, in order.
    waiting: VecDeque<(Rank, BatchHead, Payload)>,
}

/// By their contexts.
#[derive(Default)]
pub struct ExposedWindows {
    windows: BTreeMap<u64, Window>,
    /// Work space.
    places: Vec<Segment>,
    packed: [Vec<u8>; 2],
}

impl ExposedWindows {
    /// Adds a window that has no memory yet.
    pub fn expose(&mut self, context: u64, (base, unit): (usize, usize), combine: Combine) {
        let (segments, waiting, holders, is_exclusive) = Default::default();
        let window = Window { base, unit, segments, combine, holders, is_exclusive, waiting };
        self.windows.insert(context, window);
    }

    /// # Safety
    /// The memory stays valid until it is detached or the window is withdrawn. The program uses no
    /// part of it that an access may be using.
    pub unsafe fn attach(&mut self, context: u64, segment: Segment) {
        self.windows.entry(context).and_modify(|window| window.segments.push(segment));
    }

    pub fn detach(&mut self, context: u64, address: usize) {
        let detach = |window: &mut Window| window.segments.retain(|s| s.address != address);
        self.windows.entry(context).and_modify(detach);
    }

    pub fn withdraw(&mut self, context: u64) {
        self.windows.remove(&context);
    }

    /// All their memory, in an order that does not depend on addresses.
    pub fn segments(&self) -> impl Iterator<Item = (u64, Segment)> {
        let windows = self.windows.iter();
        windows.flat_map(|(&context, window)| window.segments.iter().map(move |&s| (context, s)))
    }

    /// Applies a batch, and any that its release lets in. `reply` gets what each origin waits for.
    pub fn serve(
        &mut self,
        (origin, context): (Rank, u64),
        mut batch: Payload,
        mut reply: impl FnMut(Rank, Vec<u8>),
    ) -> Result<()> {
        let freed =
            || Error::program(format!("rank {origin} accesses a window that is freed here"));
        let window = self.windows.get_mut(&context).ok_or_else(freed)?;
        let head: BatchHead = batch.read_record().unwrap_or_default();
        let mut next = Some((origin, head, batch));
        if [LockChange::SHARE, LockChange::EXCLUDE].contains(&LockChange(head.lock as u8)) {
            window.waiting.extend(next.take());
        }
        while let Some((origin, head, mut batch)) = next.take().or_else(|| window.grant()) {
            let mut fetched = Vec::new();
            while let Some(access) = batch.read_record::<AccessHead>() {
                if access.has_updates != 0 {
                    let updates = &mut self.packed[0];
                    updates.resize(access.blocks as usize * size_of::<Update>(), 0);
                    batch.read(updates);
                    window.update(origin, updates)?;
                    continue;
                }
                window.locate((origin, &access), &mut batch, &mut self.places)?;
                window.apply((&access, &self.places), &mut batch, &mut self.packed, &mut fetched);
            }
            if LockChange(head.lock as u8) == LockChange::RELEASE {
                window.holders = window.holders.saturating_sub(1);
            }
            if head.wants_reply != 0 {
                reply(origin, fetched);
            }
        }
        Ok(())
    }
}

impl Window {
    /// The batch that gets the lock now. A shared lock overtakes an exclusive one that waits: its
    /// holders may well be waiting for the rank that asks.
    fn grant(&mut self) -> Option<(Rank, BatchHead, Payload)> {
        let excludes = |head: &BatchHead| LockChange(head.lock as u8) == LockChange::EXCLUDE;
        let may_enter = |head| self.holders == 0 || !self.is_exclusive && !excludes(head);
        let index = self.waiting.iter().position(|(_, head, _)| may_enter(head))?;
        let granted = self.waiting.remove(index)?;
        (self.holders, self.is_exclusive) = (self.holders + 1, excludes(&granted.1));
        Some(granted)
    }

    fn update(&self, origin: Rank, updates: &[u8]) -> Result<()> {
        for update in updates.chunks_exact(size_of::<Update>()) {
            let update: Update = bytemuck::pod_read_unaligned(update);
            let (address, len) = (self.base.wrapping_add(update.offset()), update.width());
            if !self.segments.iter().any(|segment| segment.contains(address, len)) {
                let why = format!("an update by rank {origin} is out of bounds, at {address:#x}");
                return Err(Error::program(why));
            }
            // SAFETY: the word is in an attached segment.
            update.apply(unsafe { Segment { address, len }.bytes() });
        }
        Ok(())
    }

    /// Reads an access's blocks, and finds their `places`.
    fn locate(
        &self,
        (origin, access): (Rank, &AccessHead),
        batch: &mut Payload,
        places: &mut Vec<Segment>,
    ) -> Result<()> {
        places.clear();
        let start = access.displacement.wrapping_mul(self.unit as i64);
        for Block { offset, len } in (0..access.blocks).filter_map(|_| batch.read_record()) {
            let byte = start.wrapping_add(offset);
            let (address, len) = (self.base.wrapping_add_signed(byte as isize), len as usize);
            if !self.segments.iter().any(|segment| segment.contains(address, len)) {
                let size: usize = self.segments.iter().map(|segment| segment.len).sum();
                return Err(Error::program(format!(
                    "an access by rank {origin} is out of bounds: its {} has {len} bytes at byte \
                     {byte} of a window that has {size} here",
                    access.verb.name()
                )));
            }
            places.push(Segment { address, len });
        }
        Ok(())
    }

    fn apply(
        &self,
        (access, places): (&AccessHead, &[Segment]),
        batch: &mut Payload,
        [new, old]: &mut [Vec<u8>; 2],
        fetched: &mut Vec<u8>,
    ) {
        // SAFETY: each place is in an attached segment, and is borrowed only for one statement.
        let memory = || places.iter().map(|place| unsafe { place.bytes() });
        let len: usize = places.iter().map(|place| place.len).sum();
        if access.verb.fetches() {
            fetched.reserve(len);
            memory().for_each(|bytes| fetched.extend_from_slice(bytes));
        }
        if !access.verb.is_atomic() {
            let written = memory().filter(|_| access.verb == Verb::PUT);
            return written.for_each(|bytes| _ = batch.read(bytes));
        }
        new.resize(len * access.verb.operands(), 0);
        batch.read(new);
        old.clear();
        memory().for_each(|bytes| old.extend_from_slice(bytes));
        match access.verb {
            Verb::COMPARE_AND_SWAP if old[..] == new[..len] => old.copy_from_slice(&new[len..]),
            Verb::COMPARE_AND_SWAP => return,
            _ => (self.combine)(access.arithmetic, new, old),
        }
        let mut rest = &old[..];
        for bytes in memory() {
            let (now, later) = rest.split_at(bytes.len());
            bytes.copy_from_slice(now);
            rest = later;
        }
    }
}
