//! When the pieces of messages are taken, relative to the program's calls.
//!
//! The start and the end of a call are each a local access. A take from the one peer that the program
//! waits for is an edge, and needs no determinant. Every other take has one.

use super::RankState;
use crate::error::Result;
use crate::ids::{ProcessId, Rank};
use crate::log::Choice;
use crate::message::{Destination, Inbox, Matcher, Pattern, Progress, SavedMessage, Slot};
use crate::packet::{
    Cutter, Envelope, NewPiece, PIECE_OVERHEAD, PacketBuilder, PacketKind, PacketView, Record, Tag,
};
use crate::plan::SMALL_CHUNK;

/// Within a host, a receiver copies one piece of this size while its sender writes the next.
const SHORT_PIECE: usize = 16 << 10;

/// One in so many polls that find nothing is a determinant, so that a replay which has departed
/// cannot poll for ever.
const LOGGED_POLLS: u64 = 1 << 16;

/// Whose packets the program needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    From(Rank),
    Any,
    /// Only those whose senders wait for them to be taken, which the other two include.
    Urgent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Take {
    Taken,
    /// One has to be taken here, but not yet: a replay lacks a packet, or an origin has the guard.
    Due,
    /// None is taken before the program has stopped, as the first run did here.
    Stop,
    Nothing,
}

#[derive(Default)]
pub(super) struct Messaging {
    pub inbox: Inbox,
    pub matcher: Matcher,
    /// Known to have no replay that is not over.
    pub is_plain: bool,
    /// Whether the program is outside its calls, so that another thread may take packets.
    pub is_between_calls: bool,
    /// Counts its local accesses. With the count that such a thread last saw.
    ticks: (u64, u64),
    pub empty_polls: u64,
    /// Whether there has been one, or a look at the rank's own windows, since the determinants were last secured.
    pub has_polled: bool,
}

impl Messaging {
    pub fn ticks(&self) -> u64 {
        self.ticks.0
    }
}

impl RankState {
    #[inline]
    pub(super) fn pass_markers(&mut self) {
        while self.due() == Some(Choice::REACHED) {
            self.choose(Choice::REACHED);
        }
    }

    /// Comes before anything that the world sees, and that a replay so must not undo. That a poll
    /// found nothing has no determinant of its own, so one is made to vouch for it. `None` if that has
    /// to wait for the guard.
    #[must_use]
    pub fn secure_determinants(&mut self) -> Option<()> {
        if self.messaging.has_polled && !self.is_catching_up() && self.position.is_open {
            self.guarded(|rank| rank.choose(Choice::REACHED))?;
        }
        self.messaging.has_polled = false;
        self.logs.secure(&mut self.out);
        Some(())
    }

    #[inline(always)]
    pub(super) fn tick(&mut self) {
        if !self.messaging.is_plain {
            self.follow_replay();
        }
        self.messaging.ticks.0 += 1;
        self.position.local_accesses += 1;
    }

    #[inline(never)]
    fn follow_replay(&mut self) {
        self.messaging.is_plain = !self.is_replaying();
        self.pass_markers();
    }

    /// Does what the next three do, if the rank has nothing to take or to wait for. False otherwise.
    #[inline(always)]
    pub fn enter_idle_call(&mut self) -> bool {
        let is_idle = self.messaging.is_plain
            && self.may_go_on()
            && !(self.messaging.inbox.has_urgent()
                | self.target.has_flushes()
                | self.may_want_stop()
                | self.is_far_from_edge());
        if is_idle {
            self.messaging.is_between_calls = false;
            self.tick();
            self.tick();
        }
        is_idle
    }

    fn is_replaying(&self) -> bool {
        self.replay.as_ref().is_some_and(|it| !it.is_over())
    }

    /// Begins a call, once a replay has taken what was taken before it.
    #[inline]
    pub fn enter_call(&mut self) -> Result<Option<()>> {
        self.messaging.is_between_calls = false;
        let is_behind = self.replay.is_some() && self.take_all(Self::take_due) == Take::Due;
        if is_behind || self.is_far_from_edge() && self.pass_silent_edge().is_none() {
            return Ok(None);
        }
        self.tick();
        Ok(Some(()))
    }

    /// For the message of a replay that departs.
    pub fn name_call(&mut self, call: Option<&'static str>) {
        self.replay.iter_mut().for_each(|replay| replay.call = call);
    }

