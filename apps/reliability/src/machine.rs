//! A machine as a regular tree of failure domains.

use crate::Error;

const MOST_RANKS: usize = 1 << 28;

/// Level 0 is the ranks, and every higher level groups neighbouring elements of the one below.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    fan_outs: Vec<usize>,
}

impl Machine {
    /// `fan_outs[j]` elements of level j make one of level j + 1; the last make the machine.
    pub fn new(fan_outs: &[usize]) -> Result<Self, Error> {
        let ranks = fan_outs.iter().try_fold(1_usize, |ranks, &count| ranks.checked_mul(count));
        match ranks {
            Some(2..=MOST_RANKS) => Ok(Self { fan_outs: fan_outs.to_vec() }),
            _ => Err(Error(format!("a machine has from 2 to {MOST_RANKS} ranks"))),
        }
    }

    /// How many levels there are, that of the ranks included.
    pub fn levels(&self) -> usize {
        self.fan_outs.len()
    }

    /// How many elements a level has in the whole machine.
    pub fn count(&self, level: usize) -> usize {
        self.fan_outs[level..].iter().product()
    }

    /// How many ranks one element of a level holds.
    pub fn ranks_in(&self, level: usize) -> usize {
        self.fan_outs[..level].iter().product()
    }

    pub(crate) fn fan_out(&self, level: usize) -> usize {
        self.fan_outs[level]
    }
}
