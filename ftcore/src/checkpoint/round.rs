//! Taking a checkpoint, and updating its parity.
//!
//! The code is linear, so each rank that takes part sends its holders the XOR of its new image
//! and its latest one, and they add it to a copy of their latest parity. Ranks that do not take
//! part send nothing: an uncoordinated checkpoint is a coordinated one with fewer senders.

use std::io;

use super::Directive;
use super::image::Image;
use super::keeper::{Keeper, Set, record_name, store_error};
use super::store::{BLOCK, Block, Table, ZEROS, hash_block};
use super::stream::{Item, Source, Stream, unpack};
use crate::Result;
use crate::control::Label;
use crate::control::Notice;
use crate::ids::Round;
use crate::parity::Multiplier;
use crate::rma::Regions;
use crate::transport::{Draft, Kind, Outbox, Packet};

/// A round that is not yet committed.
pub(super) struct Attempt {
    pub round: Round,
    image: Option<Image>,
    parity: Option<Table>,
    /// How many ranks have sent all their deltas.
    senders: usize,
}

impl Attempt {
    fn new(round: Round) -> Self {
        Self { round, image: None, parity: None, senders: 0 }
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

impl Keeper {
    /// Copies the state into the store, and returns its label and the bytes that this wrote. The
    /// parity follows in the background. The previous round must have been committed.
    pub fn take(
        &mut self,
        round: Round,
        directive: &Directive,
        regions: &Regions,
        out: &Outbox,
    ) -> Result<(Label, u64)> {
        let (image, written) = self.copy(regions).map_err(store_error)?;
        if directive.all && self.group.keeps_images() {
            self.record(round, &image).map_err(store_error)?;
        }
        self.queue_deltas(round, directive, &image, out);
        let label = image.label.clone();
        let kept = if self.group.keeps_images() { image } else { Image::default() };
        self.attempt.get_or_insert(Attempt::new(round)).image = Some(kept);
        Ok((label, written * BLOCK as u64))
    }

    /// The new image, and how many blocks it has that are new.
    fn copy(&mut self, regions: &Regions) -> io::Result<(Image, u64)> {
        if !self.group.keeps_images() {
            // Nothing is stored, so the place says only whether there is anything to send.
            let hash_only = |bytes: &[u8], _| {
                Ok(Block { place: u64::from(bytes != ZEROS), hash: hash_block(bytes) })
            };
            let image = Image::take(regions, &Image::default(), hash_only)?;
            let blocks = image.table.len() as u64;
            return Ok((image, blocks));
        }
        let latest = &self.latest.image;
        let base =
            self.initial.as_ref().filter(|_| latest.label.parts.is_empty()).unwrap_or(latest);
        let base = self.speculation.image().unwrap_or(base);
        let (mut written, mut writer) = (0, self.store.writer());
        let image = Image::take(regions, base, |bytes, old| {
            writer.write_if_changed(bytes, old).inspect(|new| written += u64::from(*new != old))
        })?;
        self.speculation.settle(latest, &image);
        Ok((image, written))
    }

    fn codes_whole_images(&self) -> bool {
        self.degraded || !self.group.keeps_images()
    }

    /// Writes down where an image is, for the process that follows a relaunch.
    fn record(&mut self, round: Round, image: &Image) -> io::Result<()> {
        let medium = &mut self.store.medium;
        medium.save(&record_name("image", round), bytemuck::cast_slice(&image.table.0))?;
        medium.save(&record_name("label", round), &serde_json::to_vec(&image.label)?)
    }

    fn queue_deltas(&mut self, round: Round, directive: &Directive, image: &Image, out: &Outbox) {
        let (new, nothing) = (&image.table, Table::default());
        let old = if self.codes_whole_images() { &nothing } else { &self.latest.image.table };
        let live: Vec<_> = image.origins().take_while(|_| !self.group.keeps_images()).collect();
        for (stripe, share, holders) in self.stripes.of_data(out.rank) {
            let changed = share
                .blocks(new.len().max(old.len()))
                .filter(|&index| new.get(index) != old.get(index));
            let items = changed.map(|index| Item {
                row: share.row(index),
                source: match live.get(index) {
                    Some(&(region, position)) => Source::Live { region, position },
                    // A copy is replaced rather than added to, so neither side reads the old block.
                    None if self.stripes.are_copies() => {
                        Source::Stored(new.get(index), Block::default())
                    }
                    None => Source::Stored(new.get(index), old.get(index)),
                },
            });
            self.streams.push_back(Stream::Blocks {
                to: holders.to_vec(),
                kind: Kind::DELTA,
                boundary: round.boundary,
                code: stripe as u32,
                items: items.collect::<Vec<_>>().into_iter(),
            });
        }
        // Dedicated holders take no part in the gsync, so they learn from this who else sends.
        let end = Draft::with_body(&out.pool, Kind::DELTA, &directive.encode());
        let holders = self.stripes.holders_of(|rank| rank == out.rank);
        self.streams.push_back(Stream::end(holders, end, round.boundary, out));
    }

    pub(super) fn receive_delta(&mut self, packet: Packet, out: &mut Outbox) -> io::Result<()> {
        let (header, afresh) = (*packet.header(), self.codes_whole_images());
        let round = Round { generation: header.generation, boundary: header.step };
        let attempt = self.attempt.get_or_insert(Attempt::new(round));
        if attempt.round != round {
            self.early.push(packet);
            return Ok(());
        }
        let committed = &self.latest.parity;
        let start = || if afresh { Table::default() } else { committed.clone() };
        let parity = attempt.parity.get_or_insert_with(start);
        if header.last == 0 {
            let place = self.stripes.parity(header.window as usize, out.rank, header.from);
            let (share, weight) = place.ok_or(io::ErrorKind::InvalidData)?;
            let (multiplier, mut writer) = (Multiplier::new(weight), self.store.writer());
            let is_copy = self.stripes.are_copies();
            for ([row, next], bytes) in unpack(&packet) {
                let index = share.block(row);
                let old = [index, share.block(next)]
                    .map(|at| if is_copy { Block::default() } else { parity.get(at) });
                parity.set(
                    index,
                    writer.add(old, old[0] == committed.get(index), multiplier, bytes)?,
                );
            }
            return Ok(());
        }
        attempt.senders += 1;
        let directive = Directive::decode(packet.body());
        let wards = self.stripes.wards_of(out.rank);
        if attempt.senders == wards.into_iter().filter(|&ward| directive.includes(ward)).count() {
            if directive.all {
                let name = record_name("parity", round);
                self.store.medium.save(&name, bytemuck::cast_slice(&parity.0))?;
            }
            out.notify(Notice::Held(round));
        }
        Ok(())
    }
}
