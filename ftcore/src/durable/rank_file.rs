//! One rank's file: the blocks that changed since the checkpoint before, then an index of all.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};

use super::RankFile;
use super::layout::{self, Stage};
use crate::checkpoint::{BLOCK, Pinned, blocks_in, hash_block};
use crate::hash;

/// Blocks read or written in one call.
const RUN: usize = 256;
/// An old file is given up once less than one part in this many of it is still in use, which
/// bounds the directory's size.
const WASTE: u64 = 4;

/// Where a block is. All zero for a block of zeros.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Place {
    checkpoint: u64,
    position: u64,
    hash: u64,
}

const _: () = assert!(cfg!(target_endian = "little"), "the disk format is little-endian");

fn damaged(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

fn read_index(file: &File, about: &RankFile) -> io::Result<Vec<Place>> {
    let (start, count) = (about.blocks * BLOCK as u64, blocks_in(&about.label));
    if file.metadata()?.len() != start + (count * size_of::<Place>()) as u64 {
        return Err(damaged("it has the wrong length".into()));
    }
    let mut index = vec![Place::default(); count];
    file.read_exact_at(bytemuck::cast_slice_mut(&mut index), start)?;
    match hash::crc(bytemuck::cast_slice(&index)) == about.index_hash {
        true => Ok(index),
        false => Err(damaged("its index does not match its hash".into())),
    }
}

/// Passes each block of a rank's image to `take`, once it has matched its hash.
pub(crate) fn read(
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
        let follows = |a: &Place, b: &Place| {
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

/// All that it takes to write one rank's file.
pub(crate) struct Errand {
    pub directory: PathBuf,
    pub number: u64,
    pub rank: usize,
    /// The newest checkpoint on disk.
    pub base: Option<(u64, RankFile)>,
    pub source: Pinned,
}

impl Errand {
    /// Writes the file and syncs it.
    pub fn run(&self) -> io::Result<RankFile> {
        let Pinned { image, heap, .. } = &self.source;
        let mut index = self.reusable().unwrap_or_default();
        index.resize(image.table.len(), Place::default());
        let mut changed = Vec::new();
        for (place, block) in index.iter_mut().zip(&image.table.0) {
            if place.checkpoint == 0 && block.place != 0 {
                let position = changed.len() as u64;
                *place = Place { checkpoint: self.number, position, hash: block.hash };
                changed.push(block.place);
            }
        }

        let directory = Stage::Partial.path(&self.directory, self.number);
        let mut file = File::create(directory.join(layout::rank_name(self.rank)))?;
        let mut buffer = vec![0; RUN * BLOCK];
        for run in changed.chunk_by(|a, b| a + 1 == *b).flat_map(|run| run.chunks(RUN)) {
            let bytes = &mut buffer[..run.len() * BLOCK];
            heap.read_at(bytes, (run[0] - 1) * BLOCK as u64)?;
            file.write_all(bytes)?;
        }
        file.write_all(bytemuck::cast_slice(&index))?;
        file.sync_all()?;
        Ok(RankFile {
            label: image.label.clone(),
            blocks: changed.len() as u64,
            index_hash: hash::crc(bytemuck::cast_slice(&index)),
            uses: counts(&index).into_keys().filter(|&number| number != self.number).collect(),
        })
    }

    /// The places of the blocks that are on disk already, in files that are worth keeping.
    fn reusable(&self) -> Option<Vec<Place>> {
        let (number, about) = self.base.as_ref()?;
        let mut index =
            read_index(&layout::open_rank(&self.directory, *number, self.rank).ok()?, about)
                .ok()?;
        index.truncate(self.source.unchanged.len());
        for (place, &unchanged) in index.iter_mut().zip(&self.source.unchanged) {
            if !unchanged {
                *place = Place::default();
            }
        }
        let mut lengths = BTreeMap::new();
        for (number, used) in counts(&index) {
            let file = layout::open_rank(&self.directory, number, self.rank)
                .and_then(|file| file.metadata());
            let blocks = file.map_or(0, |file| file.len() / BLOCK as u64);
            lengths.insert(number, if used * WASTE < blocks { 0 } else { blocks });
        }
        for place in index.iter_mut().filter(|place| place.checkpoint != 0) {
            if place.position >= lengths[&place.checkpoint] {
                *place = Place::default();
            }
        }
        Some(index)
    }
}

/// How many blocks are in each checkpoint's file.
fn counts(index: &[Place]) -> BTreeMap<u64, u64> {
    let mut counts = BTreeMap::new();
    for place in index.iter().filter(|place| place.checkpoint != 0) {
        *counts.entry(place.checkpoint).or_default() += 1;
    }
    counts
}
