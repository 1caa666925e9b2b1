//! Communicators: who is in one, and the context that keeps its messages apart.
//!
//! A context is a hash of how the communicator came about, so making one takes no agreement.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ftcore_proto::hash;
use ftcore_proto::ids::Rank;

use super::endpoint::{CommState, Endpoint};

/// Ranks of the job, in some order.
#[derive(Debug)]
pub struct Members {
    ranks: Vec<Rank>,
    positions: OnceCell<BTreeMap<Rank, usize>>,
}

impl Members {
    pub fn new(ranks: impl IntoIterator<Item = Rank>) -> Rc<Self> {
        Rc::new(Self { ranks: ranks.into_iter().collect(), positions: OnceCell::new() })
    }

    #[inline]
    pub fn position_of(&self, rank: Rank) -> Option<usize> {
        if self.ranks.get(rank.index()) == Some(&rank) {
            return Some(rank.index());
        }
        let index = || self.ranks.iter().copied().zip(0..).collect();
        self.positions.get_or_init(index).get(&rank).copied()
    }
}

impl std::ops::Deref for Members {
    type Target = [Rank];

    fn deref(&self) -> &[Rank] {
        &self.ranks
    }
}

#[derive(Clone)]
pub struct Comm {
    pub endpoint: Rc<Endpoint>,
    pub context: u64,
    pub members: Rc<Members>,
    /// This rank's, among the members.
    pub position: usize,
    /// The other side of an intercommunicator.
    pub remote: Option<Rc<Members>>,
    pub(super) handle: Rc<CommState>,
}

impl Comm {
    /// This rank is one of the `members`, all of which give the same `context`.
    pub fn new(
        endpoint: Rc<Endpoint>,
        context: u64,
        members: Rc<Members>,
        remote: Option<Rc<Members>>,
    ) -> Self {
        let position =
            members.position_of(endpoint.rank()).expect("a rank is in its communicators");
        let handle = Rc::<CommState>::default();
        endpoint.handles.borrow_mut().insert(context, Rc::downgrade(&handle));
        Self { endpoint, context, members, position, remote, handle }
    }

    /// The ranks that point-to-point calls name.
    #[inline(always)]
    pub fn peers(&self) -> &Rc<Members> {
        self.remote.as_ref().unwrap_or(&self.members)
    }

    /// The number of the next collective.
    #[inline]
    pub(super) fn count_collective(&self) -> u64 {
        self.handle.collectives.replace(self.handle.collectives.get() + 1)
    }

    /// A new context, which is the same for all members that give the same `color`. All must call it.
    pub fn derive_context(&self, color: u64) -> u64 {
        hash::of_words(&[self.context, self.count_collective(), color])
    }

    /// A new context, for this rank to tell others of.
    pub fn invent_context(&self) -> u64 {
        let count = self.endpoint.contexts.replace(self.endpoint.contexts.get() + 1);
        hash::of_words(&[self.endpoint.rank().0.into(), count])
    }

    /// All members must call it, though none waits.
    #[must_use]
    pub fn duplicate(&self) -> Self {
        Self::new(
            self.endpoint.clone(),
            self.derive_context(0),
            self.members.clone(),
            self.remote.clone(),
        )
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        if Rc::strong_count(&self.handle) == 1 {
            self.endpoint.handles.borrow_mut().remove(&self.context);
        }
    }
}
