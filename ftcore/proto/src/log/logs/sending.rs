//! Numbers what a rank sends, logs it, and sees that no packet leaves ahead of a determinant.

use super::{Logs, SharedPayload};
use crate::hash;
use crate::ids::{Epoch, Rank, StepId};
use crate::log::channel::{Channel, OTHERS, lane};
use crate::log::determinant::{Choice, DETERMINANT_BYTES, Determinant, records};
use crate::log::replay::Replay;
use crate::log::run::RunWriter;
use crate::packet::{
    Header, NewPiece, Outbox, Packet, PacketBuilder, PacketKind, PacketView, determinants_len,
    piece_fingerprint,
};
use crate::settings::Protocol;

/// More determinants than these go ahead of a piece, in packets of their own.
const MOST_WITH_A_PIECE: usize = 64 * DETERMINANT_BYTES;
/// A receiver hashes a shorter record itself, which is quicker than to pass its hash.
const HASHED_FROM: usize = 256;
/// The largest buffer of a run, and what all of a rank's may take.
const LARGEST_BUFFER: usize = 256 << 10;
const ALL_BUFFERS: usize = 32 << 20;

impl Logs {
    /// Numbers a packet, logs it and sends it, unless the peer had it before this rank was lost.
    pub fn send(
        &mut self,
        to: Rank,
        mut builder: PacketBuilder,
        replay: Option<&mut Replay>,
        out: &mut Outbox,
    ) {
        let header = builder.header_mut();
        number(self.channels.or_default(to), header, lane(header));
        let header = *header;
        let mut repeated = replay.filter(|replay| replay.was_delivered(to, &header));
        if let Some(replay) = repeated.take_if(|_| !self.is_rebuilt) {
            return replay.compare(to, &header, out.seal(builder).fingerprint(), None);
        }
        if self.is_logging() {
            builder.shrink(&out.pool);
        }
        if builder.try_add_determinants(self.untold(to)) {
            self.channels.or_default(to).told = self.newest;
        }
        self.send_ahead(to, header.step, repeated.is_some(), out);
        let mut packet = out.seal(builder);
        if self.is_logging() {
            packet.hash_body();
            self.handled += packet.len() as u64;
        }
        let is_wanted = match (self.protocol, header.kind) {
            (Protocol::LogPuts, PacketKind::REPLY) => packet.body().is_empty(),
            (Protocol::LogGets, PacketKind::BATCH) => header.writes == 0,
            _ => true,
        };
        if !(is_wanted && self.append_to_run(to, &packet, repeated.is_some(), out)) {
            self.append(to, &packet, is_wanted, out);
        }
        match repeated {
            Some(replay) => replay.compare(to, &header, packet.fingerprint(), None),
            None => self.transmit(to, packet, out),
        }
    }

    /// The same for a piece of a message, which is written to the log and sent from there. It is first
    /// offered to `wire`, if nothing has to leave before it.
    #[inline(always)]
    pub fn send_piece(
        &mut self,
        (to, now): (Rank, (StepId, Epoch)),
        piece: &NewPiece,
        replay: Option<&mut Replay>,
        out: &mut Outbox,
        wire: impl FnOnce(&PacketView) -> bool,
    ) {
        let mut header = out.message_header(now);
        header.writes = piece.is_urgent().into();
        number(self.channels.or_default(to), &mut header, OTHERS);
        let is_free = out.is_empty() && self.streams.is_empty() && self.logger.is_none();
        match is_free && replay.is_none() && self.unstable.is_empty() {
            true => self.write_piece((to, &header), (&[], piece), None, out, wire),
            false => self.send_any_piece((to, header), *piece, replay, out, wire),
        }
    }

    #[inline(never)]
    fn send_any_piece(
        &mut self,
        (to, header): (Rank, Header),
        piece: NewPiece,
        replay: Option<&mut Replay>,
        out: &mut Outbox,
        wire: impl FnOnce(&PacketView) -> bool,
    ) {
        let repeated = replay.filter(|replay| replay.was_delivered(to, &header));
        if self.untold(to).len() > MOST_WITH_A_PIECE {
            self.send_ahead(to, header.step, repeated.is_some(), out);
        }
        let mut untold = std::mem::take(&mut self.carried);
        untold.clear();
        untold.extend_from_slice(self.untold(to));
        self.channels.or_default(to).told = self.newest;
        let is_free = out.is_empty() && self.streams.is_empty() && self.logger.is_none();
        self.write_piece((to, &header), (&untold, &piece), repeated, out, |it| is_free && wire(it));
        self.carried = untold;
    }

