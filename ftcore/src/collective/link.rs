//! What a collective needs of the messages under it.

use std::ops::Range;

use bytemuck::Pod;

/// The messages of one collective call. Those between two ranks arrive in order.
///
/// A rank is named by its position. The members have `0..size`, and the other side of an
/// intercommunicator follows them. No method is given this rank's own position.
#[allow(async_fn_in_trait, reason = "no future leaves its thread")]
pub trait Link {
    /// This rank's position.
    fn position(&self) -> usize;

    /// The number of members.
    fn size(&self) -> usize;

    /// The positions that a gather, a scatter or an all-to-all has parts for.
    fn peers(&self) -> Range<usize> {
        0..self.size()
    }

    /// Never waits. So it is for a sender that goes on to wait for these ranks, and cannot get far
    /// ahead of them.
    fn send(&self, to: usize, bytes: &[u8]);

    /// The same for several ranks, with one copy in the log where the link can do that.
    fn send_to_each(&self, to: impl Iterator<Item = usize>, bytes: &[u8]) {
        for to in to {
            self.send(to, bytes);
        }
    }

    /// For ranks that send nothing back. It may wait for one that has fallen far behind, so each must
    /// get to its receive without this rank's help.
    async fn send_one_way(&self, to: impl Iterator<Item = usize>, bytes: &[u8]) {
        self.send_to_each(to, bytes);
    }

    /// Fills the start of `room`, and drops what does not fit. Returns the message's length.
    async fn receive(&self, from: usize, room: &mut [u8]) -> usize;

    /// A message of any length, which is a whole number of `T`s.
    async fn receive_whole<T: Pod>(&self, from: usize) -> Vec<T>;
}
