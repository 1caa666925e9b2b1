//! The origin's side: packs accesses into batches, and keeps what they fetch.
//!
//! A batch is cut by program order and size alone, so that a replay cuts the same ones.

use std::collections::BTreeMap;

use super::access::{ALIGN, Access, HEAD, Head, Verb, padded};
use super::at::{At, Shape};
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

/// The traffic with one target in this step.
#[derive(Default)]
struct Lane {
    open: Option<PacketBuilder>,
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
    replies: Vec<(usize, Packet)>,
}

pub struct Origin {
    pool: Pool,
    chunk: usize,
    lanes: BTreeMap<Rank, Lane>,
}

/// The part of an access that goes into one batch.
struct Piece<'a> {
    head: Head,
    starts: &'a [usize],
    /// Its first element, counted within the access.
    first: usize,
}

impl Origin {
    pub fn new(pool: Pool, chunk: usize) -> Self {
        Self { pool, chunk, lanes: BTreeMap::new() }
    }

    /// Forgets everything but the guesses.
    pub fn reset(&mut self) {
        self.lanes.retain(|_, lane| lane.guess > 0);
        self.lanes
            .values_mut()
            .for_each(|lane| *lane = Lane { guess: lane.guess, ..Lane::default() });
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
        let lane = self.lanes.entry(target).or_default();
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
        let narrow = u32::try_from(starts.iter().fold(0, |all, start| all | start)).is_ok();
        let width = if starts.is_empty() {
            0
        } else if narrow {
            4
        } else {
            8
        };
        let sent = access.element * access.verb.operands();
        let room_in_empty = self.chunk - HEAD - 2 * ALIGN;
        let whole = blocks > 1 && block.saturating_mul(sent.max(fetched)) <= room_in_empty - width;
        // What is never split: a block where one fits, else an element.
        let (unit, width) = if whole { (block, width) } else { (1, 0) };

        let mut first = 0;
        while first < len {
            let used = lane.open.as_ref().map_or(0, PacketBuilder::body_len);
            let room = room_in_empty.saturating_sub(used).checked_div(unit * sent + width);
            let reply_room = self.chunk.saturating_sub(lane.fetching).checked_div(unit * fetched);
            let fit = room.into_iter().chain(reply_room).min().unwrap_or(0);
            if used > 0 && (fit == 0 || used > room_in_empty) {
                send(lane.seal(&self.pool, false))?;
                continue;
            }
            let (index, within) = (first / block, first % block);
            let count = fit.max(1).min(if whole { blocks - index } else { block - within });
            let head = Head {
                verb: access.verb,
                arithmetic: access.arithmetic,
                index_width: width as u8,
                window: access.window,
                blocks: if whole { count as u32 } else { 1 },
                block: if whole { block as u32 } else { count as u32 },
                offset: at.start(index).saturating_add(within) as u64,
                stride: stride as u64,
            };
            let starts = if width > 0 { &starts[index..index + count] } else { &[] };
            lane.pack(&self.pool, access, Piece { head, starts, first }, fill);
            lane.fetching += head.elements() * fetched;
            first += head.elements();
        }
        lane.claimed += claim.bytes;
        lane.claims += usize::from(claim.bytes > 0);
        Ok(claim)
    }

    /// Whether accesses to `target` wait for a flush or a gsync.
    pub fn is_incomplete(&self, target: Rank) -> bool {
        self.lanes.get(&target).is_some_and(Lane::is_incomplete)
    }

    pub fn incomplete_targets(&self) -> Vec<Rank> {
        self.lanes.iter().filter(|(_, lane)| lane.is_incomplete()).map(|(&rank, _)| rank).collect()
    }

    /// The batch that completes all accesses to `target`. It may be empty.
    pub fn seal_for_flush(&mut self, target: Rank) -> PacketBuilder {
        self.lanes.entry(target).or_default().seal(&self.pool, true)
    }

    /// Sends every open batch, and returns how many batches each target must apply in the gsync.
    pub fn seal_for_gsync(
        &mut self,
        mut send: impl FnMut(Rank, PacketBuilder),
    ) -> Vec<(Rank, u32)> {
        let mut counts = Vec::new();
        for (&target, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.is_incomplete()) {
            if lane.open.is_some() {
                send(target, lane.seal(&self.pool, false));
            }
            counts.push((target, std::mem::take(&mut lane.incomplete)));
        }
        counts
    }

    /// Takes the replies that `target` owes. True once it has all of them.
    pub fn collect(&mut self, target: Rank, mut next: impl FnMut() -> Option<Packet>) -> bool {
        let Some(lane) = self.lanes.get_mut(&target) else { return true };
        while lane.replies_due > 0 {
            let Some(reply) = next() else { return false };
            lane.replies_due -= 1;
            let start = lane.returned;
            lane.returned += reply.body().len();
            if lane.returned > start {
                lane.replies.push((start, reply));
            }
        }
        true
    }

    /// Copies out a result. False if its epoch is still open.
    pub fn take(&mut self, claim: Claim, mut out: &mut [u8]) -> bool {
        if claim.bytes == 0 {
            return true;
        }
        let lane = self.lanes.get_mut(&claim.target);
        let Some(lane) = lane.filter(|lane| claim.start + claim.bytes <= lane.returned) else {
            return false;
        };
        let first = lane.replies.partition_point(|(start, _)| *start <= claim.start) - 1;
        for (start, reply) in &lane.replies[first..] {
            let bytes = &reply.body()[claim.start.saturating_sub(*start)..];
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
        }
        true
    }
}

impl Lane {
    fn is_incomplete(&self) -> bool {
        self.open.is_some() || self.incomplete > 0
    }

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
        if head.index_width == 4 {
            let out = bytemuck::cast_slice_mut::<u8, u32>(indices_out).iter_mut();
            out.zip(starts).for_each(|(out, &start)| *out = start as u32);
        } else {
            let out = bytemuck::cast_slice_mut::<u8, u64>(indices_out).iter_mut();
            out.zip(starts).for_each(|(out, &start)| *out = start as u64);
        }
        fill(first, &mut operands_out[..operands]);
        // Padding is hashed too, so it must be the same in a replay.
        indices_out[indices..].fill(0);
        operands_out[operands..].fill(0);
    }

    fn seal(&mut self, pool: &Pool, flush: bool) -> PacketBuilder {
        let mut builder =
            self.open.take().unwrap_or_else(|| PacketBuilder::new(pool, PacketKind::BATCH, 0));
        builder.header_mut().last = flush.into();
        self.guess = builder.body_len();
        self.replies_due += usize::from(std::mem::take(&mut self.fetching) > 0 || flush);
        self.incomplete = if flush { 0 } else { self.incomplete + 1 };
        builder
    }
}
