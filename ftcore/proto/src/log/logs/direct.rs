//! Logs direct flushes, at their origin and at their target, as if they had been packets.

use super::Logs;
use crate::ids::{Rank, StepId};
use crate::log::channel::{BATCHES, REPLIES};
use crate::log::determinant::{Choice, Determinant, Key, records};
use crate::log::run::RunWriter;
use crate::packet::{Header, Outbox, Packet, PacketBuilder, PacketKind};
use crate::plan::SMALL_CHUNK;
use crate::settings::Protocol;

/// A direct flush, as its origin has made it.
pub struct DirectFlush<'a> {
    pub batch: &'a Header,
    pub body: &'a [u8],
    /// The fingerprints of its batch and of its reply.
    pub hashes: [u64; 2],
    /// Its determinant's index and place.
    pub served: (u64, u64),
    /// The target's unstable determinants.
    pub determinants: &'a [u8],
}

/// Direct flushes of one origin and epoch, as their target finds them in its journal.
pub struct DirectReplies<'a> {
    /// The header of the first one's reply, and the number of its batch.
    pub first: (Header, u32),
    pub count: u32,
    /// The sums of the fingerprints of their batches and of their replies.
    pub hashes: [u64; 2],
    /// The body of a run of their replies, unless one was left out.
    pub run: Option<&'a [u8]>,
    /// The origin's unstable determinants.
    pub determinants: &'a [u8],
}

impl Logs {
    /// The bytes that a run or a journal may gather before they count towards the budget.
    #[inline]
    pub fn unaccounted_limit(&self) -> usize {
        (self.usage.log_budget / 32).try_into().unwrap_or(usize::MAX)
    }

    #[inline]
    pub(super) fn longest_run(&self, out: &Outbox) -> usize {
        self.unaccounted_limit().min(out.chunk).min(SMALL_CHUNK)
    }

    /// This rank's determinants that no other process is known to hold, and the newest of them.
    #[inline]
    pub fn unstable(&mut self) -> Option<(&[u8], Key)> {
        let newest = self.unstable.back()?.key();
        Some((bytemuck::cast_slice(self.unstable.make_contiguous()), newest))
    }

    /// The index of this rank's newest determinant in `step`.
    #[inline]
    pub fn newest_index(&self, step: StepId) -> u64 {
        if self.newest.0 == step { self.newest.1 } else { 0 }
    }

    /// Origins have made this rank's determinants up to this one, and hold them.
    #[inline]
    pub fn skip_to(&mut self, key: Key) {
        self.newest = self.newest.max(key);
    }

    /// The numbers of the next batch to `target` and of its reply, and the newest of the target's
    /// determinants that this rank holds.
    #[inline]
    pub fn next_flush(&self, target: Rank, step: StepId) -> ([u32; 2], Key) {
        let channel = self.channels.get(&target);
        channel.map_or_else(Default::default, |c| (c.next_flush(step), c.newest_held))
    }

    /// This rank has applied its own flush at `target`, and left its unstable determinants there.
    #[inline(always)]
    pub fn record_direct(&mut self, target: Rank, flush: DirectFlush, out: &mut Outbox) {
        let (DirectFlush { batch, body, hashes, served, .. }, logs) = (&flush, self.is_logging());
        let limit = self.longest_run(out);
        let Some(channel) = self.channels.get_mut(&target) else {
            unreachable!("an origin is admitted by a flush that it has sent");
        };
        let before = channel.bytes();
        channel.sent.next(batch.step, BATCHES);
        channel.count_many((batch.step, REPLIES), 1, hashes[1], logs);
        self.usage.events += 1;
        if !logs {
            return;
        }
        if !flush.determinants.is_empty() {
            channel.hold(flush.determinants);
        }
        let is_wanted = self.protocol != Protocol::LogGets || batch.writes == 0;
        match RunWriter::room_for(body).filter(|&room| room <= limit) {
            _ if channel.dropped || !is_wanted => channel.lose(batch.step),
            Some(room) => {
                let run = channel.run_for(batch, (room, limit), out);
                run.push((batch, body), (hashes[0], room), Some([served.0, served.1]));
            }
            None => {
                channel.seal_run(out);
                channel
                    .append(&out.seal(PacketBuilder::with_header(&out.pool, **batch, body)), true);
                let choice = Choice::Served(out.rank);
                channel.keep(Determinant::new((batch.step, served.0), served.1, choice));
            }
        }
        let grown = channel.bytes() - before;
        if grown > 0 {
            (self.bytes, self.handled) = (self.bytes + grown, self.handled + grown as u64);
            self.keep_to_budget(batch.step, out);
        }
        if let Some(newest) = self.unstable.back() {
            self.hand_over(target, newest.key(), out);
        }
    }

    /// A direct flush has left every unstable determinant up to `newest` with `peer`.
    #[inline(never)]
    pub fn hand_over(&mut self, peer: Rank, newest: Key, out: &mut Outbox) {
        if self.is_rebuilt {
            let channel = self.channels.or_default(peer);
            self.bytes -= channel.bytes();
            for &determinant in self.unstable.iter().take_while(|it| it.key() <= newest) {
                channel.lend(determinant);
            }
            self.bytes += channel.bytes();
            self.keep_to_budget(newest.0, out);
        }
        self.acknowledge(newest, out);
    }

    /// Holds a peer's determinants that the lost process held. They come on their own, or in a run of replies.
    pub fn hold_again(&mut self, packet: &Packet, out: &Outbox) {
        if !self.is_rebuilt || !self.is_logging() {
            return;
        }
        self.with_channel(packet.header().from, |channel| match packet.header().kind {
            PacketKind::REPLY_RUN => channel.keep_run(packet.clone(), out),
            _ => records(packet.body()).for_each(|determinant| channel.keep(determinant)),
        });
    }

    /// `origin` has applied its own flushes here.
    pub fn absorb_direct(&mut self, origin: Rank, replies: DirectReplies, out: &mut Outbox) {
        let DirectReplies { first: (reply, batch), count, hashes, run, determinants } = replies;
        let (step, logs) = (reply.step, self.is_logging());
        self.usage.events += u64::from(count);
        self.with_channel(origin, |channel| {
            let first = [
                channel.count_many((step, BATCHES), count, hashes[0], logs),
                channel.sent.take(step, REPLIES, count),
            ];
            assert_eq!(first, [batch, reply.number], "a direct flush overtakes no batch or reply");
            if !logs {
                return;
            }
            // Later ones may have come by message already.
            records(determinants).for_each(|determinant| channel.keep(determinant));
            let Some(run) = run else { return channel.lose(step) };
            let mut header = reply.starting_run(PacketKind::REPLY_RUN);
            (header.window, header.tag) = (count, hashes[1]);
            channel.seal_run(out);
            channel.append(&out.seal(PacketBuilder::with_header(&out.pool, header, run)), true);
        });
        if logs {
            self.usage.determinants += u64::from(count);
            self.handled += run.map_or(0, <[u8]>::len) as u64;
            self.keep_to_budget(step, out);
        }
    }
}