    /// Follows that, so that a program which never waits still serves.
    #[inline]
    pub fn serve_in_call(&mut self) -> Result<Option<()>> {
        self.serve();
        let has_work = self.replay.is_some() || self.messaging.inbox.has_urgent();
        Ok((!has_work || self.take_urgent()).then_some(()))
    }

    /// Follows that, and any stop.
    #[inline]
    pub fn begin_call(&mut self) {
        self.tick();
    }

    /// Whether a call may end: in a replay, once the flushes that came before its end are applied.
    #[inline(always)]
    pub fn may_leave_call(&mut self) -> bool {
        self.messaging.is_plain || self.replay.is_none() || self.may_access()
    }

    #[inline(always)]
    pub fn leave_call(&mut self) {
        self.tick();
        self.messaging.is_between_calls = true;
    }

    /// Ends the part of a call that takes what there is, and waits for nothing. `None` if that has to wait.
    pub fn end_poll(&mut self, is_empty: bool) -> Option<()> {
        let end = |rank: &mut Self| {
            rank.tick();
            if is_empty {
                rank.boundaries.note_blocked();
                rank.count_empty_poll();
            }
        };
        if is_empty && (self.messaging.empty_polls + 1).is_multiple_of(LOGGED_POLLS) {
            return self.in_order(end);
        }
        end(self);
        Some(())
    }

    fn count_empty_poll(&mut self) {
        self.messaging.has_polled = true;
        self.messaging.empty_polls += 1;
        if self.messaging.empty_polls.is_multiple_of(LOGGED_POLLS) {
            self.read_under_guard(Some(0), false);
        }
    }

    /// Logs or replays a reading, or returns `None` if that has to wait. A reading that may repeat the
    /// `last` has no determinant if it does, as it does when there is no `fresh` one.
    pub fn read_in_call(&mut self, fresh: Option<u64>, last: Option<u64>) -> Option<u64> {
        self.in_order(|rank| rank.read_under_guard(fresh, last.is_some()))?.or(last)
    }

    fn read_under_guard(&mut self, fresh: Option<u64>, may_repeat: bool) -> Option<u64> {
        let value = self.repeat_or_record_reading(fresh, may_repeat);
        self.tick();
        if value.is_none() && may_repeat {
            self.count_empty_poll();
        }
        value
    }

    pub(super) fn repeat_or_record_reading(
        &mut self,
        fresh: Option<u64>,
        may_repeat: bool,
    ) -> Option<u64> {
        self.pass_markers();
        let value = match self.due() {
            Some(Choice::Read(logged)) => Some(logged),
            _ => fresh.filter(|_| !self.is_catching_up()),
        };
        match value {
            Some(value) => self.choose(Choice::Read(value)),
            None if !may_repeat => self.abandon_rung(
                "the replay read a clock or polled where the first run did not, so the program is \
                 not deterministic"
                    .into(),
            ),
            _ => {}
        }
        value
    }

    fn take_all(&mut self, mut take: impl FnMut(&mut Self) -> Take) -> Take {
        loop {
            match take(self) {
                Take::Taken => {}
                end => return end,
            }
        }
    }

    /// Takes what others wait for, while the program is stopped. False if a replay has more to take.
    pub(super) fn take_urgent(&mut self) -> bool {
        self.take_all(|state| state.take_packet(Want::Urgent)) != Take::Due
    }

    /// Takes the packet that the first run took here, if it took any.
    fn take_due(&mut self) -> Take {
        self.serve();
        self.pass_markers();
        match self.due() {
            Some(Choice::STOPPED) => Take::Stop,
            Some(Choice::Took(from)) if self.messaging.inbox.has(from, self.now()) => {
                self.choose(Choice::Took(from));
                self.take_from(from)
            }
            Some(Choice::Took(_) | Choice::Served(_)) => Take::Due,
            _ => Take::Nothing,
        }
    }

    /// Takes one packet.
    #[inline(always)]
    pub fn take_packet(&mut self, want: Want) -> Take {
        if !self.messaging.is_plain && self.replay.is_some() {
            match self.take_due() {
                Take::Nothing => {}
                outcome => return outcome,
            }
        }
        let now = self.now();
        match want {
            _ if self.messaging.inbox.is_empty() => Take::Nothing,
            Want::From(from) if self.messaging.inbox.has(from, now) => {
                self.pass_edge();
                self.take_from(from)
            }
            _ if self.is_catching_up() => Take::Nothing,
            _ => match self.messaging.inbox.next(want != Want::Any, now) {
                Some(from) => self.choose_and_take(from),
                None => Take::Nothing,
            },
        }
    }