    /// Writes a piece to the log behind these determinants, and sends both or compares the piece.
    #[inline(always)]
    fn write_piece(
        &mut self,
        (to, header): (Rank, &Header),
        (determinants, piece): (&[u8], &NewPiece),
        repeated: Option<&mut Replay>,
        out: &mut Outbox,
        wire: impl FnOnce(&PacketView) -> bool,
    ) {
        let (is_logging, len) = (self.is_logging(), piece.record_len());
        let (mut channel, room) =
            (self.channels.or_default(to), determinants_len(determinants) + len);
        while !channel.messages.can_take(header, room, is_logging && !channel.dropped) {
            self.open_run(to, (*header, room), out);
            channel = self.channels.or_default(to);
        }
        let mut unsent = None;
        channel.messages.append(
            header,
            (determinants, piece),
            #[inline(always)]
            |mut packet| {
                let record = &packet.bytes.bytes()[room - len..];
                if let Some(replay) = repeated {
                    let made =
                        piece_fingerprint(header.epoch, header.number, hash::of_bytes(record));
                    return replay.compare(to, header, made, Some(piece.envelope()));
                } else if len >= HASHED_FROM && is_logging && room == len {
                    packet.body_hash = Some(hash::of_bytes(record));
                }
                // The log may have grown past its budget, which the supervisor is to hear first.
                if !(out.is_empty() && wire(&packet)) {
                    unsent = Some(Box::new(packet.to_packet(&out.pool)));
                }
            },
        );
        self.handled += room as u64;
        if let Some(packet) = unsent {
            self.transmit(to, *packet, out);
        }
    }

    /// Begins a run for a piece with this header, which needs so much room.
    #[cold]
    fn open_run(&mut self, to: Rank, (first, room): (Header, usize), out: &mut Outbox) {
        let share = (self.usage.log_budget / 32).min((ALL_BUFFERS / self.channels.extent()) as u64);
        let largest = (share as usize).min(LARGEST_BUFFER).min(16 * out.chunk);
        let is_logging = self.is_logging();
        self.with_channel(to, |channel| {
            channel.open_run((first, room), is_logging && !channel.dropped, largest, out);
        });
        self.keep_to_budget(first.step, out);
    }

    /// The same for a piece that goes to several other ranks. Their logs share one copy.
    pub fn send_shared_piece(
        &mut self,
        (ranks, now): (&[Rank], (StepId, Epoch)),
        piece: &NewPiece,
        mut replay: Option<&mut Replay>,
        out: &mut Outbox,
    ) {
        let mut payload = PacketBuilder::of_piece(&out.pool, piece).seal();
        let (holders, size) = (payload.span().holders(), payload.span().capacity());
        let share = size.div_ceil(ranks.len());
        if self.is_logging() {
            payload.hash_body();
            self.handled += payload.len() as u64;
        }
        for &to in ranks {
            let mut header = out.message_header(now);
            number(self.channels.or_default(to), &mut header, OTHERS);
            let repeated = replay.as_deref_mut().filter(|replay| replay.was_delivered(to, &header));
            self.send_ahead(to, header.step, repeated.is_some(), out);
            let packet = payload.with_header(header, share);
            self.append(to, &packet, true, out);
            match repeated {
                Some(replay) => {
                    let hash = packet.view().hash_of_body();
                    let made = piece_fingerprint(now.1, header.number, hash);
                    replay.compare(to, &header, made, Some(piece.envelope()));
                }
                None => self.transmit(to, packet, out),
            }
        }
        if self.is_logging() && ranks.iter().any(|&to| !self.channels.or_default(to).dropped) {
            self.shared.push(SharedPayload { holders, size, share });
        }
    }

