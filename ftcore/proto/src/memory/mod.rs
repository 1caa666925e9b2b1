//! Memory that is touched once and then reused: a copy into fresh pages is ten times as slow.

mod cache;
mod host;
mod limit;
mod pages;
mod pool;
mod span;

pub use cache::{
    copy, copy_fetching, copy_past_cache, finish_copies, prefetch, prefetch_at,
    prefetch_for_writing, xor_fetching,
};
pub use host::{HostMemory, Identity, Preemption};
pub use limit::Limit;
pub use pages::{Allocator, Pages};
pub use pool::{Pool, PooledBuffer, SharedArenas};
pub use span::{Appender, Span, SpanHolders, SpanRef};
