//! A rank's protected state as a table of blocks. Each region starts a new block.

use std::borrow::Cow;
use std::io;

use super::store::{Store, StoredBlock, Table, ZEROS};
use crate::error::{Error, Result};
use crate::format::blocks_of;
use crate::format::{BLOCK, ImageDescriptor, PROCESS_PARTS, RegionDescriptor};
use crate::rma::Regions;

#[derive(Clone, Default)]
pub struct Image {
    pub table: Table,
    pub descriptor: ImageDescriptor,
    /// The version of each region that is known to equal its part, in this process.
    pub(super) versions: Vec<Option<u64>>,
}

/// A block's bytes, filled up with zeros if it is a region's last.
pub(super) fn padded(bytes: &[u8]) -> Cow<'_, [u8]> {
    if bytes.len() == BLOCK { bytes.into() } else { [bytes, &ZEROS[bytes.len()..]].concat().into() }
}

impl Image {
    /// An image that another process took, if `table` is what `descriptor` describes.
    pub(super) fn described(table: Table, descriptor: ImageDescriptor) -> Option<Self> {
        let versions = vec![None; descriptor.parts.len()];
        (table.hash() == descriptor.hash).then_some(Self { table, descriptor, versions })
    }

    pub(super) fn part_named(&self, name: &str) -> Option<usize> {
        self.descriptor.parts.iter().position(|part| part.name == name)
    }

    /// Describes the blocks that have been added since the last part.
    pub(super) fn describe_part(&mut self, name: &str, bytes: usize) {
        let part = RegionDescriptor {
            name: name.into(),
            bytes: bytes as u64,
            saved: true,
            declared: None,
        };
        self.descriptor.parts.push(part);
    }

    pub(super) fn blocks(&self, part: usize) -> &[StoredBlock] {
        let parts = &self.descriptor.parts;
        let Some(own) = parts.get(part) else { return &[] };
        &self.table.0[parts[..part].iter().map(blocks_of).sum()..][..blocks_of(own)]
    }

    /// An image of the regions, which shares with `base` those that are known to be unchanged.
    /// `save` is given each other block with its forerunner, and says what stands for it now.
    pub(super) fn take(
        regions: &Regions,
        base: &Self,
        mut save: impl FnMut(&[u8], StoredBlock) -> io::Result<StoredBlock>,
    ) -> io::Result<Self> {
        let mut image = Self::default();
        for (index, region) in regions.iter().enumerate() {
            let (bytes, saved, old) = (region.bytes(), region.is_saved(), base.blocks(index));
            assert!(region.deferred_len().is_none(), "a buffer is saved before its checkpoint");
            let version = Some(region.version());
            image.descriptor.parts.push(RegionDescriptor {
                name: region.name.clone(),
                bytes: bytes.len() as u64,
                saved,
                declared: region.resized_from().map(|len| len as u64),
            });
            image.versions.push(version);
            if !saved || base.versions.get(index) == Some(&version) {
                image.table.0.extend(old);
                continue;
            }
            for (position, bytes) in bytes.chunks(BLOCK).enumerate() {
                image
                    .table
                    .0
                    .push(save(&padded(bytes), old.get(position).copied().unwrap_or_default())?);
            }
        }
        image.descriptor.hash = image.table.hash();
        Ok(image)
    }

    /// Each block's region, and its position there.
    pub(super) fn origins(&self) -> impl Iterator<Item = (usize, usize)> {
        let parts = self.descriptor.parts.iter().enumerate();
        parts
            .flat_map(|(region, part)| (0..blocks_of(part)).map(move |position| (region, position)))
    }

    /// Puts the regions back as they were. False if a block does not match its hash.
    pub(super) fn restore(&mut self, regions: &mut Regions, store: &Store) -> Result<bool> {
        let ours: Vec<_> = regions.iter().map(|region| &region.name).collect();
        let mut theirs: Vec<_> = self.descriptor.parts.iter().map(|part| &part.name).collect();
        theirs.retain(|name| !PROCESS_PARTS.contains(&name.as_str()));
        if ours != theirs {
            return Err(Error::input(format!(
                "the checkpoint holds {theirs:?}, but the set-up code declared {ours:?}"
            )));
        }
        for (index, region) in regions.iter_mut().enumerate() {
            if self.versions[index] == Some(region.version()) {
                continue;
            }
            let part = &self.descriptor.parts[index];
            region.was_declared_with(part.declared.unwrap_or(part.bytes) as usize);
            if region.deferred_len() == Some(part.bytes as usize) {
                continue;
            }
            region.resize(part.bytes as usize)?;
            if !self.read(index, region.bytes_mut(), store) {
                return Ok(false);
            }
        }
        self.versions = regions.iter().map(|region| Some(region.version())).collect();
        Ok(true)
    }

    /// Copies out a part, which has the length of `bytes`. False if a block does not match its hash.
    pub(super) fn read(&self, part: usize, bytes: &mut [u8], store: &Store) -> bool {
        bytes.chunks_mut(BLOCK).zip(self.blocks(part)).all(|(bytes, &block)| {
            // Copying first leaves the block in the cache for the hash.
            bytes.copy_from_slice(&store.read(block)[..bytes.len()]);
            store.is_whole(block)
        })
    }
}
