//! Sends and receives between two ranks.
//!
//! A message is copied into the log at once, and its receiver reads it from there. So a send is
//! complete as soon as it is made, unless its sender is to hear of the match.

use std::future::poll_fn;
use std::task::Poll;

use ftcore_proto::ids::Rank;
use ftcore_proto::message::{Destination, Envelope, Pattern, Progress, Slot, Tag};
use ftcore_proto::packet::{Cutter, NewPiece};

use super::endpoint::Endpoint;

/// No MPI buffers messages as long as this, so a right program can wait for their match. It does so
/// after every `UNCONFIRMED` bytes of them, which bounds what a slow receiver has to hold.
const LONG: usize = 256 << 10;
const UNCONFIRMED: usize = 64 << 20;
/// The packets that a send may leave to other calls and to the progress thread.
const BACKLOG: usize = 32;
/// From this length on, one copy for several ranks costs less than a copy for each.
const SHARED: usize = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standard,
    /// Complete only once it is matched.
    Synchronous,
    /// Complete at once.
    Buffered,
}

#[derive(Clone, Copy, Debug)]
pub struct MessageStatus {
    pub from: Rank,
    pub tag: Tag,
    /// The message's, which may be more than was received.
    pub len: usize,
}

impl MessageStatus {
    fn of((from, envelope): (Rank, Envelope)) -> Self {
        Self { from, tag: envelope.tag, len: envelope.len as usize }
    }
}

/// A receive that has been posted. It must be polled to its end, or cancelled.
pub struct Receive {
    slot: Slot,
    from: Option<Rank>,
}

/// Takes a receive's memory back.
struct Unfinished<'e>(&'e Endpoint, Slot);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        // The simulator unwinds a process that it kills, in the middle of a wait.
        if !std::thread::panicking() {
            self.0.driver().state.direct_receive(self.1, Destination::nowhere());
        }
    }
}

/// A send, which must be polled to its end.
#[must_use]
pub struct Sent(Option<Confirmation>);

/// The word that a message has been matched.
struct Confirmation {
    receive: Receive,
    context: u64,
    ticket: u64,
}

/// Makes a future of a function that is polled.
pub(super) fn until<T>(mut ready: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| ready().map_or(Poll::Pending, Poll::Ready))
}

impl Endpoint {
    /// Sends the two `parts` as one message.
    #[inline(always)]
    pub fn send(
        &self,
        to: Rank,
        (context, tag): (u64, Tag),
        parts: [&[u8]; 2],
        mode: Mode,
    ) -> Sent {
        if mode != Mode::Synchronous && parts[1].is_empty() && parts[0].len() <= self.longest_piece
        {
            self.send_whole(to, context, tag, parts[0]);
            return Sent(None);
        }
        self.send_in_pieces(to, (context, tag), parts, mode)
    }

    #[inline(never)]
    fn send_whole(&self, to: Rank, context: u64, tag: Tag, bytes: &[u8]) {
        let envelope = Envelope::new(context, tag, bytes.len());
        let backlog = self.driver().send_piece(to, &NewPiece::whole(&envelope, bytes));
        self.keep_up(backlog);
    }

    #[inline(never)]
    fn send_in_pieces(
        &self,
        to: Rank,
        (context, tag): (u64, Tag),
        parts: [&[u8]; 2],
        mode: Mode,
    ) -> Sent {
        let len = parts[0].len() + parts[1].len();
        let mut envelope = Envelope::new(context, tag, len);
        if mode == Mode::Synchronous || mode == Mode::Standard && self.is_ahead(to, len) {
            envelope.ticket = self.tickets.get() + 1;
            self.tickets.set(envelope.ticket);
        }
        for piece in Cutter::new(&envelope, parts, self.longest_piece) {
            let backlog = self.driver().send_piece(to, &piece);
            self.keep_up(backlog);
        }
        let confirmation = |ticket| {
            let receive = self.post(context, Some(to), Some(Tag::of_ticket(ticket)));
            Confirmation { receive, context, ticket }
        };
        Sent((envelope.ticket != 0).then(|| confirmation(envelope.ticket)))
    }

    /// Sends the same bytes to each of these ranks, as [`Mode::Buffered`] does. They are logged once.
    #[inline]
    pub fn send_to_each(&self, ranks: &[Rank], (context, tag): (u64, Tag), bytes: &[u8]) {
        if ranks.len() < 2 || bytes.len() < SHARED || ranks.contains(&self.rank()) {
            for &to in ranks {
                let _ = self.send(to, (context, tag), [bytes, &[]], Mode::Buffered);
            }
            return;
        }
        let envelope = Envelope::new(context, tag, bytes.len());
        for piece in Cutter::new(&envelope, [bytes, &[]], self.longest_piece) {
            self.driver().state.send_shared_piece(ranks, &piece);
            self.driver().flush();
            let backlog = self.driver().backlog();
            self.keep_up(backlog);
        }
    }

    #[inline]
    fn keep_up(&self, backlog: usize) {
        if backlog > BACKLOG {
            self.await_backlog(BACKLOG);
        }
    }

    /// Counts a message that is about to be sent, and says whether to wait for its match.
    #[inline]
    pub(super) fn is_ahead(&self, to: Rank, len: usize) -> bool {
        if len < LONG {
            return false;
        }
        let mut unconfirmed = self.unconfirmed.borrow_mut();
        let bytes = unconfirmed.entry(to).or_default();
        let is_ahead = *bytes >= UNCONFIRMED;
        *bytes = if is_ahead { 0 } else { *bytes + len };
        is_ahead
    }

