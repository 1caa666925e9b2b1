//! Numbers and logs what a rank sends, and keeps its determinants safe.
//!
//! Invariant: no other rank's state depends on a determinant unless a second process holds it.
//! Causal logging keeps this by sending each peer the determinants that nobody has yet
//! acknowledged. Pessimistic logging keeps it by holding back every packet until the event logger
//! has acknowledged the determinants before it.

mod direct;
mod sending;

use std::collections::{BTreeMap, VecDeque};

pub use self::direct::{DirectFlush, DirectReplies};
use super::channel::Channel;
use super::determinant::{Choice, Determinant, Key};
use super::stream::LogStream;
use crate::by_rank::ByRank;
use crate::checkpoint::CheckpointDecision;
use crate::control::{LogUsage, ToSupervisor};
use crate::ids::{Rank, StepId};
use crate::memory::SpanHolders;
use crate::packet::{Header, Outbox, Packet, PacketKind, PacketView};
use crate::settings::Protocol;

const SECURED_AT_ONCE: usize = 1 << 16;

/// The work that logging has been so far, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogWork {
    /// What was logged or hashed.
    pub handled: u64,
    /// What the log holds, and the most that it has held.
    pub held: u64,
    pub peak: u64,
    pub budget: u64,
}

/// Bytes that the logs of several peers share. Each log counts `share` of them.
struct SharedPayload {
    holders: SpanHolders,
    size: usize,
    share: usize,
}

pub struct Logs {
    protocol: Protocol,
    /// Whether logging has been given up for its cost.
    is_stopped: bool,
    /// Whether a replay makes its log again, since no checkpoint need follow it.
    is_rebuilt: bool,
    /// The newest determinant that the supervisor has been given.
    secured: Key,
    /// The logs that replacements have yet to ask for.
    streams: BTreeMap<Rank, LogStream>,
    handled: u64,
    logger: Option<Rank>,
    channels: ByRank<Channel>,
    shared: Vec<SharedPayload>,
    /// The shares of those that logs have let go of, while others keep the memory. `bytes` has them.
    unshared: usize,
    /// This rank's determinants that no other process is known to hold.
    unstable: VecDeque<Determinant>,
    newest: Key,
    /// Work space for those that go with a piece.
    carried: Vec<u8>,
    /// Packets that wait for the logger to acknowledge a determinant.
    held_back: VecDeque<(Key, Rank, Packet)>,
    /// Determinants since this rank's last checkpoint.
    recorded: u64,
    bytes: usize,
    warned: bool,
    /// Whether entries have been dropped since a round last began.
    has_dropped: bool,
    /// Whether they all have been, for lack of memory.
    has_given_way: bool,
    usage: LogUsage,
}

impl Logs {
    pub fn new(protocol: Protocol, logger: Option<Rank>, is_rebuilt: bool) -> Self {
        Self {
            protocol,
            is_stopped: false,
            is_rebuilt,
            secured: Key::default(),
            streams: BTreeMap::new(),
            handled: 0,
            logger,
            channels: ByRank::default(),
            shared: Vec::new(),
            unshared: 0,
            unstable: VecDeque::new(),
            newest: Key::default(),
            carried: Vec::new(),
            held_back: VecDeque::new(),
            recorded: 0,
            bytes: 0,
            warned: false,
            has_dropped: false,
            has_given_way: false,
            usage: LogUsage { log_budget: u64::MAX, ..LogUsage::default() },
        }
    }

    pub fn usage(&self) -> LogUsage {
        self.usage
    }

    /// `None` unless the rank logs.
    pub fn work(&self) -> Option<LogWork> {
        let LogUsage { log_peak: peak, log_budget: budget, .. } = self.usage;
        self.is_logging().then_some(LogWork {
            handled: self.handled,
            held: self.bytes as u64,
            peak,
            budget,
        })
    }

    #[inline]
    pub fn is_logging(&self) -> bool {
        self.protocol.logs() && !self.is_stopped
    }

    /// Gives up logging for good, in step `now`. A replay that is under way still gets its log.
    pub fn stop(&mut self, now: StepId, out: &mut Outbox) {
        self.is_stopped = true;
        self.acknowledge(self.newest, out);
        self.unstable.shrink_to_fit();
        self.drop_all(now, out);
    }

    /// Frees what is kept for peers, in step `now`. Each channel knows of its gap, and so serves no
    /// replay. This rank's own determinants are made and sent as before.
    pub fn give_way(&mut self, now: StepId, out: &Outbox) {
        self.has_given_way = true;
        self.drop_all(now, out);
    }

