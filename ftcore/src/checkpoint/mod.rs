//! In-memory checkpoints and their parity.
//!
//! A store is a heap of 4 KiB blocks, and an image or a parity is a table of them. A block that
//! a committed table names never changes: a new table shares what is the same and gets new blocks
//! for the rest. So a checkpoint writes and sends only what changed, constant data is kept once,
//! zeros are not kept at all, and an attempt that a failure cuts short harms nothing.

mod changes;
mod directive;
mod image;
mod keeper;
mod medium;
mod offline;
mod rebuild;
mod round;
mod speculation;
mod store;
mod stream;

pub(crate) use directive::Directive;
pub(crate) use image::{blocks_in, blocks_of};
pub(crate) use keeper::{Keeper, Pinned};
pub(crate) use medium::{Directory, HeapReader, Medium, Shelf, heap_path};
pub(crate) use offline::read_stores;
pub(crate) use store::{BLOCK, hash_block};
