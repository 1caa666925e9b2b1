//! The end of one peer's log, which the pieces of messages are written to and sent from.

use crate::memory::{Appender, Pool};
use crate::packet::{
    Header, NewPiece, Packet, PacketView, alignment_after, determinants_len, write_determinants,
};

const LINE: usize = 64;
const SMALLEST: usize = 1 << 10;
/// So much of the memory that the next piece will take is fetched ahead.
const MOST_AHEAD: usize = 4 << 10;

/// The pieces since the last packet in the log. They become one packet when they are sealed.
#[derive(Default)]
pub(super) struct OpenRun {
    buffer: Option<Appender>,
    /// Where the run starts in the buffer.
    start: usize,
    /// That of its first piece, if it has one.
    header: Option<Header>,
    /// Whether it is for the log. If not, its buffer only lasts until the peer has read it.
    is_kept: bool,
    /// The bytes of its buffers since the last trim. The next buffer's size follows from it.
    taken: usize,
}

impl OpenRun {
    /// What it costs the log.
    #[inline]
    pub fn bytes(&self) -> usize {
        let buffer = self.buffer.as_ref().filter(|_| self.is_kept);
        buffer.map_or(0, |buffer| buffer.end() + buffer.room() - self.start)
    }

    /// Whether a piece with this header, and records of this length, can follow what it has.
    #[inline(always)]
    pub fn can_take(&mut self, piece: &Header, len: usize, is_kept: bool) -> bool {
        let (Some(run), Some(buffer)) = (&self.header, &mut self.buffer) else { return false };
        if !self.is_kept {
            buffer.rewind();
        }
        (run.step, run.epoch, run.generation) == (piece.step, piece.epoch, piece.generation)
            && self.is_kept == is_kept
            && len <= buffer.room()
    }

    /// Ends the run, and returns it if it is for the log. With less than `room` left, the buffer ends too.
    pub fn seal(&mut self, room: usize) -> Option<Packet> {
        let (header, buffer) = self.header.take().zip(self.buffer.as_mut())?;
        if !self.is_kept {
            buffer.align(LINE);
            self.start = buffer.end();
            return None;
        }
        let span = buffer.since(self.start).share()?;
        buffer.align(LINE);
        if buffer.room() < room {
            buffer.extend(buffer.room());
        }
        let size = buffer.end() - std::mem::replace(&mut self.start, buffer.end());
        Some(Packet::of_records(header, span, size))
    }

    /// Begins a run whose first records have this length. It has been sealed. No new buffer is larger
    /// than `largest`, unless those need it.
    pub fn open(&mut self, first: Header, len: usize, is_kept: bool, pool: &Pool, largest: usize) {
        assert!(self.header.is_none(), "a run is sealed before the next begins");
        if self.buffer.as_ref().is_none_or(|buffer| buffer.room() < len) {
            // The unused end of the last buffer is then a small part of the log.
            let size = (self.taken / 8).max(SMALLEST).next_power_of_two();
            let size = size.min(largest).max(len);
            // The old one goes back first, so that it can serve again.
            self.buffer = None;
            (self.buffer, self.start) = (Some(Appender::new(pool, size)), 0);
            self.taken = self.taken.saturating_add(size);
        }
        (self.header, self.is_kept) = (Some(first), is_kept);
    }

    /// Writes a piece behind these determinants, and shows both as a packet with this header.
    #[inline(always)]
    pub fn append(
        &mut self,
        header: &Header,
        (determinants, piece): (&[u8], &NewPiece),
        send: impl FnOnce(PacketView),
    ) {
        let buffer = self.buffer.as_mut().expect("the run is open");
        let (start, len) = (buffer.end(), piece.record_len());
        if !determinants.is_empty() {
            write_determinants(buffer.extend(determinants_len(determinants)), determinants);
        }
        piece.write(buffer.extend(len));
        send(PacketView { header, bytes: buffer.since(start), body_hash: None });
        buffer.align(alignment_after(len));
        if len <= LINE {
            buffer.prefetch(4 * LINE, 1);
        } else if len <= MOST_AHEAD {
            buffer.prefetch(0, len + 2 * LINE);
        }
    }
}
