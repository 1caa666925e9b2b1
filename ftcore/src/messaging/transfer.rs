//! Sends and receives between two ranks.
//!
//! A message is copied into its packets at once, since the log needs that copy anyway. So a send is
//! complete as soon as it is made, unless its sender is to hear of the match.

use std::future::poll_fn;
use std::task::Poll;

use ftcore_proto::ids::Rank;
use ftcore_proto::message::{Envelope, MessageWriter, Pattern, Slot, Tag};

use super::endpoint::Endpoint;
use super::memory::Memory;

/// No MPI buffers messages as long as this, so a right program can wait for their match. It does so
/// after every `UNCONFIRMED` bytes of them, which bounds what a slow receiver has to hold.
const LONG: usize = 256 << 10;
const UNCONFIRMED: usize = 64 << 20;
/// The packets that a send may leave to other calls and to the progress thread.
const BACKLOG: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standard,
    /// Complete only once it is matched.
    Synchronous,
    /// Complete at once.
    Buffered,
}

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub from: Rank,
    pub tag: Tag,
    /// The message's, which may be more than was received.
    pub len: usize,
}

impl Status {
    fn of((from, envelope): (Rank, Envelope)) -> Self {
        Self { from, tag: envelope.tag, len: envelope.len as usize }
    }
}

/// A receive that has been posted. It must be polled to its end, or cancelled.
pub struct Receive {
    slot: Slot,
    from: Option<Rank>,
    received: usize,
}

/// A send, which must be polled to its end.
#[must_use]
pub struct Sent(Option<Receive>);

/// Makes a future of a function that is polled.
pub(super) fn until<T>(mut ready: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| ready().map_or(Poll::Pending, Poll::Ready))
}

impl Endpoint {
    /// Sends the two `parts` as one message.
    #[inline]
    pub fn send(
        &self,
        to: Rank,
        (context, tag): (u64, Tag),
        parts: [&[u8]; 2],
        mode: Mode,
    ) -> Sent {
        let len = parts[0].len() + parts[1].len();
        let mut envelope = Envelope::new(context, tag, len);
        if mode == Mode::Synchronous
            || mode == Mode::Standard && len >= LONG && self.is_ahead(to, len)
        {
            envelope.ticket = self.tickets.get() + 1;
            self.tickets.set(envelope.ticket);
        }
        let (mut message, mut packets) = (MessageWriter::new(envelope, parts), 0);
        while self.driver().state.send_part(to, &mut message) {
            self.driver().flush();
            packets += 1;
            if packets > 1 || self.driver().backlog() > BACKLOG {
                self.await_backlog(BACKLOG);
            }
        }
        let confirmation = |ticket| self.post(context, Some(to), Some(Tag::of_ticket(ticket)));
        Sent((envelope.ticket != 0).then(|| confirmation(envelope.ticket)))
    }

    /// Sends the same bytes to each of these ranks, as [`Mode::Buffered`] does.
    pub fn send_to_each(&self, ranks: &[Rank], key: (u64, Tag), bytes: &[u8]) {
        for &to in ranks {
            let _ = self.send(to, key, [bytes, &[]], Mode::Buffered);
        }
    }

    fn is_ahead(&self, to: Rank, len: usize) -> bool {
        let mut unconfirmed = self.unconfirmed.borrow_mut();
        let bytes = unconfirmed.entry(to).or_default();
        let is_ahead = *bytes >= UNCONFIRMED;
        *bytes = if is_ahead { 0 } else { *bytes + len };
        is_ahead
    }

    #[inline]
    pub fn post(&self, context: u64, from: Option<Rank>, tag: Option<Tag>) -> Receive {
        let slot = self.driver().state.post_receive(Pattern { context, from, tag });
        Receive { slot, from, received: 0 }
    }

    /// The message that a receive would get now. Poll it in a wait or a test.
    pub fn probe(&self, context: u64, from: Option<Rank>, tag: Option<Tag>) -> Option<Status> {
        self.need(from);
        self.driver().state.matcher().probe(&Pattern { context, from, tag }).map(Status::of)
    }
}

impl Sent {
    #[inline]
    pub fn poll(&mut self, endpoint: &Endpoint) -> Option<()> {
        self.0.take_if(|confirmation| confirmation.poll(endpoint, &mut []).is_some());
        self.0.is_none().then_some(())
    }

    pub async fn finish(mut self, endpoint: &Endpoint) {
        until(|| self.poll(endpoint)).await;
    }
}

impl Receive {
    /// Copies what has come into `memory`, and drops what does not fit. Once it has given a status,
    /// it must not be called again.
    #[inline]
    pub fn poll(
        &mut self,
        endpoint: &Endpoint,
        memory: &mut (impl Memory + ?Sized),
    ) -> Option<Status> {
        match memory.in_place() {
            Some(bytes) => self.poll_with(endpoint, |at, piece| {
                let room = bytes.get_mut(at..).unwrap_or_default();
                let len = room.len().min(piece.len());
                room[..len].copy_from_slice(&piece[..len]);
            }),
            None => {
                let (status, bytes) = self.poll_whole(endpoint)?;
                memory.unpack(&bytes[..bytes.len().min(memory.size())]);
                Some(status)
            }
        }
    }

    /// The same for a message of any length.
    pub fn poll_whole(&mut self, endpoint: &Endpoint) -> Option<(Status, Vec<u8>)> {
        let status = self.status(endpoint)?;
        if !endpoint.driver().state.matcher().is_whole(self.slot) {
            endpoint.need(self.from);
            return None;
        }
        let mut bytes = Vec::with_capacity(status.len);
        self.poll_with(endpoint, |_, piece| bytes.extend_from_slice(piece))?;
        Some((status, bytes))
    }

    #[inline]
    fn status(&mut self, endpoint: &Endpoint) -> Option<Status> {
        let status = endpoint.driver().state.matcher().envelope(self.slot).map(Status::of);
        match status {
            Some(status) => self.from = Some(status.from),
            None => endpoint.need(self.from),
        }
        status
    }

    #[inline]
    fn poll_with(
        &mut self,
        endpoint: &Endpoint,
        mut see: impl FnMut(usize, &[u8]),
    ) -> Option<Status> {
        let (status, before) = (self.status(endpoint)?, self.received);
        let is_over = endpoint.driver().state.matcher().read(self.slot, |payload| {
            self.received += payload.consume(usize::MAX, |at, piece| see(before + at, piece));
        });
        if !is_over {
            endpoint.need(self.from);
        }
        is_over.then_some(status)
    }

    pub async fn finish(
        mut self,
        endpoint: &Endpoint,
        memory: &mut (impl Memory + ?Sized),
    ) -> Status {
        until(|| self.poll(endpoint, memory)).await
    }

    pub async fn finish_whole(mut self, endpoint: &Endpoint) -> Vec<u8> {
        until(|| self.poll_whole(endpoint)).await.1
    }

    /// True if it had not been matched, and so is over.
    pub fn cancel(&self, endpoint: &Endpoint) -> bool {
        endpoint.driver().state.matcher().cancel(self.slot)
    }
}
