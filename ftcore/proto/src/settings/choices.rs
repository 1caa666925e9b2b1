//! The values of the job flags, and their spellings.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::daly::daly_interval;
use crate::error::{Error, Result};
use crate::ids::StepId;

/// An enum whose variants have one spelling each, on the command line and in JSON.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant,)*
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(Error::input(format!("expected one of {}", [$($word),*].join(", ")))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }
    };
}

choice! {
    /// How a job is protected.
    Protocol {
        /// Not at all.
        None = "none",
        /// Coordinated checkpoints; a failure rolls every rank back.
        Checkpoint = "checkpoint",
        /// As `Log`, but what gets fetch is not logged.
        LogPuts = "log-puts",
        /// As `Log`, but puts are not logged.
        LogGets = "log-gets",
        /// Checkpoints and causal access logs; only the lost rank goes back.
        Log = "log",
        /// Checkpoints and pessimistic message logging through event loggers.
        Ml = "ml",
        /// The program repairs itself from its own checksums.
        Abft = "abft",
        /// The command runs again, and goes on from restart files of its own.
        Rerun = "rerun",
    }
}

choice! {
    /// What becomes of the files of an MPI or OpenSHMEM program when it goes back.
    Files {
        /// They are put back as they were.
        Undo = "undo",
        /// They are neither watched nor put back.
        Leave = "leave",
    }
}

choice! {
    /// What a checkpoint of an MPI or OpenSHMEM program has.
    Images {
        /// An image of each process.
        On = "on",
        /// Only the buffers that the program has named.
        Off = "off",
    }
}

impl Protocol {
    #[doc(hidden)]
    pub fn logs(self) -> bool {
        matches!(self, Self::LogPuts | Self::LogGets | Self::Log | Self::Ml)
    }
}

choice! {
    /// What carries out remote accesses.
    Engine {
        /// Batches in point-to-point messages, applied by their target.
        Messages = "messages",
        /// Native MPI-3 windows. They cannot survive a death, so every recovery is a relaunch.
        Windows = "windows",
    }
}

choice! {
    /// Where a checkpoint's redundancy lives.
    Redundancy {
        /// Parity, held by the group's members in turn.
        Spread = "spread",
        /// Parity, held by extra processes.
        Dedicated = "dedicated",
        /// A copy at home and one with a partner.
        Partner = "partner",
        /// A copy with a partner only. It serves local recovery, but no rollback without a store.
        PartnerOnly = "partner-only",
    }
}

choice! {
    /// What carries MPI's traffic.
    Network {
        /// `Site` where variables choose a network, or the hosts have a fast one. Otherwise shared
        /// memory on one host, and on several `Multipath` where that is set up, or `Survivable`.
        Auto = "auto",
        /// Whatever MPI is set up to use.
        Site = "site",
        /// What outlives a death: shared memory within a host, and TCP between hosts.
        Survivable = "survivable",
        /// As `Survivable`, with Multipath TCP over every link.
        Multipath = "multipath",
        /// TCP, even on one host.
        Tcp = "tcp",
    }
}

choice! {
    /// How ranks that protect each other are put on hosts.
    Placement {
        /// Apart, at the highest level of the topology where that can be had.
        Aware = "aware",
        /// As neighbours, whatever their hosts.
        Naive = "naive",
    }
}

choice! {
    /// What becomes of a lost rank.
    OnFailure {
        /// Another process takes its place.
        Rebuild = "rebuild",
        /// Once no spare is left, the job goes on with fewer ranks. See `Job::inherit`.
        Shrink = "shrink",
        /// The others go back to their last checkpoint, and on without it. See `Step::holes`.
        Blank = "blank",
        /// The job ends with status 3.
        Abort = "abort",
    }
}

choice! {
    /// What a call does that names a rank which is left blank.
    Holes {
        /// Nothing. What it fetches is zeros.
        Ignore = "ignore",
        /// Nothing, and it returns an error for which `Error::is_hole` is true.
        Error = "error",
    }
}

/// The time between coordinated checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Interval {
    /// Daly's optimum, from the measured cost of a checkpoint and the MTBF.
    Daly,
    /// Before every step whose number is a multiple of this.
    Steps(u64),
    /// This long after the last one.
    Time(Duration),
}

impl Interval {
    /// How long it is, if it counts time. A checkpoint takes `cost` seconds.
    pub(crate) fn period(self, cost: f64, mtbf: Duration) -> Option<Duration> {
        match self {
            Self::Steps(_) => None,
            Self::Time(time) => Some(time),
            Self::Daly => Some(Duration::from_secs_f64(daly_interval(cost, mtbf.as_secs_f64()))),
        }
    }

    /// Whether it is a number of steps that comes round at this boundary.
    pub(crate) fn falls_on(self, boundary: StepId) -> bool {
        matches!((self, boundary.index()), (Self::Steps(every), Some(index @ 1..)) if index.is_multiple_of(every))
    }
}

impl FromStr for Interval {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let interval = match text.parse() {
            _ if text == "daly" => Some(Self::Daly),
            Ok(steps) => (steps > 0).then_some(Self::Steps(steps)),
            Err(_) => duration(text).ok().map(Self::Time),
        };
        interval.ok_or_else(|| {
            Error::input("expected daly, a number of steps above 0, or a duration such as 30s")
        })
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Daly => f.write_str("at Daly's interval"),
            Self::Steps(1) => f.write_str("every step"),
            Self::Steps(steps) => write!(f, "every {steps} steps"),
            Self::Time(time) => write!(f, "every {}", humantime::format_duration(*time)),
        }
    }
}

pub fn duration(text: &str) -> Result<Duration> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let time = humantime::parse_duration(text).ok().filter(|time| !time.is_zero());
    time.map(|time| time.min(CENTURY))
        .ok_or_else(|| Error::input("expected a duration above 0, such as 30s, 10m or 24h"))
}