    #[inline(never)]
    fn choose_and_take(&mut self, from: Rank) -> Take {
        match self.guarded(|rank| rank.choose(Choice::Took(from))) {
            Some(()) => self.take_from(from),
            None => Take::Due,
        }
    }

    /// Whether `take_packet` would take this packet's one piece next, if it were in the inbox.
    #[inline(always)]
    pub(super) fn is_awaited(&self, packet: PacketView, want: Want) -> bool {
        let header = packet.header;
        header.kind == PacketKind::MESSAGE
            && (want == Want::From(header.from) || want == Want::Any && !self.has_gate())
            && (header.step, header.epoch) == self.now()
            && self.messaging.inbox.is_clear_of(header.from)
            && self.may_go_on()
            && (self.messaging.is_plain || !self.is_replaying())
    }

    /// Takes a piece that [`is_awaited`](Self::is_awaited) from where its sender has it.
    #[inline(always)]
    pub(super) fn take_at_once(&mut self, from: Rank, piece: Record, want: Want) {
        self.messaging.inbox.note_arrived(self.now(), 1);
        self.boundaries.note_packet();
        match want {
            Want::Any => self.choose(Choice::Took(from)),
            _ => self.pass_edge(),
        }
        self.absorb(from, piece);
    }

    /// For a thread that serves while the program computes. It waits for a second look that finds the
    /// program in the same place: one that polls its window must see it change only inside calls.
    pub fn take_between_calls(&mut self) -> Take {
        let is_awaited = self.messaging.inbox.has_urgent() || self.may_serve();
        let Messaging { is_between_calls, ticks: (ticks, seen), .. } = &mut self.messaging;
        let has_work = is_awaited || self.replay.is_some();
        if !*is_between_calls || !has_work || self.resume.is_some() || self.error.is_some() {
            return Take::Nothing;
        } else if std::mem::replace(seen, *ticks) != *ticks {
            return if is_awaited { Take::Due } else { Take::Nothing };
        } else if self.serve_waiting() {
            return Take::Taken;
        }
        Some(self.take_packet(Want::Urgent))
            .filter(|&it| it == Take::Taken)
            .unwrap_or(Take::Nothing)
    }

    /// Takes all of this epoch's packets, which are here, in the order of their senders. A sender that
    /// waits for its match is told in the next epoch.
    pub(super) fn take_rest(&mut self) {
        let (now, mut from) = (self.now(), Rank::ROOT);
        while let Some(next) = self.messaging.inbox.first(from, now) {
            from = next;
            let piece = self.messaging.inbox.take(from).expect("it has just been found");
            let piece = Record::read(piece.borrow(), &mut 0).expect("it is a whole record");
            self.messaging.matcher.absorb(from, piece, &self.out.pool);
        }
        self.messaging.inbox.end_epoch(now);
    }

    #[inline(never)]
    fn take_from(&mut self, from: Rank) -> Take {
        let Some(piece) = self.messaging.inbox.take(from) else { return Take::Nothing };
        let piece = Record::read(piece.borrow(), &mut 0).expect("it is a whole record");
        self.absorb(from, piece);
        Take::Taken
    }

    #[inline(always)]
    fn absorb(&mut self, from: Rank, piece: Record) {
        self.messaging.matcher.absorb(from, piece, &self.out.pool);
        self.tell_of_matches();
    }

    #[inline(always)]
    pub(super) fn tell_of_matches(&mut self) {
        if self.messaging.matcher.has_matches_to_tell() {
            self.send_matches();
        }
    }

    #[cold]
    fn send_matches(&mut self) {
        while let Some((to, Envelope { context, ticket, tag, .. })) =
            self.messaging.matcher.poll_matched()
        {
            // A byte says that the message has been taken back.
            let word = &[0][..usize::from(tag == Tag::RECALL)];
            self.send_whole(to, Envelope::new(context, Tag::of_ticket(ticket), word.len()), word);
        }
    }

    #[inline(never)]
    fn send_whole(&mut self, to: Rank, envelope: Envelope, bytes: &[u8]) {
        for piece in Cutter::new(&envelope, [bytes, &[]], self.longest_piece()) {
            self.send_piece(to, &piece, |_, _| false);
        }
    }

