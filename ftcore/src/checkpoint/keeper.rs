//! One rank's checkpoints, and the parity that it holds for others.
//!
//! Invariant: across a group, the `coordinated` parities are the code of the `coordinated` images,
//! and the `latest` parities the code of the `latest` images. Both change only on the supervisor's
//! commit, which every process hears at the same point among its decrees.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};

use super::changes::Changes;
use super::image::Image;
use super::rebuild::Rebuild;
use super::round::Attempt;
use super::speculation::Speculation;
use super::store::{BLOCK, Block, Store, Table};
use super::stream::Stream;
use super::{HeapReader, Medium};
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
    pub(super) speculation: Speculation,
    /// Images that are being written to disk.
    pinned: Vec<Weak<Image>>,
    changes: Changes,
}

/// The coordinated image, for another thread to write to disk.
pub(crate) struct Pinned {
    /// Its blocks stay where they are in the heap for as long as this is held.
    pub image: Arc<Image>,
    pub heap: Box<dyn HeapReader>,
    /// For each block, whether the newest checkpoint on disk has it.
    pub unchanged: Vec<bool>,
}

pub(super) fn store_error(error: io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::FileTooLarge => "; raise ulimit -f",
        io::ErrorKind::OutOfMemory => "; raise ulimit -v, or give the job more memory",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; give --store-dir more room",
        _ => "",
    };
    Error::lost(format!("cannot write to the store: {error}{remedy}"))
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
            speculation: Speculation::default(),
            pinned: Vec::new(),
            changes: Changes::default(),
        }
    }

    pub fn save_initial(&mut self, regions: &Regions) -> Result<()> {
        let mut writer = self.store.writer();
        let taken = Image::take(regions, &Image::default(), |bytes, old| {
            writer.write_if_changed(bytes, old)
        });
        self.initial = Some(taken.map_err(store_error)?);
        Ok(())
    }

    /// Touches the memory that two checkpoints of this size and their parity will need.
    pub fn reserve(&mut self, state_bytes: usize) -> Result<()> {
        let blocks = state_bytes.div_ceil(BLOCK);
        let parity = match self.group.holding {
            Holding::Spread(m) => blocks * m / (self.group.members.len() - m),
            Holding::Partners(m) => blocks * m,
            Holding::PartnerOnly | Holding::Dedicated(_) => 0,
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
    pub fn abandon(&mut self, exposed: &[Rank], bare: bool, roll_back: bool) {
        if let Some(attempt) = self.attempt.take() {
            self.remove_records(attempt.round);
        }
        self.early.clear();
        self.streams.clear();
        self.rebuild = None;
        self.speculation.abandon();
        self.degraded = bare || self.group.ranks().any(|rank| exposed.contains(&rank));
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
            self.changes.commit(&self.coordinated.image.table, &self.latest.image.table);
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
        self.pinned.retain(|image| image.strong_count() > 0);
        let pinned: Vec<_> = self.pinned.iter().filter_map(Weak::upgrade).collect();
        let images = self
            .initial
            .iter()
            .chain(self.speculation.image())
            .chain(pinned.iter().map(|image| &**image));
        let tables = [&self.coordinated, &self.latest].map(|set| [&set.image.table, &set.parity]);
        self.store.sweep(tables.into_iter().flatten().chain(images.map(|image| &image.table)));
    }

    /// Lends the coordinated image for the checkpoint `number` on disk, which follows `base`.
    pub fn pin(&mut self, number: u64, base: Option<u64>) -> Pinned {
        let image = Arc::new(self.coordinated.image.clone());
        self.pinned.push(Arc::downgrade(&image));
        let unchanged = base.map(|base| self.changes.unchanged_since(base)).unwrap_or_default();
        self.changes.saved_as(number);
        Pinned { image, heap: self.store.medium.reader(), unchanged }
    }

    /// Writes the store again if its files have been deleted.
    pub fn recreate_store(&mut self) -> Result<()> {
        self.store.medium.recreate().map_err(store_error)
    }

    /// Replaces all that the store has with the image whose blocks `read` passes on. Returns what
    /// is wrong with that image, if anything. A store that cannot take it is an error.
    pub fn load(
        &mut self,
        number: u64,
        label: &Label,
        read: impl FnOnce(&mut dyn FnMut(&[u8]) -> io::Result<()>) -> Result<(), String>,
    ) -> Result<Option<String>> {
        (self.coordinated, self.latest) = Default::default();
        self.sweep();
        let (mut table, mut writer) = (Table::default(), self.store.writer());
        let mut refusal = None;
        let outcome = read(&mut |bytes| {
            let written = writer.write_if_changed(bytes, Block::default());
            written
                .map(|block| table.0.push(block))
                .map_err(|error| refusal.insert(error).kind().into())
        });
        refusal.map_or(Ok(()), Err).map_err(store_error)?;
        let image = outcome.and_then(|()| {
            Image::labelled(table, label.clone()).ok_or("an image does not match its hash".into())
        });
        self.coordinated.image = match image {
            Ok(image) => image,
            Err(damage) => return Ok(Some(damage)),
        };
        self.changes = Changes::default();
        self.changes.commit(&Table::default(), &self.coordinated.image.table);
        self.changes.saved_as(number);
        Ok(None)
    }

    /// Starts to store blocks ahead, unless a round is in progress.
    pub fn begin_speculating(&mut self) {
        if self.attempt.is_none()
            && self.group.keeps_images()
            && !self.latest.image.label.parts.is_empty()
        {
            self.speculation.begin(&self.latest.image);
        }
    }

    pub fn blocks_to_speculate(&self) -> usize {
        self.speculation.blocks_left()
    }

    /// Goes through up to `count` more blocks. False if it could not.
    pub fn speculate(&mut self, count: usize, regions: &Regions) -> Result<bool> {
        self.speculation.advance(count, regions, &mut self.store).map_err(store_error)
    }

    /// Whether a checkpoint is sent from the state itself, which must then keep still.
    pub fn is_sending_state(&self) -> bool {
        !self.group.keeps_images() && self.has_blocks_to_send()
    }

    /// Takes over the checkpoint that an earlier launch left. False unless all of it is whole.
    pub fn adopt(&mut self, rank: Rank, round: Round) -> bool {
        let Some(set) = self.read_records(rank, round) else { return false };
        (self.coordinated, self.recorded) = (set, Some(round));
        true
    }

    fn read_records(&mut self, rank: Rank, round: Round) -> Option<Set> {
        let [label, image, parity] = ["label", "image", "parity"]
            .map(|what| self.store.medium.load(&record_name(what, round)).ok());
        let table = |record: Option<Vec<u8>>| {
            let table = Table(bytemuck::pod_collect_to_vec(&record?));
            table.0.iter().all(|&block| self.store.is_whole(block)).then_some(table)
        };
        let mut set = Set::default();
        if self.group.members.contains(&rank) && self.group.keeps_images() {
            let label: Label = serde_json::from_slice(&label?).ok()?;
            set.image = Image::labelled(table(image)?, label)?;
        }
        if !self.stripes.wards_of(rank).is_empty() {
            set.parity = table(parity)?;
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
    pub fn send_blocks(&mut self, regions: &Regions, out: &mut Outbox) {
        if self.streams.front_mut().is_some_and(|stream| stream.advance(&self.store, regions, out))
        {
            self.streams.pop_front();
        }
    }
}
