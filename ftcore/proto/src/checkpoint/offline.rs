//! Reads a rank's image from the stores of a launch that has ended, with no messages.

use std::collections::BTreeMap;

use super::backend::StoreFactory;
use super::checkpointer::Checkpointer;
use super::store::{StoredBlock, Table, hash_block};
use crate::format::{BLOCK, ImageDescriptor, blocks_in};
use crate::ids::{Rank, Round, StoreId};
use crate::parity::{Multiplier, ParityGroup};

/// The image of `rank` in a round, rebuilt from its group's parity if its own store is not whole.
/// `None` if that cannot be done.
pub fn read_stores(
    factory: &dyn StoreFactory,
    (round, stores): (Round, &BTreeMap<Rank, StoreId>),
    (rank, descriptor): (Rank, &ImageDescriptor),
    group: &ParityGroup,
) -> Option<Vec<u8>> {
    let open = |rank: Rank| {
        let mut checkpointer =
            Checkpointer::new(factory.open(*stores.get(&rank)?).ok()?, group.clone());
        checkpointer.adopt(rank, round, true).then_some((rank, checkpointer))
    };
    if let Some((_, own)) = open(rank).filter(|_| group.keeps_images()) {
        let blocks = own.coordinated.image.table.0.iter().map(|&block| own.store.read(block));
        return Some(blocks.collect::<Vec<_>>().concat());
    }
    let whole: BTreeMap<Rank, Checkpointer> = group.ranks().filter_map(open).collect();
    let gone: Vec<Rank> = group.ranks().filter(|rank| !whole.contains_key(rank)).collect();
    let mut image = vec![0; blocks_in(descriptor) * BLOCK];
    for part in group.stripes().rebuild(rank, &gone)? {
        let (Checkpointer { coordinated, store, .. }, multiplier) =
            (&whole[&part.from], Multiplier::new(part.coefficient));
        let table = if part.is_parity { &coordinated.parity } else { &coordinated.image.table };
        for index in part.target.blocks(blocks_in(descriptor)) {
            let block = table.get(part.source.block(part.target.row(index)));
            multiplier.add_to(&mut image[index * BLOCK..][..BLOCK], store.read(block));
        }
    }
    let hashes = image.chunks(BLOCK).map(|bytes| StoredBlock { place: 0, hash: hash_block(bytes) });
    (Table(hashes.collect()).hash() == descriptor.hash).then_some(image)
}