    pub fn pieces_taken(&self) -> u64 {
        self.messaging.matcher.pieces
    }

    /// The most bytes of a message in one piece.
    #[inline]
    pub fn longest_piece(&self) -> usize {
        let record = if self.out.chunk > SMALL_CHUNK { SHORT_PIECE } else { self.out.chunk };
        record - PIECE_OVERHEAD
    }

    /// Sends a message's next piece. None may be taken until its last has been sent. A piece that
    /// nothing has to go before is offered to `wire`, and is polled as any packet if that refuses it.
    #[inline(always)]
    pub fn send_piece(
        &mut self,
        to: Rank,
        piece: &NewPiece,
        wire: impl FnOnce(ProcessId, &PacketView) -> bool,
    ) {
        if !self.note_piece(to) {
            return;
        } else if to == self.rank() {
            return self.send_to_itself(*piece);
        }
        self.pass_edge();
        self.show_edge();
        let (now, process) = (self.now(), self.membership.process_of(to));
        let replay = self.replay.as_mut().filter(|_| !self.messaging.is_plain);
        let is_replayed = replay.is_some();
        self.logs.send_piece(
            (to, now),
            piece,
            replay,
            &mut self.out,
            #[inline(always)]
            |it| wire(process, it),
        );
        if is_replayed {
            self.check_replay();
        }
    }

    #[inline(never)]
    fn send_to_itself(&mut self, piece: NewPiece) {
        self.send(self.rank(), PacketBuilder::of_piece(&self.out.pool, &piece));
    }

    /// The same for a piece that goes to several other ranks, and is logged once.
    pub fn send_shared_piece(&mut self, ranks: &[Rank], piece: &NewPiece) {
        assert!(!ranks.contains(&self.rank()), "a rank shares no piece with itself");
        if ranks.iter().filter(|&&to| self.note_piece(to)).count() > 0 {
            self.pass_edge();
            self.show_edge();
            let to = (ranks, self.now());
            self.logs.send_shared_piece(to, piece, self.replay.as_mut(), &mut self.out);
            self.check_replay();
        }
    }

    /// False if the piece goes nowhere.
    #[inline(always)]
    fn note_piece(&mut self, to: Rank) -> bool {
        self.messaging.inbox.note_sent(to);
        self.resume.is_none()
    }

    #[inline(always)]
    pub fn post_receive(&mut self, pattern: Pattern) -> Slot {
        let slot = self.messaging.matcher.post(pattern);
        self.tell_of_matches();
        slot
    }

    /// Says where a receive's message goes.
    #[inline(always)]
    pub fn direct_receive(&mut self, slot: Slot, destination: Destination) {
        self.messaging.matcher.direct(slot, destination);
    }

    /// Ends a receive if its message is whole. `see` gets the bytes that have no destination.
    #[inline(always)]
    pub fn finish_receive(&mut self, slot: Slot, see: impl FnMut(usize, &[u8])) -> Progress {
        self.messaging.matcher.finish(slot, see)
    }

    /// False if it has been matched.
    pub fn cancel_receive(&mut self, slot: Slot) -> bool {
        self.messaging.matcher.cancel(slot)
    }

    pub fn has_receives(&self) -> bool {
        self.messaging.matcher.has_receives()
    }

    /// The message that a receive would get now.
    #[inline]
    pub fn probe(&self, pattern: &Pattern) -> Option<(Rank, Envelope)> {
        self.messaging.matcher.probe(pattern)
    }

    /// The messages that have no receive yet.
    pub fn unmatched_messages(&self) -> Vec<SavedMessage> {
        self.messaging.matcher.unmatched()
    }

    /// How many pieces of messages each peer must take in the gsync that now begins.
    pub fn take_message_counts(&mut self) -> Vec<(Rank, u32)> {
        self.messaging.inbox.take_counts()
    }

    /// Puts these in place of the messages that have no receive yet.
    pub fn restore_messages(&mut self, messages: Vec<SavedMessage>) {
        (self.messaging.matcher, self.messaging.empty_polls) = (Matcher::default(), 0);
        for SavedMessage { from, envelope, bytes } in messages {
            for piece in Cutter::new(&envelope, [&bytes, &[]], self.longest_piece()) {
                let packet = PacketBuilder::of_piece(&self.out.pool, &piece).seal();
                for piece in Record::all(packet.view().bytes) {
                    self.messaging.matcher.absorb(from, piece, &self.out.pool);
                }
            }
        }
    }
}
