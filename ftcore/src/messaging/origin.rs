//! The accesses that a program on a layer has made to all of its windows, until they are complete.
//!
//! Whether a flush went by message differs in a replay. So nothing here that the program or its count
//! of calls can depend on follows from that: a target is *open* from an access until the program next
//! completes it.

use std::collections::VecDeque;
use std::ptr::NonNull;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::Rank;
use ftcore_proto::rank::RankState;
use ftcore_proto::rma::{Claim, Verb};

use crate::engine::Flusher;

/// The program's memory that an access sends and fetches, packed.
pub struct AccessBuffers<'a> {
    pub(super) operands: &'a [u8],
    pub(super) result: NonNull<[u8]>,
}

impl<'a> AccessBuffers<'a> {
    /// For an access that fetches nothing. The operands may be reused as soon as it has been added.
    #[inline]
    pub fn sending(operands: &'a [u8]) -> Self {
        Self { operands, result: NonNull::slice_from_raw_parts(NonNull::dangling(), 0) }
    }

    /// A compare-and-swap has the expected value first, and then the new one.
    ///
    /// # Safety
    /// `result` can be written, and is not used otherwise, until the access's target has been flushed.
    #[inline]
    pub unsafe fn fetching(operands: &'a [u8], result: NonNull<[u8]>) -> Self {
        Self { operands, result }
    }

    /// Takes off the part for the access's next `len` bytes.
    #[inline]
    pub(super) fn split_off(&mut self, verb: Verb, len: usize) -> Self {
        let operands = self.operands.split_off(..len * verb.operands());
        let (start, fetched) = (self.result.cast::<u8>(), if verb.fetches() { len } else { 0 });
        let rest = self.result.len().checked_sub(fetched).expect("the result has room");
        // SAFETY: the offset is within the result.
        self.result = NonNull::slice_from_raw_parts(unsafe { start.add(fetched) }, rest);
        Self {
            operands: operands.expect("an access has all its operands"),
            result: NonNull::slice_from_raw_parts(start, fetched),
        }
    }
}

/// What is done with results, in the order of their accesses.
enum Delivery {
    Copy(Claim, NonNull<[u8]>),
    Run(Box<dyn FnOnce()>),
}

#[derive(Default)]
pub(super) struct OpenTarget {
    is_open: bool,
    /// Whether it has been asked for a result since it was opened.
    pub fetches: bool,
    /// The bytes that have been sent and asked for since then.
    pub unconfirmed: usize,
    deliveries: VecDeque<Delivery>,
}

pub(super) struct Accesses {
    pub flusher: Flusher,
    /// By rank.
    pub targets: Vec<OpenTarget>,
    pub open: Vec<Rank>,
    pub own_uses: u32,
    /// The epochs in which a target's program may look for a store with plain loads.
    pub polled_epochs: usize,
}

impl Accesses {
    pub fn new(state: &RankState) -> Self {
        let targets = (0..state.plan().app_ranks()).map(|_| OpenTarget::default()).collect();
        Self {
            flusher: Flusher::new(state),
            targets,
            open: Vec::new(),
            own_uses: 0,
            polled_epochs: 0,
        }
    }

    pub fn are_complete(&self) -> bool {
        self.open.is_empty()
    }

    #[inline(always)]
    pub fn open(&mut self, rank: Rank) -> &mut OpenTarget {
        let target = &mut self.targets[rank.index()];
        if !std::mem::replace(&mut target.is_open, true) {
            self.open.push(rank);
        }
        target
    }

    #[inline(always)]
    pub fn note(&mut self, claim: Claim, result: NonNull<[u8]>) {
        assert_eq!(claim.bytes, result.len(), "a result has the length of its access");
        let target = self.open(claim.target);
        if claim.bytes > 0 {
            target.fetches = true;
            target.deliveries.push_back(Delivery::Copy(claim, result));
        }
    }

    /// Runs `work` once all that has been asked of `rank` so far is fetched.
    pub fn after_fetching(&mut self, rank: Rank, work: Box<dyn FnOnce()>) {
        let target = self.open(rank);
        target.fetches = true;
        target.deliveries.push_back(Delivery::Run(work));
    }

    /// `rank` has answered all that it was asked. A replay that has departed may have got the answers
    /// to other accesses.
    #[inline(always)]
    pub fn deliver(&mut self, rank: Rank) -> Result<()> {
        while let Some(delivery) = self.targets[rank.index()].deliveries.pop_front() {
            match delivery {
                Delivery::Copy(claim, mut result) => {
                    // SAFETY: by `AccessBuffers::fetching` the memory is ours until this flush has returned.
                    if !self.flusher.origin.take(claim, unsafe { result.as_mut() }) {
                        return Err(Error::lost("a reply is shorter than its access"));
                    }
                }
                Delivery::Run(work) => work(),
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn close(&mut self, rank: Rank) {
        let target = &mut self.targets[rank.index()];
        (target.is_open, target.fetches, target.unconfirmed) = (false, false, 0);
        if let Some(index) = self.open.iter().rposition(|&open| open == rank) {
            self.open.swap_remove(index);
        }
    }

    /// True once `rank` owes no reply.
    #[inline]
    pub fn collect(&mut self, rank: Rank, state: &mut RankState) -> bool {
        self.flusher.origin.collect(rank, || state.take_reply(rank))
    }
}