    /// The determinants that `to` has to be sent before or with its next packet. They are the newest.
    #[inline]
    fn untold(&mut self, to: Rank) -> &[u8] {
        if self.unstable.is_empty() || self.logger.is_some() {
            return &[];
        }
        let (told, unstable) = (self.channels.or_default(to).told, self.unstable.make_contiguous());
        bytemuck::cast_slice(&unstable[unstable.partition_point(|d| d.key() <= told)..])
    }

    /// Sends those in packets of their own. If the next packet `is_repeated`, the peer has had them.
    fn send_ahead(&mut self, to: Rank, step: StepId, is_repeated: bool, out: &mut Outbox) {
        let untold = self.untold(to);
        if untold.is_empty() {
            return;
        }
        let untold: &[Determinant] = bytemuck::cast_slice(untold);
        for determinants in out.pack_records((PacketKind::DETERMINANTS, step), untold) {
            // With them in the log, the peer's replacement holds them again.
            if self.is_rebuilt {
                self.append(to, &determinants, true, out);
            }
            if !is_repeated {
                self.transmit(to, determinants, out);
            }
        }
        self.channels.or_default(to).told = self.newest;
    }

    /// Logs a short flush or a reply of a program on a layer as it would a direct one. So the log that a
    /// replay makes again is as small as the lost one. False, with nothing done, for any other packet.
    fn append_to_run(
        &mut self,
        to: Rank,
        packet: &Packet,
        is_repeated: bool,
        out: &mut Outbox,
    ) -> bool {
        let (header, body, limit) = (packet.header(), packet.body(), self.longest_run(out));
        let room = match header.kind {
            _ if !self.is_rebuilt || !self.is_logging() => None,
            PacketKind::BATCH if header.last != 0 => RunWriter::room_for(body),
            PacketKind::REPLY => RunWriter::room_for_reply(body),
            _ => None,
        };
        let Some(room) =
            room.filter(|&room| room <= limit && !self.channels.or_default(to).dropped)
        else {
            return false;
        };
        let mut served = None;
        self.with_channel(to, |channel| {
            let mut carried = records::<Determinant>(packet.view().determinants()).peekable();
            while let Some(determinant) = carried.next() {
                let is_own = header.kind == PacketKind::REPLY
                    && carried.peek().is_none()
                    && (determinant.step, determinant.choice())
                        == (header.step, Choice::Served(to));
                if is_own {
                    served = Some(determinant);
                } else {
                    channel.lend(determinant);
                }
            }
            let (run, hash) = (channel.run_for(header, (room, limit), out), packet.fingerprint());
            if header.kind == PacketKind::REPLY {
                let served = served.map(|it| [it.index, it.local_accesses()]);
                run.push_reply((header, body), (hash, room), served);
            } else {
                run.push((header, body), (hash, room), None);
            }
        });
        // The origin has had that determinant with the reply, and no packet of its will say so.
        if let Some(served) = served.filter(|_| is_repeated) {
            let newest = self.unstable.pop_back();
            assert_eq!(newest.map(|it| it.key()), Some(served.key()), "a packet has the newest");
        }
        self.keep_to_budget(header.step, out);
        true
    }

    fn append(&mut self, to: Rank, packet: &Packet, is_wanted: bool, out: &mut Outbox) {
        if self.is_logging() {
            self.with_channel(to, |channel| {
                channel.seal_run(out);
                channel.append(packet, is_wanted);
            });
            self.keep_to_budget(packet.header().step, out);
        }
    }

    pub(super) fn transmit(&mut self, to: Rank, packet: Packet, out: &mut Outbox) {
        if let Some(stream) = self.streams.get_mut(&to) {
            stream.push(packet);
        } else if let Some(awaited) = self.unstable.back().filter(|_| self.logger.is_some()) {
            self.held_back.push_back((awaited.key(), to, packet));
        } else {
            out.push(to, packet);
        }
    }
}

/// Gives a packet its number, and the news of which of the peer's determinants this rank holds.
#[inline(always)]
fn number(channel: &mut Channel, header: &mut Header, lane: usize) {
    header.number = channel.sent.next(header.step, lane);
    (header.held_step, header.held_index) = channel.newest_held;
}
