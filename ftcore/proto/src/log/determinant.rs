//! Records of the choices that a replay could not make again by itself.

use bytemuck::{Pod, Zeroable};

use crate::ids::{Rank, StepId};

const TOOK: u64 = 1 << 63;

/// A program on a layer counts on to the next multiple of this at each of its edges.
pub const EDGE: u64 = 1 << 24;

/// Orders one rank's determinants.
pub type Key = (StepId, u64);

pub const DETERMINANT_BYTES: usize = size_of::<Determinant>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The next flush from this origin was applied.
    Served(Rank),
    /// The program read this from a clock or a random source.
    Read(u64),
    /// The next packet of a message from this rank was taken.
    Took(Rank),
}

impl Choice {
    /// Says only that the program came this far with no other choice.
    pub const REACHED: Self = Self::Took(Rank(u32::MAX));
    /// The program stopped for a checkpoint.
    pub const STOPPED: Self = Self::Took(Rank(u32::MAX - 1));
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Determinant {
    pub step: StepId,
    /// Counts from 1 in each step.
    pub index: u64,
    /// Twice the number of the program's local accesses so far in this step, plus 1 for a reading.
    when: u64,
    what: u64,
}

impl Determinant {
    pub fn new((step, index): Key, local_accesses: u64, choice: Choice) -> Self {
        match choice {
            Choice::Served(origin) => {
                Self { step, index, when: 2 * local_accesses, what: origin.0.into() }
            }
            Choice::Read(value) => Self { step, index, when: 2 * local_accesses + 1, what: value },
            Choice::Took(from) => {
                Self { step, index, when: 2 * local_accesses, what: TOOK | u64::from(from.0) }
            }
        }
    }

    pub fn key(&self) -> Key {
        (self.step, self.index)
    }

    pub fn local_accesses(&self) -> u64 {
        self.when / 2
    }

    pub fn choice(&self) -> Choice {
        match (self.when.is_multiple_of(2), self.what & TOOK) {
            (true, 0) => Choice::Served(Rank(self.what as u32)),
            (true, _) => Choice::Took(Rank(self.what as u32)),
            (false, _) => Choice::Read(self.what),
        }
    }
}

/// Reads records that need not be aligned.
pub(super) fn records<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
