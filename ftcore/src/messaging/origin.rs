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
    /// Whether it is in [`Accesses::used`].
    is_listed: bool,
    /// Whether it has been asked for a result since it was opened.
    pub fetches: bool,
    /// The bytes that have been sent and asked for since then.
    pub unconfirmed: usize,
    /// The first delivery, which mostly is the only one, and those after it.
    first: Option<(Claim, NonNull<[u8]>)>,
    deliveries: VecDeque<Delivery>,
}

pub(super) struct Accesses {
    pub flusher: Flusher,
    /// By rank.
    pub targets: Vec<OpenTarget>,
    /// The open targets, and some that have been closed since.
    used: Vec<Rank>,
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
            used: Vec::new(),
            own_uses: 0,
            polled_epochs: 0,
        }
    }

    pub fn are_complete(&self) -> bool {
        self.used.iter().all(|rank| !self.targets[rank.index()].is_open)
    }

    pub fn open_targets(&mut self) -> Vec<Rank> {
        self.used.retain(|rank| {
            let target = &mut self.targets[rank.index()];
            target.is_listed = target.is_open;
            target.is_open
        });
        self.used.clone()
    }

    #[inline(always)]
    pub fn open(&mut self, rank: Rank) -> &mut OpenTarget {
        let target = &mut self.targets[rank.index()];
        target.is_open = true;
        if !std::mem::replace(&mut target.is_listed, true) {
            self.used.push(rank);
        }
        target
    }

    #[inline(always)]
    pub fn note(&mut self, claim: Claim, result: NonNull<[u8]>) {
        assert_eq!(claim.bytes, result.len(), "a result has the length of its access");
        let target = self.open(claim.target);
        if claim.bytes == 0 {
            return;
        }
        target.fetches = true;
        if target.first.is_none() && target.deliveries.is_empty() {
            target.first = Some((claim, result));
        } else {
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
        if let Some((claim, result)) = self.targets[rank.index()].first.take() {
            self.copy(claim, result)?;
        }
        if self.targets[rank.index()].deliveries.is_empty() {
            Ok(())
        } else {
            self.deliver_rest(rank)
        }
    }

    #[inline(never)]
    fn deliver_rest(&mut self, rank: Rank) -> Result<()> {
        while let Some(delivery) = self.targets[rank.index()].deliveries.pop_front() {
            match delivery {
                Delivery::Copy(claim, result) => self.copy(claim, result)?,
                Delivery::Run(work) => work(),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn copy(&mut self, claim: Claim, mut result: NonNull<[u8]>) -> Result<()> {
        // SAFETY: by `AccessBuffers::fetching` the memory is ours until this flush has returned.
        let is_here = self.flusher.origin.take(claim, unsafe { result.as_mut() });
        if is_here { Ok(()) } else { Err(Error::lost("a reply is shorter than its access")) }
    }

    #[inline(always)]
    pub fn close(&mut self, rank: Rank) {
        let target = &mut self.targets[rank.index()];
        (target.is_open, target.fetches, target.unconfirmed) = (false, false, 0);
    }

    /// True once `rank` owes no reply.
    #[inline]
    pub fn collect(&mut self, rank: Rank, state: &mut RankState) -> bool {
        self.flusher.origin.collect(rank, || state.take_reply(rank))
    }
}
