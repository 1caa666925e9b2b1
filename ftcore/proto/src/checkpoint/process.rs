//! An image of a whole process, as three parts that follow the regions of a checkpoint.
//!
//! The parts are a description, a list of slots, and the pages of those slots. The last two are part of the
//! checkpoint's format, so any release finds a program's named buffers in them.

use std::io;

use bytemuck::{Pod, Zeroable};

use super::image::{Image, padded};
use super::store::{Store, StoredBlock};
use crate::format::{BLOCK, PROCESS_PARTS};

const PAGES: usize = u64::BITS as usize;
/// The addresses of one slot.
pub const SLOT: usize = PAGES * BLOCK;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    /// A multiple of [`SLOT`].
    pub address: u64,
    /// A bit for each page that the image has.
    pub pages: u64,
}

impl Slot {
    fn addresses(self) -> impl Iterator<Item = Option<usize>> {
        let address = move |page| self.address as usize + page * BLOCK;
        (0..PAGES).map(move |page| (self.pages >> page & 1 != 0).then(|| address(page)))
    }
}

/// A process that stands still.
pub trait ProcessImage {
    fn description(&self) -> &[u8];
    fn slots(&self) -> &[Slot];
    /// A page of the slots. One that may change meanwhile goes by way of `copy`.
    fn page<'p>(&self, address: usize, copy: &'p mut [u8; BLOCK]) -> &'p [u8];
}

impl Image {
    /// Adds a process to an image of the regions. `base` and `save` are as for [`take`](Self::take).
    pub(super) fn add_process(
        &mut self,
        process: &dyn ProcessImage,
        base: &Self,
        mut save: impl FnMut(&[u8], StoredBlock) -> io::Result<StoredBlock>,
    ) -> io::Result<()> {
        let [memory, slots, description] = PROCESS_PARTS;
        let old = |name| {
            let blocks = base.part_named(name).map_or(&[][..], |part| base.blocks(part));
            blocks.iter().copied().chain(std::iter::repeat(StoredBlock::default()))
        };
        let mut copy = [0; BLOCK];
        let addresses = process.slots().iter().flat_map(|slot| slot.addresses());
        for (address, old) in addresses.zip(old(memory)) {
            let page = address.map(|address| save(process.page(address, &mut copy), old));
            self.table.0.push(page.transpose()?.unwrap_or_default());
        }
        self.describe_part(memory, process.slots().len() * SLOT);
        for (name, bytes) in
            [(slots, bytemuck::cast_slice(process.slots())), (description, process.description())]
        {
            for (bytes, old) in bytes.chunks(BLOCK).zip(old(name)) {
                self.table.0.push(save(&padded(bytes), old)?);
            }
            self.describe_part(name, bytes.len());
        }
        self.descriptor.hash = self.table.hash();
        Ok(())
    }
}

/// Says why this process could not turn into one.
pub type ImageInspector = fn(&StoredProcess) -> Result<(), String>;

/// A process in a store.
pub struct StoredProcess<'s> {
    pub description: Vec<u8>,
    pub slots: Vec<Slot>,
    /// The positions of the slots that have pages, in the order of their addresses.
    order: Vec<usize>,
    blocks: &'s [StoredBlock],
    store: &'s Store,
}

impl<'s> StoredProcess<'s> {
    /// `None` if the image has no process, or is damaged.
    pub(super) fn new(image: &'s Image, store: &'s Store) -> Option<Self> {
        let [memory, slots, description] = PROCESS_PARTS.map(|name| image.part_named(name));
        let read = |part: usize| {
            let mut bytes = vec![0; image.descriptor.parts[part].bytes as usize];
            image.read(part, &mut bytes, store).then_some(bytes)
        };
        let slots: Vec<Slot> = bytemuck::pod_collect_to_vec(&read(slots?)?);
        let mut order = Vec::from_iter((0..slots.len()).filter(|&it| slots[it].pages != 0));
        order.sort_unstable_by_key(|&it| slots[it].address);
        let (description, blocks) = (read(description?)?, image.blocks(memory?));
        (blocks.len() == slots.len() * PAGES).then_some(Self {
            description,
            slots,
            order,
            blocks,
            store,
        })
    }

    /// The address of each page that it has, in order.
    pub fn addresses(&self) -> impl Iterator<Item = usize> {
        self.order.iter().flat_map(|&position| self.slots[position].addresses().flatten())
    }

    fn block(&self, address: usize) -> Option<StoredBlock> {
        let (start, page) = ((address / SLOT * SLOT) as u64, address % SLOT / BLOCK);
        let found = self.order.binary_search_by_key(&start, |&it| self.slots[it].address).ok()?;
        let position = self.order[found];
        (self.slots[position].pages >> page & 1 != 0).then(|| self.blocks[position * PAGES + page])
    }

    /// Whether the page there has only zeros.
    pub fn is_zero(&self, address: usize) -> bool {
        self.block(address) == Some(StoredBlock::default())
    }

    /// Copies out the memory at an address. False if the image lacks any of it, or is damaged.
    pub fn read(&self, mut address: usize, mut bytes: &mut [u8]) -> bool {
        while !bytes.is_empty() {
            let Some(block) = self.block(address) else { return false };
            let page = &self.store.read(block)[address % BLOCK..];
            let (now, later) = bytes.split_at_mut(page.len().min(bytes.len()));
            // Copying first leaves the block in the cache for the hash.
            now.copy_from_slice(&page[..now.len()]);
            if !self.store.is_whole(block) {
                return false;
            }
            (address, bytes) = (address + now.len(), later);
        }
        true
    }
}