    #[inline(always)]
    pub fn post(&self, context: u64, from: Option<Rank>, tag: Option<Tag>) -> Receive {
        let slot = self.driver().state.post_receive(Pattern { context, from, tag });
        Receive { slot, from }
    }

    /// The same with [`Receive::direct_to`].
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn post_into(
        &self,
        context: u64,
        from: Option<Rank>,
        tag: Option<Tag>,
        memory: &mut [u8],
    ) -> Receive {
        let state = &mut self.driver().state;
        let slot = state.post_receive(Pattern { context, from, tag });
        // SAFETY: the same conditions.
        state.direct_receive(slot, unsafe { Destination::new(memory) });
        Receive { slot, from }
    }

    /// Receives a message into `memory`, and drops what does not fit.
    #[inline(always)]
    pub fn receive(
        &self,
        context: u64,
        from: Option<Rank>,
        tag: Option<Tag>,
        memory: &mut [u8],
    ) -> MessageStatus {
        // SAFETY: this returns only once the receive has ended.
        let mut receive = unsafe { self.post_into(context, from, tag, memory) };
        self.wait(
            #[inline(always)]
            || receive.poll(self),
        )
    }

    /// The message that a receive would get now. Poll it in a wait or a test.
    pub fn probe(
        &self,
        context: u64,
        from: Option<Rank>,
        tag: Option<Tag>,
    ) -> Option<MessageStatus> {
        self.need(from);
        self.driver().state.probe(&Pattern { context, from, tag }).map(MessageStatus::of)
    }
}

impl Sent {
    pub const COMPLETE: Self = Self(None);

    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        self.0.is_none()
    }

    /// Once it is complete: whether it has been cancelled.
    #[inline(always)]
    pub fn poll(&mut self, endpoint: &Endpoint) -> Option<bool> {
        let Some(confirmation) = &mut self.0 else { return Some(false) };
        let word = confirmation.receive.poll(endpoint)?;
        self.0 = None;
        Some(word.len > 0)
    }

    /// Asks its receiver to drop the message, unless that is matched.
    pub fn cancel(&self, endpoint: &Endpoint) {
        let Some(Confirmation { receive: Receive { from: Some(to), .. }, context, ticket }) =
            self.0
        else {
            return;
        };
        let envelope = Envelope { ticket, ..Envelope::new(context, Tag::RECALL, 0) };
        for piece in Cutter::new(&envelope, [&[], &[]], endpoint.longest_piece) {
            let backlog = endpoint.driver().send_piece(to, &piece);
            endpoint.keep_up(backlog);
        }
    }

    pub async fn finish(mut self, endpoint: &Endpoint) {
        until(|| self.poll(endpoint)).await;
    }
}

impl Receive {
    /// Has the message copied straight to `memory` as it is taken. What does not fit is dropped.
    ///
    /// # Safety
    /// The memory stays valid, and nothing else uses it, until this has been polled to its end or
    /// cancelled, or the rank makes no more calls.
    #[inline(always)]
    pub unsafe fn direct_to(&mut self, endpoint: &Endpoint, memory: &mut [u8]) {
        // SAFETY: the same conditions.
        endpoint.driver().state.direct_receive(self.slot, unsafe { Destination::new(memory) });
    }

    /// Ends it once its message is whole, and drops the bytes that have not been directed anywhere.
    /// Once it has given a status, it must not be called again.
    #[inline(always)]
    pub fn poll(&mut self, endpoint: &Endpoint) -> Option<MessageStatus> {
        self.poll_with(endpoint, |_, _| {})
    }

    /// The same for one that is directed nowhere, and whose bytes are returned.
    pub fn poll_whole(&mut self, endpoint: &Endpoint) -> Option<(MessageStatus, Vec<u8>)> {
        let mut bytes = Vec::new();
        let status = self.poll_with(endpoint, |_, piece| bytes.extend_from_slice(piece))?;
        Some((status, bytes))
    }

    #[inline(always)]
    fn poll_with(
        &mut self,
        endpoint: &Endpoint,
        see: impl FnMut(usize, &[u8]),
    ) -> Option<MessageStatus> {
        match endpoint.driver().state.finish_receive(self.slot, see) {
            Progress::Whole(from, envelope) => return Some(MessageStatus::of((from, envelope))),
            Progress::Partial(from) => self.from = Some(from),
            Progress::Unmatched => {}
        }
        endpoint.need(self.from);
        None
    }

    /// The future must not be forgotten once it has been polled.
    #[inline]
    pub async fn finish(mut self, endpoint: &Endpoint, memory: &mut [u8]) -> MessageStatus {
        let unfinished = Unfinished(endpoint, self.slot);
        // SAFETY: this future has the memory until it ends, or takes it back as it is dropped.
        unsafe { self.direct_to(endpoint, memory) };
        let status = until(|| self.poll(endpoint)).await;
        std::mem::forget(unfinished);
        status
    }

    pub async fn finish_whole(mut self, endpoint: &Endpoint) -> Vec<u8> {
        until(|| self.poll_whole(endpoint)).await.1
    }

    /// True if it had not been matched, and so is over.
    pub fn cancel(&self, endpoint: &Endpoint) -> bool {
        endpoint.driver().state.cancel_receive(self.slot)
    }
}
