//! Lets a rank print each step's lines once, and notices when a repeated step has other ones.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::StepId;

#[derive(Clone, Default)]
pub(super) struct PrintedLines {
    /// The last step that has had its turn to print.
    printed: StepId,
    /// Nothing is remembered of the steps before this one.
    settled: StepId,
    /// A hash of the lines of each step that has printed any.
    lines: BTreeMap<StepId, u64>,
    /// Those of them that have been undone, and have not been heard of since.
    undone: BTreeSet<StepId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repetition {
    First,
    Repeated,
    /// Repeated, with other lines.
    Changed,
}

impl PrintedLines {
    /// A step has ended with lines of this hash, which is 0 for none.
    pub fn note(&mut self, step: StepId, hash: u64) -> Repetition {
        self.undone.remove(&step);
        if step == StepId::REPAIR {
            Repetition::First
        } else if step > self.printed {
            self.printed = step;
            self.lines.extend((hash != 0).then_some((step, hash)));
            Repetition::First
        } else if step < self.settled || self.lines.get(&step).copied().unwrap_or(0) == hash {
            Repetition::Repeated
        } else {
            Repetition::Changed
        }
    }

    pub fn undo(&mut self, from: StepId) {
        self.undone.extend(self.lines.range(from..).map(|(&step, _)| step));
    }

    /// Whether lines of a step before `boundary` were undone, and did not come again.
    pub fn has_undone(&self, boundary: StepId) -> bool {
        self.undone.first().is_some_and(|&step| step < boundary)
    }

    pub fn has_unsettled_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    pub fn settle(&mut self, boundary: StepId) {
        self.settled = self.settled.max(boundary);
        self.lines = self.lines.split_off(&boundary);
        self.undone = self.undone.split_off(&boundary);
    }
}
