//! The origin's side: packs accesses into batches, and keeps what they fetch.
//!
//! A batch is cut by program order and size alone, so that a replay cuts the same ones.

use std::ops::Range;

use super::access::{ALIGN, Access, HEAD, Head, Verb, padded};
use super::at::{At, Shape};
use super::flush::{Flush, FlushRefusal};
use super::lock::LockChange;
use super::region::RegionId;
use super::word::{WORD, Word, WordAccess, copy_bytes};
use crate::error::Result;
use crate::ids::Rank;
use crate::memory::Pool;
use crate::packet::{Packet, PacketBuilder, PacketKind};

/// Where an access's result will be, among all that a target returns in this step.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub target: Rank,
    pub start: usize,
    pub bytes: usize,
}

impl Claim {
    /// For an access that goes nowhere.
    pub fn of_nothing(target: Rank, bytes: usize) -> Self {
        Self { target, start: 0, bytes }
    }
}

/// What one batch has fetched.
enum Reply {
    Packet(Packet),
    /// A part of its lane's `fetched`.
    Direct(Range<usize>),
    /// A word, and its width.
    Word(Word, usize),
}

/// The traffic with one target in this step.
#[derive(Default)]
struct Lane {
    target: Rank,
    /// After a direct flush it stays, empty, for the next.
    open: Option<PacketBuilder>,
    /// The only incomplete access, if it has not been packed into that batch yet.
    word: Option<WordAccess>,
    /// The bytes that the open batch will fetch.
    fetching: usize,
    /// The size of the last batch, which is the best guess at the next.
    guess: usize,
    /// Batches sent since the last flush or gsync.
    incomplete: u32,
    replies_due: usize,
    claimed: usize,
    returned: usize,
    claims: usize,
    /// Replies with their positions, kept until every claim is taken.
    replies: Vec<(usize, Reply)>,
    /// The position, the bytes and the width of a fetched word, while its claim is the only one. Taking
    /// it from here costs less than from `replies`.
    only_word: Option<(usize, Word, usize)>,
    /// What direct flushes have fetched, in its first `fetched_len` bytes.
    fetched: Vec<u8>,
    fetched_len: usize,
}

pub struct Origin {
    pool: Pool,
    chunk: usize,
    lanes: Lanes,
}

/// The lanes of the ranks that have been targets. Finding one is on the path of every call.
#[derive(Default)]
struct Lanes {
    all: Vec<Lane>,
    /// By rank, each lane's position in `all`, or else one beyond any.
    positions: Vec<u32>,
}

impl Lanes {
    #[inline]
    fn position(&self, target: Rank) -> usize {
        self.positions.get(target.index()).map_or(usize::MAX, |&position| position as usize)
    }

    #[inline]
    fn get(&self, target: Rank) -> Option<&Lane> {
        self.all.get(self.position(target))
    }

    #[inline]
    fn get_mut(&mut self, target: Rank) -> Option<&mut Lane> {
        let position = self.position(target);
        self.all.get_mut(position)
    }

    #[inline]
    fn entry(&mut self, target: Rank) -> &mut Lane {
        if self.get(target).is_none() {
            self.add(target);
        }
        let position = self.position(target);
        &mut self.all[position]
    }

    #[cold]
    fn add(&mut self, target: Rank) {
        self.positions.resize(self.positions.len().max(target.index() + 1), u32::MAX);
        self.positions[target.index()] = self.all.len() as u32;
        self.all.push(Lane { target, ..Lane::default() });
    }
}

/// The part of an access that goes into one batch.
struct Piece<'a> {
    head: Head,
    starts: &'a [usize],
    /// Its first element, counted within the access.
    first: usize,
}

/// The bytes of indices and operands that one access can have in a batch of `chunk` bytes.
#[inline]
fn room_in(chunk: usize) -> usize {
    chunk - HEAD - 2 * ALIGN
}

impl Origin {
    pub fn new(pool: Pool, chunk: usize) -> Self {
        Self { pool, chunk, lanes: Lanes::default() }
    }

    /// Forgets everything but the guesses.
    pub fn reset(&mut self) {
        for lane in &mut self.lanes.all {
            *lane = Lane { target: lane.target, guess: lane.guess, ..Lane::default() };
        }
    }

