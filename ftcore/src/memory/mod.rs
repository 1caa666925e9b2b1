//! Memory that is touched once and then reused: a copy into fresh pages is ten times as slow.

mod pages;
mod pool;

pub(crate) use pages::{Pages, prefetch};
pub(crate) use pool::{Buffer, Pool};
