//! How an access is written into a batch: a head, its indices if it has any, then its operands,
//! each padded to 16 bytes.

use bytemuck::{Pod, Zeroable};

use super::number::Arithmetic;
use super::region::RegionId;

pub(super) const HEAD: usize = size_of::<Head>();
pub(super) const ALIGN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Verb(u8);

impl Verb {
    pub const PUT: Self = Self(0);
    pub const GET: Self = Self(1);
    pub const ACCUMULATE: Self = Self(2);
    pub const GET_ACCUMULATE: Self = Self(3);
    /// Its operands are the expected values, then the new ones.
    pub const COMPARE_AND_SWAP: Self = Self(4);

    /// The values that it sends for each element.
    pub fn operands(self) -> usize {
        match self {
            Self::GET => 0,
            Self::COMPARE_AND_SWAP => 2,
            _ => 1,
        }
    }

    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::PUT | Self::GET)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::PUT => "put",
            Self::GET => "get",
            Self::ACCUMULATE => "accumulate",
            Self::GET_ACCUMULATE => "get_accumulate or fetch_and_op",
            _ => "compare_and_swap",
        }
    }

    pub fn fetches(self) -> bool {
        !matches!(self, Self::PUT | Self::ACCUMULATE)
    }
}

/// What an access does, apart from where and with which values.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub verb: Verb,
    pub arithmetic: Arithmetic,
    pub window: RegionId,
    /// The size of an element, in bytes.
    pub element: usize,
}

/// Lengths and positions count the window's elements.
///
/// An access to an untyped window has one block, and so no stride. `stride` then holds its
/// displacement, from which `offset` counts. Its elements are bytes, or an atomic's numbers.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    pub verb: Verb,
    pub arithmetic: Arithmetic,
    /// The bytes in an index, or 0 if the blocks are evenly spaced.
    pub index_width: u8,
    pub window: RegionId,
    pub blocks: u32,
    pub block: u32,
    pub offset: u64,
    pub stride: u64,
}

impl Head {
    pub fn elements(&self) -> usize {
        self.blocks as usize * self.block as usize
    }

    pub fn index_bytes(&self) -> usize {
        self.blocks as usize * usize::from(self.index_width)
    }

    pub fn operand_bytes(&self, element: usize) -> usize {
        self.elements() * element * self.verb.operands()
    }
}

pub(super) fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGN)
}
