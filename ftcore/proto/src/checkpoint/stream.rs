//! Blocks on their way to other ranks, packed only as fast as the transport takes them.
//!
//! A packet's body is its blocks, then a row number and a hash for each.

use super::image::padded;
use super::store::{Store, StoredBlock, hash_block};
use crate::format::BLOCK;
use crate::ids::{Rank, StepId};
use crate::memory::{copy_fetching, xor_fetching};
use crate::packet::{Outbox, Packet, PacketBuilder, PacketKind};
use crate::rma::Regions;

const LABEL: usize = size_of::<[u64; 2]>();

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
                let mut builder = PacketBuilder::new(&out.pool, *kind, count * (BLOCK + LABEL));
                let header = builder.header_mut();
                (header.step, header.window, header.tag) = (*boundary, *code, *table as u64);
                let body = builder.extend(&out.pool, count * (BLOCK + LABEL));
                let (blocks, labels) = body.split_at_mut(count * BLOCK);
                let places = blocks.chunks_mut(BLOCK).zip(labels.chunks_mut(LABEL));
                for (block, label) in places {
                    let Some(item) = items.next() else { break };
                    let hash = match item.source {
                        BlockSource::Stored(a, b) => {
                            let next = match items.as_slice().first() {
                                Some(&RowBlock { source: BlockSource::Stored(a, b), .. }) => [a, b],
                                _ => [a, b],
                            };
                            let [now, next] = [[a, b], next].map(|it| it.map(|it| store.read(it)));
                            match b.place {
                                0 => copy_fetching(block, now[0], next[0]),
                                _ => xor_fetching(block, now, next),
                            }
                            a.hash ^ b.hash
                        }
                        BlockSource::Live { region, position } => {
                            let bytes =
                                &regions.iter().as_slice()[region].bytes()[position * BLOCK..];
                            block.copy_from_slice(&padded(&bytes[..bytes.len().min(BLOCK)]));
                            hash_block(block)
                        }
                    };
                    label.copy_from_slice(bytemuck::bytes_of(&[item.row as u64, hash]));
                }
                (to, out.seal(builder), items.len() == 0)
            }
        };
        to.iter().for_each(|&rank| out.push(rank, packet.clone()));
        finished
    }
}

fn blocks_per_packet(out: &Outbox) -> usize {
    (out.chunk / (BLOCK + LABEL)).max(1)
}

/// A block as it arrives.
#[derive(Clone, Copy)]
pub(super) struct ArrivedBlock<'p> {
    pub row: usize,
    pub bytes: &'p [u8],
    /// What it was when its sender stored it.
    pub hash: u64,
}

/// The blocks in a packet's body.
pub(super) fn blocks_of_body(body: &[u8]) -> impl ExactSizeIterator<Item = ArrivedBlock<'_>> {
    (0..body.len() / (BLOCK + LABEL)).map(|index| block_at(body, index))
}

pub(super) fn block_at(body: &[u8], index: usize) -> ArrivedBlock<'_> {
    let (blocks, labels) = body.split_at(body.len() / (BLOCK + LABEL) * BLOCK);
    let [row, hash]: [u64; 2] = bytemuck::cast(labels.as_chunks::<LABEL>().0[index]);
    ArrivedBlock { row: row as usize, bytes: &blocks[index * BLOCK..][..BLOCK], hash }
}
