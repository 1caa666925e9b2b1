//! How the program declares its protected state, and copies it in and out at a boundary.
//!
//! None of this is a local access, so it is only for state that no other rank can reach meanwhile.

use std::any::TypeId;
use std::ptr::NonNull;

use super::RankState;
use crate::error::{Error, Result};
use crate::hash;
use crate::memory::Pages;
use crate::rma::{Exposure, Owned, Region, RegionId};

impl RankState {
    /// Adds a region of `len` zeroed elements.
    pub fn declare_region(
        &mut self,
        name: &str,
        exposure: Exposure,
        element: usize,
        len: usize,
    ) -> Result<RegionId> {
        self.regions.declare(name, exposure, element, len)
    }

    /// Adds a region that is a value of the program's.
    pub fn adopt_region(
        &mut self,
        name: &str,
        element: usize,
        owned: Box<dyn Owned>,
    ) -> Result<RegionId> {
        self.regions.adopt(name, element, owned)
    }

    pub fn region(&self, id: RegionId) -> Result<&Region> {
        self.regions.get(id)
    }

    pub fn region_named(&self, name: &str) -> Result<RegionId> {
        let index = self.regions.iter().position(|region| region.name == name);
        let why = || Error::program(format!("{name:?} was not protected before the loop"));
        index.map(|index| RegionId(index as u32)).ok_or_else(why)
    }

    /// Gives a region `len` bytes. Those that fit are kept, and new ones are zero.
    pub fn resize_region(&mut self, id: RegionId, len: usize) -> Result<()> {
        self.regions.get_mut(id)?.resize(len)
    }

    /// Overwrites bytes that the region has.
    pub fn write_region(&mut self, id: RegionId, offset: usize, bytes: &[u8]) -> Result<()> {
        self.regions.get_mut(id)?.bytes_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    /// Gives a region these contents, whatever their length.
    pub fn assign_region(&mut self, id: RegionId, bytes: &[u8]) -> Result<()> {
        self.regions.get_mut(id)?.assign(bytes)
    }

    /// Lets an empty region stand for `len` bytes that [`restore_into`](Self::restore_into) will give.
    pub fn defer_region(&mut self, id: RegionId, len: usize) -> Result<()> {
        self.regions.get_mut(id).map(|region| region.defer(len))
    }

    /// Has accesses to a window count their displacements in units of so many bytes.
    pub fn set_displacement_unit(&mut self, id: RegionId, unit: usize) -> Result<()> {
        self.regions.get_mut(id).map(|region| region.displacement_unit = Some(unit))
    }

    /// Has a region live in these pages, with the contents that they have.
    pub fn move_region(&mut self, id: RegionId, pages: Pages) -> Result<()> {
        self.regions.get_mut(id).map(|region| region.move_to(pages))
    }

    /// Copies a region back from any such pages.
    pub fn take_region_back(&mut self, id: RegionId) -> Result<()> {
        self.regions.get_mut(id)?.own_memory()
    }

    /// Begins a borrow before the loop or after it.
    pub fn lend_region(
        &mut self,
        id: RegionId,
        owned: Option<TypeId>,
        exclusive: bool,
    ) -> Result<NonNull<[u8]>> {
        self.regions.get_mut(id)?.lend_as(owned, exclusive)
    }

    /// The program may have written its windows with no borrow.
    pub fn touch_windows(&mut self) {
        self.regions.touch_windows();
    }

    /// The bytes that a checkpoint saves.
    pub fn state_bytes(&self) -> usize {
        self.regions.state_bytes() + self.image_bytes
    }

    /// The name and the hash of each region that a checkpoint saves.
    pub fn hash_state(&mut self) -> Result<Vec<(String, u64)>> {
        self.regions.encode()?;
        let saved = self.regions.iter().filter(|region| region.is_saved());
        Ok(saved.map(|region| (region.name.clone(), hash::of_bytes(region.bytes()))).collect())
    }
}
