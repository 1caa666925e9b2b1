//! In-memory checkpoints and their parity.
//!
//! A store is a heap of 4 KiB blocks, and an image or a parity is a table of them. A block that
//! a committed table names never changes: a new table shares what is the same and gets new blocks
//! for the rest. So a checkpoint writes and sends only what changed, constant data is kept once,
//! zeros are not kept at all, and an attempt that a failure cuts short harms nothing.

mod backend;
mod changes;
mod checkpointer;
mod decision;
mod deltas;
mod disk;
mod image;
mod offline;
mod process;
mod rebuild;
mod round;
mod speculation;
mod store;
mod stream;

pub use backend::{HeapReader, StoreBackend, StoreFactory};
pub use checkpointer::Checkpointer;
pub use decision::CheckpointDecision;
pub use disk::{DiskRead, DiskRequest, DiskWrite};
pub use offline::read_stores;
pub use process::{ImageInspector, ProcessImage, SLOT, Slot, StoredProcess};
pub use store::hash_block;
