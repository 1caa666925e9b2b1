//! One rank's file: the blocks that changed since the checkpoint before, then an index of all.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use ftcore_proto::checkpoint::{DiskWrite, hash_block};
use ftcore_proto::format::{BLOCK, RankFile, blocks_in};
use ftcore_proto::hash;

use super::layout::{self, DiskState};
use crate::store::{allocate, is_in_memory};

/// Blocks read or written in one call.
const RUN: usize = 64;
/// An old file is given up once less than one part in this many of it is still in use, which
/// bounds the directory's size.
const WASTE: u64 = 4;

/// Where a block is. All zero for a block of zeros.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct IndexEntry {
    checkpoint: u64,
    position: u64,
    hash: u64,
}

const _: () = assert!(cfg!(target_endian = "little"), "the disk format is little-endian");

fn damaged(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

fn read_index(file: &File, about: &RankFile) -> io::Result<Vec<IndexEntry>> {
    let (start, count) = (about.blocks * BLOCK as u64, blocks_in(&about.descriptor));
    if file.metadata()?.len() != start + (count * size_of::<IndexEntry>()) as u64 {
        return Err(damaged("it has the wrong length".into()));
    }
    let mut index = vec![IndexEntry::default(); count];
    file.read_exact_at(bytemuck::cast_slice_mut(&mut index), start)?;
    match hash::crc(bytemuck::cast_slice(&index)) == about.index_hash {
        true => Ok(index),
        false => Err(damaged("its index does not match its hash".into())),
    }
}

/// Passes each block of a rank's image to `take`, once it has matched its hash.
pub fn read_rank_file(
    directory: &Path,
    number: u64,
    rank: usize,
    about: &RankFile,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), String> {
    let mut source = number;
    let mut read_all = || {
        let index = read_index(&layout::open_rank(directory, number, rank)?, about)?;
        let (mut files, mut buffer) = (BTreeMap::new(), vec![0; RUN * BLOCK]);
        let follows = |a: &IndexEntry, b: &IndexEntry| {
            a.checkpoint == b.checkpoint && a.position.wrapping_add(1) == b.position
        };
        for run in index.chunk_by(follows).flat_map(|run| run.chunks(RUN)) {
            let bytes = &mut buffer[..run.len() * BLOCK];
            source = run[0].checkpoint;
            match files.entry(source) {
                _ if source == 0 => bytes.fill(0),
                entry => {
                    let file = match entry {
                        Entry::Occupied(open) => open.into_mut(),
                        Entry::Vacant(new) => {
                            new.insert(layout::open_rank(directory, source, rank)?)
                        }
                    };
                    file.read_exact_at(bytes, run[0].position.saturating_mul(BLOCK as u64))?;
                }
            }
            for (place, block) in run.iter().zip(bytes.chunks(BLOCK)) {
                if hash_block(block) != place.hash {
                    return Err(damaged(format!(
                        "block {} does not match its hash",
                        place.position
                    )));
                }
                take(block)?;
            }
        }
        Ok(())
    };
    read_all()
        .map_err(|error: io::Error| format!("rank {rank}'s file in checkpoint {source}: {error}"))
}

/// Writes a rank's file and syncs it.
pub fn write_rank_file(directory: &Path, write: &DiskWrite) -> io::Result<RankFile> {
    let DiskWrite { image, heap, .. } = write;
    let mut index = reusable(directory, write).unwrap_or_default();
    index.resize(image.table.len(), IndexEntry::default());
    let mut changed = Vec::new();
    for (place, block) in index.iter_mut().zip(&image.table.0) {
        if place.checkpoint == 0 && block.place != 0 {
            let position = changed.len() as u64;
            *place = IndexEntry { checkpoint: write.number, position, hash: block.hash };
            changed.push(block.place);
        }
    }

    let directory = DiskState::Partial.path(directory, write.number);
    let mut file = layout::create_private(&directory.join(layout::rank_name(write.rank.index())))?;
    if is_in_memory(&file) {
        allocate(&file, 0..changed.len() * BLOCK)?;
    }
    let mut buffer = vec![0; RUN * BLOCK];
    for run in changed.chunk_by(|a, b| a + 1 == *b).flat_map(|run| run.chunks(RUN)) {
        let bytes = &mut buffer[..run.len() * BLOCK];
        heap.read_at(bytes, (run[0] - 1) * BLOCK as u64)?;
        file.write_all(bytes)?;
    }
    file.write_all(bytemuck::cast_slice(&index))?;
    file.sync_all()?;
    Ok(RankFile {
        descriptor: image.descriptor.clone(),
        blocks: changed.len() as u64,
        index_hash: hash::crc(bytemuck::cast_slice(&index)),
        uses: counts(&index).into_keys().filter(|&number| number != write.number).collect(),
    })
}

/// The places of the blocks that are on disk already, in files that are worth keeping.
fn reusable(directory: &Path, write: &DiskWrite) -> Option<Vec<IndexEntry>> {
    let (number, about) = write.base.as_ref()?;
    let mut index =
        read_index(&layout::open_rank(directory, *number, write.rank.index()).ok()?, about).ok()?;
    index.truncate(write.unchanged.len());
    for (place, &unchanged) in index.iter_mut().zip(&write.unchanged) {
        if !unchanged {
            *place = IndexEntry::default();
        }
    }
    let mut lengths = BTreeMap::new();
    for (number, used) in counts(&index) {
        let file = layout::open_rank(directory, number, write.rank.index())
            .and_then(|file| file.metadata());
        let blocks = file.map_or(0, |file| file.len() / BLOCK as u64);
        lengths.insert(number, if used * WASTE < blocks { 0 } else { blocks });
    }
    for place in index.iter_mut().filter(|place| place.checkpoint != 0) {
        if place.position >= lengths[&place.checkpoint] {
            *place = IndexEntry::default();
        }
    }
    Some(index)
}

/// How many blocks are in each checkpoint's file.
fn counts(index: &[IndexEntry]) -> BTreeMap<u64, u64> {
    let mut counts = BTreeMap::new();
    for place in index.iter().filter(|place| place.checkpoint != 0) {
        *counts.entry(place.checkpoint).or_default() += 1;
    }
    counts
}
