//! The bytes of a message that have been taken, and have nowhere to go yet.

use std::collections::VecDeque;

use crate::memory::Span;

#[derive(Default)]
pub(super) struct Payload {
    pieces: VecDeque<Span>,
}

impl Payload {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(super) fn push(&mut self, piece: Span) {
        self.pieces.push_back(piece);
    }

    /// Shows `see` each piece with its offset, and leaves none.
    #[inline]
    pub(super) fn consume(&mut self, mut see: impl FnMut(usize, &[u8])) {
        let mut done = 0;
        while let Some(piece) = self.pieces.pop_front() {
            see(done, &piece);
            done += piece.len();
        }
    }

    pub(super) fn to_vec(&self) -> Vec<u8> {
        Vec::from_iter(self.pieces.iter().map(|piece| &piece[..])).concat()
    }
}
