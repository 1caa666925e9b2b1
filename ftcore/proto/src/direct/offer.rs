//! How a target tells an origin where its memory is: an [`Offer`], then its [`OfferedWindow`]s.

use bytemuck::{Pod, Zeroable};

use crate::memory::Identity;
use crate::rma::{Geometry, Region, RegionId};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Offer {
    pub target: Identity,
    pub gate: u64,
    pub journal: u64,
    pub capacity: u64,
    /// How many bytes of replies make it time for the target to drain the journal.
    pub drain_at: u32,
    /// What the origin puts in the guard.
    pub ticket: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct OfferedWindow {
    pub offset: u64,
    element: u64,
    elements: u64,
    displacement_unit: u64,
    is_untyped: u32,
    pub window: RegionId,
}

impl OfferedWindow {
    /// `None` unless the region is a window in shared memory.
    pub fn of(window: RegionId, region: &Region) -> Option<Self> {
        let Geometry { element, elements, displacement_unit } = region.geometry();
        Some(Self {
            offset: region.shared_offset()?,
            element: element as u64,
            elements: elements as u64,
            displacement_unit: displacement_unit.unwrap_or(0) as u64,
            is_untyped: displacement_unit.is_some().into(),
            window,
        })
    }

    pub fn geometry(&self) -> Geometry {
        Geometry {
            element: self.element as usize,
            elements: self.elements as usize,
            displacement_unit: (self.is_untyped != 0).then_some(self.displacement_unit as usize),
        }
    }
}