    fn drop_all(&mut self, now: StepId, out: &Outbox) {
        self.channels.values_mut().for_each(|channel| channel.drop_all(now));
        (self.bytes, self.shared, self.unshared) = Default::default();
        out.pool.release();
    }

    /// The memory that the end of logging would free.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes + self.unstable.len() * size_of::<Determinant>()
    }

    /// Leaves it to the supervisor to say when the log has reached its budget.
    pub fn keep_quiet(&mut self) {
        self.warned = true;
    }

    pub fn set_budget(&mut self, bytes: u64) {
        self.usage.log_budget = bytes;
    }

    /// This rank goes back to a checkpoint.
    pub fn restart(&mut self) {
        *self = Self {
            usage: self.usage,
            warned: self.warned,
            is_stopped: self.is_stopped,
            handled: self.handled,
            ..Self::new(self.protocol, self.logger, self.is_rebuilt)
        };
    }

    /// Changes a channel, keeping count of the memory.
    #[inline]
    fn with_channel<T>(&mut self, peer: Rank, change: impl FnOnce(&mut Channel) -> T) -> T {
        let channel = self.channels.or_default(peer);
        self.bytes -= channel.bytes();
        let result = change(channel);
        self.bytes += channel.bytes();
        result
    }

    /// Follows whatever has taken packets out of the logs.
    fn recount_shared(&mut self) {
        self.shared.retain(|payload| payload.holders.count() > 0);
        let rest = |it: &SharedPayload| it.size.saturating_sub(it.share * it.holders.count());
        self.bytes -= std::mem::replace(&mut self.unshared, self.shared.iter().map(rest).sum());
        self.bytes += self.unshared;
    }

    pub fn awaits_logger(&self) -> bool {
        self.logger.is_some() && !self.unstable.is_empty()
    }

    /// Notes a numbered packet, in step `now`. False if one before it is missing.
    pub fn receive(&mut self, packet: PacketView, now: StepId, out: &mut Outbox) -> bool {
        let (header, logs) = (packet.header, self.is_logging());
        self.handled += packet.bytes.bytes().len() as u64;
        let (before, count) =
            (self.bytes, self.with_channel(header.from, |it| it.count(packet, logs)));
        self.usage.events += u64::from(count.unwrap_or(0));
        self.note_held(header, out);
        if self.bytes != before {
            self.keep_to_budget(now, out);
        }
        count.is_some()
    }

    /// The same for a packet that has one piece and nothing else, if it is the next of its step. False,
    /// with nothing done, for any other.
    #[inline(always)]
    pub fn receive_piece(&mut self, packet: PacketView, out: &mut Outbox) -> bool {
        let logs = self.is_logging();
        if !self
            .channels
            .get_mut(&packet.header.from)
            .is_some_and(|it| it.count_piece(packet, logs))
        {
            return false;
        }
        self.handled += packet.bytes.bytes().len() as u64;
        self.usage.events += 1;
        self.note_held(packet.header, out);
        true
    }

    /// A packet says which of this rank's determinants its sender holds.
    #[inline(always)]
    fn note_held(&mut self, header: &Header, out: &mut Outbox) {
        if !self.unstable.is_empty() && self.logger.is_none() {
            // A replay's determinants have to go into its log again, whoever has held them before.
            let told = self.channels.or_default(header.from).told;
            let held = (header.held_step, header.held_index);
            self.acknowledge(if self.is_rebuilt { held.min(told) } else { held }, out);
        }
    }

    /// Keeps determinants that came on their own. An event logger answers at once.
    pub fn hold(&mut self, packet: &Packet, out: &mut Outbox) {
        let from = packet.header().from;
        let newest = self.with_channel(from, |channel| {
            channel.hold(packet.body());
            channel.newest_held
        });
        if self.protocol == Protocol::Ml {
            let mut receipt = out.empty(PacketKind::RECEIPT);
            (receipt.header_mut().held_step, receipt.header_mut().held_index) = newest;
            out.send(from, receipt);
        }
    }

    /// Another process holds every unstable determinant up to `key`.
    pub fn acknowledge(&mut self, key: Key, out: &mut Outbox) {
        self.unstable.drain(..self.unstable.partition_point(|d| d.key() <= key));
        let free = self.held_back.partition_point(|(needs, ..)| *needs <= key);
        self.held_back.drain(..free).for_each(|(_, to, packet)| out.push(to, packet));
    }

    /// Records a choice that was just made.
    pub fn record(&mut self, step: StepId, local_accesses: u64, choice: Choice, out: &mut Outbox) {
        if !self.is_logging() {
            return;
        }
        // The supervisor is given each stop.
        if choice != Choice::STOPPED {
            if self.usage.determinants == 0 {
                out.notify(ToSupervisor::Nondeterministic);
            }
            self.usage.events += u64::from(matches!(choice, Choice::Read(_)));
            self.usage.determinants += 1;
        }
        self.recorded += 1;
        let determinant = Determinant::new(self.next_key(step), local_accesses, choice);
        self.unstable.push_back(determinant);
        if let Some(logger) = self.logger {
            out.send_records(logger, PacketKind::DETERMINANTS, &[determinant]);
        }
    }

    /// A replay has made a choice again. Returns its key, which new ones follow on from.
    pub fn repeat(&mut self, step: StepId, local_accesses: u64, choice: Choice) -> Key {
        let key = self.next_key(step);
        if self.is_rebuilt && self.logger.is_none() && self.is_logging() {
            self.recorded += 1;
            self.unstable.push_back(Determinant::new(key, local_accesses, choice));
        }
        key
    }

    /// Gives the supervisor the determinants that no peer is known to hold. What this rank tells it
    /// next then stays true after a replay.
    pub fn secure(&mut self, out: &mut Outbox) {
        let first = self.unstable.partition_point(|d| d.key() <= self.secured);
        let records: Vec<_> = self.unstable.range(first..).map(|&d| bytemuck::cast(d)).collect();
        self.secured = self.newest;
        for part in records.chunks(SECURED_AT_ONCE) {
            out.notify(ToSupervisor::Determinants(part.to_vec()));
        }
    }

    /// Whether the log has, or has had, so many bytes.
    pub fn has_reached(&self, limit: u64) -> bool {
        let bytes = (self.bytes() as u64).max(self.recorded * size_of::<Determinant>() as u64);
        self.is_logging() && (self.has_dropped || bytes >= limit)
    }

    /// For a rank that takes no checkpoints: whether it has outgrown its budget.
    pub fn has_lapsed(&self) -> bool {
        self.is_logging() && self.has_dropped
            || (self.unstable.len() * size_of::<Determinant>()) as u64 > self.usage.log_budget
    }

    fn next_key(&mut self, step: StepId) -> Key {
        self.newest = (step, if self.newest.0 == step { self.newest.1 + 1 } else { 1 });
        self.newest
    }

    /// Nobody waits for log space: at the budget, the peer that pins most loses its entries.
    fn keep_to_budget(&mut self, now: StepId, out: &mut Outbox) {
        while self.bytes as u64 > self.usage.log_budget {
            let largest = self.channels.iter().map(|(peer, c)| (c.bytes(), peer)).max();
            let Some((1.., peer)) = largest else { break };
            self.with_channel(peer, |channel| channel.drop_all(now));
            self.recount_shared();
            self.has_dropped = true;
            if !std::mem::replace(&mut self.warned, true) {
                out.notify(ToSupervisor::Warning(format!(
                    "a log reached its budget of {} and dropped entries, so a failure may mean a \
                     rollback; raise --log-budget to avoid this",
                    bytesize::ByteSize(self.usage.log_budget)
                )));
            }
        }
        self.usage.log_peak = self.usage.log_peak.max(self.bytes as u64);
    }

    /// The peers that should checkpoint now. From half the budget on, these are the ones that
    /// pin most, down to a quarter.
    pub fn demands(&self, own: Rank) -> Vec<Rank> {
        if !self.is_logging() {
            return Vec::new();
        }
        let pinned = |channel: &Channel| channel.bytes().saturating_sub(channel.trimming) as u64;
        let mut peers: Vec<_> =
            self.channels.iter().filter(|(_, c)| c.dropped).map(|(peer, _)| peer).collect();
        // With no peer to hold them, or a logger that cannot ask, determinants wait for their maker.
        if self.recorded * size_of::<Determinant>() as u64 >= self.usage.log_budget / 2 {
            peers.push(own);
        }
        let mut total: u64 = self.channels.iter().map(|(_, c)| pinned(c)).sum();
        total += self.unshared as u64;
        if total >= self.usage.log_budget / 2 {
            let mut largest: Vec<_> =
                self.channels.iter().map(|(peer, c)| (pinned(c), peer)).collect();
            largest.sort_unstable();
            while let Some((bytes, peer)) =
                largest.pop().filter(|_| total > self.usage.log_budget / 4)
            {
                peers.push(peer);
                total -= bytes;
            }
        }
        peers
    }

    /// The decision's ranks are checkpointing, so what is logged for them from here on is useful.
    pub fn round_began(&mut self, decision: &CheckpointDecision, boundary: StepId) {
        for (_, channel) in self.channels.iter_mut().filter(|(peer, _)| decision.includes(*peer)) {
            channel.expect_trim(boundary);
        }
        self.has_dropped = self.channels.iter().any(|(_, channel)| channel.dropped);
    }

    pub fn round_abandoned(&mut self) {
        self.channels.values_mut().for_each(|channel| channel.trimming = 0);
    }

    /// These ranks, or (`None`) all, have checkpointed at `boundary`.
    pub fn trim(&mut self, boundary: StepId, ranks: Option<&[Rank]>, own: Rank) {
        let includes = |rank| ranks.is_none_or(|ranks| ranks.contains(&rank));
        for (_, channel) in self.channels.iter_mut().filter(|(peer, _)| includes(*peer)) {
            self.bytes -= channel.bytes();
            channel.trim(boundary);
            self.bytes += channel.bytes();
        }
        self.recount_shared();
        if includes(own) {
            self.recorded = 0;
        }
        if includes(own) && self.logger.is_none() {
            self.unstable.retain(|determinant| determinant.step >= boundary);
        }
    }

    /// Helps `lost` replay from `from`. `Ok(false)` if this rank never dealt with it.
    pub fn send_replay_log(
        &mut self,
        lost: Rank,
        from: StepId,
        out: &mut Outbox,
    ) -> Result<bool, String> {
        if self.logger == Some(lost) {
            out.send_records(lost, PacketKind::DETERMINANTS, self.unstable.make_contiguous());
        }
        let Some(channel) = self.channels.get_mut(&lost) else { return Ok(false) };
        self.bytes -= channel.bytes();
        channel.seal_run(out);
        channel.seal_messages(0);
        self.bytes += channel.bytes();
        if !channel.is_complete_from(from) {
            let cause = match self.protocol {
                _ if self.has_given_way => "memory was short",
                Protocol::LogPuts if !self.warned => "log-puts does not log gets",
                Protocol::LogGets if !self.warned => "log-gets does not log puts",
                _ => "it had reached its budget",
            };
            return Err(format!("rank {}'s log has a gap, because {cause}", out.rank));
        }
        let log = channel.send_replay_log(lost, from, out);
        self.held_back.retain(|(_, to, _)| *to != lost);
        self.streams.insert(lost, LogStream::new(log));
        self.send_next_portion(lost, out);
        Ok(true)
    }

    /// Sends a replacement more of its log.
    pub fn send_next_portion(&mut self, to: Rank, out: &mut Outbox) {
        let Some(mut stream) = self.streams.remove(&to) else { return };
        stream.next_portion(out).into_iter().for_each(|packet| self.transmit(to, packet, out));
        if !stream.is_over() {
            self.streams.insert(to, stream);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Epoch;
    use crate::memory::Pool;
    use crate::packet::{Envelope, NewPiece, PacketBuilder, Tag};

    #[test]
    fn a_log_that_has_given_way_serves_no_replay_though_logging_goes_on() {
        let (peer, step) = (Rank(1), StepId::SETUP);
        let mut logs = Logs::new(Protocol::Log, None, true);
        let mut out = Outbox::new(Pool::default(), 1024, Rank::ROOT);
        let send = |logs: &mut Logs, out: &mut Outbox| {
            let mut packet = PacketBuilder::with_body(&out.pool, PacketKind::BATCH, &[1; 500]);
            packet.header_mut().step = step;
            logs.send(peer, packet, None, out);
            while out.pop_packet().is_some() {}
        };
        send(&mut logs, &mut out);
        logs.give_way(step, &out);
        assert_eq!((logs.bytes(), out.pool.size(), logs.is_logging()), (0, 0, true));
        send(&mut logs, &mut out);
        let gap = "rank 0's log has a gap, because memory was short";
        assert_eq!(logs.send_replay_log(peer, step, &mut out), Err(gap.into()));
        assert!(out.is_empty());
    }

    #[test]
    fn a_log_that_has_given_way_keeps_no_count_of_shared_pieces() {
        let (peers, now) = ([Rank(1), Rank(2)], (StepId::SETUP, Epoch::default()));
        let mut logs = Logs::new(Protocol::Log, None, true);
        let mut out = Outbox::new(Pool::default(), 4096, Rank::ROOT);
        let envelope = Envelope::new(0, Tag(0), 2000);
        let piece = NewPiece::whole(&envelope, &[1; 2000]);
        logs.send_shared_piece((&peers, now), &piece, None, &mut out);
        assert_eq!(logs.shared.len(), 1);
        while out.pop_packet().is_some() {}
        logs.give_way(now.0, &out);
        logs.send_shared_piece((&peers, now), &piece, None, &mut out);
        assert!(logs.shared.is_empty());
    }
}
