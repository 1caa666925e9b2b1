//! Taking a checkpoint, and updating its parity.
//!
//! The code is linear, so each rank that takes part sends its holders the XOR of its new image
//! and its latest one, and they add it to a copy of their latest parity. Ranks that do not take
//! part send nothing: an uncoordinated checkpoint is a coordinated one with fewer senders.

use std::io;

use super::checkpointer::{Checkpointer, OpenRound, record_name, store_error};
use super::decision::CheckpointDecision;
use super::deltas::{AddRow, PendingDeltas};
use super::image::Image;
use super::process::ProcessImage;
use super::store::{StoredBlock, Table, ZEROS, hash_block};
use super::stream::{BlockSource, BlockStream, RowBlock, blocks_of_body};
use crate::control::ToSupervisor;
use crate::error::Result;
use crate::format::{BLOCK, ImageDescriptor};
use crate::ids::{Rank, Round};
use crate::packet::{Outbox, PacketBuilder, PacketKind, PacketView};
use crate::parity::Multiplier;
use crate::rma::Regions;

impl Checkpointer {
    /// Copies the state into the store, and returns its descriptor and the bytes that this wrote. The
    /// parity follows in the background. The previous round must have been committed.
    pub fn take(
        &mut self,
        round: Round,
        decision: &CheckpointDecision,
        (regions, process): (&Regions, Option<&dyn ProcessImage>),
        out: &Outbox,
    ) -> Result<(ImageDescriptor, u64)> {
        let (image, written) = self.copy(regions, process).map_err(store_error)?;
        if decision.all && self.group.keeps_images() {
            self.record(round, &image).map_err(store_error)?;
        }
        self.queue_deltas(round, decision, &image, out);
        let descriptor = image.descriptor.clone();
        let kept = if self.group.keeps_images() { image } else { Image::default() };
        let attempt = self.attempt.get_or_insert(OpenRound::new(round));
        assert!(
            attempt.round == round && attempt.image.is_none(),
            "one round is in progress at a time"
        );
        attempt.image = Some(kept);
        Ok((descriptor, written * BLOCK as u64))
    }

    /// The new image, and how many blocks it has that are new.
    fn copy(
        &mut self,
        regions: &Regions,
        process: Option<&dyn ProcessImage>,
    ) -> io::Result<(Image, u64)> {
        if !self.group.keeps_images() {
            assert!(process.is_none(), "a process does not stand still until its parity is sent");
            // Nothing is stored, so the place says only whether there is anything to send.
            let hash_only = |bytes: &[u8], _| {
                Ok(StoredBlock { place: u64::from(bytes != ZEROS), hash: hash_block(bytes) })
            };
            let image = Image::take(regions, &Image::default(), hash_only)?;
            let blocks = image.table.len() as u64;
            return Ok((image, blocks));
        }
        let latest = &self.latest.image;
        let base =
            self.initial.as_ref().filter(|_| latest.descriptor.parts.is_empty()).unwrap_or(latest);
        let base = self.speculation.image().unwrap_or(base);
        let (mut written, mut writer) = (0, self.store.writer());
        let mut save = |bytes: &[u8], old| {
            writer.write_if_changed(bytes, old).inspect(|new| written += u64::from(*new != old))
        };
        let mut image = Image::take(regions, base, &mut save)?;
        process.map(|process| image.add_process(process, base, save)).transpose()?;
        self.speculation.settle(latest, &image);
        Ok((image, written))
    }

    fn codes_whole_images(&self) -> bool {
        self.degraded || !self.group.keeps_images()
    }

    /// Writes down where an image is, for the process that follows a relaunch.
    pub(super) fn record(&mut self, round: Round, image: &Image) -> io::Result<()> {
        let backend = &mut self.store.backend;
        backend.save(&record_name("image", round), bytemuck::cast_slice(&image.table.0))?;
        backend.save(&record_name("label", round), &serde_json::to_vec(&image.descriptor)?)
    }