    /// Adds an access of `len` elements. `fill` writes the operands of each piece, and `send`
    /// takes each batch that fills up.
    pub fn issue(
        &mut self,
        target: Rank,
        access: Access,
        at: At,
        len: usize,
        fill: &mut dyn FnMut(usize, &mut [u8]),
        send: &mut dyn FnMut(PacketBuilder) -> Result<()>,
    ) -> Result<Claim> {
        let lane = self.lanes.entry(target);
        lane.pack_word(&self.pool);
        let fetched = if access.verb.fetches() { access.element } else { 0 };
        let claim = Claim { target, start: lane.claimed, bytes: len.saturating_mul(fetched) };
        if len == 0 {
            return Ok(claim);
        }
        let (block, blocks) = at.blocks(len)?;
        let (starts, stride) = match at.0 {
            Shape::Indexed { starts, .. } => (starts, 0),
            Shape::Strided { stride, .. } => (&[][..], stride),
            Shape::Displaced { displacement } => (&[][..], displacement),
            Shape::Run { .. } => (&[][..], 0),
        };
        let sent = access.element * access.verb.operands();
        let room_in_empty = room_in(self.chunk);
        let head = |index_width, (blocks, block), offset: usize| Head {
            verb: access.verb,
            arithmetic: access.arithmetic,
            index_width,
            window: access.window,
            blocks,
            block,
            offset: offset as u64,
            stride: stride as u64,
        };
        // The commonest access is one block that fits, and needs none of the divisions below.
        if blocks == 1
            && len.saturating_mul(sent).saturating_add(lane.used()) <= room_in_empty
            && claim.bytes.saturating_add(lane.fetching) <= self.chunk
        {
            let head = head(0, (1, len as u32), at.start(0));
            lane.pack(&self.pool, access, Piece { head, starts: &[], first: 0 }, fill);
            lane.fetching += claim.bytes;
            return Ok(lane.claim(claim));
        }
        let narrow = u32::try_from(starts.iter().fold(0, |all, start| all | start)).is_ok();
        let width = if starts.is_empty() {
            0
        } else if narrow {
            4
        } else {
            8
        };
        let whole = blocks > 1 && block.saturating_mul(sent.max(fetched)) <= room_in_empty - width;
        // What is never split: a block where one fits, else an element.
        let (unit, width) = if whole { (block, width) } else { (1, 0) };

        let mut first = 0;
        while first < len {
            let used = lane.used();
            let room = room_in_empty.saturating_sub(used).checked_div(unit * sent + width);
            let reply_room = self.chunk.saturating_sub(lane.fetching).checked_div(unit * fetched);
            let fit = room.into_iter().chain(reply_room).min().unwrap_or(0);
            if used > 0 && (fit == 0 || used > room_in_empty) {
                send(lane.seal(&self.pool, false))?;
                continue;
            }
            let (index, within) = (first / block, first % block);
            let count = fit.max(1).min(if whole { blocks - index } else { block - within });
            let shape = if whole { (count as u32, block as u32) } else { (1, count as u32) };
            let head = head(width as u8, shape, at.start(index).saturating_add(within));
            let starts = if width > 0 { &starts[index..index + count] } else { &[] };
            lane.pack(&self.pool, access, Piece { head, starts, first }, fill);
            lane.fetching += head.elements() * fetched;
            first += head.elements();
        }
        Ok(lane.claim(claim))
    }

    /// The most bytes that an access can send, with 8 for each index, or fetch, and yet be in one batch.
    pub fn room(&self) -> usize {
        room_in(self.chunk)
    }

    /// The bytes that the open batch to `target` has, and those that it fetches.
    #[inline]
    pub fn load(&self, target: Rank) -> (usize, usize) {
        match self.lanes.get(target) {
            None => (0, 0),
            Some(Lane { word: Some(word), .. }) => (word.body().len(), word.fetched_bytes()),
            Some(lane) => (lane.used(), lane.fetching),
        }
    }

    /// Whether `target` has yet to answer a batch.
    #[inline]
    pub fn awaits_reply(&self, target: Rank) -> bool {
        self.lanes.get(target).is_some_and(|lane| lane.replies_due > 0)
    }

    /// Adds an access to one word, unless others to `target` are incomplete.
    #[inline(always)]
    pub fn issue_word(&mut self, target: Rank, access: &WordAccess) -> Option<Claim> {
        // A replacement lacks the lanes of earlier steps, and must give the same answer.
        let lane = Some(self.lanes.entry(target)).filter(|lane| !lane.is_incomplete())?;
        lane.word = Some(*access);
        Some(lane.claim(Claim { target, start: lane.claimed, bytes: access.fetched_bytes() }))
    }

    /// Whether that is what a flush of `target` would complete.
    #[inline]
    pub fn has_word(&self, target: Rank) -> bool {
        self.lanes.get(target).is_some_and(|lane| lane.word.is_some() && lane.replies_due == 0)
    }

