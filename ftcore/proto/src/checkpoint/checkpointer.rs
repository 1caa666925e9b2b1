//! One rank's checkpoints, and the parity that it holds for others.
//!
//! Invariant: across a group, the `coordinated` parities are the code of the `coordinated` images,
//! and the `latest` parities the code of the `latest` images. Both change only on the supervisor's
//! commit, which every process hears at the same point among its view changes.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};

use super::backend::StoreBackend;
use super::changes::Changes;
use super::deltas::PendingDeltas;
use super::disk::DiskWrite;
use super::image::Image;
use super::process::StoredProcess;
use super::speculation::Speculation;
use super::store::{Store, StoredBlock, Table};
use super::stream::BlockStream;
use crate::control::{Rebuild, ToSupervisor};
use crate::error::{Error, Result};
use crate::format::{ImageDescriptor, RankFile};
use crate::ids::{Rank, Round};
use crate::packet::{Outbox, Packet, PacketKind, PacketView};
use crate::parity::{Holding, ParityGroup, Stripes};
use crate::rma::Regions;

/// A rank's part of one consistent set. An image that was never taken is empty.
#[derive(Clone, Default)]
pub(super) struct Set {
    pub image: Image,
    pub parity: Table,
}

/// A round that is not yet committed.
pub(super) struct OpenRound {
    pub round: Round,
    pub image: Option<Image>,
    pub parity: Option<Table>,
    /// Deltas that wait for the other ranks' of the same rows.
    pub deltas: PendingDeltas,
    /// How many ranks have sent all their deltas.
    pub senders: usize,
}

impl OpenRound {
    pub fn new(round: Round) -> Self {
        Self { round, image: None, parity: None, deltas: PendingDeltas::default(), senders: 0 }
    }

    pub fn apply_to(self, set: &mut Set) {
        if let Some(image) = self.image {
            set.image = image;
        }
        if let Some(parity) = self.parity {
            set.parity = parity;
        }
    }
}

/// What a replacement is summing from its group's shares.
pub(super) struct Rebuilding {
    pub wanted: Rebuild,
    /// Its latest image, its coordinated image and its coordinated parity.
    pub tables: [Table; 3],
    /// How many ranks have yet to send all their shares.
    pub senders_left: usize,
}

pub struct Checkpointer {
    pub(super) store: Store,
    pub(super) group: ParityGroup,
    pub(super) stripes: Stripes,
    /// The state that the set-up code made. Any process can make it again, so it has no parity.
    pub(super) initial: Option<Image>,
    pub(super) coordinated: Set,
    /// Differs from `coordinated` once members have checkpointed on their own.
    pub(super) latest: Set,
    /// The round of `coordinated`, under which its tables are recorded in the store.
    pub(super) recorded: Option<Round>,
    /// The group has lost parity, so the next round codes whole images instead of changes.
    pub(super) degraded: bool,
    pub(super) attempt: Option<OpenRound>,
    /// Deltas of the next round that overtook the commit of this one.
    pub(super) early: Vec<Packet>,
    pub(super) rebuild: Option<Rebuilding>,
    pub(super) streams: VecDeque<BlockStream>,
    pub(super) speculation: Speculation,
    /// Images that are being written to disk.
    pinned: Vec<Weak<Image>>,
    changes: Changes,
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

impl Checkpointer {
    pub fn new(backend: Box<dyn StoreBackend>, group: ParityGroup) -> Self {
        Self {
            store: Store::new(backend),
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

    /// Restores the set-up's state, or the latest checkpoint. False if it is damaged.
    pub fn restore(&mut self, regions: &mut Regions, to_start: bool) -> Result<bool> {
        match (to_start, &mut self.initial) {
            (true, Some(image)) => image.restore(regions, &self.store),
            (true, None) => Ok(false),
            (false, _) => self.latest.image.restore(regions, &self.store),
        }
    }

    /// Copies a region of the latest checkpoint to `bytes`. False if it is damaged.
    pub fn read_region(&self, name: &str, bytes: &mut [u8]) -> bool {
        let image = &self.latest.image;
        image.part_named(name).is_some_and(|part| image.read(part, bytes, &self.store))
    }

    pub fn has_process(&self) -> bool {
        self.latest.image.descriptor.has_process()
    }

    /// The process in the latest checkpoint. `None` if it is damaged.
    pub fn process(&self) -> Option<StoredProcess<'_>> {
        StoredProcess::new(&self.latest.image, &self.store)
    }

    /// The same in the one that has just been loaded.
    pub fn loaded_process(&self) -> Option<StoredProcess<'_>> {
        StoredProcess::new(&self.coordinated.image, &self.store)
    }

    /// A new generation: drops whatever is not committed.
    pub fn abandon(&mut self, lost_since_commit: &[Rank], lacks_parity: bool, roll_back: bool) {
        if let Some(attempt) = self.attempt.take() {
            self.remove_records(attempt.round);
        }
        self.early.clear();
        self.streams.clear();
        self.rebuild = None;
        self.speculation.abandon();
        self.degraded |=
            lacks_parity || self.group.ranks().any(|rank| lost_since_commit.contains(&rank));
        if roll_back {
            self.latest = self.coordinated.clone();
        }
        self.sweep();
    }

