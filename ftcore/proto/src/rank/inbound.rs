//! Routes what arrives from peers and from the supervisor.

use std::io;

use super::{RankState, Want};
use crate::checkpoint::ImageInspector;
use crate::checkpoint::{DiskRead, DiskRequest};
use crate::control::{ToRank, ToSupervisor};
use crate::ids::{Rank, Round};
use crate::packet::{Header, Packet, PacketKind, PacketView, Record};

impl RankState {
    /// A packet has arrived. Those of one process must come in the order sent.
    ///
    /// If the program waits with this `want`, and [`take_packet`](Self::take_packet) has found nothing,
    /// the packet's piece may be taken at once, with no copy between. True if it was.
    #[inline(always)]
    pub fn handle_packet(&mut self, packet: PacketView, want: Option<Want>) -> bool {
        let is_current =
            packet.header.generation == self.out.generation && self.premature.is_empty();
        let want = want.filter(|&want| is_current && self.is_awaited(packet, want));
        if let Some(want) = want
            && let Some(piece) = Record::read(packet.bytes, &mut 0)
            && piece.bytes().len() == packet.bytes.bytes().len()
            && self.logs.receive_piece(packet, &mut self.out)
        {
            self.take_at_once(packet.header.from, piece, want);
            return true;
        }
        self.handle_any_packet(packet, want)
    }

    /// It has a `want` only if it is awaited.
    #[inline(never)]
    fn handle_any_packet(&mut self, packet: PacketView, want: Option<Want>) -> bool {
        if let Some((want, piece)) = want.and_then(|want| Some(want).zip(only_piece(packet))) {
            let is_next = self.count(packet);
            if is_next {
                self.take_at_once(packet.header.from, piece, want);
            }
            return is_next;
        }
        let is_current =
            packet.header.generation == self.out.generation && self.premature.is_empty();
        match packet.header.kind {
            PacketKind::DELTA | PacketKind::SHARE if is_current => self.handle_blocks(packet),
            _ => self.keep_packet(packet.to_packet(&self.out.pool)),
        }
        false
    }

    fn handle_blocks(&mut self, packet: PacketView) {
        let outcome = self.checkpointer.as_mut().map(|c| c.receive(packet, &mut self.out));
        self.keep_error(outcome.unwrap_or(Ok(())));
    }

    fn keep_packet(&mut self, packet: Packet) {
        let header = *packet.header();
        if header.generation > self.out.generation || !self.premature.is_empty() {
            return self.premature.push(packet);
        }
        if header.generation < self.membership.restart_of(header.from) {
            return;
        }
        let is_current = header.generation == self.out.generation;
        match header.kind {
            kind if kind.is_numbered() || kind.of_run().is_some() => self.handle_numbered(packet),
            PacketKind::APPLICATION if is_current => self.handle_application(&packet),
            PacketKind::ADMISSION if is_current => self.handle_admission(&packet),
            PacketKind::DETERMINANTS => self.logs.hold(&packet, &mut self.out),
            PacketKind::LENT_DETERMINANTS if is_current => self.logs.hold_again(&packet, &self.out),
            PacketKind::RECEIPT if self.is_since_restart(&header) => {
                self.logs.acknowledge((header.held_step, header.held_index), &mut self.out);
            }
            PacketKind::DELTA | PacketKind::SHARE if is_current => {
                self.handle_blocks(packet.view())
            }
            kind if kind.is_for_replay() && is_current => {
                self.replay.iter_mut().for_each(|replay| replay.handle_packet(&packet));
                self.request_logs();
            }
            PacketKind::LOG_REQUEST if is_current => {
                self.logs.send_next_portion(header.from, &mut self.out)
            }
            _ => {}
        }
    }

    /// False for a packet that was on its way to this process before the rank last went back. A
    /// log is made of old packets too, but follows its holder's word that it starts.
    fn is_since_restart(&self, header: &Header) -> bool {
        header.generation >= self.membership.restart_of(self.rank())
            || self.replay.as_ref().is_some_and(|replay| replay.has_log_started(header.from))
    }

    /// Notes a numbered packet in the logs. False if it is not the next one.
    #[inline]
    fn count(&mut self, packet: PacketView) -> bool {
        self.drain_before(packet.header);
        let is_next = self.logs.receive(packet, self.step(), &mut self.out);
        match is_next {
            true => self.boundaries.note_packet(),
            false => self.abandon_for_gap(packet.header.from),
        }
        is_next
    }

    #[cold]
    fn abandon_for_gap(&mut self, from: Rank) {
        self.abandon_rung(format!("a message from rank {from} is missing or repeated"));
    }

