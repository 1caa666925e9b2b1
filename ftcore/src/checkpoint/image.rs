//! A rank's protected state as a table of blocks. Each region starts a new block.

use std::io;

use super::store::{BLOCK, Block, Store, Table, ZEROS};
use crate::control::{Label, Part};
use crate::rma::Regions;
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(super) struct Image {
    pub table: Table,
    pub label: Label,
    /// The version of each region that is known to equal its part, in this process.
    versions: Vec<u64>,
}

fn blocks_of(part: &Part) -> usize {
    if part.saved { (part.bytes as usize).div_ceil(BLOCK) } else { 0 }
}

pub(super) fn blocks_in(label: &Label) -> usize {
    label.parts.iter().map(blocks_of).sum()
}

impl Image {
    /// An image that another process took, if `table` is what `label` describes.
    pub fn labelled(table: Table, label: Label) -> Option<Self> {
        (table.hash() == label.hash).then_some(Self { table, label, versions: Vec::new() })
    }

    fn blocks(&self, part: usize) -> &[Block] {
        let parts = &self.label.parts;
        let Some(own) = parts.get(part) else { return &[] };
        &self.table.0[parts[..part].iter().map(blocks_of).sum()..][..blocks_of(own)]
    }

    /// Saves the regions, sharing with `base` what is unchanged. Also returns the bytes written.
    pub fn take(regions: &Regions, base: &Self, store: &mut Store) -> io::Result<(Self, u64)> {
        let (mut image, mut written) = (Self::default(), 0);
        for (index, region) in regions.iter().enumerate() {
            let (bytes, saved, old) = (region.bytes(), region.is_saved(), base.blocks(index));
            image.label.parts.push(Part {
                name: region.name.clone(),
                bytes: bytes.len() as u64,
                saved,
            });
            image.versions.push(region.version());
            if !saved || base.versions.get(index) == Some(&region.version()) {
                image.table.0.extend(old);
                continue;
            }
            let mut padded = ZEROS;
            for (position, mut bytes) in bytes.chunks(BLOCK).enumerate() {
                if bytes.len() < BLOCK {
                    padded[..bytes.len()].copy_from_slice(bytes);
                    bytes = &padded;
                }
                let old = old.get(position).copied().unwrap_or_default();
                image.table.0.push(if store.read(old) == bytes {
                    old
                } else {
                    written += BLOCK as u64;
                    store.write(bytes)?
                });
            }
        }
        image.label.hash = image.table.hash();
        Ok((image, written))
    }

    /// Puts the regions back as they were. False if a block does not match its hash.
    pub fn restore(&mut self, regions: &mut Regions, store: &Store) -> Result<bool> {
        let ours: Vec<_> = regions.iter().map(|region| &region.name).collect();
        let theirs: Vec<_> = self.label.parts.iter().map(|part| &part.name).collect();
        if ours != theirs {
            return Err(Error::input(format!(
                "the checkpoint holds {theirs:?}, but the set-up code declared {ours:?}"
            )));
        }
        for (index, region) in regions.iter_mut().enumerate() {
            if self.versions.get(index) == Some(&region.version()) {
                continue;
            }
            region.resize(self.label.parts[index].bytes as usize)?;
            for (bytes, &block) in region.bytes_mut().chunks_mut(BLOCK).zip(self.blocks(index)) {
                if !store.is_whole(block) {
                    return Ok(false);
                }
                bytes.copy_from_slice(&store.read(block)[..bytes.len()]);
            }
        }
        self.versions = regions.iter().map(|region| region.version()).collect();
        Ok(true)
    }
}
