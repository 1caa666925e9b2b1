//! Why input was refused.

/// Input that describes no machine, or no record of failures.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);