    pub fn commit(&mut self, round: Round, coordinated: bool, out: &mut Outbox) -> Result<()> {
        let Some(attempt) = self.attempt.take_if(|attempt| attempt.round == round) else {
            return Ok(());
        };
        assert!(self.rebuild.is_none(), "a rank has its image before it takes part in a round");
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
        std::mem::take(&mut self.early).iter().try_for_each(|early| self.receive(early.view(), out))
    }

    fn remove_records(&mut self, round: Round) {
        self.store.backend.remove(&record_name("image", round));
        self.store.backend.remove(&record_name("label", round));
        self.store.backend.remove(&record_name("parity", round));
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
    pub fn pin(&mut self, rank: Rank, number: u64, base: Option<(u64, RankFile)>) -> DiskWrite {
        let image = Arc::new(self.coordinated.image.clone());
        self.pinned.push(Arc::downgrade(&image));
        let unchanged = base.as_ref().map(|&(base, _)| self.changes.unchanged_since(base));
        self.changes.saved_as(number);
        let (heap, unchanged) = (self.store.backend.reader(), unchanged.unwrap_or_default());
        DiskWrite { number, rank, base, image, heap, unchanged }
    }

    /// Writes the store again if its files have been deleted.
    pub fn recreate_store(&mut self) -> Result<()> {
        self.store.backend.recreate().map_err(store_error)
    }

    /// Replaces all that the store has with the image whose blocks `read` passes on. Returns what
    /// is wrong with that image, if anything. A store that cannot take it is an error.
    pub fn load(
        &mut self,
        number: u64,
        descriptor: &ImageDescriptor,
        read: impl FnOnce(&mut dyn FnMut(&[u8]) -> io::Result<()>) -> Result<(), String>,
    ) -> Result<Option<String>> {
        (self.coordinated, self.latest) = Default::default();
        self.sweep();
        let (mut table, mut writer) = (Table::default(), self.store.writer());
        let mut refusal = None;
        let outcome = read(&mut |bytes| {
            let written = writer.write_if_changed(bytes, StoredBlock::default());
            written
                .map(|block| table.0.push(block))
                .map_err(|error| refusal.insert(error).kind().into())
        });
        refusal.map_or(Ok(()), Err).map_err(store_error)?;
        let image = outcome.and_then(|()| {
            Image::described(table, descriptor.clone())
                .ok_or("an image does not match its hash".into())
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
            && !self.has_process()
            && !self.latest.image.descriptor.parts.is_empty()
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

    /// Takes over the checkpoint that an earlier launch left. False unless all of it is there,
    /// and, if this `checks_blocks`, whole.
    pub fn adopt(&mut self, rank: Rank, round: Round, checks_blocks: bool) -> bool {
        let Some(set) = self.read_records(rank, round, checks_blocks) else { return false };
        (self.coordinated, self.recorded) = (set, Some(round));
        true
    }

    fn read_records(&mut self, rank: Rank, round: Round, checks_blocks: bool) -> Option<Set> {
        let [descriptor, image, parity] = ["label", "image", "parity"]
            .map(|what| self.store.backend.load(&record_name(what, round)).ok());
        let table = |record: Option<Vec<u8>>| {
            let table = Table(bytemuck::pod_collect_to_vec(&record?));
            let passes = if checks_blocks { Store::is_whole } else { Store::has };
            table.0.iter().all(|&block| passes(&self.store, block)).then_some(table)
        };
        let mut set = Set::default();
        if self.group.members.contains(&rank) && self.group.keeps_images() {
            let descriptor: ImageDescriptor = serde_json::from_slice(&descriptor?).ok()?;
            set.image = Image::described(table(image)?, descriptor)?;
        }
        if !self.stripes.protected_by(rank).is_empty() {
            set.parity = table(parity)?;
        }
        Some(set)
    }

    pub fn receive(&mut self, packet: PacketView, out: &mut Outbox) -> Result<()> {
        match packet.header.kind {
            PacketKind::DELTA => self.receive_delta(packet, out),
            _ => self.receive_share(packet, out),
        }
        .map_err(store_error)
    }

    pub fn store_bytes(&self) -> usize {
        self.store.backend.heap().len()
    }

    /// The most that a round adds to the store, if all of the group's images have this size.
    pub fn growth_for(&self, bytes: usize) -> usize {
        let members = self.group.members.len();
        let stored = match self.group.holding {
            Holding::Spread(parity) => bytes * members / (members - parity),
            Holding::Partners(copies) => bytes * (1 + copies),
            Holding::PartnerOnly | Holding::Dedicated(_) => bytes,
        };
        stored.saturating_sub(self.store.free_bytes())
    }

    pub fn has_blocks_to_send(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Whether blocks are on their way to this rank.
    pub fn expects_blocks(&self) -> bool {
        self.attempt.is_some() || self.rebuild.is_some()
    }

    /// Sends one packet of blocks. Streams take turns until the next end mark, so that a holder gets
    /// the same rows from all of a stripe's ranks at about the same time.
    pub fn send_blocks(&mut self, regions: &Regions, out: &mut Outbox) {
        let Some(mut stream) = self.streams.pop_front() else { return };
        if !stream.is_sound(&self.store, out) {
            self.streams.clear();
            out.notify(ToSupervisor::Damaged);
        } else if !stream.advance(&self.store, regions, out) {
            let end =
                self.streams.iter().position(|stream| matches!(stream, BlockStream::End { .. }));
            self.streams.insert(end.unwrap_or(0), stream);
        }
    }
}
