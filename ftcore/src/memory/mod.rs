//! Memory that is touched once and then reused: a copy into fresh pages is ten times as slow.

mod cache;
mod pages;
mod pool;

pub(crate) use cache::{copy_past_cache, finish_copies, prefetch, xor_fetching};
pub(crate) use pages::Pages;
pub(crate) use pool::{Buffer, Pool};
