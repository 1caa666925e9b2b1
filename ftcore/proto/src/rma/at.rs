//! Where in a window an access goes.

use crate::error::{Error, Result};

/// The elements of a window that an access touches. A plain `usize` is the offset of a
/// contiguous run.
#[derive(Clone, Copy, Debug)]
pub struct At<'a>(pub Shape<'a>);

#[derive(Clone, Copy, Debug)]
pub enum Shape<'a> {
    Run { offset: usize },
    Strided { offset: usize, block: usize, stride: usize },
    Indexed { starts: &'a [usize], block: usize },
    // A run in an untyped window. Only the target knows the unit of the displacement.
    Displaced { displacement: usize },
}

impl From<usize> for At<'_> {
    fn from(offset: usize) -> Self {
        Self(Shape::Run { offset })
    }
}

impl<'a> At<'a> {
    /// Blocks of `block` elements, which start `stride` elements apart from `offset` on.
    pub fn strided(offset: usize, block: usize, stride: usize) -> Self {
        Self(Shape::Strided { offset, block, stride })
    }

    /// A block of `block` elements at each of `starts`. This is far cheaper than a call for each.
    pub fn indexed(starts: &'a [usize], block: usize) -> Self {
        Self(Shape::Indexed { starts, block })
    }

    /// The length of a block and the number of them, in an access of `len` elements, not zero.
    pub fn blocks(&self, len: usize) -> Result<(usize, usize)> {
        match self.0 {
            Shape::Run { .. } | Shape::Displaced { .. } => Ok((len, 1)),
            Shape::Strided { block, .. } if len.is_multiple_of(block) => Ok((block, len / block)),
            Shape::Indexed { starts, block } if starts.len().checked_mul(block) == Some(len) => {
                Ok((block, starts.len()))
            }
            Shape::Strided { block, .. } => Err(Error::program(format!(
                "an access of {len} elements is not a whole number of blocks of {block}"
            ))),
            Shape::Indexed { starts, block } => Err(Error::program(format!(
                "an access of {len} elements names {} blocks of {block}",
                starts.len()
            ))),
        }
    }

    /// Where a block starts. An overflow saturates, and so is out of bounds.
    pub fn start(&self, block: usize) -> usize {
        match self.0 {
            Shape::Run { offset } => offset,
            Shape::Displaced { .. } => 0,
            Shape::Strided { offset, stride, .. } => {
                offset.saturating_add(stride.saturating_mul(block))
            }
            Shape::Indexed { starts, .. } => starts[block],
        }
    }
}
