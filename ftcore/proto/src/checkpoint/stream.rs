//! Blocks on their way to other ranks, packed only as fast as the transport takes them.
//!
//! A packet's body is its blocks, then a row number for each.

use super::image::padded;
use super::store::{Store, StoredBlock};
use crate::format::BLOCK;
use crate::ids::{Rank, StepId};
use crate::memory::xor_fetching;
use crate::packet::{Outbox, Packet, PacketBuilder, PacketKind};
use crate::rma::Regions;

const ROW: usize = size_of::<u64>();

/// The tables of a replacement that a share can be for.
pub(super) const LATEST_IMAGE: usize = 0;
pub(super) const COORDINATED_IMAGE: usize = 1;
pub(super) const COORDINATED_PARITY: usize = 2;

/// A block for one row of the receiver's table.
pub(super) struct RowBlock {
    pub row: usize,
    pub source: BlockSource,
}

pub(super) enum BlockSource {
    /// The XOR of two stored blocks.
    Stored(StoredBlock, StoredBlock),
    /// A block of the state itself. The program waits until it has been sent.
    Live { region: usize, position: usize },
}

pub(super) enum BlockStream {
    Blocks {
        to: Vec<Rank>,
        kind: PacketKind,
        boundary: StepId,
        /// The stripe of a delta, or the coefficient of a share.
        code: u32,
        /// Which of the receiver's tables a share is for.
        table: usize,
        items: std::vec::IntoIter<RowBlock>,
    },
    /// Follows a sender's last blocks.
    End { to: Vec<Rank>, packet: Packet },
}

impl BlockStream {
    pub fn end(to: Vec<Rank>, mut builder: PacketBuilder, boundary: StepId, out: &Outbox) -> Self {
        let header = builder.header_mut();
        (header.last, header.step) = (1, boundary);
        Self::End { to, packet: out.seal(builder) }
    }

    /// Whether the next packet's blocks match their hashes, where its receiver could not tell.
    pub fn is_sound(&self, store: &Store, out: &Outbox) -> bool {
        let Self::Blocks { table: COORDINATED_PARITY, items, .. } = self else { return true };
        items.as_slice().iter().take(blocks_per_packet(out)).all(|item| match item.source {
            BlockSource::Stored(block, _) => store.is_whole(block),
            BlockSource::Live { .. } => true,
        })
    }

    /// Sends the next packet. True if that was the last.
    pub fn advance(&mut self, store: &Store, regions: &Regions, out: &mut Outbox) -> bool {
        let (to, packet, finished) = match self {
            Self::End { to, packet } => (to, packet.clone(), true),
            Self::Blocks { items, .. } if items.len() == 0 => return true,
            Self::Blocks { to, kind, boundary, code, table, items } => {
                let count = items.len().min(blocks_per_packet(out));
                let mut builder = PacketBuilder::new(&out.pool, *kind, count * (BLOCK + ROW));
                let header = builder.header_mut();
                (header.step, header.window, header.tag) = (*boundary, *code, *table as u64);
                let body = builder.extend(&out.pool, count * (BLOCK + ROW));
                let (blocks, rows) = body.split_at_mut(count * BLOCK);
                let places = blocks.chunks_mut(BLOCK).zip(rows.chunks_mut(ROW));
                for (block, row) in places {
                    let Some(item) = items.next() else { break };
                    match item.source {
                        BlockSource::Stored(a, b) => {
                            let next = match items.as_slice().first() {
                                Some(&RowBlock { source: BlockSource::Stored(a, b), .. }) => [a, b],
                                _ => [a, b],
                            };
                            xor_fetching(
                                block,
                                [a, b].map(|b| store.read(b)),
                                next.map(|b| store.read(b)),
                            );
                        }
                        BlockSource::Live { region, position } => {
                            let bytes =
                                &regions.iter().as_slice()[region].bytes()[position * BLOCK..];
                            block.copy_from_slice(&padded(&bytes[..bytes.len().min(BLOCK)]));
                        }
                    }
                    row.copy_from_slice(&(item.row as u64).to_ne_bytes());
                }
                (to, out.seal(builder), items.len() == 0)
            }
        };
        to.iter().for_each(|&rank| out.push(rank, packet.clone()));
        finished
    }
}

fn blocks_per_packet(out: &Outbox) -> usize {
    (out.chunk / (BLOCK + ROW)).max(1)
}

pub(super) fn blocks_in_packet(packet: &Packet) -> usize {
    packet.body().len() / (BLOCK + ROW)
}

/// A packet's block at `index`, with its row.
pub(super) fn block_at(packet: &Packet, index: usize) -> (usize, &[u8]) {
    let (blocks, rows) = packet.body().split_at(blocks_in_packet(packet) * BLOCK);
    (
        u64::from_ne_bytes(rows.as_chunks::<ROW>().0[index]) as usize,
        &blocks[index * BLOCK..][..BLOCK],
    )
}
