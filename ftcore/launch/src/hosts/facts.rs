//! What a host has.

use super::limits::Limits;

/// What a host says of itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostFacts {
    pub name: String,
    /// The same for hosts that are containers on one machine, and so share its cores.
    pub kernel: String,
    pub cores: usize,
    pub memory: u64,
    /// The room in each of the directories that stores may use.
    pub free: Vec<u64>,
    pub limits: Limits,
    pub has_program: bool,
    /// A device of a fast network.
    pub fabric: Option<String>,
}
