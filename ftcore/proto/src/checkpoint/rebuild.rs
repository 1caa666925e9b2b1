//! Rebuilding what a lost rank had. Each survivor of its group sends its own shares, and the
//! replacement sums them.
//!
//! For a replay that includes its part of the coordinated checkpoint, parity and all, so that the job
//! can still roll back if another rank is lost meanwhile.

use std::io;

use super::checkpointer::{Checkpointer, Rebuilding, Set, record_name};
use super::image::Image;
use super::store::{StoredBlock, Table};
use super::stream::{
    BlockSource, BlockStream, COORDINATED_IMAGE, COORDINATED_PARITY, LATEST_IMAGE, RowBlock,
    blocks_of_body,
};
use crate::control::{Rebuild, ToSupervisor};
use crate::format::{ImageDescriptor, blocks_in};
use crate::ids::{Rank, StepId};
use crate::packet::{Outbox, PacketKind, PacketView};
use crate::parity::{Coefficient, Contribution, Multiplier};

impl Checkpointer {
    /// Starts this rank's part in `rebuilds`. The latest set lacks the ranks that are `lost`, and the
    /// coordinated one those that are `unrestored`.
    pub fn start_rebuild(
        &mut self,
        rebuilds: &[Rebuild],
        [lost, unrestored]: [&[Rank]; 2],
        out: &Outbox,
    ) {
        for wanted in rebuilds {
            let absent = if wanted.coordinated.is_some() { unrestored } else { lost };
            let is_sender = |rank: &Rank| *rank != wanted.rank && !absent.contains(rank);
            if wanted.rank == out.rank {
                let senders_left = self.group.ranks().filter(is_sender).count();
                self.rebuild = Some(Rebuilding {
                    wanted: wanted.clone(),
                    tables: Default::default(),
                    senders_left,
                });
            } else if is_sender(&out.rank) {
                self.queue_shares(wanted, [lost, unrestored], out);
            }
        }
    }

    fn queue_shares(&mut self, wanted: &Rebuild, [lost, unrestored]: [&[Rank]; 2], out: &Outbox) {
        let (target, stripes) = (wanted.rank, &self.stripes);
        let mut tables = Vec::new();
        if let Some(image) = &wanted.latest {
            tables.push((
                LATEST_IMAGE,
                &self.latest,
                stripes.rebuild(target, lost),
                blocks_in(image),
            ));
        }
        if let Some((_, image)) = &wanted.coordinated {
            let (set, blocks) = (&self.coordinated, image.as_ref().map_or(0, blocks_in));
            tables.push((COORDINATED_IMAGE, set, stripes.rebuild(target, unrestored), blocks));
            tables.push((
                COORDINATED_PARITY,
                set,
                stripes.rebuild_parity(target, unrestored),
                usize::MAX,
            ));
        }
        for (table, set, recipe, blocks) in tables {
            let recipe = recipe.expect("the coordinator asks only for what the parity covers");
            let own = recipe.iter().filter(|part| part.from == out.rank);
            self.streams.extend(own.map(|part| share(part, set, (target, table, blocks))));
        }
        let end =
            BlockStream::end(vec![target], out.empty(PacketKind::SHARE), StepId::default(), out);
        self.streams.push_back(end);
    }

    pub(super) fn receive_share(&mut self, packet: PacketView, out: &mut Outbox) -> io::Result<()> {
        let Some(rebuild) = &mut self.rebuild else { return Ok(()) };
        let multiplier = Multiplier::new(Coefficient(packet.header.window as u16));
        let (table, mut writer) =
            (&mut rebuild.tables[packet.header.tag as usize], self.store.writer());
        let mut blocks = blocks_of_body(packet.body()).peekable();
        while let Some(block) = blocks.next() {
            let old = [block.row, blocks.peek().unwrap_or(&block).row].map(|row| table.get(row));
            // The sum is hashed afresh, which is what finds damage in a survivor's store.
            table.set(block.row, writer.add(old, false, (&[(multiplier, block.bytes)], None))?);
        }
        drop(writer);
        rebuild.senders_left -= usize::from(packet.header.last);
        if rebuild.senders_left > 0 {
            return Ok(());
        }
        let (wanted, tables) = (rebuild.wanted.clone(), std::mem::take(&mut rebuild.tables));
        self.finish_rebuild(wanted, tables, out)
    }

    fn finish_rebuild(
        &mut self,
        wanted: Rebuild,
        [latest, image, parity]: [Table; 3],
        out: &mut Outbox,
    ) -> io::Result<()> {
        let checked = |mut table: Table, descriptor: Option<ImageDescriptor>| match descriptor {
            None => Some(None),
            Some(descriptor) => {
                table.0.resize(blocks_in(&descriptor), StoredBlock::default());
                Image::described(table, descriptor).map(Some)
            }
        };
        let (round, descriptor) = wanted.coordinated.unzip();
        let Some((latest, image)) =
            checked(latest, wanted.latest).zip(checked(image, descriptor.flatten()))
        else {
            // `rebuild` stays, so the rank waits for the next view change.
            out.notify(ToSupervisor::Damaged);
            return Ok(());
        };
        if let Some(round) = round {
            image.iter().try_for_each(|image| self.record(round, image))?;
            self.store
                .backend
                .save(&record_name("parity", round), bytemuck::cast_slice(&parity.0))?;
            (self.coordinated, self.recorded) =
                (Set { image: image.unwrap_or_default(), parity }, Some(round));
            out.notify(ToSupervisor::Restored(round));
        }
        (self.latest.image, self.rebuild) =
            (latest.unwrap_or_else(|| self.coordinated.image.clone()), None);
        Ok(())
    }

    pub fn is_rebuilding(&self) -> bool {
        self.rebuild.is_some()
    }
}

/// What `set` adds to a table of `target`, which is at most this many `blocks` long.
fn share(
    part: &Contribution,
    set: &Set,
    (target, table, blocks): (Rank, usize, usize),
) -> BlockStream {
    let source = if part.is_parity { &set.parity } else { &set.image.table };
    let items = part.source.blocks(source.len()).filter_map(|index| {
        let (block, row) = (source.get(index), part.target.block(part.source.row(index)));
        (block.place != 0 && row < blocks)
            .then_some(RowBlock { row, source: BlockSource::Stored(block, StoredBlock::default()) })
    });
    BlockStream::Blocks {
        to: vec![target],
        kind: PacketKind::SHARE,
        boundary: StepId::default(),
        code: part.coefficient.0.into(),
        table,
        items: items.collect::<Vec<_>>().into_iter(),
    }
}