    fn handle_numbered(&mut self, packet: Packet) {
        if !self.is_since_restart(packet.header()) || !self.count(packet.view()) {
            return;
        }
        let Header { kind, last, .. } = *packet.header();
        if kind == PacketKind::REPLY_RUN {
            self.logs.hold_again(&packet, &self.out);
        }
        let flushes = kind == PacketKind::BATCH && last != 0 || kind == PacketKind::BATCH_RUN;
        self.deliver(packet);
        if flushes {
            self.serve();
        }
    }

    /// The supervisor says something.
    pub fn handle_message(&mut self, message: ToRank) {
        match message {
            ToRank::ViewChange(view) => {
                self.change_view(*view);
                for packet in std::mem::take(&mut self.premature) {
                    self.keep_packet(packet);
                }
            }
            ToRank::LogHolders(holders) => {
                if let Some(replay) = &mut self.replay {
                    replay.expect(holders);
                }
            }
            ToRank::CheckpointDue(request) => self.rounds.handle_request(request),
            ToRank::Boundary(order) => self.handle_order(order),
            ToRank::Commit { round, ranks } => self.commit(round, ranks.as_deref()),
            ToRank::WriteToDisk { number, base } => {
                let write = self.checkpointer.as_mut().map(|c| c.pin(self.out.rank, number, base));
                self.disk_requests.extend(write.map(DiskRequest::Write));
            }
            ToRank::Load { number, file } => {
                let read = DiskRead { number, rank: self.rank(), file };
                self.disk_requests.push_back(DiskRequest::Read(read));
            }
            ToRank::StopLogging => self.logs.stop(self.step(), &mut self.out),
            ToRank::RecreateStore => {
                let outcome = self.checkpointer.as_mut().map(|c| c.recreate_store());
                self.keep_error(outcome.unwrap_or(Ok(())));
            }
            ToRank::End => {
                self.has_ended = true;
                // No replay follows, and what the program does next may need the memory.
                if !self.plan.ends_with_loop {
                    self.logs.stop(self.step(), &mut self.out);
                }
            }
            // These are for the process, and its driver acts on them.
            ToRank::Die(_)
            | ToRank::Dismiss(_)
            | ToRank::Expel
            | ToRank::OnHost(_)
            | ToRank::SendStore(..)
            | ToRank::AcknowledgeStop => {}
        }
        self.watch_for_stop();
    }

    /// The answer to a [`DiskRequest::Read`]: `blocks` passes on the image, or says what is wrong
    /// with it.
    pub fn handle_disk_read(
        &mut self,
        read: &DiskRead,
        inspector: Option<ImageInspector>,
        blocks: impl FnOnce(&mut dyn FnMut(&[u8]) -> io::Result<()>) -> Result<(), String>,
    ) {
        let Some(checkpointer) = &mut self.checkpointer else { return };
        self.out.notify(match checkpointer.load(read.number, &read.file.descriptor, blocks) {
            Ok(None) => {
                match inspector.zip(checkpointer.loaded_process()).map(|(check, it)| check(&it)) {
                    Some(Err(why)) => ToSupervisor::ImageRefused(why),
                    _ => ToSupervisor::Loaded { damage: None },
                }
            }
            Ok(damage) => ToSupervisor::Loaded { damage },
            Err(error) => {
                ToSupervisor::Failed { status: error.status(), message: error.to_string() }
            }
        });
    }

    /// The round is complete, for these ranks or (`None`) for all.
    fn commit(&mut self, round: Round, ranks: Option<&[Rank]>) {
        assert_eq!(round.generation, self.out.generation, "a round counts only in its generation");
        let is_replaying = self.is_catching_up() && self.plan.is_app_rank(self.rank());
        assert!(!is_replaying, "no round begins while a rank is catching up");
        self.rounds.commit(round, ranks.is_none());
        if ranks.is_none() {
            self.replay = None;
        }
        self.logs.trim(round.boundary, ranks, self.out.rank);
        let checkpointer = self.checkpointer.as_mut();
        let outcome = checkpointer.map(|c| c.commit(round, ranks.is_none(), &mut self.out));
        self.keep_error(outcome.unwrap_or(Ok(())));
    }
}

/// The piece of a packet of messages that has just one.
#[inline]
fn only_piece(packet: PacketView) -> Option<Record> {
    let mut at = 0;
    let mut record = Record::read(packet.bytes, &mut at)?;
    if !record.is_piece() {
        record = Record::read(packet.bytes, &mut at)?;
    }
    (at >= packet.bytes.bytes().len()).then_some(record)
}
