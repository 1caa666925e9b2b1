//! One rank's checkpoints, and the parity that it holds for others.
//!
//! Invariant: across a group, the `coordinated` parities are the code of the `coordinated` images,
//! and the `latest` parities the code of the `latest` images. Both change only on the supervisor's
//! commit, which every process hears at the same point among its decrees.

use std::collections::VecDeque;
use std::io;

use super::Medium;
use super::image::Image;
use super::rebuild::Rebuild;
use super::round::Attempt;
use super::store::{BLOCK, Store, Table};
use super::stream::Stream;
use crate::control::Label;
use crate::ids::{Rank, Round};
use crate::parity::{Group, Holding, Stripes};
use crate::rma::Regions;
use crate::transport::{Kind, Outbox, Packet};
use crate::{Error, Result};

/// A rank's part of one consistent set. An image that was never taken is empty.
#[derive(Clone, Default)]
pub(super) struct Set {
    pub image: Image,
    pub parity: Table,
}

pub(crate) struct Keeper {
    pub(super) store: Store,
    pub(super) group: Group,
    pub(super) stripes: Stripes,
    /// The state that the set-up code made. Any process can make it again, so it has no parity.
    pub(super) initial: Option<Image>,
    pub(super) coordinated: Set,
    /// Differs from `coordinated` once members have checkpointed on their own.
    pub(super) latest: Set,
    /// The round of `coordinated`, under which its tables are recorded in the store.
    recorded: Option<Round>,
    /// The group has lost parity, so the next round codes whole images instead of changes.
    pub(super) degraded: bool,
    pub(super) attempt: Option<Attempt>,
    /// Deltas of the next round that overtook the commit of this one.
    pub(super) early: Vec<Packet>,
    pub(super) rebuild: Option<Rebuild>,
    pub(super) streams: VecDeque<Stream>,
}

pub(super) fn store_error(error: io::Error) -> Error {
    Error::lost(format!("cannot write to the store: {error}; give --store-dir more room"))
}

pub(super) fn record_name(what: &str, round: Round) -> String {
    format!("{what}-{}-{}", round.generation.0, round.boundary.0)
}

impl Keeper {
    pub fn new(medium: Box<dyn Medium>, group: Group) -> Self {
        Self {
            store: Store::new(medium),
            stripes: group.stripes(),
            group,
            initial: None,
            coordinated: Set::default(),
            latest: Set::default(),
            recorded: None,
            degraded: false,
            attempt: None,
            early: Vec::new(),
            rebuild: None,
            streams: VecDeque::new(),
        }
    }

    pub fn save_initial(&mut self, regions: &Regions) -> Result<()> {
        let taken = Image::take(regions, &Image::default(), &mut self.store);
        self.initial = Some(taken.map_err(store_error)?.0);
        Ok(())
    }

    /// Touches the memory that two checkpoints of this size and their parity will need.
    pub fn reserve(&mut self, state_bytes: usize) -> Result<()> {
        let blocks = state_bytes.div_ceil(BLOCK);
        let parity = match self.group.holding {
            Holding::Spread(m) => blocks * m / (self.group.members.len() - m),
            Holding::Partners(m) => blocks * m,
            Holding::Dedicated(_) => 0,
        };
        self.store.reserve(2 * (blocks + parity)).map_err(store_error)
    }

    /// Restores the set-up's state, or the latest checkpoint. False if it is damaged.
    pub fn restore(&mut self, regions: &mut Regions, to_start: bool) -> Result<bool> {
        match (to_start, &mut self.initial) {
            (true, Some(image)) => image.restore(regions, &self.store),
            (true, None) => Ok(false),
            (false, _) => self.latest.image.restore(regions, &self.store),
        }
    }

    /// A new generation: drops whatever is not committed.
    pub fn abandon(&mut self, exposed: &[Rank], roll_back: bool) {
        if let Some(attempt) = self.attempt.take() {
            self.remove_records(attempt.round);
        }
        self.early.clear();
        self.streams.clear();
        self.rebuild = None;
        self.degraded = self.group.ranks().any(|rank| exposed.contains(&rank));
        if roll_back {
            self.latest = self.coordinated.clone();
        }
        self.sweep();
    }

    pub fn commit(&mut self, round: Round, coordinated: bool, out: &mut Outbox) -> Result<()> {
        let Some(attempt) = self.attempt.take_if(|attempt| attempt.round == round) else {
            return Ok(());
        };
        attempt.apply_to(&mut self.latest);
        if coordinated {
            self.coordinated = self.latest.clone();
            (self.initial, self.degraded) = (None, false);
            if let Some(old) = self.recorded.replace(round) {
                self.remove_records(old);
            }
        }
        self.sweep();
        std::mem::take(&mut self.early).into_iter().try_for_each(|early| self.receive(early, out))
    }

    fn remove_records(&mut self, round: Round) {
        self.store.medium.remove(&record_name("image", round));
        self.store.medium.remove(&record_name("label", round));
        self.store.medium.remove(&record_name("parity", round));
    }

    fn sweep(&mut self) {
        let sets = [&self.coordinated, &self.latest].into_iter();
        let tables = sets.flat_map(|set| [&set.image.table, &set.parity]);
        self.store.sweep(tables.chain(self.initial.iter().map(|image| &image.table)));
    }

    /// Takes over the checkpoint that an earlier launch left. False unless all of it is whole.
    pub fn adopt(&mut self, rank: Rank, round: Round) -> bool {
        let Some(set) = self.read_records(rank, round) else { return false };
        (self.coordinated, self.recorded) = (set, Some(round));
        true
    }

    fn read_records(&self, rank: Rank, round: Round) -> Option<Set> {
        let load = |what| self.store.medium.load(&record_name(what, round)).ok();
        let table = |what| {
            let table = Table(bytemuck::pod_collect_to_vec(&load(what)?));
            table.0.iter().all(|&block| self.store.is_whole(block)).then_some(table)
        };
        let mut set = Set::default();
        if self.group.members.contains(&rank) {
            let label: Label = serde_json::from_slice(&load("label")?).ok()?;
            set.image = Image::labelled(table("image")?, label)?;
        }
        if !self.stripes.wards_of(rank).is_empty() {
            set.parity = table("parity")?;
        }
        Some(set)
    }

    pub fn receive(&mut self, packet: Packet, out: &mut Outbox) -> Result<()> {
        match packet.header().kind {
            Kind::DELTA => self.receive_delta(packet, out),
            _ => self.receive_share(&packet, out),
        }
        .map_err(store_error)
    }

    pub fn has_blocks_to_send(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Whether blocks are on their way to this rank.
    pub fn expects_blocks(&self) -> bool {
        self.attempt.is_some() || self.rebuild.is_some()
    }

    /// Sends one packet of blocks.
    pub fn send_blocks(&mut self, out: &mut Outbox) {
        if self.streams.front_mut().is_some_and(|stream| stream.advance(&self.store, out)) {
            self.streams.pop_front();
        }
    }
}