    /// Offers that access to `apply`, which says whether it has been applied.
    #[inline(always)]
    pub fn flush_word(
        &mut self,
        target: Rank,
        apply: impl FnOnce(&WordAccess, &mut Word) -> bool,
    ) -> bool {
        let Some(lane) = self.lanes.get_mut(target) else { return false };
        let mut fetched = [0; WORD];
        let is_applied = lane.word.as_ref().is_some_and(|word| apply(word, &mut fetched));
        if is_applied {
            lane.complete_word(fetched);
        }
        is_applied
    }

    /// Whether accesses to `target` wait for a flush or a gsync.
    #[inline]
    pub fn is_incomplete(&self, target: Rank) -> bool {
        self.lanes.get(target).is_some_and(Lane::is_incomplete)
    }

    pub fn incomplete_targets(&self) -> Vec<Rank> {
        let lanes = self.lanes.all.iter().filter(|lane| lane.is_incomplete());
        let mut targets: Vec<_> = lanes.map(|lane| lane.target).collect();
        targets.sort_unstable();
        targets
    }

    /// Offers all incomplete accesses to `target` to `apply`, unless some are on their way already.
    #[inline]
    pub fn flush_directly(
        &mut self,
        target: Rank,
        lock: (RegionId, LockChange),
        apply: impl FnOnce(&mut Flush) -> Result<Result<(), FlushRefusal>>,
    ) -> Result<Result<(), FlushRefusal>> {
        let lane = self.lanes.entry(target);
        if lane.incomplete > 0 || lane.replies_due > 0 {
            return Ok(Err(FlushRefusal::Never));
        }
        if let Some(word) = lane.word.as_ref().filter(|_| lock.1 == LockChange::NONE) {
            let mut fetched = [0; WORD];
            let outcome = apply(&mut Flush::of_word(word, &mut fetched))?;
            return Ok(outcome.map(|()| lane.complete_word(fetched)));
        }
        lane.pack_word(&self.pool);
        let room = lane.fetched_len..lane.fetched_len + lane.fetching;
        if lane.fetched.len() < room.end {
            lane.fetched.resize(room.end, 0);
        }
        let (windows, writes, body) = lane.open.as_mut().map_or((0, 0, &[][..]), |open| {
            (open.header_mut().tag, open.header_mut().writes, open.body())
        });
        let fetched = &mut lane.fetched[room.clone()];
        if let Err(refusal) =
            apply(&mut Flush { body, word: None, windows, writes, lock, fetched })?
        {
            return Ok(Err(refusal));
        }
        lane.open.iter_mut().for_each(PacketBuilder::clear);
        if !room.is_empty() {
            lane.fetched_len = room.end;
            lane.replies.push((lane.returned, Reply::Direct(room)));
            lane.returned += std::mem::take(&mut lane.fetching);
        }
        Ok(Ok(()))
    }

    /// The batch that completes all accesses to `target`. It may be empty.
    pub fn seal_for_flush(&mut self, target: Rank) -> PacketBuilder {
        self.lanes.entry(target).seal(&self.pool, true)
    }

    /// Sends every open batch, and returns how many batches each target must apply in the gsync.
    pub fn seal_for_gsync(
        &mut self,
        mut send: impl FnMut(Rank, PacketBuilder),
    ) -> Vec<(Rank, u32)> {
        let mut counts = Vec::new();
        for target in self.incomplete_targets() {
            let lane = self.lanes.entry(target);
            if lane.word.is_some() || lane.used() > 0 {
                send(target, lane.seal(&self.pool, false));
            }
            counts.push((target, std::mem::take(&mut lane.incomplete)));
        }
        counts
    }

    /// Takes the replies that `target` owes. True once it has all of them.
    pub fn collect(&mut self, target: Rank, mut next: impl FnMut() -> Option<Packet>) -> bool {
        let Some(lane) = self.lanes.get_mut(target) else { return true };
        while lane.replies_due > 0 {
            let Some(reply) = next() else { return false };
            lane.replies_due -= 1;
            let start = lane.returned;
            lane.returned += reply.body().len();
            if lane.returned > start {
                lane.replies.push((start, Reply::Packet(reply)));
            }
        }
        true
    }

    /// Copies out a result. False if its epoch is still open.
    #[inline]
    pub fn take(&mut self, claim: Claim, out: &mut [u8]) -> bool {
        if let Some(lane) = self.lanes.get_mut(claim.target)
            && let Some((start, word, width)) = lane.only_word
            && (start, out.len()) == (claim.start, width)
        {
            copy_bytes(out, &word[..width]);
            (lane.only_word, lane.claims) = (None, 0);
            return true;
        }
        self.take_any(claim, out)
    }

