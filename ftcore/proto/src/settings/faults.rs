//! Faults that a user asks to have injected.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::choices::duration;
use crate::error::{Error, Result};
use crate::ids::{Rank, StepId};

/// A `SIGKILL` to inject, parsed from `RANKS@STEP`.
///
/// `RANKS` is a list such as `0,3`, or `host:NAME`. `STEP` is a number for the middle of that
/// step, `N:checkpoint` for the middle of the first checkpoint from step N on, `N:replay` for any
/// replacement's replay of step N, `start` for MPI's start-up, or `setup` or `finish` for the
/// steps before and after the numbered ones. A duration such as `800ms` counts from step 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kill {
    #[doc(hidden)]
    pub victims: Victims,
    #[doc(hidden)]
    pub moment: Moment,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Victims {
    Ranks(Vec<Rank>),
    Host(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    Start,
    Setup,
    Finish,
    Step(u64),
    Checkpoint(u64),
    Replay(u64),
    /// This long after the job began to run.
    After(Duration),
}

impl Moment {
    /// The middle of a step. No kill can name a repair.
    pub fn within(step: StepId) -> Option<Self> {
        match step {
            StepId::SETUP => Some(Self::Setup),
            StepId::FINISH => Some(Self::Finish),
            _ => step.index().map(Self::Step),
        }
    }

    pub fn step(self) -> Option<u64> {
        match self {
            Self::Start | Self::Setup | Self::Finish | Self::After(_) => None,
            Self::Step(step) | Self::Checkpoint(step) | Self::Replay(step) => Some(step),
        }
    }
}

impl Kill {
    #[doc(hidden)]
    pub fn ranks(&self) -> &[Rank] {
        match &self.victims {
            Victims::Ranks(ranks) => ranks,
            Victims::Host(_) => &[],
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (victims, moment) = text.rsplit_once('@')?;
        let victims = match victims.strip_prefix("host:") {
            Some(host) => Victims::Host(host.to_owned()),
            None => Victims::Ranks(victims.split(',').map(rank).collect::<Option<_>>()?),
        };
        let moment = match moment.split_once(':') {
            None if moment == "start" => Moment::Start,
            None if moment == "setup" => Moment::Setup,
            None if moment == "finish" => Moment::Finish,
            None => {
                moment.parse().map(Moment::Step).or(duration(moment).map(Moment::After)).ok()?
            }
            Some((step, "checkpoint")) => Moment::Checkpoint(step.parse().ok()?),
            Some((step, "replay")) => Moment::Replay(step.parse().ok()?),
            Some(_) => return None,
        };
        Some(Self { victims, moment })
    }
}

fn rank(text: &str) -> Option<Rank> {
    text.trim().parse().ok().map(Rank)
}

impl FromStr for Kill {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| {
            Error::input("expected RANKS@STEP, such as 2@5, 0,3@7, 1@800ms or host:NAME@7")
        })
    }
}

impl fmt::Display for Kill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.victims {
            Victims::Host(host) => write!(f, "host:{host}")?,
            Victims::Ranks(ranks) => {
                f.write_str(&ranks.iter().map(Rank::to_string).collect::<Vec<_>>().join(","))?;
            }
        }
        match self.moment {
            Moment::Start => f.write_str("@start"),
            Moment::Setup => f.write_str("@setup"),
            Moment::Finish => f.write_str("@finish"),
            Moment::Step(step) => write!(f, "@{step}"),
            Moment::Checkpoint(step) => write!(f, "@{step}:checkpoint"),
            Moment::Replay(step) => write!(f, "@{step}:replay"),
            Moment::After(time) => write!(f, "@{}", humantime::format_duration(time)),
        }
    }
}

/// A flipped bit to inject, parsed from `RANK@STEP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Corruption {
    #[doc(hidden)]
    pub rank: Rank,
    #[doc(hidden)]
    pub step: u64,
}

impl FromStr for Corruption {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = text.split_once('@').and_then(|(r, s)| Some((rank(r)?, s.parse().ok()?)));
        let (rank, step) = parsed.ok_or_else(|| Error::input("expected RANK@STEP, such as 1@3"))?;
        Ok(Self { rank, step })
    }
}

impl fmt::Display for Corruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.rank, self.step)
    }
}

/// Kills of ranks at the same moment are one kill.
pub fn merge_kills(kills: Vec<Kill>) -> Vec<Kill> {
    let mut merged: Vec<Kill> = Vec::new();
    for kill in kills {
        let same = merged.iter_mut().find(|k| k.moment == kill.moment && !k.ranks().is_empty());
        match (same, &kill.victims) {
            (Some(Kill { victims: Victims::Ranks(ranks), .. }), Victims::Ranks(more)) => {
                ranks.extend(more);
            }
            _ => merged.push(kill),
        }
    }
    for kill in &mut merged {
        if let Victims::Ranks(ranks) = &mut kill.victims {
            ranks.sort_unstable();
            ranks.dedup();
        }
    }
    merged
}
