//! Fault detectors, and the response to each kind of fault.
//!
//! The supervisor shows every [`Sign`] to every [`Detector`]. A detector names a [`Fault`], and the
//! fault's [`Kind`] selects a [`Response`]. Those for exits, silence and links are always there;
//! [`Supervisor::detect`](crate::Supervisor::detect) adds others.

mod builtin;
mod responses;

use std::time::Duration;

pub(crate) use self::responses::{Action, Detectors};

/// Something that the supervisor has seen. Processes are numbered anew in each launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sign<'a> {
    /// All processes have been ended, and others are being started.
    Launched,
    /// A process has connected.
    Joined {
        /// Its number.
        process: usize,
        /// Its host's name.
        host: &'a str,
        /// Its process id on that host.
        pid: u32,
    },
    /// This process has sent something. It does so five times a second, even while it computes.
    Heard(usize),
    /// A process has found these links of its host to be up, and no others.
    Links {
        /// Its number.
        process: usize,
        /// The names of the interfaces.
        up: &'a [String],
    },
    /// This process's connection has closed.
    Closed(usize),
    /// This process has been declared dead. No more is heard of it.
    Removed(usize),
    /// Time has passed: about 50 ms.
    Tick,
}

/// Finds faults. It runs in the supervisor's loop, so it must not block.
pub trait Detector: Send {
    /// `now` counts from the job's start, and stands still while the supervisor is suspended.
    fn observe(&mut self, now: Duration, sign: Sign) -> Vec<Finding>;
}

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(&'static str);

impl Kind {
    /// A process has ended. The default response is [`Response::Replace`], and none is milder.
    pub const EXIT: Self = Self("exit");
    /// A process or a host says nothing. The default response is [`Response::Replace`].
    pub const SILENCE: Self = Self("silence");
    /// A link is down. The default response is [`Response::Count`], up to `--link-faults`.
    pub const LINK: Self = Self("link");

    /// A kind of your own. The default response is [`Response::Report`].
    pub const fn named(name: &'static str) -> Self {
        Self(name)
    }

    /// Its name in events.
    pub fn name(self) -> &'static str {
        self.0
    }
}

/// What a fault is in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Culprit {
    /// The process with this number.
    Process(usize),
    /// The host with this name.
    Host(String),
}

/// Something that has gone wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// It selects the response.
    pub kind: Kind,
    /// Where it is.
    pub culprit: Culprit,
    /// What happened, as words that can follow the culprit's name: "has lost its link eth1".
    pub cause: String,
}

impl Fault {
    /// A fault with these fields.
    pub fn new(kind: Kind, culprit: Culprit, cause: impl Into<String>) -> Self {
        Self { kind, culprit, cause: cause.into() }
    }
}

/// What a detector has found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// A fault has begun.
    Fault(Fault),
    /// A fault is over, which is reported and no more.
    Mended(Fault),
}

impl From<Fault> for Finding {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// What the supervisor does about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Response {
    /// Says so, and carries on.
    Report,
    /// Declares the culprit dead, and recovers. A host is not used again.
    Replace,
    /// Says so, and replaces the culprit's whole host if the job can do without it just then.
    Evict,
    /// As `Report`, and as `Evict` once a host has had `limit` such faults `within` this time.
    Count {
        /// The threshold.
        limit: usize,
        /// How long a fault counts.
        within: Duration,
    },
}

#[cfg(test)]
mod tests;
