//! One call of a collective, and the buffers that it works on.

use std::borrow::Cow;
use std::cell::Cell;
use std::cmp::Ordering;

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};

use super::link::Link;

/// Up to this many members send straight to each other. It is a power of two, so that groups of this
/// size are subtrees in the order of arithmetic.
pub(super) const FEW: usize = 8;

/// How the messages of a call compare with the buffers that they were for. Members whose arguments
/// agree get `Exact`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// Each had its buffer's length.
    Exact,
    /// One was shorter.
    Short,
    /// One was longer, and its end is lost.
    Truncated,
}

/// One call, as this rank sees it. Any number of its methods may follow each other, in the same order
/// on all members.
pub struct Collective<L> {
    pub(crate) link: L,
    fit: Cell<Fit>,
}

impl<L: Link> Collective<L> {
    #[inline]
    pub(crate) fn new(link: L) -> Self {
        Self { link, fit: Cell::new(Fit::Exact) }
    }

    /// The worst so far.
    #[inline]
    pub fn fit(&self) -> Fit {
        self.fit.get()
    }

    /// Notes that `len` bytes have come for a buffer of `room`. Returns how many of them fit.
    #[inline]
    pub fn note(&self, len: usize, room: usize) -> usize {
        match len.cmp(&room) {
            Ordering::Equal => {}
            Ordering::Less => self.fit.set(self.fit().max(Fit::Short)),
            Ordering::Greater => self.fit.set(Fit::Truncated),
        }
        len.min(room)
    }

    /// To a rank that gets to its receive without this rank's help.
    pub async fn send(&self, to: usize, bytes: &[u8]) {
        self.link.send_one_way([to].into_iter(), bytes).await;
    }

    /// Fills the start of `room`. Returns how many bytes that is.
    #[inline]
    pub async fn receive(&self, from: usize, room: &mut [u8]) -> usize {
        let len = self.link.receive(from, room).await;
        self.note(len, room.len())
    }

    /// A message of any length.
    pub async fn receive_whole(&self, from: usize) -> Vec<u8> {
        self.link.receive_whole(from).await
    }
}

/// A buffer for each of a call's peers, counted from 0.
#[allow(async_fn_in_trait, reason = "no future leaves its thread")]
pub trait Parts {
    /// A part's bytes, as they travel.
    fn packed(&self, index: usize) -> Cow<'_, [u8]>;

    /// Overwrites a part. One of a fixed length tells the `call` how the bytes fit.
    fn put(&mut self, index: usize, bytes: &[u8], call: &Collective<impl Link>);

    /// The same with the next message from a position.
    async fn receive(&mut self, index: usize, from: usize, call: &Collective<impl Link>);
}

/// Each part takes the length of what comes for it.
impl<T: Pod> Parts for Vec<Vec<T>> {
    fn packed(&self, index: usize) -> Cow<'_, [u8]> {
        cast_slice(&self[index]).into()
    }

    fn put(&mut self, index: usize, bytes: &[u8], _: &Collective<impl Link>) {
        self[index] = if bytes.is_empty() { Vec::new() } else { pod_collect_to_vec(bytes) };
    }

    async fn receive(&mut self, index: usize, from: usize, call: &Collective<impl Link>) {
        self[index] = call.link.receive_whole(from).await;
    }
}
