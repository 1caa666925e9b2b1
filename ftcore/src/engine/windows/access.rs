//! Turns an access into MPI calls.

use std::ptr;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::Rank;
use ftcore_proto::rma::{Access, Arithmetic, At, Claim, Number, Op, Shape, Verb, combine};

use super::native::{Transfer, WindowSlot};
use super::state::{Part, WindowsEngine};
use crate::engine::data_path::Operands;
use crate::runtime::Runtime;

/// Operands up to this size are copied, which costs less than waiting until MPI has read them.
const SMALL: usize = 1 << 10;
/// The most that is made at a time, so that MPI finds it in the cache.
const LARGEST_MADE: usize = 256 << 10;
/// MPI counts in an `int`.
const LARGEST: usize = 1 << 30;
/// The most small transfers that wait for a flush to start them.
const QUEUED: usize = 64;
/// From this many evenly spaced blocks on, a datatype costs less than a call for each.
const VECTOR: usize = 16;

/// An access, or some of its elements: whole blocks, or a part of one.
#[derive(Clone, Copy)]
struct AccessPiece<'a> {
    at: At<'a>,
    /// The length of the access's blocks.
    block: usize,
    first: usize,
    len: usize,
}

impl WindowsEngine {
    /// Starts an access of `len` elements.
    #[inline]
    pub fn start_access(
        &mut self,
        runtime: &Runtime,
        (target, at, len): (Rank, At, usize),
        access: Access,
        mut operands: Operands,
    ) -> Result<Claim> {
        let Access { verb, arithmetic, element, window } = access;
        let mut claim = Claim { target, start: self.first_fetch + self.fetches.len(), bytes: 0 };
        if len == 0 {
            return Ok(claim);
        }
        let (slot, (block, blocks)) = (WindowSlot::of(window), at.blocks(len)?);
        let part = self.locate(runtime, target, access, at, (block, blocks))?;
        if self.peers[target.index()].entered < self.step {
            self.await_entry(runtime, target)?;
        }
        let unflushed = &mut self.peers[target.index()].unflushed;
        if !unflushed.contains(&slot) {
            self.incomplete.extend(unflushed.is_empty().then_some(target));
            unflushed.push(slot);
        }
        let mut results = ptr::null_mut();
        if verb.fetches() {
            claim.bytes = len.saturating_mul(element);
            results = self.results.take(claim.bytes)?;
            self.fetches.push(results);
            self.untaken += 1;
        }

        let sent = element * verb.operands();
        let is_made = sent > 0 && operands.ready.is_none();
        let limit = if is_made { LARGEST_MADE } else { LARGEST };
        let mut piece = AccessPiece { at, block, first: 0, len };
        while piece.first < len {
            if len.saturating_mul(sent.max(element)) > limit {
                let most = limit / sent.max(element);
                piece.len = match block <= most {
                    true => (most / block * block).min(len - piece.first),
                    false => most.min(block - piece.first % block),
                };
            }
            let bytes = piece.len * sent;
            let is_kept = bytes <= SMALL || target == self.rank;
            let source = self.source(&mut operands, piece.first, element, bytes, is_kept)?;
            let whole = Transfer {
                verb,
                arithmetic,
                element,
                slot,
                target,
                offset: part.offset,
                block: piece.len * element,
                blocks: 1,
                stride: 0,
                operands: source.wrapping_add(bytes.saturating_sub(piece.len * element)),
                expected: source,
                results: results.wrapping_add(piece.first * element),
            };
            if blocks == 1
                && len == piece.len
                && bytes.max(claim.bytes) <= SMALL
                && target != self.rank
            {
                return self.queue(runtime, piece, whole).map(|()| claim);
            }
            self.call(runtime, |windows, state| {
                windows.start_queued()?;
                let is_own = target == windows.rank;
                if is_own && (!windows.deferred.is_empty() || state.region(window)?.is_borrowed()) {
                    return piece.each_call(whole, |call| {
                        windows.deferred.push(*call);
                        Ok(())
                    });
                }
                // SAFETY: every block is in bounds. The local memory is in an arena until the
                // epoch ends, or else is flushed here.
                piece.each_call(whole, |call| unsafe { windows.start(call) })?;
                match (is_own, is_kept) {
                    // The next borrow must not find it under way.
                    (true, _) => windows.native.flush(slot, target),
                    (_, false) => windows.native.flush_local(slot, target),
                    _ => Ok(()),
                }
            })?;
            piece.first += piece.len;
        }
        Ok(claim)
    }

    /// Leaves a small access for the next call that holds the driver's lock anyway.
    #[inline]
    fn queue(&mut self, runtime: &Runtime, piece: AccessPiece, whole: Transfer) -> Result<()> {
        piece.each_call(whole, |call| {
            self.queued.push(*call);
            Ok(())
        })?;
        if self.queued.len() < QUEUED {
            return Ok(());
        }
        self.call(runtime, |windows, _| windows.start_queued())
    }

    #[inline]
    pub(super) fn start_queued(&mut self) -> Result<()> {
        let mut queued = std::mem::take(&mut self.queued);
        // SAFETY: each was checked when issued, and its memory is in the arenas.
        let started = queued.iter().try_for_each(|transfer| unsafe { self.start(transfer) });
        queued.clear();
        self.queued = queued;
        started
    }

