//! Sets of ranks, and the messages that they exchange.

use std::collections::BTreeSet;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::hash;
use ftcore_proto::ids::Rank;
use ftcore_proto::packet::PacketKind;
use ftcore_proto::rma::Message;

use super::job::Job;
use super::step::Step;
use crate::runtime::Awaited;

/// The ranks that take part in a collective. Every member must list them in the same order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group(pub(super) Option<Vec<Rank>>);

impl Group {
    /// Every rank that runs the program, checksum ranks too.
    pub fn all() -> Self {
        Self(None)
    }

    /// These ranks, in this order. A rank that is named again counts once.
    pub fn new(ranks: impl IntoIterator<Item = Rank>) -> Self {
        let mut seen = BTreeSet::new();
        Self(Some(ranks.into_iter().filter(|&rank| seen.insert(rank)).collect()))
    }
}

#[derive(Clone, Copy)]
pub(super) enum CollectiveName {
    Signal,
    Gsync,
    Close,
    Resize,
    Barrier,
    Broadcast,
    Gather,
    AllGather,
    AllToAll,
    Reduce,
    AllReduce,
}

const NAMES: [&str; 11] = [
    "post or complete",
    "gsync",
    "the gsync that closes the step",
    "resize",
    "barrier",
    "broadcast",
    "gather",
    "all_gather",
    "all_to_all",
    "reduce",
    "all_reduce",
];

/// A bit in a message's signature. Where ranks send to each other, several would see that their calls
/// differ, and timing would choose the error. So only the parent in the gsync's tree reports that, and
/// a rank that finds a wrong message with this bit waits for the job to end.
pub(super) const QUIET: u64 = 0x80;

impl CollectiveName {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    /// Equal on ranks that make this call with the same `arguments`. Its low byte names the call.
    pub fn signature(self, arguments: &[u64]) -> u64 {
        hash::of_words(arguments) << 8 | self as u64
    }
}

/// # Bindings
impl Job {
    /// Makes messages about calls that deadlock or do not match use a binding's names. Each pair
    /// is a method of [`Step`], and the name by which the program knows it.
    pub fn rename_calls(&mut self, names: &'static [(&'static str, &'static str)]) {
        self.call_names = names;
    }

    fn name_of(&self, call: &'static str) -> &'static str {
        let method = if call == CollectiveName::Close.name() { "close" } else { call };
        self.call_names.iter().find(|(known, _)| *known == method).map_or(call, |(_, name)| name)
    }

    pub(super) fn awaited_in(&self, call: &'static str) -> Awaited {
        Awaited::Peers(self.name_of(call))
    }
}

impl Step<'_> {
    pub(super) fn members(&self, call: &str, group: &Group) -> Result<Vec<Rank>> {
        self.check_open(call)?;
        group.0.iter().flatten().try_for_each(|&rank| self.check_peer(call, rank))?;
        Ok(self.listed(group).filter(|&rank| !self.job.is_hole(rank)).collect())
    }

    /// A group's ranks, holes included.
    pub(super) fn listed<'g>(&self, group: &'g Group) -> impl Iterator<Item = Rank> + use<'g> {
        let all = if group.0.is_none() { self.job.plan.app_ranks() } else { 0 };
        (0..all).map(Rank::new).chain(group.0.iter().flatten().copied())
    }

    pub(super) fn send(
        &self,
        to: Rank,
        signature: u64,
        body: &[u8],
        decision: &[u8],
    ) -> Result<()> {
        self.job.runtime.call(|state| {
            state.send_message(to, (PacketKind::COLLECTIVE, signature), body, decision)
        })
    }

    /// The next message of this kind from a rank, which must be part of the same call.
    pub(super) fn receive(
        &self,
        call: &'static str,
        from: Rank,
        kind: PacketKind,
        signature: u64,
    ) -> Result<Message> {
        let message =
            self.job.runtime.wait_for(Some(from), self.job.awaited_in(call), |state| {
                Ok(state.take_message(from, kind, signature))
            })?;
        let header = message.last().header();
        let is_quiet = kind == PacketKind::COLLECTIVE && header.tag & QUIET != 0;
        let tag = if is_quiet { header.tag ^ QUIET } else { header.tag };
        let theirs = NAMES.get(usize::from(tag as u8)).unwrap_or(&"another call");
        let name = |call| self.job.name_of(call);
        let why = if header.step != self.id {
            format!("is in {}: all must stop in the same step", header.step)
        } else if tag as u8 != signature as u8 {
            format!("is in {}, and this rank in {}", name(theirs), name(call))
        } else if tag != signature {
            format!("has other windows, or other arguments to {}", name(call))
        } else {
            return Ok(message);
        };
        if is_quiet {
            return self.job.runtime.wait(self.job.awaited_in(call), |_| Ok(None));
        }
        Err(Error::program(format!("the ranks disagree: rank {from} {why}")))
    }
}
