//! The numbers that name ranks, processes, steps, epochs and generations.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $vis:vis $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Pod, Zeroable, Serialize, Deserialize)]
        #[repr(transparent)]
        $vis struct $name(#[doc(hidden)] pub $int);
    };
}

id! {
    /// A position in the job. It outlives the processes that hold it.
    pub Rank(u32)
}
id! {
    /// A process of one launch. The first that an agent starts has that agent's number in the
    /// launcher's world, and each further one the [`successor`](Self::successor) of the last.
    pub ProcessId(u32)
}
id! {
    /// Counts the supervisor's decisions on who is alive and how to recover.
    pub Generation(u32)
}
id! {
    /// Counts the gsyncs of a step.
    pub Epoch(u32)
}
id! {
    /// A step of any phase, or the boundary before it. Steps run in increasing order.
    pub StepId(u64)
}

impl Rank {
    #[doc(hidden)]
    pub const ROOT: Self = Self(0);

    /// The rank with this number.
    pub fn new(index: usize) -> Self {
        Self(u32::try_from(index).unwrap_or(u32::MAX))
    }

    /// The rank's number, from 0.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// "rank 1" or "ranks 1, 2".
pub fn name_ranks<'a>(ranks: impl IntoIterator<Item = &'a Rank>) -> String {
    let names: Vec<_> = ranks.into_iter().map(Rank::to_string).collect();
    format!("rank{} {}", if names.len() == 1 { "" } else { "s" }, names.join(", "))
}

impl ProcessId {
    /// The number of its agent, in a launch that has so many.
    pub fn agent(self, agents: usize) -> usize {
        self.index() % agents.max(1)
    }

    pub fn successor(self, agents: usize) -> Self {
        Self(self.0 + agents as u32)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl StepId {
    pub const REPAIR: Self = Self(0);
    pub const SETUP: Self = Self(1);
    pub const FINISH: Self = Self(u64::MAX - 1);
    pub const NEVER: Self = Self(u64::MAX);

    /// The step that users know as number `index`.
    pub fn numbered(index: u64) -> Self {
        Self(index.saturating_add(2).min(Self::FINISH.0))
    }

    /// The users' number for this step, if it has one.
    pub fn index(self) -> Option<u64> {
        (self > Self::SETUP && self < Self::FINISH).then(|| self.0 - 2)
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (*self, self.index()) {
            (_, Some(index)) => write!(f, "step {index}"),
            (Self::REPAIR, _) => f.write_str("the repair"),
            (Self::SETUP, _) => f.write_str("the set-up"),
            _ => f.write_str("the last step"),
        }
    }
}

/// One attempt at a checkpoint. A new generation abandons the attempt in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Round {
    pub generation: Generation,
    pub boundary: StepId,
}

/// A store, by the launch and the process that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoreId {
    pub launch: u32,
    pub process: ProcessId,
}

impl StoreId {
    /// Whether some store is displayed as this.
    pub fn is_name(text: &str) -> bool {
        let numbers = text.strip_prefix("store-").and_then(|rest| rest.split_once('-'));
        numbers.is_some_and(|(one, other)| [one, other].iter().all(|it| it.parse::<u64>().is_ok()))
    }
}

impl fmt::Display for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "store-{}-{}", self.launch, self.process.0)
    }
}