    /// The target's part of the window, if every block is inside it.
    #[inline]
    fn locate(
        &self,
        runtime: &Runtime,
        target: Rank,
        Access { window, element, .. }: Access,
        at: At,
        (block, blocks): (usize, usize),
    ) -> Result<Part> {
        let part =
            self.parts.get(WindowSlot::of(window).0).and_then(|parts| parts.get(target.index()));
        let part = *part.ok_or_else(|| Error::program("an access names an unknown window"))?;
        let start = match at.0 {
            Shape::Indexed { starts, .. } => starts.iter().copied().max().unwrap_or(0),
            _ => at.start(blocks - 1),
        };
        if start.saturating_add(block).saturating_mul(element) <= part.len {
            return Ok(part);
        }
        Err(Error::program(format!(
            "an access by rank {} is out of bounds: {block} elements at {start} in window {:?}, \
             which has {} on rank {target}",
            self.rank,
            runtime.lock().state.region(window)?.name,
            part.len / element
        )))
    }

    /// Where MPI is to read a piece's operands. If `is_kept`, they stay there until the flush.
    #[inline]
    fn source(
        &mut self,
        operands: &mut Operands,
        first: usize,
        element: usize,
        bytes: usize,
        is_kept: bool,
    ) -> Result<*const u8> {
        let memory = match operands.ready {
            _ if bytes == 0 => return Ok(ptr::null()),
            _ if is_kept => self.operands.take(bytes)?,
            Some(data) => return Ok(data[first * element..][..bytes].as_ptr()),
            None => {
                self.staging.clear();
                self.staging.take(bytes)?
            }
        };
        // SAFETY: the arena has just given these initialised bytes, and MPI is not using them.
        let out = unsafe { std::slice::from_raw_parts_mut(memory, bytes) };
        (operands.fill)(first, out);
        Ok(memory)
    }

    /// # Safety
    /// As for [`NativeWindows::start`].
    #[inline]
    pub(super) unsafe fn start(&mut self, transfer: &Transfer) -> Result<()> {
        let is_extreme = matches!(transfer.arithmetic.op(), Op::Min | Op::Max);
        // SAFETY: the transfer's memory stays valid until it is complete, which is all that either path needs.
        unsafe {
            match transfer.arithmetic.number {
                1 if is_extreme && !self.native.orders_unsigned() => {
                    self.combine_by_swaps::<u32>(transfer)
                }
                3 if is_extreme && !self.native.orders_unsigned() => {
                    self.combine_by_swaps::<u64>(transfer)
                }
                // MPI leaves open what these do with a NaN.
                4 if is_extreme => self.combine_by_swaps::<f32>(transfer),
                5 if is_extreme => self.combine_by_swaps::<f64>(transfer),
                _ => self.native.start(transfer),
            }
        }
    }

    /// An accumulate in this library's own arithmetic, each element by compare-and-swap.
    ///
    /// # Safety
    /// As for [`NativeWindows::start`].
    #[inline(never)]
    unsafe fn combine_by_swaps<T: Number>(&mut self, transfer: &Transfer) -> Result<()> {
        let (op, size) = (transfer.arithmetic.op(), size_of::<T>());
        let memory = self.operands.take(3 * size)?.cast::<T>();
        let [new, expected, found] = [0, 1, 2].map(|index| memory.wrapping_add(index));
        for at in (0..transfer.block).step_by(size) {
            let swap = Transfer {
                verb: Verb::COMPARE_AND_SWAP,
                arithmetic: Arithmetic::default(),
                offset: transfer.offset + at,
                block: size,
                operands: new.cast(),
                expected: expected.cast(),
                results: found.cast(),
                ..*transfer
            };
            // SAFETY: the element is one of the transfer's, and the arena's memory is only used
            // between flushes. Whatever it first holds serves as a guess.
            unsafe {
                let operand = transfer.operands.add(at).cast::<T>().read();
                // A swap fails only when another rank's has succeeded.
                loop {
                    let mut value = [found.read()];
                    expected.write(value[0]);
                    combine(op, &mut value, &[operand]);
                    new.write(value[0]);
                    self.native.start(&swap)?;
                    self.native.flush(swap.slot, swap.target)?;
                    if bytemuck::bytes_of(&*found) == bytemuck::bytes_of(&*expected) {
                        break;
                    }
                }
                if transfer.verb.fetches() {
                    transfer.results.add(at).cast::<T>().write(found.read());
                }
            }
        }
        Ok(())
    }
}

impl AccessPiece<'_> {
    /// Cuts `whole`, which is this piece as if it lay at the window's start, into MPI calls.
    #[inline]
    fn each_call(
        self,
        whole: Transfer,
        mut remote: impl FnMut(&Transfer) -> Result<()>,
    ) -> Result<()> {
        let element = whole.element;
        let (mut index, mut within) = match self.first {
            0 => (0, 0),
            first => (first / self.block, first % self.block),
        };
        let place = |index, within| whole.offset + (self.at.start(index) + within) * element;
        if let Shape::Strided { stride, .. } = self.at.0
            && matches!(whole.verb, Verb::PUT | Verb::GET)
            && stride >= self.block
            && self.len / self.block >= VECTOR
        {
            let (block, blocks) = (self.block * element, self.len / self.block);
            let (offset, stride) = (place(index, 0), stride * element);
            return remote(&Transfer { offset, block, blocks, stride, ..whole });
        }
        let each = if whole.verb == Verb::COMPARE_AND_SWAP { 1 } else { self.block.min(self.len) };
        let mut done = 0;
        while done < whole.block {
            remote(&Transfer {
                offset: place(index, within),
                block: each * element,
                operands: whole.operands.wrapping_add(done),
                expected: whole.expected.wrapping_add(done),
                results: whole.results.wrapping_add(done),
                ..whole
            })?;
            (done, within) = (done + each * element, within + each);
            if within == self.block {
                (index, within) = (index + 1, 0);
            }
        }
        Ok(())
    }
}
