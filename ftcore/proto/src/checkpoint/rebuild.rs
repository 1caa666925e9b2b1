//! Rebuilding a lost rank's image. Each survivor of its group sends its own share, and the
//! replacement sums them.

use std::io;

use super::checkpointer::{Checkpointer, Rebuild};
use super::image::Image;
use super::store::{Block, Table};
use super::stream::{BlockSource, Item, Stream, unpack};
use crate::control::ToSupervisor;
use crate::format::{ImageDescriptor, blocks_in};
use crate::ids::{Rank, StepId};
use crate::packet::{Outbox, Packet, PacketKind};
use crate::parity::{Coefficient, Multiplier};

impl Checkpointer {
    /// Starts this rank's part in rebuilding `images` from the latest set, without `lost`.
    pub fn start_rebuild(
        &mut self,
        images: &[(Rank, ImageDescriptor)],
        lost: &[Rank],
        out: &Outbox,
    ) {
        for (target, descriptor) in images {
            let is_sender = |rank: &Rank| rank != target && !lost.contains(rank);
            if *target == out.rank {
                let table = Table(vec![Block::default(); blocks_in(descriptor)]);
                let senders_left = self.group.ranks().filter(is_sender).count();
                self.rebuild =
                    Some(Rebuild { descriptor: descriptor.clone(), table, senders_left });
            } else if is_sender(&out.rank) && self.group.members.contains(target) {
                self.queue_share(*target, blocks_in(descriptor), lost, out);
            }
        }
    }

    fn queue_share(&mut self, target: Rank, blocks: usize, lost: &[Rank], out: &Outbox) {
        // The supervisor has checked that there is a recipe; the hash would show if not.
        let recipe = self.stripes.rebuild(target, lost).unwrap_or_default();
        for part in recipe.into_iter().filter(|part| part.from == out.rank) {
            let source =
                if part.is_parity { &self.latest.parity } else { &self.latest.image.table };
            let items = part.target.blocks(blocks).filter_map(|index| {
                let block = source.get(part.source.block(part.target.row(index)));
                (block.place != 0).then_some(Item {
                    row: index,
                    source: BlockSource::Stored(block, Block::default()),
                })
            });
            self.streams.push_back(Stream::Blocks {
                to: vec![target],
                kind: PacketKind::SHARE,
                boundary: StepId::default(),
                code: part.coefficient.0.into(),
                items: items.collect::<Vec<_>>().into_iter(),
            });
        }
        let end = Stream::end(vec![target], out.empty(PacketKind::SHARE), StepId::default(), out);
        self.streams.push_back(end);
    }

    pub(super) fn receive_share(&mut self, packet: &Packet, out: &mut Outbox) -> io::Result<()> {
        let Some(rebuild) = &mut self.rebuild else { return Ok(()) };
        let multiplier = Multiplier::new(Coefficient(packet.header().window as u16));
        let mut writer = self.store.writer();
        for (rows, bytes) in unpack(packet) {
            let sum =
                writer.add(rows.map(|row| rebuild.table.get(row)), false, multiplier, bytes)?;
            rebuild.table.set(rows[0], sum);
        }
        rebuild.senders_left -= usize::from(packet.header().last);
        if rebuild.senders_left == 0 {
            // After a mismatch `rebuild` stays, so the rank waits for the next view change.
            match Image::described(std::mem::take(&mut rebuild.table), rebuild.descriptor.clone()) {
                Some(image) => (self.latest.image, self.rebuild) = (image, None),
                None => out.notify(ToSupervisor::Damaged),
            }
        }
        Ok(())
    }

    pub fn is_rebuilding(&self) -> bool {
        self.rebuild.is_some()
    }
}
