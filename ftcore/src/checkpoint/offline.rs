//! Reads a rank's image from the stores of a launch that has ended, with no messages.

use std::collections::BTreeMap;

use super::image::blocks_in;
use super::store::{BLOCK, Block, Table, hash_block};
use super::{Keeper, Shelf};
use crate::control::Label;
use crate::ids::{Rank, Round, StoreId};
use crate::parity::{Group, Multiplier};

/// The image of `rank` in a round, rebuilt from its group's parity if its own store is not whole.
/// `None` if that cannot be done.
pub(crate) fn read_stores(
    shelf: &dyn Shelf,
    (round, stores): (Round, &[StoreId]),
    (rank, label): (Rank, &Label),
    group: &Group,
) -> Option<Vec<u8>> {
    let open = |rank: Rank| {
        let mut keeper = Keeper::new(shelf.open(stores[rank.index()]).ok()?, group.clone());
        keeper.adopt(rank, round).then_some((rank, keeper))
    };
    if let Some((_, own)) = open(rank).filter(|_| group.keeps_images()) {
        let blocks = own.coordinated.image.table.0.iter().map(|&block| own.store.read(block));
        return Some(blocks.collect::<Vec<_>>().concat());
    }
    let whole: BTreeMap<Rank, Keeper> = group.ranks().filter_map(open).collect();
    let gone: Vec<Rank> = group.ranks().filter(|rank| !whole.contains_key(rank)).collect();
    let mut image = vec![0; blocks_in(label) * BLOCK];
    for part in group.stripes().rebuild(rank, &gone)? {
        let (Keeper { coordinated, store, .. }, multiplier) =
            (&whole[&part.from], Multiplier::new(part.coefficient));
        let table = if part.is_parity { &coordinated.parity } else { &coordinated.image.table };
        for index in part.target.blocks(blocks_in(label)) {
            let block = table.get(part.source.block(part.target.row(index)));
            multiplier.add_to(&mut image[index * BLOCK..][..BLOCK], store.read(block));
        }
    }
    let hashes = image.chunks(BLOCK).map(|bytes| Block { place: 0, hash: hash_block(bytes) });
    (Table(hashes.collect()).hash() == label.hash).then_some(image)
}