    #[inline(never)]
    fn take_any(&mut self, claim: Claim, mut out: &mut [u8]) -> bool {
        if claim.bytes == 0 {
            return true;
        }
        let lane = self.lanes.get_mut(claim.target);
        let Some(lane) = lane.filter(|lane| claim.start + claim.bytes <= lane.returned) else {
            return false;
        };
        lane.file_word();
        let first = lane.replies.partition_point(|(start, _)| *start <= claim.start) - 1;
        for (start, reply) in &lane.replies[first..] {
            let bytes = match reply {
                Reply::Packet(packet) => packet.body(),
                Reply::Word(word, width) => &word[..*width],
                Reply::Direct(part) => &lane.fetched[part.clone()],
            };
            let bytes = &bytes[claim.start.saturating_sub(*start)..];
            let (now, later) = out.split_at_mut(bytes.len().min(out.len()));
            now.copy_from_slice(&bytes[..now.len()]);
            out = later;
            if out.is_empty() {
                break;
            }
        }
        lane.claims -= 1;
        if lane.claims == 0 {
            lane.replies.clear();
            lane.fetched_len = 0;
        }
        true
    }
}

impl Lane {
    /// The bytes in the open batch.
    #[inline]
    fn used(&self) -> usize {
        self.open.as_ref().map_or(0, PacketBuilder::body_len)
    }

    #[inline]
    fn is_incomplete(&self) -> bool {
        self.word.is_some() || self.used() > 0 || self.incomplete > 0
    }

    #[inline(always)]
    fn complete_word(&mut self, fetched: Word) {
        if let Some(width @ 1..) = self.word.as_ref().map(WordAccess::fetched_bytes) {
            self.only_word = Some((self.returned, fetched, width));
            self.returned += width;
            if self.claims > 1 {
                self.file_word();
            }
        }
        self.word = None;
    }

    #[inline(never)]
    fn file_word(&mut self) {
        if let Some((start, word, width)) = self.only_word.take() {
            self.replies.push((start, Reply::Word(word, width)));
        }
    }

    #[inline]
    fn pack_word(&mut self, pool: &Pool) {
        let Some(word) = self.word.take() else { return };
        let guess = self.guess.max(word.body().len());
        let open =
            self.open.get_or_insert_with(|| PacketBuilder::new(pool, PacketKind::BATCH, guess));
        open.extend(pool, word.body().len()).copy_from_slice(word.body());
        let header = open.header_mut();
        (header.tag, header.writes) = (word.window().bit(), word.writes().into());
        self.fetching = word.fetched_bytes();
    }

    #[inline(always)]
    fn claim(&mut self, claim: Claim) -> Claim {
        if self.only_word.is_some() && claim.bytes > 0 {
            self.file_word();
        }
        self.claimed += claim.bytes;
        self.claims += usize::from(claim.bytes > 0);
        claim
    }

    #[inline(always)]
    fn pack(
        &mut self,
        pool: &Pool,
        access: Access,
        piece: Piece,
        fill: &mut dyn FnMut(usize, &mut [u8]),
    ) {
        let Piece { head, starts, first } = piece;
        let (indices, operands) = (head.index_bytes(), head.operand_bytes(access.element));
        let bytes = HEAD + padded(indices) + padded(operands);
        let guess = self.guess.max(bytes);
        let builder =
            self.open.get_or_insert_with(|| PacketBuilder::new(pool, PacketKind::BATCH, guess));
        let header = builder.header_mut();
        header.tag |= access.window.bit();
        header.writes |= u8::from(access.verb != Verb::GET);

        let (head_out, rest) = builder.extend(pool, bytes).split_at_mut(HEAD);
        let (indices_out, operands_out) = rest.split_at_mut(padded(indices));
        head_out.copy_from_slice(bytemuck::bytes_of(&head));
        // Padding is hashed too, so it must be the same in a replay.
        for padded in [&mut *indices_out, &mut *operands_out] {
            padded.last_chunk_mut().into_iter().for_each(|end| *end = [0; ALIGN]);
        }
        if head.index_width == 4 {
            let out = bytemuck::cast_slice_mut::<u8, u32>(indices_out).iter_mut();
            out.zip(starts).for_each(|(out, &start)| *out = start as u32);
        } else {
            let out = bytemuck::cast_slice_mut::<u8, u64>(indices_out).iter_mut();
            out.zip(starts).for_each(|(out, &start)| *out = start as u64);
        }
        fill(first, &mut operands_out[..operands]);
    }

    fn seal(&mut self, pool: &Pool, flush: bool) -> PacketBuilder {
        self.pack_word(pool);
        let mut builder =
            self.open.take().unwrap_or_else(|| PacketBuilder::new(pool, PacketKind::BATCH, 0));
        builder.header_mut().last = flush.into();
        self.guess = builder.body_len();
        self.replies_due += usize::from(std::mem::take(&mut self.fetching) > 0 || flush);
        self.incomplete = if flush { 0 } else { self.incomplete + 1 };
        builder
    }
}
