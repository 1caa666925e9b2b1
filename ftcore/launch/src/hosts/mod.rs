//! What a host has, whether a job fits there, and the job's directory on it.

pub(crate) mod allocation;
pub(crate) mod capacity;
pub(crate) mod facts;
pub(crate) mod janitor;
pub(crate) mod limits;
pub(crate) mod resources;
pub(crate) mod workspace;
