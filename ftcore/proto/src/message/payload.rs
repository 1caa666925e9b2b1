//! The bytes of a message that have been taken, and have nowhere to go yet.

use std::collections::VecDeque;

use bytemuck::Pod;

use crate::memory::Span;

#[derive(Default)]
pub struct Payload {
    pieces: VecDeque<Span>,
    /// How much of the first has been read.
    offset: usize,
}

impl Payload {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(super) fn push(&mut self, piece: Span) {
        self.pieces.push_back(piece);
    }

    /// Shows `see` the next `len` bytes piece by piece, or all that are left. Returns their count.
    #[inline]
    pub fn consume(&mut self, len: usize, mut see: impl FnMut(usize, &[u8])) -> usize {
        let mut done = 0;
        while let Some(piece) = self.pieces.front().filter(|_| done < len) {
            let unread = &piece[self.offset..];
            let now = unread.len().min(len - done);
            see(done, &unread[..now]);
            (self.offset, done) = (self.offset + now, done + now);
            if now == unread.len() {
                self.pieces.pop_front();
                self.offset = 0;
            }
        }
        done
    }

    /// Fills as much of `out` as it can, and returns how much that is.
    #[inline]
    pub fn read(&mut self, out: &mut [u8]) -> usize {
        self.consume(out.len(), |at, bytes| out[at..][..bytes.len()].copy_from_slice(bytes))
    }

    pub(super) fn read_record<T: Pod>(&mut self) -> Option<T> {
        let mut record = T::zeroed();
        (self.read(bytemuck::bytes_of_mut(&mut record)) == size_of::<T>()).then_some(record)
    }

    pub(super) fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::from_iter(self.pieces.iter().map(|piece| &piece[..])).concat();
        bytes.drain(..self.offset);
        bytes
    }
}
