//! What can keep a process from getting more memory.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    AddressSpace,
    Data,
    /// What a host promises in all, if it does not overcommit.
    Commit,
    ControlGroup,
    Host,
}

impl Limit {
    /// Whether the other ranks of the host count against it too.
    pub fn is_shared(self) -> bool {
        !matches!(self, Self::AddressSpace | Self::Data)
    }

    /// Whether it makes an allocation fail. At the others, the kernel kills a process.
    pub fn refuses(self) -> bool {
        !matches!(self, Self::ControlGroup | Self::Host)
    }

    /// What the user is told when it ends a job's logging, with what a `loss` then does.
    pub fn lapse(self, loss: &str) -> String {
        format!(
            "memory is short {self}, so the logs have given theirs back, and from now on a lost rank {loss}"
        )
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::AddressSpace => "under ulimit -v",
            Self::Data => "under ulimit -d",
            Self::Commit => "under the host's commit limit",
            Self::ControlGroup => "in the job's cgroup",
            Self::Host => "on the host",
        })
    }
}
