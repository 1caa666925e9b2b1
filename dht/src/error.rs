//! What can go wrong in an operation on the table.

use ftcore::Rank;

/// Why an operation failed. `?` turns it into an [`ftcore::Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A part's overflow heap has no cell left. The table stays usable and keeps what it held.
    #[error(
        "the hashtable is full: rank {rank} has used all {cells} cells of its overflow heap; \
         give the table a larger capacity"
    )]
    #[non_exhaustive]
    Full {
        /// The owner of the part.
        rank: Rank,
        /// The size of its heap.
        cells: usize,
    },
    /// A call into `ftcore` failed. Pass it up: this is how a rollback reaches the loop.
    #[error(transparent)]
    Job(#[from] ftcore::Error),
}

/// The result of an operation on the table.
pub type Result<T> = std::result::Result<T, Error>;

impl From<Error> for ftcore::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Job(error) => error,
            full => Self::program(full.to_string()),
        }
    }
}