    fn queue_deltas(
        &mut self,
        round: Round,
        decision: &CheckpointDecision,
        image: &Image,
        out: &Outbox,
    ) {
        let (new, nothing) = (&image.table, Table::default());
        let old = if self.codes_whole_images() { &nothing } else { &self.latest.image.table };
        let live: Vec<_> = image.origins().take_while(|_| !self.group.keeps_images()).collect();
        for (stripe, share, holders) in self.stripes.of_data(out.rank) {
            let changed = share
                .blocks(new.len().max(old.len()))
                .filter(|&index| new.get(index) != old.get(index));
            let items = changed.map(|index| RowBlock {
                row: share.row(index),
                source: match live.get(index) {
                    Some(&(region, position)) => BlockSource::Live { region, position },
                    // A copy is replaced rather than added to, so neither side reads the old block.
                    None if self.stripes.are_copies() => {
                        BlockSource::Stored(new.get(index), StoredBlock::default())
                    }
                    None => BlockSource::Stored(new.get(index), old.get(index)),
                },
            });
            self.streams.push_back(BlockStream::Blocks {
                to: holders.to_vec(),
                kind: PacketKind::DELTA,
                boundary: round.boundary,
                code: stripe as u32,
                table: 0,
                items: items.collect::<Vec<_>>().into_iter(),
            });
        }
        // Dedicated holders take no part in the gsync, so they learn from this who else sends.
        let end = PacketBuilder::with_body(&out.pool, PacketKind::DELTA, &decision.encode());
        let holders = self.stripes.holders_of(|rank| rank == out.rank);
        self.streams.push_back(BlockStream::end(holders, end, round.boundary, out));
    }

    pub(super) fn receive_delta(&mut self, packet: PacketView, out: &mut Outbox) -> io::Result<()> {
        let (header, afresh) = (*packet.header, self.codes_whole_images());
        let round = Round { generation: header.generation, boundary: header.step };
        let attempt = self.attempt.get_or_insert(OpenRound::new(round));
        if attempt.round != round {
            self.early.push(packet.to_packet(&out.pool));
            return Ok(());
        }
        attempt.parity.get_or_insert_with(|| {
            if afresh { Table::default() } else { self.latest.parity.clone() }
        });
        if header.last == 0 {
            let stripe = header.window as usize;
            let weight = self
                .stripes
                .weight(stripe, out.rank, header.from)
                .ok_or(io::ErrorKind::InvalidData)?;
            let (multiplier, width) = (|| Multiplier::new(weight), self.stripes.width(stripe));
            if width > 1 {
                attempt.deltas.push(stripe, multiplier, packet.to_packet(&out.pool));
                return self
                    .add_to_parity(stripe, out.rank, |it, add| it.drain((stripe, width), add));
            }
            // There is no other rank to wait for, so the blocks are read where they arrived.
            let (multiplier, mut blocks) = (multiplier(), blocks_of_body(packet.body()));
            return self.add_to_parity(stripe, out.rank, |_, add| {
                blocks.try_for_each(|it| add(it.row, &[(multiplier, it.bytes)], it.hash))
            });
        }
        attempt.senders += 1;
        let decision = CheckpointDecision::decode(packet.body());
        let protected = self.stripes.protected_by(out.rank);
        if attempt.senders
            < protected.into_iter().filter(|&member| decision.includes(member)).count()
        {
            return Ok(());
        }
        for stripe in attempt.deltas.stripes() {
            self.add_to_parity(stripe, out.rank, |deltas, add| deltas.drain((stripe, 1), add))?;
        }
        if let Some(parity) =
            self.attempt.as_ref().and_then(|a| a.parity.as_ref()).filter(|_| decision.all)
        {
            self.store
                .backend
                .save(&record_name("parity", round), bytemuck::cast_slice(&parity.0))?;
        }
        out.notify(ToSupervisor::ParityHeld(round));
        Ok(())
    }

    /// Lets `feed` add rows of a stripe to the parity that `own` holds.
    fn add_to_parity(
        &mut self,
        stripe: usize,
        own: Rank,
        feed: impl FnOnce(&mut PendingDeltas, &mut AddRow) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(OpenRound { parity: Some(parity), deltas, .. }) = &mut self.attempt else {
            return Ok(());
        };
        let (share, is_copy) = (self.stripes.parity_share(stripe, own), self.stripes.are_copies());
        let (committed, mut writer) = (&self.latest.parity, self.store.writer());
        feed(deltas, &mut |row, terms, hashes| {
            let index = share.block(row);
            let old = [index, share.block(row + 1)]
                .map(|at| if is_copy { StoredBlock::default() } else { parity.get(at) });
            let shares = old[0] == committed.get(index);
            parity.set(index, writer.add(old, shares, (terms, Some(hashes)))?);
            Ok(())
        })
    }
}
